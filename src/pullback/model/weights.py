"""A log probability with a weight of 0 adds nothing, even if it is infinite.

In floating point ``0 * inf`` is NaN, so ``mask * dist.log_prob(y)`` would fail at just the filler
values that it is there to leave out. A model that holds such a product is run from its trace, with
the log probability set to 0 wherever it is not finite and has no weight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from pullback.base.jaxprs import Program, bind, equations, interpret, opened
from pullback.distributions.base import LOG_PROB_SCOPE

Result = TypeVar("Result")

# What these make of log probabilities are log probabilities still.
_LINEAR = {"add", "add_any", "sub", "neg", "reduce_sum", "select_n", "convert_element_type"}
_LINEAR |= {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "gather", "mul", "div"}
_PRODUCTS = {"mul", "dot_general"}


class _Value(NamedTuple):
    array: Any
    is_log_prob: bool = False


def weighs_log_probs(program: Program) -> bool:
    products = []

    def step(_: int, equation: JaxprEqn, marks: list[bool]) -> Sequence[bool]:
        if (inner := _call_to_open(equation, marks)) is not None:
            return interpret(inner, marks, step, lambda _: False)
        products.append(_is_weighting(equation, marks))
        return [_gives_log_prob(equation, marks)] * len(equation.outvars)

    interpret(program, [False] * len(opened(program)[0].invars), step, lambda _: False)
    return any(products)


def with_zero_weights(fn: Callable[[], Result]) -> Result:
    """``fn()``, where it gives a pytree of arrays."""
    program, shapes = jax.make_jaxpr(fn, return_shape=True)()

    def step(_: int, equation: JaxprEqn, inputs: list[_Value]) -> Sequence[_Value]:
        arrays, marks = [x.array for x in inputs], [x.is_log_prob for x in inputs]
        if (inner := _call_to_open(equation, marks)) is not None:
            return interpret(inner, inputs, step, _Value)
        if _is_weighting(equation, marks):
            i = marks.index(True)
            arrays[i] = _where_weighted(arrays[i], arrays[1 - i])
        return [_Value(x, _gives_log_prob(equation, marks)) for x in bind(equation, arrays)]

    outputs = interpret(program, [], step, _Value)
    return jax.tree.unflatten(jax.tree.structure(shapes), [x.array for x in outputs])


def _where_weighted(log_prob: Array, weight: Array) -> Array:
    return jnp.where((weight == 0) & ~jnp.isfinite(log_prob), jnp.zeros_like(log_prob), log_prob)


def _is_weighting(equation: JaxprEqn, marks: Sequence[bool]) -> bool:
    if equation.primitive.name not in _PRODUCTS or sum(marks) != 1 or _is_ours(equation):
        return False
    return equation.primitive.name == "mul" or all(x.aval.ndim == 1 for x in equation.invars)  # type: ignore[attr-defined]


def _gives_log_prob(equation: JaxprEqn, marks: Sequence[bool]) -> bool:
    return _is_ours(equation) or (any(marks) and equation.primitive.name in _LINEAR)


def _is_ours(equation: JaxprEqn) -> bool:
    return LOG_PROB_SCOPE in str(equation.source_info.name_stack)


def _call_to_open(equation: JaxprEqn, marks: Sequence[bool]) -> Program | None:
    # A call with a derivative rule of its own must stay whole.
    if equation.primitive.name != "jit" or _is_ours(equation):
        return None
    inner = equation.params["jaxpr"]
    return inner if any(marks) or any(map(_is_ours, equations(inner))) else None
