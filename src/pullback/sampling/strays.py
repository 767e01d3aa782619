"""Chains that lie far below the others in density. Windows are shaped (..., chain, draw)."""

from __future__ import annotations

import jax
import numpy as np

from pullback.sampling.fisher import own_widths
from pullback.sampling.kernels import improbable_gap
from pullback.sampling.programs import Draws

# A region is negligible if it holds less than exp(-30) of the mass, by its density and widths.
_NEGLIGIBLE_LOG_MASS = 30.0
_HORIZON = 100  # Half windows: about as many as warm-up can add.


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
    """Which strays are in a region that does not matter, and will not climb out of it in time.

    Low density is no evidence, since a wide mode can be low and heavy. The log mass of a region is
    its mean log density plus its entropy. The Fisher widths give that exactly for a Gaussian with
    independent axes, and a stray is granted its own spread wherever that is wider.
    """
    z, level = window.z, window.report.log_density.mean(axis=1)
    spread, widths = z.std(axis=1), own_widths(z, window.gradient)
    usual = np.median((level + np.log(widths).sum(axis=1))[~strays])
    at_most = level + np.log(np.maximum(spread, widths)).sum(axis=1)
    may_arrive = are_climbing(window) & (_gain(window) * _HORIZON > usual - at_most)
    return strays & ~may_arrive & (at_most < usual - _NEGLIGIBLE_LOG_MASS)


def are_climbing(window: Draws) -> np.ndarray:
    """Which chains are still gaining density, and so may yet reach a mode that matters."""
    return _gain(window) > improbable_gap(window.z.shape[-1]) / 3


def _gain(window: Draws) -> np.ndarray:
    early, late = np.array_split(window.report.log_density, 2, axis=-1)
    return late.mean(axis=-1) - early.mean(axis=-1)
