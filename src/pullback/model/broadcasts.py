"""Finding a column (n, 1) that meets a vector (n,) by accident.

They broadcast to n x n, so that a sum over observations becomes one over all pairs. Kernels,
mixtures and networks make such tables on purpose. But they add the axis themselves, or join the
table with another, or do more with it than add it all up.
"""

import enum
from collections.abc import Sequence

from jax.extend.core import JaxprEqn

from pullback.base.arrays import Shape
from pullback.base.jaxprs import ELEMENTWISE, Program, callee, interpret, opened, shape_of

_SCALING = {"add", "sub", "neg", "mul", "div", "convert_element_type"}


class _Holds(enum.Flag):
    """What an array is made from."""

    NOTHING = 0
    COLUMN = enum.auto()
    VECTOR = enum.auto()  # As a row, by broadcasting.
    TABLE = enum.auto()  # Anything else with two axes or more.
    ROW_SUMS = enum.auto()  # Of pairs.
    PAIRS = COLUMN | VECTOR


def require_no_sum_over_pairs(program: Program) -> None:
    inputs = [_given(shape_of(var)) for var in opened(program)[0].invars]
    _follow(program, inputs)


def _follow(program: Program, inputs: Sequence[_Holds]) -> list[_Holds]:
    return interpret(program, inputs, _step, lambda x: _given(getattr(x, "shape", ())))


def _given(shape: Shape) -> _Holds:
    if len(shape) < 2 or set(shape) == {1}:
        return _Holds.NOTHING
    return _Holds.COLUMN if shape[1:] == (1,) else _Holds.TABLE


def _step(_: int, equation: JaxprEqn, inputs: list[_Holds]) -> Sequence[_Holds]:
    if (inner := callee(equation)) is not None:
        return _follow(inner, inputs)
    name, shapes = equation.primitive.name, [shape_of(var) for var in equation.outvars]
    held = _Holds.NOTHING
    for each in inputs:
        held |= each
    before = shape_of(equation.invars[0]) if equation.invars else ()
    if name == "reduce_sum" and (
        held == _Holds.ROW_SUMS or (held == _Holds.PAIRS and before[0] == before[1])
    ):
        if shapes[0]:
            return [_Holds.ROW_SUMS]
        n = before[0]
        raise ValueError(
            f"The model sums over all {n} x {n} pairs of a column of shape ({n}, 1) and a vector "
            f"of shape ({n},), so each observation meets every other one's value. Flatten the "
            "column: y.ravel(), or frame['y'] in place of frame[['y']]. If pairs are meant, add "
            "the axis inside the function: jnp.ravel(y)[:, None]."
        )
    if _Holds.ROW_SUMS in held:
        return [held if name in _SCALING else _given(shape) for shape in shapes]
    if name in ("broadcast_in_dim", "reshape") and len(before) < 2 <= len(shapes[0]):
        is_row = len(shapes[0]) == 2 and equation.params.get("broadcast_dimensions") == (1,)
        return [held if set(before) <= {1} else _Holds.VECTOR if is_row else _Holds.TABLE]
    if (name in ELEMENTWISE or equation.params.get("axes") == ()) and len(shapes[0]) == 2:
        return [held]
    # A column of the user's own making stays one when it is indexed or multiplied.
    is_made = name not in ("dot_general", "slice", "gather", "cumsum", "sort", "rev")
    return [_Holds.TABLE if is_made and len(shape) > 1 else _given(shape) for shape in shapes]
