"""Elementary functions that keep their precision in both tails.

An infinite result has a finite derivative here. Reverse mode multiplies the derivative of a masked
term by 0, and an infinite one would turn the whole gradient into NaN.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``. Its derivative costs one exponential, where JAX's costs three."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def log_sigmoid(x: Array) -> Array:
    return -softplus(-x)


def log_indicator(holds: ArrayLike) -> Array:
    """0 or ``-inf``. Adding it, rather than selecting ``-inf``, costs the gradient nothing."""
    return jnp.where(holds, 0.0, -jnp.inf)


@jax.custom_jvp
def safe_log(x: Array) -> Array:
    """``log(x)``, with a derivative of 0 at 0."""
    return jnp.log(x)


safe_log.defjvps(lambda tangent, _, x: tangent / jnp.where(x == 0, jnp.inf, x))


@jax.custom_jvp
def _safe_log1p(x: Array) -> Array:
    """``log(1 + x)``, with a derivative of 0 at -1."""
    return jnp.log1p(x)


_safe_log1p.defjvps(lambda tangent, _, x: tangent / jnp.where(x == -1, jnp.inf, 1 + x))


@jax.custom_jvp
def safe_exp(x: Array) -> Array:
    """``exp(x)``, with a derivative of 0 where it overflows."""
    return jnp.exp(x)


@safe_exp.defjvp
def _safe_exp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = safe_exp(*primals)
    return value, tangents[0] * jnp.where(value == jnp.inf, 0, value)


@jax.custom_jvp
def _scale(weight: Array, log_x: Array) -> Array:
    """The product, with a derivative of 0 in ``weight`` where ``log_x`` is infinite."""
    return weight * log_x


_scale.defjvps(
    lambda tangent, _, weight, log_x: tangent * jnp.where(jnp.isinf(log_x), 0, log_x),
    lambda tangent, _, weight, log_x: tangent * weight,
)


def times_log(weight: Array, log_x: Array) -> Array:
    """``log(x ** weight)`` from ``log(x)``, with ``0 ** 0 = 1``."""
    return _scale(weight, jnp.where((weight == 0) & jnp.isinf(log_x), 0, log_x))


def log_power(exponent: Array, x: Array) -> Array:
    """``log(x ** exponent)``, with ``0 ** 0 = 1``."""
    return _scale(exponent, safe_log(jnp.where(exponent == 0, 1, x)))


def log1p_power(exponent: Array, x: Array) -> Array:
    """``log((1 + x) ** exponent)``, with ``0 ** 0 = 1``."""
    return _scale(exponent, _safe_log1p(jnp.where(exponent == 0, 0, x)))


def log_weighted_sum(weights: Sequence[Array], logs: Sequence[Array]) -> Array:
    """``log(sum(weight * exp(log)))``, in which a term of weight 0 adds nothing.

    The weights stay out of log space, where the derivative in a weight of 0 would be lost. Where
    that derivative is infinite, or too near overflow to be summed over observations, it is 0.
    """
    terms = [
        jnp.where(weight == 0, -jnp.inf, jnp.log(weight) + log)
        for weight, log in zip(*jax.lax.stop_gradient((weights, logs)), strict=True)
    ]
    largest = functools.reduce(jnp.maximum, terms)
    info = jnp.finfo(largest.dtype)

    def share(weight: Array, log_ratio: Array) -> Array:
        # Rows that share a weight add their derivatives: this leaves room for 1 / eps of them.
        limit = jnp.where(weight == 0, math.log(info.max * info.eps), math.log(info.max / 2))
        return weight * jnp.exp(jnp.where(log_ratio < limit, log_ratio, -jnp.inf))

    total = sum(share(weight, log - largest) for weight, log in zip(weights, logs, strict=True))
    return largest + jnp.log(jnp.where(total > 0, total, 1))


@jax.custom_jvp
def log1mexp(x: Array) -> Array:
    """``log(1 - exp(x))`` for ``x <= 0``."""
    return jnp.where(x > -math.log(2), jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(x)))


log1mexp.defjvps(lambda tangent, value, x: -tangent * safe_exp(x - value))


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
