"""The ranks behind a calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from pullback.base.arrays import element_name
from pullback.checks import Calibration
from pullback.plots.canvas import literal, panels
from pullback.results.elements import chosen_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 12
_OUTSIDE_BAND = 0.01


def ranks(
    calibration: Calibration, names: str | Sequence[str] | None = None, *, axes: Any = None
) -> list[Axes]:
    """A histogram of each name's ranks. All bars of a right model stay in the band 99% of the time.

    A slope shows a bias, a U a posterior that is too narrow, and a hump one that is too wide. An
    array is shown by its least uniform element, and the band allows for that choice.

    Args:
        calibration: The result of `calibrate`.
        names: By default all, or the 12 that are least uniform.
        axes: One for each name.
    """
    if not isinstance(calibration, Calibration):
        raise TypeError(f"ranks takes the result of pb.calibrate, not {calibration!r}.")
    p_values = {name: np.asarray(p) for name, p in calibration.p_values.items() if np.size(p)}
    chosen = chosen_names(names, p_values)
    if names is None and len(chosen) > _MOST_PANELS:
        chosen = sorted(chosen, key=lambda name: p_values[name].min())[:_MOST_PANELS]
    drawn = panels(axes, len(chosen), (3.2, 2.6))
    for ax, name in zip(drawn, chosen, strict=True):
        p = p_values[name]
        index = [int(i) for i in np.unravel_index(p.argmin(), p.shape)]
        values = calibration.ranks[name].reshape(-1, p.size)[:, p.argmin()]
        _histogram(ax, values, calibration.max_rank, p.size)
        among = f", least of {p.size}" if p.size > 1 else ""
        title = f"{literal(element_name(name, index))}\np = {p.min():.2g}{among}"
        ax.set_title(title, fontsize="medium")
    return drawn


def _histogram(ax: Axes, values: np.ndarray, max_rank: int, elements: int) -> None:
    count = len(values)
    bins = 20 if count >= 400 else 10 if count >= 100 else 5
    edges = np.linspace(0, max_rank + 1, bins + 1)
    tail = _OUTSIDE_BAND / (2 * bins * elements)
    band = np.searchsorted(special.bdtr(np.arange(count + 1), count, 1 / bins), [tail, 1 - tail])
    ax.axhspan(*band, color="0.88", linewidth=0)
    ax.stairs(np.histogram(values, edges)[0], edges, fill=True, color="C0", alpha=0.7)
    ax.axhline(count / bins, color="0.3", linewidth=1)
    ax.set(xlabel="rank of the true value", ylabel="simulations", xlim=(0, max_rank + 1))
    ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
