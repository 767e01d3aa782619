"""Learning the metric from draws and their gradients.

The metric minimises the Fisher divergence from the whitened posterior to a standard normal
(Seyboldt, Carlson and Carpenter, arXiv:2603.18845). For a Gaussian that is exact once there are
more points than dimensions, wherever they lie, so it is useful long before the chains have settled.
"""

from __future__ import annotations

import numpy as np

from pullback.sampling.metric import Metric, max_rank

# Points per dimension above which every direction is estimated well enough to keep.
_PLENTY = 12
# With fewer, a direction is kept if fresh points show it this much wider or narrower than 1,
# beyond their own noise. Each one costs time at every step.
_WORTHWHILE_STRETCH = 1.15
_MOST_POINTS_IN_SPAN = 192
# Pulls directions that the points do not span towards the diagonal metric.
_RIDGE = 1e-9


def initial_metric(v: np.ndarray, gradient: np.ndarray) -> Metric:
    """A diagonal guess from the starts. A small gradient says nothing: it may be at a mode."""
    size = np.median(np.abs(gradient), axis=0)
    return Metric.diagonal(v.mean(axis=0), np.maximum(size, 1) ** -0.5)


def fit_diagonal(v: np.ndarray, gradient: np.ndarray, previous: Metric) -> Metric:
    spread, gradient_spread = _sd(v), _sd(gradient)
    # A flat or linear density has a constant gradient, which says nothing about scale.
    informative = gradient_spread > 1e-6 * np.abs(gradient[0])
    scale = np.where(informative, np.sqrt(spread / gradient_spread), spread)
    usable = np.isfinite(scale) & (scale > 0)
    return Metric.diagonal(v.mean(axis=0), np.where(usable, scale, previous.scale))


def fit_metric(v: np.ndarray, gradient: np.ndarray, previous: Metric) -> Metric:
    """The metric for points shaped (point, dimension), the latest last."""
    diagonal = fit_diagonal(v, gradient, previous)
    count, dimension = v.shape
    x, g = diagonal.whiten(v, gradient - gradient.mean(axis=0))
    if dimension == 1 or count < 12 or not np.isfinite(np.sum(x * x) + np.sum(g * g)):
        return diagonal
    if count >= _PLENTY * dimension and dimension <= max_rank(dimension):
        basis = _principal_directions(x, g)
        stretch = fit_diagonal(x @ basis.T, g @ basis.T, _unit(dimension)).scale
        return diagonal.stretched(basis, stretch)

    # Too few points overfit: find directions on some, and measure them on the others.
    cut = 2 * count // 3
    basis = _principal_directions(x[:cut], g[:cut])
    x, g = x[cut:] @ basis.T, g[cut:] @ basis.T
    stretch = fit_diagonal(x, g, _unit(len(basis))).scale
    correlation = np.mean((x - x.mean(axis=0)) * g, axis=0) / (_sd(x) * _sd(g))
    size = np.abs(np.log(stretch)) - 2 * np.sqrt(np.abs(1 - correlation**2) / len(x))
    kept = np.argsort(-size)[: max_rank(dimension)]
    kept = kept[size[kept] > np.log(_WORTHWHILE_STRETCH)]
    return diagonal.stretched(basis[kept], stretch[kept])


def fit_covariance(v: np.ndarray, previous: Metric) -> Metric:
    """The metric from draws alone, for a density with no gradient."""
    diagonal = fit_diagonal(v, np.zeros_like(v), previous)
    count, dimension = v.shape
    if count < _PLENTY * dimension or dimension > max_rank(dimension):
        return diagonal
    x = (v - diagonal.centre) / diagonal.scale
    variances, vectors = np.linalg.eigh(x.T @ x / count + _RIDGE * np.eye(dimension))
    return diagonal.stretched(vectors.T, np.sqrt(variances))


def widest_sd(z: np.ndarray, gradient: np.ndarray) -> float:
    """The largest sd along any whitened axis.

    At equilibrium ``E[z * gradient] = -1``. Adding that cancels all sampling noise for a Gaussian.
    """
    z = z - z.mean(axis=0)
    excess = np.mean(z * (z + gradient), axis=0)
    return float(np.sqrt(1 + np.max(excess, initial=0, where=np.isfinite(excess))))


def stiffness(z: np.ndarray, gradient: np.ndarray) -> float:
    """The fastest oscillation along any whitened axis, which limits the step size."""
    return float(np.sqrt(np.fmax.reduce(_sd(gradient) / _sd(z))))


def _sd(x: np.ndarray) -> np.ndarray:
    # Measured from a member, so that identical values give exactly 0.
    return (x - x[0]).std(axis=0)


def _unit(dimension: int) -> Metric:
    return Metric.diagonal(np.zeros(dimension), np.ones(dimension))


def _principal_directions(x: np.ndarray, g: np.ndarray) -> np.ndarray:
    """As rows, the eigenvectors of the ``S`` that solves ``S Cov(g) S = Cov(x)``."""
    if x.shape[1] > 2 * min(len(x), _MOST_POINTS_IN_SPAN):
        keep = np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS_IN_SPAN)).astype(int)
        span = np.linalg.qr(np.concatenate([x[keep], g[keep]]).T)[0]
        x, g = x @ span, g @ span
        return _solve_riccati(x, g) @ span.T
    return _solve_riccati(x, g)


def _solve_riccati(x: np.ndarray, g: np.ndarray) -> np.ndarray:
    x, g = x - x.mean(axis=0), g - g.mean(axis=0)
    cov_x, cov_g = x.T @ x, g.T @ g
    ridge = _RIDGE * (np.trace(cov_x) + np.trace(cov_g)) * np.eye(len(cov_x))
    if not ridge.any():
        return np.eye(len(cov_x))
    # With Cov(g) = G G' and Cov(x) = X X', S = X (X' G G' X)^(-1/2) X'.
    root_x, root_g = np.linalg.cholesky(cov_x + ridge), np.linalg.cholesky(cov_g + ridge)
    left, singular, _ = np.linalg.svd(root_x.T @ root_g)
    factor = root_x @ left / np.sqrt(singular)
    return np.linalg.eigh(factor @ factor.T)[1].T
