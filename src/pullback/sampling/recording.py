"""Making and recording the kept draws."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pullback.results import Fit, Problem, Tuning
from pullback.sampling.chains import Chains, Chunk, Plan
from pullback.sampling.kernels import MAX_STEPS, Report
from pullback.sampling.programs import Draws, kept_outputs
from pullback.sampling.progress import begin_stage
from pullback.sampling.settings import Settings


class Progress(NamedTuple):
    """How far the draws have got. It is replaced whole, so Ctrl-C never finds it half made."""

    done: int
    latest: np.ndarray  # The last draw, packed.
    sums: np.ndarray  # Of each whitened axis's deviation from the middle, its size, and its square.
    mishaps: np.ndarray  # The draws of each chain with a divergence, and with a near miss.


class Spread(NamedTuple):
    """For each whitened axis, whether or not its parameter is kept."""

    tail_weight: np.ndarray  # The root mean square deviation over the mean absolute one.
    r_hat: np.ndarray  # The classical one, of whole chains.

    def of(self, dataset: int) -> Spread:
        return Spread(*(x[dataset] for x in self))


class Recording:
    """Natural-scale draws and their statistics, shaped (..., chain, draw, ...)."""

    def __init__(self, chains: Chains, settings: Settings) -> None:
        self._chains, self._settings = chains, settings
        self._outputs = kept_outputs(chains.target.model, settings.keep)
        self._parameters = settings.kept(chains.target.model.definition.params)
        self._failures: list[tuple[Chunk, Exception]] = []

    def begin(self, plan: Plan, draws: int) -> None:
        """Drop any draws so far, and make room for new ones from the chains' state."""
        chains = self._chains
        chains.share_tuning()
        latest = chains.packed()
        z, report = (view := Draws.unpack(latest)).z, view.report
        self.progress = Progress(0, latest, np.zeros((3, *z.shape)), np.zeros((2, *chains.shape)))
        self.plan, self.start = plan, chains.iteration
        self.middle = np.median(z, axis=-2, keepdims=True)
        self.derived_problems: list[Problem] = []
        empty = (*chains.shape, 0)
        self.draws = {k: np.empty(empty + x.shape, x.dtype) for k, x in self._outputs.items()}
        self.stats = {k: np.empty(empty, x.dtype) for k, x in _stats(report, plan).items()}
        self.grow(draws)

    def grow(self, draws: int) -> None:
        """Plan for this many draws in all."""
        axes = len(self._chains.shape)
        so_far = (*[slice(None)] * axes, slice(self.progress.done))

        def grown(x: np.ndarray) -> np.ndarray:
            larger = np.empty((*x.shape[:axes], draws, *x.shape[axes + 1 :]), x.dtype)
            larger[so_far] = x[so_far]
            return larger

        self.draws, self.stats = (
            {name: grown(x) for name, x in table.items()} for table in (self.draws, self.stats)
        )
        self.planned = draws
        # Set now, so that what follows a discarded run does not depend on when it was stopped.
        self._chains.iteration = self.start + draws * self.plan.thin

    def put(self, first: int, stored: Fit) -> None:
        """Take in draws that were made earlier."""
        where = slice(None), slice(first, first + stored.stats["lp"].shape[1])
        for table, parts in ((self.draws, stored.draws), (self.stats, stored.stats)):
            for name, part in parts.items():
                table[name] = table[name].astype(np.result_type(table[name], part), copy=False)
                table[name][where] = part

    def fill(self) -> Iterator[int]:
        """Yield the number of draws after each chunk. The chains' state moves only at the end."""
        chains, (done, latest, sums, mishaps) = self._chains, self.progress
        begin_stage(chains.bar, "sampling", self.planned)
        chains.bar.update(done)
        self._new = np.zeros_like(sums), np.zeros_like(mishaps)
        wanted = range(done, self.planned)
        for done, last in chains.advance(self.plan, latest, self.start, wanted, self._record):
            while self._failures:
                self._blank_derived(*self._failures.pop())
            sums, mishaps = sums + self._new[0], mishaps + self._new[1]
            self.progress = Progress(done, last, sums, mishaps)
            yield done
        chains.move_to(self.progress.latest)

    def fit(self, tuning: Tuning, seed: int, *dataset: int) -> Fit:
        """The draws so far."""
        where: Any = *dataset, slice(None), slice(self.progress.done)
        return Fit(
            draws={name: x[where] for name, x in self.draws.items()},
            stats={name: x[where] for name, x in self.stats.items()},
            parameters=self._parameters,
            num_gradients=int(self._chains.target.num_gradients[dataset]),
            seed=seed,
            tuning=tuning,
            superchains=self._settings.superchains,
            model_problems=list(self.derived_problems),
        )

    def spread(self) -> Spread:
        mean, absolute, square = self.progress.sums / self.progress.done
        with np.errstate(all="ignore"):
            within = np.mean(square - mean**2, axis=-2)
            between = mean.var(axis=-2) * mean.shape[-2] / (mean.shape[-2] - 1)
            tail_weight = np.sqrt(square.mean(axis=-2)) / absolute.mean(axis=-2)
            return Spread(tail_weight, np.sqrt(1 + between / within))

    def _record(self, chunk: Chunk) -> None:
        names = tuple(self._outputs)
        try:
            *values, log_det = chunk.constrain(names)
        except Exception as error:  # A callback in a derived quantity may raise anything.
            names = self._parameters
            *values, log_det = chunk.constrain(names)
            self._failures.append((chunk, error))
        for name, value in zip(names, values, strict=True):
            self.draws[name][chunk.where] = value
        z, _, report = Draws.unpack(chunk.rows)
        # Users know the density of u, not of the sampler's v.
        stats = _stats(report._replace(log_density=report.log_density - log_det), self.plan)
        for name, value in stats.items():
            self.stats[name][chunk.where] = value
        (sums, mishaps), rows = self._new, chunk.where[0]
        mishaps[0, rows] = np.count_nonzero(report.diverging, axis=-1)
        mishaps[1, rows] = np.count_nonzero(report.near_misses, axis=-1)
        middle = self.middle[rows] if self._chains.target.leading else self.middle
        with np.errstate(all="ignore"):
            deviation = z - middle[..., None, :]
            sums[0, rows] = np.einsum("...nd->...d", deviation)
            sums[1, rows] = np.einsum("...nd->...d", np.abs(deviation, out=deviation))
            sums[2, rows] = np.einsum("...nd,...nd->...d", deviation, deviation)

    def _blank_derived(self, chunk: Chunk, error: Exception) -> None:
        derived = tuple(name for name in self.draws if name not in self._parameters)
        for name in derived:
            if self.draws[name].dtype.kind not in "fc":
                self.draws[name] = self.draws[name].astype(float)
            self.draws[name][chunk.where] = np.nan
        cause = (str(error).strip() or repr(error)).splitlines()[-1]
        message = (
            f"derived raised an error ({cause}), so {', '.join(derived)} are NaN in the draws "
            "around it. The parameters are unaffected: compute these from fit.draws."
        )
        self.derived_problems = self.derived_problems or [Problem("derived", derived, message)]


def _stats(report: Report, plan: Plan) -> dict[str, np.ndarray]:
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
