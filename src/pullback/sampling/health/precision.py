"""Where floating point, and not the model, has shaped the draws."""

from collections.abc import Callable

import jax
import numpy as np

from pullback.model import rounding
from pullback.results import Problem
from pullback.sampling.continuation import Continuation
from pullback.sampling.health.naming import naming
from pullback.sampling.target import Target

_ROUNDING_POINTS = 64
_FAR_ABOVE_ROUNDING, _NOTICEABLE_SHIFT = 100, 0.1  # In rounding steps, and in posterior sds.


def rounded_inputs(
    target: Target, stored: Continuation, draws: Callable[[], np.ndarray]
) -> list[Problem]:
    """The test is made only where the metric is fine enough, beside a float32 input, to need it."""
    metric = stored.coordinates.metric
    relative, absolute = rounding.relative_and_absolute_step(target.model)
    step = np.maximum(relative * abs(metric.centre), absolute)
    if target.dtype != np.float64 or not (metric.scale < _FAR_ABOVE_ROUNDING * step).any():
        return []
    u = draws()
    shifts = rounding.shifts(target.model, u[:: -(-len(u) // _ROUNDING_POINTS)])
    message = (
        "{} arrived in float32 or less, and rounding to that can move this posterior by about "
        "{:.2g} of its sds. Keep the values in float64 from their source (np.array, since "
        "jnp.array rounds to float32). If they are exact, pass np.asarray(values, np.float64)."
    )
    return [
        Problem("precision", (), message.format(label, shift))
        for label, shift in shifts.items()
        if shift > _NOTICEABLE_SHIFT
    ]


def saturated(target: Target, u: np.ndarray) -> list[Problem]:
    """Find values that stop changing just beyond the draws, and spoil the density when they do."""
    centre = u.mean(axis=0)
    beyond = centre + 3 * (u - centre)
    is_broken = ~np.isfinite(target.log_density(beyond))
    if not is_broken.any():
        return []
    constrain = jax.vmap(target.model.constrain)
    here, further = (constrain(x.astype(target.dtype)) for x in (beyond, 1.05 * beyond))

    def is_cause(name: str) -> bool:
        x, moved = (np.asarray(each[name]).reshape(len(u), -1) for each in (here, further))
        stuck = (x == moved) & (x != x[0]).any(axis=0)
        # A bound at which the density is sometimes finite is not what breaks it.
        return any(
            not (x[~is_broken, i] == value).any()
            for i in np.flatnonzero(stuck[is_broken].any(axis=0))
            for value in np.unique(x[is_broken & stuck[:, i], i])
        )

    return naming(
        "saturation",
        filter(is_cause, target.model.definition.params),
        "The posterior reaches values at which {} rounds onto a bound or overflows. The density "
        "cannot be computed there, so that mass is missing. Declare the prior in params, where it "
        "is evaluated before rounding, or write the model on the log or logit scale.",
    )
