"""Computing the costly constants of a function once, ahead of the loops that call it.

XLA moves a constant out of a plain loop, such as HMC's, but not out of the nested loops of NUTS.
There the normaliser of a truncated distribution would be recomputed again and again, even where
it depends on no parameter.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Literal, primitives

from pullback.base.jaxprs import bind, callee, equations, interpret, opened, programs_in, work_in

# By position in a program: an equation's outputs, or what is saved inside a nested ``jit``.
Saved = dict[int, "list[Any] | Saved"]

# Anything smaller is left in place, where XLA can fuse it with its neighbours.
_COSTLY_FROM = 50
# These only say how an array is read, so storing their results would cost memory and save nothing.
_VIEWS = frozenset({"broadcast_in_dim", "iota", "reshape", "squeeze", "transpose"})
_VARIES = object()


def hoist_constants[Result](
    fn: Callable[..., Result], *example: Any, every: bool = False
) -> Callable[..., Result]:
    """``fn``, with its costly calls that depend on no argument made now, once.

    ``example`` gives the shapes and dtypes of the arguments. What ``fn`` closes over, traced or
    not, counts as constant. With ``every``, cheap constants are hoisted too, for a function in
    which they add up. With nothing to hoist, the result is ``fn`` itself.
    """
    program, shapes = jax.make_jaxpr(fn, return_shape=True)(*example)
    saved, _ = _save(program, [_VARIES] * len(program.in_avals), 0 if every else _COSTLY_FROM)

    def hoisted(*args: Any) -> Result:
        outputs = _replay(program, jax.tree.leaves(args), saved)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return hoisted if saved else fn


def varying_work(fn: Callable[[Any, Any], Any], fixed: Any, x: Any) -> float:
    """`work_of` the part of ``fn(fixed, x)`` that depends on the array ``x``, and is used."""

    def needed(program: Any, varies: Sequence[bool]) -> float:
        jaxpr, total = opened(program)[0], 0.0
        varying = {var for var, flag in zip(jaxpr.invars, varies, strict=True) if flag}
        used = {var for var in jaxpr.outvars if not isinstance(var, Literal)}

        def flags(equation: JaxprEqn) -> list[bool]:
            return [not isinstance(x, Literal) and x in varying for x in equation.invars]

        for equation in jaxpr.eqns:
            varying.update(equation.outvars if any(flags(equation)) else ())
        for equation in reversed(jaxpr.eqns):
            if any(flags(equation)) and used.intersection(equation.outvars):
                used.update(x for x in equation.invars if not isinstance(x, Literal))
                is_call = equation.primitive is primitives.jit_p
                total += needed(callee(equation), flags(equation)) if is_call else work_in(equation)
        return total

    return needed(jax.make_jaxpr(fn)(fixed, x), [False] * len(jax.tree.leaves(fixed)) + [True])


def _save(program: Any, args: Sequence[Any], least: int) -> tuple[Saved, list[Any]]:
    """Run the equations that do not vary, and keep the outputs of those of some size."""
    saved: Saved = {}

    def step(position: int, equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        if not equation.effects and all(value is not _VARIES for value in inputs):
            outputs = bind(equation, inputs)
            if _size(equation) >= least and equation.primitive.name not in _VIEWS:
                saved[position] = outputs
            return outputs
        if equation.primitive is not primitives.jit_p:
            return [_VARIES] * len(equation.outvars)
        inner, outputs = _save(equation.params["jaxpr"], inputs, least)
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
