"""A probability together with its complement, so that neither is lost to rounding."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from pullback.special.logspace import log1mexp, log_sigmoid


class Tails(NamedTuple):
    """The log probabilities below and above a point."""

    log_cdf: Array
    log_sf: Array

    @classmethod
    def from_log_cdf(cls, log_cdf: Array) -> Tails:
        """From the log probability below, which must keep its precision as it nears 0."""
        return cls(log_cdf, log1mexp(log_cdf))

    @classmethod
    def from_log_sf(cls, log_sf: Array) -> Tails:
        """From the log probability above, which must keep its precision as it nears 0."""
        return cls(log1mexp(log_sf), log_sf)

    @classmethod
    def from_log_odds(cls, log_odds: Array) -> Tails:
        """From ``log(cdf / sf)``."""
        return cls(log_sigmoid(log_odds), log_sigmoid(-log_odds))

    @classmethod
    def symmetric(cls, z: Array, log_beyond: Callable[[Array], Array]) -> Tails:
        """At ``z``, for a symmetric law in which ``log P(|Z| > d)`` is ``log_beyond(d)``."""
        log_tail = log_beyond(jnp.where(z > 0, z, -z)) - math.log(2)
        return cls.from_log_cdf(log_tail).swapped(z > 0)

    @property
    def log_odds(self) -> Array:
        """``log(cdf / sf)``."""
        return self.log_cdf - self.log_sf

    @property
    def smaller(self) -> Array:
        """The log of the smaller of the two probabilities."""
        return jnp.where(self.log_cdf < self.log_sf, self.log_cdf, self.log_sf)

    def symmetric_quantile(self, distance: Callable[[Array], Array]) -> Array:
        """The inverse of `symmetric`, given the inverse of its ``log_beyond``."""
        return distance(self.smaller + math.log(2)) * jnp.where(self.log_cdf < self.log_sf, -1, 1)

    def swapped(self, where: ArrayLike = True) -> Tails:
        """The tails of the mirror image."""
        return Tails(
            jnp.where(where, self.log_sf, self.log_cdf), jnp.where(where, self.log_cdf, self.log_sf)
        )
