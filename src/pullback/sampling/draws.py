"""Making and recording the kept draws."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pullback.sampling.chains import Chains, Plan
from pullback.sampling.kernels import MAX_STEPS, Report
from pullback.sampling.programs import Chunk, Coordinates
from pullback.sampling.progress import begin_stage


class Recording:
    """Natural-scale draws and their reports, shaped (chain, draw, ...)."""

    def __init__(self, chains: Chains, draws: int) -> None:
        self._chains, self._count = chains, draws
        outputs, shape = chains.target.programs.outputs, (chains.count, draws)
        self.draws = {name: np.empty(shape + x.shape, x.dtype) for name, x in outputs.items()}
        self._reports = np.empty((len(Report._fields), *shape), chains.target.dtype)
        self.report = Report(*self._reports)
        self._sums = np.zeros((2, chains.count, chains.target.model.dimension))

    def fill(self, plan: Plan) -> Iterator[int]:
        """Overwrite the draws, yielding how many there are after each chunk."""
        begin_stage(self._chains.bar, "sampling", self._count)
        self._chains.log_step_factor[:] = self._sums[:] = 0
        state = self._chains.state
        self._middle = np.median(self._chains.metric.whiten(state.position, state.gradient)[0], 0)
        return self._chains.advance(plan, self._count, self._record)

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
            "reached_max_treedepth": steps >= MAX_STEPS,
        }

    def tail_weights(self) -> np.ndarray:
        """For each whitened axis, the root mean square deviation over the mean absolute one."""
        absolute, square = self._sums.mean(axis=1) / self._count
        with np.errstate(all="ignore"):
            return np.sqrt(square) / absolute

    def _record(self, coordinates: Coordinates, chunk: Chunk, rows: slice, chains: slice) -> None:
        target = self._chains.target
        values, log_det = target.programs.constrain(target.model, coordinates, chunk.positions)
        used = np.s_[: chains.stop - chains.start, : rows.stop - rows.start]
        for draws, value in zip(self.draws.values(), values, strict=True):
            draws[chains, rows] = np.asarray(value)[used]
        self._reports[:, chains, rows] = np.asarray(chunk.reports).T[:, *used]
        z = np.asarray(chunk.positions)[used[::-1]] - self._middle
        with np.errstate(over="ignore"):
            self._sums[:, chains] += np.abs(z).sum(axis=0), np.einsum("rcd,rcd->cd", z, z)
        # Users know the density of u, not of the sampler's v.
        self.report.log_density[chains, rows] -= np.asarray(log_det)[used]
