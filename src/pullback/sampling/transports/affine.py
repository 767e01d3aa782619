"""The metric as a change of variables, ``v = centre + W z``. Kernels move ``z`` under a unit one.

``W = diag(scale) (I + basis' diag(stretch - 1) basis)``, where the rows of ``basis`` are
orthonormal. No rows make it diagonal, and a full set makes it dense. The shapes of its arrays
depend on the dimension alone, so a new rank compiles nothing. Methods map the last axis.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers

# Up to this dimension, one small matrix product is cheaper than the factored form.
DENSE_UP_TO = 48
_BLOCK = 4
_MAX_RANK, _MAX_BASIS_VALUES = 256, 2**20


def max_rank(dimension: int) -> int:
    """How many directions the metric may hold. Its memory stays linear in the dimension."""
    return min(dimension, _MAX_RANK, max(2 * _BLOCK, _MAX_BASIS_VALUES // dimension))


class Dense(NamedTuple):
    centre: Numbers
    scale: Numbers
    rank: Numbers
    log_det: Numbers
    matrix: Numbers
    inverse_matrix: Numbers

    def forward(self, model: Any, z: Array) -> tuple[Array, Array]:
        return self.centre + z @ self.matrix.T, self.log_det

    def inverse(self, model: Any, v: Array) -> Array:
        return (v - self.centre) @ self.inverse_matrix.T

    def whiten_gradient(self, gradient: Array) -> Array:
        return gradient @ self.matrix

    def unwhiten_gradient(self, gradient: Array) -> Array:
        return gradient @ self.inverse_matrix

    def on_host(self, z: np.ndarray) -> np.ndarray:
        """`forward`, with nothing to compile."""
        return self.centre + z @ self.matrix.T

    def marginal_scales(self, axes: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.matrix[axes], axis=1)


class LowRank(NamedTuple):
    centre: Numbers
    scale: Numbers
    rank: Numbers
    log_det: Numbers
    basis: Numbers  # Padded with zeros,
    stretch: Numbers  # and this with ones.

    def forward(self, model: Any, z: Array) -> tuple[Array, Array]:
        return self.centre + self.scale * self._along_basis(z, self.stretch), self.log_det

    def inverse(self, model: Any, v: Array) -> Array:
        return self._along_basis((v - self.centre) / self.scale, 1 / self.stretch)

    def whiten_gradient(self, gradient: Array) -> Array:
        return self._along_basis(gradient * self.scale, self.stretch)

    def unwhiten_gradient(self, gradient: Array) -> Array:
        return self._along_basis(gradient, 1 / self.stretch) / self.scale

    def marginal_scales(self, axes: np.ndarray) -> np.ndarray:
        return (
            self.scale[axes] * np.abs(1 + (self.stretch**2 - 1) @ self.basis[:, axes] ** 2) ** 0.5
        )

    def on_host(self, z: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * _at_once(self.basis, self.stretch - 1, z)

    def _along_basis(self, x: Array, factors: Array) -> Array:
        return _stretch((self.basis, factors - 1, self.rank), x)


type Affine = Dense | LowRank


def affine(
    centre: Numbers, scale: Numbers, basis: Numbers, stretch: Numbers, rank: Numbers, dtype: Any
) -> Affine:
    """From NumPy or JAX arrays. Rows past ``rank`` must have a stretch of 1."""
    xp, dimension = scale.__array_namespace__(), len(scale)
    log_det = xp.log(scale).sum() + xp.log(stretch).sum()
    if dimension <= DENSE_UP_TO:
        form: Any = Dense
        wide, narrow = (
            np.eye(dimension) + basis.T * (x - 1) @ basis for x in (stretch, 1 / stretch)
        )
        parts = scale[:, None] * wide, narrow / scale
    else:
        form, spare = LowRank, -(-max_rank(dimension) // _BLOCK) * _BLOCK - len(basis)
        parts = xp.pad(basis, ((0, spare), (0, 0))), xp.pad(stretch, (0, spare), constant_values=1)
    centre, scale, log_det, *rest = (xp.asarray(x, dtype) for x in (centre, scale, log_det, *parts))
    return form(centre, scale, xp.asarray(rank, np.int32), log_det, *rest)


def diagonal(centre: np.ndarray, scale: np.ndarray, dtype: Any) -> Affine:
    return affine(centre, scale, np.zeros((0, len(scale))), np.ones(0), 0, dtype)


def describe(metric: Affine) -> str:
    rank = int(metric.rank)
    return (
        "diagonal" if rank == 0 else "dense" if rank == len(metric.scale) else f"low rank ({rank})"
    )


def _at_once(basis: Numbers, excess: Numbers, x: Numbers) -> Numbers:
    return x + (x @ basis.T * excess) @ basis


@jax.custom_vjp
def _stretch(directions: tuple[Array, Array, Array], x: Array) -> Array:
    basis, excess, rank = directions

    def in_blocks(x: Array) -> Array:
        """A CPU would pay for the padding, and a GPU for the loop."""
        rows = jnp.reshape(basis, (-1, _BLOCK, x.shape[-1]))
        factors = jnp.reshape(excess, (-1, _BLOCK))

        def add_block(i: Array, total: Array) -> Array:
            return total + (x @ rows[i].T * factors[i]) @ rows[i]

        return jax.lax.fori_loop(0, (rank + _BLOCK - 1) // _BLOCK, add_block, x)

    return jax.lax.platform_dependent(
        x, cpu=in_blocks, default=functools.partial(_at_once, basis, excess)
    )


# JAX cannot transpose a loop of unknown length, but this map is its own transpose.
_stretch.defvjp(
    lambda directions, x: (_stretch(directions, x), directions),
    lambda directions, cotangent: (None, _stretch(directions, cotangent)),
)
