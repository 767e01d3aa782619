"""Proving from its trace that a function acts on each element alone."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from pullback.base.arrays import Shape

# Primitives for which, when input and output have one shape, element i depends on element i only.
_ELEMENTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type broadcast_in_dim cbrt ceil clamp convert_element_type copy cos cosh digamma
    div eq erf erf_inv erfc exp exp2 expm1 floor fma fmuladd ge gt igamma igammac integer_pow
    is_finite le lgamma log log1p log2 logistic lt max min mul ne neg nextafter not one_minus_square
    or polygamma polynomial pow regularized_incomplete_beta rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh
    xor
    """.split()  # noqa: SIM905
)
# Primitives that call one inner trace on their own arguments.
_CALLS = frozenset({"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint"})


class _Dependence(IntEnum):
    NONE = 0
    ELEMENTWISE = 1
    MIXED = 2


def is_elementwise(trace: Any, shape: Shape) -> bool:
    """True only if it is certain. A primitive that is not known counts as mixing elements."""
    return _propagate(trace, [_Dependence.ELEMENTWISE], shape) == [_Dependence.ELEMENTWISE]


def _propagate(trace: Any, inputs: Sequence[_Dependence], shape: Shape) -> list[_Dependence]:
    """How each output depends on the point, given how each input does."""
    known = dict(zip(map(id, trace.invars), inputs, strict=True))

    def look_up(atoms: Sequence[Any]) -> list[_Dependence]:
        return [known.get(id(atom), _Dependence.NONE) for atom in atoms]

    for step in trace.eqns:
        arguments, name = look_up(step.invars), step.primitive.name
        if not any(arguments):
            continue
        if name in _CALLS:
            inner: Any = step.params.get("jaxpr") or step.params["call_jaxpr"]
            results = _propagate(getattr(inner, "jaxpr", inner), arguments, shape)
        elif name in _ELEMENTWISE and getattr(step.outvars[0].aval, "shape", None) == shape:
            results = [max(arguments)]
        else:
            results = [_Dependence.MIXED] * len(step.outvars)
        known.update(zip(map(id, step.outvars), results, strict=True))
    return look_up(trace.outvars)
