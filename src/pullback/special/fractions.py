"""Continued fractions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# Near its mean, a Gamma or Beta needs about 9 * shape ** (1/3) terms: this allows shapes of 1e12.
_MAX_TERMS = 100_000


class Term(NamedTuple):
    """``weight * factor / (denominator + ...)``, where only ``factor`` can pass through zero."""

    weight: Array
    factor: Array
    denominator: Array


class _State(NamedTuple):
    n: Array
    total: Array
    ratio: Array  # Of successive denominators.
    change: Array
    change_bound: Array


def continued_fraction(first: Array, term: Callable[[Array], Term]) -> Array:
    """``first + term(1)``, with ``term(2)`` under that, and so on; NaN if it does not converge.

    It is summed by Steed's method. A zero factor ends the fraction but not its derivatives, so
    convergence is judged as if no factor were below 1.
    """

    def is_open(state: _State) -> Array:
        return state.change_bound > jnp.finfo(first.dtype).eps * jnp.abs(state.total)

    def add_term(state: _State) -> _State:
        weight, factor, denominator = term(state.n)
        ratio = 1 / (denominator + weight * factor * state.ratio)
        gain = weight * ratio * jnp.where(state.n == 1, 1, -state.ratio)
        change = state.change * gain * factor
        bound = state.change_bound * jnp.abs(gain) * jnp.maximum(jnp.abs(factor), 1)
        return _State(
            state.n + 1, state.total + change, ratio, change, jax.lax.stop_gradient(bound)
        )

    one = jnp.ones_like(first)
    state = jax.lax.while_loop(
        lambda state: (state.n == 1) | is_open(state).any() & (state.n < _MAX_TERMS),
        add_term,
        _State(jnp.ones((), first.dtype), first, 0 * one, one, one),
    )
    return jnp.where(is_open(state), jnp.nan, state.total)
