"""Ratios of gamma functions, without the cancellation of subtracting two large logarithms."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

# From here on, the series below is exact in float64.
_STIRLING_FROM = 15.0
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


def _stirling_remainder(x: Array) -> Array:
    inverse = 1 / x
    total = jnp.zeros_like(x)
    for coefficient in reversed(_STIRLING_SERIES):
        total = total * inverse**2 + coefficient
    return total * inverse


def log_gamma_peak(a: Array) -> Array:
    """``log(a ** a * exp(-a) / Gamma(a))``: the highest log density of the log of a Gamma."""
    log_a = jnp.log(a)
    stirling = (log_a - math.log(2 * math.pi)) / 2 - _stirling_remainder(a)
    return jnp.where(a >= _STIRLING_FROM, stirling, a * log_a - a - gammaln(a))


def log_rising_ratio(a: Array, n: Array) -> Array:
    """``log(Gamma(a + n) / (Gamma(a) a ** n))`` for ``n >= 0``. It tends to 0 as ``a`` grows."""
    is_large = a >= _STIRLING_FROM
    large = jnp.where(is_large, a, _STIRLING_FROM)
    stirling = (large + n - 0.5) * jnp.log1p(n / large) - n
    stirling += _stirling_remainder(large + n) - _stirling_remainder(large)
    return jnp.where(is_large, stirling, gammaln(a + n) - gammaln(a) - n * jnp.log(a))


def log_beta(a: Array, b: Array) -> Array:
    small, large = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    return gammaln(small) - small * jnp.log(large) - log_rising_ratio(large, small)
