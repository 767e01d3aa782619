"""Calling a compiled function on any number of rows, with one shape and so one compilation."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pullback.base.jaxprs import Program, rows_per_call, run
from pullback.base.threads import in_parallel

_MAX_ROWS_PER_CALL = 1024
_MAX_KEPT = 16
_COMPILED: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


def in_batches(fn: Callable[[np.ndarray], Any], rows: np.ndarray, size: int) -> Any:
    """``fn(rows)`` as NumPy arrays, from calls on exactly ``size`` rows each."""
    padded = np.concatenate([rows, np.repeat(rows[:1], -len(rows) % size, axis=0)])
    results = [fn(batch) for batch in np.split(padded, len(padded) // size)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)


def map_program(
    program: Program,
    key: Hashable,
    shared: Sequence[Any],
    rows: Sequence[np.ndarray],
    *,
    vectorise: bool = True,
) -> list[np.ndarray]:
    """A program's outputs for each of ``rows``, which follow ``shared`` among its arguments.

    It needs little more memory than the result. Programs with an equal ``key`` compile once.
    """
    count, size = len(rows[0]), rows_per_call(program, _MAX_ROWS_PER_CALL)
    dtypes = [aval.dtype for aval in program.in_avals[len(shared) :]]  # type: ignore[union-attr]
    outputs = [np.empty((count, *x.shape), x.dtype) for x in program.out_avals]  # type: ignore[union-attr]
    shared = jax.device_put(list(shared))

    def batch(start: int) -> list[np.ndarray]:
        chosen = np.minimum(np.arange(start, start + size), count - 1)
        return [np.asarray(x[chosen], dtype) for x, dtype in zip(rows, dtypes, strict=True)]

    def many(shared: list[Any], rows: list[Any]) -> list[Any]:
        def one(row: list[Any]) -> list[Any]:
            return run(program, [*shared, *row])

        return jax.vmap(one)(rows) if vectorise else jax.lax.map(one, rows)

    key = key, vectorise, jax.config.jax_default_device
    compiled = _COMPILED.pop(key, None) or jax.jit(many).lower(shared, batch(0)).compile()
    _COMPILED[key] = compiled
    if len(_COMPILED) > _MAX_KEPT:
        _COMPILED.popitem(last=False)

    def fill(start: int) -> None:
        for whole, part in zip(outputs, compiled(shared, batch(start)), strict=True):
            whole[start : start + size] = np.asarray(part)[: count - start]

    in_parallel(fill, range(0, count, size))
    return outputs


def map_rows(fn: Callable[[Any], Any], rows: Any, count: jax.Array, lanes: int) -> Any:
    """In a trace, ``fn`` of at least the first ``count`` rows, ``lanes`` at a time, then zeros."""
    size = len(jax.tree.leaves(rows)[0])
    lanes = min(lanes, size)
    batched = jax.jit(jax.vmap(fn) if lanes > 1 else fn)  # So that it is traced once.

    def read(i: Any) -> Any:
        take = jax.lax.dynamic_slice_in_dim
        part = jax.tree.map(lambda x: take(x, i * lanes, lanes), rows)
        return part if lanes > 1 else jax.tree.map(lambda x: x[0], part)

    def step(i: jax.Array, outputs: Any) -> Any:
        def write(whole: jax.Array, part: jax.Array) -> jax.Array:
            part = part.reshape(lanes, *whole.shape[1:])
            return jax.lax.dynamic_update_slice_in_dim(whole, part, i * lanes, 0)

        return jax.tree.map(write, outputs, batched(read(i)))

    shapes = batched.eval_shape(read(0))
    blank = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[lanes > 1 :]), x.dtype), shapes)
    return jax.lax.fori_loop(jnp.zeros_like(count), (count + lanes - 1) // lanes, step, blank)
