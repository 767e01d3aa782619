"""Finding an index that is out of range, which JAX lets pass in silence."""

import functools
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from pullback.base.jaxprs import LOOPS, USER, Program, author_of, authored, bind, callee, interpret

_OURS = USER, "pullback"
_DELIBERATE = GatherScatterMode.CLIP, GatherScatterMode.FILL_OR_DROP


class IndexCheck:
    """For a program whose first arguments are the leaves of the data.

    A solver from another library, which is known by its loops, may step past the end of its
    buffers on purpose. So its loops are left alone, and elsewhere in it only the user's
    indices count.
    """

    def __init__(self, program: Program, own_packages: Collection[str]) -> None:
        self._own = own_packages
        self._deliberate: list[bool] = []
        can_fail = any(
            author != "pullback" and _is_index(equation)
            for equation, author, _ in authored(program, own_packages)
        )
        self._errors = jax.jit(functools.partial(self._run, program)) if can_fail else None

    def require_in_range(self, packed_data: Any, *rest: Any) -> None:
        """Raise for an index past the end of an array, or warn if that may be meant."""
        if self._errors is None:
            return
        leaves, rest = jax.tree.leaves(packed_data), tuple(jax.tree.leaves(rest))
        if found := sorted(self._bad_indices(*leaves, *rest)):
            is_deliberate, fault = found[0]
            message = (
                f"The model has {fault.strip()} Indices start at 0, so subtract 1 from codes that "
                "start at 1. If you mean to clamp an index, do so with jnp.minimum."
            )
            if not is_deliberate:
                raise IndexError(message)
            warnings.warn(message, stacklevel=2)
            return
        for i, (path, leaf) in enumerate(jax.tree.leaves_with_path(packed_data)):
            if leaf.dtype.kind == "i" and (leaf < 0).any():
                past_the_end = np.where(leaf < 0, 2**30, leaf)
                if any(self._bad_indices(*leaves[:i], past_the_end, *leaves[i + 1 :], *rest)):
                    warnings.warn(
                        f"data{jax.tree_util.keystr(path)} is used as an index and has negative "
                        "values, which count from the end. pandas codes a missing category as -1: "
                        "drop those rows, or give them a code of their own.",
                        stacklevel=2,
                    )

    def _bad_indices(self, *args: Any) -> Iterator[tuple[bool, str]]:
        errors = self._errors(*args) if self._errors else []
        for is_deliberate, error in zip(self._deliberate, errors, strict=True):
            if fault := error.get():
                yield is_deliberate, fault

    def _run(self, program: Program, *args: Any) -> list[checkify.Error]:
        errors, deliberate = [], []

        def step(
            caller: str, in_solver: bool, _: int, equation: JaxprEqn, inputs: list[Any]
        ) -> Sequence[Any]:
            author = author_of(equation, self._own, caller)
            inside = [(equation, author)] + [
                (each, its) for each, its, _ in authored(equation, self._own, author)
            ]
            has_solver = any(
                each.primitive.name in LOOPS and its not in _OURS for each, its in inside
            )
            in_solver |= has_solver and author not in _OURS
            indices = [
                each
                for each, its in inside
                if _is_index(each) and (its == USER if in_solver else its != "pullback")
            ]
            if indices and (inner := callee(equation)) is not None:
                return interpret(inner, inputs, functools.partial(step, author, in_solver))
            if has_solver or not indices:
                return bind(equation, inputs)
            checked = checkify.checkify(lambda: bind(equation, inputs), checkify.index_checks)
            try:
                error, outputs = checked()
            except ValueError, IndexError:  # checkify fails on a vmapped while loop or scatter.
                return bind(equation, inputs)
            errors.append(error)
            deliberate.append(any(map(_is_deliberate, indices)))
            return outputs

        interpret(program, args, functools.partial(step, USER, False))
        self._deliberate = deliberate
        return errors


def _is_index(equation: JaxprEqn) -> bool:
    return equation.primitive.name.startswith(("gather", "scatter", "dynamic_"))


def _is_deliberate(equation: JaxprEqn) -> bool:
    # Dropping is the default of a scatter, so it says nothing there.
    return equation.primitive.name == "gather" and equation.params["mode"] in _DELIBERATE
