"""Any distribution, as the likelihood of only some observations."""

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, Shape
from pullback.bijectors import Bijector
from pullback.distributions.base import Distribution, Moments
from pullback.distributions.domains import INDICATOR, parameter


class Masked(Distribution):
    """``base``, with a ``log_prob`` of 0 wherever ``where`` is false. Made by ``mask``.

    Draws and moments are those of ``base``, so they predict the missing observations too.
    """

    base: Distribution
    where: Numbers = parameter(INDICATOR)

    @property
    def event_shape(self) -> Shape:
        return self.base.event_shape

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    @property
    def bijector(self) -> Bijector:
        raise TypeError(
            "A masked distribution has no density where it is masked, so it serves only as a "
            "likelihood. Use the distribution itself as a prior, and apply mask last."
        )

    def _batch_shapes(self) -> dict[str, Shape]:
        return super()._batch_shapes() | {"parameters": self.base.batch_shape}

    def _is_valid(self) -> Numbers:
        return super()._is_valid() & (self.base._is_valid() | (self.where == 0))

    def _is_number(self, x: Array) -> Array:
        return self.base._is_number(x) | (self.where == 0)

    def _log_prob(self, x: Array) -> Array:
        is_kept = jnp.asarray(self.where == 1)
        x = jnp.where(is_kept[..., *[None] * len(self.event_shape)], x, 1)
        return jnp.where(is_kept, self.base._made_valid()._log_prob(x), 0)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.base._valid_sample(key, shape)

    def _moments(self) -> Moments:
        return Moments(self.base.mean, self.base.variance)
