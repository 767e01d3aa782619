"""Fast, checked inference for posteriors with constrained parameters."""

import importlib
from typing import TYPE_CHECKING, Any

from pullback.bijectors import (
    Bijector,
    affine,
    bijector,
    chain,
    cholesky_corr,
    cholesky_cov,
    corr_matrix,
    cov_matrix,
    interval,
    ordered,
    positive,
    real,
    repeat,
    simplex,
    softplus,
    sum_to_zero,
    unit_interval,
    unit_vector,
)
from pullback.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Cauchy,
    Dirichlet,
    Distribution,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Laplace,
    LKJCholesky,
    Logistic,
    LogNormal,
    Mixture,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    Transformed,
    Truncated,
    Uniform,
    Univariate,
    Weibull,
)
from pullback.model import Model
from pullback.special import Tails

if TYPE_CHECKING:
    from pullback import plots
    from pullback.checks import (
        Calibration,
        CheckError,
        Report,
        calibrate,
        check_bijector,
        check_log_density,
    )
    from pullback.modes import (
        ConvergenceWarning,
        Integral,
        LaplaceFit,
        Mode,
        find_map,
        integrate,
        laplace,
    )
    from pullback.predictive import log_likelihood, predict
    from pullback.results import Fit, Fits, Problem, SamplingWarning, load
    from pullback.sampling import extend, sample, sample_many

# Loaded on first use: BlackJAX and Optax are slow to import, and bijectors need neither.
_LAZY = {
    "Calibration": "checks",
    "CheckError": "checks",
    "ConvergenceWarning": "modes",
    "Fit": "results",
    "Fits": "results",
    "Integral": "modes",
    "LaplaceFit": "modes",
    "Mode": "modes",
    "Problem": "results",
    "Report": "checks",
    "SamplingWarning": "results",
    "calibrate": "checks",
    "check_bijector": "checks",
    "check_log_density": "checks",
    "extend": "sampling",
    "find_map": "modes",
    "integrate": "modes",
    "laplace": "modes",
    "load": "results",
    "log_likelihood": "predictive",
    "predict": "predictive",
    "sample": "sampling",
    "sample_many": "sampling",
}

__all__ = [
    "Bernoulli",
    "Beta",
    "Bijector",
    "Binomial",
    "Calibration",
    "Categorical",
    "Cauchy",
    "CheckError",
    "ConvergenceWarning",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Fit",
    "Fits",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "Integral",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LaplaceFit",
    "LogNormal",
    "Logistic",
    "Mixture",
    "Mode",
    "Model",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Problem",
    "Report",
    "SamplingWarning",
    "StudentT",
    "Tails",
    "Transformed",
    "Truncated",
    "Uniform",
    "Univariate",
    "Weibull",
    "affine",
    "bijector",
    "calibrate",
    "chain",
    "check_bijector",
    "check_log_density",
    "cholesky_corr",
    "cholesky_cov",
    "corr_matrix",
    "cov_matrix",
    "extend",
    "find_map",
    "integrate",
    "interval",
    "laplace",
    "load",
    "log_likelihood",
    "ordered",
    "plots",
    "positive",
    "predict",
    "real",
    "repeat",
    "sample",
    "sample_many",
    "simplex",
    "softplus",
    "sum_to_zero",
    "unit_interval",
    "unit_vector",
]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("pullback.plots")
    if name not in _LAZY:
        raise AttributeError(f"module 'pullback' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pullback.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
