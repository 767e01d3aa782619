"""The table of posterior summaries."""

from __future__ import annotations

import functools
import html
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pullback.base.extras import require
from pullback.results.diagnostics import MIN_DRAWS, Diagnostics, ess, split
from pullback.results.elements import Elements

if TYPE_CHECKING:
    import pandas

_MOST_ROWS = 60


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Mapping[str, dict[str, float]]):
    """One row for each scalar element: ``summary["beta[0]"]["mean"]``.

    ``columns`` holds the same numbers as arrays, in the order of ``labels``.
    """

    labels: Sequence[str]
    columns: Mapping[str, np.ndarray]
    notes: Sequence[str] = ()

    def __getitem__(self, label: str) -> dict[str, float]:
        return {name: float(column[self._rows[label]]) for name, column in self.columns.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def to_pandas(self) -> pandas.DataFrame:
        """The table, unrounded. ``attrs["problems"]`` holds the fit's problems."""
        frame = require("pandas", "pandas").DataFrame(dict(self.columns), list(self.labels))
        frame.attrs["problems"] = list(self.notes)
        return frame

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)])
            for label, *cells in rows
        ]
        return "\n".join(lines + self._footnotes())

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            label, *values = map(html.escape, cells)
            return f"<tr><th>{label}</th>{''.join(f'<{tag}>{v}</{tag}>' for v in values)}</tr>"

        header, *rows = self._cells()
        body = "".join(row(cells, "td") for cells in rows)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._footnotes())
        return f"<table><thead>{row(header, 'th')}</thead><tbody>{body}</tbody></table>{notes}"

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return {label: row for row, label in enumerate(self.labels)}

    def _cells(self) -> list[list[str]]:
        rows = [["", *self.columns]]
        for label in self.labels[:_MOST_ROWS]:
            values = self[label]
            rows.append([label, *(_format(name, x, values) for name, x in values.items())])
        return rows

    def _footnotes(self) -> list[str]:
        hidden = len(self) - _MOST_ROWS
        more = f"... and {hidden} more rows. Pass names to summary(), or read .columns."
        return [more] * (hidden > 0) + [f"Problem: {note}" for note in self.notes]


def summarise(elements: Elements, quantiles: Sequence[float]) -> dict[str, np.ndarray]:
    """The columns that describe the posterior, and their Monte Carlo standard errors."""

    def describe(x: np.ndarray) -> np.ndarray:
        flat = x.reshape(len(x), -1)
        mean = flat.mean(axis=1)
        squares = (x - mean[:, None, None]) ** 2
        variance = squares.mean(axis=(1, 2))
        sd = np.sqrt(np.divide(variance, 1 - 1 / flat.shape[1]))
        errors = np.full((2, len(x)), np.nan)
        if x.shape[-1] >= MIN_DRAWS:
            errors[0] = sd / np.sqrt(ess(split(x)))
            errors[1] = np.sqrt(squares.var(axis=(1, 2)) / ess(split(squares)) / (4 * variance))
        return np.vstack([mean, sd, np.quantile(flat, quantiles, axis=1), errors])

    names = ["mean", "sd", *(f"{100 * q:g}%" for q in quantiles), "mcse_mean", "mcse_sd"]
    return dict(zip(names, elements.map(describe), strict=True))


def diagnostic_columns(diagnostics: Diagnostics) -> dict[str, np.ndarray]:
    nested = [] if np.isnan(diagnostics.r_hat_nested).all() else ["r_hat_nested"]
    return {name: getattr(diagnostics, name) for name in ["ess_bulk", "ess_tail", "r_hat", *nested]}


def _format(column: str, value: float, row: Mapping[str, float]) -> str:
    if math.isnan(value):
        return "-"
    if column.startswith("ess"):
        return f"{value:.0f}"
    if column.startswith("r_hat"):
        return f"{value:.3f}"
    # Show each value down to the third digit of its sd, whatever its own size.
    if not (0 < row["sd"] < math.inf and math.isfinite(value)):
        return f"{value:.4g}"
    place = math.floor(math.log10(row["sd"])) - 2
    if -8 <= place <= 4:
        return f"{value:z.{max(0, -place)}f}"
    digits = math.floor(math.log10(abs(value))) - place if value else 0
    return f"{value:.{min(max(digits, 0), 15)}e}"
