"""Families on (0, inf). For these, a point's distance above the lower bound is ``x`` itself."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, is_known, tree_where
from pullback.bijectors.elementwise import Point
from pullback.distributions.base import Moments
from pullback.distributions.domains import FINITE, POSITIVE, parameter
from pullback.distributions.location_scale import (
    half_cauchy_isf,
    half_cauchy_log_sf,
    ratio_or_infinity,
    standard_normal_log_density,
)
from pullback.distributions.univariate import Univariate
from pullback.special import Tails, gamma_log_quantile, gamma_tails, normal_quantile, normal_tails
from pullback.special.derivatives import gradient_only_where
from pullback.special.gamma_ratios import log_gamma
from pullback.special.logspace import is_negligible, log1mexp, safe_exp, softplus, times_log
from pullback.special.normal import half_normal_isf, half_normal_log_sf


def _tails_from_hazard(log_hazard: Array) -> Tails:
    """The tails where the survival function is ``exp(-hazard)``."""
    overflows = log_hazard > math.log(jnp.finfo(log_hazard.dtype).max / 2)
    is_small = is_negligible(log_hazard)
    log_sf = jnp.where(overflows, -jnp.inf, -jnp.exp(jnp.where(overflows, 0, log_hazard)))
    return Tails(jnp.where(is_small, log_hazard, log1mexp(jnp.where(is_small, -1, log_sf))), log_sf)


def _log_hazard(tails: Tails) -> Array:
    """The inverse of `_tails_from_hazard`."""
    is_small = is_negligible(tails.log_odds)
    hazard = softplus(jnp.where(is_small, 0, tails.log_odds))
    return jnp.where(is_small, tails.log_odds, jnp.log(hazard))


def _half_tails(
    log_z: Array, log_sf: Callable[[Array], Array], log_density_at_zero: float
) -> Tails:
    """The tails of a folded symmetric law, also where ``z`` underflows."""
    is_small = is_negligible(log_z)
    tails = Tails.from_log_sf(log_sf(safe_exp(jnp.where(is_small, 0, log_z))))
    linear = Tails.from_log_cdf(jnp.where(is_small, log_z + log_density_at_zero, -1))
    return tree_where(is_small, linear, tails)


class OnPositives(Univariate):
    _has_finite_derivatives = True

    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        return 0.0, math.inf

    def _rate_from(self, rate: Numbers, scale: Numbers) -> Numbers:
        if self._one_of(rate=rate, scale=scale) == "rate":
            return rate
        scale = self._checked("scale", scale, POSITIVE)
        return 1 / (scale if is_known(scale) else gradient_only_where(scale > 0, scale))


class HalfNormal(OnPositives):
    """The absolute value of ``Normal(0, scale)``."""

    scale: Numbers = parameter(POSITIVE)

    def _log_density(self, point: Point) -> Array:
        return standard_normal_log_density(point.x / self.scale) - jnp.log(self.scale / 2)

    def _tails(self, point: Point) -> Tails:
        log_z = point.log_above_lower - jnp.log(self.scale)
        return _half_tails(log_z, half_normal_log_sf, math.log(2 / math.pi) / 2)

    def _invert(self, tails: Tails) -> Array:
        return self.scale * half_normal_isf(-softplus(tails.log_odds))

    def _moments(self) -> Moments:
        return Moments(self.scale * math.sqrt(2 / math.pi), self.scale**2 * (1 - 2 / math.pi))


class HalfCauchy(OnPositives):
    """The absolute value of ``Cauchy(0, scale)``."""

    scale: Numbers = parameter(POSITIVE)

    def _log_density(self, point: Point) -> Array:
        log_z = point.log_above_lower - jnp.log(self.scale)
        return -softplus(2 * log_z) - jnp.log(self.scale * (math.pi / 2))

    def _tails(self, point: Point) -> Tails:
        # Reciprocation swaps the tails, so z need never be above 1.
        log_z = point.log_above_lower - jnp.log(self.scale)
        log_nearer = jnp.where(log_z > 0, -log_z, log_z)
        return _half_tails(log_nearer, half_cauchy_log_sf, math.log(2 / math.pi)).swapped(log_z > 0)

    def _invert(self, tails: Tails) -> Array:
        return self.scale * half_cauchy_isf(-softplus(tails.log_odds))

    def _moments(self) -> Moments:
        return Moments(math.inf, math.inf)


class LogNormal(OnPositives):
    """The exponential of ``Normal(loc, scale)``."""

    loc: Numbers = parameter(FINITE)
    scale: Numbers = parameter(POSITIVE)
    includes_bounds = False

    def _log_density(self, point: Point) -> Array:
        log_x = point.log_above_lower
        z = (log_x - self.loc) / self.scale
        return standard_normal_log_density(z) - jnp.log(self.scale) - log_x

    def _tails(self, point: Point) -> Tails:
        return normal_tails((point.log_above_lower - self.loc) / self.scale)

    def _invert(self, tails: Tails) -> Array:
        return jnp.exp(self.loc + self.scale * normal_quantile(tails))

    def _moments(self) -> Moments:
        mean = jnp.exp(self.loc + self.scale**2 / 2)
        return Moments(mean, mean**2 * jnp.expm1(self.scale**2))


class Exponential(OnPositives):
    """The exponential distribution. Give ``rate=``, or its mean ``scale=``."""

    rate: Numbers = parameter(POSITIVE)

    def __init__(self, *, rate: Numbers = None, scale: Numbers = None) -> None:
        self._assign(rate=self._rate_from(rate, scale))
        self.__post_init__()

    def _log_density(self, point: Point) -> Array:
        return jnp.log(self.rate) - self.rate * point.x

    def _tails(self, point: Point) -> Tails:
        return _tails_from_hazard(point.log_above_lower + jnp.log(self.rate))

    def _invert(self, tails: Tails) -> Array:
        return softplus(tails.log_odds) / self.rate

    def _moments(self) -> Moments:
        return Moments(1 / self.rate, self.rate**-2)


class Gamma(OnPositives):
    """The gamma distribution, with mean ``concentration / rate``. Give ``rate=`` or ``scale=``."""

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
        return kernel + a * jnp.log(self.rate) - log_gamma(a)

    def _tails(self, point: Point) -> Tails:
        return gamma_tails(self.concentration, point.log_above_lower + jnp.log(self.rate))

    def _invert(self, tails: Tails) -> Array:
        return jnp.exp(gamma_log_quantile(self.concentration, tails) - jnp.log(self.rate))

    def _moments(self) -> Moments:
        return Moments(self.concentration / self.rate, self.concentration / self.rate**2)


class InverseGamma(OnPositives):
    """The reciprocal of ``Gamma(concentration, rate=scale)``."""

    concentration: Numbers = parameter(POSITIVE)
    scale: Numbers = parameter(POSITIVE, kw_only=True)
    includes_bounds = False

    def _log_density(self, point: Point) -> Array:
        a, log_x = self.concentration, point.log_above_lower
        log_z = jnp.log(self.scale) - log_x
        return a * log_z - safe_exp(log_z) - log_x - log_gamma(a)

    def _tails(self, point: Point) -> Tails:
        log_z = jnp.log(self.scale) - point.log_above_lower
        return gamma_tails(self.concentration, log_z).swapped()

    def _invert(self, tails: Tails) -> Array:
        log_z = gamma_log_quantile(self.concentration, tails.swapped())
        return jnp.exp(jnp.log(self.scale) - log_z)

    def _moments(self) -> Moments:
        mean = ratio_or_infinity(self.scale, self.concentration - 1)
        return Moments(mean, ratio_or_infinity(mean**2, self.concentration - 2))


class Weibull(OnPositives):
    """The distribution whose survival function is ``exp(-(x / scale) ** concentration)``."""

    concentration: Numbers = parameter(POSITIVE)
    scale: Numbers = parameter(POSITIVE, kw_only=True)

    def _log_density(self, point: Point) -> Array:
        a = self.concentration
        log_z = point.log_above_lower - jnp.log(self.scale)
        # At 0 the hazard has a slope in x if a is 1, which its logarithm cannot carry.
        at_zero = log_z == -jnp.inf
        hazard = safe_exp(a * jnp.where(at_zero, 0, log_z))
        hazard = jnp.where(at_zero, point.x / self.scale, hazard)
        return times_log(a - 1, log_z) - hazard + jnp.log(a) - jnp.log(self.scale)

    def _tails(self, point: Point) -> Tails:
        log_z = point.log_above_lower - jnp.log(self.scale)
        return _tails_from_hazard(self.concentration * log_z)

    def _invert(self, tails: Tails) -> Array:
        return jnp.exp(jnp.log(self.scale) + _log_hazard(tails) / self.concentration)

    def _moments(self) -> Moments:
        log_first, log_second = (log_gamma(1 + n / self.concentration) for n in (1, 2))
        mean = self.scale * jnp.exp(log_first)
        return Moments(mean, mean**2 * jnp.expm1(log_second - 2 * log_first))
