"""Elementary functions that keep their precision in both tails."""

from __future__ import annotations

import math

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


def log_power(exponent: Array, x: Array) -> Array:
    """``log(x ** exponent)``, with a finite gradient where both are 0."""
    return exponent * jnp.log(jnp.where(exponent == 0, 1, x))


@jax.custom_jvp
def log1mexp(x: Array) -> Array:
    """``log(1 - exp(x))`` for ``x <= 0``."""
    return jnp.where(x > -math.log(2), jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(x)))


log1mexp.defjvps(lambda tangent, value, x: -tangent * jnp.exp(x - value))


def _gap(a: Array, b: Array) -> Array:
    return jnp.where((a == b) & jnp.isinf(a), 0, a - b)


@jax.custom_jvp
def log_add_exp(a: Array, b: Array) -> Array:
    """``log(exp(a) + exp(b))``. Unlike JAX's, its gradient is finite where both are ``-inf``."""
    return jnp.maximum(a, b) + jnp.log1p(jnp.exp(-jnp.abs(_gap(a, b))))


@log_add_exp.defjvp
def _log_add_exp_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    gap = _gap(*primals)
    a_leads = gap > 0
    ratio = jnp.exp(jnp.where(a_leads, -gap, gap))
    lead = 1 / (1 + ratio)
    shares = jnp.where(a_leads, lead, lead * ratio), jnp.where(a_leads, lead * ratio, lead)
    return log_add_exp(*primals), tangents[0] * shares[0] + tangents[1] * shares[1]


@jax.custom_jvp
def arcsinh(x: Array) -> Array:
    """Unlike JAX's, its derivative is right where ``x ** 2`` overflows."""
    return jnp.arcsinh(x)


arcsinh.defjvps(lambda tangent, value, _: tangent / jnp.cosh(value))


def is_negligible(log_x: Array) -> Array:
    """Whether ``1 + x`` rounds to 1, so that a series in ``x`` is its first term."""
    return log_x < math.log(jnp.finfo(log_x.dtype).eps / 2)
