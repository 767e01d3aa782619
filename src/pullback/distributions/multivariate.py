"""Families over vectors and matrices."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln

from pullback.base.arrays import EQUALITY_TOLERANCE, Numbers, Shape, as_count, as_float, is_known
from pullback.base.precision import matmul
from pullback.base.pytree import static
from pullback.bijectors import Bijector, cholesky_corr, real, repeat, simplex
from pullback.bijectors.matrices import correlation_factor
from pullback.bijectors.vectors import log_simplex
from pullback.distributions.base import Distribution, Moments, Pullback
from pullback.distributions.domains import (
    CHOLESKY,
    FINITE,
    POSITIVE,
    SIMPLEX,
    Domain,
    parameter,
    vector_of,
)
from pullback.distributions.location_scale import standard_normal_log_density
from pullback.special.gamma_ratios import log_beta, log_rising_ratio
from pullback.special.logspace import times_log


def _is_symmetric(x: Numbers) -> Numbers:
    if x.shape[-1] != x.shape[-2]:
        return False
    sd = abs(x.diagonal(axis1=-2, axis2=-1)) ** 0.5
    allowed = EQUALITY_TOLERANCE * sd[..., :, None] * sd[..., None, :]
    return (abs(x - x.swapaxes(-2, -1)) <= allowed).all(axis=(-2, -1))


_SYMMETRIC = Domain("square and symmetric", _is_symmetric, ndim=2)


def _log_diagonal(factor: Array) -> Array:
    return jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1))


class Dirichlet(Distribution):
    """On the simplex, with the density taken against all but the last element."""

    concentration: Numbers = parameter(vector_of(POSITIVE))

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    @property
    def bijector(self) -> Bijector:
        return repeat(simplex(*self.event_shape), self.batch_shape)

    def pull_back(self, u: Array) -> Pullback:
        log_x, log_dets = log_simplex(u)
        return self._pulled_back(jnp.exp(log_x), self._log_density(log_x), log_dets)

    def _log_prob(self, x: Array) -> Array:
        inside = SIMPLEX.holds(x)
        log_x = jnp.log(jnp.where(inside[..., None], x, 1))
        return jnp.where(inside, self._log_density(log_x), -jnp.inf)

    def _log_density(self, log_x: Array) -> Array:
        a = self.concentration
        return jnp.sum(times_log(a - 1, log_x) - gammaln(a), axis=-1) + gammaln(a.sum(axis=-1))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jax.random.dirichlet(key, as_float(self.concentration), shape)

    def _moments(self) -> Moments:
        total = self.concentration.sum(axis=-1, keepdims=True)
        mean = self.concentration / total
        return Moments(mean, mean * (1 - mean) / (total + 1))


class MultivariateNormal(Distribution):
    """Give the covariance as ``cov=``, or its Cholesky factor as ``scale_tril=``."""

    loc: Numbers = parameter(vector_of(FINITE))
    scale_tril: Numbers = parameter(CHOLESKY)

    def __init__(self, loc: Numbers, *, cov: Numbers = None, scale_tril: Numbers = None) -> None:
        if self._one_of(cov=cov, scale_tril=scale_tril) == "cov":
            scale_tril = self._factorise(self._checked("cov", cov, _SYMMETRIC))
        loc = self._checked("loc", loc, FINITE)
        shape = np.shape(scale_tril) if is_known(scale_tril) else as_float(scale_tril).shape
        if len(shape) < 2 or shape[-2] != shape[-1] or jnp.shape(loc)[-1:] not in ((), shape[-1:]):
            raise ValueError(
                f"MultivariateNormal: loc has shape {jnp.shape(loc)} and the matrix {shape}. "
                "They must end in (k,) and (k, k)."
            )
        if jnp.ndim(loc) == 0:
            loc = [loc] * shape[-1]
        self._assign(loc=loc, scale_tril=scale_tril)
        self.__post_init__()

    @staticmethod
    def _factorise(cov: Numbers) -> Numbers:
        if not is_known(cov):
            return jnp.where(_is_symmetric(cov)[..., None, None], jnp.linalg.cholesky(cov), jnp.nan)
        try:
            return np.linalg.cholesky(np.asarray(cov, np.float64))
        except np.linalg.LinAlgError:
            raise ValueError("MultivariateNormal: cov must be positive definite.") from None

    @property
    def event_shape(self) -> Shape:
        return self.scale_tril.shape[-1:]

    @property
    def bijector(self) -> Bijector:
        return real(self.shape)

    def _log_prob(self, x: Array) -> Array:
        # vectorize maps over the residuals alone where it can: one solve, and no copied factors.
        whiten = jnp.vectorize(
            lambda factor, residual: solve_triangular(factor, residual, lower=True),
            signature="(k,k),(k)->(k)",
        )
        factor = as_float(self.scale_tril)
        z = whiten(factor, x - self.loc)
        log_prob = jnp.sum(standard_normal_log_density(z) - _log_diagonal(factor), axis=-1)
        return jnp.where(jnp.isinf(x).any(axis=-1), -jnp.inf, log_prob)

    def _sample(self, key: Array, shape: Shape) -> Array:
        z = jax.random.normal(key, (*shape, *self.event_shape, 1))
        return self.loc + matmul(self.scale_tril, z)[..., 0]

    def _moments(self) -> Moments:
        return Moments(self.loc, jnp.sum(self.scale_tril**2, axis=-1))


class LKJCholesky(Distribution):
    """Cholesky factors of ``k x k`` correlation matrices that follow the LKJ distribution.

    The density is taken against the strict lower triangle of the factor. A concentration of 1 is
    uniform over correlation matrices.
    """

    k: int = static()
    concentration: Numbers = parameter(POSITIVE)

    def __post_init__(self) -> None:
        self._assign(k=as_count(self.k, "LKJCholesky: k"))
        super().__post_init__()

    @property
    def event_shape(self) -> Shape:
        return (self.k, self.k)

    @property
    def bijector(self) -> Bijector:
        return repeat(cholesky_corr(self.k), self.batch_shape)

    def pull_back(self, u: Array) -> Pullback:
        factor, log_diagonal, log_dets = correlation_factor(u, self.k)
        return self._pulled_back(factor, self._log_density(log_diagonal), log_dets)

    def _log_prob(self, x: Array) -> Array:
        unit_rows = (jnp.abs(jnp.sum(x**2, axis=-1) - 1) <= EQUALITY_TOLERANCE).all(axis=-1)
        inside = CHOLESKY.holds(x) & unit_rows
        log_diagonal = _log_diagonal(jnp.where(inside[..., None, None], x, 1))
        return jnp.where(inside, self._log_density(log_diagonal), -jnp.inf)

    def _log_density(self, log_diagonal: Array) -> Array:
        concentration = as_float(self.concentration)[..., None]
        below = jnp.arange(self.k - 1, 0, -1, dtype=log_diagonal.dtype)
        kernel = (below + 2 * concentration - 3) * log_diagonal[..., 1:]
        # Each partial correlation in a column is Beta(shape, shape), stretched over (-1, 1).
        shape = concentration + (below - 1) / 2
        log_normaliser = below * ((2 * shape - 1) * math.log(2) + log_beta(shape, shape))
        return jnp.sum(kernel - log_normaliser, axis=-1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        _, columns = np.tril_indices(self.k, -1)
        beta_shape = as_float(self.concentration)[..., None] + (self.k - 2 - columns) / 2
        # The inverse tanh of a stretched Beta is half the log ratio of two Gammas.
        first, second = jax.random.loggamma(key, beta_shape, (2, *shape, len(columns)))
        return correlation_factor((first - second) / 2, self.k)[0]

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
