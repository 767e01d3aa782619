"""How well chains mixed in a warm-up window."""

from __future__ import annotations

import numpy as np

from pullback.results.diagnostics import ess, r_hat, split
from pullback.sampling.chains import Window

_MOST_CHAINS = 32


def _series(window: Window) -> np.ndarray:
    """Each axis and the log density, shaped (series, chain, draw)."""
    log_density = window.report.log_density[:, :_MOST_CHAINS, None]
    return np.concatenate([window.z[:, :_MOST_CHAINS], log_density], axis=-1).T


def have_settled(window: Window) -> bool:
    """Whether chains agree with each other, and with themselves over time, as far as it shows."""
    return not (r_hat(split(_series(window))) > 1.3).any()


def _moments(window: Window) -> np.ndarray:
    """Each axis and its distance from the middle, shaped (series, chain, draw)."""
    z = window.z[:, :_MOST_CHAINS]
    # Centring each chain on its own mean keeps separate modes from passing for slow mixing.
    z = z - z.mean(axis=0)
    return np.concatenate([z, np.abs(z)], axis=-1).T


def _slowest(series: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The series that move least in one draw, and one minus each lag-1 autocorrelation."""
    jumps = np.mean(np.diff(series) ** 2, axis=(1, 2)) / (2 * series.var(axis=2).mean(axis=1))
    return np.argsort(jumps)[:count], jumps


def rough_autocorrelation_time(window: Window) -> float:
    """Draws per effective draw along the slowest axis, from one lag: enough for a short window.

    Among many axes one always looks slow by chance, so each half of the window measures the one
    that the other half picks.
    """
    halves = np.array_split(_moments(window), 2, axis=-1)
    (first, early), (second, late) = (_slowest(half, 1) for half in halves)
    return float(4 / (early[second[0]] + late[first[0]]) - 1)


def autocorrelation_time(window: Window) -> float:
    """Draws per effective draw, averaged over the slowest few axes, from all lags."""
    series = _moments(window)
    chosen = series[_slowest(series, 8)[0]]
    return float(np.sort(chosen[0].size / ess(split(chosen)))[-2:].mean())
