"""The models that are normal once tau is given, as the few numbers that decide them."""

from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback.borrowing import inputs
from pullback.borrowing.endpoints import Normal
from pullback.borrowing.models import plan_of
from pullback.borrowing.plan import Plan, Values, rows_of


class Gaussian(NamedTuple):
    mean: Any
    variance: Any

    def times(self, other: Gaussian) -> Gaussian:
        """The normalised product of two densities. The other's variance may be infinite."""
        precision = 1 / self.variance + 1 / other.variance
        mean = self.mean + (other.mean - self.mean) / other.variance / precision
        return Gaussian(mean, 1 / precision)

    def log_overlap(self, other: Gaussian) -> Any:
        """The log of the integral of that product."""
        variance = self.variance + other.variance
        return -0.5 * (np.log(2 * np.pi * variance) + (self.mean - other.mean) ** 2 / variance)


class NormalTrial(NamedTuple):
    history: Gaussian  # The posterior of theta_h from the historical data alone.
    control: Gaussian  # The control arm's mean, and its sampling variance.
    treatment: Gaussian | None  # The posterior of theta_t.
    log_evidence: Any  # Of the historical and treatment arms.


def obstacle(plan: Plan) -> str | None:
    """Why the model is not normal given tau."""
    if not isinstance(plan.endpoint, Normal):
        return "the endpoint is not normal"
    if plan.coefficient_priors:
        return "there are covariates"
    if plan.is_hierarchical:
        return "between_study_sd is not 0"
    if not all(isinstance(x, pb.Normal | None) for x in (plan.prior, plan.treatment_prior)):
        return "a prior on theta is not a pb.Normal"
    return None


def normal_trial(model: pb.Model, varying: Values | None = None) -> NormalTrial:
    """``varying`` replaces current arms' entries of the data, and may hold arrays."""
    plan, data = plan_of(model), model.data | dict(varying or {})
    if reason := obstacle(plan):
        raise ValueError(
            f"Quadrature and the Gibbs sampler need a model that is normal given tau, but {reason}."
            " Sample it instead."
        )
    for name, value in data.items():  # Model.with_data takes any numbers.
        if name.startswith(("mean", "sd", "n", "tau")) and name != "tau_coordinates":
            rule = inputs.FINITE if name.startswith("mean") else inputs.POSITIVE
            inputs.numbers(np.ravel(value), f"data[{name!r}]", rule)
    history, log_evidence = _gaussian(plan.prior), 0.0
    for study in zip(*map(np.atleast_1d, _observed(data, "h")), strict=True):
        log_evidence += history.log_overlap(Gaussian(*study))
        history = history.times(Gaussian(*study))
    treatment = None
    if plan.treatment_prior is not None:
        prior, observed = _gaussian(plan.treatment_prior), _observed(data, "t")
        treatment, log_evidence = prior.times(observed), log_evidence + prior.log_overlap(observed)
    return NormalTrial(history, _observed(data, "c"), treatment, log_evidence)


def _gaussian(prior: Any) -> Gaussian:
    return Gaussian(float(prior.loc), float(prior.scale) ** 2)


def _observed(data: Values, arm: str) -> Gaussian:
    rows = rows_of(data, arm)
    return Gaussian(rows["mean"], rows["sd"] ** 2 / rows["n"])
