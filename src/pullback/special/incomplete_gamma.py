"""The regularised incomplete gamma function and its inverse, on the scale of ``log(x)``."""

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
def gamma_tails(a: Numbers, log_x: Numbers) -> Tails:
    """``log P(a, x)`` and ``log Q(a, x)``: the tails of ``Gamma(a, rate=1)`` at ``x``."""
    return _evaluate(*as_floats(log_x, a))[0]


@jax.jit
def gamma_log_quantile(a: Numbers, tails: Tails) -> Array:
    """The ``log(x)`` at which `gamma_tails` gives ``tails``."""
    return solve(_evaluate, _start, *as_floats(tails.log_odds, a))


def _log_density(log_x: Array, a: Array) -> Array:
    """Of ``log(x)``, measured from its peak so that nothing cancels for large ``a``."""
    shift = log_x - jnp.log(a)
    return log_gamma_peak(a) - a * (jnp.expm1(shift) - shift)


@in_forward_mode
def _evaluate(log_x: Array, a: Array) -> tuple[Tails, Array]:
    a, x = jnp.where(a > 0, a, jnp.nan), jnp.exp(log_x)
    is_upper = x > a + 1

    def term(n: Array) -> Term:
        # Legendre's fraction above the mean; below it, the limit of the incomplete beta's.
        share = x / (a + (2 * n - 1))
        below = n + n * share + (a + n) / (a + (2 * n + 1)) * (a - x + (2 * n + 1))
        return Term(
            jnp.where(is_upper, n, n * (a + (n - 1)) * share**2),
            jnp.where(is_upper, a - n, 1),
            jnp.where(is_upper, x - a + (2 * n + 1), below),
        )

    first = jnp.where(is_upper, x - a + 1, a / (a + 1) * (a - x + 1))
    log_density = _log_density(log_x, a)
    log_tail = log_density - jnp.log(continued_fraction(first, term))
    log_tail = jnp.where(log_density == -jnp.inf, -jnp.inf, log_tail)
    return Tails.from_log_cdf(log_tail).swapped(is_upper), log_density


def _start(log_odds: Array, a: Array) -> Array:
    """Wilson and Hilferty's cube root, or the power law that bounds the lower tail."""
    tails = Tails.from_log_odds(log_odds)
    power_law = (tails.log_cdf - log_gamma_peak(a) + jnp.log(a)) / a - 1
    cube_root = 1 - 1 / (9 * a) + normal_quantile(tails) / (3 * jnp.sqrt(a))
    return jnp.log(a) + jnp.fmax(3 * jnp.log(cube_root), power_law)
