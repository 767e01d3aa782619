"""A truncated density over its parent's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from pullback.base.precision import working_precision
from pullback.distributions import Truncated
from pullback.plots.canvas import fit_height, panels, peak

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 500
_LEVELS = np.array([0.001, 0.25, 0.5, 0.75, 0.999])
# With less of the parent's mass in the window, a linear axis would flatten the parent.
_LEAST_MASS = 0.02


def truncation(dist: Truncated, *, ax: Axes | None = None) -> Axes:
    """The density of ``parent.truncate(lower, upper)`` over the parent's.

    For a window with under 2% of the parent's mass, it shows the log densities close to it.
    """
    if not isinstance(dist, Truncated):
        raise TypeError(f"truncation takes the result of .truncate(lower, upper), not {dist!r}.")
    if dist.batch_shape:
        raise ValueError(f"dist is a batch of shape {dist.batch_shape}. Pass one distribution.")
    with working_precision():
        lower, upper = map(float, dist.bounds)
        quantiles = np.asarray(dist.quantile(_LEVELS))
        left, right = _bulk(quantiles)
        # Reach a bound that is close to the bulk, but not one that is far beyond it.
        span = right - left
        left, right = (
            lower if left - lower < span else left,
            upper if upper - right < span else right,
        )
        inside = np.append(np.linspace(left, right, _POINTS - 1), quantiles[2])
        log_kept = np.asarray(dist.log_prob(inside))
        log_mass = float(dist.base.log_prob(inside)[-1]) - log_kept[-1]
        is_small = log_mass < math.log(_LEAST_MASS)
        near = [left - span / 2, right + span / 2]
        ends = [
            left,
            right,
            *(near if is_small else _bulk(np.asarray(dist.base.quantile(_LEVELS)))),
        ]
        around = np.linspace(min(ends), max(ends), _POINTS)
        log_parent = np.asarray(dist.base.log_prob(around))
    (ax,) = panels(ax, 1)
    scale = (lambda x: x) if is_small else np.exp
    inside, kept = inside[:-1], scale(log_kept[:-1])
    ax.plot(around, scale(log_parent), color="0.4", label=type(dist.base).__name__)
    ax.plot(inside, kept, color="C0", label=f"truncated to ({lower:g}, {upper:g})")
    share = f"exp({log_mass:.5g})" if log_mass < -600 else f"{math.exp(log_mass):.4g}"
    ax.set(title=f"The window holds {share} of the parent's mass", xlabel="x")
    ax.set_ylabel("log density" if is_small else "density")
    if is_small:
        ax.axvspan(left, right, color="C0", alpha=0.15, linewidth=0)
    else:
        ax.fill_between(inside, kept, color="C0", alpha=0.15, linewidth=0)
        fit_height(ax, peak(np.append(kept, scale(log_parent)), math.exp(log_kept[-1])))
    ax.legend(frameon=False)
    return ax


def _bulk(quantiles: np.ndarray) -> tuple[float, float]:
    first, lower, _, upper, last = quantiles
    return max(first, lower - 5 * (upper - lower)), min(last, upper + 5 * (upper - lower))
