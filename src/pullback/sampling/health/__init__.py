"""The problems that take the model, or the sampler's own state, to find."""

from collections.abc import Callable

import numpy as np

from pullback.results import Fit, Problem
from pullback.sampling.continuation import Continuation
from pullback.sampling.health import improper, precision, unseen
from pullback.sampling.target import Target

_SYMPTOMS = "divergences", "non_finite", "r_hat", "modes"  # Whose cause is looked for.
_MAX_POINTS = 512


def examine(
    fit: Fit, target: Target, stored: Continuation, further_z: Callable[[], np.ndarray]
) -> list[Problem]:
    """``further_z`` makes more draws, which a healthy run does not need."""

    def further_u() -> np.ndarray:
        z = further_z()
        return target.evaluate(stored.coordinates, z[:: -(-len(z) // _MAX_POINTS)]).u

    with np.errstate(all="ignore"):
        found: list[Problem] = []
        if any(problem.kind in _SYMPTOMS for problem in fit.problems):
            found = improper.runaway(target, stored)
            if not found:
                u = further_u()
                found = improper.level_beyond_draws(target, u) + precision.saturated(target, u)
        found = (
            found
            or improper.level_tails(target, stored)
            or unseen.problems(fit, target, stored, further_u)
        )
        return found + precision.rounded_inputs(target, stored, further_u)
