"""Student's t CDF and its inverse.

Both work in ``s = arcsinh(z / sqrt(df))``, which never overflows, and whose density is
proportional to ``cosh(s) ** -df``.
"""

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, as_floats
from pullback.special.derivatives import in_forward_mode
from pullback.special.incomplete_beta import evaluate_beta
from pullback.special.logspace import arcsinh
from pullback.special.normal import normal_quantile
from pullback.special.roots import solve
from pullback.special.tails import Tails


@jax.jit
def student_t_tails(df: Numbers, z: Numbers) -> Tails:
    """The tails of ``StudentT(df, 0, 1)`` at ``z``."""
    df, z = as_floats(df, z)
    return _evaluate(arcsinh(z / jnp.sqrt(df)), df)[0]


@jax.jit
def student_t_quantile(df: Numbers, tails: Tails) -> Array:
    """The ``z`` at which `student_t_tails` gives ``tails``."""
    log_odds, df = as_floats(tails.log_odds, df)
    return jnp.sqrt(df) * jnp.sinh(solve(_evaluate, _start, log_odds, df))


@in_forward_mode
def _evaluate(s: Array, df: Array) -> tuple[Tails, Array]:
    distance = jnp.where(s > 0, s, -s)
    # The logit is singular at 0, so a series gives the derivatives there. It is anchored by the
    # density at its edge, which spares computing the normaliser a second time.
    edge = jnp.finfo(s.dtype).eps ** 0.25 / jnp.sqrt(1 + df)
    is_central = distance < edge
    at = jnp.where(is_central, edge, distance)
    rest = -jnp.expm1(-2 * at)
    logit_sech_squared = -2 * (at + jnp.log(rest / 2))
    beyond, log_density = evaluate_beta(logit_sech_squared, df / 2, jnp.full_like(df, 0.5))
    log_density -= jnp.log(rest / (2 - rest))

    log_peak = log_density + df * edge**2 / 2
    central = 2 * distance * (1 - df * distance**2 / 6) * jnp.exp(log_peak)
    log_beyond = jnp.where(is_central, jnp.log1p(-central), beyond.log_cdf)
    log_density = jnp.where(is_central, log_peak - df * distance**2 / 2, log_density)
    return Tails.symmetric(s, lambda _: log_beyond), log_density


def _start(log_odds: Array, df: Array) -> Array:
    """Where the density has fallen as far as a normal's has at the same quantile."""
    z = normal_quantile(Tails.from_log_odds(log_odds))
    log_cosh = z**2 / (2 * df)
    return jnp.sign(z) * (log_cosh + jnp.log1p(jnp.sqrt(-jnp.expm1(-2 * log_cosh))))
