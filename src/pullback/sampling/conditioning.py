"""Learning how strongly the rest of the density holds each hierarchical element."""

from __future__ import annotations

import numpy as np

from pullback.sampling.hierarchy import Conditioning
from pullback.sampling.target import Target

_PROBES = 32
_NUDGE_IN_SDS = 0.1


def learn_conditioning(
    target: Target, current: Conditioning, v: np.ndarray, rng: np.random.Generator
) -> Conditioning:
    """Estimate the mean curvature and slope at draws shaped (point, dimension).

    All elements are nudged at once, by signs that are orthogonal over the probes, so that their
    effects on each other cancel.
    """
    points = v[np.linspace(0, len(v) - 1, _PROBES).astype(int)]
    here = target.inspect(points, current, current)
    hierarchical = np.zeros(v.shape[1], bool)
    for slot in target.model.slots:
        hierarchical[slot.start : slot.stop] = slot.name in target.programs.standardised
    patterns = np.zeros(v.shape[1], int)
    patterns[hierarchical] = rng.permutation(hierarchical.sum()) % _PROBES
    signs = (-1.0) ** np.bitwise_count(np.arange(_PROBES)[:, None] & patterns)
    signs *= rng.choice([-1, 1], v.shape[1])
    nudges = signs * hierarchical * _NUDGE_IN_SDS * here.u.std(axis=0)
    there = target.inspect(points, current, current, nudges)

    curvature = np.mean((here.rest_gradient - there.rest_gradient) / nudges, axis=0)
    slope = here.rest_gradient.mean(axis=0) + curvature * here.u.mean(axis=0)
    measured = hierarchical & np.isfinite(slope)
    # A slope with no curvature to oppose it would throw u far out where the prior is wide.
    learnt = np.where(curvature > 0, [curvature, slope], 0)
    return Conditioning(*np.where(measured, learnt, current).astype(target.dtype))
