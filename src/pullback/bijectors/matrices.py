"""Maps onto correlation and covariance matrices and their Cholesky factors."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import as_count
from pullback.base.linalg import matmul
from pullback.bijectors.base import Bijector
from pullback.special.logspace import softplus


def correlation_factor(u: Array, k: int) -> tuple[Array, Array, Array]:
    """The factor, the log of its diagonal and the log-det of `cholesky_corr`, on the last axis."""
    rows, columns = np.tril_indices(k, -1)
    free = jnp.zeros((*u.shape[:-1], k, k), u.dtype).at[..., rows, columns].set(u)
    below = np.tri(k, k, -1, dtype=bool)
    # sech(u) ** 2 is the share of a row's squared length that a partial correlation leaves over.
    log_sech = jnp.where(below, math.log(2) - (softplus(2 * free) + softplus(-2 * free)) / 2, 0)
    log_left = jnp.cumsum(jnp.roll(log_sech, 1, axis=-1), axis=-1)
    factor = jnp.where(np.eye(k, dtype=bool), 1, jnp.tanh(free)) * jnp.exp(log_left)
    log_det = jnp.sum(jnp.where(below, 2 * log_sech + log_left, 0), axis=(-2, -1))
    return factor, jnp.sum(log_sech, axis=-1), log_det


def log_det_of_product(log_diagonal: Array) -> Array:
    """The log-det of ``L @ L.T`` in a correlation factor ``L``, from the log of its diagonal."""
    rows_below = jnp.arange(log_diagonal.shape[-1] - 1, -1, -1, dtype=log_diagonal.dtype)
    return jnp.sum(rows_below * log_diagonal, axis=-1)


def correlation_matrix(u: Array, k: int) -> tuple[Array, Array, Array]:
    """As `correlation_factor`, but with the matrix and the log-det of `corr_matrix`."""
    factor, log_diagonal, log_det = correlation_factor(u, k)
    matrix = jnp.where(np.eye(k, dtype=bool), 1, _times_transpose(factor))
    return matrix, log_diagonal, log_det + log_det_of_product(log_diagonal)


def _covariance_factor(u: Array, k: int) -> tuple[Array, Array, Array]:
    log_sd = u[:k]
    factor, log_diagonal, log_det = correlation_factor(u[k:], k)
    log_det += jnp.sum(jnp.arange(1, k + 1, dtype=u.dtype) * log_sd - log_diagonal)
    return jnp.exp(log_sd)[:, None] * factor, log_sd + log_diagonal, log_det


def _partial_correlations(factor: Array) -> Array:
    """The ``u`` of a factor's rows, whatever their lengths."""
    rows, columns = np.tril_indices(len(factor), -1)
    left = jax.lax.cumsum(factor**2, axis=1, reverse=True)
    return jnp.arcsinh(factor[rows, columns] * jax.lax.rsqrt(left[rows, columns + 1]))


def _log_sds_and_partial_correlations(factor: Array) -> Array:
    log_sd = jnp.log(jnp.sum(factor**2, axis=1)) / 2
    return jnp.concatenate([log_sd, _partial_correlations(factor)])


def _times_transpose(factor: Array) -> Array:
    product = matmul(factor, factor.mT)
    return jnp.where(np.tri(factor.shape[-1], dtype=bool), product, product.mT)


class MatrixBijector(Bijector):
    @property
    def start_scale(self) -> float:
        # Many large partial correlations multiply into a numerically singular matrix.
        return self.shape[0] ** -0.5


class CholeskyCorr(MatrixBijector):
    support = "of lower-triangular matrices with a positive diagonal and rows of length 1"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        factor, _, log_det = correlation_factor(u, self.shape[0])
        return factor, log_det

    def _inverse(self, x: Array) -> Array:
        return _partial_correlations(x)


class CorrMatrix(MatrixBijector):
    support = "of symmetric positive-definite matrices with a unit diagonal"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        matrix, _, log_det = correlation_matrix(u, self.shape[0])
        return matrix, log_det

    def _inverse(self, x: Array) -> Array:
        return _partial_correlations(jnp.linalg.cholesky(x))


class CholeskyCov(MatrixBijector):
    support = "of lower-triangular matrices with a positive diagonal"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        factor, _, log_det = _covariance_factor(u, self.shape[0])
        return factor, log_det

    def _inverse(self, x: Array) -> Array:
        return _log_sds_and_partial_correlations(x)


class CovMatrix(MatrixBijector):
    support = "of symmetric positive-definite matrices"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        k = self.shape[0]
        factor, log_diagonal, log_det = _covariance_factor(u, k)
        log_det += k * math.log(2) + jnp.sum(jnp.arange(k, 0, -1, dtype=u.dtype) * log_diagonal)
        return _times_transpose(factor), log_det

    def _inverse(self, x: Array) -> Array:
        return _log_sds_and_partial_correlations(jnp.linalg.cholesky(x))


def cholesky_corr(k: int) -> CholeskyCorr:
    """Cholesky factors of ``k x k`` correlation matrices; ``tanh(u)`` are partial correlations.

    The log-det is taken against the strict lower triangle of the factor.
    """
    k = as_count(k, "k")
    return CholeskyCorr((k * (k - 1) // 2,), (k, k))


def corr_matrix(k: int) -> CorrMatrix:
    """``k x k`` correlation matrices. The log-det is taken against the strict lower triangle."""
    k = as_count(k, "k")
    return CorrMatrix((k * (k - 1) // 2,), (k, k))


def cholesky_cov(k: int) -> CholeskyCov:
    """Cholesky factors of ``k x k`` covariances: ``k`` log sds, then a `cholesky_corr`.

    The log-det is taken against the lower triangle of the factor.
    """
    k = as_count(k, "k")
    return CholeskyCov((k * (k + 1) // 2,), (k, k))


def cov_matrix(k: int) -> CovMatrix:
    """``k x k`` covariance matrices. The log-det is taken against the lower triangle."""
    k = as_count(k, "k")
    return CovMatrix((k * (k + 1) // 2,), (k, k))
