"""Families on the whole real line, each a shifted and scaled standard form."""

import math
from abc import abstractmethod
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, as_float
from pullback.bijectors.elementwise import Point
from pullback.distributions.base import Moments
from pullback.distributions.domains import FINITE, POSITIVE, parameter
from pullback.distributions.quadrature import Edge
from pullback.distributions.univariate import Univariate
from pullback.special import (
    Tails,
    normal_quantile,
    normal_tails,
    student_t_quantile,
    student_t_tails,
)
from pullback.special.gamma_ratios import log_rising_ratio
from pullback.special.logspace import log_indicator, log_sigmoid
from pullback.special.normal import LOG_SQRT_TWO_PI


def standard_normal_log_density(z: Array) -> Array:
    return -0.5 * z**2 - LOG_SQRT_TWO_PI


def _log1p_square(z: Array) -> Array:
    """``log(1 + z ** 2)``, also where the square overflows."""
    huge = jnp.abs(z) > 1e15
    tail = 2 * jnp.log(jnp.abs(jnp.where(huge, z, 1)))
    return jnp.where(huge, tail, jnp.log1p(jnp.where(huge, 0, z) ** 2))


def standard_cauchy_log_density(z: Array) -> Array:
    return -_log1p_square(z) - math.log(math.pi)


def ratio_or_infinity(numerator: Numbers, denominator: Numbers) -> Array:
    """For a moment that becomes infinite once its denominator is no longer positive."""
    is_finite = denominator > 0
    return jnp.where(is_finite, numerator / jnp.where(is_finite, denominator, 1), jnp.inf)


def half_cauchy_log_sf(z: Array) -> Array:
    is_near, is_huge = z < 1, z > 1e8
    near = jnp.log1p(-2 / math.pi * jnp.arctan(jnp.where(is_near, z, 0)))
    far = jnp.log(jnp.arctan(1 / jnp.where(is_near | is_huge, 1, z)))
    far = jnp.where(is_huge, -jnp.log(jnp.where(is_huge, z, 1)), far)
    return jnp.where(is_near, near, far + math.log(2 / math.pi))


def half_cauchy_isf(log_sf: Array) -> Array:
    is_near = log_sf > -math.log(2)
    tangent = jnp.tan(math.pi / 2 * jnp.where(is_near, -jnp.expm1(log_sf), jnp.exp(log_sf)))
    # Dividing in log space keeps the derivative, which would overflow as 1 / tangent ** 2.
    return jnp.where(is_near, tangent, jnp.exp(-jnp.log(jnp.where(is_near, 1, tangent))))


class LocationScale(Univariate):
    _has_finite_derivatives = True

    if TYPE_CHECKING:

        @property
        def loc(self) -> Numbers: ...
        @property
        def scale(self) -> Numbers: ...

    @abstractmethod
    def standard_log_density(self, z: Array) -> Array:
        """The log density of ``(x - loc) / scale``."""

    @abstractmethod
    def _standard_tails(self, z: Array) -> Tails: ...

    @abstractmethod
    def _standard_quantile(self, tails: Tails) -> Array: ...

    @abstractmethod
    def _standard_moments(self) -> Moments: ...

    def _log_prob(self, x: Array) -> Array:
        log_density, inside = self._log_density_and_support(x)
        return log_density + log_indicator(inside)

    @property
    def _overrides_log_prob(self) -> bool:
        return type(self)._log_prob is not LocationScale._log_prob

    def _formula_and_support(self, x: Array) -> tuple[Array, Numbers]:
        if self._overrides_log_prob:
            return super()._formula_and_support(x)
        return self._log_density_and_support(x)

    def _log_density_and_support(self, x: Array) -> tuple[Array, Array]:
        # One stand-in serves for an infinite x and an invalid loc: this is the sampler's hot path.
        distance = x - self.loc
        inside = FINITE.holds(distance)
        return self._made_valid()._log_density_at(FINITE.or_example(distance)), inside

    def _log_density_at(self, distance: Array) -> Array:
        z = distance * (1 / self.scale)  # One division, where the scale is shared.
        return self.standard_log_density(z) - jnp.log(self.scale)

    def _log_density(self, point: Point) -> Array:
        if self._overrides_log_prob:
            return self._log_prob(point.x)
        return self._log_density_at(point.x - self.loc)

    def _tails(self, point: Point) -> Tails:
        return self._standard_tails((point.x - self.loc) / self.scale)

    def _invert(self, tails: Tails) -> Array:
        return self.loc + self.scale * self._standard_quantile(tails)

    def _moments(self) -> Moments:
        mean, variance = self._standard_moments()
        return Moments(self.loc + self.scale * mean, self.scale**2 * variance)


class Normal(LocationScale):
    """The normal distribution with mean ``loc`` and standard deviation ``scale``."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        return standard_normal_log_density(z)

    def _standard_tails(self, z: Array) -> Tails:
        return normal_tails(z)

    def _standard_quantile(self, tails: Tails) -> Array:
        return normal_quantile(tails)

    def _standard_moments(self) -> Moments:
        return Moments(0.0, 1.0)


class StudentT(LocationScale):
    """``loc + scale * t``, for Student's ``t`` with ``df`` degrees of freedom."""

    df: Numbers = parameter(POSITIVE)
    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        df = as_float(self.df)
        log_normaliser = LOG_SQRT_TWO_PI - log_rising_ratio(df / 2, as_float(0.5))
        return -(df + 1) / 2 * _log1p_square(z / jnp.sqrt(df)) - log_normaliser

    def _standard_tails(self, z: Array) -> Tails:
        return student_t_tails(self.df, z)

    def _standard_quantile(self, tails: Tails) -> Array:
        return student_t_quantile(self.df, tails)

    def _standard_moments(self) -> Moments:
        mean = jnp.where(self.df > 1, 0.0, jnp.nan)
        return Moments(mean, mean + ratio_or_infinity(self.df, self.df - 2))


class Cauchy(LocationScale):
    """The Cauchy distribution with median ``loc`` and quartiles ``scale`` on either side."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        return standard_cauchy_log_density(z)

    def _standard_tails(self, z: Array) -> Tails:
        return Tails.symmetric(z, half_cauchy_log_sf)

    def _standard_quantile(self, tails: Tails) -> Array:
        return tails.symmetric_quantile(half_cauchy_isf)

    def _standard_moments(self) -> Moments:
        return Moments(math.nan, math.nan)


class Logistic(LocationScale):
    """The distribution whose CDF is ``sigmoid((x - loc) / scale)``."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        distance = jnp.where(z > 0, z, -z)
        return 2 * log_sigmoid(distance) - distance

    def _standard_tails(self, z: Array) -> Tails:
        return Tails.from_log_odds(z)

    def _standard_quantile(self, tails: Tails) -> Array:
        return tails.log_odds

    def _standard_moments(self) -> Moments:
        return Moments(0.0, math.pi**2 / 3)


class Laplace(LocationScale):
    """Density proportional to ``exp(-|x - loc| / scale)``."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)

    def standard_log_density(self, z: Array) -> Array:
        return -jnp.abs(z) - math.log(2)

    def _standard_tails(self, z: Array) -> Tails:
        return Tails.symmetric(z, jnp.negative)

    def _standard_quantile(self, tails: Tails) -> Array:
        return tails.symmetric_quantile(jnp.negative)

    def _standard_moments(self) -> Moments:
        return Moments(0.0, 2.0)

    def _log_mass(self, left: Edge, right: Edge) -> Array:
        # Quadrature cannot cross the kink at loc, and the closed form never cancels.
        is_open = left.x < right.x
        below, above = self.loc - left.x, right.x - self.loc
        is_across = (below > 0) & (above > 0)

        def share_within(distance: Array, wanted: Array) -> Array:
            finite = jnp.where(wanted & (distance < jnp.inf), distance, self.scale)
            return jnp.where(distance == jnp.inf, 1, -jnp.expm1(-finite / self.scale))

        across = jnp.log((share_within(below, is_across) + share_within(above, is_across)) / 2)
        log_tail = jnp.where(below > 0, right.tails.log_cdf, left.tails.log_sf)
        aside = log_tail + jnp.log(share_within(right.x - left.x, is_open))
        return jnp.where(is_open, jnp.where(is_across, across, aside), -jnp.inf)
