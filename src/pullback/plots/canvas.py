"""What the pictures share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback.base.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLUMNS = 4


def panels(given: Any, count: int, size: tuple[float, float] = (6.4, 4.0)) -> list[Axes]:
    """The user's axes, or ``count`` in a new figure, each of ``size`` inches."""
    if given is not None:
        axes = list(np.ravel(given))
        if len(axes) < count:
            raise ValueError(f"This picture needs {count} axes, but was given {len(axes)}.")
        return axes[:count]
    rows = math.ceil(count / _MOST_COLUMNS)
    columns = math.ceil(count / rows)
    figure = require("matplotlib.pyplot", "plot").figure(
        figsize=(size[0] * columns, size[1] * rows), layout="constrained"
    )
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def literal(text: str) -> str:
    """A user's text, which matplotlib would read as mathematics between dollar signs."""
    return text.replace("$", r"\$")


def fit_height(ax: Axes, height: float) -> None:
    """Start at 0, and leave room above ``height`` for a legend."""
    ax.set_ylim(0, 1.3 * height)


def peak(density: np.ndarray, typical: float) -> float:
    """The height worth showing: a density may rise without bound towards a boundary."""
    return min(float(density[np.isfinite(density)].max()), 8 * typical)
