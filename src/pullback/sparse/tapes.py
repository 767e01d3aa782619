"""Sparse elimination as a list of updates to one array, ``a[k] -= a[i] a[j] / |a[pivot]|``.

One loop runs any such tape, so no pattern takes longer to compile than another. Updates come in
square tiles that share their operands, and tiles in batches that do not depend on each other.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers

# With a gradient, in the units of `work_of`. On an accelerator each batch launches kernels.
_PER_TARGET, _PER_OPERAND, _PER_BATCH, _PER_LAUNCH = 10, 12, 150, 200_000


class Updates(NamedTuple):
    """Indices into the array, for each tile. An unused place holds -1."""

    targets: Numbers  # Shaped (tile, i, j).
    i: Numbers
    j: Numbers
    pivot: Numbers


def tiles(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cover the pairs of entries that share a column. ``columns`` is sorted.

    Each tile has two runs of entries, the later one first and padded with -1, and their column.
    """
    owners, starts, counts = np.unique(columns, return_index=True, return_counts=True)
    sides = np.arange(1, 17)
    runs = -(-counts // sides[:, None])
    side = sides[np.argmin((runs * (runs + 1)).sum(axis=1) * _work_of_tile(sides))]
    runs = runs[side - 1]
    pairs = runs * (runs + 1) // 2
    owner = np.arange(len(owners)).repeat(pairs)
    within = np.arange(pairs.sum()) - (pairs.cumsum() - pairs)[owner]
    both = np.array(np.tril_indices(runs.max(initial=0)))[:, within, None] * side + np.arange(side)
    first, second = np.where(both < counts[owner, None], both + starts[owner, None], -1)
    return first, second, owners[owner]


class Tape:
    def __init__(self, batches: Updates, work: float) -> None:
        self.batches, self.work = batches, work

    @classmethod
    def of(cls, updates: Updates, levels: np.ndarray, length: int, is_parallel: bool) -> Tape:
        """For an array of this length. Tiles of a level may run together, after lower ones."""
        counts, widths = np.bincount(levels), 2 ** np.arange(15)
        batches = -(-counts // widths[:, None])
        each = widths * _work_of_tile(updates.i.shape[1])
        best = np.argmin(
            batches.sum(axis=1) * (each + (_PER_LAUNCH if is_parallel else _PER_BATCH))
        )
        spare = batches[best] * widths[best] - counts
        rows = np.arange(len(levels)) + (spare.cumsum() - spare).repeat(counts)
        order = np.argsort(levels, kind="stable")

        def batched(index: np.ndarray, unused: int) -> np.ndarray:
            whole = np.full(
                (batches[best].sum() * widths[best], *index.shape[1:]), unused, np.uint32
            )
            whole[rows] = np.where(index < 0, unused, index)[order]
            return whole.reshape(-1, widths[best], *index.shape[1:])

        # Two places are added to the array: one that stays 0, and one that is never read.
        padded = Updates(*map(batched, updates, (length + 1, length, length, 0), strict=True))
        return cls(padded, float(batches[best].sum() * (each[best] + _PER_BATCH)))

    def run(self, a: Array) -> Array:
        return _updated(jnp.pad(a, (0, 2)), self)[:-2] if self.work else a


def _work_of_tile(side: Numbers) -> Numbers:
    return _PER_TARGET * side**2 + _PER_OPERAND * (2 * side + 1)


def _at(a: Array, index: Array) -> Array:
    return a.at[index].get(mode="promise_in_bounds")


def _added(a: Array, index: Array, x: Array) -> Array:
    return a.at[index].add(x, mode="promise_in_bounds")


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _updated(a: Array, tape: Tape) -> Array:
    def step(a: Array, batch: Updates) -> tuple[Array, None]:
        x, y, pivot = (_at(a, index) for index in batch[1:])
        return _added(
            a, batch.targets, (x / -jnp.abs(pivot)[:, None])[..., None] * y[:, None]
        ), None

    return jax.lax.scan(step, a, tape.batches)[0]


def _backwards(tape: Tape, a: Array, cotangent: Array) -> tuple[Array]:
    """No value is read before it is final, so the result is all that has to be kept."""

    def step(cotangent: Array, batch: tuple[Numbers, Numbers]) -> tuple[Array, None]:
        own, read = _at(cotangent, batch[0]), _at(a, batch[1])
        x, y, pivot = jnp.split(read, [own.shape[1], 2 * own.shape[1]], axis=1)
        of_x = jnp.sum(own * y[:, None], axis=2) / -jnp.abs(pivot)
        of_y = jnp.sum(own * x[..., None], axis=1) / -jnp.abs(pivot)
        of_pivot = -jnp.sum(of_x * x, axis=1, keepdims=True) / pivot
        return _added(cotangent, batch[1], jnp.hstack([of_x, of_y, of_pivot])), None

    targets, i, j, pivot = tape.batches
    operands = np.concatenate([i, j, pivot[..., None]], axis=-1)
    return (jax.lax.scan(step, cotangent, (targets, operands), reverse=True)[0],)


_updated.defvjp(lambda a, tape: 2 * (_updated(a, tape),), _backwards)
