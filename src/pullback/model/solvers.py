"""A solver that fails at one point gives NaN there, and does not end the run.

diffrax reports a failure through Equinox's ``error_if``, which raises from a callback. But a
trajectory may try any point, such as a rate that makes an ODE too stiff. With NaN the point is
rejected, and is reported as a divergence if that happens among the kept draws. A check within a
derivative rule is not in the trace, so it still raises.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from pullback.base.jaxprs import (
    CONTROL,
    LOOPS,
    Program,
    authored,
    bind,
    bind_with,
    callee,
    equations,
    interpret,
    opened,
    programs_in,
    run,
)


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if "EquinoxRuntimeError" in str(error):
            error.add_note(
                "A solver failed at a point that inference tried. Pass it throw=False, and make "
                "its value NaN where its result is not successful, so that the point is rejected."
            )
        raise


def calls_python(program: Program) -> bool:
    """For a value. Equinox's callbacks only raise."""
    return any(
        equation.primitive.name == "pure_callback" and author != "equinox"
        for equation, author, _ in authored(program, ())
    )


def has_error_checks(program: Program) -> bool:
    return any(_is_check(each) or _holds_checks(each) for each in opened(program)[0].eqns)


def run_without_raising(program: Program, args: Sequence[Any] = ()) -> list[Any]:
    is_only_a_check = not any(each.primitive.name in LOOPS for each in equations(program))

    def step(_: int, equation: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        if _is_check(equation):
            failed, *operands = inputs
            spoilt = jnp.where(failed > 0, jnp.nan, 0)
            passed = run(equation.params["branches"][0], operands)
            return [x + spoilt.astype(x.dtype) if _is_float(x) else x for x in passed]
        # This one would fail every chain along with one.
        if equation.primitive.name == "unvmap_any" and is_only_a_check:
            return [jnp.any(*inputs)]
        if not _holds_checks(equation):
            return bind(equation, inputs)
        if equation.primitive.name in CONTROL:
            return bind_with(run_without_raising, equation, inputs)
        return run_without_raising(equation.params["call_jaxpr"], inputs)

    return interpret(program, args, step)


def _holds_checks(equation: JaxprEqn) -> bool:
    if equation.primitive.name in CONTROL:
        return any(map(has_error_checks, programs_in(equation)))
    inner = callee(equation)  # The check has a derivative rule of its own, which can go with it.
    return inner is not None and any(map(_is_check, opened(inner)[0].eqns))


def _is_check(equation: JaxprEqn) -> bool:
    """Of something that can be NaN."""
    return (
        equation.primitive.name == "cond"
        and any(_is_float(var.aval) for var in equation.outvars)
        and any(
            (each.primitive.name, author, within) == ("pure_callback", "equinox", ())
            for each, author, within in authored(equation.params["branches"][-1], ())
        )
    )


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(getattr(x, "dtype", bool), jnp.floating)
