"""A user's own bijector."""

from __future__ import annotations

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Shape, ShapeLike, as_shape
from pullback.base.pytree import static
from pullback.bijectors.base import Bijector

Map = Callable[[Array], Array]


def free_coordinates(free_shape: Shape, shape: Shape) -> np.ndarray:
    """Flat indices of the elements of ``x`` that a log-det is taken against."""
    size = math.prod(free_shape)
    index = np.arange(math.prod(shape)).reshape(shape)
    candidates = [index, index[..., :-1]] if shape else [index]
    if len(shape) >= 2 and shape[-1] == shape[-2]:
        candidates += [index[..., *np.tril_indices(shape[-1], offset)] for offset in (-1, 0)]
    for candidate in candidates:
        if candidate.size == size:
            return candidate.ravel()
    raise ValueError(
        f"bijector: forward maps shape {free_shape} to {shape}, and it is not clear which elements "
        "are free: not all, all but the last, or a lower triangle. Pass log_det."
    )


class Custom(Bijector):
    forward_fn: Map = static()
    inverse_fn: Map | None = static()
    log_det_fn: Map | None = static()
    support = "(the image of its forward function)"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        if self.log_det_fn is None:
            free = free_coordinates(self.free_shape, self.shape)
            jacobian = jax.jacfwd(lambda u: jnp.ravel(self.forward_fn(u))[free])(u)
            log_det = jnp.linalg.slogdet(jacobian.reshape(u.size, u.size))[1]
        else:
            log_det = jnp.asarray(self.log_det_fn(u))
            if log_det.shape not in ((), u.shape):
                raise ValueError(
                    f"bijector: log_det returned shape {log_det.shape}. Return a scalar, or one "
                    f"value for each element of u, shape {u.shape}."
                )
        return jnp.asarray(self.forward_fn(u)), jnp.sum(log_det)

    def _inverse(self, x: Array) -> Array:
        if self.inverse_fn is None:
            raise ValueError(
                "This bijector has no inverse, which is needed to take a value on the natural "
                "scale. Pass one: pb.bijector(forward, inverse)."
            )
        return jnp.asarray(self.inverse_fn(x))


def bijector(
    forward: Map, inverse: Map | None = None, *, log_det: Map | None = None, shape: ShapeLike = ()
) -> Custom:
    """Your own map from ``u``, of shape ``shape``, to ``x = forward(u)``.

    ``log_det(u)`` is ``log |det dx/du|``; without it, autodiff supplies it. ``inverse`` is needed
    only to take values on the natural scale, such as starts.
    """
    free_shape = as_shape(shape)
    x = jax.eval_shape(lambda: jnp.asarray(forward(jnp.zeros(free_shape))))
    if log_det is None:
        free_coordinates(free_shape, x.shape)
    return Custom(free_shape, x.shape, forward, inverse, log_det)
