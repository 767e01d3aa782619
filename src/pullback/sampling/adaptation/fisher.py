"""Learning the metric from draws and their gradients.

The metric minimises the Fisher divergence from the whitened posterior to a standard normal
(Seyboldt, Carlson and Carpenter, arXiv:2603.18845). For a Gaussian that is exact once there are
more points than dimensions, wherever they lie, so it is useful long before the chains have settled.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pullback.sampling.transports.affine import DENSE_UP_TO, Affine, affine, max_rank

# Points per dimension above which every direction is estimated well enough to keep.
_PLENTY = 12
# With fewer, a direction is kept if fresh points show it this much wider or narrower than 1,
# beyond their own noise. Each one costs time at every step.
_WORTHWHILE_STRETCH = 1.15
_MAX_STRETCH = 1e4  # Past this, rounding would outweigh the narrowest direction.
_MAX_POINTS_IN_SPAN, _MAX_VALUES_IN_SPAN = 128, 2**19
_ROUND_AXES = 16  # Whitened axes that cause as much energy error as one axis that is left stiff.
_RIDGE = 1e-9  # Pulls directions that the points do not span towards the diagonal metric.


class Sample(NamedTuple):
    """Points and their gradients, one to a row. Only the first ``size`` rows hold any."""

    x: Array
    gradient: Array
    size: Array

    @property
    def rows(self) -> Array:
        return jnp.arange(len(self.x))

    def centred(self, first: Any = 0, last: Any = None) -> Sample:
        """Some rows less their mean, with zeros in all the others."""
        last = self.size if last is None else last
        is_used = ((first <= self.rows) & (self.rows < last))[:, None]

        def centre(x: Array) -> Array:
            x = jnp.where(is_used, x - x[first], 0)  # So that equal values give exactly 0.
            return jnp.where(is_used, x - x.sum(axis=0) / (last - first), 0)

        return Sample(centre(self.x), centre(self.gradient), last - first)

    def spreads(self) -> tuple[Array, Array]:
        x, gradient = (jnp.sqrt(jnp.sum(y * y, axis=0) / self.size) for y in self[:2])
        return x, gradient

    def along(self, basis: Array) -> Sample:
        return Sample(self.x @ basis.T, self.gradient @ basis.T, self.size)


def fit_metric(
    sample: Sample, previous: Affine, work: Array, budget: Any = jnp.inf, *, has_gradient: bool
) -> Affine:
    """``work`` is the cost of the model's gradient, in that of one direction of the metric.

    A large metric stays diagonal if finding its directions would cost more than ``budget``.
    """
    dimension, dtype = sample.x.shape[1], previous.scale.dtype
    centred = sample.centred()
    scale = widths(*centred.spreads(), previous.scale, noise=1e-6 * jnp.abs(sample.gradient[0]))
    centre = sample.x[0] - centred.x[0]

    def diagonal() -> Affine:
        return affine(centre, scale, jnp.zeros((0, dimension)), jnp.ones(0), 0, dtype)

    def rotated() -> Affine:
        scaled = Sample(centred.x / scale, centred.gradient * scale, sample.size)
        return affine(centre, scale, *_stretches(scaled, work, has_gradient), dtype)

    if dimension <= DENSE_UP_TO:
        return diagonal() if dimension == 1 else rotated()
    return jax.lax.cond(budget < _searched(sample) ** 2, diagonal, rotated)


def _stretches(sample: Sample, work: Array, has_gradient: bool) -> tuple[Array, Array, Any]:
    """Directions as rows, the width along each, and how many are kept."""
    # Too few points overfit: then find directions on some, and measure them on the others.
    dimension = sample.x.shape[1]
    is_plenty = sample.size >= _PLENTY * dimension
    cut = 2 * sample.size // 3
    basis = _directions(sample.centred(0, jnp.where(is_plenty, sample.size, cut)), has_gradient)
    basis = jnp.where(jnp.isfinite(basis).all(), basis, 0)
    test = sample.along(basis).centred(jnp.where(is_plenty, 0, cut))
    spreads = test.spreads()
    stretch = jnp.clip(widths(*spreads), 1 / _MAX_STRETCH, _MAX_STRETCH)
    correlation = jnp.sum(test.x * test.gradient, axis=0) / (test.size * spreads[0] * spreads[1])
    noise = jnp.where(is_plenty, 0, 2 * jnp.sqrt(jnp.abs(1 - correlation**2) / test.size))
    size = jnp.abs(jnp.log(stretch)) - noise
    is_worthwhile = is_plenty | ((size > jnp.log(_WORTHWHILE_STRETCH)) & (sample.size >= 12))
    stretch = jnp.where(is_worthwhile, stretch, 1)
    if dimension <= DENSE_UP_TO:
        return basis, stretch, dimension

    order = jnp.argsort(jnp.where(is_worthwhile, -size, jnp.inf))[: max_rank(dimension)]
    rank = best_rank(stretch[order], dimension, work)
    is_kept = jnp.arange(len(order)) < rank
    return basis[order] * is_kept[:, None], jnp.where(is_kept, stretch[order], 1), rank


def best_rank(stretch: Array, dimension: int, work: Array) -> Array:
    """How many of these directions save more steps than they cost.

    Energy errors grow with the fourth power of each direction's frequency, which sets the step.
    The widest direction that is left out sets the trajectory's length.
    """
    ranks = jnp.arange(len(stretch) + 1)
    is_left_out = (ranks[:, None] <= ranks[:-1]) & (stretch != 1)
    stiffness = (dimension / _ROUND_AXES + jnp.sum(is_left_out * stretch**-4.0, axis=1)) ** 0.25
    widest = jnp.max(is_left_out * stretch, axis=1, initial=1)
    return jnp.argmin(stiffness * widest * (work + ranks))


def widths(spread: Array, gradient_spread: Array, otherwise: Any = 1, noise: Any = 0) -> Array:
    """The best scale for each axis."""
    # A flat or linear density has a constant gradient, which says nothing about scale.
    best = jnp.where(gradient_spread > noise, jnp.sqrt(spread / gradient_spread), spread)
    return jnp.where((best > 0) & (best < jnp.inf), best, otherwise)


def widest_sd(sample: Sample) -> Array:
    """The largest sd along any axis, for whitened points that are centred.

    At equilibrium ``E[z * gradient] = -1``. Adding that cancels all sampling noise for a Gaussian.
    """
    excess = jnp.sum(sample.x * (sample.x + sample.gradient), axis=0) / sample.size
    return jnp.sqrt(1 + jnp.max(excess, initial=0, where=~jnp.isnan(excess)))


def _searched(sample: Sample) -> int:
    """The dimension of the space in which directions are looked for."""
    rows, dimension = sample.x.shape
    spanning = min(2 * rows // 3, _MAX_POINTS_IN_SPAN, max(16, _MAX_VALUES_IN_SPAN // dimension))
    return dimension if dimension <= DENSE_UP_TO else min(dimension, 2 * spanning)


def _directions(sample: Sample, has_gradient: bool) -> Array:
    """The eigenvectors of the best metric as rows, within the points' span if that is smaller."""
    solve = _solve_riccati if has_gradient else lambda s: jnp.linalg.eigh(s.x.T @ s.x)[1].T
    if _searched(sample) == sample.x.shape[1]:
        return solve(sample)
    spanning = _searched(sample) // 2
    chosen = jnp.arange(spanning) * sample.size // spanning
    both = jnp.concatenate([sample.x[chosen], sample.gradient[chosen]])
    # Through the small Gram matrix: a QR factorisation of the points takes ten times as long.
    sizes, vectors = jnp.linalg.eigh(both @ both.T)
    span = jnp.where(sizes > 1e-8 * sizes[-1], vectors / jnp.sqrt(sizes), 0).T @ both
    return solve(sample.along(span)) @ span


def _solve_riccati(sample: Sample) -> Array:
    """As rows, the eigenvectors of the ``S`` that solves ``S Cov(g) S = Cov(x)``."""

    def root(y: Array) -> Array:
        size = jnp.sum(y * y)
        ridge = jnp.where(size > 0, _RIDGE * size, 1) * jnp.eye(y.shape[1])
        return jnp.linalg.cholesky(y.T @ y + ridge, symmetrize_input=False)

    # With Cov(g) = G G' and Cov(x) = X X', S = X (X' G G' X)^(-1/2) X'.
    root_x = root(sample.x)
    left, singular, _ = jnp.linalg.svd(root_x.T @ root(sample.gradient))
    factor = root_x @ left / jnp.sqrt(singular)
    return jnp.linalg.eigh(factor @ factor.T, symmetrize_input=False)[1].T
