"""The LKJ distribution, on correlation matrices and on their Cholesky factors."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import EQUALITY_TOLERANCE, Numbers, Shape, as_count, as_float
from pullback.base.linalg import cholesky, log_diagonal
from pullback.base.pytree import static
from pullback.bijectors import Bijector, cholesky_corr, corr_matrix, repeat
from pullback.bijectors.matrices import correlation_factor, correlation_matrix, log_det_of_product
from pullback.distributions.base import Distribution, Moments, Pullback
from pullback.distributions.domains import CHOLESKY, POSITIVE, SYMMETRIC, parameter
from pullback.special.gamma_ratios import log_beta, log_rising_ratio


def _are_ones(x: Array) -> Array:
    return (jnp.abs(x - 1) <= EQUALITY_TOLERANCE).all(axis=-1)


class _Correlations(Distribution):
    k: int = static()
    concentration: Numbers = parameter(POSITIVE)

    def __post_init__(self) -> None:
        self._assign(k=as_count(self.k, f"{type(self).__name__}: k"))
        super().__post_init__()

    @property
    def event_shape(self) -> Shape:
        return (self.k, self.k)

    def _log_density(self, log_diagonals: Array) -> Array:
        """Of the matrix, from the log of its factor's diagonal."""
        concentration = as_float(self.concentration)[..., None]
        below = jnp.arange(self.k - 1, 0, -1, dtype=log_diagonals.dtype)
        # Each partial correlation in a column is Beta(shape, shape), stretched over (-1, 1).
        shape = concentration + (below - 1) / 2
        log_normaliser = below * ((2 * shape - 1) * math.log(2) + log_beta(shape, shape))
        return jnp.sum(2 * (concentration - 1) * log_diagonals[..., 1:] - log_normaliser, axis=-1)

    def _sample_unconstrained(self, key: Array, shape: Shape) -> Array:
        _, columns = np.tril_indices(self.k, -1)
        beta_shape = as_float(self.concentration)[..., None] + (self.k - 2 - columns) / 2
        # The inverse tanh of a stretched Beta is half the log ratio of two Gammas.
        first, second = jax.random.loggamma(key, beta_shape, (2, *shape, len(columns)))
        return (first - second) / 2


class LKJ(_Correlations):
    """``k x k`` correlation matrices, with density proportional to ``det ** (concentration - 1)``.

    The density is taken against the strict lower triangle. A concentration of 1 is uniform.
    """

    @property
    def bijector(self) -> Bijector:
        return repeat(corr_matrix(self.k), self.batch_shape)

    def pull_back(self, u: Array) -> Pullback:
        matrix, log_diagonals, log_dets = correlation_matrix(u, self.k)
        return self._pulled_back(matrix, self._log_density(log_diagonals), log_dets)

    def _log_prob(self, x: Array) -> Array:
        inside = SYMMETRIC.holds(x) & _are_ones(jnp.diagonal(x, axis1=-2, axis2=-1))
        inside &= CHOLESKY.holds(cholesky(x))
        factor = cholesky(jnp.where(inside[..., None, None], x, jnp.eye(self.k, dtype=x.dtype)))
        return jnp.where(inside, self._log_density(log_diagonal(factor)), -jnp.inf)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return correlation_matrix(self._sample_unconstrained(key, shape), self.k)[0]

    def _moments(self) -> Moments:
        identity, concentration = jnp.eye(self.k), as_float(self.concentration)[..., None, None]
        return Moments(identity, (1 - identity) / (2 * concentration + self.k - 1))


class LKJCholesky(_Correlations):
    """Cholesky factors of ``k x k`` correlation matrices that follow `LKJ`.

    The density is taken against the strict lower triangle of the factor.
    """

    @property
    def bijector(self) -> Bijector:
        return repeat(cholesky_corr(self.k), self.batch_shape)

    def pull_back(self, u: Array) -> Pullback:
        factor, log_diagonals, log_dets = correlation_factor(u, self.k)
        return self._pulled_back(factor, self._log_density(log_diagonals), log_dets)

    def _log_prob(self, x: Array) -> Array:
        inside = CHOLESKY.holds(x) & _are_ones(jnp.sum(x**2, axis=-1))
        log_diagonals = log_diagonal(jnp.where(inside[..., None, None], x, 1))
        return jnp.where(inside, self._log_density(log_diagonals), -jnp.inf)

    def _log_density(self, log_diagonals: Array) -> Array:
        return super()._log_density(log_diagonals) + log_det_of_product(log_diagonals)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return correlation_factor(self._sample_unconstrained(key, shape), self.k)[0]

    def _moments(self) -> Moments:
        row, column = np.indices(self.event_shape)
        concentration = as_float(self.concentration)[..., None, None]
        # A row is uniform in direction off the diagonal, and its diagonal is the root of a Beta.
        a, b = concentration + (self.k - 1 - row) / 2, row / 2
        half = jnp.full_like(a, 0.5)
        log_mean = log_rising_ratio(a, half) - log_rising_ratio(a + b, half) - jnp.log1p(b / a) / 2
        mean = jnp.where(row == column, jnp.exp(log_mean), 0)
        square = jnp.where(row == column, a, (column < row) / 2) / (a + b)
        return Moments(mean, square - mean**2)
