"""Maps onto the real line, half-lines and intervals, one element at a time."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import (
    Numbers,
    Shape,
    ShapeLike,
    as_numbers,
    as_shape,
    broadcast_shapes,
    readable,
    require,
    show,
)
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
from pullback.special import logspace


class Point(NamedTuple):
    """A point of an interval, with its log distance from each end (``inf`` from an infinite one).

    The distances come from ``u``, so they stay exact after ``x`` has rounded onto a bound.
    """

    x: Array
    log_above_lower: Array
    log_below_upper: Array


def _locate_unbounded(u: Array, lower: Array, upper: Array) -> tuple[Point, Array]:
    far = jnp.full_like(u, jnp.inf)
    return Point(u, far, far), jnp.zeros_like(u)


def _locate_above(u: Array, lower: Array, upper: Array) -> tuple[Point, Array]:
    return Point(lower + jnp.exp(u), u, jnp.full_like(u, jnp.inf)), u


def _locate_below(u: Array, lower: Array, upper: Array) -> tuple[Point, Array]:
    return Point(upper - jnp.exp(u), jnp.full_like(u, jnp.inf), u), u


def _locate_between(u: Array, lower: Array, upper: Array) -> tuple[Point, Array]:
    width = jnp.where(lower < upper, upper - lower, jnp.nan)
    # Measuring from the nearer end keeps precision there, and cannot overshoot the other.
    x = jnp.where(u < 0, lower + width * jax.nn.sigmoid(u), upper - width * jax.nn.sigmoid(-u))
    log_above = jnp.log(width) + logspace.log_sigmoid(u)
    log_share_below = logspace.log_sigmoid(-u)
    return Point(x, log_above, jnp.log(width) + log_share_below), log_above + log_share_below


_LOCATE = {
    UNBOUNDED: _locate_unbounded,
    ABOVE: _locate_above,
    BELOW: _locate_below,
    BETWEEN: _locate_between,
}
_INVERT = {
    UNBOUNDED: lambda x, lower, upper: x,
    ABOVE: lambda x, lower, upper: jnp.log(x - lower),
    BELOW: lambda x, lower, upper: jnp.log(upper - x),
    BETWEEN: lambda x, lower, upper: jnp.log(x - lower) - jnp.log(upper - x),
}


class Interval(Bijector):
    lower: Numbers
    upper: Numbers
    cases: tuple[Case, ...] = static()

    @property
    def support(self) -> str:
        return f"({_show_bound(self.lower)}, {_show_bound(self.upper)})"

    def locate(self, u: Array) -> tuple[Point, Array]:
        """The point that ``u`` maps to, and the log-det of each element."""
        bounds = self._in_precision_of(u)
        return by_case(_LOCATE, self.cases, u, bounds.lower, bounds.upper)

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        point, log_det = self.locate(u)
        return point.x, jnp.sum(log_det)

    def _inverse(self, x: Array) -> Array:
        return by_case(_INVERT, self.cases, x, self.lower, self.upper)


class Positive(Bijector):
    reference: Numbers
    support = "(0, inf)"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        log_x = u + jnp.log(self.reference)
        return jnp.exp(log_x), jnp.sum(log_x)

    def _inverse(self, x: Array) -> Array:
        return jnp.log(x) - jnp.log(self.reference)


class Softplus(Bijector):
    support = "(0, inf)"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        return logspace.softplus(u), jnp.sum(logspace.log_sigmoid(u))

    def _inverse(self, x: Array) -> Array:
        return x + jnp.log(-jnp.expm1(-x))


def real(shape: ShapeLike = ()) -> Interval:
    """Any real values: ``x = u``."""
    return interval(-math.inf, math.inf, shape)


def positive(shape: ShapeLike = (), *, reference: Numbers = 1.0) -> Positive:
    """Positive values: ``x = reference * exp(u)``."""
    reference = as_numbers(reference, "reference")
    value = readable(reference)
    require((value > 0) & (value < math.inf), "reference", value, "positive and finite")
    shape = _fit_shape("positive", as_shape(shape) or None, reference=reference)
    return Positive(shape, shape, reference)


def softplus(shape: ShapeLike = ()) -> Softplus:
    """Positive values: ``x = log(1 + exp(u))``, which is linear for large ``u``."""
    return Softplus(as_shape(shape), as_shape(shape))


def interval(lower: Numbers, upper: Numbers, shape: ShapeLike | None = None) -> Interval:
    """Values between bounds, which may be arrays, traced, or infinite element by element.

    ``x = lower + (upper - lower) * sigmoid(u)``. With one finite bound it is ``lower + exp(u)``
    or ``upper - exp(u)``, and with none ``u``. ``shape`` defaults to that of the bounds.
    """
    lower, upper = as_numbers(lower, "lower"), as_numbers(upper, "upper")
    shape = _fit_shape("interval", shape, lower=lower, upper=upper)
    require_increasing("interval", lower, upper)
    return Interval(shape, shape, lower, upper, possible_cases(lower, upper))


def unit_interval(shape: ShapeLike = ()) -> Interval:
    """Probabilities: ``x = sigmoid(u)``."""
    return interval(0.0, 1.0, shape)


def _fit_shape(owner: str, shape: ShapeLike | None, **arguments: Numbers) -> Shape:
    shapes = {name: jnp.shape(value) for name, value in arguments.items()}
    if shape is None:
        return broadcast_shapes(owner, **shapes)
    wanted = as_shape(shape)
    if broadcast_shapes(owner, shape=wanted, **shapes) != wanted:
        raise ValueError(f"{owner}: shape {wanted} is too small for arguments of shapes {shapes}.")
    return wanted


def _show_bound(bound: Numbers) -> str:
    return show(bound).removesuffix(".0")
