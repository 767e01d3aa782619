"""Families over vectors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers, Shape, as_float, is_known
from pullback.base.linalg import cholesky, log_diagonal, matvec, solve_lower
from pullback.bijectors import Bijector, real, repeat, simplex
from pullback.bijectors.vectors import log_simplex
from pullback.distributions.base import Distribution, Moments, Pullback
from pullback.distributions.domains import (
    CHOLESKY,
    FINITE,
    POSITIVE,
    SIMPLEX,
    SYMMETRIC,
    parameter,
    vector_of,
)
from pullback.distributions.location_scale import standard_normal_log_density
from pullback.special.derivatives import gradient_only_where
from pullback.special.gamma_ratios import log_gamma
from pullback.special.logspace import safe_log, times_log


class Dirichlet(Distribution):
    """Probability vectors, with the density taken against all but the last element."""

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
        log_x = safe_log(jnp.where(inside[..., None], x, 1))
        return jnp.where(inside, self._log_density(log_x), -jnp.inf)

    def _log_density(self, log_x: Array) -> Array:
        a = self.concentration
        return jnp.sum(times_log(a - 1, log_x) - log_gamma(a), axis=-1) + log_gamma(a.sum(axis=-1))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jax.random.dirichlet(key, as_float(self.concentration), shape)

    def _moments(self) -> Moments:
        total = self.concentration.sum(axis=-1, keepdims=True)
        mean = self.concentration / total
        return Moments(mean, mean * (1 - mean) / (total + 1))


class MultivariateNormal(Distribution):
    """Normal vectors. Give the covariance as ``cov=`` or its Cholesky factor as ``scale_tril=``."""

    loc: Numbers = parameter(vector_of(FINITE))
    scale_tril: Numbers = parameter(CHOLESKY)

    def __init__(self, loc: Numbers, *, cov: Numbers = None, scale_tril: Numbers = None) -> None:
        if self._one_of(cov=cov, scale_tril=scale_tril) == "cov":
            scale_tril = self._factorise(self._checked("cov", cov, SYMMETRIC))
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
        if cov.shape[-1] != cov.shape[-2]:
            raise ValueError(f"MultivariateNormal: cov has shape {cov.shape}, but must be square.")
        if not is_known(cov):
            is_definite = jnp.isfinite(log_diagonal(cholesky(cov))).all(axis=-1)
            is_valid = (SYMMETRIC.holds(cov) & is_definite)[..., None, None]
            return jnp.where(is_valid, cholesky(gradient_only_where(is_valid, cov)), jnp.nan)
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
        factor = as_float(self.scale_tril)
        z = solve_lower(factor, jnp.where(jnp.isinf(x), 0, x) - self.loc)
        log_prob = jnp.sum(standard_normal_log_density(z) - log_diagonal(factor), axis=-1)
        return jnp.where(jnp.isinf(x).any(axis=-1), -jnp.inf, log_prob)

    def _sample(self, key: Array, shape: Shape) -> Array:
        z = jax.random.normal(key, shape + self.event_shape)
        return self.loc + matvec(self.scale_tril, z)

    def _moments(self) -> Moments:
        return Moments(self.loc, jnp.sum(self.scale_tril**2, axis=-1))
