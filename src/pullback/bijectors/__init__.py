"""Pure maps from unconstrained space onto constrained sets, with their log-det-Jacobians."""

from pullback.bijectors.base import Bijector
from pullback.bijectors.combinators import chain, repeat
from pullback.bijectors.custom import bijector
from pullback.bijectors.elementwise import interval, positive, real, softplus, unit_interval
from pullback.bijectors.linear import affine
from pullback.bijectors.matrices import cholesky_corr, cholesky_cov, corr_matrix, cov_matrix
from pullback.bijectors.vectors import ordered, simplex, sum_to_zero, unit_vector

__all__ = [
    "Bijector",
    "affine",
    "bijector",
    "chain",
    "cholesky_corr",
    "cholesky_cov",
    "corr_matrix",
    "cov_matrix",
    "interval",
    "ordered",
    "positive",
    "real",
    "repeat",
    "simplex",
    "softplus",
    "sum_to_zero",
    "unit_interval",
    "unit_vector",
]
