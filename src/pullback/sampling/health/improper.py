"""The axes along which a posterior has infinite mass.

Chains may climb along one without end, drift along it, or never find it. Each shows differently.
"""

import numpy as np

from pullback.results import Problem
from pullback.sampling.continuation import Continuation
from pullback.sampling.health.naming import naming, owners
from pullback.sampling.target import Target

_MAX_DIRECTIONS = 16
_RUNAWAY_LOG_DENSITY = 1e15


def runaway(target: Target, stored: Continuation) -> list[Problem]:
    """Where the chains have climbed until rounding stopped them, and left nothing to probe."""
    if not stored.point.log_density.min() > _RUNAWAY_LOG_DENSITY:
        return []
    axes = _axes_without_prior(target)
    axes = axes if axes.size else np.arange(target.model.dimension)
    u = target.evaluate(stored.coordinates, stored.point.position).u
    return _improper(target, axes[np.abs(u[:, axes]).max(axis=0).argmax(keepdims=True)])


def level_beyond_draws(target: Target, u: np.ndarray) -> list[Problem]:
    """Look far along the widest axes, alone and with the other axes following as they did."""
    centre, ranges = u.mean(axis=0), np.ptp(u, axis=0)
    axes = _axes_without_prior(target)
    axes = axes[np.argsort(-ranges[axes])[:_MAX_DIRECTIONS]]
    axes = axes[ranges[axes] > 10]
    if not axes.size:
        return []
    centred = u - centre
    alone = np.equal(axes[:, None], np.arange(u.shape[1]))
    together = centred[:, axes].T @ centred / np.sum(centred[:, axes] ** 2, axis=0)[:, None]
    steps = np.stack([alone, -1.0 * alone, together, -together]) * ranges[axes, None]
    far = target.log_density((centre + 8 * steps).reshape(-1, u.shape[1]))
    stays_level = far >= np.quantile(target.log_density(u), 0.05)
    when_alone, when_together = stays_level.reshape(2, 2, -1).any(axis=1)
    # An axis that is improper by itself makes any other seem so when it follows.
    return _improper(target, axes[when_alone if when_alone.any() else when_together])


def level_tails(target: Target, stored: Continuation) -> list[Problem]:
    """Chains can sit in a well-behaved mode and never find the infinite mass beyond it."""
    axes = _axes_without_prior(target)[:_MAX_DIRECTIONS]
    if not axes.size:
        return []
    metric, centring = stored.coordinates
    unit = 100 * np.fmax(metric.marginal_scales(axes), 1)
    rays = unit[:, None] * np.equal(axes[:, None], np.arange(target.model.dimension))
    steps = np.concatenate([distance * rays for distance in (1, 2, 3, -1, -2, -3)])
    in_v = target.identity._replace(centring=centring)
    far = target.evaluate(in_v, metric.centre + steps).point.log_density.reshape(2, 3, -1)
    is_resolved = np.spacing(np.abs(far).astype(target.dtype)) < 0.1
    holds = (np.diff(far, axis=1) >= 0).all(axis=1) & is_resolved.all(axis=1)
    return _improper(target, axes[holds.any(axis=0)])


def _improper(target: Target, axes: np.ndarray) -> list[Problem]:
    return naming(
        "improper",
        owners(target.model, axes),
        "The posterior looks improper: its density does not fall far beyond the draws of {}, so "
        "the draws mean nothing. Use a proper prior there.",
    )


def _axes_without_prior(target: Target) -> np.ndarray:
    """Those of small parameters first: a scale or a shape is the usual suspect."""
    slots = [s for s in target.model.slots if s.name in target.programs.without_prior]
    slots.sort(key=lambda slot: slot.stop - slot.start)
    return np.concatenate([np.arange(0), *(np.arange(s.start, s.stop) for s in slots)])
