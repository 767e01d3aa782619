"""How far a posterior may have been moved by rounding that happened before the model saw its data.

Let ``e`` be the error in one input, and ``g`` the slope of the log density in that input. To first
order, ``e`` moves any posterior mean by at most ``e * sd(g)`` of its own sd. Independent errors add
in squares, and each is uniform over one rounding step.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from pullback.base.columns import arrived_as
from pullback.base.jaxprs import bind, interpret
from pullback.base.rounding import is_narrow
from pullback.model.cache import per_signature
from pullback.model.data import entries
from pullback.model.model import Model

CLOSED_OVER = "An array that the model's functions or priors hold"


def relative_and_absolute_step(model: Model) -> tuple[float, float]:
    """The coarsest rounding among the inputs that came in float32 or less. Else zeros."""
    inputs = *jax.tree.leaves(model), *model.identity.constants
    narrow = [x for x in inputs if is_narrow(arrived_as(x)) and x.size]
    relative = max((float(jnp.finfo(arrived_as(x)).eps) for x in narrow), default=0.0)
    return relative, max((_steps(x).max() for x in narrow), default=0.0)


def shifts(model: Model, points: np.ndarray) -> dict[str, float]:
    """In posterior sds, for each such input. ``points`` are draws of ``u``."""
    slopes, leaves = _slopes(model), jax.tree.leaves(model)
    labels = [f"data{path}" for path in entries(model.packed_data)]
    inputs = list(
        zip([*labels, *[CLOSED_OVER] * len(slopes.held)], [*leaves, *slopes.held], strict=True)
    )
    try:
        first = slopes(leaves, points[0])
    except ValueError, NotImplementedError, TypeError:  # It has no derivative in its data.
        return {}
    sums = [np.zeros((2, *x.shape)) for x in first]
    found = dict.fromkeys((label for label, x in inputs if is_narrow(arrived_as(x))), 0.0)
    with np.errstate(all="ignore"):
        for u in points[1:]:
            for total, here, there in zip(sums, slopes(leaves, u), first, strict=True):
                total += [here - there, (here - there) ** 2]
        for (label, x), total in zip(inputs, sums, strict=True):
            if label in found:
                variance = total[1] / len(points) - (total[0] / len(points)) ** 2
                found[label] += np.nansum(variance * _steps(x) ** 2 / 12)
    return {label: max(square, 0) ** 0.5 for label, square in found.items()}


def _steps(x: Any) -> np.ndarray:
    values = np.asarray(x).astype(np.float64)
    steps = np.ldexp(float(jnp.finfo(arrived_as(x)).eps), np.frexp(values)[1] - 1)
    return np.where(np.isfinite(values) & (values != 0), steps, 0)


class _Slopes:
    """Of the log density, in each leaf of the data and then in each narrow constant."""

    def __init__(self, model: Model) -> None:
        trace = jax.make_jaxpr(lambda model, u: model.evaluate(u).log_density())
        self._program = trace(model, np.zeros(model.dimension))
        self.held: list[np.ndarray] = []
        self._gradient = jax.jit(jax.grad(self._density, (0, 1), allow_int=True))
        jax.eval_shape(
            lambda leaves, u: self._density(leaves, None, u),
            jax.tree.leaves(model),
            np.zeros(model.dimension),
        )

    def __call__(self, leaves: list[np.ndarray], u: np.ndarray) -> list[np.ndarray]:
        slopes = jax.tree.leaves(self._gradient(leaves, self.held, u))
        return [
            np.zeros(x.shape) if x.dtype == jax.dtypes.float0 else np.asarray(x, np.float64)
            for x in slopes
        ]

    def _density(self, leaves: list[Array], held: list[Array] | None, u: Array) -> Array:
        """With ``held`` in place of the narrow constants. If it is None, they are collected."""
        replacements = iter(held or ())

        def constant(x: Any) -> Any:
            if not is_narrow(getattr(x, "dtype", None)):
                return x
            if held is None:
                self.held.append(np.array(x))
            return next(replacements, x)

        def step(_: int, equation: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
            is_call = equation.primitive.name == "jit"
            return run(equation.params["jaxpr"], inputs) if is_call else bind(equation, inputs)

        run: functools.partial[list[Any]] = functools.partial(
            interpret, step=step, constant=constant
        )
        return run(self._program, [*leaves, u])[0]


_slopes = per_signature(_Slopes)
