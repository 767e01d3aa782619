"""The planned warm-up, which every data set gets, alone or in a batch."""

from __future__ import annotations

import math

import numpy as np

from pullback.results import Tuning
from pullback.sampling import fisher, strays
from pullback.sampling.chains import Chains, Plan
from pullback.sampling.conditioning import recondition
from pullback.sampling.kernels import MAX_STEPS, Controls
from pullback.sampling.metric import Metric
from pullback.sampling.programs import Draws
from pullback.sampling.progress import begin_stage
from pullback.sampling.settings import MANY_CHAINS, Settings

# The metric is fitted again after each window but the last, which tunes the step size alone. The
# first few bring the chains to the posterior, and are repeated while any is still on its way.
_WINDOWS = (8, 8, 8, 12, 24, 40, 64, 36)
_APPROACH = 4
_MOST_REPEATS = 25
_NEGLIGIBLE_SHARE = 0.1  # Among many chains, a few always seem to climb.
_PLANNED = sum(_WINDOWS)
_MOST_PLANNED = 2000  # A window is held whole, so its size must not follow the user's warm-up.
# The iterations that responses may add to a default warm-up, and the window that each runs.
_RESPONSE_BUDGET = 3000
RESPONSE_WINDOW = 100

_TARGET_ACCEPTANCE = 0.85
_QUARTER_TURN = math.pi / 2  # Takes a unit Gaussian to an independent point.
_MOST_POINTS = 4096  # For fitting the metric, however many chains there are.
MOST_STEP_CUTS = 5
_STEP_CUT = 0.6


class Warmup:
    """Tuning values are arrays with the target's leading axes."""

    max_steps = MAX_STEPS

    def __init__(self, chains: Chains, settings: Settings, rng: np.random.Generator) -> None:
        self.chains, self.settings, self.rng = chains, settings, rng
        self.dimension, leading = chains.target.model.dimension, chains.target.leading
        self.method = "nuts" if settings.method == "nuts" else "hmc"
        self.thin, self.target_acceptance = 1, _TARGET_ACCEPTANCE
        if not chains.target.has_gradient:
            self.method = "metropolis"
            self.thin = 3 * self.dimension + 3  # About one effective draw.
            self.target_acceptance = 0.234 + 0.2 / self.dimension
        self.step_size = np.full(leading, 0.5)
        self.length = np.full(leading, _QUARTER_TURN)
        self.step_cuts = np.zeros(leading, int)
        self.cuts_are_futile = np.zeros(leading, bool)
        self.strays = np.zeros(chains.shape, bool)
        self.spent = 0
        self.has_many_chains = settings.chains >= MANY_CHAINS
        # Many chains show a rate, or a metric, in fewer iterations.
        self.glance = 40 if self.has_many_chains else RESPONSE_WINDOW
        self.budget = _PLANNED + _RESPONSE_BUDGET if settings.warmup is None else settings.warmup
        self.events: list[str] = []

    def run(self) -> None:
        planned = _PLANNED
        if self.settings.warmup is not None:
            planned = min(self.budget, max(_PLANNED, self.budget // 2), _MOST_PLANNED)
        edges = np.round(np.cumsum([0, *_WINDOWS]) * planned / _PLANNED).astype(int)
        sizes = [int(size) for size in np.diff(edges) if size]
        if not sizes:
            return
        begin_stage(self.chains.bar, "warm-up", self.settings.warmup or planned)
        with np.errstate(all="ignore"):
            approach, learning = sizes[:-1][:_APPROACH], sizes[:-1][_APPROACH:]
            for position, size in enumerate(approach):
                window = self._learn(size, early=True, conditioning=position % 2 == 0)
            for position in range(_MOST_REPEATS if approach else 0):
                spare = self.budget - self.spent - sum(sizes[len(approach) :])
                if spare < size or strays.are_climbing(window).mean() < _NEGLIGIBLE_SHARE:
                    break
                window = self._learn(size, early=True, conditioning=position % 2 == 0)
            for position, size in enumerate(learning):
                self._learn(size, conditioning=position < 2)
            self._respond(self._tune_step_size(sizes[-1]))
            self.use_up_budget()

    def use_up_budget(self) -> None:
        """A number of iterations that the user gave is exact."""
        while self.settings.warmup is not None and self.spent < self.budget:
            self._observe(min(RESPONSE_WINDOW, self.budget - self.spent))

    def kept_plan(self) -> Plan:
        return self.plan()._replace(thin=self.thin * self.settings.thin)

    def plan(self, gain: float = 0.0, max_steps: int = MAX_STEPS) -> Plan:
        # One length suits a posterior that is as round as it looks. Otherwise it has many scales.
        jitter = np.minimum(0.2 + self.length / _QUARTER_TURN - 1, 0.6)
        longest = self.length * (1 + jitter) / 2 if self.method == "hmc" else np.inf
        controls = Controls(
            step_size=np.minimum(self.step_size, longest),
            length=self.length,
            jitter=jitter,
            cautious=self.step_cuts > 0,
            max_step_size=longest,
            max_steps=min(max_steps, self.max_steps),
            target_acceptance=self.target_acceptance,
            gain=gain,
        )
        return Plan(self.method, controls, self.thin)

    def tuning(self, dataset: int | tuple[()] = ()) -> Tuning:
        events = list(self.events)
        if cuts := self.step_cuts[dataset]:
            events.append(f"Cut the step size to {_STEP_CUT**cuts:.0%} to avoid divergences.")
        if self.cuts_are_futile[dataset]:
            events.append("Kept the step size, since smaller ones did not stop divergences.")
        return Tuning(
            method=self.method,
            warmup=self.spent,
            step_size=float(self.step_size[dataset]),
            trajectory_length=float(self.length[dataset]) if self.method == "hmc" else None,
            transitions_per_draw=self.thin * self.settings.thin,
            metric=self.chains.metric.kind,
            standardised=self.chains.target.programs.standardised,
            events=tuple(events),
        )

    def _respond(self, window: Draws) -> None:
        """Act on what the last planned window showed."""
        self._answer_divergences(window)

    def _review(self, window: Draws) -> None:
        """Act on a window that is about to be learnt from."""

    def _can_afford(self, windows: int = 1) -> bool:
        return self.spent + windows * RESPONSE_WINDOW <= self.budget

    def _window(self, plan: Plan, size: int) -> Draws:
        self.spent += size
        self.chains.bar.total = max(self.chains.bar.total or 0, self.spent)
        window = self.chains.window(plan, size)
        self.strays = strays.find_strays(window)
        return window

    def _observe(self, size: int = RESPONSE_WINDOW) -> Draws:
        """Run exactly as the kept draws would."""
        self.chains.share_tuning()
        window = self._window(self.plan(), size)
        return strays.without(self.strays, window)

    def _adapt_step_size(self, plan: Plan, size: int) -> Draws:
        """Each chain tunes its own step size, so one in a tight spot can leave it. Then pool."""
        window = self._window(plan, size)
        factors = window.report.log_step_factor[..., size // 2 :].mean(axis=-1)
        pooled = np.sort(np.where(self.strays, np.inf, factors))
        count = np.sum(~self.strays, axis=-1, keepdims=True)
        middle = np.concatenate([(count - 1) // 2, count // 2], axis=-1)
        shared = np.take_along_axis(pooled, middle, axis=-1).mean(axis=-1)
        self.step_size = plan.controls.step_size * np.exp(shared)
        self.chains.log_step_factor = np.minimum(factors - shared[..., None], 0)
        return window

    def _tune_step_size(self, size: int) -> Draws:
        window = self._adapt_step_size(self.plan(gain=0.4), size)
        return strays.without(self.strays, window)

    def _learn(self, size: int, *, early: bool = False, conditioning: bool = True) -> Draws:
        """Run a window, and fit the coordinates to it."""
        chains, old = self.chains, self.chains.metric
        # Long trajectories under a poor metric are wasted.
        plan = self.plan(1.5 if early else 0.6, 4 + self.spent // 2)
        if early:
            plan = plan._replace(
                controls=plan.controls._replace(jitter=0.6, cautious=True, greedy=True)
            )
        window = self._adapt_step_size(plan, size)
        if not early:
            self._review(window)
        kept = strays.without(self.strays, window)
        recent = max(1, _MOST_POINTS // chains.shape[-1])
        z, gradient = (
            x[..., -recent:, :].swapaxes(-2, -3).reshape(*chains.shape[:-1], -1, self.dimension)
            for x in (kept.z, kept.gradient)
        )
        stiffness = fisher.stiffness(z, gradient)
        v, gradient = chains.metric.unwhiten(z, gradient)
        if not chains.target.has_gradient:
            chains.metric = fisher.fit_covariance(v, old)
            self._give_strays_own_widths(window, old, same_coordinates=True)
            if np.ptp(v, axis=0).all():
                self.step_size = np.array(2.38 / self.dimension**0.5)  # Best for a unit Gaussian.
            return window
        conditioning = conditioning and chains.conditioning is not None
        if conditioning:
            v, gradient = recondition(chains, v, gradient, self.rng)
        chains.metric = fisher.fit_metric(v, gradient, old, chains.target.work)
        self._give_strays_own_widths(window, old, same_coordinates=not conditioning)
        z, gradient = chains.metric.whiten(v, gradient)
        self.length = _QUARTER_TURN * np.minimum(fisher.widest_sd(z, gradient), 4.0)
        # A step that shrank to suit a poor metric would take many windows to grow back.
        relief = stiffness / fisher.stiffness(z, gradient)
        grown = np.maximum(self.step_size, np.minimum(self.step_size * relief, 0.5))
        self.step_size = np.where(relief > 2, grown, self.step_size)
        return window

    def _give_strays_own_widths(self, window: Draws, old: Metric, same_coordinates: bool) -> None:
        """The pooled metric may not suit where a stray is, and it must be free to move on."""
        chains = self.chains
        chains.widths[:] = 1
        if not (self.strays.any() and same_coordinates):
            return
        flat = (
            x.reshape(*chains.shape[:-1], -1, self.dimension) for x in (window.z, window.gradient)
        )
        points = chains.metric.whiten(*old.unwhiten(*flat))
        widths = fisher.own_widths(*(x.reshape(window.z.shape) for x in points))
        chains.widths[self.strays] = widths[self.strays]
        chains.log_step_factor[self.strays & (widths != 1).any(axis=-1)] = 0

    def _cut_step_size(self, where: np.ndarray | bool = True) -> None:
        # The first cut changes to plain leapfrog, whose error is larger at the same step.
        taken = (
            np.minimum(self.step_size, self.length / 2) if self.method == "hmc" else self.step_size
        )
        self.step_size = np.where(where, _STEP_CUT * taken, self.step_size)
        self.step_cuts = self.step_cuts + where

    def _answer_divergences(self, window: Draws) -> Draws:
        def near_miss_rate(window: Draws) -> np.ndarray:
            return window.report.near_misses.mean(axis=(-2, -1)) / self.thin

        first_step_size = self.step_size
        first_rate = rate = near_miss_rate(window)
        for cuts in range(1, MOST_STEP_CUTS + 1):
            unsafe = rate > 1e-3
            if not (unsafe.any() and self._can_afford()):
                break
            self._cut_step_size(unsafe)
            window = self._observe(self.glance)
            rate = np.where(unsafe, near_miss_rate(window), 0)
            # Trajectories that fail almost as often with a fifth of the step have left the support.
            futile = (cuts == 3) & (rate > np.maximum(0.02, first_rate / 3))
            self.step_size = np.where(futile, first_step_size, self.step_size)
            self.step_cuts = np.where(futile, 0, self.step_cuts)
            self.cuts_are_futile = self.cuts_are_futile | futile
            rate = np.where(futile, 0, rate)
        return window
