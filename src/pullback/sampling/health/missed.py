"""Regions that warm-up found, and that the draws lack."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from scipy import special

from pullback.base.arrays import show
from pullback.model import Model
from pullback.results import Fit, Problem
from pullback.sampling import mass
from pullback.sampling.continuation import Continuation
from pullback.sampling.health.cloud import Cloud
from pullback.sampling.health.naming import owners
from pullback.sampling.kernels import Point
from pullback.sampling.target import Target
from pullback.sampling.transports import Coordinates

# Of the mass. Chains that mix well leave about one part in their ESS beyond their extremes.
_NOTICEABLE_SHARE, _NOTICEABLE_DRAWS = 0.01, 10
_WEIGHINGS = 3  # That must agree, since one can rest on a single large weight.
_FAR = 3.0  # Sds beyond the draws.
_STEEP = 6.0  # A gradient times the sd, which a Gaussian's draws do not reach.
_MAX_DRAWS = 4096


def missed_region(
    fit: Fit,
    target: Target,
    stored: Continuation,
    cloud: Cloud,
    further_u: Callable[[], np.ndarray],
) -> list[Problem]:
    """Weigh the region of each landmark that is outside the draws, or far steeper."""
    can_weigh = target.has_gradient and target.model.dimension <= mass.MAX_DIMENSION
    if not (len(stored.landmarks) and can_weigh):
        return []
    rng = np.random.default_rng([target.settings.seed, 3])
    drawn_u = functools.cache(
        lambda: _kept_u(fit, target) if _has_all(fit, target) else further_u()
    )

    landmarks = target.evaluate(stored.coordinates, stored.landmarks, are_u=True).point
    known = np.vstack([landmarks.position, cloud.lowest[:-1], cloud.highest[:-1]])
    evaluate = target.prober(stored.coordinates, known)

    def as_u(z: np.ndarray) -> np.ndarray:
        return target.call(_forward, stored.coordinates, z.astype(target.dtype))

    def is_outside(points: Point) -> np.ndarray:
        return (cloud.distance(points) > 1) | (points.log_density < cloud.lowest[-1])

    def holds_more(
        region: mass.Region, drawn: float, counts: Callable[[Point], np.ndarray]
    ) -> bool:
        """Whether it holds noticeably more than this share of the mass."""
        least = drawn + max(_NOTICEABLE_SHARE, _NOTICEABLE_DRAWS / fit.screening.least_ess)
        bounds = (region.lower_bound(evaluate, rng, counts) for _ in range(_WEIGHINGS))
        return all(special.expit(bound - cloud.log_mass) > least for bound in bounds)

    def is_short_of_draws(region: mass.Region) -> bool:
        """In the slab around it, across the element in which it is narrowest."""
        own = as_u(region.draws(rng, mass.IMPORTANCE_DRAWS)[0])
        axis = np.ma.argmin(own.std(axis=0) / np.ma.masked_invalid(drawn_u()).std(axis=0))

        def is_within(u: np.ndarray) -> np.ndarray:
            return np.abs(u[:, axis] - own[:, axis].mean()) < 3 * own[:, axis].std()

        def counts(points: Point) -> np.ndarray:
            return is_within(as_u(points.position))

        return holds_more(region, 1.5 * is_within(drawn_u()).mean(), counts)

    def is_missed(region: mass.Region, distance: float) -> bool:
        is_narrow = _STEEP * region.widths.min() < cloud.sd[:-1].max()
        if holds_more(region, 0, is_outside) or (is_narrow and is_short_of_draws(region)):
            return True
        if target.settings.chains > 1:  # A second chain was put in any rival, for R-hat to see.
            return False
        # Lower bounds fade in many dimensions. A distant place that is as dense must be ruled out.
        is_rival = distance > _FAR and region.point.log_density > cloud.lowest[-1]
        enough = cloud.log_mass + np.log(_NOTICEABLE_SHARE)
        return bool(is_rival and region.is_settled and region.upper_bound(evaluate) > enough)

    is_steep = np.abs(landmarks.gradient * cloud.sd[:-1]).max(axis=1) > _STEEP
    is_densest = landmarks.log_density > cloud.highest[-1]
    for i in np.flatnonzero(is_outside(landmarks) | is_steep | is_densest):
        point = Point(*(x[i] for x in landmarks))
        region = mass.Region.around(point, evaluate, target.dtype)
        if region and is_missed(region, cloud.distance(landmarks)[i]):
            return [_problem(target, cloud, region, stored.landmarks[i])]
    return []


def _has_all(fit: Fit, target: Target) -> bool:
    return len(fit.parameters) == len(target.model.slots)


def _kept_u(fit: Fit, target: Target) -> np.ndarray:
    """Evenly spaced draws, always as many, so that one program serves."""
    shape = fit.stats["lp"].shape
    rows = np.unravel_index(np.arange(_MAX_DRAWS) * math.prod(shape) // _MAX_DRAWS, shape)
    u = target.call(_unconstrain, {name: fit.draws[name][rows] for name in fit.parameters})
    return np.where(np.isfinite(u), u, np.nan)  # A value may have rounded onto its bound.


def _forward(model: Model, coordinates: Coordinates, z: Array) -> Array:
    return jax.lax.map(lambda row: coordinates.forward(model, row)[0], z)


def _unconstrain(model: Model, values: dict[str, Array]) -> Array:
    return jax.lax.map(model.unconstrain, values)


def _problem(target: Target, cloud: Cloud, region: mass.Region, u: np.ndarray) -> Problem:
    """It names the parameter in which the region differs most, by width or by place."""
    axis = np.argmax(
        np.abs(np.log(cloud.sd[:-1] ** 2 / (region.widths**2 @ region.axes**2)))
        + np.abs(region.point.position - cloud.mean[:-1]) / cloud.sd[:-1]
    )
    (name,) = owners(target.model, np.array([axis]))
    value = show(target.model.constrain(u.astype(target.dtype))[name])
    message = (
        f"Warm-up found a region near {name} = {value} that may hold much more of the posterior "
        "than of the draws. It is a separate mode, or too narrow for the chains. Fit each region "
        "from its own init, or widen a spike."
    )
    return Problem("missed_region", (name,), message)
