"""What the plots share."""

from typing import Any

import numpy as np

from pullback.base.extras import require

STYLES: dict[str, dict[str, Any]] = {
    "commensurate": {"color": "#0072b2", "linestyle": "-"},
    "no borrowing": {"color": "#555555", "linestyle": "--"},
    "pooled": {"color": "#d55e00", "linestyle": "-."},
}
GUIDE: dict[str, Any] = {"color": "black", "linewidth": 0.7, "linestyle": ":"}


def panels(given: Any, count: int, height: float = 3.6) -> list[Any]:
    """The user's axes, or ``count`` in a new figure."""
    if given is not None:
        if np.size(given) < count:
            raise ValueError(f"This plot needs {count} axes, but was given {np.size(given)}.")
        return list(np.ravel(given))[:count]
    columns = min(count, 2) if count % 2 == 0 else count
    rows = count // columns
    _, axes = require("matplotlib.pyplot", "plot").subplots(
        rows, columns, figsize=(4.8 * columns, height * rows), layout="constrained", squeeze=False
    )
    return list(axes.ravel())


def curve(ax: Any, x: Any, y: Any, band: Any, analysis: str = "commensurate") -> None:
    """``band`` holds the lower and upper edges of a shaded region."""
    ax.plot(x, y, label=analysis, **STYLES[analysis])
    ax.fill_between(x, *band, color=STYLES[analysis]["color"], alpha=0.15, linewidth=0)


def two_errors(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.array([values - 2 * errors, values + 2 * errors])


def mark_flagged(ax: Any, x: np.ndarray, y: np.ndarray, flagged: np.ndarray) -> None:
    if flagged.any():
        ax.plot(x[flagged], y[flagged], "x", color="crimson", label="failed diagnostics")
