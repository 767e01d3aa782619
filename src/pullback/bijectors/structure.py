"""Proving from its trace that a function acts on each element alone."""

from collections.abc import Sequence
from enum import IntEnum

from jax.extend.core import JaxprEqn

from pullback.base.arrays import Shape
from pullback.base.jaxprs import ELEMENTWISE, Program, callee, interpret, shape_of


class _Dependence(IntEnum):
    NONE = 0
    ELEMENTWISE = 1
    MIXED = 2


def is_elementwise(trace: Program, shape: Shape) -> bool:
    """True only if it is certain. A primitive that is not known counts as mixing elements."""

    def propagate(program: Program, inputs: Sequence[_Dependence]) -> list[_Dependence]:
        return interpret(program, inputs, step, lambda _: _Dependence.NONE)

    def step(_: int, equation: JaxprEqn, inputs: list[_Dependence]) -> list[_Dependence]:
        if not any(inputs):
            return [_Dependence.NONE] * len(equation.outvars)
        if (inner := callee(equation)) is not None:
            return propagate(inner, inputs)
        if equation.primitive.name in ELEMENTWISE and shape_of(equation.outvars[0]) == shape:
            return [max(inputs)]
        return [_Dependence.MIXED] * len(equation.outvars)

    return propagate(trace, [_Dependence.ELEMENTWISE]) == [_Dependence.ELEMENTWISE]
