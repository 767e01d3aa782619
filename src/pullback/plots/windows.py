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
        at_median = np.full(_POINTS, quantiles[2])  # One shape, so one compilation.
        log_typical = float(dist.log_prob(at_median)[0])
        log_mass = float(dist.base.log_prob(at_median)[0]) - log_typical
        is_small = log_mass < math.log(_LEAST_MASS)
        left, right = _bulk(quantiles)
        margin = (right - left) / 2
        context = [left - margin, right + margin]
        if not is_small:
            context = [left, right, *_bulk(np.asarray(dist.base.quantile(_LEVELS)))]
        around = np.linspace(min(context), max(context), _POINTS)
        inside = np.linspace(max(lower, around[0]), min(upper, around[-1]), _POINTS)
        log_parent = np.asarray(dist.base.log_prob(around))
        log_kept = np.asarray(dist.log_prob(inside))
    (ax,) = panels(ax, 1)
    scale = np.asarray if is_small else np.exp
    kept = scale(log_kept)
    ax.plot(around, scale(log_parent), color="0.4", label=type(dist.base).__name__)
    ax.plot(inside, kept, color="C0", label=f"truncated to ({lower:g}, {upper:g})")
    share = f"exp({log_mass:.5g})" if log_mass < -600 else f"{math.exp(log_mass):.4g}"
    ax.set(title=f"Mass in the window: {share}", xlabel="x")
    ax.locator_params("x", nbins=5)
    ax.set_ylabel("log density" if is_small else "density")
    if is_small:
        ax.axvspan(inside[0], inside[-1], color="C0", alpha=0.15, linewidth=0)
    else:
        ax.fill_between(inside, kept, color="C0", alpha=0.15, linewidth=0)
        fit_height(ax, peak(np.append(kept, scale(log_parent)), math.exp(log_typical)))
    ax.legend(frameon=False)
    return ax


def _bulk(quantiles: np.ndarray) -> tuple[float, float]:
    first, lower, _, upper, last = quantiles
    return max(first, lower - 5 * (upper - lower)), min(last, upper + 5 * (upper - lower))
