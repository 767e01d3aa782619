"""Chains that lie far below the others in density. Windows are shaped (..., chain, draw)."""

from __future__ import annotations

import jax
import numpy as np

from pullback.sampling.kernels import improbable_gap
from pullback.sampling.programs import Draws

# A region is negligible if it holds less than exp(-30) of the mass, by generous estimates.
_NEGLIGIBLE_LOG_MASS = 30.0


def find_strays(window: Draws) -> np.ndarray:
    """Which chains ended the window well below the leading ones."""
    log_density = window.report.log_density
    chains, draws = log_density.shape[-2:]
    level = log_density[..., draws // 2 :].mean(axis=-1)
    leading = np.sort(level)[..., -1 - chains // 8, None]
    return level < leading - improbable_gap(window.z.shape[-1])


def without(strays: np.ndarray, window: Draws) -> Draws:
    """The window with other chains repeated in place of the strays."""
    if not strays.any():
        return window
    others = np.sum(~strays, axis=-1, keepdims=True)
    order = np.argsort(strays, axis=-1, kind="stable")
    chosen = np.take_along_axis(order, np.arange(strays.shape[-1]) % others, axis=-1)
    index = (*np.indices(strays.shape, sparse=True)[:-1], chosen)
    return jax.tree.map(lambda x: x[index], window)


def have_negligible_mass(window: Draws, strays: np.ndarray) -> np.ndarray:
    """Which strays have stopped climbing, in a region that does not matter.

    Low density is no evidence, since a wide mode can be low and heavy. The log mass of a region is
    its mean log density plus its entropy, which is bounded generously for a stray (by the largest
    of three estimates of each width) and meanly for the others (by their conditional widths).
    """
    z, log_density = window.z, window.report.log_density
    spread, gradient_spread = z.std(axis=1), window.gradient.std(axis=1)
    widest = np.fmax(spread, np.fmax(np.sqrt(spread / gradient_spread), 1 / gradient_spread))
    # A chain that cannot move is somewhere narrower than the rest, or it would have moved.
    widest[(z == z[:, :1]).all(axis=(1, 2))] = 1
    at_most = log_density.max(axis=1) + np.log(widest).sum(axis=1)
    at_least = log_density.mean(axis=1) + np.log(np.fmin(spread, 1 / gradient_spread)).sum(axis=1)
    return (
        strays & ~are_climbing(window) & (at_most < at_least[~strays].max() - _NEGLIGIBLE_LOG_MASS)
    )


def are_climbing(window: Draws) -> np.ndarray:
    """Which chains are still gaining density, and so may yet reach a mode that matters."""
    early, late = np.array_split(window.report.log_density, 2, axis=-1)
    return late.mean(axis=-1) - early.mean(axis=-1) > improbable_gap(window.z.shape[-1]) / 3
