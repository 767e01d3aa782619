"""The normal CDF and its inverse, in log space.

JAX's ``log_ndtr`` loses its derivative in the far tail, and its ``ndtri`` ends at 1e-308.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import erf, erfc

from pullback.base.arrays import Numbers, as_float
from pullback.special.polynomials import polyval
from pullback.special.tails import Tails

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2

# The asymptotic series of Mills's ratio, in 1 / z ** 2.
_MILLS_SERIES = [(-1) ** n * float(math.prod(range(1, 2 * n, 2))) for n in range(11)]

# A minimax fit of 2 * (s / z) ** 2 - s, in log(1 + s), where erfc(z / sqrt(2)) = exp(-s).
# It gives z to a relative 5e-16 for every s >= 0.
# fmt: off
_NUMERATOR = [
    1.2732395447351639, 2.408748651862138, 1.6094016335663273, 0.5208957288123389,
    0.1392791927392344, 0.03854074068199862, 0.006551609008609968, 0.0011251745181862897,
    0.00014599809260703946, 1.3644933503792587e-05, 1.4033728759072463e-06, 4.8322978630471076e-08,
    6.6751342682015634e-09,
]
_DENOMINATOR = [
    1.0, 1.677224930656315, 0.9037167272761278, 0.20238450604970523,
    0.051730787888122465, 0.01510505981937389, 0.0013310924538537706, 0.000315423567374147,
    2.1595840872746184e-05, 2.7933232925940786e-06, 7.998594333563576e-08, 1.3360511897123802e-08,
]
# fmt: on


def normal_tails(z: Numbers) -> Tails:
    """The tails of the standard normal at ``z``."""
    return Tails.symmetric(as_float(z), half_normal_log_sf)


def normal_quantile(tails: Tails) -> Array:
    """The ``z`` at which `normal_tails` gives ``tails``."""
    return tails.symmetric_quantile(half_normal_isf)


def half_normal_log_sf(z: Array) -> Array:
    """``log(erfc(z / sqrt(2)))`` for ``z >= 0``."""
    # Switch while the square of erfc, which second derivatives divide by, is still a float.
    switch = 20.0 if z.dtype == jnp.float64 else 8.0
    near, far = jnp.where(z < switch, z, 0) / math.sqrt(2), jnp.where(z < switch, switch, z)
    direct = jnp.where(z < 1, jnp.log1p(-erf(jnp.where(z < 1, near, 0))), jnp.log(erfc(near)))
    log_mills = jnp.log(polyval(_MILLS_SERIES, (1 / far) ** 2)) - jnp.log(far)
    asymptotic = log_mills - far**2 / 2 + (math.log(2) - LOG_SQRT_TWO_PI)
    return jnp.where(z < switch, direct, asymptotic)


@jax.custom_jvp
def half_normal_isf(log_sf: Array) -> Array:
    """The inverse of `half_normal_log_sf`."""
    s = -log_sf
    v = jnp.log(1 + s)
    numerator, denominator = polyval(_NUMERATOR, v), polyval(_DENOMINATOR, v)
    return jnp.where(s == jnp.inf, s, s * jnp.sqrt(2 / (s + numerator / denominator)))


half_normal_isf.defjvps(
    lambda tangent, z, _: tangent / jax.jvp(half_normal_log_sf, (z,), (jnp.ones_like(z),))[1]
)
