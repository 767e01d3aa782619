"""Learning the metric from draws and their gradients.

The metric minimises the Fisher divergence from the whitened posterior to a standard normal
(Seyboldt, Carlson and Carpenter, arXiv:2603.18845). For a Gaussian that is exact once there are
more points than dimensions, wherever they lie, so it is useful long before the chains have settled.
Points are shaped (..., point, dimension), the latest last.
"""

from __future__ import annotations

import numpy as np

from pullback.sampling.metric import DENSE_UP_TO, Metric, max_rank

# Points per dimension above which every direction is estimated well enough to keep.
_PLENTY = 12
# With fewer, a direction is kept if fresh points show it this much wider or narrower than 1,
# beyond their own noise. Each one costs time at every step.
_WORTHWHILE_STRETCH = 1.15
_MOST_POINTS_IN_SPAN, _MOST_VALUES_IN_SPAN = 192, 2**19
_ROUND_AXES = 16  # That err as much as one would, had the integrator not been tuned for them.
# Pulls directions that the points do not span towards the diagonal metric.
_RIDGE = 1e-9


def initial_metric(v: np.ndarray, gradient: np.ndarray) -> Metric:
    """A diagonal guess from the starts. A small gradient says nothing: it may be at a mode."""
    size = np.median(np.abs(gradient), axis=-2)
    return Metric.diagonal(v.mean(axis=-2), np.maximum(size, 1) ** -0.5)


def fit_metric(v: np.ndarray, gradient: np.ndarray, previous: Metric, work: float) -> Metric:
    """``work`` is the cost of the model's gradient, in that of one direction of the metric."""
    count, dimension = v.shape[-2:]
    x, g = _centred(v), _centred(gradient)
    scale = _widths(x, g, previous.scale, noise=1e-6 * np.abs(gradient[..., 0, :]))
    diagonal = Metric.diagonal(v[..., 0, :] - x[..., 0, :], scale)
    if dimension == 1 or count < 12:
        return diagonal
    x, g = x / scale[..., None, :], g * scale[..., None, :]
    usable = np.isfinite(_rms(x) + _rms(g)).all(axis=-1)[..., None, None]
    if not usable.all():
        x, g = np.where(usable, x, 0), np.where(usable, g, 0)
    if count >= _PLENTY * dimension and dimension <= max_rank(dimension):
        basis = _solve_riccati(x, g)
        stretch = _widths(x @ basis.mT, g @ basis.mT)
        size, worthwhile = np.abs(np.log(stretch)), np.ones(dimension, bool)
    else:
        # Too few points overfit: find directions on some, and measure them on the others.
        cut = 2 * count // 3
        basis = _principal_directions(x[..., :cut, :], g[..., :cut, :])
        x, g = (_centred(y[..., cut:, :] @ basis.mT) for y in (x, g))
        stretch = _widths(x, g)
        correlation = np.mean(x * g, axis=-2) / (_rms(x) * _rms(g))
        size = np.abs(np.log(stretch)) - 2 * np.sqrt(np.abs(1 - correlation**2) / (count - cut))
        worthwhile = size > np.log(_WORTHWHILE_STRETCH)
    if dimension <= DENSE_UP_TO:
        return diagonal.stretched(basis, np.where(worthwhile, stretch, 1))
    kept = np.argsort(-size)[: min(worthwhile.sum(), max_rank(dimension))]
    kept = kept[: _best_rank(stretch[kept], dimension, work)]
    return diagonal.stretched(basis[kept], stretch[kept])


def _best_rank(stretch: np.ndarray, dimension: int, work: float) -> int:
    """How many of these directions save more steps than they cost.

    Energy errors grow with the fourth power of each direction's frequency, which sets the step.
    The widest direction that is left out sets the trajectory's length.
    """
    left_out = np.append(stretch, 1)[::-1]
    stiffness = (dimension / _ROUND_AXES + np.cumsum(left_out**-4.0)) ** 0.25
    steps = (stiffness * np.maximum.accumulate(left_out))[::-1]
    return int(np.argmin(steps * (work + np.arange(len(steps)))))


def fit_covariance(v: np.ndarray, previous: Metric) -> Metric:
    """The metric from draws alone, for a density with no gradient."""
    count, dimension = v.shape
    x = _centred(v)
    diagonal = Metric.diagonal(v.mean(axis=0), _widths(x, np.zeros_like(x), previous.scale))
    if count < _PLENTY * dimension or dimension > max_rank(dimension):
        return diagonal
    x /= diagonal.scale
    variances, vectors = np.linalg.eigh(x.T @ x / count)
    return diagonal.stretched(vectors.T, np.where(variances > _RIDGE, variances, 1) ** 0.5)


def own_widths(z: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """A diagonal metric for whitened points."""
    return _widths(_centred(z), _centred(gradient))


def widest_sd(z: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The largest sd along any whitened axis, for points centred by their own metric.

    At equilibrium ``E[z * gradient] = -1``. Adding that cancels all sampling noise for a Gaussian.
    """
    excess = np.einsum("...nd,...nd->...d", z, z + gradient) / z.shape[-2]
    return np.sqrt(1 + np.fmax.reduce(excess, axis=-1, initial=0))


def stiffness(z: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The fastest oscillation along any whitened axis, which limits the step size."""
    return np.sqrt(np.fmax.reduce(_rms(_centred(gradient)) / _rms(_centred(z)), axis=-1))


def _centred(x: np.ndarray) -> np.ndarray:
    x = x - x[..., :1, :]  # So that identical values give exactly 0.
    x -= x.sum(axis=-2, keepdims=True) / x.shape[-2]
    return x


def _rms(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...nd,...nd->...d", x, x) / x.shape[-2])


def _widths(
    x: np.ndarray, g: np.ndarray, otherwise: np.ndarray | float = 1, noise: np.ndarray | float = 0
) -> np.ndarray:
    """The best scale for each axis of centred points and gradients."""
    spread, gradient_spread = _rms(x), _rms(g)
    # A flat or linear density has a constant gradient, which says nothing about scale.
    widths = np.where(gradient_spread > noise, np.sqrt(spread / gradient_spread), spread)
    return np.where((widths > 0) & (widths < np.inf), widths, otherwise)


def _principal_directions(x: np.ndarray, g: np.ndarray) -> np.ndarray:
    """`_solve_riccati`, within the span of the points where that is smaller."""
    count, dimension = x.shape[-2:]
    spanning = min(count, _MOST_POINTS_IN_SPAN, max(16, _MOST_VALUES_IN_SPAN // dimension))
    if dimension <= max(2 * spanning, DENSE_UP_TO):
        return _solve_riccati(_centred(x), _centred(g))
    keep = np.linspace(0, count - 1, spanning).astype(int)
    both = np.concatenate([x[keep], g[keep]])
    # Through the small Gram matrix: a QR factorisation of the points takes ten times as long.
    sizes, vectors = np.linalg.eigh(both @ both.T)
    clear = sizes > 1e-8 * sizes[-1]
    span = (vectors[:, clear] / np.sqrt(sizes[clear])).T @ both
    return _solve_riccati(_centred(x @ span.T), _centred(g @ span.T)) @ span


def _solve_riccati(x: np.ndarray, g: np.ndarray) -> np.ndarray:
    """As rows, the eigenvectors of the ``S`` that solves ``S Cov(g) S = Cov(x)``."""
    covariances = np.stack([x.mT @ x, g.mT @ g])
    size = np.einsum("k...ii->...", covariances)
    ridge = (_RIDGE * size + (size == 0))[..., None, None] * np.eye(x.shape[-1])
    # With Cov(g) = G G' and Cov(x) = X X', S = X (X' G G' X)^(-1/2) X'.
    root_x, root_g = np.linalg.cholesky(covariances + ridge)
    left, singular, _ = np.linalg.svd(root_x.mT @ root_g)
    factor = root_x @ left / np.sqrt(singular)[..., None, :]
    return np.linalg.eigh(factor @ factor.mT)[1].mT
