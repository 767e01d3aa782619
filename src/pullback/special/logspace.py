"""Elementary functions that keep their precision in both tails."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``. Its derivative costs one exponential, where JAX's costs three."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def log_sigmoid(x: Array) -> Array:
    return -softplus(-x)


def times_log(weight: Array, log_x: Array) -> Array:
    """``log(x ** weight)`` from ``log(x)``, with ``0 ** 0 = 1``."""
    return weight * jnp.where((weight == 0) & jnp.isinf(log_x), 0, log_x)
