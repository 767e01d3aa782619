"""Making the kept draws, and copying each chunk of them out while the next one runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pullback.results import Fit, Problem
from pullback.sampling import kernels
from pullback.sampling.driver import Driver
from pullback.sampling.kernels import Info
from pullback.sampling.monitor import restoring_interrupts
from pullback.sampling.settings import kept_outputs
from pullback.sampling.stages import Stage
from pullback.sampling.state import Chains, RunState, Trace
from pullback.sampling.transitions import Kept


class Progress(NamedTuple):
    """It is replaced whole, so Ctrl-C never finds it half made."""

    done: int  # Draws on the host.
    state: RunState  # At the last of them. A later chunk may have used up its trace.


class _Launched(NamedTuple):
    """A shard's chunk, which may still be running."""

    draws: range
    kept: Kept
    error: Exception | None = None  # From a derived quantity. Only the parameters are then kept.


class Recording:
    """Natural-scale draws and their statistics, shaped (data set, chain, draw, ...)."""

    def __init__(
        self, driver: Driver, stages: Sequence[Stage], firsts: Sequence[int], progress: Progress
    ) -> None:
        target = driver.targets[0]
        self.driver, self.stages, self.firsts, self.progress = driver, stages, firsts, progress
        self.parameters = target.settings.kept(target.model.definition.params)
        self.derived_problems: list[Problem] = []
        self._failures: list[tuple[tuple[slice, ...], Exception]] = []
        empty = len(stages), driver.layout.chains, 0
        outputs, blank = kept_outputs(target.model, target.settings.keep), np.zeros(0, target.dtype)
        stats = _stats(blank, Info(*[blank] * len(Info._fields)), stages)
        self.draws = {name: np.empty(empty + x.shape, x.dtype) for name, x in outputs.items()}
        self.stats = {name: np.empty(empty, x.dtype) for name, x in stats.items()}
        self.grow(stages[0].draws)

    @property
    def planned(self) -> int:
        return self.stages[0].draws

    def grow(self, draws: int) -> None:
        """Plan for this many draws in all."""

        def grown(x: np.ndarray) -> np.ndarray:
            larger = np.empty((*x.shape[:2], draws, *x.shape[3:]), x.dtype)
            larger[:, :, : x.shape[2]] = x
            return larger

        self.draws, self.stats = (
            {name: grown(x) for name, x in table.items()} for table in (self.draws, self.stats)
        )
        self.stages = [stage._replace(draws=draws) for stage in self.stages]

    def put(self, first: int, stored: Fit) -> None:
        """Take in draws that were made earlier."""
        where = 0, slice(None), slice(first, first + stored.stats["lp"].shape[1])
        for table, parts in ((self.draws, stored.draws), (self.stats, stored.stats)):
            for name, part in parts.items():
                table[name] = table[name].astype(np.result_type(table[name], part), copy=False)
                table[name][where] = part

    def fill(self, after_chunk: Callable[[], None]) -> None:
        """Make the draws that are still to be made."""
        driver, thin, (done, state) = self.driver, self.stages[0].thin, self.progress
        driver.monitor.begin("sampling", self.planned)
        launched: dict[int, _Launched] = {}
        waiting: tuple[Progress, dict[int, _Launched]] | None = None

        def alongside(shard: int, chains: Chains, draws: range) -> None:
            if waiting:
                self._store(shard, waiting[1][shard])
            launched[shard] = self._launch(chains.trace, draws)

        def settle(progress: Progress) -> None:
            while self._failures:
                self._blank_derived(*self._failures.pop())
            self.progress = progress
            driver.monitor.show(progress.done)

        try:
            chunks = driver.advance(state, self.stages, self.firsts, done * thin, alongside)
            for state, transitions in chunks:
                if transitions % thin == 0:
                    stored = waiting
                    waiting = Progress(transitions // thin, state), launched.copy()
                    if stored:
                        settle(stored[0])
                        after_chunk()
        finally:  # After Ctrl-C too.
            if waiting:
                for shard, chunk in waiting[1].items():
                    self._store(shard, chunk)
                settle(waiting[0])
        after_chunk()

    def _launch(self, trace: Trace, draws: range) -> _Launched:
        def constrain(names: tuple[str, ...]) -> Kept:
            return self.driver.constrain(self.progress.state.coordinates, trace, draws, names)

        if len(self.draws) == len(self.parameters):
            return _Launched(draws, constrain(tuple(self.draws)))
        try:
            with restoring_interrupts():
                kept = constrain(tuple(self.draws))
                kept.log_det.block_until_ready()  # An error must show while the trace can be read.
        except Exception as error:  # A callback in a derived quantity may raise anything.
            return _Launched(draws, constrain(self.parameters), error)
        return _Launched(draws, kept)

    def _store(self, shard: int, chunk: _Launched) -> None:
        layout, executor, names = self.driver.layout, self.driver.executor, tuple(self.draws)
        chains = range(layout.chains)[shard * layout.width : (shard + 1) * layout.width]
        where = np.s_[:, chains.start : chains.stop, chunk.draws.start : chunk.draws.stop]
        kept = executor.fetch_stacked(chunk.kept)
        if chunk.error is not None:
            names = self.parameters
            self._failures.append((where, chunk.error))
        first = chunk.draws.start % layout.block
        used = np.s_[:, : len(chains), first : first + len(chunk.draws)]
        for name, values in zip(names, kept.values, strict=True):
            self.draws[name][where] = values[used]
        kept = Kept([], kept.log_det[used], kept.scalars[used])
        for name, values in _stats(kept.log_density, kept.info, self.stages).items():
            self.stats[name][where] = values

    def _blank_derived(self, where: tuple[slice, ...], error: Exception) -> None:
        derived = tuple(name for name in self.draws if name not in self.parameters)
        for name in derived:
            if self.draws[name].dtype.kind not in "fc":
                self.draws[name] = self.draws[name].astype(float)
            self.draws[name][where] = np.nan
        cause = (str(error).strip() or repr(error)).splitlines()[-1]
        message = (
            f"derived raised an error ({cause}), so {', '.join(derived)} are NaN in the draws "
            "around it. The parameters are unaffected: compute these from fit.draws."
        )
        self.derived_problems = self.derived_problems or [Problem("derived", derived, message)]


def _stats(log_density: np.ndarray, info: Info, stages: Sequence[Stage]) -> dict[str, np.ndarray]:
    stage, jumps = stages[0], np.reshape([each.controls.jumps for each in stages], (-1, 1, 1))
    acceptance_rate, _, step_size, energy, n_steps, diverging, saturated, *_ = map(np.asarray, info)
    stats = {
        "lp": log_density,
        "diverging": diverging > 0,
        "acceptance_rate": acceptance_rate,
        "step_size": step_size,
        "n_steps": n_steps.astype(int),
    }
    if not kernels.kernel(stage.kernel).needs_gradient:
        return stats
    return stats | {
        "energy": energy,
        "tree_depth": np.ceil(np.log2(n_steps / stage.thin - jumps + 1)).astype(int),
        "reached_max_treedepth": saturated > 0,
    }
