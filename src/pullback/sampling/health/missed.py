"""Regions that warm-up found, and that the draws lack."""

from __future__ import annotations

import numpy as np

from pullback.base.arrays import show
from pullback.results import Fit, Problem
from pullback.sampling import mass
from pullback.sampling.continuation import Continuation
from pullback.sampling.health.cloud import Cloud
from pullback.sampling.health.naming import owners
from pullback.sampling.kernels import Point
from pullback.sampling.target import Target
from pullback.sampling.transitions import Evaluated

# Of the mass. Chains that mix well leave about one part in their ESS beyond their extremes.
_NOTICEABLE_SHARE, _NOTICEABLE_DRAWS = 0.01, 10
_DENSEST = 0.015  # Of the draws. A few visits to a spike do not show that it has its share.
_WEIGHINGS = 3  # That must agree, since one can rest on a single large weight.


def missed_region(fit: Fit, target: Target, stored: Continuation, cloud: Cloud) -> list[Problem]:
    """Weigh what lies beyond the draws, around each landmark that does."""
    can_weigh = target.has_gradient and target.model.dimension <= mass.MAX_DIMENSION
    if not (len(stored.landmarks) and can_weigh):
        return []
    level = np.quantile(fit.stats["lp"], 1 - _DENSEST)
    rng = np.random.default_rng([target.settings.seed, 3])

    def evaluate(z: np.ndarray) -> Point:
        return target.evaluate(stored.coordinates, z).point

    def is_beyond(found: Evaluated) -> np.ndarray:
        return cloud.is_outside(found.point) | (found.point.log_density - found.log_det > level)

    def missing_share(region: mass.Region) -> float | None:
        shares = []
        for _ in range(_WEIGHINGS):
            beyond = region.lower_bound(
                evaluate, rng, lambda x: is_beyond(target.evaluate(stored.coordinates, x.position))
            )
            shares.append(np.exp(beyond - np.logaddexp(beyond, cloud.log_mass)))
            least = _DENSEST + max(_NOTICEABLE_SHARE, _NOTICEABLE_DRAWS / fit.screening.least_ess)
            # Of the draws' own region, a small part is always beyond them.
            if not (shares[-1] > least and beyond > region.lower_bound(evaluate, rng) - 1):
                return None
        return min(shares)

    landmarks = target.evaluate(stored.coordinates, stored.landmarks, are_u=True)
    weighed: list[mass.Region] = []
    for i in np.flatnonzero(is_beyond(landmarks)):
        point = Point(*(x[i] for x in landmarks.point))
        if any(region.holds(point) for region in weighed):
            continue
        if not (region := mass.Region.around(point, evaluate, target.dtype)):
            continue
        weighed += [region] * region.is_settled
        if share := missing_share(region):
            return [_problem(target, cloud, region, stored.landmarks[i], share)]
    return []


def _problem(
    target: Target, cloud: Cloud, region: mass.Region, u: np.ndarray, share: float
) -> Problem:
    """It names the parameter in which the region differs most, by width or by place."""
    axis = np.argmax(
        np.abs(np.log(cloud.sd[:-1] ** 2 / (region.widths**2 @ region.axes**2)))
        + np.abs(region.point.position - cloud.mean[:-1]) / cloud.sd[:-1]
    )
    (name,) = owners(target.model, np.array([axis]))
    value = show(target.model.constrain(u.astype(target.dtype))[name])
    message = (
        f"Warm-up found a region near {name} = {value} that holds about {share:.0%} of the "
        "posterior or more, and hardly any of the draws. It is a separate mode, or too "
        "narrow for the chains. Fit each region from its own init, or widen a spike."
    )
    return Problem("missed_region", (name,), message)
