"""pandas columns as arrays of numbers, or an error that names the column."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_DTYPES = {
    "boolean": np.bool_,
    "integer": None,  # NumPy finds a type that holds them.
    "floating": np.float64,
    "mixed-integer-float": np.float64,
    "decimal": np.float64,
    "empty": np.float64,
}
_TIME_CURE = 'Give a number of some unit, such as (column - start) / pd.Timedelta("1D").'
_REFUSALS = {
    "string": "text. Code it as integers with pd.factorize(column)[0], or leave it out.",
    "categorical": (
        "categories, which may stand for their codes or their values. Pass column.cat.codes for "
        "an index from 0, or column.astype(float)."
    ),
    **dict.fromkeys(("date", "datetime", "datetime64", "period"), f"dates. {_TIME_CURE}"),
    **dict.fromkeys(("timedelta", "timedelta64"), f"durations. {_TIME_CURE}"),
}


def is_pandas(value: Any) -> bool:
    return _is_a(value, "Series", "DataFrame", "Index", "api.extensions.ExtensionArray")


def as_array(value: Any, path: str) -> np.ndarray:
    """A column, an index or a pandas array as a vector, and a frame as a matrix."""
    pd = sys.modules["pandas"]
    if isinstance(value, pd.DataFrame):
        return np.column_stack([as_array(x, f"{path}[{key!r}]") for key, x in value.items()])
    column = pd.Series(value)
    kind = pd.api.types.infer_dtype(column)
    if kind not in _DTYPES:
        reason = _REFUSALS.get(kind, f"text or other values that are not numbers ({kind}).")
        raise TypeError(f"{path} holds {reason}")
    missing = column.index[column.isna()]
    if len(missing):
        raise ValueError(
            f"{path} has missing values (NaN or NA) in {len(missing)} of {len(column)} rows, the "
            f"first at index {missing[:1].tolist()[0]!r}. Drop those rows, or fill them with any "
            "number and pass a mask that leaves them out."
        )
    return np.asarray(column.infer_objects(), _DTYPES[kind])


def require_same_order(entries: Mapping[str, Any]) -> None:
    """pandas pairs rows by label and a model by position, so the two must agree."""
    indexes = {path: x.index for path, x in entries.items() if _is_a(x, "Series", "DataFrame")}
    distinct: dict[str, Any] = {}
    for path, index in indexes.items():
        if not any(index.equals(other) for other in distinct.values()):
            distinct[path] = index
    for (first, a), (second, b) in itertools.combinations(distinct.items(), 2):
        if len(a) == len(b) and set(a) == set(b):
            raise ValueError(
                f"{first} and {second} have the same rows in different orders, and a model pairs "
                "rows by position. Sort both with .sort_index(), or pass .to_numpy() if the "
                "orders are meant."
            )


def _is_a(value: Any, *classes: str) -> bool:
    # No value is pandas' unless the user has imported it.
    pd = sys.modules.get("pandas")
    return pd is not None and isinstance(value, operator.attrgetter(*classes)(pd))
