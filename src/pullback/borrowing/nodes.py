"""A quadrature rule for any prior on a positive number."""

from typing import NamedTuple

import jax
import numpy as np

import pullback as pb
from pullback.base.precision import working_precision

_BLOCK = 1024  # One size, so that one compiled program serves every grid.
_REACH = 150.0  # Of the unconstrained coordinate, either way.


class Nodes(NamedTuple):
    """The trapezoid rule in ``t``, where the unconstrained value is ``u = mode + width sinh(t)``.

    That spacing resolves a narrow prior, and still reaches the tails of a vague one.
    """

    t: np.ndarray
    u: np.ndarray
    tau: np.ndarray
    log_weights: np.ndarray
    mode: float
    width: float


def nodes_for(prior: pb.Univariate, refinement: int = 0) -> Nodes:
    """1,024 nodes, doubled ``refinement`` times."""
    mode, half = 0.0, _REACH
    for _ in range(4):
        grid = mode + np.linspace(-half, half, _BLOCK)
        mode, half = grid[_evaluate(prior, grid)[1].argmax()], grid[1] - grid[0]
    distances = np.geomspace(1e-9, 1, _BLOCK // 2)
    sides = _evaluate(prior, mode + np.concatenate([distances, -distances]))[1].reshape(2, -1)
    width = distances[sides.min(axis=0) > sides.max() - 0.5].max(initial=distances[0])
    first, last = np.arcsinh((np.array([-_REACH, _REACH]) - mode) / width)
    t = np.linspace(first, last, _BLOCK << refinement)
    u = mode + width * np.sinh(t)
    tau, log_density = _evaluate(prior, u)
    return Nodes(t, u, tau, log_density + np.log(width * np.cosh(t) * (t[1] - t[0])), mode, width)


@jax.jit
def _pull_back(prior: pb.Univariate, u: jax.Array) -> tuple[jax.Array, jax.Array]:
    tau, log_prob, log_det = jax.vmap(prior.pull_back)(u)
    return tau, log_prob + log_det


def _evaluate(prior: pb.Univariate, u: np.ndarray) -> np.ndarray:
    """The value, then the log density of ``u``."""
    with working_precision():
        return np.hstack([np.array(_pull_back(prior, block)) for block in u.reshape(-1, _BLOCK)])
