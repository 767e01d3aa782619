"""Maps onto ordered vectors, simplexes, zero-sum vectors and spheres."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import cumlogsumexp

from pullback.base.arrays import Numbers, as_count, as_numbers, show
from pullback.base.pytree import static
from pullback.bijectors.base import Bijector
from pullback.bijectors.bounds import (
    ABOVE,
    BELOW,
    BETWEEN,
    UNBOUNDED,
    Case,
    by_case,
    possible_cases,
    require_increasing,
)
from pullback.bijectors.elementwise import Point

# Extra degrees of freedom for the radius of `unit_vector`. They keep chains from the origin,
# where the direction changes too fast for any step size.
_RADIAL_POWER = 8


def _from_helmert(u: Array) -> Array:
    """The zero-sum vector with these coordinates in the Helmert basis, in linear time."""
    index = jnp.arange(1, u.shape[-1] + 1, dtype=u.dtype)
    weights = u * jax.lax.rsqrt(index * (index + 1))
    zero = jnp.zeros((*u.shape[:-1], 1), u.dtype)
    later = jax.lax.cumsum(weights, axis=u.ndim - 1, reverse=True)
    return jnp.concatenate([later, zero], -1) - jnp.concatenate([zero, index * weights], -1)


def to_helmert(x: Array) -> Array:
    """The coordinates in the Helmert basis, along the last axis. A common shift is lost."""
    index = jnp.arange(1, x.shape[-1], dtype=x.dtype)
    earlier = jnp.cumsum(x[..., :-1], axis=-1)
    return (earlier - index * x[..., 1:]) * jax.lax.rsqrt(index * (index + 1))


def helmert_variances(variances: Array) -> Array:
    """Of `to_helmert`'s coordinates, for independent elements with these variances."""
    index = jnp.arange(1, variances.shape[-1], dtype=variances.dtype)
    earlier = jnp.cumsum(variances[..., :-1], axis=-1)
    return (earlier + index**2 * variances[..., 1:]) / (index * (index + 1))


def log_simplex(u: Array) -> tuple[Array, Array]:
    """``log x`` and the log-det of `simplex`, along the last axis."""
    log_x = jax.nn.log_softmax(_from_helmert(u))
    return log_x, jnp.sum(log_x, axis=-1) + math.log(log_x.shape[-1]) / 2


class SumToZero(Bijector):
    support = "of vectors that sum to 0"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        return _from_helmert(u), jnp.asarray(-math.log(self.shape[0]) / 2)

    def _inverse(self, x: Array) -> Array:
        return to_helmert(x)


class Simplex(Bijector):
    support = "of positive vectors that sum to 1"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        log_x, log_det = log_simplex(u)
        return jnp.exp(log_x), log_det

    def _inverse(self, x: Array) -> Array:
        return to_helmert(jnp.log(x))


class UnitVector(Bijector):
    support = "of vectors of length 1"

    @property
    def changes_dimension(self) -> bool:
        return True

    def free_coordinates(self, u: Array) -> Array:
        """The point of a ball with the direction of ``u``, enclosing the chi mass below ``|u|``."""
        mass = jax.lax.igamma(jnp.asarray((u.size + _RADIAL_POWER) / 2, u.dtype), jnp.sum(u**2) / 2)
        return self.forward(u) * (u.size * mass) ** (1 / u.size)

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        squared_radius = jnp.sum(u**2)
        half_df = (u.size + _RADIAL_POWER) / 2
        log_normaliser = (half_df - 1) * math.log(2) + math.lgamma(half_df)
        radial = (_RADIAL_POWER * jnp.log(squared_radius) - squared_radius) / 2 - log_normaliser
        return u * jax.lax.rsqrt(squared_radius), radial

    def _inverse(self, x: Array) -> Array:
        return x


def _order_unbounded(u: Array, lower: Array, upper: Array) -> tuple[Point, Array]:
    x, far = jnp.cumsum(jnp.concatenate([u[:1], jnp.exp(u[1:])])), jnp.full_like(u, jnp.inf)
    return Point(x, far, far), jnp.sum(u[1:])


def _order_above(u: Array, lower: Array, upper: Array) -> tuple[Point, Array]:
    x = lower + jnp.cumsum(jnp.exp(u))
    return Point(x, cumlogsumexp(u), jnp.full_like(u, jnp.inf)), jnp.sum(u)


def _order_below(u: Array, lower: Array, upper: Array) -> tuple[Point, Array]:
    x = upper - jax.lax.cumsum(jnp.exp(u), reverse=True)
    return Point(x, jnp.full_like(u, jnp.inf), cumlogsumexp(u, reverse=True)), jnp.sum(u)


def _order_between(u: Array, lower: Array, upper: Array) -> tuple[Point, Array]:
    log_gaps, log_det = log_simplex(u)
    gaps = jnp.exp(log_gaps)
    before, after = jnp.cumsum(gaps[:-1]), jax.lax.cumsum(gaps[1:], reverse=True)
    width = jnp.where(lower < upper, upper - lower, jnp.nan)
    x = jnp.where(before < after, lower + width * before, upper - width * after)
    log_gaps += jnp.log(width)
    point = Point(x, cumlogsumexp(log_gaps[:-1]), cumlogsumexp(log_gaps[1:], reverse=True))
    return point, log_det + u.size * jnp.log(width)


_ORDER = {
    UNBOUNDED: _order_unbounded,
    ABOVE: _order_above,
    BELOW: _order_below,
    BETWEEN: _order_between,
}
_INVERT_ORDER = {
    UNBOUNDED: lambda x, lower, upper: jnp.concatenate([x[:1], jnp.log(jnp.diff(x))]),
    ABOVE: lambda x, lower, upper: jnp.log(jnp.diff(x, prepend=lower)),
    BELOW: lambda x, lower, upper: jnp.log(jnp.diff(x, append=upper)),
    BETWEEN: lambda x, lower, upper: to_helmert(jnp.log(jnp.diff(x, prepend=lower, append=upper))),
}


class Increasing(Bijector):
    lower: Numbers
    upper: Numbers
    cases: tuple[Case, ...] = static()

    @property
    def support(self) -> str:
        return (
            f"of strictly increasing vectors (no ties) in ({show(self.lower)}, {show(self.upper)})"
        )

    def locate(self, u: Array) -> tuple[Point, Array]:
        """The points that ``u`` maps to, and the log-det."""
        bounds = self._in_precision_of(u)
        return by_case(_ORDER, self.cases, u, bounds.lower, bounds.upper)

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        point, log_det = self.locate(u)
        return point.x, log_det

    def _inverse(self, x: Array) -> Array:
        return by_case(_INVERT_ORDER, self.cases, x, self.lower, self.upper)


def ordered(n: int, *, lower: Numbers = -math.inf, upper: Numbers = math.inf) -> Increasing:
    """Increasing vectors of length ``n``, between scalar bounds.

    Each gap is ``exp(u)``. Between two finite bounds the ``n + 1`` gaps are a scaled `simplex`.
    """
    shape = (as_count(n, "n"),)
    lower, upper = as_numbers(lower, "lower"), as_numbers(upper, "upper")
    if jnp.ndim(lower) or jnp.ndim(upper):
        raise ValueError("ordered: lower and upper must be scalars, which bound the whole vector.")
    require_increasing("ordered", lower, upper)
    return Increasing(shape, shape, lower, upper, possible_cases(lower, upper))


def simplex(k: int) -> Simplex:
    """``k`` probabilities that sum to 1, by the isometric log-ratio map.

    The log-det is taken against the first ``k - 1`` elements, as the Dirichlet density is.
    """
    k = as_count(k, "k")
    return Simplex((k - 1,), (k,))


def sum_to_zero(n: int) -> SumToZero:
    """``n`` values that sum to 0, in the orthonormal Helmert basis.

    The log-det, ``-log(n) / 2``, is taken against the first ``n - 1`` elements.
    """
    n = as_count(n, "n")
    return SumToZero((n - 1,), (n,))


def unit_vector(k: int) -> UnitVector:
    """Directions in ``k`` dimensions: ``x = u / |u|``, undefined at ``u = 0``.

    No smooth one-to-one map covers a sphere, so ``u`` has a spare radius ``r = |u|``, and
    ``inverse`` picks ``r = 1``. In place of a log-det stands the radial term
    ``8 log r - r ** 2 / 2 - constant``. It makes ``r`` chi-distributed with ``k + 8`` degrees of
    freedom, independent of ``x``, whose density is taken against area on the sphere.
    """
    shape = (as_count(k, "k", minimum=2),)
    return UnitVector(shape, shape)
