"""What the R-hat and ESS of the kept draws do not notice.

The evidence is the moments of every transition, in the sampler's coordinates, whatever was thinned
or not kept, and the regions that warm-up found.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pullback.base.arrays import show
from pullback.results import Fit, Problem
from pullback.results.diagnostics import ESS_LIMIT, MIN_DRAWS
from pullback.results.elements import Elements
from pullback.results.problems import LONG_ENOUGH, RHAT_CEILING, Examination, low_energy_mixing
from pullback.sampling import mass
from pullback.sampling.continuation import Continuation
from pullback.sampling.health.naming import naming, owners
from pullback.sampling.kernels import Point
from pullback.sampling.state import Tally
from pullback.sampling.target import Target
from pullback.sampling.transitions import Evaluated
from pullback.sampling.transports import Coordinates

# Root mean square over mean absolute value: 1.25 for a normal, 1.57 for Student's t with 3 df. A
# model with a solver is probed less readily, since far out that can take very long.
_SUSPECT_TAIL, _HEAVY_TAIL = 1.4, 2.0
# A density that falls as a lower power than 3 has no variance. Student's t with 3 df has 4.
_HEAVY_POWER = 3.2
_MAX_DIRECTIONS = 16
# Of the mass. Chains that mix well leave about one part in their ESS beyond their extremes.
_NOTICEABLE_SHARE, _NOTICEABLE_DRAWS = 0.01, 10
_DENSEST = 0.015  # Of the draws. A few visits to a spike do not show that it has its share.


class Cloud(NamedTuple):
    """The chains' transitions: each axis of ``z``, and last the log density."""

    mean: np.ndarray
    sd: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    tail_weight: np.ndarray
    r_hat: np.ndarray  # The classical one, of whole chains.

    @classmethod
    def of(cls, stored: Continuation) -> Cloud:
        series, tally = stored.moments.series.astype(float).swapaxes(0, 1), _tally(stored)
        mean, size, square = series[:3] / (stored.done * stored.stage.thin)
        within = np.mean(square - mean**2, axis=0)
        tail_weight = np.sqrt(square.mean(axis=0)) / size.mean(axis=0)
        origin = np.zeros_like(mean)
        origin[:, -1] = tally.first_log_density
        mean, highest, negated = (
            mean + origin,
            (series[3] + origin).max(0),
            (series[4] - origin).max(0),
        )
        between = mean.var(axis=0)
        r_hat = np.sqrt(1 + between * len(mean) / (len(mean) - 1) / within)
        return cls(
            mean.mean(axis=0), np.sqrt(within + between), -negated, highest, tail_weight, r_hat
        )

    def is_outside(self, points: Point) -> np.ndarray:
        x = np.column_stack([points.position, points.log_density])
        # Among many axes, some extreme is always passed by a little.
        margin = np.append(self.sd[:-1], 0)
        return (np.maximum(x - self.highest, self.lowest - x) > margin).any(axis=1)

    @property
    def log_mass(self) -> float:
        """An upper bound: with these sds, no distribution has more entropy than a Gaussian."""
        return self.mean[-1] + np.sum(np.log(self.sd[:-1]) + math.log(2 * math.pi * math.e) / 2)


def problems(fit: Fit, target: Target, stored: Continuation) -> list[Problem]:
    if fit.stats["lp"].size < ESS_LIMIT or any(p.kind == "frozen" for p in fit.problems):
        return []
    cloud = Cloud.of(stored)

    def evaluate(z: np.ndarray) -> Point:
        return target.evaluate(stored.coordinates, z).point

    disagreeing = owners(target.model, np.flatnonzero(cloud.r_hat[:-1] > RHAT_CEILING))
    return [
        *_frozen(fit, target),
        *naming(
            "r_hat",
            (name for name in disagreeing if name not in fit.draws and stored.done >= LONG_ENOUGH),
            "The chains disagree about {}, whose draws were not kept. Keep them to see how.",
        ),
        *_thinned_energy(fit, stored),
        *_funnel(fit, stored, cloud),
        *_heavy_tails(target, stored.coordinates, cloud),
        *_missed_region(fit, target, stored, cloud, evaluate),
    ]


def _tally(stored: Continuation) -> Tally:
    return Tally(*stored.moments.scalars.astype(float).T)


def _frozen(fit: Fit, target: Target) -> list[Problem]:
    if fit.stats["lp"].shape[1] < MIN_DRAWS:
        return []
    elements, diagnostics = Elements(fit.draws), fit.screening
    varies = ~np.isnan(diagnostics.r_hat) | ~diagnostics.is_finite
    kept = (slot for slot in target.model.slots if slot.name in fit.draws)
    return naming(
        "frozen",
        (s.name for s in kept if varies[elements.span(s.name)].sum() < s.stop - s.start),
        "Free elements of {} have one value in every draw. The posterior there is narrower "
        "than floating point can hold: rescale the model, or remove the exact constraint.",
    )


def _thinned_energy(fit: Fit, stored: Continuation) -> list[Problem]:
    """Thinning would hide a low E-BFMI from the kept draws."""
    is_reported = any(problem.kind == "energy" for problem in fit.problems)
    if stored.stage.thin == 1 or "energy" not in fit.stats or is_reported:
        return []
    jumps = _tally(stored).energy_jumps / (stored.done * stored.stage.thin - 1)
    seen = low_energy_mixing(jumps / fit.stats["energy"].astype(float).var(axis=1), stored.done)
    cure = "Declare dependent priors in params if they are not, or reparameterise."
    return [Problem("energy", fit.parameters, f"{seen} {cure}")] if seen else []


def _funnel(fit: Fit, stored: Continuation, cloud: Cloud) -> list[Problem]:
    """A healthy posterior is steepest in its tails, and a funnel at its few densest points."""
    tally = _tally(stored)
    level = np.sum(tally.steep_log_density + tally.steepness * tally.first_log_density)
    weight = tally.steepness.sum()
    count = weight**2 / tally.steepness_squared.sum()  # Kish's effective number.
    if not (level / weight > cloud.mean[-1] and count < min(ESS_LIMIT, fit.stats["lp"].size / 4)):
        return []
    examination = Examination(Elements(fit.draws), fit.parameters, fit.stats, fit.screening)
    message = (
        f"The density rises and narrows at the edge of the draws of {{}}, as in a funnel or a "
        f"spike. Only about {count:.0f} draws are there, too few to measure its mass, so that "
        "tail may be wrong. If a hierarchical prior is written in log_density, declare it in "
        "params. Otherwise use many more draws."
    )
    return [examination.associated_with(fit.stats["lp"], "funnel", message)]


def _heavy_tails(target: Target, coordinates: Coordinates, cloud: Cloud) -> list[Problem]:
    """The draws pick the suspects, and the density beyond them decides."""
    axes = np.argsort(-cloud.tail_weight[:-1])[:_MAX_DIRECTIONS]
    axes = axes[cloud.tail_weight[axes] > _SUSPECT_TAIL]
    if axes.size and not target.programs.has_bounded_cost:
        axes = axes[cloud.tail_weight[axes] > _HEAVY_TAIL]
    if not axes.size:
        return []
    reach = np.maximum(cloud.highest, -cloud.lowest)[axes]
    metric, units = coordinates.metric, np.equal(axes[:, None], np.arange(target.model.dimension))
    rays = np.multiply.outer([2, -2, 4, -4, 8, -8], reach[:, None] * units)
    # Along an axis of z, and with that one element of the model moving alone.
    alone = metric.centre + rays * metric.marginal_scales(axes)[:, None]
    unwhitened = coordinates._replace(metric=target.identity.metric)
    found = (
        target.evaluate(coordinates, np.vstack(rays)),
        target.evaluate(unwhitened, np.vstack(alone)),
    )
    levels = np.hstack([each.point.log_density.reshape(3, 2, -1) for each in found])
    powers = -np.diff(levels, axis=0) / math.log(2)
    return naming(
        "heavy_tails",
        owners(target.model, axes[((powers > 0) & (powers < _HEAVY_POWER)).all(0).any(0)]),
        "The tails of {} are so heavy that a mean or sd may not exist, and that chains explore "
        "them unreliably whatever the ESS says. Use a prior with lighter tails, or sample the "
        "arcsinh: pb.bijector(jnp.sinh, jnp.arcsinh).",
    )


def _missed_region(
    fit: Fit, target: Target, stored: Continuation, cloud: Cloud, evaluate: mass.Evaluate
) -> list[Problem]:
    """Weigh what lies beyond the draws, around each landmark that does."""
    can_weigh = target.has_gradient and target.model.dimension <= mass.MAX_DIMENSION
    if not (len(stored.landmarks) and can_weigh):
        return []
    level = np.quantile(fit.stats["lp"], 1 - _DENSEST)

    def is_dense(found: Evaluated) -> np.ndarray:
        return found.point.log_density - found.log_det > level

    def is_beyond(points: Point) -> np.ndarray:
        found = target.evaluate(stored.coordinates, points.position)
        return cloud.is_outside(points) | is_dense(found)

    found = target.evaluate(stored.coordinates, stored.landmarks, are_u=True)
    rng, landmarks = np.random.default_rng([target.settings.seed, 3]), found.point
    weighed: list[mass.Region] = []
    for i in np.flatnonzero(cloud.is_outside(landmarks) | is_dense(found)):
        point = Point(*(x[i] for x in landmarks))
        if any(region.holds(point) for region in weighed):
            continue
        if not (region := mass.Region.around(point, evaluate, target.dtype)):
            continue
        weighed += [region] * region.is_settled
        beyond = region.lower_bound(evaluate, rng, is_beyond)
        share = np.exp(beyond - np.logaddexp(beyond, cloud.log_mass))
        noticeable = max(_NOTICEABLE_SHARE, _NOTICEABLE_DRAWS / fit.screening.least_ess)
        # Of the draws' own region, a small part is always beyond them.
        if share - _DENSEST > noticeable and beyond > region.lower_bound(evaluate, rng) - 1:
            axis = np.argmax(
                np.abs(np.log(cloud.sd[:-1] ** 2 / (region.widths**2 @ region.axes**2)))
                + np.abs(point.position - cloud.mean[:-1]) / cloud.sd[:-1]
            )
            (name,) = owners(target.model, np.array([axis]))
            value = show(target.model.constrain(stored.landmarks[i].astype(target.dtype))[name])
            message = (
                f"Warm-up found a region near {name} = {value} that holds about {share:.0%} of the "
                "posterior or more, and hardly any of the draws. It is a separate mode, or too "
                "narrow for the chains. Fit each region from its own init, or widen a spike."
            )
            return [Problem("missed_region", (name,), message)]
    return []
