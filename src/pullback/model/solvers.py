"""A solver that fails at one point gives NaN there, and does not end the run.

diffrax, Optimistix and Lineax report a failure through Equinox's ``error_if``, which raises from a
callback. But a trajectory may try any point, such as a rate that makes an ODE too stiff. With NaN
the point is rejected, and is reported as a divergence if that happens among the kept draws.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from pullback.base.jaxprs import Program, authored, bind, callee, equations, interpret, opened, run

_LOOPS = {"while", "scan"}


def raises_error(equation: JaxprEqn, author: str) -> bool:
    """Whether this is Equinox's callback, which computes nothing."""
    return equation.primitive.name == "pure_callback" and author == "equinox"


def has_error_checks(program: Program) -> bool:
    """Outside any loop, which is run as it is."""
    return any(
        raises_error(equation, author) and _LOOPS.isdisjoint(within)
        for equation, author, within in authored(program, ())
    )


def run_without_raising(program: Program, args: Sequence[Any] = ()) -> list[Any]:
    is_only_a_check = not any(each.primitive.name in _LOOPS for each in equations(program))

    def step(_: int, equation: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        name, inner = equation.primitive.name, callee(equation)
        if _is_check(equation):
            failed, *operands = inputs
            spoilt = jnp.where(failed > 0, jnp.nan, 0)
            passed = run(equation.params["branches"][0], operands)
            return [x + spoilt.astype(x.dtype) if _is_float(x) else x for x in passed]
        if name == "unvmap_any" and is_only_a_check:  # It would fail every chain along with one.
            return [jnp.any(*inputs)]
        if inner is not None and (
            has_error_checks(inner) if name == "jit" else any(map(_is_check, opened(inner)[0].eqns))
        ):
            return run_without_raising(inner, inputs)
        return bind(equation, inputs)

    return interpret(program, args, step)


def _is_check(equation: JaxprEqn) -> bool:
    """Of something that can be NaN."""
    return (
        equation.primitive.name == "cond"
        and any(_is_float(var.aval) for var in equation.outvars)
        and any(
            raises_error(each, author) and not within
            for each, author, within in authored(equation.params["branches"][-1], ())
        )
    )


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(getattr(x, "dtype", bool), jnp.floating)
