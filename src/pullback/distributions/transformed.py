"""The image of a distribution under a bijector."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, Shape, as_float, broadcast_shapes, is_known
from pullback.bijectors import Bijector, chain, repeat
from pullback.bijectors.combinators import over_leading_axes
from pullback.bijectors.elementwise import Point
from pullback.bijectors.vectors import UnitVector
from pullback.distributions.base import Distribution, Pullback
from pullback.distributions.univariate import Univariate
from pullback.special import Tails
from pullback.special.derivatives import gradient_only_where

# Stands in for an infinite end of the base's support. Its square is a float in any precision.
_FAR = 1e15


class Transformed(Distribution):
    """The distribution of ``bijector.forward(y)`` for ``y`` drawn from ``base``.

    The axes that the bijector acts on form one event. A scalar base is repeated over them.
    To sort independent draws, use `Ordered`: through ``pb.ordered`` the base gives the log gaps.
    """

    base: Distribution
    transform: Bijector

    def __new__(cls, base: Any = None, bijector: Any = None) -> Transformed:
        is_scalar = isinstance(bijector, Bijector) and bijector.free_shape == bijector.shape == ()
        has_cdf = is_scalar and isinstance(base, Univariate)
        return object.__new__(UnivariateTransformed if has_cdf else cls)

    def __init__(self, base: Distribution, bijector: Bijector) -> None:
        if not isinstance(base, Distribution) or not isinstance(bijector, Bijector):
            raise TypeError("Transformed takes a distribution, then a bijector.")
        has_radius = any(isinstance(part, UnitVector) for part in bijector.parts())
        if base.is_discrete or base.bijector.changes_dimension or has_radius:
            raise ValueError(
                "Transformed needs a continuous base that fills its space (not a simplex or a "
                "correlation factor) and a one-to-one bijector. Transform the value inside "
                "log_density or derived instead."
            )
        if not bijector.free_shape and base.event_shape:
            bijector = repeat(bijector, base.event_shape)
        shape = broadcast_shapes("Transformed", base=base.shape, bijector=bijector.free_shape)
        if shape[len(shape) - len(bijector.free_shape) :] != bijector.free_shape:
            raise ValueError(
                f"Transformed: the base has shape {base.shape}, which must end in the "
                f"bijector's free_shape {bijector.free_shape}."
            )
        batch_shape = shape[: len(shape) - len(base.event_shape)]
        self._assign(base=base.expand(batch_shape), transform=bijector)

    @property
    def event_shape(self) -> Shape:
        return self.transform.shape

    @property
    def bijector(self) -> Bijector:
        return chain(self._expanded_base().bijector, repeat(self.transform, self.batch_shape))

    def pull_back(self, u: Array) -> Pullback:
        base = self._expanded_base().pull_back(u)
        x, log_det = repeat(self.transform, self.batch_shape).forward_and_log_det(base.x)
        return Pullback(x, base.log_prob - log_det, base.log_det + log_det)

    def _batch_shapes(self) -> dict[str, Shape]:
        shape = self.base.shape
        return {"base": shape[: len(shape) - len(self.transform.free_shape)]}

    def _is_valid(self) -> Numbers:
        valid = jnp.broadcast_to(self.base._is_valid(), self.base.batch_shape)
        joined = len(self.transform.free_shape) - len(self.base.event_shape)
        return valid.all(axis=tuple(range(-joined, 0))) & _has_valid_parameters(self.transform)

    def _made_valid(self) -> Self:
        copy = self._with(base=self.base._made_valid())
        if is_known(self.transform):
            return copy
        # A bijector has no stand-in, but an invalid one spoils every element alike.
        is_valid = _has_valid_parameters(self.transform)
        return jax.tree.map(
            lambda leaf: leaf if is_known(leaf) else gradient_only_where(is_valid, leaf), copy
        )

    def _expanded_base(self) -> Distribution:
        shape = self.batch_shape + self.transform.free_shape
        return self.base.expand(shape[: len(shape) - len(self.base.event_shape)])

    def _sample(self, key: Array, shape: Shape) -> Array:
        y = self._expanded_base().sample(key, shape[: len(shape) - len(self.batch_shape)])
        return over_leading_axes(self.transform.forward, y, self.transform.free_shape)

    def _log_prob(self, x: Array) -> Array:
        transform = self.transform
        # A steep map has rounded onto a bound by 1, and a power is singular at 0.
        at_zero, at_one = jax.vmap(transform.forward)(_zeros_and_ones(transform).astype(x.dtype))
        harmless = jax.lax.stop_gradient(jnp.where(transform.contains(at_one), at_one, at_zero))

        def invert(x: Array) -> tuple[Array, Array, Array]:
            inside = transform.contains(x)
            return *transform.inverse_and_log_det(jnp.where(inside, x, harmless)), inside

        y, log_det, inside = over_leading_axes(invert, x, transform.shape)
        joined_axes = range(len(self.base.event_shape) - len(transform.free_shape), 0)
        log_prob = jnp.sum(self.base.log_prob(y), axis=tuple(joined_axes)) + log_det
        return jnp.where(inside | jnp.isnan(log_prob), log_prob, -jnp.inf)


class UnivariateTransformed(Transformed, Univariate):
    """A scalar map of a univariate base, which has a CDF. `Transformed` makes it."""

    base: Univariate
    __init__ = Transformed.__init__
    _has_finite_derivatives = True

    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        def image(end: Numbers) -> Array:
            end = as_float(end)
            # The limit gives the value; a finite stand-in gives a gradient free of 0 * inf.
            limit = jax.lax.stop_gradient(self._forward(end))
            end = jnp.where(jnp.isinf(end), jnp.sign(end) * _FAR, end)
            near = self._forward(jnp.where(jnp.isinf(limit), self.base._point(end, False).x, end))
            return jnp.where(jnp.isinf(limit), limit, near)

        first, second = map(image, self.base.bounds)
        return jnp.where(first < second, first, second), jnp.where(first < second, second, first)

    def _forward(self, y: Array) -> Array:
        return over_leading_axes(self.transform.forward, y, ())

    def _is_decreasing(self) -> Array:
        first, second = (self.base._interval.locate(as_float(u))[0].x for u in (-1.0, 1.0))
        return (self._forward(first) < self._forward(second)) != (first < second)

    def _log_density(self, point: Point) -> Array:
        return self._log_prob(point.x)

    def _tails(self, point: Point) -> Tails:
        y = over_leading_axes(self.transform.inverse, point.x, ())
        return self.base._tails_at(y).swapped(self._is_decreasing())

    def _invert(self, tails: Tails) -> Array:
        return self._forward(self.base._invert(tails.swapped(self._is_decreasing())))


def _zeros_and_ones(bijector: Bijector) -> Array:
    return jnp.stack([jnp.zeros(bijector.free_shape), jnp.ones(bijector.free_shape)])


def _has_valid_parameters(bijector: Bijector) -> Numbers:
    """False if a traced parameter, such as a scale of 0, leaves some part with no finite value."""
    valid: Numbers = True
    for part in bijector.parts():
        if not is_known(part):
            x, log_det = jax.vmap(part.forward_and_log_det)(_zeros_and_ones(part))
            valid &= (jnp.isfinite(x).reshape(2, -1).all(axis=1) & jnp.isfinite(log_det)).any()
    return valid
