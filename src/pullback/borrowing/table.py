"""Results as a table that prints, renders in a notebook, and converts to pandas."""

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pullback.base.extras import require

ERROR = "_mcse"


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """``table["name"]`` is a column, and ``table["name_mcse"]`` its Monte Carlo standard error."""

    columns: Mapping[str, Any]
    notes: Sequence[str] = ()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.columns:
            raise KeyError(f"There is no column {name!r}. The columns are {list(self.columns)}.")
        return np.asarray(self.columns[name])

    def to_pandas(self) -> Any:
        """The columns, unrounded. ``attrs["notes"]`` holds the notes."""
        frame = require("pandas", "pandas").DataFrame(dict(self.columns))
        frame.attrs["notes"] = list(self.notes)
        return frame

    def __repr__(self) -> str:
        columns = self._cells()
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        return "\n".join([*map("  ".join, zip(*padded, strict=True)), *self.notes])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        header, *rows = zip(*self._cells(), strict=True)
        body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
        table = (
            f"<table><thead><tr>{tagged('th', header)}</tr></thead><tbody>{body}</tbody></table>"
        )
        return table + tagged("p", self.notes)

    def _cells(self) -> list[list[str]]:
        return [
            [name, *map(_cell, self[name], self.columns.get(name + ERROR, zeros), strict=True)]
            for name, x in self.columns.items()
            if not name.endswith(ERROR)
            for zeros in [np.zeros(len(x))]
        ]


def stacked(blocks: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Blocks of rows, one under another. A single value stands for a block's whole column."""
    filled = [np.broadcast_arrays(*map(np.atleast_1d, block.values())) for block in blocks]
    return dict(zip(blocks[0], map(np.concatenate, zip(*filled, strict=True)), strict=True))


def _cell(value: Any, error: float) -> str:
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "-"
    if not 0 < error < math.inf:
        return f"{value:z.4g}"
    decimals = 1 - math.floor(math.log10(3 * error))
    if not (-4 <= decimals <= 8 and abs(value) < 1e9):
        return f"{value:.4g} ± {error:.1g}"
    return f"{value:z.{max(decimals, 0)}f} ± {error:.{max(decimals, 0)}f}"
