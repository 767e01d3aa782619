"""Warm-up: a short fixed plan, then a response to each kind of trouble that it shows."""

from __future__ import annotations

import math

import jax
import numpy as np

from pullback.results import Tuning
from pullback.sampling import fisher, mixing, strays
from pullback.sampling.chains import Chains, Plan, Window
from pullback.sampling.conditioning import learn_conditioning
from pullback.sampling.kernels import MAX_STEPS, Controls
from pullback.sampling.progress import begin_stage
from pullback.sampling.settings import Settings

# The metric is fitted again after each window; the last one tunes the step size alone.
_WINDOWS = (8, 8, 8, 12, 12, 16, 24, 32, 50, 80, 40)
_PLANNED = sum(_WINDOWS)
# The iterations that responses may add to a default warm-up, and the window that each runs.
_RESPONSE_BUDGET = 3000
_RESPONSE_WINDOW = 100

_TARGET_ACCEPTANCE = 0.8
_QUARTER_TURN = math.pi / 2  # Takes a unit Gaussian to an independent point.
_MOST_POINTS = 4096  # For fitting the metric, however many chains there are.
_MOST_REJECTED_RUNS = 4

# Draws per effective draw: when to try longer trajectories, when to try NUTS, what thinning aims
# for, and when a finished run falls short (4,000 draws then give an ESS of 500).
_SLOW, _VERY_SLOW, _AIMED_TIME, _TOO_SLOW = 3.5, 10.0, 4.0, 8.0
_NUTS_OVERHEAD = 1.5  # A NUTS step's cost, in HMC steps.
_MOST_THINNING = 8
_MOST_STEP_CUTS = 6
_STEP_CUT = 0.6


def _meets_wall(window: Window) -> bool:
    """Whether many small steps either integrate almost exactly or fail outright, in most chains."""
    report = window.report
    failed = report.diverging > 0
    if report.n_steps.mean() < 16 or failed.all() or np.median(failed.mean(axis=0)) < 0.05:
        return False
    return bool(report.acceptance_rate[~failed].mean() > 0.98)


class Warmup:
    def __init__(self, chains: Chains, settings: Settings, rng: np.random.Generator) -> None:
        self.chains, self.settings, self.rng = chains, settings, rng
        self.dimension = chains.target.model.dimension
        self.method = "hmc" if chains.target.has_gradient else "metropolis"
        if settings.method == "nuts":
            self.method = "nuts"
        self.step_size, self.length, self.thin = 0.5, _QUARTER_TURN, 1
        self.target_acceptance = _TARGET_ACCEPTANCE
        if self.method == "metropolis":
            # A random walk needs about 3d steps for an effective draw.
            self.thin = 3 * self.dimension + 3
            self.target_acceptance = 0.234 + 0.2 / self.dimension
        self.pooled = np.ones(chains.count, bool)
        self._base_thinning = self.thin
        self.spent = self.step_cuts = self.rejected_runs = 0
        self.budget = _PLANNED + _RESPONSE_BUDGET if settings.warmup is None else settings.warmup
        self.events: list[str] = []

    def run(self) -> None:
        planned = _PLANNED
        if self.settings.warmup is not None:
            planned = min(self.budget, max(_PLANNED, self.budget // 2))
        edges = np.round(np.cumsum([0, *_WINDOWS]) * planned / _PLANNED).astype(int)
        sizes = [int(size) for size in np.diff(edges) if size]
        if not sizes:
            return
        begin_stage(self.chains.bar, "warm-up", self.settings.warmup or planned)
        with np.errstate(all="ignore"):
            for size in sizes[:-1]:
                self._learn(size)
            window = self._tune_step_size(sizes[-1])
            window = self._extend_until_settled(window)
            if self.method != "metropolis":
                window = self._answer_divergences(window)
                self._answer_slow_mixing(window)
            if self.settings.warmup is not None and self.spent < self.budget:
                self._observe(self.budget - self.spent)

    def plan(self, gain: float = 0.0, max_steps: int = MAX_STEPS) -> Plan:
        controls = Controls(self.step_size, self.length, max_steps, self.target_acceptance, gain)
        return Plan(self.method, controls, self.thin)

    def tuning(self) -> Tuning:
        return Tuning(
            method=self.method,
            warmup=self.spent,
            step_size=self.step_size,
            trajectory_length=self.length if self.method == "hmc" else None,
            transitions_per_draw=self.thin,
            metric=self.chains.metric.kind,
            standardised=self.chains.target.programs.standardised,
            events=tuple(self.events),
        )

    def _can_afford(self, windows: int = 1) -> bool:
        return self.spent + windows * _RESPONSE_WINDOW <= self.budget

    def _window(self, plan: Plan, size: int) -> Window:
        self.spent += size
        self.chains.bar.total = max(self.chains.bar.total, self.spent)
        window = self.chains.window(plan, size)
        self.pooled = ~strays.find_strays(window)
        return window

    def _observe(self, size: int = _RESPONSE_WINDOW) -> Window:
        """Run exactly as the kept draws would."""
        self.chains.log_step_factor[:] = 0
        return self._window(self.plan(), size)

    def _adapt_step_size(self, size: int, gain: float, max_steps: int = MAX_STEPS) -> Window:
        """Each chain tunes its own step size, so one in a tight spot can leave it. Then pool."""
        window = self._window(self.plan(gain, max_steps), size)
        factors = window.report.log_step_factor[size // 2 :].mean(axis=0)
        shared = float(np.median(factors[self.pooled]))
        self.step_size = min(self.step_size * math.exp(shared), 2 * self.length)
        self.chains.log_step_factor = np.minimum(factors - shared, 0)
        if self.method == "hmc" and self.settings.method == "auto" and _meets_wall(window):
            # HMC loses a whole trajectory to a wall, at any step size. NUTS keeps the part before.
            self.method, self.step_size = "nuts", 0.5
            self.events.append("Turned to NUTS, because trajectories kept leaving the support.")
        return window

    def _tune_step_size(self, size: int) -> Window:
        return self._adapt_step_size(size, gain=0.4)

    def _learn(self, size: int) -> Window:
        """Run a window, and fit the coordinates to it."""
        chains = self.chains
        early = self.spent < 64
        # Long trajectories under a poor metric are wasted.
        window = self._adapt_step_size(size, 1.5 if early else 0.6, 4 + self.spent // 2)
        if not early:
            self._restart_negligible_strays(window)
        kept = window.of(self.pooled)
        recent = max(1, _MOST_POINTS // self.pooled.sum())
        z, gradient = (x[-recent:].reshape(-1, self.dimension) for x in (kept.z, kept.gradient))
        stiffness = fisher.stiffness(z, gradient)
        v, gradient = chains.metric.unwhiten(z, gradient)
        if not chains.target.has_gradient:
            chains.metric = fisher.fit_covariance(v, chains.metric)
            if np.ptp(v, axis=0).all():
                self.step_size = 2.38 / math.sqrt(self.dimension)  # Best for a unit Gaussian.
            return window
        if chains.target.programs.standardised:
            v, gradient = self._recondition(v, gradient)
        chains.metric = fisher.fit_metric(v, gradient, chains.metric)
        z, gradient = chains.metric.whiten(v, gradient)
        self.length = _QUARTER_TURN * min(fisher.widest_sd(z, gradient), 4.0)
        # A step that shrank to suit a poor metric would take many windows to grow back.
        relief = stiffness / fisher.stiffness(z, gradient)
        if relief > 2:
            self.step_size = max(self.step_size, min(self.step_size * relief, 0.5))
        return window

    def _recondition(self, v: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Learn the hierarchical coordinates, and give the window's points in them."""
        chains, old = self.chains, self.chains.conditioning
        new = learn_conditioning(chains.target, old, v, self.rng)
        moved = chains.target.inspect(v, old, new)
        if np.isfinite(moved.gradient).all() and chains.recondition(new):
            return moved.v, moved.gradient
        return v, gradient

    def _restart_negligible_strays(self, window: Window) -> None:
        if self.pooled.all():
            return
        chosen = strays.have_negligible_mass(window, ~self.pooled) & ~strays.are_climbing(window)
        if not chosen.any():
            return
        origin = np.arange(self.chains.count)
        origin[chosen] = self.rng.choice(np.flatnonzero(self.pooled), chosen.sum())
        self.chains.state = jax.tree.map(lambda x: x[origin], self.chains.state)
        self.chains.log_step_factor = self.chains.log_step_factor[origin]
        self.events.append(
            f"Restarted chains {np.flatnonzero(chosen).tolist()} at iteration {self.spent}: they "
            "were in a region of negligible mass."
        )

    def _extend_until_settled(self, window: Window) -> Window:
        start = self.spent
        for _ in range(5):
            if not self._can_afford(2):
                break
            if self.pooled.all() and mixing.have_settled(window):
                break
            self._learn(int(1.5 * _RESPONSE_WINDOW))
            window = self._tune_step_size(_RESPONSE_WINDOW // 2)
        if self.spent > start:
            self.events.append(f"Added {self.spent - start} iterations for the chains to settle.")
        return window

    def _cut_step_size(self) -> None:
        self.step_cuts += 1
        self.step_size *= _STEP_CUT

    def _answer_divergences(self, window: Window) -> Window:
        def rate(window: Window) -> float:
            return float(window.report.near_misses[:, self.pooled].mean()) / self.thin

        before, first_rate = self.step_size, rate(window)
        while rate(window) > 1e-3 and self.step_cuts < _MOST_STEP_CUTS and self._can_afford():
            self._cut_step_size()
            window = self._observe()
            if self.step_cuts == 3 and rate(window) > max(0.02, first_rate / 2):
                self.step_size, self.step_cuts = before, _MOST_STEP_CUTS
                self.events.append(
                    "Smaller steps did not stop divergences: the density has a wall."
                )
        if self.step_size < before:
            self.events.append(
                f"Cut the step size from {before:.2g} to {self.step_size:.2g} to avoid divergences."
            )
        return window

    def _measure_mixing(self) -> tuple[float, float]:
        """Draws per effective draw, and leapfrog steps per effective draw."""
        window = self._observe(2 * _RESPONSE_WINDOW)
        time = mixing.autocorrelation_time(window.of(self.pooled))
        # Chains that share a core wait for the longest trajectory among them.
        return time, time * window.report.n_steps.max(axis=1).mean()

    def _answer_slow_mixing(self, window: Window) -> None:
        if len(window.z) < 20 or not self._can_afford(2):
            return
        is_short = len(window.z) < _RESPONSE_WINDOW
        estimate = mixing.rough_autocorrelation_time if is_short else mixing.autocorrelation_time
        if not estimate(window.of(self.pooled)) > _SLOW:
            return
        time, cost = self._measure_mixing()
        while self.method == "hmc" and time > _SLOW and self._can_afford(2):
            if 4 * self.length / self.step_size > MAX_STEPS:
                break
            self.length *= 2
            trial_time, trial_cost = self._measure_mixing()
            if not trial_cost < 1.2 * cost:
                self.length /= 2
                break
            time, cost = trial_time, trial_cost
            self.events.append(f"Doubled the trajectory length to {self.length:.2g}.")
        if self.settings.method == "auto" and time > _VERY_SLOW and self._can_afford(2):
            self.method = "nuts"
            trial_time, trial_cost = self._measure_mixing()
            if _NUTS_OVERHEAD * trial_cost < cost:
                time = trial_time
                self.events.append("Turned to NUTS, which mixed better for its cost.")
            else:
                self.method = "hmc"
        self._thin_for(time)

    def _thin_for(self, time: float) -> bool:
        """Make more transitions for each draw, if it takes ``time`` draws to get a fresh one."""
        most = _MOST_THINNING * self._base_thinning
        if not time > _AIMED_TIME or self.thin >= most:
            return False
        self.thin = math.ceil(min(most, self.thin * time / _AIMED_TIME))
        self.events.append(f"Mixing was slow, so each draw takes {self.thin} transitions.")
        return True

    def reject_diverged_run(self) -> bool:
        """Turn a sampling run that diverged into warm-up, if smaller steps are left to try."""
        if (
            not self._may_reject()
            or self.method == "metropolis"
            or self.step_cuts >= _MOST_STEP_CUTS
        ):
            return False
        self._cut_step_size()
        self._rejected(f"it diverged. Cut the step size to {self.step_size:.2g}")
        return True

    def reject_slow_run(self, time: float) -> bool:
        """The same for a run that took ``time`` draws for each effective one."""
        if not (self._may_reject() and time > _TOO_SLOW and self._thin_for(time)):
            return False
        self._rejected("it mixed slowly")
        return True

    def _may_reject(self) -> bool:
        return self.settings.warmup is None and self.rejected_runs < _MOST_REJECTED_RUNS

    def _rejected(self, reason: str) -> None:
        self.rejected_runs += 1
        self.events.append(f"Discarded a sampling run as warm-up, because {reason}.")
