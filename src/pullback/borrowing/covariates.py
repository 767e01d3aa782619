"""From a data frame's columns to one design matrix, coded alike in every arm."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pullback.borrowing import inputs

MOST_LEVELS = 50


def read_columns(table: Any) -> dict[str, np.ndarray]:
    """Each column as floats, or as text if it is categorical."""
    if table is None:
        return {}
    if not (isinstance(table, Mapping) or hasattr(table, "columns")):
        raise TypeError(
            "covariates must be a data frame or a dict of columns, such as frame[['age', 'sex']]."
        )
    return {str(name): _read(table[name], name) for name in getattr(table, "columns", table)}


def _read(values: Any, name: object) -> np.ndarray:
    label = f"covariates[{name!r}]"
    items = np.asarray(values, object)
    if items.ndim != 1:
        raise ValueError(f"{label} has shape {items.shape}, but must be one column.")
    is_text = np.array([isinstance(item, str) for item in items], bool)
    if not is_text.any():
        numeric = inputs.numbers(values, label)
        is_categorical = str(getattr(values, "dtype", "")) == "category"
        return np.array([f"{x:.15g}" for x in numeric]) if is_categorical else numeric
    if not is_text.all():
        row = is_text.argmin()
        raise ValueError(
            f"{label}[{row}] is {items[row]!r} in a column of text. Drop or impute missing values."
        )
    return items.astype(str)


def design_matrices(
    arms: Sequence[Mapping[str, np.ndarray]], current: int
) -> tuple[list[str], list[np.ndarray]]:
    """Column names, and a matrix for each arm, centred on the patients of the last ``current``.

    Text becomes an indicator for each level but the first in sorted order.
    """
    if len({frozenset(arm) for arm in arms}) > 1:
        raise ValueError(
            f"Every arm needs the same covariates, but they have {[list(arm) for arm in arms]}."
        )
    coded = [pair for name in arms[0] for pair in _code(name, [arm[name] for arm in arms])]
    names = [name for name, _ in coded]
    if len(set(names)) < len(names):
        raise ValueError(f"The coded covariates {names} repeat a name. Rename a column.")
    ends = np.cumsum([len(next(iter(arm.values()))) for arm in arms])[:-1]
    matrices = np.split(np.column_stack([values for _, values in coded]), ends)
    centre = np.vstack(matrices[-current:]).mean(axis=0)
    return names, [matrix - centre for matrix in matrices]


def _code(name: str, parts: list[np.ndarray]) -> list[tuple[str, np.ndarray]]:
    if len({part.dtype.kind for part in parts}) > 1:
        raise TypeError(f"The covariate {name!r} is text in one arm and a number in another.")
    values = np.concatenate(parts)
    levels = np.unique(values)
    if len(levels) == 1:
        raise ValueError(f"The covariate {name!r} is the same for every patient. Leave it out.")
    if values.dtype.kind == "f":
        return [(name, values)]
    if len(levels) > MOST_LEVELS:
        raise ValueError(
            f"The covariate {name!r} is text with {len(levels)} levels; the limit is "
            f"{MOST_LEVELS}. Convert it to numbers, or merge levels."
        )
    return [(f"{name}_{level}", (values == level) * 1.0) for level in levels[1:]]
