"""Learning how strongly the rest of the density holds each hierarchical element."""

from __future__ import annotations

import numpy as np

from pullback.sampling.chains import Chains
from pullback.sampling.hierarchy import Conditioning
from pullback.sampling.kernels import State
from pullback.sampling.target import Target

_PROBES = 32
_NUDGE_IN_SDS = 0.1


def recondition(
    chains: Chains, v: np.ndarray, gradient: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Move the chains to coordinates learnt from some points, and return those points in them."""
    old, count = chains.conditioning, v.shape[-2]
    new = _estimate(chains.target, old, v, rng)
    moved = chains.target.inspect(np.concatenate([v, chains.state.position], axis=-2), old, new)
    usable = np.isfinite(moved.log_density + moved.gradient.sum(axis=-1)).all(axis=-1)

    def choose(new: np.ndarray, old: np.ndarray) -> np.ndarray:
        return np.where(np.expand_dims(usable, tuple(range(usable.ndim, new.ndim))), new, old)

    state = (
        moved.v[..., count:, :],
        moved.log_density[..., count:],
        moved.gradient[..., count:, :],
    )
    chains.state = State(*map(choose, state, chains.state))
    chains.conditioning = choose(new, old)
    return choose(moved.v[..., :count, :], v), choose(moved.gradient[..., :count, :], gradient)


def _estimate(
    target: Target, current: Conditioning, v: np.ndarray, rng: np.random.Generator
) -> Conditioning:
    """The mean curvature and slope at some of the points.

    All elements are nudged at once, by signs that are orthogonal over the probes, so that their
    effects on each other cancel.
    """
    count, dimension = v.shape[-2:]
    points = v[..., np.arange(_PROBES) * count // _PROBES, :]
    here = target.inspect(points, current, current)
    hierarchical = np.zeros(dimension, bool)
    for slot in target.model.slots:
        hierarchical[slot.start : slot.stop] = slot.name in target.programs.standardised
    patterns = np.zeros(dimension, int)
    patterns[hierarchical] = rng.permutation(hierarchical.sum()) % _PROBES
    parity = np.bitwise_count(np.arange(_PROBES)[:, None] & patterns) + rng.integers(
        2, size=dimension
    )
    nudges = (
        (parity % 2 * 2 - 1) * hierarchical * _NUDGE_IN_SDS * here.u.std(axis=-2, keepdims=True)
    )
    there = target.inspect(points, current, current, nudges)

    curvature = np.mean((here.rest_gradient - there.rest_gradient) / nudges, axis=-2, keepdims=True)
    slope = np.mean(here.rest_gradient + curvature * here.u, axis=-2, keepdims=True)
    # A slope with no curvature to oppose it would throw u far out where the prior is wide.
    learnt = np.where(curvature > 0, np.concatenate([curvature, slope], axis=-2), 0)
    return np.where(hierarchical & np.isfinite(slope), learnt, current).astype(target.dtype)
