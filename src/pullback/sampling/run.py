"""One data set, from its starts to a checked fit."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from pullback.base.threads import one_blas_thread
from pullback.model import Model
from pullback.model.starts import Init
from pullback.results import Fit, Problem
from pullback.results.elements import Elements
from pullback.sampling import continuation
from pullback.sampling.chains import Chains
from pullback.sampling.improper import level_tails
from pullback.sampling.memory import bytes_needed, memory_limit
from pullback.sampling.metric import DENSE_UP_TO
from pullback.sampling.probes import probe, rounded_inputs, unseen_problems
from pullback.sampling.recording import Recording
from pullback.sampling.responses import ResponsiveWarmup
from pullback.sampling.settings import Settings
from pullback.sampling.starts import start
from pullback.sampling.target import Target

# until_ess makes at most this many times the draws, and multiplies them by at most 4 at a time.
_MOST_GROWTH, _MOST_GROWTH_AT_ONCE = 100, 4
_HOPELESS = {"frozen", "improper", "modes"}  # More draws cure none of these.


class Run:
    def __init__(self, chains: Chains, settings: Settings, rng: np.random.Generator) -> None:
        self.chains, self.settings = chains, settings
        self.warmup = ResponsiveWarmup(chains, settings, rng)
        self.recording = Recording(chains, settings)
        self.may_discard = True

    @classmethod
    def start(cls, model: Model, settings: Settings, init: Init, bar: tqdm) -> Run:
        rng = np.random.default_rng(settings.seed)
        target = Target(model, settings)
        state = start(target, settings, init, rng, alone=True)
        return cls(Chains(target, state, rng, bar), settings, rng)

    def warm_up(self, earlier: Fit | None = None, *, keep_starts: bool = False) -> None:
        with one_blas_thread(self.chains.target.model.dimension > DENSE_UP_TO):
            if earlier is None or not self._reuse_tuning(earlier, keep_starts):
                self.warmup.run()
        self.chains.journal = None
        self._begin()

    def finish(self, after_chunk: Callable[[], None] = lambda: None) -> Fit:
        """Make the kept draws and check them."""
        while True:
            if not self._fill(after_chunk):
                self._begin()
                continue
            fit = self._fit()
            if self._is_first_round() and self.warmup.reject_slow_run(slowness(fit)):
                self._begin()
            elif (wanted := self._draws_wanted(fit)) > self.recording.planned:
                self.recording.grow(wanted)
            else:
                return self._checked(fit)

    def finish_or_interrupt(self, after_chunk: Callable[[], None] = lambda: None) -> Fit:
        """`finish`, or after Ctrl-C the draws so far."""
        try:
            return self.finish(after_chunk)
        except KeyboardInterrupt:
            if not self.recording.progress.done:
                raise
            return self.so_far()

    def so_far(self) -> Fit:
        fit, recording = self._fit(), self.recording
        message = (
            f"The run was interrupted after {recording.progress.done} of {recording.planned} draws "
            "a chain, before its checks: read fit.problems. To go on, use pb.extend(model, fit)."
        )
        fit.model_problems.insert(0, Problem("incomplete", (), message))
        fit.continuation.update(continuation.capture(self.warmup, recording))
        return fit

    def _begin(self) -> None:
        self.recording.begin(self.warmup.kept_plan(), self.settings.draws)

    def _fit(self) -> Fit:
        return self.recording.fit(self.warmup.tuning(), self.settings.seed)

    def _is_first_round(self) -> bool:
        return self.may_discard and self.recording.planned == self.settings.draws

    def _fill(self, after_chunk: Callable[[], None]) -> bool:
        """Whether the draws were all made, and not rejected on the way."""
        chunks = self.recording.fill()
        while not (
            self._is_first_round()
            and self.warmup.reject_unsafe_run(*self.recording.progress.mishaps.sum(axis=1))
        ):
            if next(chunks, None) is None:
                return True
            after_chunk()
        return False

    def _reuse_tuning(self, earlier: Fit, keep_starts: bool) -> bool:
        chains, settings = self.chains, self.settings
        fresh = chains.state, chains.metric, chains.conditioning
        continuation.adopt_tuning(self.warmup, earlier, keep_starts)
        self.warmup.use_up_budget()
        if settings.warmup is not None or self.warmup.confirms_tuning():
            self.warmup.events.append("Reused the tuning of an earlier fit.")
            return True
        chains.state, chains.metric, chains.conditioning = fresh
        chains.share_tuning()
        self.warmup = ResponsiveWarmup(chains, settings, self.warmup.rng)
        self.warmup.events.append("Tuned afresh, because the earlier tuning did not suit.")
        return False

    def _draws_wanted(self, fit: Fit) -> int:
        done, settings = self.recording.planned, self.settings
        if settings.until_ess is None or _HOPELESS & {problem.kind for problem in fit.problems}:
            return done
        reached = _least_ess(fit)
        if reached >= settings.until_ess:
            return done
        # An ESS is an estimate: aiming a little high spares a round. NaN means too few draws.
        growth = np.fmin(1.1 * settings.until_ess / reached, _MOST_GROWTH_AT_ONCE)
        wanted = min(math.ceil(done * growth), _MOST_GROWTH * settings.draws)
        # The old draws and the new are both held for a moment.
        has_room = bytes_needed(self.chains.target.model, settings, done + wanted) < memory_limit()
        return wanted if has_room else done

    def _checked(self, fit: Fit) -> Fit:
        chains, goal = self.chains, self.settings.until_ess
        fit.continuation.update(continuation.capture(self.warmup, self.recording))
        found = probe(fit, chains, self.warmup.plan()) or unseen_problems(
            fit, chains.target.model, level_tails(chains), self.recording.spread()
        )
        fit.model_problems.extend(found + rounded_inputs(chains, self.warmup.plan()))
        if goal is not None and not _least_ess(fit) >= goal:
            message = (
                f"The least ESS is {_least_ess(fit):.0f}, short of until_ess={goal:g}, after "
                f"{self.recording.planned} draws a chain. A run stops at {_MOST_GROWTH} times "
                "draws, when memory is full, or at a problem that more draws cannot cure. If "
                "nothing else is reported, go on with pb.extend, or use thin=."
            )
            fit.model_problems.append(Problem("until_ess", fit.parameters, message))
        # In place, since a copy would lose the diagnostics.
        vars(fit)["num_gradients"] = int(chains.target.num_gradients)
        return fit


def slowness(fit: Fit) -> float:
    """Draws per effective draw, for a run whose trouble more transitions could cure. Else 0."""
    kinds = {problem.kind for problem in fit.problems}
    if not kinds & {"low_ess", "r_hat"} or kinds - {"low_ess", "r_hat", "energy"}:
        return 0.0
    return fit.stats["lp"].size / fit.screening.least_ess


def _least_ess(fit: Fit) -> float:
    """Over the kept parameters, or the derived quantities if there are none."""
    elements, diagnostics = Elements(fit.draws), fit.diagnostics
    least = np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail)
    chosen = [least[elements.span(name)] for name in fit.parameters or fit.draws]
    return float(np.fmin.reduce(np.concatenate(chosen)))
