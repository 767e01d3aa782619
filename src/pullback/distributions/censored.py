"""Any univariate distribution, with values beyond a limit recorded as that limit."""

import math

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, Shape
from pullback.bijectors import Bijector
from pullback.bijectors.bounds import require_increasing
from pullback.distributions.base import Distribution
from pullback.distributions.domains import NUMBER, parameter
from pullback.distributions.univariate import Univariate


class Censored(Distribution):
    """The distribution of ``clip(x, lower, upper)`` for ``x`` from ``base``. Made by ``censor``.

    At a limit, ``log_prob`` is the log of the whole probability beyond it.
    """

    base: Univariate
    lower: Numbers = parameter(NUMBER, default=None)
    upper: Numbers = parameter(NUMBER, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_increasing("censor", *self._limits)

    @property
    def bijector(self) -> Bijector:
        raise TypeError(
            "A censored distribution has a point mass at each limit, so it serves only as a "
            "likelihood. To keep a parameter within bounds, use truncate."
        )

    @property
    def _limits(self) -> tuple[Numbers, Numbers]:
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )

    def _batch_shapes(self) -> dict[str, Shape]:
        return super()._batch_shapes() | {"parameters": self.base.batch_shape}

    def _is_valid(self) -> Numbers:
        lower, upper = self._limits
        return self.base._is_valid() & (lower < upper)

    def _log_prob(self, x: Array) -> Array:
        lower, upper = self._limits
        log_prob = self.base._made_valid()._log_prob(x)
        if self.lower is not None:
            log_prob = jnp.where(x == lower, self.base.log_cdf(x), log_prob)
        if self.upper is not None:
            log_prob = jnp.where(x == upper, self.base.log_sf(x), log_prob)
        return jnp.where((lower <= x) & (x <= upper) & jnp.isfinite(x), log_prob, -jnp.inf)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jnp.clip(self.base.expand(shape).sample(key), *self._limits)
