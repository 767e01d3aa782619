"""The values that a distribution's parameters may take."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import EQUALITY_TOLERANCE, Numbers
from pullback.base.linalg import is_lower_triangular
from pullback.special.derivatives import stand_in


class Domain(NamedTuple):
    """``holds`` takes a NumPy or JAX array, and reduces its last ``ndim`` axes.

    ``example`` gives a member of the domain, in the shape and precision of its argument.
    """

    description: str
    holds: Callable[[Numbers], Numbers]
    ndim: int = 0
    example: Callable[[Array], Array] = jnp.ones_like

    def or_example(self, value: Array) -> Array:
        """``value``, with the example in place of each member that is outside the domain."""
        holds = jnp.asarray(self.holds(value))[..., *[None] * self.ndim]
        return stand_in(holds, value, self.example(value))


def _even_shares(like: Array) -> Array:
    return jnp.ones_like(like) / like.shape[-1]


def _identity(like: Array) -> Array:
    return jnp.eye(like.shape[-2], like.shape[-1], dtype=like.dtype)


def _are_logits(x: Numbers) -> Numbers:
    return (x < math.inf).all(axis=-1) & (x > -math.inf).any(axis=-1)


def _is_simplex(x: Numbers) -> Numbers:
    return (x >= 0).all(axis=-1) & (abs(x.sum(axis=-1) - 1) <= EQUALITY_TOLERANCE)


def _is_cholesky(x: Numbers) -> Numbers:
    finite = (abs(x) < math.inf).all(axis=(-2, -1))
    return finite & is_lower_triangular(x) & (x.diagonal(axis1=-2, axis2=-1) > 0).all(axis=-1)


def _is_symmetric(x: Numbers) -> Numbers:
    if x.shape[-1] != x.shape[-2]:
        return False
    sd = abs(x.diagonal(axis1=-2, axis2=-1)) ** 0.5
    allowed = EQUALITY_TOLERANCE * sd[..., :, None] * sd[..., None, :]
    return (abs(x - x.swapaxes(-2, -1)) <= allowed).all(axis=(-2, -1))


def _is_increasing(x: Numbers) -> Numbers:
    return (abs(x) < math.inf).all(axis=-1) & (x[..., :-1] <= x[..., 1:]).all(axis=-1)


def vector_of(domain: Domain) -> Domain:
    """Vectors, on the last axis, whose every element is in ``domain``."""
    return domain._replace(holds=lambda x: domain.holds(x).all(axis=-1), ndim=1)


FINITE = Domain("finite", lambda x: abs(x) < math.inf)
POSITIVE = Domain("positive and finite", lambda x: (x > 0) & (x < math.inf))
NON_NEGATIVE = Domain("at least 0 and finite", lambda x: (x >= 0) & (x < math.inf))
PROBABILITY = Domain("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
CORRELATION = Domain("strictly between -1 and 1", lambda x: abs(x) < 1, example=jnp.zeros_like)
NUMBER = Domain("a number", lambda x: abs(x) <= math.inf)
LOG_WEIGHT = Domain("a number below inf", lambda x: x < math.inf)
INDICATOR = Domain("True, False, 1 or 0", lambda x: (x == 0) | (x == 1))
COUNT = Domain("a whole number of at least 0", lambda x: NON_NEGATIVE.holds(x) & (x == x.round()))
SIMPLEX = Domain("at least 0 and sum to 1", _is_simplex, ndim=1, example=_even_shares)
LOGITS = Domain("numbers below inf, not all -inf", _are_logits, ndim=1)
INCREASING = Domain("finite and increasing", _is_increasing, ndim=1)
SYMMETRIC = Domain("square and symmetric", _is_symmetric, ndim=2, example=_identity)
CHOLESKY = Domain(
    "lower triangular with a positive diagonal", _is_cholesky, ndim=2, example=_identity
)


def parameter(domain: Domain, **options: Any) -> Any:
    """Declare a field of a distribution: converted, checked and broadcast by its domain.

    Fields with ``kw_only=True, default=None`` are alternative spellings: exactly one is required.
    """
    return dataclasses.field(metadata={"domain": domain}, **options)
