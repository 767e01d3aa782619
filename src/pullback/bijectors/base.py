"""What every bijector offers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import EQUALITY_TOLERANCE, Numbers, Shape, as_float
from pullback.base.pytree import Immutable, static


class Bijector(Immutable, ABC):
    """A map from one unconstrained point ``u`` to one constrained point ``x``.

    ``u`` has shape ``free_shape`` and ``x`` has shape ``shape``; batch with ``jax.vmap``. The
    result has the precision of the argument.
    """

    free_shape: Shape = static()
    shape: Shape = static()

    @abstractmethod
    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def _inverse(self, x: Array) -> Array: ...

    @property
    @abstractmethod
    def support(self) -> str:
        """The set that the map reaches, in words."""

    @property
    def start_scale(self) -> float:
        """The size of ``u`` that gives an unremarkable ``x``, for drawing starting points."""
        return 1.0

    @property
    def changes_dimension(self) -> bool:
        return math.prod(self.free_shape) != math.prod(self.shape)

    def forward_and_log_det(self, u: Numbers) -> tuple[Array, Array]:
        """``x`` and the scalar ``log |det dx/du|``, computed from ``u`` in log space."""
        u = self._one_point(u, "u", self.free_shape)
        x, log_det = self._in_precision_of(u)._forward_and_log_det(u)
        return x, jnp.asarray(log_det, u.dtype)

    def forward(self, u: Numbers) -> Array:
        return self.forward_and_log_det(u)[0]

    def inverse(self, x: Numbers) -> Array:
        x = self._one_point(x, "x", self.shape)
        return self._in_precision_of(x)._inverse(x)

    def contains(self, x: Numbers) -> Array:
        """Whether some finite ``u`` maps to ``x``. Boundaries are not contained."""
        x = as_float(x)
        u = self.inverse(x)
        error = jnp.abs(self.forward(u) - x)
        size = jnp.max(jnp.abs(x), initial=1.0)
        return jnp.all(jnp.isfinite(u)) & jnp.all(error <= EQUALITY_TOLERANCE * size)

    def _in_precision_of(self, point: Array) -> Self:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, point.dtype), self)

    def _one_point(self, value: Numbers, name: str, shape: Shape) -> Array:
        point = as_float(value)
        if point.shape != shape:
            raise ValueError(
                f"{name} has shape {point.shape}, but this bijector takes one point of shape "
                f"{shape}. Build it with the shape that you need, or batch it with jax.vmap."
            )
        return point
