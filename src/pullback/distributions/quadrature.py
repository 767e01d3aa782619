"""Integrals of a univariate density: the mass of a window, and moments with no closed form."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from pullback.base.arrays import Numbers, as_floats
from pullback.bijectors.elementwise import Point
from pullback.distributions.base import Moments
from pullback.special.logspace import log1mexp
from pullback.special.tails import Tails

if TYPE_CHECKING:
    from pullback.distributions.univariate import Univariate

_NODES, _WEIGHTS = legendre.leggauss(5)
# These weights pick out the quartic part of an integrand, which bounds the rule's error.
_ROUGHNESS = 9 * _WEIGHTS * legendre.Legendre.basis(4)(_NODES)
# A window is narrow when the log of a tail changes by less than this across it.
_NARROW = 0.25
_QUANTILE_NODES = 2049


class Edge(NamedTuple):
    """One end of a window."""

    x: Numbers
    tails: Tails


def log_mass_between(dist: Univariate, left: Edge, right: Edge) -> Array:
    """Subtract in the smaller tail; where even that cancels, integrate the density instead."""
    is_upper = left.tails.log_sf < right.tails.log_cdf
    whole = jnp.where(is_upper, left.tails.log_sf, right.tails.log_cdf)
    part = jnp.where(is_upper, right.tails.log_sf, left.tails.log_cdf)
    is_narrow = whole - part < _NARROW
    integrated, is_smooth = _integrate(dist, left, right, is_narrow)
    is_integrated = is_narrow & is_smooth & (left.x < right.x)
    is_empty = (whole <= part) | (right.x <= left.x)
    subtracted = whole + log1mexp(jnp.where(is_integrated | is_empty, -1, part - whole))
    return jnp.where(is_integrated, integrated, jnp.where(is_empty, -jnp.inf, subtracted))


def _integrate(dist: Univariate, left: Edge, right: Edge, wanted: Array) -> tuple[Array, Array]:
    """The log mass by Gauss-Legendre quadrature, and whether that has converged."""
    wanted &= left.x < right.x
    # An unwanted window shrinks onto its more central edge, where no formula overflows.
    is_left = left.tails.smaller > right.tails.smaller
    is_inside = jnp.maximum(left.tails.smaller, right.tails.smaller) > -jnp.inf
    central = dist._point(jnp.where(is_left, left.x, right.x), is_inside).x
    start, stop = jnp.where(wanted, left.x, central), jnp.where(wanted, right.x, central)
    nodes, weights, roughness = (
        jnp.asarray(table, start.dtype).reshape(-1, *[1] * start.ndim)
        for table in ((1 + _NODES) / 2, _WEIGHTS / 2, _ROUGHNESS / 2)
    )
    width, (lower, upper) = stop - start, dist.bounds
    log_density = dist._log_density(
        Point(
            start + width * nodes,
            jnp.log(start - lower + width * nodes),
            jnp.log(upper - stop + width * (1 - nodes)),
        )
    )
    log_density = jnp.broadcast_to(log_density, (len(_NODES), *start.shape))
    log_density = jnp.where(wanted, log_density, 0)
    log_centre = log_density[len(_NODES) // 2]
    relative = jnp.exp(log_density - log_centre)
    is_smooth = jnp.abs(jnp.sum(roughness * relative, 0)) < jnp.finfo(start.dtype).eps ** 0.5
    log_mean = log_centre + jnp.log(jnp.sum(weights * relative, 0))
    return log_mean + jnp.log(jnp.where(wanted, width, 1)), is_smooth


def moments_from_quantiles(dist: Univariate) -> Moments:
    """Integrate the quantile function by the tanh-sinh rule. NaN where that does not converge."""
    dist, one = as_floats(dist, 1.0)
    limits = jnp.finfo(one.dtype)
    # Far enough for heavy tails, while the square of a Cauchy's quantile is still a float.
    nodes = np.linspace(-1, 1, _QUANTILE_NODES) * np.arcsinh(-0.4 * np.log(float(limits.tiny)))
    t = jnp.asarray(nodes, one.dtype).reshape(-1, *[1] * len(dist.batch_shape))
    below, above = jax.nn.sigmoid(jnp.sinh(t)), jax.nn.sigmoid(-jnp.sinh(t))
    x, weights = dist._quantile(below, above), below * above * jnp.cosh(t)
    weights /= weights.sum()

    def expect(values: Array, noise: Array) -> Array:
        terms = weights * values
        total = terms.sum(0)
        # The same rule at half the resolution, and the outermost terms, show what is missing.
        error = jnp.abs(2 * terms[::2].sum(0) - total) + jnp.abs(terms[0]) + jnp.abs(terms[-1])
        allowed = float(limits.eps) ** 0.4 * jnp.abs(terms).sum(0) + noise
        return total + jnp.where(error < allowed, 0.0, jnp.nan)

    median = x[_QUANTILE_NODES // 2]
    rounding = limits.eps * jnp.abs(median)
    shift = expect(x - median, rounding)
    return Moments(median + shift, expect((x - median - shift) ** 2, rounding**2))
