"""What a kernel is given, and what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array
from jax.typing import ArrayLike

from pullback.base.arrays import Numbers

MAX_STEPS = 1024  # In one trajectory.

type LogDensity = Callable[[Array], Array]


class Point(NamedTuple):
    position: Numbers
    log_density: Numbers
    gradient: Numbers  # Zero for a kernel that needs none.


class Params(NamedTuple):
    """The tuning of one transition. All are run-time values, so tuning never recompiles."""

    step_size: Array
    step_factor: Array  # This chain's own multiple of it, which is 1 unless it is being tuned.
    length: Array  # The integration time, the same for all chains so that none waits.
    max_steps: Array
    max_refinements: Array
    splitting: Array  # Whether to use the integrator that is tuned to a unit Gaussian.
    greedy: Array  # Whether to give up invariance, on the way to the posterior.
    reach: Array  # How far a greedy transition should move, at most, along each axis.


class Info(NamedTuple):
    """What happened in a transition."""

    acceptance_rate: ArrayLike
    # What the step size is tuned by. NaN where a transition says nothing about the step size.
    step_acceptance: ArrayLike
    step_size: ArrayLike
    energy: ArrayLike = 0
    n_steps: ArrayLike = 1
    diverging: ArrayLike = False
    saturated: ArrayLike = False  # The limit on steps cut the trajectory short.
    unstable: ArrayLike = False  # The energy error was large at the tuned step size,
    unresolved: ArrayLike = False  # and at every smaller one that was tried.


class Kernel(NamedTuple):
    """A transition that leaves any density invariant, and what warm-up must know to tune it.

    The last three are functions of the dimension.
    """

    step: Callable[[Any, Point, LogDensity, Params], tuple[Point, Info]]
    # The first argument of `step`, from a key and a position. Many are drawn at once.
    noise: Callable[[Array, Array], Any] = lambda key, position: key
    needs_gradient: bool = True
    has_length: bool = False  # Whether it reads `Params.length`.
    refines: bool = False  # Whether it takes smaller steps by itself where it needs them.
    target_acceptance: Callable[[int], float] = lambda dimension: 0.85
    unit_step_size: Callable[[int], float] = lambda dimension: 0.5  # Safe for a unit Gaussian.
    transitions_per_draw: Callable[[int], int] = lambda dimension: 1


def improbable_gap(dimension: int) -> float:
    """A difference in log density that two typical points do not show."""
    return 10 + 5 * (dimension / 2) ** 0.5
