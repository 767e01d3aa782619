"""A user's own bijector."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import ShapeLike, as_shape
from pullback.base.pytree import static
from pullback.bijectors.base import Bijector, UnclearCoordinatesError, free_indices
from pullback.bijectors.structure import is_elementwise
from pullback.special.derivatives import gradient_only_where
from pullback.special.logspace import safe_log

Map = Callable[[Array], Array]

# The most elements whose full Jacobian is ever formed and factored, at cubic cost.
MAX_DENSE_SIZE = 2048
# The most roundings that a function such as tanh is expected to be out by.
_ROUNDINGS = 16


class Custom(Bijector):
    forward_fn: Map = static()
    inverse_fn: Map | None = static()
    log_det_fn: Map | None = static()
    is_elementwise: bool = static()
    support = "(the image of its forward function)"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        if self.log_det_fn is None:
            return self._differentiate(u)
        log_det = jnp.asarray(self.log_det_fn(u))
        if log_det.shape not in ((), u.shape):
            raise ValueError(
                f"bijector: log_det returned shape {log_det.shape}. Return a scalar, or one "
                f"value for each element of u, shape {u.shape}."
            )
        return jnp.asarray(self.forward_fn(u)), jnp.sum(log_det)

    def _differentiate(self, u: Array) -> tuple[Array, Array]:
        # Reverse mode, since it alone works through jax.custom_vjp.
        if self.is_elementwise:
            x, pull_back = jax.vjp(self.forward_fn, u)
            return x, jnp.sum(jnp.log(jnp.abs(pull_back(jnp.ones_like(x))[0])))

        def free_elements(u: Array) -> tuple[Array, Array]:
            x = jnp.asarray(self.forward_fn(u))
            return self._free_elements(x), x

        jacobian, x = jax.jacrev(free_elements, has_aux=True)(u)
        return x, jnp.linalg.slogdet(jacobian.reshape(u.size, u.size))[1]

    def _inverse(self, x: Array) -> Array:
        if self.inverse_fn is None:
            raise ValueError(
                "This bijector has no inverse, which is needed to take a value on the natural "
                "scale. Pass one: pb.bijector(forward, inverse)."
            )
        return jnp.asarray(self.inverse_fn(x))

    def _inverse_and_log_det(self, x: Array) -> tuple[Array, Array]:
        """Where ``forward`` flattens, as tanh does, its slope is lost but the inverse's is not.

        An inverse found by search may have a wrong slope, so that is used only to restore digits:
        where the two log-dets differ by no more than rounding ``x`` can explain.
        """
        u, by_forward = super()._inverse_and_log_det(x)
        if not self._can_differentiate_inverse(x):
            return u, by_forward
        by_inverse, condition = self._differentiate_inverse(x)
        rounding = _ROUNDINGS * jnp.finfo(x.dtype).eps * condition
        is_lost, is_finite = by_forward == jnp.inf, jnp.isfinite(by_inverse)
        agrees = is_lost | (jnp.abs(by_forward - by_inverse) <= rounding)
        is_flat = (condition > _ROUNDINGS * x.size) & is_finite & agrees
        # A side that is infinite moves to a harmless point, where it cannot spoil gradients.
        by_forward = -self.forward_and_log_det(jnp.where(is_flat & is_lost, 0, u))[1]
        x = jnp.where(is_finite, x, self.forward(jnp.zeros_like(u)))
        by_inverse, _ = self._differentiate_inverse(gradient_only_where(is_flat, x))
        return u, jnp.where(is_flat, by_inverse, by_forward)

    def _differentiate_inverse(self, x: Array) -> tuple[Array, Array]:
        """The inverse's log-det, and how far ``u`` moves for a relative change in ``x``."""
        if self.is_elementwise:
            u, pull_back = jax.vjp(self._inverse, x)
            slopes = jnp.abs(pull_back(jnp.ones_like(u))[0])
            return jnp.sum(safe_log(slopes)), jnp.sum(slopes * jnp.abs(x))
        jacobian = jax.jacrev(self._inverse)(x).reshape(x.size, x.size)
        return jnp.linalg.slogdet(jacobian)[1], jnp.sum(jnp.abs(jacobian * x.ravel()))

    def _can_differentiate_inverse(self, x: Array) -> bool:
        # A log_det that was given may be there to avoid a full Jacobian.
        if self.changes_dimension or not (self.is_elementwise or self.log_det_fn is None):
            return False
        try:
            # The gradient of a log-det is a second derivative, which a custom rule may lack.
            jax.eval_shape(jax.grad(self._differentiate_inverse, has_aux=True), x)
        except ValueError, TypeError, NotImplementedError:  # A while loop, a callback or NumPy.
            return False
        return True


def bijector(
    forward: Map, inverse: Map | None = None, *, log_det: Map | None = None, shape: ShapeLike = ()
) -> Custom:
    """Your own map from ``u``, of shape ``shape``, to ``x = forward(u)``.

    ``log_det(u)`` is ``log |det dx/du|``, and is checked before a model that holds it is sampled
    or optimised. Without it autodiff supplies it: at linear cost if ``forward`` is elementwise,
    and otherwise at cubic cost, for at most 2,048 elements. ``inverse`` is needed only to take
    values on the natural scale, such as starts.
    """
    for name, fn in {"forward": forward, "inverse": inverse, "log_det": log_det}.items():
        if not callable(fn) and (fn is not None or name == "forward"):
            raise TypeError(f"bijector: {name} must be a function of one array, not {fn!r}.")
    free_shape = as_shape(shape)
    trace, x = jax.make_jaxpr(lambda u: jnp.asarray(forward(u)), return_shape=True)(
        jax.ShapeDtypeStruct(free_shape, jnp.result_type(float))
    )
    elementwise = x.shape == free_shape and is_elementwise(trace, free_shape)
    if log_det is None and not elementwise:
        if free_indices(free_shape, x.shape) is None:
            raise ValueError(
                f"bijector: {UnclearCoordinatesError(free_shape, x.shape)} Pass log_det."
            )
        if math.prod(free_shape) > MAX_DENSE_SIZE:
            raise ValueError(
                f"bijector: shape {free_shape} is too large for autodiff to supply the log-det of "
                f"a map that mixes elements; the limit is {MAX_DENSE_SIZE}. Pass log_det, or "
                "write the map for one element or row and use pb.repeat."
            )
    return Custom(free_shape, x.shape, forward, inverse, log_det, elementwise)
