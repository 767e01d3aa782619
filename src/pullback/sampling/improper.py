"""The axes along which a posterior has infinite mass.

Chains may climb along one without end, drift along it, or never find it. Each shows differently.
"""

from __future__ import annotations

import numpy as np

from pullback.sampling.chains import Chains
from pullback.sampling.target import Target

_MOST_DIRECTIONS = 16
_RUNAWAY_LOG_DENSITY = 1e15


def runaway_axes(chains: Chains) -> np.ndarray:
    """Where the chains have climbed until rounding stopped them, and left nothing to probe."""
    if not chains.state.log_density.min() > _RUNAWAY_LOG_DENSITY:
        return np.arange(0)
    axes = _axes_without_prior(chains.target)
    axes = axes if axes.size else np.arange(chains.target.model.dimension)
    return axes[np.abs(chains.state.position[:, axes]).max(axis=0).argmax(keepdims=True)]


def level_beyond_draws(target: Target, u: np.ndarray) -> np.ndarray:
    """Look far along the widest axes, alone and with the other axes following as they did."""
    centre, ranges = u.mean(axis=0), np.ptp(u, axis=0)
    axes = _axes_without_prior(target)
    axes = axes[np.argsort(-ranges[axes])[:_MOST_DIRECTIONS]]
    axes = axes[ranges[axes] > 10]
    if not axes.size:
        return axes
    centred = u - centre
    alone = np.equal(axes[:, None], np.arange(u.shape[1]))
    together = centred[:, axes].T @ centred / np.sum(centred[:, axes] ** 2, axis=0)[:, None]
    steps = np.stack([alone, -1.0 * alone, together, -together]) * ranges[axes, None]
    far = target.inspect((centre + 8 * steps).reshape(-1, u.shape[1])).log_density
    stays_level = far >= np.quantile(target.inspect(u).log_density, 0.05)
    when_alone, when_together = stays_level.reshape(2, 2, -1).any(axis=1)
    # An axis that is improper by itself makes any other seem so when it follows.
    return axes[when_alone if when_alone.any() else when_together]


def level_tails(chains: Chains) -> np.ndarray:
    """Along which axes the density fails to fall, far from the chains, shaped (..., axis).

    Chains can sit in a well-behaved mode and never find the infinite mass beyond it.
    """
    target, metric = chains.target, chains.metric
    level = np.zeros(metric.scale.shape, bool)
    axes = _axes_without_prior(target)[:_MOST_DIRECTIONS]
    if axes.size:
        excess = np.einsum("...rd,...r->...d", metric.basis[..., axes] ** 2, metric.stretch**2 - 1)
        unit = 100 * np.fmax(metric.scale[..., axes] * np.sqrt(np.abs(1 + excess)), 1)
        rays = unit[..., None] * np.equal(axes[:, None], np.arange(target.model.dimension))
        steps = np.concatenate([distance * rays for distance in (1, 2, 3, -1, -2, -3)], axis=-2)
        points = chains.state.position[..., :1, :] + steps
        with np.errstate(all="ignore"):
            far = target.inspect(points, chains.conditioning, chains.conditioning).log_density
            far = far.reshape(*target.leading, 2, 3, -1)
            is_resolved = np.spacing(np.abs(far).astype(target.dtype)) < 0.1
            holds = (np.diff(far, axis=-2) >= 0).all(axis=-2) & is_resolved.all(axis=-2)
        level[..., axes] = holds.any(axis=-2)
    return level


def _axes_without_prior(target: Target) -> np.ndarray:
    """Those of small parameters first: a scale or a shape is the usual suspect."""
    slots = [s for s in target.model.slots if s.name in target.programs.without_prior]
    slots.sort(key=lambda slot: slot.stop - slot.start)
    return np.concatenate([np.arange(0), *(np.arange(s.start, s.stop) for s in slots)])
