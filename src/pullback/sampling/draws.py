"""Making and recording the kept draws."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pullback.sampling.chains import Chains, Chunk, Plan
from pullback.sampling.kernels import MAX_STEPS, Report
from pullback.sampling.programs import Draws
from pullback.sampling.progress import begin_stage


class Recording:
    """Natural-scale draws and their reports, shaped (..., chain, draw, ...)."""

    def __init__(self, chains: Chains, draws: int) -> None:
        self._chains, self._count = chains, draws
        target, shape = chains.target, (*chains.shape, draws)
        self.draws = {
            k: np.empty(shape + x.shape, x.dtype) for k, x in target.programs.outputs.items()
        }
        self.report = Report(*np.empty((len(Report._fields), *shape), target.dtype))
        self._sums = np.zeros((2, *chains.shape, target.model.dimension))

    def fill(self, plan: Plan) -> Iterator[int]:
        """Overwrite the draws, yielding how many there are after each chunk."""
        chains = self._chains
        begin_stage(chains.bar, "sampling", self._count)
        chains.share_tuning()
        self._sums[:] = 0
        z, _ = chains.metric.whiten(chains.state.position, chains.state.gradient)
        self._middle = np.broadcast_to(np.median(z, axis=-2, keepdims=True), z.shape)
        return chains.advance(plan, self._count, self._record)

    def stats(self, plan: Plan) -> dict[str, np.ndarray]:
        report = self.report
        stats = {
            "lp": report.log_density,
            "diverging": report.diverging > 0,
            "acceptance_rate": report.acceptance_rate,
            "step_size": report.step_size,
            "n_steps": report.n_steps.astype(int),
        }
        if plan.method == "metropolis":
            return stats
        steps = report.n_steps / plan.thin
        return stats | {
            "energy": report.energy,
            "tree_depth": np.ceil(np.log2(steps + 1)).astype(int),
            "reached_max_treedepth": steps >= MAX_STEPS - 1,
        }

    def tail_weights(self) -> np.ndarray:
        """For each whitened axis, the root mean square deviation over the mean absolute one."""
        absolute, square = self._sums.mean(axis=-2) / self._count
        with np.errstate(all="ignore"):
            return np.sqrt(square) / absolute

    def _record(self, chunk: Chunk) -> None:
        values, log_det = chunk.constrain()
        made = Draws.unpack(chunk.rows)
        used = tuple(map(slice, chunk.rows.shape[:-1]))
        for draws, value in zip(self.draws.values(), values, strict=True):
            draws[chunk.where] = chunk.share.fetch(value)[used]
        for whole, part in zip(self.report, made.report, strict=True):
            whole[chunk.where] = part
        # Users know the density of u, not of the sampler's v.
        self.report.log_density[chunk.where] -= chunk.share.fetch(log_det)[used]
        rows = chunk.share.rows
        with np.errstate(over="ignore"):
            deviation = np.abs(made.z - self._middle[rows][..., None, :])
            self._sums[0, rows] += np.einsum("...nd->...d", deviation)
            self._sums[1, rows] += np.einsum("...nd,...nd->...d", deviation, deviation)
