"""Chains that lie far below the others in density."""

from __future__ import annotations

import numpy as np

from pullback.sampling.chains import Window

# A region is negligible if it holds less than exp(-30) of the mass, by generous estimates.
_NEGLIGIBLE_LOG_MASS = 30.0


def find_strays(window: Window) -> np.ndarray:
    """Which chains ended the window well below the leading ones."""
    log_density = window.report.log_density
    recent = log_density[len(log_density) // 2 :]
    level = recent.mean(axis=0)
    # Under a Gaussian the log density has sd sqrt(d / 2); under a funnel it has more.
    spread = np.sqrt(window.z.shape[-1] / 2)
    return level < np.sort(level)[-1 - len(level) // 8] - 10 - 5 * spread


def have_negligible_mass(window: Window, strays: np.ndarray) -> np.ndarray:
    """Which strays sit in a region that provably does not matter.

    Low density is no evidence, since a wide mode can be low and heavy. The log mass of a region is
    its mean log density plus its entropy, which is bounded generously for a stray (by the larger of
    two estimates of each width) and meanly for the others (by their conditional widths).
    """
    z, gradient = window.z, window.gradient
    spread, gradient_spread = z.std(axis=0), gradient.std(axis=0)
    widest = np.fmax(spread, np.fmax(np.sqrt(spread / gradient_spread), 1 / gradient_spread))
    # A chain that cannot move is somewhere narrower than the rest, or it would have moved.
    widest[spread.max(axis=1) <= 1e-12 * np.abs(z[0]).max(axis=1)] = 1
    log_density = window.report.log_density
    at_most = log_density.max(axis=0) + np.log(widest).sum(axis=1)
    narrowest = np.fmin(spread, 1 / gradient_spread)
    at_least = log_density.mean(axis=0) + np.log(narrowest).sum(axis=1)
    return strays & (at_most < at_least[~strays].max() - _NEGLIGIBLE_LOG_MASS)


def are_climbing(window: Window) -> np.ndarray:
    """Which chains are still gaining density, and so may yet reach a mode that matters."""
    early, late = np.array_split(window.report.log_density, 2)
    return late.mean(axis=0) - early.mean(axis=0) > 3 + 2 * np.sqrt(window.z.shape[-1] / 2)
