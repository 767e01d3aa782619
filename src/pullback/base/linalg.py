"""Linear algebra on stacks of matrices, whose leading axes broadcast.

A library call on a 2 x 2 matrix costs far more than its arithmetic, and XLA cannot fuse across it.
So small matrices, such as the covariance of varying slopes, are worked out entry by entry.
"""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pullback.base.arrays import Numbers

# Entry by entry, the program grows as the cube of the size, and so does the time to compile it.
_SMALL = 4


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """``a @ b`` at full precision, for code that may run outside ``working_precision``."""
    return jnp.matmul(a, b, precision="highest")


def is_lower_triangular(matrix: Numbers) -> Numbers:
    """One answer for each matrix, in NumPy or JAX."""
    return ((matrix == 0) | np.tri(matrix.shape[-1], dtype=bool)).all(axis=(-2, -1))


def log_diagonal(matrix: Array) -> Array:
    k = matrix.shape[-1]
    return jnp.log(matrix.reshape(*matrix.shape[:-2], k * k)[..., :: k + 1])


def matvec(matrix: Array, vector: Array) -> Array:
    if vector.shape[-1] > _SMALL:
        return matmul(matrix, vector[..., None])[..., 0]
    x = jnp.unstack(vector, axis=-1)
    return _vector(_dot(row, x) for row in _entries(matrix))


def weighted_gram(matrix: Array, weights: Array) -> Array:
    """``matrix' diag(weights) matrix``."""
    if weights.shape[-1] > _SMALL:
        return matmul(matrix.mT, weights[..., None] * matrix)
    columns, w = _entries(matrix.mT), jnp.unstack(weights, axis=-1)
    return _matrix(
        [_dot(map(jnp.multiply, a, b, strict=True), w) for b in columns] for a in columns
    )


def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix. It holds a NaN if that is not positive definite."""
    k = matrix.shape[-1]
    if k > _SMALL:
        return jnp.linalg.cholesky(matrix)
    rows: list[list[Array]] = []
    for i, entries in enumerate(_entries(matrix)):
        row = _substitute(rows, entries[:i])
        pivot = entries[i] - _dot(row, row)
        rows.append([*row, jnp.sqrt(jnp.where(pivot > 0, pivot, jnp.nan))])
    return _matrix(row + [jnp.zeros((), matrix.dtype)] * (k - len(row)) for row in rows)


def solve_lower(factor: Array, vector: Array, *, transposed: bool = False) -> Array:
    """The ``x`` for which ``factor @ x``, or ``factor' @ x``, is ``vector``."""
    if vector.shape[-1] > _SMALL:
        solve = functools.partial(
            jax.lax.linalg.triangular_solve, left_side=True, lower=True, transpose_a=transposed
        )
        dtype = jnp.result_type(factor, vector)
        # vectorize maps over the vectors alone where it can: one solve, and no copied factors.
        return jnp.vectorize(solve, signature="(k,k),(k)->(k)")(
            factor.astype(dtype), vector.astype(dtype)
        )
    b = list(jnp.unstack(vector, axis=-1))
    if not transposed:
        return _vector(_substitute(_entries(factor), b))
    # Reversing the order of the unknowns makes the transpose lower triangular.
    return _vector(_substitute([row[::-1] for row in _entries(factor.mT)[::-1]], b[::-1])[::-1])


def _substitute(rows: list[list[Array]], b: list[Array]) -> list[Array]:
    x: list[Array] = []
    for i, row in enumerate(rows):
        x.append((b[i] - _dot(row[:i], x)) / row[i])
    return x


def _dot(a: Iterable[Array], b: Iterable[Array]) -> Numbers:
    return sum(x * y for x, y in zip(a, b, strict=True))


def _entries(matrix: Array) -> list[list[Array]]:
    return [list(jnp.unstack(row, axis=-1)) for row in jnp.unstack(matrix, axis=-2)]


def _vector(entries: Iterable[Array]) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*entries), axis=-1)


def _matrix(rows: Iterable[Iterable[Array]]) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*map(_vector, rows)), axis=-2)
