"""Roughly where a prior puts its unconstrained value ``u``, and how widely.

These place starts and standardise hierarchies. An error in them costs speed, never the target.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, as_float
from pullback.bijectors.bounds import ABOVE, BELOW
from pullback.bijectors.vectors import helmert_variances, to_helmert
from pullback.distributions.base import Distribution
from pullback.distributions.bounded import Beta
from pullback.distributions.location_scale import LocationScale
from pullback.distributions.mixture import Mixture
from pullback.distributions.multivariate import Dirichlet, MultivariateNormal
from pullback.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Weibull,
)
from pullback.distributions.transformed import Transformed
from pullback.distributions.truncated import Truncated


def has_one_bound(prior: Truncated) -> bool:
    """Whether it is a location-scale family, truncated on one side."""
    return isinstance(prior.base, LocationScale) and prior._interval.cases in ((ABOVE,), (BELOW,))


def _log_gamma_moments(concentration: Numbers) -> tuple[Array, Array]:
    """The mean and variance of the log of a Gamma: the digamma and trigamma functions, roughly."""
    a = as_float(concentration)
    return jnp.log(a + 0.5) - 1 / a, 1 / (a + 0.5) + (1 / a) ** 2


def location_and_scale(prior: Numbers) -> tuple[Numbers, Numbers]:
    """Roughly the mean and sd of ``u``, for a family whose width can depend on a parent."""
    if isinstance(prior, LocationScale | LogNormal):
        return prior.loc, prior.scale
    if isinstance(prior, Truncated):
        # The mode and the curvature there of the log distance from the bound, for a normal.
        loc, scale = location_and_scale(prior.base)
        inside = loc - prior.lower if prior.upper is None else prior.upper - loc
        log_mode = jnp.arcsinh(inside / scale / 2)
        return log_mode + jnp.log(scale), jnp.sqrt(jax.nn.sigmoid(-2 * log_mode))
    if isinstance(prior, Beta):
        (mean_a, variance_a), (mean_b, variance_b) = map(_log_gamma_moments, (prior.a, prior.b))
        return mean_a - mean_b, jnp.sqrt(variance_a + variance_b)
    mean, variance = _log_gamma_moments(prior.concentration)
    if isinstance(prior, Dirichlet):
        return to_helmert(mean), jnp.sqrt(helmert_variances(variance))
    if isinstance(prior, Gamma):
        return mean - jnp.log(prior.rate), jnp.sqrt(variance)
    return jnp.log(prior.scale) - mean, jnp.sqrt(variance)


def mode_and_width(prior: Numbers, choice: Array) -> tuple[Numbers, Numbers] | None:
    """Of ``u``, where they are known. The mean would not do: a vague Gamma's is near -1,000.

    ``choice`` is uniform on (0, 1), in the shape of ``u``, and picks a mixture's component.
    """
    if isinstance(prior, LocationScale | LogNormal):
        return prior.loc, prior.scale
    if isinstance(prior, Truncated) and has_one_bound(prior):
        return location_and_scale(prior)
    if isinstance(prior, MultivariateNormal):
        return prior.loc, jnp.linalg.norm(as_float(prior.scale_tril), axis=-1)
    if isinstance(prior, Transformed):
        return mode_and_width(prior.base, choice)
    if isinstance(prior, HalfNormal | HalfCauchy):
        return jnp.log(prior.scale), 1.0
    if isinstance(prior, Weibull):
        return jnp.log(prior.scale), 1 / prior.concentration
    if isinstance(prior, Exponential):
        return -jnp.log(prior.rate), 1.0
    if isinstance(prior, Gamma):
        return jnp.log(prior.concentration / prior.rate), prior.concentration**-0.5
    if isinstance(prior, InverseGamma):
        return jnp.log(prior.scale / prior.concentration), prior.concentration**-0.5
    if isinstance(prior, Beta):
        return jnp.log(prior.a / prior.b), (1 / prior.a + 1 / prior.b) ** 0.5
    if isinstance(prior, Mixture):
        # Every component is tried as often, since the data may favour one of little weight.
        parts = [_in_mixture(prior, part, choice) for part in prior.components]
        is_chosen = [choice * len(parts) < i + 1 for i in range(len(parts))]
        mode, width = (jnp.select(is_chosen, each) for each in zip(*parts, strict=True))
        return mode, width
    return None


def component_modes(prior: Numbers) -> tuple[Array, Array]:
    """The mode and width in ``u`` of each part of a mixture of scalars, on the first axis.

    The mixture may be truncated. A mode that is cut off, or rounds onto a bound, has a stand-in.
    """
    base: Numbers = prior.base if isinstance(prior, Truncated) else prior
    mixture = base.expand(prior.batch_shape)
    zeros = jnp.zeros(prior.batch_shape)
    parts = (_in_mixture(mixture, part, zeros) for part in mixture.components)
    modes, widths = (jnp.stack([x + zeros for x in each]) for each in zip(*parts, strict=True))
    if isinstance(prior, Truncated):
        modes, widths = jax.vmap(functools.partial(_in_window, prior, mixture))(modes, widths)
    is_found = jnp.isfinite(modes + widths)
    return jnp.where(is_found, modes, 0), jnp.where(is_found, widths, 1)


def _in_window(
    prior: Truncated, mixture: Mixture, mode: Array, width: Array
) -> tuple[Array, Array]:
    lower, upper = prior.bounds
    x = mixture.bijector.forward(mode)
    is_inside = (lower < x) & (x < upper)
    # Replaced before it is inverted, since a NaN would spoil gradients.
    x = jnp.where(is_inside, x, prior.bijector.forward(jnp.zeros_like(mode)))
    width = jax.jvp(mixture.bijector.forward, (mode,), (width,))[1]
    mode, width = jax.jvp(prior.bijector.inverse, (x,), (width,))
    return mode, jnp.where(is_inside, jnp.abs(width), 1)


def _in_mixture(mixture: Mixture, part: Distribution, choice: Array) -> tuple[Numbers, Numbers]:
    """A component's mode and width in the mixture's ``u``, which need not be its own."""
    found = mode_and_width(part, choice) or (0.0, 1.0)
    if mixture._shared_bijector() is not None:
        return found
    own = part.expand(mixture.batch_shape).bijector
    mode, width = (jnp.broadcast_to(as_float(x), own.free_shape) for x in found)
    mode, width = jax.jvp(lambda u: mixture.bijector.inverse(own.forward(u)), (mode,), (width,))
    return mode, jnp.abs(width)
