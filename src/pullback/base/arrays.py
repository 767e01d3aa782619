"""Taking in shapes and numbers without rounding them, and checking those that are known."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

type Shape = tuple[int, ...]
type ShapeLike = int | Sequence[int]
# A float, a list, or a NumPy, pandas or JAX array. No type covers these and their arithmetic.
type Numbers = Any
type Seed = int | jax.Array

# How far a sum may be from 1, or a matrix from symmetric. Loose enough for float32 input.
EQUALITY_TOLERANCE = 1e-5


def is_known(*values: Numbers) -> bool:
    """Whether the values can be read now, as opposed to being traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_numbers(value: Numbers, name: str) -> Numbers:
    """A float or a float array. Host values stay in float64 on the host until they are used."""
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating):
        return value
    if not is_known(value):
        return as_float(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a real number or an array of them, not {value!r}.")
    return float(array) if array.ndim == 0 else array.astype(np.float64)


def as_float(value: Numbers) -> jax.Array:
    """A JAX array of floats in the caller's precision."""
    array = jnp.asarray(value)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """A Python int of at least ``minimum``."""
    if not is_known(value):
        raise TypeError(f"{name} is traced, but must be known. Put it in data as a Python int.")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {value!r}.")
    if value < minimum:
        raise ValueError(f"{name} is {value}, but must be at least {minimum}.")
    return operator.index(value)


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def as_seed(seed: Seed) -> int:
    """An int, from an int or a JAX key of either style."""
    if is_key(seed) or (isinstance(seed, jax.Array) and seed.shape == (2,)):
        return int(jax.random.bits(seed, dtype=np.uint32))
    return as_count(seed, "seed", minimum=0)


def as_shape(shape: ShapeLike) -> Shape:
    sizes = shape if isinstance(shape, Sequence) else (shape,)
    return tuple(as_count(size, "each size in a shape", minimum=0) for size in sizes)


def broadcast_shapes(owner: str, **shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"{owner}: these shapes do not broadcast together: {listed}.") from None


def element_name(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def show(value: Numbers) -> str:
    """A value on one line, for a message."""
    if not is_known(value):
        return "traced"
    array = np.asarray(value)
    if array.ndim == 0:
        return str(array)
    return " ".join(np.array2string(array, threshold=12, separator=", ").split())


def require(holds: Numbers, name: str, value: Numbers, requirement: str) -> None:
    """Raise, showing the first offending element, where ``holds`` is known to be false."""
    if not is_known(holds) or np.all(holds):
        return
    index = tuple(np.argwhere(~np.asarray(holds))[0].tolist())
    element = (
        np.asarray(value)[index] if np.shape(value)[: len(index)] == np.shape(holds) else value
    )
    raise ValueError(f"{element_name(name, index)} is {show(element)}, but must be {requirement}.")


def readable(value: Numbers) -> Numbers:
    """A NumPy array if the value is known, so that tests on it stay known inside ``jit``."""
    return np.asarray(value) if is_known(value) else value


def tree_where[Tree](condition: Numbers, chosen: Tree, otherwise: Tree) -> Tree:
    """``jnp.where``, leaf by leaf."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def as_floats(*values: Any) -> tuple[Any, ...]:
    """The values, which may be pytrees, with every leaf in their common float precision."""
    dtype = jnp.result_type(float, *jax.tree.leaves(values))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), values)
