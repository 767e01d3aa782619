"""Which stage of warm-up comes next. This is plain arithmetic on the summaries so far.

Warm-up is a generator, which yields a `Stage`, is sent its `Summary`, and returns the `Outcome`.
It has no other input, so a list of summaries is all that it takes to resume one.

- The step size is the largest that meets the kernel's target acceptance and leaves few
  trajectories unstable.
- The trajectory length maximises the slowest moment's squared jump over the root of its cost
  (Wang, Mohamed and de Freitas, 2013). For a Gaussian that is about a quarter turn of its widest
  axis. The length is predicted from that, and searched for by doubling if the jumps are short.
"""

import math
from collections.abc import Generator
from typing import Any, NamedTuple

from pullback.sampling import kernels
from pullback.sampling.kernels import MAX_STEPS
from pullback.sampling.stages import (
    QUARTER_TURN,
    ChainPrelude,
    Controls,
    Stage,
    Summary,
    TransportPrelude,
)
from pullback.sampling.state import SCOUT_WINDOW, WINDOW

type Stages[Result] = Generator[Stage, Summary, Result]

# In iterations. The plan is what an easy posterior gets.
_EXPLORING = 2 * (SCOUT_WINDOW,)
_LEARNING = 56, 64
_TUNING = 64
_ANCHORING = 32  # Under a new transport, before it is anchored again and after.
PLANNED = sum(_EXPLORING) + sum(_LEARNING) + _TUNING
_MAX_ITERATIONS = 3200  # Of a default warm-up.
_MAX_STRETCH = 10  # Of the plan's later windows, to fill a long warm-up.
_TRIAL = 15, 50  # Of an earlier tuning: to reach the new posterior, and to judge it.

_MAX_SCOUTING, _MAX_APPROACHES, _MAX_EXTENSIONS, _MAX_STEP_CUTS = 10, 25, 5, 5
_FEW = 0.1  # Among many chains, a few always seem to climb.
_SETTLED_R_HAT, _SETTLED_MISFIT = 1.3, 3.0
_MAX_QUARTER_TURNS = 4.0  # Of a predicted length.
_WORK_OF_A_DRAW = 20_000
# Slowness: below which nothing is looked for, and from which a transport is.
_ROUND, _SLOW = 1.15, 7.0
# Slow chains, transported or not, have seen only a part of the posterior. Their cost is taken to
# be their slowness to this power.
_UNDERSTATED = 1.5
_FUNNEL = 3.0  # Slowness times pull. A neck that the chains have not met adds no slowness.
_GAUSSIAN = 1.001  # The widest whitened sd. A Gaussian's has no sampling noise.
_STEP_CUT = 0.6
_OFTEN = 0.05  # Of the transitions.
_SHORT_JUMP = 0.3  # Of that between independent draws.


class Options(NamedTuple):
    kernel: str
    dimension: int
    scouts: int  # For each chain.
    work: float = math.inf  # Of the density, in the values that it reads.
    warmup: int | None = None  # If given, it is exact.
    earlier: Stage | None = None  # A tuning to try first.
    may_condition: bool = False
    mixtures: int = 0  # Elements with such a prior.


class Outcome(NamedTuple):
    stage: Stage  # By which the kept draws are to be made.
    iterations: int
    events: tuple[str, ...]


def warm_up(options: Options) -> Stages[Outcome]:
    policy = _Policy(options)
    if options.earlier is None or not (yield from policy.reuse(options.earlier)):
        yield from policy.explore()
        yield from policy.condition((yield from policy.learn()))
        summary = yield from policy.settle()
        summary = yield from policy.guard_step_size(summary)
        yield from policy.choose_length(summary)
    yield from policy.use_up_budget()
    return Outcome(policy.stage(0), policy.spent, tuple(policy.events))


class _Policy:
    def __init__(self, options: Options) -> None:
        self.options, self.kernel = options, kernels.kernel(options.kernel)
        self.unit_step_size = self.kernel.unit_step_size(options.dimension)
        self.thin = self.kernel.transitions_per_draw(options.dimension)
        self.tuning = Controls()
        self.spent, self.prelude = 0, ""
        self.events: list[str] = []
        self.budget = _MAX_ITERATIONS if options.warmup is None else options.warmup
        self.shrinkage = min(1, self.budget / PLANNED)
        self.stretch = 1
        if options.warmup is not None:
            self.stretch = max(1, min(self.budget // (2 * PLANNED), _MAX_STRETCH))

    def reuse(self, earlier: Stage) -> Stages[bool]:
        """Whether a tuning that was made for other data is kept."""
        self.tuning = earlier.controls
        if self.options.warmup is None:
            for size in _TRIAL:
                summary = yield from self.run(size)
            if not self.suits(summary):
                self.tuning, self.prelude = Controls(), "restart"
                self.events.append("Tuned afresh, because the earlier tuning did not suit.")
                return False
        self.events.append("Reused the tuning of an earlier fit.")
        return True

    def suits(self, summary: Summary) -> bool:
        target = self.kernel.target_acceptance(self.options.dimension)
        is_safe = summary.unresolved == 0 or self.tuning.max_refinements == 0
        is_tuned = summary.acceptance > 0.85 * target and summary.misfit < 2
        return is_safe and is_tuned and _has_settled(summary) and summary.climbing < _FEW

    def explore(self) -> Stages[None]:
        """Bring many scouts to the posterior, commit to some as chains, and bring those in."""
        summary, scouts = None, self.options.scouts
        reserved = self.planned(sum(_LEARNING) + _TUNING) * self.stretch

        def is_on_its_way(summary: Summary) -> bool:
            is_tuned = summary.acceptance > _FEW and 1 / 4 < summary.relief < 4
            # Without gradients, a width is learnt only as fast as the chains spread over it.
            is_tuned &= self.kernel.needs_gradient or summary.misfit < _SETTLED_MISFIT
            is_moving = summary.climbing + summary.climbing_strays >= _FEW or not is_tuned
            return is_moving and self.can_afford(SCOUT_WINDOW + reserved)

        for i, size in enumerate(filter(None, map(self.planned, _EXPLORING))):
            summary = yield from self.approach(size, scouts, recentre=i % 2 == 0)
        for i in range(_MAX_SCOUTING):
            if summary and is_on_its_way(summary):
                summary = yield from self.approach(SCOUT_WINDOW, scouts, recentre=i % 2 == 0)
        yield self.between("commit")
        for i in range(_MAX_APPROACHES):
            if summary and is_on_its_way(summary):
                summary = yield from self.approach(SCOUT_WINDOW, 1, recentre=i % 2 == 0)

    def approach(self, size: int, scouts: int, recentre: bool) -> Stages[Summary]:
        # Only HMC has a greedy form, and a long trajectory under a poor metric is wasted.
        kernel = "hmc" if self.kernel.needs_gradient else self.options.kernel
        greedy: dict[str, Any] = {"greedy": True, "max_refinements": 0, "splitting": False}
        # Until a tilt is learnt, a jump may land far out in a slab, where a solver can take hours.
        greedy |= {"jitter": 0.6, "gain": 1.5, "jumps": 0}
        return self.refit(size, kernel=kernel, scouts=scouts, recentre=recentre, **greedy)

    def learn(self) -> Stages[Summary | None]:
        summary = None
        for i, size in enumerate(_LEARNING):
            left = self.budget - self.spent - self.planned(_TUNING)
            if (size := min(self.planned(size) * self.stretch, left)) > 0:
                summary = yield from self.refit(size, is_last=i == len(_LEARNING) - 1)
                self.prelude = "regroup" if summary.strays else ""
        return summary

    def condition(self, summary: Summary | None) -> Stages[None]:
        """Try a conditional Gaussian if the metric leaves much to gain, and keep it if it pays."""
        needed = 2 * _ANCHORING + sum(_LEARNING) * self.stretch + _TUNING
        if summary is None or not self.options.may_condition or not self.can_afford(needed):
            return
        before = self.slowness(summary)
        if _ROUND < before < _SLOW and before * (yield self.between("probe")).found > _FUNNEL:
            before = _SLOW
        work = self.options.work + _WORK_OF_A_DRAW
        cost = work * before**_UNDERSTATED
        if before < _SLOW or not (added := (yield self.between("condition", cost / 2)).found):
            return

        def pays(summary: Summary) -> bool:
            after = self.slowness(summary)
            return (work + added) * after ** (1 if after < 2 * _SLOW else _UNDERSTATED) < cost

        self.tuning, self.prelude = Controls(), ""
        yield from self.refit(_ANCHORING, max_steps=_ANCHORING)
        yield self.between("anchor")
        # The first judgement, on few draws, only spares a hopeless transport the time to learn.
        if pays((yield from self.refit(_ANCHORING, max_steps=_ANCHORING))):
            summary = yield from self.learn()
            if summary and pays(summary):
                return self.allow_for_tails(summary, work + added)
        self.events.append("Tried a conditional Gaussian transport, which did not pay.")
        yield self.between("release")
        self.tuning, self.prelude = Controls(), ""
        yield from self.learn()

    def allow_for_tails(self, summary: Summary, work: float) -> None:
        """A neck becomes a long tail of its log scale, which a window may not have reached.

        Unless all is Gaussian, trajectories get time to cross one, as far as steps are cheap.
        """
        if summary.widest_sd > _GAUSSIAN:
            turns = 1 + (_MAX_QUARTER_TURNS - 1) * _WORK_OF_A_DRAW / work
            self.tuning = self.tuning._replace(length=max(self.tuning.length, turns * QUARTER_TURN))

    def between(self, prelude: ChainPrelude | TransportPrelude, max_work: float = 0.0) -> Stage:
        """A stage in which the host acts, and the chains stay."""
        return Stage(self.options.kernel, self.tuning, 0, prelude=prelude, max_work=max_work)

    def slowness(self, summary: Summary) -> float:
        """The gradients for an effective draw, as a multiple of those for a unit Gaussian."""
        return summary.widest_sd**4 * max(1, self.unit_step_size / self.tuning.step_size)

    def settle(self) -> Stages[Summary | None]:
        """Tune the step size to the final metric, which is learnt again if the chains disagree."""
        if not (size := self.planned(_TUNING)):
            return None
        summary, start = (yield from self.run(size, gain=0.4)), self.spent
        for _ in range(_MAX_EXTENSIONS):
            if not _has_settled(summary) and self.can_afford(2 * WINDOW + size):
                self.prelude = "regroup" if summary.strays else ""
                yield from self.refit(2 * WINDOW, is_last=True)
                summary = yield from self.run(size, gain=0.4)
        if self.spent > start:
            self.events.append(f"Added {self.spent - start} iterations for the chains to settle.")
        return summary

    def guard_step_size(self, summary: Summary | None) -> Stages[Summary | None]:
        """Answer unstable trajectories with smaller steps, unless those fail as well."""
        if summary is None:
            return None
        first, tuning, cuts = summary, self.tuning, 0
        if self.kernel.refines and summary.unresolved > max(_OFTEN, summary.unstable / 2):
            return self.keep_step_size(tuning, first)
        # A refinement costs at least four trajectories. Without one, instability risks divergence.
        size, limit = (WINDOW, _OFTEN) if self.kernel.refines else (4 * WINDOW, 0)
        while summary.unstable > limit and cuts < _MAX_STEP_CUTS and self.can_afford(size):
            cuts += 1
            step_size = self.stage(0).controls.step_size if cuts == 1 else self.tuning.step_size
            # Plain leapfrog is stable at the largest steps.
            self.tuning = tuning._replace(step_size=_STEP_CUT * step_size, splitting=False)
            summary = yield from self.run(size)
            # Trajectories that fail almost as often with a fifth of the step have met a wall.
            if cuts == 3 and summary.unresolved > max(_OFTEN, first.unresolved / 3):
                return self.keep_step_size(tuning, first)
        if cuts:
            self.events.append(f"Cut the step size to {_STEP_CUT**cuts:.0%}, for stability.")
        return summary

    def keep_step_size(self, tuning: Controls, summary: Summary) -> Summary:
        self.tuning = tuning._replace(max_refinements=0)
        self.events.append("Kept the step size, since smaller ones did not stop divergences.")
        return summary

    def choose_length(self, summary: Summary | None) -> Stages[None]:
        if summary is None or not self.kernel.has_length:
            return
        start, jump = self.tuning.length, summary.jump
        while jump < _SHORT_JUMP and self.can_afford(2 * WINDOW):
            shorter = self.tuning
            if 4 * shorter.length / shorter.step_size > MAX_STEPS:
                break
            self.tuning = shorter._replace(length=2 * shorter.length)
            trials = [(yield from self.run(WINDOW)), (yield from self.run(WINDOW))]
            longer = sum(trial.jump for trial in trials) / 2
            if not longer > math.sqrt(2) * jump:
                self.tuning = shorter
                break
            jump = longer
        if self.tuning.length > start:
            self.events.append(f"Lengthened trajectories to {self.tuning.length:.2g}.")

    def use_up_budget(self) -> Stages[None]:
        while self.options.warmup is not None and self.spent < self.budget:
            yield from self.run(self.budget - self.spent)

    def planned(self, size: int) -> int:
        return int(size * self.shrinkage)

    def can_afford(self, size: int) -> bool:
        return self.spent + size <= self.budget

    def stage(self, size: int, **changes: Any) -> Stage:
        """Of about ``size`` iterations. A window holds evenly spaced draws of a longer one."""
        spacing = max(1, size // WINDOW)
        stage = Stage(self.options.kernel, self.tuning, min(size, WINDOW), self.thin * spacing)
        stage = stage._replace(**{k: changes.pop(k) for k in Stage._fields if k in changes})
        # One length suits a posterior that is as round as it looks. Otherwise it has many scales.
        length, kernel = self.tuning.length, kernels.kernel(stage.kernel)
        changes.setdefault("jitter", min(0.2 + length / QUARTER_TURN - 1, 0.6))
        longest = length * (1 + changes["jitter"]) / 2 if kernel.has_length else math.inf
        # A jump for each element, as far as that costs less than the trajectory.
        steps = min(length / self.tuning.step_size, changes.get("max_steps", MAX_STEPS))
        changes.setdefault("jumps", min(int(max(steps, 1)), self.options.mixtures))
        controls = self.tuning._replace(
            step_size=min(self.tuning.step_size, longest),
            max_step_size=longest,
            target_acceptance=kernel.target_acceptance(self.options.dimension),
            **changes,
        )
        return stage._replace(controls=controls)

    def run(self, size: int, **changes: Any) -> Stages[Summary]:
        stage = self.stage(size, prelude=self.prelude, **changes)
        self.spent, self.prelude = self.spent + stage.draws * stage.thin // self.thin, ""
        summary = yield stage
        # A draw sums over its transitions.
        unstable, unresolved = summary.unstable / stage.thin, summary.unresolved / stage.thin
        summary = summary._replace(unstable=unstable, unresolved=unresolved)
        if stage.controls.gain and summary.step_factor > 0:
            step_size = stage.controls.step_size * summary.step_factor
            self.tuning = self.tuning._replace(step_size=step_size)
        return summary

    def refit(self, size: int, is_last: bool = False, **changes: Any) -> Stages[Summary]:
        max_steps = 2 if changes.get("scouts", 1) > 1 else min(4 + self.spent // 2, MAX_STEPS)
        usual = {"refit": True, "recentre": True, "gain": 0.6, "max_steps": max_steps}
        summary = yield from self.run(size, **usual | changes)
        step_size = self.tuning.step_size
        # A step that shrank to suit a poor metric would take many windows to grow back.
        relief, unit = summary.relief, self.unit_step_size
        if relief > 2:
            step_size = min(step_size * relief, max(step_size, unit))
        elif relief < 1 / 2:  # Only a step that was at its limit must shrink as far.
            step_size = max(step_size * relief, min(step_size, unit) * (summary.acceptance > 0.99))
        turns = max(1, summary.widest_sd)
        if is_last:
            # An axis that no metric whitens has tails that are wider still. It is given more time,
            # the more readily if the steps cost little beside the draw's own overhead.
            cheapness = 1 / (1 + self.options.work / _WORK_OF_A_DRAW)
            turns += min(max(6 * (1 + cheapness) * (turns - 1.1 + cheapness / 10), 0), 1)
        length = QUARTER_TURN * min(turns, _MAX_QUARTER_TURNS)
        self.tuning = self.tuning._replace(step_size=step_size, length=length)
        return summary


def _has_settled(summary: Summary) -> bool:
    is_mixed = summary.strays == 0 and summary.r_hat <= _SETTLED_R_HAT
    return is_mixed and summary.misfit <= _SETTLED_MISFIT
