"""Catching an index past the end of an array, where JAX would quietly use the last element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from pullback.model.model import Model


def require_indices_in_range(model: Model, u: np.ndarray | None = None) -> None:
    """Raise if ``log_density``, a prior or ``derived`` indexes out of range at ``u``."""
    u = np.ones(model.dimension) if u is None else u
    check = _checker(model.signature, jax.dtypes.canonicalize_dtype(float))
    if check and (message := check(jax.tree.leaves(model), u).get()):
        raise IndexError(
            f"The model has {message.strip()} Indices start at 0, so subtract 1 from codes that "
            "start at 1. If you mean to clamp an index, do so with jnp.minimum."
        )


@functools.lru_cache(maxsize=16)
def _checker(signature: tuple[Any, ...], dtype: np.dtype) -> Callable[..., Any] | None:
    """A compiled check, or None for a model with nothing to check."""
    structure, *layouts = signature

    def evaluate(leaves: list[Any], u: jax.Array) -> None:
        model = jax.tree.unflatten(structure, leaves)
        model.definition.derived_values(model.evaluate(u).values, model.data)

    check = jax.jit(lambda *args: checkify.checkify(evaluate, checkify.index_checks)(*args)[0])
    leaves = [jax.ShapeDtypeStruct(s, jax.dtypes.canonicalize_dtype(d)) for s, d in layouts]
    u = jax.ShapeDtypeStruct((jax.tree.unflatten(structure, leaves).dimension,), dtype)
    try:
        can_fail = jax.tree.leaves(check.eval_shape(leaves, u))
    except ValueError:  # checkify cannot look inside a while loop that is vmapped.
        return None
    return check if can_fail else None
