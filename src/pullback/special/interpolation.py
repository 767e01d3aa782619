"""Many quantiles of one distribution from a table, where that loses no precision.

A quantile function is singular at 0 and 1, but nearly a polynomial between two probabilities that
differ by a small ratio. The leading bits of a float name such a piece, and the rest give the
position in it, so a look-up needs no logarithm and no search.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev, polynomial

from pullback.special.derivatives import restrict
from pullback.special.polynomials import polyval

# (parameters, p, 1 - p) to a value, elementwise and monotonic in p.
type Quantile = Callable[[Any, Array, Array], Array]

_OCTAVES, _PIECE_BITS = 32, 6
_SMALLEST = 0.5 ** (_OCTAVES + 1)
_OCTAVE = np.linspace(1, 2, 2**_PIECE_BITS, endpoint=False)
_STARTS = np.append(np.outer(_SMALLEST * 2.0 ** np.arange(_OCTAVES), _OCTAVE), 0.5)
_WIDTHS = 2.0 ** (np.floor(np.log2(_STARTS)) - _PIECE_BITS)
# Each piece includes its ends, so that no kink can hide between two pieces.
_NODES = chebyshev.chebpts2(8)
_TO_POWERS = np.linalg.inv(polynomial.polyvander(_NODES, len(_NODES) - 1))
_TO_LAST_TERMS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))[-2:]

WORTH_A_TABLE = 4 * len(_STARTS) * len(_NODES)


class _State(NamedTuple):
    done: Array
    in_full: Array
    found: Array
    is_table: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def interpolate(quantile: Quantile, parameters: Any, p: Array) -> Array:
    """``quantile(parameters, p, 1 - p)``, for parameters that every element of ``p`` shares.

    It is evaluated in full unless the table covers all of ``p`` and has converged everywhere.
    """
    starts, widths, nodes = (jnp.asarray(each, p.dtype) for each in (_STARTS, _WIDTHS, _NODES))
    tail = jnp.append(starts + widths * (1 + nodes[:, None]) / 2, 0)
    below, above = jnp.append(tail, 1 - tail), jnp.append(1 - tail, tail)
    flat, length = p.ravel(), len(below)
    is_covered = jnp.all((jnp.minimum(p, 1 - p) >= _SMALLEST) | (p == 0) | (p == 1))

    # One loop fills the table and then, if it must, the answer, so quantile is compiled once.
    def advance(state: _State) -> _State:
        is_first, start = state.done < 0, jnp.maximum(state.done, 0)
        chunk = jax.lax.dynamic_slice(flat, [start], [length])
        found = quantile(
            parameters, jnp.where(is_first, below, chunk), jnp.where(is_first, above, 1 - chunk)
        )
        in_full = jax.lax.dynamic_update_slice(state.in_full, found, [start])
        is_table = is_first & is_covered & _has_converged(found)
        return _State(state.done + length, in_full, found, is_table)

    _, in_full, found, is_table = jax.lax.while_loop(
        lambda state: ~state.is_table & (state.done < p.size),
        advance,
        _State(jnp.array(-length), jnp.zeros_like(flat), below, jnp.array(False)),
    )
    return jax.lax.cond(is_table, lambda: _look_up(found, flat), lambda: in_full).reshape(p.shape)


@functools.partial(interpolate.defjvp, symbolic_zeros=True)
def _interpolate_jvp(quantile: Quantile, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return jax.jvp(*restrict(lambda each, p: quantile(each, p, 1 - p), primals, tangents))


def _values_at_nodes(found: Array) -> Array:
    """Shape (node, piece), with the pieces of the lower half first."""
    return jnp.concatenate(found.reshape(2, -1)[:, :-1].reshape(2, len(_NODES), -1), axis=1)


def _combine(matrix: np.ndarray, values: Array) -> Array:
    """Coefficients of the rise from each piece's first node, which nothing large rounds."""
    weights = jnp.asarray(matrix, values.dtype)
    terms = (weights[:, i, None] * (values[i] - values[0]) for i in range(1, len(_NODES)))
    return functools.reduce(jnp.add, terms)


def _has_converged(found: Array) -> Array:
    values = _values_at_nodes(found)
    error = sum(jnp.abs(_combine(_TO_LAST_TERMS, values)))
    size = jnp.abs(values[0]) + jnp.abs(values[-1] - values[0]) * 2**_PIECE_BITS
    return jnp.all((error / float(jnp.finfo(found.dtype).eps) ** 0.75 <= size) & (size < jnp.inf))


def _look_up(found: Array, p: Array) -> Array:
    values, at_zero, at_one = _values_at_nodes(found), found[len(found) // 2 - 1], found[-1]
    constant, *others = _combine(_TO_POWERS, values)
    # Without the barrier, XLA would compute the coefficients again for each element of p.
    powers, at_zero, at_one = jax.lax.optimization_barrier(
        (jnp.stack([values[0] + constant, *others]), at_zero, at_one)
    )
    piece, position = _locate(jnp.where(p > 0.5, 1 - p, p))
    piece = jnp.where(p > 0.5, piece + len(_STARTS), piece)
    x = polyval(
        [
            row.at[piece].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for row in powers
        ],
        position,
    )
    # A rounding must not carry a value past the ends.
    x = jnp.clip(x, jnp.minimum(at_zero, at_one), jnp.maximum(at_zero, at_one))
    return jnp.where(p == 0, at_zero, jnp.where(p == 1, at_one, x))


def _locate(tail: Array) -> tuple[Array, Array]:
    """The piece that holds a probability of at most 1/2, and its position there, from -1 to 1."""
    integer, spare = np.dtype(f"int{8 * tail.itemsize}"), jnp.finfo(tail.dtype).nmant - _PIECE_BITS
    first, two = np.array([_SMALLEST, 2], tail.dtype).view(integer)
    bits = jax.lax.bitcast_convert_type(tail, integer)
    fraction = (bits & (2**spare - 1)) << _PIECE_BITS
    position = jax.lax.bitcast_convert_type(fraction | two, tail.dtype) - 3
    return jnp.maximum((bits - first) >> spare, 0).astype(jnp.int32), position
