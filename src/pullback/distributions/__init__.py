"""Distributions: priors that bring their own support, and likelihoods."""

from pullback.distributions.base import Distribution
from pullback.distributions.bounded import Beta, Uniform
from pullback.distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    NegativeBinomial,
    Poisson,
)
from pullback.distributions.location_scale import Cauchy, Laplace, Logistic, Normal, StudentT
from pullback.distributions.mixture import Mixture
from pullback.distributions.multivariate import Dirichlet, LKJCholesky, MultivariateNormal
from pullback.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Weibull,
)
from pullback.distributions.transformed import Transformed
from pullback.distributions.truncated import Truncated
from pullback.distributions.univariate import Univariate

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "Transformed",
    "Truncated",
    "Uniform",
    "Univariate",
    "Weibull",
]
