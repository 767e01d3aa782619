"""A log probability with a weight of 0 adds nothing, even if it is infinite.

In floating point ``0 * inf`` is NaN, so ``mask * dist.log_prob(y)`` would fail at just the filler
values that it is there to leave out. Such a log probability is set to 0 before the product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Literal

from pullback.base.jaxprs import Program, bind, equations, interpret, opened, shape_of
from pullback.distributions.base import LOG_PROB_SCOPE

# What these make of log probabilities are log probabilities still.
_LINEAR = {"add", "add_any", "sub", "neg", "reduce_sum", "select_n", "convert_element_type"}
_LINEAR |= {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "gather", "mul", "div"}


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


def run_with_zero_weights(program: Program) -> list[Any]:
    def step(_: int, equation: JaxprEqn, inputs: list[_Value]) -> Sequence[_Value]:
        arrays, marks = [x.array for x in inputs], [x.is_log_prob for x in inputs]
        if (inner := _call_to_open(equation, marks)) is not None:
            return interpret(inner, inputs, step, _Value)
        if _is_weighting(equation, marks):
            i = marks.index(True)
            log_prob, weight = arrays[i], arrays[1 - i]
            is_left_out = (weight == 0) & ~jnp.isfinite(log_prob)
            arrays[i] = jnp.where(is_left_out, jnp.zeros_like(log_prob), log_prob)
        return [_Value(x, _gives_log_prob(equation, marks)) for x in bind(equation, arrays)]

    return [x.array for x in interpret(program, [], step, _Value)]


def _is_weighting(equation: JaxprEqn, marks: Sequence[bool]) -> bool:
    name, atoms = equation.primitive.name, equation.invars
    is_dot = name == "dot_general" and all(len(shape_of(x)) == 1 for x in atoms)
    if not (name == "mul" or is_dot) or sum(marks) != 1 or _is_ours(equation):
        return False
    weight = atoms[marks.index(False)]
    return not (isinstance(weight, Literal) and weight.val != 0)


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
