"""What the R-hat and ESS of the kept draws do not notice, and the moments of the transitions do."""

import math
from collections.abc import Callable

import numpy as np

from pullback.results import Fit, Problem
from pullback.results.diagnostics import ESS_LIMIT, MIN_DRAWS
from pullback.results.elements import Elements
from pullback.results.problems import LONG_ENOUGH, RHAT_CEILING, Examination, low_energy_mixing
from pullback.sampling.continuation import Continuation
from pullback.sampling.health.cloud import Cloud
from pullback.sampling.health.missed import missed_region
from pullback.sampling.health.naming import naming, owners
from pullback.sampling.target import Target
from pullback.sampling.transports import Coordinates

# Root mean square over mean absolute value: 1.25 for a normal, 1.57 for Student's t with 3 df.
_SUSPECT_TAIL = 1.4
# Where the density is probed, in multiples of the farthest draw. Beyond it, a solver can take long.
_BEYOND, _WITHIN = ((2, -2), (4, -4), (8, -8)), ((1 / 4,), (1 / 2,), (1,))
# A density that falls as a lower power than 3 has no variance. Student's t with 3 df has 4.
_HEAVY_POWER = 3.2
_MAX_DIRECTIONS = 16
_BEYOND_CHANCE = 2.5  # Standard errors.
_MILD_RISE = 0.55  # Sds. A hierarchy that is sampled well shows up to half of it.
_TAIL_DEPTH = 3.0  # Below the mean log density, at a healthy posterior's steepest points.


def problems(
    fit: Fit, target: Target, stored: Continuation, further_u: Callable[[], np.ndarray]
) -> list[Problem]:
    if fit.stats["lp"].size < ESS_LIMIT or any(p.kind == "frozen" for p in fit.problems):
        return []
    cloud = Cloud.of(stored)
    disagreeing = owners(target.model, np.flatnonzero(cloud.r_hat[:-1] > RHAT_CEILING))
    return [
        *_frozen(fit, target),
        *naming(
            "r_hat",
            (name for name in disagreeing if name not in fit.draws and stored.done >= LONG_ENOUGH),
            "The chains disagree about {}, whose draws were not kept. Keep them to see how.",
        ),
        *_thinned_energy(fit, stored, cloud),
        *_funnel(fit, cloud),
        *_heavy_tails(target, stored.coordinates, cloud),
        *missed_region(fit, target, stored, cloud, further_u),
    ]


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


def _thinned_energy(fit: Fit, stored: Continuation, cloud: Cloud) -> list[Problem]:
    """Thinning would hide a low E-BFMI from the kept draws."""
    is_reported = any(problem.kind == "energy" for problem in fit.problems)
    if stored.stage.thin == 1 or "energy" not in fit.stats or is_reported:
        return []
    jumps = cloud.tally.energy_jumps / (stored.done * stored.stage.thin - 1)
    seen = low_energy_mixing(jumps / fit.stats["energy"].astype(float).var(axis=1), stored.done)
    cure = "Declare dependent priors in params if they are not, or reparameterise."
    return [Problem("energy", fit.parameters, f"{seen} {cure}")] if seen else []


def _funnel(fit: Fit, cloud: Cloud) -> list[Problem]:
    """A healthy posterior is steepest in its tails, and a funnel at its few densest points."""
    tally = cloud.tally
    level = np.sum(tally.steep_log_density + tally.steepness * tally.first_log_density)
    weight = tally.steepness.sum()
    count = max(weight**2 / tally.steepness_squared.sum(), 1)  # Kish's effective number.
    # Where the log density varies widely anyway, so does its mean at any few points.
    rise = level / weight - cloud.mean[-1]
    noise = cloud.sd[-1] * max(_MILD_RISE, _BEYOND_CHANCE / count**0.5)
    if not (
        rise > max(0, noise - _TAIL_DEPTH) and count < min(ESS_LIMIT, fit.stats["lp"].size / 4)
    ):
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
    """The draws pick the suspects, and the density far out decides."""
    axes = np.argsort(-cloud.tail_weight[:-1])[:_MAX_DIRECTIONS]
    axes = axes[cloud.tail_weight[axes] > _SUSPECT_TAIL]
    if not axes.size:
        return []
    farthest = np.where(cloud.highest > -cloud.lowest, cloud.highest, cloud.lowest)[axes]
    multiples = np.array(_BEYOND if target.programs.has_bounded_cost else _WITHIN)
    metric, units = coordinates.metric, np.equal(axes[:, None], np.arange(target.model.dimension))
    rays = np.multiply.outer(multiples.ravel(), farthest[:, None] * units)
    # Along an axis of z, and with that one element of the model moving alone.
    alone = metric.centre + rays * metric.marginal_scales(axes)[:, None]
    unwhitened = coordinates._replace(metric=target.identity.metric)
    found = (
        target.evaluate(coordinates, np.vstack(rays)),
        target.evaluate(unwhitened, np.vstack(alone)),
    )
    levels = np.hstack([each.point.log_density.reshape(*multiples.shape, -1) for each in found])
    powers = -np.diff(levels, axis=0) / math.log(2)
    is_heavy = ((powers > 0) & (powers < _HEAVY_POWER)).all(axis=0).any(axis=0)
    return naming(
        "heavy_tails",
        owners(target.model, axes[is_heavy]),
        "The tails of {} are so heavy that a mean or sd may not exist, and that chains explore "
        "them unreliably whatever the ESS says. Use a prior with lighter tails, or sample the "
        "arcsinh: pb.bijector(jnp.sinh, jnp.arcsinh).",
    )
