"""Polynomials, unrolled so that XLA can fuse them into their surroundings."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def polyval(coefficients: Sequence[ArrayLike], x: Array) -> Array:
    """``sum(coefficients[n] * x ** n)``, by Horner's rule."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
