"""A Gaussian with precision ``H = L L'`` and mean ``H^-1 b``, as a map from a standard one.

``x = H^-1 b + L^-T z``. Where ``H`` is not positive definite, ``L`` is the factor of another matrix
that is, so the map is still a bijection, unless a pivot is exactly 0.
A factorisation says in which layout it holds ``H``.
"""

import heapq
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from pullback.base.linalg import cholesky, log_diagonal, matvec, solve_lower
from pullback.sparse.patterns import positions
from pullback.sparse.tapes import Tape, Updates, tiles

type Entries = tuple[np.ndarray, np.ndarray]  # Rows and columns.

# Costs with a gradient, in the units of `work_of`.
_WORK_PER_UPDATE, _WORK_PER_ROW, _WORK_OF_LAPACK = 25, 100, 50_000
MAX_UPDATES = 2**23  # Of a sparse factorisation. Planning takes about 200 bytes for each.


class _Whole:
    """Its ``entries`` are all that the factorisation needs."""

    entries: Entries

    def plus(self, matrix: Array, entries: Entries, values: Array) -> Array:
        """``H``, from a matrix at ``self.entries`` and one at any others in its pattern."""
        size = self.entries[0].max() + 1
        return matrix + jnp.append(values, 0)[positions(size, entries, self.entries)]


class Dense(_Whole):
    def __init__(self, size: int) -> None:
        self.entries = np.arange(size)[:, None], np.arange(size)[None]
        self.work = size**3 + _WORK_OF_LAPACK

    def times(self, matrix: Array, x: Array) -> Array:
        return matvec(matrix, x)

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
        is_definite = jnp.isfinite(cholesky(jax.lax.stop_gradient(matrix))).all()
        return cholesky(jnp.where(is_definite, matrix, diagonal))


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
    """``L D L'`` in place. One array holds the diagonal, the other entries and then a vector."""

    def __init__(self, elimination: Elimination, given: Entries, is_parallel: bool) -> None:
        """``given`` are the entries of the first matrix in `plus`, which need no room for fill."""
        rows, cols, levels = elimination
        self._size = size = len(levels)
        self._filled, is_below = (np.r_[:size, rows], np.r_[:size, cols]), given[0] > given[1]
        self.entries = np.r_[:size, given[0][is_below]], np.r_[:size, given[1][is_below]]
        own, vector = size + np.arange(len(rows)), size + len(rows)
        length = vector + size

        # The vector is one more row of the matrix, so the factorisation does the first solve too.
        pivots = np.unique(cols)
        order = np.argsort(np.r_[cols, pivots], kind="stable")
        place = np.r_[own, vector + pivots][order]
        row = np.r_[rows, np.full(len(pivots), size)][order]
        first, second, pivot = tiles(np.r_[cols, pivots][order])
        i, j = np.broadcast_arrays(
            np.append(row, -1)[first][..., None], np.append(row, -1)[second][:, None]
        )
        targets = np.where(i == size, vector + j, positions(size + 1, self._filled, (i, j)))
        targets = np.where((j >= 0) & (j <= i) & (j < size), targets, -1)
        x, y = (np.append(place, -1)[each] for each in (first, second))
        self._down = Tape.of(Updates(targets, x, y, pivot), levels[pivot], length, is_parallel)
        up = Updates((vector + cols)[:, None, None], own[:, None], (vector + rows)[:, None], rows)
        self._up = Tape.of(up, levels.max() - levels[cols], length, is_parallel)
        self.work = self._down.work + self._up.work

    def plus(self, matrix: Array, entries: Entries, values: Array) -> Array:
        where = np.hstack([positions(self._size, self._filled, x) for x in (self.entries, entries)])
        whole = jnp.zeros(len(self._filled[0]), matrix.dtype)
        return whole.at[where].add(jnp.concatenate([matrix, values]), mode="drop")

    def times(self, matrix: Array, x: Array) -> Array:
        rows, cols = (each[self._size :] for each in self.entries)
        diagonal, below = matrix[: self._size], matrix[self._size :]
        return (diagonal * x).at[rows].add(below * x[cols]).at[cols].add(below * x[rows])

    def forward(self, matrix: Array, b: Array, z: Array) -> tuple[Array, Array]:
        factor, b = self._run(self._down, matrix, b)
        pivots = jnp.abs(factor[: self._size])
        x = self._run(self._up, factor, b + jnp.sqrt(pivots) * z)[1] / pivots
        return x, -jnp.log(pivots).sum() / 2

    def inverse(self, matrix: Array, b: Array, x: Array) -> Array:
        factor, b = self._run(self._down, matrix, b)
        rows, cols = (each[self._size :] for each in self._filled)
        pivots = jnp.abs(factor[: self._size])
        return ((pivots * x).at[cols].add(factor[self._size :] * x[rows]) - b) / jnp.sqrt(pivots)

    def _run(self, tape: Tape, matrix: Array, vector: Array) -> tuple[Array, Array]:
        done = tape.run(jnp.concatenate([matrix, vector]))
        return done[: len(matrix)], done[len(matrix) :]


class Tridiagonal(_Whole):
    """A CPU keeps this recursion in registers, which is several times faster than a tape."""

    def __init__(self, size: int) -> None:
        # The second row holds the entry to the left of each on the diagonal.
        self.entries = (
            np.arange(size) + np.array([[0], [0]]),
            np.arange(size) - np.array([[0], [1]]),
        )
        self.work = _WORK_PER_ROW * size

    def times(self, matrix: Array, x: Array) -> Array:
        left = self._left(matrix)
        return matrix[0] * x + left * jnp.roll(x, 1) + jnp.roll(left * x, -1)

    def forward(self, matrix: Array, b: Array, z: Array) -> tuple[Array, Array]:
        pivots, ratios, b = self._factor(matrix, b)
        x = _recursion(jnp.roll(ratios, -1), (b + z * jnp.sqrt(pivots)) / pivots, reverse=True)
        return x, -jnp.log(pivots).sum() / 2

    def inverse(self, matrix: Array, b: Array, x: Array) -> Array:
        pivots, ratios, b = self._factor(matrix, b)
        return (x + jnp.roll(ratios * x, -1) - b / pivots) * jnp.sqrt(pivots)

    def _left(self, matrix: Array) -> Array:
        return jnp.where(self.entries[1][1] < 0, 0, matrix[1])

    def _factor(self, matrix: Array, b: Array) -> tuple[Array, Array, Array]:
        left = self._left(matrix)
        pivots = jnp.abs(_pivots(matrix[0], left**2))
        ratios = left / jnp.roll(pivots, 1)
        return pivots, ratios, _recursion(ratios, b, reverse=False)


type Factorisation = Dense | Sparse | Tridiagonal


def _recursion(ratios: Array, b: Array, reverse: bool) -> Array:
    """``x[i] = b[i] - ratios[i] x[i - 1]``, or ``x[i + 1]``. The first ratio that is used is 0."""
    shift = -1 if reverse else 1

    def solve(ratios: Array, b: Array, reverse: bool) -> Array:
        def step(x: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            return 2 * (row[1] - row[0] * x,)

        return jax.lax.scan(step, jnp.zeros_like(b[0]), (ratios, b), reverse=reverse)[1]

    return jax.lax.custom_linear_solve(
        lambda x: x + ratios * jnp.roll(x, shift),
        b,
        lambda _, b: solve(ratios, b, reverse),
        lambda _, b: solve(jnp.roll(ratios, -shift), b, not reverse),
    )


@jax.custom_jvp
def _pivots(diagonal: Array, squares: Array) -> Array:
    def step(pivot: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return 2 * (row[0] - row[1] / jnp.abs(pivot),)

    return jax.lax.scan(step, jnp.ones_like(diagonal[0]), (diagonal, squares))[1]


@_pivots.defjvp
def _pivots_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The divisions are taken out of the loop, where each would wait for the last."""
    pivots = _pivots(*primals)
    before = jnp.roll(pivots, 1)
    ratios = -primals[1] / jnp.abs(before) / before
    return pivots, _recursion(ratios, tangents[0] - tangents[1] / jnp.abs(before), reverse=False)
