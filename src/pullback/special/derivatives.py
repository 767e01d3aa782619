"""Derivatives where JAX's own fail: through loops that run to convergence, and past a NaN."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


@jax.custom_jvp
def stand_in(is_kept: Array, x: Array, other: Array) -> Array:
    """``where(is_kept, x, other)``, in the shape of ``x``, differentiated as if it were ``x``.

    That spares the gradient a selection, where the result of using ``other`` is to be discarded.
    """
    return jnp.where(is_kept, x, other)


stand_in.defjvps(None, lambda tangent, *_: tangent, None)


@jax.custom_jvp
def _gated(is_open: Array, x: Array) -> Array:
    return x


_gated.defjvps(None, lambda tangent, _, is_open, x: jnp.where(is_open, tangent, 0))


def gradient_only_where(is_open: Array, x: Array) -> Array:
    """``x``, broadcast against ``is_open``. Where that is false no gradient passes, not even NaN.

    The value does not depend on ``is_open``, so a formula that is evaluated once to find its bad
    elements, and again behind this gate, is compiled into one evaluation.
    """
    return _gated(*jnp.broadcast_arrays(is_open, x))


def restrict[Result](
    fn: Callable[..., Result], args: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Callable[..., Result], list[Array], list[Array]]:
    """``fn`` as a function of the leaves that move, with those leaves and their tangents."""
    leaves, structure = jax.tree.flatten(tuple(args))
    moving = {
        i: tangent
        for i, tangent in enumerate(jax.tree.leaves(tuple(tangents)))
        if not isinstance(tangent, SymbolicZero)
    }

    def restricted(*values: Array) -> Result:
        changed = dict(zip(moving, values, strict=True))
        return fn(*jax.tree.unflatten(structure, [changed.get(i, x) for i, x in enumerate(leaves)]))

    return restricted, [leaves[i] for i in moving], list(moving.values())


def in_forward_mode[Result](fn: Callable[..., Result]) -> Callable[..., Result]:
    """Differentiate an elementwise function by its partial derivatives, found in forward mode.

    Reverse mode then works to any order through a ``while_loop``, and a NaN on the unused side
    of a ``where`` does no harm.
    """
    wrapped = jax.custom_jvp(fn)

    def with_partials(tangents: Sequence[Any], *args: Array) -> tuple[Result, Result]:
        restricted, moving, _ = restrict(fn, args, tangents)

        def along(unit: Array) -> tuple[Result, Result]:
            directions = [jnp.full_like(arg, unit[i]) for i, arg in enumerate(moving)]
            return jax.jvp(restricted, moving, directions)

        return jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(moving)))

    def jvp(args: Sequence[Array], tangents: Sequence[Any]) -> tuple[Result, Result]:
        # Only which tangents are zero may be closed over: the others are tracers.
        pattern = [t if isinstance(t, SymbolicZero) else 1 for t in tangents]
        value, partials = in_forward_mode(functools.partial(with_partials, pattern))(*args)
        _, _, moves = restrict(fn, args, tangents)
        return value, jax.tree.map(
            lambda slopes: functools.reduce(jnp.add, map(jnp.multiply, slopes, moves, strict=True)),
            partials,
        )

    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped
