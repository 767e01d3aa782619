"""Finding the cell that turned a column of numbers into text, and saying where it is."""

import collections
import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from pullback.base.arrays import element_name

NUMBER_TYPES = (Real, Decimal, np.bool_)
_NUMERAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
# With a decimal comma, thousands separators or a typeset minus, which only the user can interpret.
_FORMATTED = re.compile(r"\s*[-+\u2212]?,?\d+([.,'\u2019\s]\d+)*(e[-+]?\d+)?\s*", re.IGNORECASE)


def place(rows: Any, position: int) -> str:
    """A row, by its label in the pandas index ``rows``, or by position if that is None."""
    if rows is None:
        return f"index {position}"
    label = f"index {rows[position : position + 1].tolist()[0]!r}"
    return label if rows.is_unique else f"{label} (position {position})"


def cell_name(label: str, rows: Any, position: int) -> str:
    return f"{label}[{position}]" if rows is None else f"{label} at {place(rows, position)}"


def is_numeral(cell: Any) -> bool:
    """Whether this is a number, or text that has only one reading as a number."""
    if isinstance(cell, str):
        return bool(_NUMERAL.fullmatch(cell))
    return isinstance(cell, NUMBER_TYPES)


def looks_numeric(cell: Any) -> bool:
    return is_numeral(cell) or (isinstance(cell, str) and bool(_FORMATTED.fullmatch(cell)))


def are_mostly_numbers(counts: Mapping[Any, int]) -> bool:
    """By row or by distinct value, since most rows of an assay may say ``<0.1``."""
    numeric = [count for cell, count in counts.items() if looks_numeric(cell)]
    return 2 * len(numeric) >= len(counts) or 2 * sum(numeric) >= sum(counts.values())


def diagnose(counts: Mapping[Any, int]) -> tuple[Any, str]:
    """The cell to blame in a column that is mostly numbers, and what to do about it."""
    if strays := [cell for cell in counts if not looks_numeric(cell)]:
        total = sum(counts[cell] for cell in strays)
        return strays[0], (
            f"That is not a number, in a column of numbers ({total} of {sum(counts.values())} "
            "cells are not). Correct it, or drop the row and convert the rest with pd.to_numeric."
        )
    for cell in counts:
        if not is_numeral(cell):
            return cell, (
                "Correct it, or if the column is written that way, give pd.read_csv its decimal= "
                "or thousands=."
            )
    return next(cell for cell in counts if isinstance(cell, str)), (
        "Convert numbers that are held as text with pd.to_numeric."
    )


def not_numbers(cells: np.ndarray, present: np.ndarray, label: str, rows: Any, advice: str) -> str:
    """Why an array of objects is refused. Cells that are not ``present`` are ignored.

    ``advice`` is for a column of labels.
    """
    # Anything else may be unhashable, or equal to a number.
    keys = [x if isinstance(x, (str, *NUMBER_TYPES)) else _Shown(x) for x in cells[present]]
    counts = collections.Counter(keys)
    if are_mostly_numbers(counts):
        cell, cure = diagnose(counts)
        if all(map(is_numeral, counts)):
            cure += f" {advice}"
    else:
        cell = min((x for x in counts if not is_numeral(x)), key=counts.__getitem__)
        cure = f"Give numbers only. {advice}"
    index = np.argwhere(present)[keys.index(cell)].tolist()
    where = place(rows, index[0]) if cells.ndim == 1 else element_name("", index)
    what = "values that are not numbers" if isinstance(cell, _Shown) else "text"
    shown = cell if isinstance(cell, _Shown) else repr(str(cell))
    return f"{label} holds {what}: {shown}{f' at {where}' * bool(where)}. {cure}"


class _Shown(str):
    """The repr of a cell that is neither text nor a number."""

    def __new__(cls, cell: Any) -> _Shown:
        return super().__new__(cls, repr(cell))
