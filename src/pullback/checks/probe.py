"""Measuring a bijector at a point, and how far autodiff can be trusted there.

Autodiff is the reference for a log-det, but it too loses its digits: at ``u = 37`` a sigmoid
rounds to 1 and its derivative to 0. So each Jacobian ``J`` must first predict the map's own finite
difference along a direction ``v``. The miss ``|J^-1 dx - v|`` is free of units, and grows with
saturation and ill-conditioning alike. Differencing magnifies rounding, so the miss bounds the error
of ``log |det J|`` with room to spare.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Shape
from pullback.base.batches import in_batches
from pullback.bijectors import Bijector
from pullback.bijectors.custom import MAX_DENSE_SIZE
from pullback.checks.differences import STEP, signed_uniform, slope, stencil

SMALL = 256
_ROWS_PER_CALL = 64
_LARGEST_USEFUL_ERROR = 0.05


class TooLargeError(ValueError):
    pass


class Programs:
    """Compiled views of ``resolve(context)``, a bijector. All points are flat."""

    def __init__(self, resolve: Callable[[Any], Bijector], free_shape: Shape) -> None:
        def outputs(context: Any, u: Array) -> tuple[Array, Array, Array]:
            bijector = resolve(context)
            u = u.reshape(bijector.free_shape)
            x, log_det = bijector.forward_and_log_det(u)
            return x, bijector.free_coordinates(u), log_det

        def rows(context: Any, u: Array, weights: Array) -> Array:
            free, pull_back = jax.vjp(lambda u: outputs(context, u)[1], u)
            return jax.vmap(pull_back)(weights.astype(free.dtype))[0]

        def gradients(context: Any, u: Array, weights: Array) -> tuple[Array, Array]:
            # One at a time: in a joint pass, a NaN in either would spoil both.
            of_x = jax.grad(lambda u: jnp.vdot(weights, outputs(context, u)[0]))(u)
            return of_x, jax.grad(lambda u: outputs(context, u)[2])(u)

        # A small bijector is run too briefly to repay the time that optimising its code takes.
        options = {"xla_backend_optimization_level": 0} if math.prod(free_shape) <= SMALL else None
        jit = functools.partial(jax.jit, compiler_options=options)
        self.outputs = jit(jax.vmap(outputs, (None, 0)))
        self.rows = jit(rows)
        self.gradients = jit(gradients)
        self.inverse = jit(jax.vmap(lambda context, x: resolve(context).inverse(x), (None, 0)))


class Derivative(NamedTuple):
    """A scalar's slope along one direction, by autodiff and by differences."""

    autodiff: float
    differenced: float
    error: float  # Of the difference.
    size: float  # Of the terms that the slope sums.


class Reading(NamedTuple):
    u: np.ndarray
    x: np.ndarray
    free: np.ndarray
    claimed: float
    reference: float
    error: float  # Of the reference.
    signs: np.ndarray  # Of the determinant of each diagonal block.
    forward_gradient: np.ndarray  # Of a fixed random sum of the elements of x.
    forward_slope: Derivative
    log_det_slope: Derivative

    @property
    def is_conclusive(self) -> bool:
        return self.error < _LARGEST_USEFUL_ERROR


class Probe:
    """One bijector. Time and memory are linear in its size if its Jacobian is block diagonal."""

    def __init__(self, programs: Programs, context: Any, free_shape: Shape) -> None:
        self._programs, self._context = programs, context
        self.free_shape, self.size = free_shape, math.prod(free_shape)
        self._rng = np.random.default_rng(0)
        self.shape = self.outputs(np.ones(self.size))[0].shape
        self._weights = signed_uniform(self._rng, self.shape)
        self.block_size = self._find_block_size()

    def outputs(self, u: np.ndarray) -> list[np.ndarray]:
        """``x``, its free coordinates and the log-det."""
        return [each[0] for each in self._outputs(stencil(u, np.zeros_like(u)))]

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self._programs.inverse(self._context, x[None]))[0]

    def gradients(self, u: np.ndarray) -> list[np.ndarray]:
        return list(map(np.asarray, self._programs.gradients(self._context, u, self._weights)))

    def jacobian(self, u: np.ndarray, block_size: int | None = None) -> np.ndarray:
        """The diagonal blocks. One reverse pass gives the same row of every block."""
        k = block_size or self.block_size
        rows = self._rows(u, np.tile(np.eye(k), self.size // k))
        return rows.reshape(k, -1, k).swapaxes(0, 1)

    def read(self, u: np.ndarray) -> Reading:
        direction = signed_uniform(self._rng, self.size)
        x, free, claimed = self._outputs(stencil(u, direction))
        blocks = self.jacobian(u)
        row_sizes = np.abs(blocks).max(axis=-1, keepdims=True)
        signs, log_dets = np.linalg.slogdet(blocks / row_sizes)
        reference = float(log_dets.sum() + np.log(row_sizes).sum())
        error = math.inf
        if np.isfinite(reference) and np.isfinite(free).all():
            # Both step sizes, as one alone can agree by chance.
            moves = np.stack([free[1] - free[2], (free[3] - free[4]) / 2], axis=-1) / (2 * STEP)
            moves = moves.reshape(*blocks.shape[:2], 2) / row_sizes
            misses = np.linalg.solve(blocks / row_sizes, moves).reshape(-1, 2) - direction[:, None]
            error = float(np.abs(misses).sum())
        of_x, of_log_det = self.gradients(u)
        return Reading(
            u,
            x[0],
            free[0],
            float(claimed[0]),
            reference,
            error,
            signs,
            of_x,
            _derivative((x * self._weights).reshape(len(x), -1), of_x, direction),
            _derivative(claimed[:, None], of_log_det, direction),
        )

    def _outputs(self, points: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(each, float) for each in self._programs.outputs(self._context, points)]

    def _rows(self, u: np.ndarray, weights: np.ndarray) -> np.ndarray:
        per_call = min(self.size, _ROWS_PER_CALL if self.size <= MAX_DENSE_SIZE else 1)
        rows = functools.partial(self._programs.rows, self._context, u)
        return in_batches(rows, weights, per_call)

    def _find_block_size(self) -> int:
        """The fewest trailing elements whose blocks reproduce a random sum of rows."""
        u, weights = signed_uniform(self._rng, (2, self.size))
        row = self._rows(u, weights[None])[0]
        for axis in range(len(self.free_shape), -1, -1):
            k = math.prod(self.free_shape[axis:])
            if k > MAX_DENSE_SIZE:
                raise TooLargeError(
                    f"The bijector mixes {k} elements, and at most {MAX_DENSE_SIZE} can be "
                    "checked. Check the same map at a smaller size."
                )
            if k == self.size:
                break
            terms = weights.reshape(-1, k, 1) * self.jacobian(u, k)
            miss = np.abs(terms.sum(axis=1) - row.reshape(-1, k))
            if not (miss > 1e-9 * np.abs(terms).max(axis=(1, 2))[:, None]).any():
                break
        return k


def _derivative(terms: np.ndarray, gradient: np.ndarray, direction: np.ndarray) -> Derivative:
    differenced, error = slope((terms - terms[0]).sum(axis=1))
    rounding = np.finfo(float).eps * np.abs(terms[0]).sum() / STEP
    return Derivative(
        float(gradient @ direction),
        float(differenced),
        float(error + rounding),
        float(np.abs(gradient) @ np.abs(direction)),
    )
