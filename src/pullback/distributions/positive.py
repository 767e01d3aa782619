"""Families on (0, inf). For these, a point's distance above the lower bound is ``x`` itself."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from pullback.base.arrays import Numbers, Shape
from pullback.bijectors.elementwise import Point
from pullback.distributions.domains import FINITE, POSITIVE, parameter
from pullback.distributions.location_scale import standard_normal_log_density
from pullback.distributions.univariate import Univariate
from pullback.special.logspace import softplus, times_log


class OnPositives(Univariate):
    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        return 0.0, math.inf

    def _rate_from(self, rate: Numbers, scale: Numbers) -> Numbers:
        if self._one_of(rate=rate, scale=scale) == "rate":
            return rate
        return 1 / self._checked("scale", scale, POSITIVE)


class HalfNormal(OnPositives):
    """The absolute value of ``Normal(0, scale)``."""

    scale: Numbers = parameter(POSITIVE)

    def _log_density(self, point: Point) -> Array:
        return standard_normal_log_density(point.x / self.scale) - jnp.log(self.scale / 2)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.scale * jnp.abs(jax.random.normal(key, shape))


class HalfCauchy(OnPositives):
    """The absolute value of ``Cauchy(0, scale)``."""

    scale: Numbers = parameter(POSITIVE)

    def _log_density(self, point: Point) -> Array:
        log_z = point.log_above_lower - jnp.log(self.scale)
        return -softplus(2 * log_z) - jnp.log(self.scale * (math.pi / 2))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.scale * jnp.abs(jax.random.cauchy(key, shape))


class LogNormal(OnPositives):
    """The exponential of ``Normal(loc, scale)``."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)
    includes_bounds = False

    def _log_density(self, point: Point) -> Array:
        log_x = point.log_above_lower
        z = (log_x - self.loc) / self.scale
        return standard_normal_log_density(z) - jnp.log(self.scale) - log_x

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jnp.exp(self.loc + self.scale * jax.random.normal(key, shape))


class Exponential(OnPositives):
    """Give ``rate=`` or ``scale=``; the mean is ``scale = 1 / rate``."""

    rate: Numbers = parameter(POSITIVE)

    def __init__(self, *, rate: Numbers = None, scale: Numbers = None) -> None:
        self._assign(rate=self._rate_from(rate, scale))
        self.__post_init__()

    def _log_density(self, point: Point) -> Array:
        return jnp.log(self.rate) - self.rate * point.x

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jax.random.exponential(key, shape) / self.rate


class Gamma(OnPositives):
    """Give ``rate=`` or ``scale=``; the mean is ``concentration / rate``."""

    concentration: Numbers = parameter(POSITIVE)
    rate: Numbers = parameter(POSITIVE)

    def __init__(
        self, concentration: Numbers, *, rate: Numbers = None, scale: Numbers = None
    ) -> None:
        self._assign(concentration=concentration, rate=self._rate_from(rate, scale))
        self.__post_init__()

    def _log_density(self, point: Point) -> Array:
        a = self.concentration
        kernel = times_log(a - 1, point.log_above_lower) - self.rate * point.x
        return kernel + a * jnp.log(self.rate) - gammaln(a)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jax.random.gamma(key, self.concentration, shape) / self.rate


class InverseGamma(OnPositives):
    """The reciprocal of ``Gamma(concentration, rate=scale)``."""

    concentration: Numbers = parameter(POSITIVE)
    scale: Numbers = parameter(POSITIVE, kw_only=True)
    includes_bounds = False

    def _log_density(self, point: Point) -> Array:
        a, log_x = self.concentration, point.log_above_lower
        log_z = jnp.log(self.scale) - log_x
        return a * log_z - jnp.exp(log_z) - log_x - gammaln(a)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.scale / jax.random.gamma(key, self.concentration, shape)


class Weibull(OnPositives):
    """The distribution whose survival function is ``exp(-(x / scale) ** concentration)``."""

    concentration: Numbers = parameter(POSITIVE)
    scale: Numbers = parameter(POSITIVE, kw_only=True)

    def _log_density(self, point: Point) -> Array:
        a = self.concentration
        log_z = point.log_above_lower - jnp.log(self.scale)
        return times_log(a - 1, log_z) - jnp.exp(a * log_z) + jnp.log(a / self.scale)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.scale * jax.random.exponential(key, shape) ** (1 / self.concentration)
