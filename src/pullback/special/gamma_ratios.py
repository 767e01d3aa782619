"""Ratios of gamma functions, without the cancellation of subtracting two large logarithms."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, as_float
from pullback.special.polynomials import polyval

# From here on, the series below is exact in float64.
_STIRLING_FROM = 15.0
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_DIGAMMA_SERIES = (0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def _stirling_remainder(x: Array) -> Array:
    inverse = 1 / x
    return polyval(_STIRLING_SERIES, inverse**2) * inverse


@jax.jit
def _digamma(x: Array) -> Array:
    """For ``x > 0``. XLA's also covers negative ``x``, with a sine that costs ten times as much."""
    inverse = 1 / (x + 10)
    at_ten_more = -jnp.log(inverse) - inverse / 2 - polyval(_DIGAMMA_SERIES, inverse**2)
    # The sum of 1 / (x + i) for i below 10, paired from its two ends.
    pairs = sum(1 / (x * (x + 9) + i * (9 - i)) for i in range(5))
    return at_ten_more - (2 * x + 9) * pairs


@jax.custom_jvp
def _log_gamma(x: Array) -> Array:
    return jax.lax.lgamma(x)


_log_gamma.defjvps(lambda tangent, _, x: tangent * _digamma(x))


def log_gamma(x: Numbers) -> Array:
    """``log(Gamma(x))`` for ``x > 0``."""
    return _log_gamma(as_float(x))


def log_gamma_peak(a: Array) -> Array:
    """``log(a ** a * exp(-a) / Gamma(a))``: the highest log density of the log of a Gamma."""
    log_a = jnp.log(a)
    stirling = (log_a - math.log(2 * math.pi)) / 2 - _stirling_remainder(a)
    return jnp.where(a >= _STIRLING_FROM, stirling, a * log_a - a - log_gamma(a))


def log_rising_ratio(a: Array, n: Array) -> Array:
    """``log(Gamma(a + n) / (Gamma(a) a ** n))`` for ``n >= 0``. It tends to 0 as ``a`` grows."""
    is_large = a >= _STIRLING_FROM
    large = jnp.where(is_large, a, _STIRLING_FROM)
    stirling = (large + n - 0.5) * jnp.log1p(n / large) - n
    stirling += _stirling_remainder(large + n) - _stirling_remainder(large)
    return jnp.where(is_large, stirling, log_gamma(a + n) - log_gamma(a) - n * jnp.log(a))


def log_beta(a: Array, b: Array) -> Array:
    small, large = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    return log_gamma(small) - small * jnp.log(large) - log_rising_ratio(large, small)
