"""The metric as a change of variables, ``v = centre + W z``. Kernels move ``z`` under a unit one.

``W = diag(scale) (I + basis' diag(stretch - 1) basis)``, where the rows of ``basis`` are
orthonormal. No rows make it diagonal, and a full set makes it dense.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers

# Up to this dimension, one small matrix product is cheaper than the factored form.
DENSE_UP_TO = 48
_BLOCK = 4
_MOST_RANK = 256
_MOST_BASIS_VALUES = 2**20


def max_rank(dimension: int) -> int:
    """How many directions the metric may hold. Its memory stays linear in the dimension."""
    return min(dimension, _MOST_RANK, max(2 * _BLOCK, _MOST_BASIS_VALUES // dimension))


class Dense(NamedTuple):
    centre: Numbers
    matrix: Numbers

    def __call__(self, z: Array) -> Array:
        return self.centre + self.matrix @ z


class LowRank(NamedTuple):
    """The basis in padded blocks, of which a run-time number is used: rank never recompiles."""

    centre: Numbers
    scale: Numbers
    basis: Numbers
    excess: Numbers
    blocks: Numbers

    def __call__(self, z: Array) -> Array:
        return self.centre + self.scale * _stretch(self, z)


@jax.custom_vjp
def _stretch(metric: LowRank, z: Array) -> Array:
    def add_block(i: Array, total: Array) -> Array:
        return total + (metric.excess[i] * (metric.basis[i] @ z)) @ metric.basis[i]

    return jax.lax.fori_loop(0, metric.blocks, add_block, z)


# JAX cannot transpose a loop of unknown length, but this map is its own transpose.
_stretch.defvjp(
    lambda metric, z: (_stretch(metric, z), metric),
    lambda metric, cotangent: (None, _stretch(metric, cotangent)),
)


class Metric(NamedTuple):
    """The host's copy. Points and gradients are shaped (point, dimension).

    Here and throughout warm-up, leading axes run over data sets that are fitted together.
    """

    centre: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray

    @classmethod
    def diagonal(cls, centre: np.ndarray, scale: np.ndarray) -> Metric:
        *leading, dimension = scale.shape
        return cls(centre, scale, np.zeros((*leading, 0, dimension)), np.zeros((*leading, 0)))

    def stretched(self, basis: np.ndarray, stretch: np.ndarray) -> Metric:
        # Past this, rounding in W would outweigh the narrowest direction. The target is unchanged.
        stretch = np.minimum(np.maximum(stretch, 1e-4), 1e4)
        # Products round by memory layout, and a stored metric must give the same draws.
        return self._replace(basis=np.ascontiguousarray(basis), stretch=stretch)

    @property
    def kind(self) -> str:
        rank, dimension = self.basis.shape[-2:]
        return "diagonal" if rank == 0 else "dense" if rank == dimension else f"low rank ({rank})"

    def unwhiten(self, z: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points and their gradients, from ``z`` to ``v``."""
        centre, scale = self.centre[..., None, :], self.scale[..., None, :]
        return (
            centre + scale * self._along_basis(z, self.stretch),
            self._along_basis(gradient, 1 / self.stretch) / scale,
        )

    def whiten(self, v: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points and their gradients, from ``v`` to ``z``."""
        centre, scale = self.centre[..., None, :], self.scale[..., None, :]
        return (
            self._along_basis((v - centre) / scale, 1 / self.stretch),
            self._along_basis(gradient * scale, self.stretch),
        )

    def compiled_form(self, dtype: np.dtype) -> Dense | LowRank:
        """The same map, in arrays whose shapes depend on the dimension alone."""
        rank, dimension = self.basis.shape[-2:]
        centre = self.centre.astype(dtype)
        if dimension <= DENSE_UP_TO:
            matrix = self.scale[..., None] * self._along_basis(np.eye(dimension), self.stretch)
            return Dense(centre, matrix.astype(dtype))
        capacity = -(-max_rank(dimension) // _BLOCK)
        basis = np.zeros((capacity, _BLOCK, dimension), dtype)
        excess = np.zeros((capacity, _BLOCK), dtype)
        basis.reshape(-1, dimension)[:rank] = self.basis
        excess.reshape(-1)[:rank] = self.stretch - 1
        blocks = np.int32(-(-rank // _BLOCK))
        return LowRank(centre, self.scale.astype(dtype), basis, excess, blocks)

    def _along_basis(self, x: np.ndarray, factors: np.ndarray) -> np.ndarray:
        if not factors.shape[-1]:
            return x
        return x + (x @ self.basis.mT * (factors[..., None, :] - 1)) @ self.basis
