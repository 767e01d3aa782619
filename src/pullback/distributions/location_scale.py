"""Families on the whole real line, each a shifted and scaled standard form."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, Shape, as_float
from pullback.bijectors.elementwise import Point
from pullback.distributions.domains import FINITE, POSITIVE, parameter
from pullback.distributions.univariate import Univariate
from pullback.special.gamma_ratios import log_rising_ratio
from pullback.special.logspace import log_sigmoid

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


def standard_normal_log_density(z: Array) -> Array:
    return -0.5 * z**2 - _LOG_SQRT_TWO_PI


def _log1p_square(z: Array) -> Array:
    """``log(1 + z ** 2)``, also where the square overflows."""
    huge = jnp.abs(z) > 1e15
    tail = 2 * jnp.log(jnp.abs(jnp.where(huge, z, 1)))
    return jnp.where(huge, tail, jnp.log1p(jnp.where(huge, 0, z) ** 2))


def standard_cauchy_log_density(z: Array) -> Array:
    return -_log1p_square(z) - math.log(math.pi)


class LocationScale(Univariate):
    if TYPE_CHECKING:

        @property
        def loc(self) -> Numbers: ...
        @property
        def scale(self) -> Numbers: ...

    @abstractmethod
    def standard_log_density(self, z: Array) -> Array: ...

    def _log_prob(self, x: Array) -> Array:
        # Every x is in the support, so likelihoods pay for no mask.
        return self.standard_log_density((x - self.loc) / self.scale) - jnp.log(self.scale)

    def _log_density(self, point: Point) -> Array:
        return self._log_prob(point.x)


class Normal(LocationScale):
    """``scale`` is the standard deviation."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        return standard_normal_log_density(z)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.normal(key, shape)


class StudentT(LocationScale):
    """Student's t with ``df`` degrees of freedom."""

    df: Numbers = parameter(POSITIVE)
    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        df = as_float(self.df)
        log_normaliser = _LOG_SQRT_TWO_PI - log_rising_ratio(df / 2, as_float(0.5))
        return -(df + 1) / 2 * _log1p_square(z / jnp.sqrt(df)) - log_normaliser

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.t(key, self.df, shape)


class Cauchy(LocationScale):
    """``scale`` is half the interquartile range."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        return standard_cauchy_log_density(z)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.cauchy(key, shape)


class Logistic(LocationScale):
    """The distribution whose CDF is ``sigmoid((x - loc) / scale)``."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        return log_sigmoid(z) + log_sigmoid(-z)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.logistic(key, shape)


class Laplace(LocationScale):
    """Density proportional to ``exp(-|x - loc| / scale)``."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        return -jnp.abs(z) - math.log(2)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.laplace(key, shape)
