"""Numbers that a user gives, checked, with errors that name them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback.base import cells, columns


class Rule(NamedTuple):
    holds: Callable[[np.ndarray], np.ndarray]
    description: str


FINITE = Rule(np.isfinite, "a finite number")
POSITIVE = Rule(lambda x: x > 0, "positive and finite")
NON_NEGATIVE = Rule(lambda x: x >= 0, "finite and not negative")
COUNT = Rule(lambda x: (x >= 0) & (x == np.floor(x)), "a whole number, 0 or more")
SIZE = Rule(lambda x: (x >= 1) & (x == np.floor(x)), "a whole number, 1 or more")
INDICATOR = Rule(lambda x: (x == 0) | (x == 1), "0 or 1")
PROPORTION = Rule(lambda x: (x >= 0) & (x <= 1), "between 0 and 1")
PROBABILITY = Rule(lambda x: (x > 0) & (x < 1), "strictly between 0 and 1")


def numbers(value: Any, label: str, rule: Rule = FINITE) -> np.ndarray:
    """A float64 copy of a number or a vector."""
    rows, name = columns.rows_of(value), getattr(value, "name", None)
    if isinstance(name, str) and repr(name) not in label:
        label = f"{label} (column {name!r})"
    array = np.array(columns.read_quantity(value, label))
    if array.ndim > 1:
        raise ValueError(f"{label} has shape {array.shape}, but must be a number or one column.")
    broken = ~(np.isfinite(array) & rule.holds(array))
    if broken.any():
        where = cells.cell_name(label, rows, int(broken.argmax())) if array.ndim else label
        found = array[broken][0]
        seen = "missing" if np.isnan(found) else f"{found:g}"
        raise ValueError(f"{where} is {seen}, but must be {rule.description}.")
    return array


def number(value: Any, label: str, rule: Rule = FINITE) -> float:
    array = numbers(value, label, rule)
    if array.ndim:
        raise ValueError(f"{label} has {array.size} values, but must be one number.")
    return float(array)


def column(value: Any, label: str, rule: Rule = FINITE) -> np.ndarray:
    array = np.atleast_1d(numbers(value, label, rule))
    if not array.size:
        raise ValueError(f"{label} is empty, but needs at least one value.")
    return array
