"""How well the chains of one data set mixed in a warm-up window, shaped (chain, draw)."""

from __future__ import annotations

import numpy as np

from pullback.results.diagnostics import ess, r_hat, split
from pullback.sampling.programs import Draws

_MOST_CHAINS = 32


def have_settled(window: Draws) -> bool:
    """Whether chains agree with each other, and with themselves over time, as far as it shows."""
    series = np.concatenate([_axes(window), window.report.log_density[None, :_MOST_CHAINS]])
    return not (r_hat(split(series)) > 1.3).any()


def rough_autocorrelation_time(window: Draws) -> float:
    """Draws per effective draw along the slowest axis, from one lag: enough for a short window.

    Among many axes one always looks slow by chance, so each half of the window measures the one
    that the other half picks.
    """
    early, late = map(_decorrelation, np.array_split(_moments(window), 2, axis=-1))
    return float(4 / (early[np.argsort(late)[0]] + late[np.argsort(early)[0]]) - 1)


def autocorrelation_time(window: Draws) -> float:
    """Draws per effective draw, averaged over the slowest few axes, from all lags."""
    series = _moments(window)
    chosen = series[np.argsort(_decorrelation(series))[:8]]
    return float(np.sort(chosen[0].size / ess(split(chosen)))[-2:].mean())


def meets_wall(window: Draws) -> bool:
    """Whether many small steps either integrate almost exactly or fail outright, in most chains."""
    report = window.report
    failed = report.diverging > 0
    if report.n_steps.mean() < 16 or failed.all() or np.median(failed.mean(axis=1)) < 0.05:
        return False
    return bool(report.acceptance_rate[~failed].mean() > 0.98)


def _axes(window: Draws) -> np.ndarray:
    return np.moveaxis(window.z[:_MOST_CHAINS], -1, 0)


def _moments(window: Draws) -> np.ndarray:
    """Each axis and its squared distance from the middle, shaped (series, chain, draw)."""
    # Centring each chain on its own mean keeps separate modes from passing for slow mixing.
    z = _axes(window) - _axes(window).mean(axis=-1, keepdims=True)
    return np.concatenate([z, z * z])


def _decorrelation(series: np.ndarray) -> np.ndarray:
    """One minus each lag-1 autocorrelation."""
    return np.mean(np.diff(series) ** 2, axis=(1, 2)) / (2 * series.var(axis=2).mean(axis=1))
