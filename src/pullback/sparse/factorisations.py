"""A Gaussian with precision ``H = L L'`` and mean ``H^-1 b``, as a map from a standard one.

``x = H^-1 b + L^-T z``. Where ``H`` is not positive definite, ``L`` is the factor of another matrix
that is, so the map is still a bijection. A factorisation says in which layout it holds ``H``.
"""

from __future__ import annotations

import functools
import heapq
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from pullback.base.linalg import cholesky, log_diagonal, matvec, solve_lower
from pullback.sparse.patterns import positions

# Costs with a gradient, in the units of `work_of`.
_WORK_PER_UPDATE, _WORK_OF_LAPACK = 45, 50_000
MAX_UPDATES = 2**23  # Of a sparse factorisation, whose tape takes 16 bytes for each.


class Dense:
    def __init__(self, size: int) -> None:
        self.entries = np.arange(size)[:, None], np.arange(size)[None]
        self.work = size**3 + _WORK_OF_LAPACK

    def times(self, matrix: Array, x: Array) -> Array:
        return matvec(matrix, x)

    def is_definite(self, matrix: Array) -> Array:
        return jnp.isfinite(cholesky(jax.lax.stop_gradient(matrix))).all()

    def forward(self, matrix: Array, b: Array, z: Array) -> tuple[Array, Array]:
        """``x``, and the log-det of the map."""
        factor = self._factor(matrix)
        x = solve_lower(factor, solve_lower(factor, b) + z, transposed=True)
        return x, -log_diagonal(factor).sum()

    def inverse(self, matrix: Array, b: Array, x: Array) -> Array:
        factor = self._factor(matrix)
        return matvec(factor.T, x) - solve_lower(factor, b)

    def _factor(self, matrix: Array) -> Array:
        diagonal = jnp.where(np.equal(*self.entries), jnp.abs(matrix), 0)
        return cholesky(jnp.where(self.is_definite(matrix), matrix, diagonal))


class Elimination(NamedTuple):
    """The entries of ``L`` below its diagonal, by column, and when each column can be used."""

    rows: np.ndarray
    cols: np.ndarray
    levels: np.ndarray  # Columns of one level do not depend on each other.

    @classmethod
    def of(cls, graph: sparse.csr_array, is_parallel: bool, limit: float) -> Elimination | None:
        """By minimum degree, unless that takes more work than the limit.

        For a parallel device a column's level counts too. A band is then factorised by cyclic
        reduction, at logarithmic depth.
        """
        neighbours = [set(row) - {i} for i, row in enumerate(graph.tolil().rows)]
        levels, is_done = [0] * len(neighbours), [False] * len(neighbours)
        left = min(limit / _WORK_PER_UPDATE, MAX_UPDATES)

        def key(i: int) -> tuple[int, int]:
            return len(neighbours[i]) + is_parallel * 2 * levels[i], i

        queue = sorted(map(key, range(len(neighbours))))
        while queue:
            _, pivot = top = heapq.heappop(queue)
            if is_done[pivot] or top != key(pivot):
                continue
            is_done[pivot], clique = True, neighbours[pivot]
            if (left := left - len(clique) * (len(clique) + 5) / 2) < 0:
                return None
            for i in clique:
                neighbours[i] |= clique
                neighbours[i] -= {i, pivot}
                levels[i] = max(levels[i], levels[pivot] + 1)
                heapq.heappush(queue, key(i))
        rows = np.array([i for clique in neighbours for i in sorted(clique)], int)
        cols = np.arange(len(levels)).repeat([len(clique) for clique in neighbours])
        return cls(rows, cols, np.array(levels))


class Sparse:
    """``L D L'`` in place, as a tape of updates ``a[k] -= a[i] a[j] / |a[pivot]|``.

    ``a`` holds the diagonal, the other entries and then a vector, so the same update also serves
    both triangular solves. One loop runs any tape, so no pattern takes longer to compile.
    """

    def __init__(self, elimination: Elimination, is_parallel: bool) -> None:
        rows, cols, levels = elimination
        self._size = size = len(levels)
        self.entries = np.r_[:size, rows], np.r_[:size, cols]
        own, vector = size + np.arange(len(rows)), size + len(rows)
        # Each entry is paired with itself and with those before it in its column.
        counts = np.arange(len(rows)) - np.searchsorted(cols, cols) + 1
        first = np.arange(len(rows)).repeat(counts)
        second = first - (np.arange(len(first)) - (counts.cumsum() - counts).repeat(counts))
        target = positions(size, self.entries, (rows[first], rows[second]))
        down = np.hstack(
            [[target, own[first], own[second], cols[first]], [vector + rows, own, vector + cols, cols]]
        )
        up = np.array([vector + cols, own, vector + rows, rows])
        self._down, cost = _in_batches(down, levels[down[3]], vector + size, is_parallel)
        self._up, more = _in_batches(up, levels.max() - levels[cols], vector + size, is_parallel)
        self.work = _WORK_PER_UPDATE * (cost + more)

    def times(self, matrix: Array, x: Array) -> Array:
        rows, cols = (each[self._size :] for each in self.entries)
        diagonal, below = matrix[: self._size], matrix[self._size :]
        return (diagonal * x).at[rows].add(below * x[cols]).at[cols].add(below * x[rows])

    def is_definite(self, matrix: Array) -> Array:
        return (self._run(self._down, matrix, jnp.zeros_like(matrix[: self._size]))[0][: self._size] > 0).all()

    def forward(self, matrix: Array, b: Array, z: Array) -> tuple[Array, Array]:
        factor, b = self._run(self._down, matrix, b)
        pivots = jnp.abs(factor[: self._size])
        x = self._run(self._up, factor, b + jnp.sqrt(pivots) * z)[1] / pivots
        return x, -jnp.log(pivots).sum() / 2

    def inverse(self, matrix: Array, b: Array, x: Array) -> Array:
        factor, b = self._run(self._down, matrix, b)
        rows, cols = (each[self._size :] for each in self.entries)
        pivots = jnp.abs(factor[: self._size])
        return ((pivots * x).at[cols].add(factor[self._size :] * x[rows]) - b) / jnp.sqrt(pivots)

    def _run(self, tape: np.ndarray, matrix: Array, vector: Array) -> tuple[Array, Array]:
        if not len(tape):
            return matrix, vector
        done = _updated(jnp.concatenate([matrix, vector, jnp.zeros(1, vector.dtype)]), tape)
        return done[: len(matrix)], done[len(matrix) : -1]


Factorisation: TypeAlias = Dense | Sparse


def _in_batches(
    updates: np.ndarray, levels: np.ndarray, spare: int, is_parallel: bool
) -> tuple[np.ndarray, int]:
    """The tape, shaped (batch, operand, update), and its cost in updates. A batch has one level."""
    counts, widths = np.bincount(levels), 2 ** np.arange(1, 15)
    batches = -(-counts // widths[:, None])
    best = np.argmin(batches.sum(axis=1) * (widths + (4096 if is_parallel else 3)))
    width, room = widths[best], batches[best] * widths[best]
    tape = np.tile(np.array([spare, spare, spare, 0], np.uint32), (room.sum(), 1))
    shifts = ((room - counts).cumsum() - (room - counts)).repeat(counts)
    tape[np.arange(len(levels)) + shifts] = updates.T[np.argsort(levels, kind="stable")]
    return tape.reshape(-1, width, 4).swapaxes(1, 2), int(batches[best].sum() * (width + 3))


def _at(a: Array, index: Array) -> Array:
    return a.at[index].get(mode="promise_in_bounds")


def _added(a: Array, index: Array, x: Array) -> Array:
    return a.at[index].add(x, mode="promise_in_bounds")


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _updated(a: Array, tape: np.ndarray) -> Array:
    def step(a: Array, batch: Array) -> tuple[Array, None]:
        x, y, pivot = (_at(a, index) for index in batch[1:])
        return _added(a, batch[0], -x / jnp.abs(pivot) * y), None

    return jax.lax.scan(step, a, tape)[0]


def _backwards(tape: np.ndarray, a: Array, cotangent: Array) -> tuple[Array]:
    """No value is read before it is final, so the result is all that has to be kept."""

    def step(cotangent: Array, batch: Array) -> tuple[Array, None]:
        x, y, pivot = (_at(a, index) for index in batch[1:])
        own, size = _at(cotangent, batch[0]), jnp.abs(pivot)
        changes = -own * (y / size), -own * (x / size), own * (x / size) * (y / pivot)
        return _added(cotangent, batch[1:].ravel(), jnp.concatenate(changes)), None

    return (jax.lax.scan(step, cotangent, tape, reverse=True)[0],)


_updated.defvjp(lambda a, tape: 2 * (_updated(a, tape),), _backwards)
