"""Bounds that may be infinite, element by element, or not known until run time."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers, is_known, readable, require, tree_where

# Whether the (lower, upper) bound is finite. Each case has its own formula.
type Case = tuple[bool, bool]
UNBOUNDED: Case = (False, False)
ABOVE: Case = (True, False)
BELOW: Case = (False, True)
BETWEEN: Case = (True, True)


def require_increasing(owner: str, lower: Numbers, upper: Numbers) -> None:
    if is_known(lower, upper):
        pairs = np.stack(np.broadcast_arrays(lower, upper), axis=-1)
        holds = readable(lower) < readable(upper)
        require(holds, f"{owner}: (lower, upper)", pairs, "increasing: lower < upper")


def possible_cases(lower: Numbers, upper: Numbers) -> tuple[Case, ...]:
    """The cases that these bounds can present, so that the others are never compiled."""

    def could_be(bound: Numbers, finite: bool) -> Any:
        return np.isfinite(np.asarray(bound)) == finite if is_known(bound) else True

    cases = (UNBOUNDED, ABOVE, BELOW, BETWEEN)
    found = [c for c in cases if np.any(could_be(lower, c[0]) & could_be(upper, c[1]))]
    return tuple(found) or (UNBOUNDED,)


def by_case[Result](
    formulas: Mapping[Case, Callable[[Array, Array, Array], Result]],
    cases: tuple[Case, ...],
    point: Array,
    lower: Array,
    upper: Array,
) -> Result:
    """Apply to each element the ``formula(point, lower, upper)`` for its case."""
    if len(cases) == 1:
        return formulas[cases[0]](point, lower, upper)

    def apply(case: Case, otherwise: Result) -> Result:
        applies = ((lower != -jnp.inf) == case[0]) & ((upper != jnp.inf) == case[1])
        # A formula sees harmless values where it does not apply: 0 * inf would spoil gradients.
        result = formulas[case](
            jnp.where(applies, point, 0.5),
            jnp.where(applies, lower, 0.0),
            jnp.where(applies, upper, 1.0),
        )
        if otherwise is None:
            return result
        return tree_where(applies, result, otherwise)

    selected: Any = None
    for case in cases:
        selected = apply(case, selected)
    return selected
