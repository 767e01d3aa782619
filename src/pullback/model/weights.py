"""A log probability with a weight of 0 adds nothing, even if it is infinite.

In floating point ``0 * inf`` is NaN, so ``mask * dist.log_prob(y)`` would fail at just the filler
values that it is there to leave out. Such a log probability is set to 0 before the product.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from pullback.base.jaxprs import CONTROL, Program, bind, bind_with, equations, interpret, opened
from pullback.distributions.base import LOG_PROB_SCOPE

# What these make of log probabilities are log probabilities still.
_LINEAR = frozenset(
    """
    add add_any sub neg mul div reduce_sum cumsum dot_general select_n convert_element_type
    broadcast_in_dim reshape squeeze transpose slice dynamic_slice gather concatenate stack
    """.split()  # noqa: SIM905
)


class _Value(NamedTuple):
    array: Any
    is_log_prob: bool = False


def weighs_log_probs(program: Program, marks: Sequence[bool] = ()) -> bool:
    """``marks`` says which of the last arguments are log probabilities."""
    products = []

    def step(_: int, equation: JaxprEqn, marks: list[bool]) -> Sequence[bool]:
        products.append(_is_weighting(equation, marks) or _weighs_inside(equation, marks))
        return [_gives_log_prob(equation, marks)] * len(equation.outvars)

    interpret(program, _aligned(program, marks), step, lambda _: False)
    return any(products)


def run_with_zero_weights(
    program: Program, args: Sequence[Any] = (), marks: Sequence[bool] = ()
) -> list[Any]:
    def step(_: int, equation: JaxprEqn, inputs: list[_Value]) -> Sequence[_Value]:
        arrays, marks = [x.array for x in inputs], [x.is_log_prob for x in inputs]
        if _is_weighting(equation, marks):
            outputs = [_product(equation, arrays, marks.index(True))]
        elif _weighs_inside(equation, marks):
            run = functools.partial(run_with_zero_weights, marks=marks)
            outputs = bind_with(run, equation, arrays)
        else:
            outputs = bind(equation, arrays)
        return [_Value(x, _gives_log_prob(equation, marks)) for x in outputs]

    inputs = list(map(_Value, args, _aligned(program, marks)))
    return [x.array for x in interpret(program, inputs, step, _Value)]


def _product(equation: JaxprEqn, arrays: list[Array], i: int) -> Array:
    """``arrays[i]`` is the log probability."""

    def multiply(log_prob: Array, weight: Array) -> Array:
        return bind(equation, [weight, log_prob] if i else [log_prob, weight])[0]

    log_prob, weight = arrays[i], arrays[1 - i]
    is_spoilt, zeros = ~jnp.isfinite(log_prob), jnp.zeros_like(log_prob)
    if equation.primitive.name == "mul":
        return multiply(jnp.where(is_spoilt & (weight == 0), zeros, log_prob), weight)
    counts = multiply(is_spoilt.astype(zeros.dtype), (weight != 0).astype(weight.dtype))
    finite = multiply(jnp.where(is_spoilt, zeros, log_prob), weight)
    return jnp.where(counts > 0, jax.lax.stop_gradient(multiply(log_prob, weight)), finite)


def _is_weighting(equation: JaxprEqn, marks: Sequence[bool]) -> bool:
    if equation.primitive.name not in ("mul", "dot_general") or sum(marks) != 1:
        return False
    weight = equation.invars[marks.index(False)]
    return not (_is_ours(equation) or (isinstance(weight, Literal) and weight.val != 0))


def _weighs_inside(equation: JaxprEqn, marks: Sequence[bool]) -> bool:
    return any(weighs_log_probs(inner, marks) for inner in _open_programs(equation, marks))


def _gives_log_prob(equation: JaxprEqn, marks: Sequence[bool]) -> bool:
    is_linear = any(marks) and equation.primitive.name in _LINEAR
    return is_linear or _is_ours(equation) or bool(_open_programs(equation, marks))


def _open_programs(equation: JaxprEqn, marks: Sequence[bool]) -> list[Program]:
    """Those of a user's call, branch or loop that handle log probabilities."""
    if equation.primitive.name not in CONTROL or _is_ours(equation):
        return []
    inner = jaxprs_in_params(equation.params)
    return [each for each in inner if any(marks) or any(map(_is_ours, equations(each)))]


def _aligned(program: Program, marks: Sequence[bool]) -> list[bool]:
    """An inner program's arguments are the last inputs of its equation."""
    count = len(opened(program)[0].invars)
    return ([False] * count + list(marks))[len(marks) :]


def _is_ours(equation: JaxprEqn) -> bool:
    return LOG_PROB_SCOPE in str(equation.source_info.name_stack)
