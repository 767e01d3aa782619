"""What every bijector offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import EQUALITY_TOLERANCE, Numbers, Shape, as_float
from pullback.base.pytree import Immutable, static


def free_indices(free_shape: Shape, shape: Shape) -> np.ndarray | None:
    """Flat indices of the elements of ``x`` that a log-det is taken against, if it is clear."""
    index = np.arange(math.prod(shape)).reshape(shape)
    candidates = [index, index[..., :-1]] if shape else [index]
    if len(shape) >= 2 and shape[-1] == shape[-2]:
        triangles = [index[..., *np.tril_indices(shape[-1], offset)] for offset in (-1, 0)]
        candidates[1:1] = triangles
    fitting = [each for each in candidates if each.size == math.prod(free_shape)]
    # Six elements of a 3 x 3 matrix may be a triangle or two columns. The shape of u tells which.
    fitting.sort(key=lambda each: each.shape != free_shape)
    return fitting[0].ravel() if fitting else None


class UnclearCoordinatesError(ValueError):
    def __init__(self, free_shape: Shape, shape: Shape) -> None:
        super().__init__(
            f"forward maps shape {free_shape} to {shape}, and it is not clear which elements are "
            "free: not all, all but the last, or a lower triangle."
        )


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
        """Whether the image is a lower-dimensional set, as a simplex is."""
        return math.prod(self.free_shape) != math.prod(self.shape)

    def parts(self) -> Iterator[Bijector]:
        """The bijectors that this one is built from, or itself."""
        yield self

    def free_coordinates(self, u: Array) -> Array:
        """The flat coordinates of ``forward(u)`` that the log-det is taken against."""
        return self._free_elements(self.forward(u))

    def forward_and_log_det(self, u: Numbers) -> tuple[Array, Array]:
        """``x`` and the scalar ``log |det dx/du|``, computed from ``u`` in log space."""
        u = self._one_point(u, "u", self.free_shape)
        x, log_det = self._in_precision_of(u)._forward_and_log_det(u)
        return x, jnp.asarray(log_det, u.dtype)

    def forward(self, u: Numbers) -> Array:
        """The constrained point ``x``."""
        return self.forward_and_log_det(u)[0]

    def inverse(self, x: Numbers) -> Array:
        """The ``u`` that maps to ``x``. It means nothing unless ``contains(x)``."""
        x = self._one_point(x, "x", self.shape)
        return self._in_precision_of(x)._inverse(x)

    def inverse_and_log_det(self, x: Numbers) -> tuple[Array, Array]:
        """``u`` and the scalar ``log |det du/dx|``, which is minus the forward log-det at ``u``."""
        x = self._one_point(x, "x", self.shape)
        u, log_det = self._in_precision_of(x)._inverse_and_log_det(x)
        return u, jnp.asarray(log_det, x.dtype)

    def contains(self, x: Numbers) -> Array:
        """Whether some finite ``u`` maps to ``x``. Boundaries are not contained."""
        x = as_float(x)
        u = self.inverse(x)
        error = jnp.abs(self.forward(u) - x)
        size = jnp.max(jnp.abs(x), initial=1.0)
        return jnp.all(jnp.isfinite(u)) & jnp.all(error <= EQUALITY_TOLERANCE * size)

    def _inverse_and_log_det(self, x: Array) -> tuple[Array, Array]:
        u = self._inverse(x)
        return u, -self.forward_and_log_det(u)[1]

    def _free_elements(self, x: Array) -> Array:
        free = free_indices(self.free_shape, self.shape)
        if free is None:
            raise UnclearCoordinatesError(self.free_shape, self.shape)
        return jnp.ravel(x) if free.size == x.size else jnp.ravel(x)[free]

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
