"""A log probability with a weight of 0 adds nothing, even if it is infinite.

In floating point ``0 * inf`` is NaN, so ``mask * dist.log_prob(y)`` would fail at just the filler
values that it is there to leave out. Such a log probability is set to 0 before the product.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal

from pullback.base.jaxprs import CONTROL, Program, bind, bind_with, interpret, opened, programs_in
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


class _Marks(NamedTuple):
    outputs: list[bool]  # Which are log probabilities.
    weighs: bool  # Whether any is multiplied by a weight on the way.


def weighs_log_probs(program: Program) -> bool:
    return _program_marks(program, []).weighs


def run_with_zero_weights(
    program: Program, args: Sequence[Any] = (), marks: Sequence[bool] = ()
) -> list[Any]:
    def step(_: int, equation: JaxprEqn, inputs: list[_Value]) -> Sequence[_Value]:
        arrays, marks = [x.array for x in inputs], [x.is_log_prob for x in inputs]
        found = _equation_marks(equation, marks)
        if _is_weighting(equation, marks):
            outputs = [_product(equation, arrays, marks.index(True))]
        elif found.weighs:
            run = functools.partial(run_with_zero_weights, marks=marks)
            outputs = bind_with(run, equation, arrays)
        else:
            outputs = bind(equation, arrays)
        return list(map(_Value, outputs, found.outputs, strict=True))

    inputs = list(map(_Value, args, _aligned(program, marks), strict=True))
    return [x.array for x in interpret(program, inputs, step, _Value)]


def _product(equation: JaxprEqn, arrays: list[Array], i: int) -> Array:
    """``arrays[i]`` is the log probability."""

    def multiply(log_prob: Array, weight: Array) -> Array:
        return bind(equation, [weight, log_prob] if i else [log_prob, weight])[0]

    log_prob, weight = arrays[i], arrays[1 - i]
    is_spoilt, zeros = ~jnp.isfinite(log_prob), jnp.zeros_like(log_prob)
    if equation.primitive.name == "mul":
        return multiply(jnp.where(is_spoilt & (weight == 0), zeros, log_prob), weight)
    signs = jnp.sign(weight)
    count = multiply(is_spoilt.astype(zeros.dtype), abs(signs))
    net = multiply(jnp.where(jnp.isinf(log_prob), jnp.sign(log_prob), zeros), signs)
    spoilt = jnp.where(abs(net) == count, jnp.where(net > 0, jnp.inf, -jnp.inf), jnp.nan)
    return jnp.where(count > 0, spoilt, multiply(jnp.where(is_spoilt, zeros, log_prob), weight))


def _is_weighting(equation: JaxprEqn, marks: Sequence[bool]) -> bool:
    if equation.primitive.name not in ("mul", "dot_general") or sum(marks) != 1:
        return False
    weight = equation.invars[marks.index(False)]
    return not (_is_ours(equation) or (isinstance(weight, Literal) and weight.val != 0))


def _program_marks(program: Program, marks: Sequence[bool]) -> _Marks:
    weighs = []

    def step(_: int, equation: JaxprEqn, marks: list[bool]) -> Sequence[bool]:
        found = _equation_marks(equation, marks)
        weighs.append(found.weighs)
        return found.outputs

    return _Marks(interpret(program, _aligned(program, marks), step, lambda _: False), any(weighs))


def _equation_marks(equation: JaxprEqn, marks: Sequence[bool]) -> _Marks:
    name, count = equation.primitive.name, len(equation.outvars)
    if name not in CONTROL or _is_ours(equation):
        is_log_prob = _is_ours(equation) or (any(marks) and name in _LINEAR)
        return _Marks([is_log_prob] * count, _is_weighting(equation, marks))
    inner = [_program_marks(each, marks) for each in programs_in(equation)]
    results = [each.outputs for each in inner if len(each.outputs) == count]  # Not a loop's test.
    return _Marks(list(map(any, zip(*results, strict=True))), any(each.weighs for each in inner))


def _aligned(program: Program, marks: Sequence[bool]) -> list[bool]:
    """An inner program's arguments are the last inputs of its equation."""
    count = len(opened(program)[0].invars)
    return ([False] * count + list(marks))[len(marks) :]


def _is_ours(equation: JaxprEqn) -> bool:
    return LOG_PROB_SCOPE in str(equation.source_info.name_stack)
