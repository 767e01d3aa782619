"""Computing the costly constants of a function once, ahead of the loops that call it.

XLA moves a constant out of a plain loop, such as HMC's, but not out of the nested loops of NUTS.
There the normaliser of a truncated distribution would be recomputed again and again, even where
it depends on no parameter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import JaxprEqn, primitives

from pullback.base.jaxprs import bind, equations, interpret, programs_in

Result = TypeVar("Result")
# By position in a program: an equation's outputs, or what is saved inside a nested ``jit``.
Saved = dict[int, "list[Any] | Saved"]

# Anything smaller is left in place, where XLA can fuse it with its neighbours.
_COSTLY_FROM = 50
_VARIES = object()


def hoist_constants(fn: Callable[..., Result], *example: Any) -> Callable[..., Result]:
    """``fn``, with its costly calls that depend on no argument made now, once.

    ``example`` gives the shapes and dtypes of the arguments. What ``fn`` closes over, traced or
    not, counts as constant. With nothing to hoist, the result is ``fn`` itself.
    """
    program, shapes = jax.make_jaxpr(fn, return_shape=True)(*example)
    saved, _ = _save(program, [_VARIES] * len(program.in_avals))

    def hoisted(*args: Any) -> Result:
        outputs = _replay(program, jax.tree.leaves(args), saved)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return hoisted if saved else fn


def _save(program: Any, args: Sequence[Any]) -> tuple[Saved, list[Any]]:
    """Run the equations that do not vary, and keep the outputs of the costly ones."""
    saved: Saved = {}

    def step(position: int, equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        if not equation.effects and all(value is not _VARIES for value in inputs):
            outputs = bind(equation, inputs)
            if _size(equation) >= _COSTLY_FROM:
                saved[position] = outputs
            return outputs
        if equation.primitive is not primitives.jit_p:
            return [_VARIES] * len(equation.outvars)
        inner, outputs = _save(equation.params["jaxpr"], inputs)
        if inner:
            saved[position] = inner
        return outputs

    return saved, interpret(program, args, step)


def _replay(program: Any, args: Sequence[Any], saved: Saved) -> list[Any]:
    def step(position: int, equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        found = saved.get(position)
        if isinstance(found, dict):
            return _replay(equation.params["jaxpr"], inputs, found)
        return bind(equation, inputs) if found is None else found

    return interpret(program, args, step)


def _size(equation: JaxprEqn) -> int:
    return 1 + sum(1 for inner in programs_in(equation) for _ in equations(inner))
