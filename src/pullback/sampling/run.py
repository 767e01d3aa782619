"""One data set or a batch of them, from the starts to checked fits.

`sample`, `sample_many`, `extend` and checkpoints all go through here. Whatever the kept draws
show, they are the result: they are never made again.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pullback.base.resources import memory_limit
from pullback.results import Fit, Problem, Tuning
from pullback.results.diagnostics import Diagnostics, diagnose
from pullback.results.elements import Elements
from pullback.sampling import kernels
from pullback.sampling.backend.devices import agreed
from pullback.sampling.backend.memory import bytes_needed
from pullback.sampling.continuation import Continuation, describe_parameters
from pullback.sampling.driver import Driver
from pullback.sampling.health import examine
from pullback.sampling.kernels import Point
from pullback.sampling.monitor import restoring_interrupts
from pullback.sampling.recording import Progress, Recording
from pullback.sampling.state import WINDOW, RunState
from pullback.sampling.transports import affine
from pullback.sampling.warmup import Warmup

# until_ess makes at most this many times the draws, and multiplies them by at most 4 at a time.
_MAX_GROWTH, _MAX_GROWTH_AT_ONCE = 100, 4
_HOPELESS = {"frozen", "improper", "modes"}  # More draws cure none of these.


class Run:
    """The kept draws, after warm-up."""

    def __init__(
        self, recording: Recording, tunings: Sequence[Tuning], landmarks: Sequence[np.ndarray]
    ) -> None:
        self.recording, self.driver = recording, recording.driver
        self._tunings, self._landmarks = tunings, landmarks

    @classmethod
    def after(cls, driver: Driver, warmups: Sequence[Warmup], state: RunState) -> Run:
        settings, tunings, stages = driver.targets[0].settings, [], []
        block, metrics = state.coordinates.block, driver.executor.fetch(state.coordinates.metric)
        for each, metric in zip(warmups, metrics, strict=True):
            stage, iterations, events = each.outcome
            stages.append(stage._replace(draws=settings.draws, thin=stage.thin * settings.thin))
            has_length = kernels.kernel(stage.kernel).has_length
            tuning = Tuning(
                method=stage.kernel,
                warmup=iterations,
                step_size=stage.controls.step_size,
                trajectory_length=stage.controls.length if has_length else None,
                transitions_per_draw=stages[-1].thin,
                metric=affine.describe(metric),
                standardised=each.target.programs.standardised,
                events=each.events + events,
                latent=block.describe(each.target.model) if block else None,
            )
            tunings.append(tuning)
        firsts = [each.transitions for each in warmups]
        recording = Recording(driver, stages, firsts, Progress(0, state))
        return cls(recording, tunings, [each.landmarks for each in warmups])

    @classmethod
    def resume(
        cls,
        driver: Driver,
        fit: Fit,
        stored: Continuation,
        blocks: Iterable[tuple[int, Fit]],
    ) -> Run:
        """Where ``fit`` stopped. ``blocks`` hold its draws, each with the index of its first."""
        state = driver.place([stored.coordinates], [stored.chains(driver.layout)])
        recording = Recording(driver, [stored.stage], [stored.first], Progress(stored.done, state))
        recording.derived_problems = [p for p in fit.model_problems if p.kind == "derived"]
        for first, block in blocks:
            recording.put(first, block)
        run = cls(recording, [fit.tuning], [stored.landmarks])
        driver.targets[0].num_gradients += fit.num_gradients - run._fit(0).num_gradients
        return run

    def finish(self, after_chunk: Callable[[], None] = lambda: None) -> list[Fit]:
        """Make the kept draws and check them."""
        recording = self.recording
        while True:
            recording.fill(after_chunk)
            fits = [self._fit(i) for i in range(len(self._tunings))]
            self._examine(fits)
            if (wanted := self._draws_wanted(fits[0])) == recording.planned:
                break
            recording.grow(wanted)
        fits[0].model_problems.extend(self._shortfall(fits[0]))
        return fits

    def finish_or_interrupt(self, after_chunk: Callable[[], None] = lambda: None) -> Fit:
        """The one fit, or after Ctrl-C its draws so far."""
        try:
            with restoring_interrupts():
                return self.finish(after_chunk)[0]
        except KeyboardInterrupt:
            if not self.recording.progress.done:
                raise
            return self.so_far()

    def so_far(self) -> Fit:
        fit, recording = self._fit(0), self.recording
        message = (
            f"The run was interrupted after {recording.progress.done} of {recording.planned} draws "
            "a chain, before its checks: read fit.problems. To go on, use pb.extend(model, fit)."
        )
        fit.model_problems.insert(0, Problem("incomplete", (), message))
        fit.continuation.update(self._stored(0, self._continuations()[0]))
        return fit

    def _examine(self, fits: Sequence[Fit]) -> None:
        """Give each fit the problems that take the model to find, and its continuation."""
        if self.driver.layout.datasets:
            _diagnose_together(fits)
        further = functools.cache(self._further_draws)

        def further_of(i: int) -> np.ndarray:
            return further()[i]

        for i, (fit, stored) in enumerate(zip(fits, self._continuations(), strict=True)):
            target = self.driver.targets[i]
            spent = target.num_gradients
            found = examine(fit, target, stored, functools.partial(further_of, i))
            fit.model_problems.extend(found)
            fit.continuation.update(self._stored(i, stored))
            # In place, since a copy would lose the diagnostics.
            vars(fit)["num_gradients"] += target.num_gradients - spent

    def _fit(self, i: int) -> Fit:
        recording, target = self.recording, self.driver.targets[i]
        where = i, slice(None), slice(recording.progress.done)
        steps = int(recording.stats["n_steps"][where].sum()) * target.has_gradient
        return Fit(
            draws={name: x[where] for name, x in recording.draws.items()},
            stats={name: x[where] for name, x in recording.stats.items()},
            parameters=recording.parameters,
            num_gradients=target.num_gradients + steps,
            seed=target.settings.seed,
            tuning=self._tunings[i],
            superchains=target.settings.superchains,
            model_problems=list(recording.derived_problems),
        )

    def _continuations(self) -> list[Continuation]:
        recording, executor = self.recording, self.driver.executor
        done, state = recording.progress
        chains = executor.fetch_chains([(x.point, x.key, x.moments) for x in state.shards])
        return [
            Continuation(
                coordinates,
                Point(*(x[:, 0] for x in point)),
                key[:, 0],
                moments,
                self._landmarks[i],
                recording.stages[i],
                recording.firsts[i],
                done,
                self.driver.targets[i].settings.thin,
            )
            for i, (coordinates, (point, key, moments)) in enumerate(
                zip(executor.fetch(state.coordinates), chains, strict=True)
            )
        ]

    def _stored(self, i: int, continuation: Continuation) -> dict[str, np.ndarray]:
        target = self.driver.targets[i]
        if self.driver.layout.datasets:
            return target.stamp
        parameters = np.asarray(target.programs.once(describe_parameters, target.model))
        return continuation.arrays() | target.stamp | {"layout": parameters}

    def _further_draws(self) -> list[np.ndarray]:
        """Rows of ``z`` from beyond the kept draws, whose parameters may not all have been kept."""
        recording, thin = self.recording, self.driver.targets[0].transitions_per_draw
        done, state = kept = recording.progress
        stages = [stage._replace(draws=WINDOW, thin=thin) for stage in recording.stages]
        firsts = [first + done * recording.stages[0].thin for first in recording.firsts]
        for state, _ in self.driver.advance(state, stages, firsts):  # noqa: B007, B020
            pass
        # The kept draws may yet go on from where they were, and their trace has been used up.
        shards = zip(kept.state.shards, state.shards, strict=True)
        renewed = tuple(old._replace(trace=new.trace) for old, new in shards)
        recording.progress = Progress(done, state._replace(shards=renewed))
        traces = (trace for *_, trace in self.driver.inspect(state))
        return [np.concatenate(trace.position[:, :WINDOW], dtype=float) for trace in traces]

    def _draws_wanted(self, fit: Fit) -> int:
        done, target = self.recording.planned, self.driver.targets[0]
        settings = target.settings
        if settings.until_ess is None or _HOPELESS & {problem.kind for problem in fit.problems}:
            return done
        reached = _least_ess(fit)
        if reached >= settings.until_ess:
            return done
        # An ESS is an estimate: aiming a little high spares a round. NaN means too few draws.
        growth = np.fmin(1.1 * settings.until_ess / reached, _MAX_GROWTH_AT_ONCE)
        wanted = max(done, min(math.ceil(done * growth), _MAX_GROWTH * settings.draws))
        # The old draws and the new are both held for a moment.
        has_room = bytes_needed(target.model, settings, done + wanted) < memory_limit()
        return wanted if agreed(has_room) else done

    def _shortfall(self, fit: Fit) -> list[Problem]:
        goal = self.driver.targets[0].settings.until_ess
        if goal is None or _least_ess(fit) >= goal:
            return []
        message = (
            f"The least ESS is {_least_ess(fit):.0f}, short of until_ess={goal:g}, after "
            f"{self.recording.planned} draws a chain. A run stops at {_MAX_GROWTH} times "
            "draws, when memory is full, or at a problem that more draws cannot cure. If "
            "nothing else is reported, go on with pb.extend, or use thin=."
        )
        return [Problem("until_ess", fit.parameters, message)]


def _least_ess(fit: Fit) -> float:
    """Over the kept parameters, or the derived quantities if there are none."""
    elements, diagnostics = Elements(fit.draws), fit.diagnostics
    least = np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail)
    chosen = [least[elements.span(name)] for name in fit.parameters or fit.draws]
    return float(np.fmin.reduce(np.concatenate(chosen)))


def _diagnose_together(fits: Sequence[Fit]) -> None:
    """Fill in every fit's diagnostics in one pass, which is several times faster."""
    every = {f"{i} {name}": x for i, fit in enumerate(fits) for name, x in fit.draws.items()}
    found = diagnose(Elements(every), fits[0].superchains)
    columns = np.reshape(found, (len(Diagnostics._fields), len(fits), -1))
    for i, fit in enumerate(fits):
        vars(fit)["diagnostics"] = Diagnostics.of(columns[:, i])
