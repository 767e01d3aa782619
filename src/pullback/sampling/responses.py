"""Warm-up for one data set, which answers each kind of trouble that it sees, within a budget."""

from __future__ import annotations

import math

import numpy as np

from pullback.sampling import fisher, mixing, strays
from pullback.sampling.kernels import MAX_STEPS, State
from pullback.sampling.metric import DENSE_UP_TO
from pullback.sampling.programs import Draws
from pullback.sampling.warmup import MOST_STEP_CUTS, RESPONSE_WINDOW, Warmup

_BURN_IN = 15  # From one posterior to a similar one.
_MOST_EXTENSIONS = 5
_MOST_REJECTED_RUNS = 4
_MOST_THINNING = 8
_DRAWS_PER_DIVERGENCE = 20_000  # A run that diverges this often is made again.
_DRAWS_PER_NEAR_MISS = 1500
# Draws per effective draw: when to try longer trajectories, when to try NUTS, what thinning aims
# for, and when a finished run falls short (4,000 draws then give an ESS of 500).
_SLOW, _VERY_SLOW, _AIMED_TIME, TOO_SLOW = 3.5, 10.0, 2.5, 8.0
_FAR_FROM_ROUND = math.pi  # A length that only a curved posterior needs, once whitened.
_NEARLY_ROUND = 1.05 * math.pi / 2
_CHEAP_STEPS, _MOST_CHEAP = 12, 3  # In a draw of a tiny model: steps, and transitions.
_NUTS_OVERHEAD = 1.5  # A NUTS step's cost, in HMC steps.


class ResponsiveWarmup(Warmup):
    rejected_runs = 0
    thinning = 1.0  # Beyond what the method needs.

    def confirms_tuning(self) -> bool:
        """Whether tuning that was made for other data suits these."""
        with np.errstate(all="ignore"):
            self._observe(_BURN_IN)
            window = self._observe(self.glance // 2)
            widths = fisher.own_widths(*(x.reshape(-1, self.dimension) for x in window[:2]))
            return bool(
                not (self.strays | strays.are_climbing(window)).any()
                and window.report.acceptance_rate.mean() > 0.85 * self.target_acceptance
                and (self.cuts_are_futile or not window.report.near_misses.any())
                and np.abs(np.log(widths)).max() < np.log(2)
                and mixing.have_settled(window)
            )

    def reject_unsafe_run(self, divergences: int, near_misses: int) -> bool:
        """Turn a sampling run that diverged into warm-up, if smaller steps are left to try."""
        draws = self.settings.chains * self.settings.draws * self.settings.thin
        diverged = divergences >= draws / _DRAWS_PER_DIVERGENCE
        # Where steps have had to be cut, near misses mean that chains are turned back from a tail.
        # Many chains have already measured their rate in warm-up.
        if not self.step_cuts or self.has_many_chains:
            near_misses = 0
        if not diverged and near_misses < max(3, draws / _DRAWS_PER_NEAR_MISS):
            return False
        if not self._may_reject() or self.method == "metropolis" or self.cuts_are_futile:
            return False
        if self.step_cuts >= MOST_STEP_CUTS or self._steps_per_draw() > MAX_STEPS / 2:
            return False
        self._cut_step_size()
        return self._reject("diverged, or nearly")

    def reject_slow_run(self, time: float) -> bool:
        """The same for a run that took ``time`` draws for each effective one."""
        if not (self._may_reject() and time > TOO_SLOW and self._thin_for(time)):
            return False
        return self._reject("mixed slowly")

    def _may_reject(self) -> bool:
        return self.settings.warmup is None and self.rejected_runs < _MOST_REJECTED_RUNS

    def _reject(self, reason: str) -> bool:
        self.rejected_runs += 1
        self.events.append(f"Discarded a sampling run as warm-up, because it {reason}.")
        return True

    def _steps_per_draw(self) -> float:
        return float(self.thinning * self.length / self.step_size)

    def _respond(self, window: Draws) -> None:
        self._leave_walls_to_nuts(window)
        window = self._extend_until_settled(window)
        if self.method != "metropolis":
            self._answer_slow_mixing(self._answer_divergences(window))
            self._take_cheap_transitions()

    def _take_cheap_transitions(self) -> None:
        """A tiny model's run is nearly all fixed costs, so fresher draws come almost free."""
        is_gaussian = self.length < _NEARLY_ROUND  # Then each draw is fresh already.
        if (
            self.chains.target.is_tiny
            and self.method == "hmc"
            and self.thin == 1
            and not is_gaussian
        ):
            self.thin = int(np.clip(_CHEAP_STEPS // self._steps_per_draw(), 1, _MOST_CHEAP))
            self.thinning = float(self.thin)

    def _review(self, window: Draws) -> None:
        self._leave_walls_to_nuts(window)
        if not self.strays.any():
            return
        chosen = strays.have_negligible_mass(window, self.strays)
        if chosen.any():
            origin = np.arange(len(chosen))
            origin[chosen] = self.rng.choice(np.flatnonzero(~self.strays), chosen.sum())
            self.chains.state = State(*(x[origin] for x in self.chains.state))
            self.chains.log_step_factor = self.chains.log_step_factor[origin]
            self.events.append(
                f"Restarted chains {np.flatnonzero(chosen).tolist()} at iteration {self.spent}: "
                "they were in a region of negligible mass."
            )

    def _leave_walls_to_nuts(self, window: Draws) -> None:
        # HMC loses a whole trajectory to a wall, at any step size. NUTS keeps the part before it.
        if self.method == "hmc" and self.settings.method == "auto" and mixing.meets_wall(window):
            self.method, self.step_size = "nuts", np.array(0.5)
            self.events.append("Turned to NUTS, because trajectories kept leaving the support.")

    def _extend_until_settled(self, window: Draws) -> Draws:
        start = self.spent
        for _ in range(_MOST_EXTENSIONS):
            if not self._can_afford(2) or (not self.strays.any() and mixing.have_settled(window)):
                break
            self._learn(3 * self.glance // 2)
            window = self._tune_step_size(self.glance // 2)
        if self.spent > start:
            self.events.append(f"Added {self.spent - start} iterations for the chains to settle.")
        return window

    def _measure_mixing(self) -> tuple[float, float]:
        """Draws per effective draw, and leapfrog steps per effective draw."""
        window = self._observe(2 * RESPONSE_WINDOW)
        time = mixing.autocorrelation_time(window)
        # Chains that share a core wait for the longest trajectory among them.
        return time, time * window.report.n_steps.max(axis=0).mean()

    def _may_mix_slowly(self, window: Draws) -> bool:
        if window.z.shape[1] >= RESPONSE_WINDOW:
            return mixing.autocorrelation_time(window) > _SLOW
        # One lag can miss slow mixing, which is likely enough once steps have had to be cut.
        return bool(self.step_cuts) or mixing.rough_autocorrelation_time(window) > _SLOW

    def _answer_slow_mixing(self, window: Draws) -> None:
        if window.z.shape[1] < 20 or not self._can_afford(2):
            return
        # The length follows the widest axis, and among very many axes one is wide by chance.
        is_curved = self.length > _FAR_FROM_ROUND and self.dimension <= DENSE_UP_TO
        if not (is_curved or self._may_mix_slowly(window)):
            return
        if self.method == "hmc" and is_curved:
            # Only long trajectories reach a curved posterior's tails, which ESS hardly sees.
            self.length = self.length * 2
            self.events.append("Doubled the trajectory length, because the posterior is curved.")
        time, cost = self._measure_mixing()
        # A trial costs many chains as much as their whole run, so they go straight to thinning.
        may_try = self.method == "hmc" and not self.has_many_chains
        while may_try and time > _SLOW and self._can_afford(2):
            if 4 * self._steps_per_draw() > MAX_STEPS:
                break
            self.length = self.length * 2
            trial_time, trial_cost = self._measure_mixing()
            if not trial_cost < 1.2 * cost:
                self.length = self.length / 2
                break
            time, cost = trial_time, trial_cost
            self.events.append(f"Doubled the trajectory length to {self.length:.2g}.")
        may_switch = may_try and self.settings.method == "auto"
        if may_switch and time > _VERY_SLOW and self._can_afford(2):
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
        room = min(_MOST_THINNING / self.thinning, MAX_STEPS / self._steps_per_draw())
        if not time > _AIMED_TIME or int(self.thin * room) <= self.thin:
            return False
        thin = min(int(self.thin * room), math.ceil(self.thin * min(room, time / _AIMED_TIME)))
        self.thinning *= thin / self.thin
        self.thin = thin
        self.events.append(f"Mixing was slow, so each draw takes {thin} transitions.")
        return True
