"""From a data frame's columns to one design matrix, coded alike in every arm."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pullback.base import columns
from pullback.borrowing import inputs
from pullback.borrowing.factors import (
    Factor,
    read_factor,
    require_clean_levels,
    require_shared_levels,
)

MAX_LEVELS = 50
MISSING_CURE = "Drop those rows, or impute them."

type Covariate = np.ndarray | Factor


def read_covariates(table: Any, **outcomes: Any) -> dict[str, Covariate]:
    """Each column as floats or a factor. Their rows must be in the order of the outcomes'."""
    if table is not None and not columns.is_table(table):
        raise TypeError(
            "covariates must be a data frame or a dict of columns, such as frame[['age', 'sex']]."
        )
    given = {} if table is None else columns.entries(table, "covariates")
    labels = {name: columns.entry_name("covariates", name) for name in given}
    every = outcomes | {labels[name]: x for name, x in given.items()}
    columns.require_same_order({label: columns.rows_of(x) for label, x in every.items()})
    return {str(name): read_covariate(x, labels[name]) for name, x in given.items()}


def read_covariate(values: Any, label: str) -> Covariate:
    if isinstance(values, Factor):
        return values
    # NumPy would turn the numbers in a list into text, if any text were among them.
    items = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if items.ndim != 1:
        raise ValueError(f"{label} has shape {items.shape}, but must be one column.")
    rows, declared = columns.rows_of(values), columns.is_categorical(values)
    columns.require_complete(columns.is_missing(items), label, rows, MISSING_CURE)
    has_text = items.dtype.kind in "OUT" and any(issubclass(k, str) for k in set(map(type, items)))
    if has_text or declared:
        return read_factor(items, label, rows, declared)
    return inputs.numbers(values, label)


def design_matrices(
    arms: Sequence[Mapping[str, Covariate]], current: int
) -> tuple[list[str], list[np.ndarray]]:
    """Column names, and a matrix for each arm, centred on the patients of the last ``current``.

    Text becomes an indicator for each level but the first in sorted order.
    """
    if len({frozenset(arm) for arm in arms}) > 1:
        raise ValueError(
            f"Every arm needs the same covariates, but they have {[list(arm) for arm in arms]}."
        )
    owners = [f"historical[{i}]" for i in range(len(arms) - current)] + ["control", "treatment"]
    by_arm = dict(zip(owners, arms, strict=False))
    coded = [pair for name in arms[0] for pair in _code(name, by_arm)]
    names = [name for name, _ in coded]
    if len(set(names)) < len(names):
        raise ValueError(f"The coded covariates {names} repeat a name. Rename a column.")
    ends = np.cumsum([len(next(iter(arm.values()))) for arm in arms])[:-1]
    matrices = np.split(np.column_stack([values for _, values in coded]), ends)
    centre = np.vstack(matrices[-current:]).mean(axis=0)
    return names, [matrix - centre for matrix in matrices]


def _code(name: str, arms: Mapping[str, Mapping[str, Covariate]]) -> list[tuple[str, np.ndarray]]:
    by_arm = {owner: arm[name] for owner, arm in arms.items()}
    factors = [
        dataclasses.replace(x, label=f"{arm}.covariates[{name!r}]")
        for arm, x in by_arm.items()
        if isinstance(x, Factor)
    ]
    if not factors:
        values = np.concatenate([np.asarray(x) for x in by_arm.values()])
        coded = [(name, values)] if np.ptp(values) else []
    else:
        if len(factors) < len(by_arm):
            raise TypeError(
                f"{factors[0].cell(next(iter(factors[0].counts)))}, so it is text in one arm and "
                "a number in another. Give it the same type in all."
            )
        levels = require_clean_levels(factors)
        if len(levels) > MAX_LEVELS:
            raise ValueError(
                f"The covariate {name!r} is text with {len(levels)} levels; the limit is "
                f"{MAX_LEVELS}. Convert it to numbers, or merge levels."
            )
        require_shared_levels(factors)
        coded = [
            (f"{name}_{level}", np.concatenate([x.indicator(level) for x in factors]) * 1.0)
            for level in sorted(levels)[1:]
        ]
    if not coded:
        raise ValueError(f"The covariate {name!r} is the same for every patient. Leave it out.")
    return coded
