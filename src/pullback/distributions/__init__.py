"""Distributions: priors that bring their own support, and likelihoods."""

from pullback.distributions.base import Distribution
from pullback.distributions.bounded import Beta, Uniform
from pullback.distributions.categorical import (
    Categorical,
    DirichletMultinomial,
    Multinomial,
    OrderedLogistic,
)
from pullback.distributions.censored import Censored
from pullback.distributions.correlation import LKJ, LKJCholesky
from pullback.distributions.discrete import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    NegativeBinomial,
    Poisson,
)
from pullback.distributions.location_scale import Cauchy, Laplace, Logistic, Normal, StudentT
from pullback.distributions.masked import Masked
from pullback.distributions.mixture import Mixture
from pullback.distributions.multivariate import Dirichlet, MultivariateNormal
from pullback.distributions.ordered import Ordered
from pullback.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Weibull,
)
from pullback.distributions.structured import AR1, ICAR, RandomWalk
from pullback.distributions.transformed import Transformed
from pullback.distributions.truncated import Truncated
from pullback.distributions.univariate import Univariate

__all__ = [
    "AR1",
    "ICAR",
    "LKJ",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Dirichlet",
    "DirichletMultinomial",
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
    "Masked",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "Poisson",
    "RandomWalk",
    "StudentT",
    "Transformed",
    "Truncated",
    "Uniform",
    "Univariate",
    "Weibull",
]
