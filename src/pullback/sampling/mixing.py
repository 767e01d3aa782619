"""How well chains mixed in a warm-up window."""

from __future__ import annotations

import numpy as np

from pullback.results.diagnostics import r_hat, split
from pullback.sampling.chains import Window

_MOST_CHAINS = 32


def _series(window: Window) -> np.ndarray:
    """Each axis and the log density, shaped (series, chain, draw)."""
    log_density = window.report.log_density[:, :_MOST_CHAINS, None]
    return np.concatenate([window.z[:, :_MOST_CHAINS], log_density], axis=-1).T


def have_settled(window: Window) -> bool:
    """Whether chains agree with each other, and with themselves over time, as far as it shows."""
    return not (r_hat(split(_series(window))) > 1.3).any()


def autocorrelation_time(window: Window) -> float:
    """Draws per effective draw along the slowest axis, were each an AR(1) series.

    The slowest is picked on half of the window and measured on the other half. Among many axes,
    one always looks slow by chance.
    """
    z = window.z[:, :_MOST_CHAINS]
    # Centring each chain on its own mean keeps separate modes from passing for slow mixing.
    z = z - z.mean(axis=0)
    series = np.concatenate([z, np.abs(z)], axis=-1)
    jumps = np.diff(series, axis=0) ** 2 / (2 * series.var(axis=0).mean(axis=0))
    early, late = (half.mean(axis=(0, 1)) for half in np.array_split(jumps, 2))
    if np.isnan(early).all():
        return np.inf
    decorrelation = (early[np.nanargmin(late)] + late[np.nanargmin(early)]) / 2
    return float(2 / decorrelation - 1)
