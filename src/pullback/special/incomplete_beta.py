"""The regularised incomplete beta function and its inverse, on the scale of ``logit(x)``."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, as_floats
from pullback.special.derivatives import in_forward_mode
from pullback.special.fractions import Term, continued_fraction
from pullback.special.gamma_ratios import log_gamma_peak
from pullback.special.normal import normal_quantile
from pullback.special.roots import solve
from pullback.special.tails import Tails


@jax.jit
def beta_tails(a: Numbers, b: Numbers, logit_x: Numbers) -> Tails:
    """``log I_x(a, b)`` and the log of its complement: the tails of ``Beta(a, b)`` at ``x``."""
    return evaluate_beta(*as_floats(logit_x, a, b))[0]


@jax.jit
def beta_logit_quantile(a: Numbers, b: Numbers, tails: Tails) -> Array:
    """The ``logit(x)`` at which `beta_tails` gives ``tails``."""
    return solve(evaluate_beta, _start, *as_floats(tails.log_odds, a, b))


def _log_peak(a: Array, b: Array) -> Array:
    first, second, both = log_gamma_peak(jnp.stack(jnp.broadcast_arrays(a, b, a + b)))
    return first + second - both


def _log_density(logit_x: Array, a: Array, b: Array) -> Array:
    """Of ``logit(x)``, measured from its peak so that nothing cancels for large shapes."""
    small = jnp.where(a < b, a, b)
    shift = (logit_x - jnp.log(a / b)) * jnp.where(a < b, 1, -1)
    # Where the exponential would overflow, the logarithm below grows as its exponent does.
    curved = jnp.minimum(shift, 0.9 * math.log(jnp.finfo(shift.dtype).max))
    log_growth = jnp.log1p(small / (a + b) * jnp.expm1(curved)) + (shift - curved)
    return _log_peak(a, b) - ((a + b) * log_growth - small * shift)


@in_forward_mode
def evaluate_beta(logit_x: Array, a: Array, b: Array) -> tuple[Tails, Array]:
    """The tails, and the log density of ``logit(x)``."""
    a = jnp.where((a > 0) & (b > 0), a, jnp.nan)
    log_density = _log_density(logit_x, a, b)
    is_upper = logit_x > jnp.log((a + 1) / (b + 1))
    a, b = jnp.where(is_upper, b, a), jnp.where(is_upper, a, b)
    logit_x = jnp.where(is_upper, -logit_x, logit_x)
    x, y = jax.nn.sigmoid(logit_x), jax.nn.sigmoid(-logit_x)
    # DiDonato and Morris's form of the fraction, which stays exact as x nears 1.
    below_mean = a * y - b * x

    def term(n: Array) -> Term:
        share = x / (a + (2 * n - 1))
        last = (a + n) / (a + (2 * n + 1)) * (below_mean + 1 + n * (1 + y))
        weight = n * ((a + (n - 1)) * share) * ((a + b + (n - 1)) * share)
        return Term(weight, b - n, n + n * (b - n) * share + last)

    log_tail = log_density - jnp.log(continued_fraction(a / (a + 1) * (below_mean + 1), term))
    return Tails.from_log_cdf(log_tail).swapped(is_upper), log_density


def _start(log_odds: Array, a: Array, b: Array) -> Array:
    """A normal approximation, kept between the power laws that bound the two tails."""
    tails = Tails.from_log_odds(log_odds)
    log_norm = -a * jnp.log1p(b / a) - b * jnp.log1p(a / b) - _log_peak(a, b)
    lowest = (tails.log_cdf + jnp.log(a) + log_norm) / a
    highest = -(tails.log_sf + jnp.log(b) + log_norm) / b
    normal = jnp.log(a / b) + normal_quantile(tails) * jnp.sqrt(1 / a + 1 / b)
    return jnp.clip(normal, lowest, highest)
