"""Trials that the tests share, and so compile once, and an oracle for the binomial ones."""

import numpy as np
import pandas as pd
from scipy import special, stats

import pullback as pb
from pullback import borrowing

GAMMA = pb.Gamma(2, rate=0.5)
HIGHER = borrowing.Success("difference", above=0)


def normal(precision=GAMMA, mean=12.4, treatment=None, **options):
    arguments = {
        "historical": borrowing.NormalArm(mean=10.8, sd=2.5, n=10),
        "control": borrowing.NormalArm(mean=mean, sd=2.0, n=8),
        "treatment": None if treatment is None else borrowing.NormalArm(treatment, sd=2.0, n=8),
        "prior": pb.Normal(10, 5),
        "precision": precision,
    }
    return borrowing.commensurate(**arguments | options)


def binomial(historical=(30, 100), control=(12, 30), treatment=(20, 30), precision=GAMMA):
    return borrowing.commensurate(
        historical=borrowing.BinomialArm(*historical),
        control=borrowing.BinomialArm(*control),
        treatment=borrowing.BinomialArm(*treatment),
        prior=pb.Normal(0, 10),
        precision=precision,
    )


LOGITS = np.arange(-50, 50.01, 0.05)
RISKS = special.expit(LOGITS)
# Under tau ~ Gamma(2, 0.5) the drift is Student's t, with 4 degrees of freedom and scale 1/2.
GAMMA_LINK = stats.t(4, scale=0.5).pdf


def likelihood(events, n):
    return np.exp(events * special.log_expit(LOGITS) + (n - events) * special.log_expit(-LOGITS))


def alone(events, n):
    """An arm's posterior on the grid, under a Normal(0, 10) prior."""
    weights = stats.norm(0, 10).pdf(LOGITS) * likelihood(events, n)
    return weights / weights.sum()


def linked(historical, control, link=GAMMA_LINK):
    """The control's posterior on the grid, where the drift has the prior density ``link``."""
    weights = np.convolve(alone(*historical), link(LOGITS), "same") * likelihood(*control)
    return weights / weights.sum()


def moments(weights, values):
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def patients(count=40):
    """Two historical studies and a trial. Age is prognostic, and higher in the history."""
    rng = np.random.default_rng(3)
    arm = np.repeat(["a", "b", "placebo", "drug"], count)
    age = rng.normal(60, 8, len(arm)) + 8 * np.isin(arm, ["a", "b"])
    eta = 0.05 * (age - 60) - 0.6 * (arm == "drug")
    wait = rng.exponential(np.exp(-eta))
    columns = {
        "arm": arm,
        "age": age,
        "sex": rng.choice(["female", "male"], len(arm)),
        "value": rng.normal(eta),
        "response": rng.random(len(arm)) < special.expit(eta),
        "time": np.minimum(wait, 2),
        "died": wait < 2,
    }
    return pd.DataFrame(columns)


def from_frame(kind, frame=None, historical=("a", "b"), covariates=("age", "sex"), **columns):
    return borrowing.arms_from_frame(
        patients() if frame is None else frame,
        kind,
        by="arm",
        historical=historical,
        control="placebo",
        treatment="drug",
        covariates=covariates,
        **columns,
    )
