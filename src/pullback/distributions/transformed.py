"""The image of a distribution under a bijector."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Shape, broadcast_shapes
from pullback.bijectors import Bijector, chain, repeat
from pullback.bijectors.combinators import over_leading_axes
from pullback.bijectors.vectors import UnitVector
from pullback.distributions.base import Distribution, Pullback


class Transformed(Distribution):
    """The distribution of ``bijector.forward(y)`` for ``y`` drawn from ``base``.

    The axes that the bijector acts on form one event. A scalar base is repeated over them.
    """

    base: Distribution
    transform: Bijector

    def __init__(self, base: Distribution, bijector: Bijector) -> None:
        if not isinstance(base, Distribution) or not isinstance(bijector, Bijector):
            raise TypeError("Transformed takes a distribution, then a bijector.")
        if base.is_discrete or base.bijector.changes_dimension or isinstance(bijector, UnitVector):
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

    def _expanded_base(self) -> Distribution:
        shape = self.batch_shape + self.transform.free_shape
        return self.base.expand(shape[: len(shape) - len(self.base.event_shape)])

    def _sample(self, key: Array, shape: Shape) -> Array:
        y = self._expanded_base().sample(key, shape[: len(shape) - len(self.batch_shape)])
        return over_leading_axes(self.transform.forward, y, self.transform.free_shape)

    def _log_prob(self, x: Array) -> Array:
        transform = self.transform

        def invert(x: Array) -> tuple[Array, Array, Array]:
            inside = transform.contains(x)
            harmless = transform.forward(jnp.ones(transform.free_shape, x.dtype))
            y = transform.inverse(jnp.where(inside, x, harmless))
            return y, transform.forward_and_log_det(y)[1], inside

        y, log_det, inside = over_leading_axes(invert, x, transform.shape)
        joined_axes = range(len(self.base.event_shape) - len(transform.free_shape), 0)
        log_prob = jnp.sum(self.base.log_prob(y), axis=tuple(joined_axes)) - log_det
        return jnp.where(inside | jnp.isnan(log_prob), log_prob, -jnp.inf)
