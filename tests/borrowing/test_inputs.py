import math

import numpy as np
import pytest

import pullback as pb
from pullback import borrowing
from pullback.borrowing import (
    BinomialArm,
    NormalArm,
    PoissonArm,
    SpikeAndSlab,
    Success,
    SurvivalArm,
)
from tests.borrowing.trials import GAMMA, HIGHER, binomial, from_frame, normal, patients

FOLLOWED = SurvivalArm([1, 2], [1, 0])


def adjusted(**columns):
    return NormalArm.from_observations([1, 2], sd=1, covariates=columns)


def responses(frame=None, **options):
    return from_frame(BinomialArm, frame, events="response", **options)


def design(model, success=HIGHER, drifts=0, **options):
    return borrowing.operating_characteristics(model, success, drifts, **options)


MISTAKES = {
    "more events than patients": lambda: BinomialArm(events=11, n=10),
    "events is -1": lambda: BinomialArm(events=-1, n=10),
    "events is 0.3": lambda: BinomialArm(events=0.3, n=10),
    "n is 0": lambda: BinomialArm(events=0, n=0),
    "list of arms": lambda: BinomialArm(events=[1, 2], n=[10, 10]),
    "sd is -2": lambda: NormalArm(mean=1, sd=-2, n=8),
    "mean is missing": lambda: NormalArm(mean=math.nan, sd=2, n=8),
    "values is empty": lambda: NormalArm.from_observations([], sd=1),
    r"values\[1\] is missing": lambda: NormalArm.from_observations([1, None], sd=1),
    r"events\[0\] is 2, but must be 0 or 1": lambda: BinomialArm.from_observations([2, 1]),
    "numbers only": lambda: BinomialArm.from_observations(["yes", "no"]),
    "exposure is 0": lambda: PoissonArm(events=0, exposure=0),
    "lengths": lambda: SurvivalArm([1, 2], [1, 0, 1]),
    r"time\[1\] is -2": lambda: SurvivalArm([1, -2], [1, 0]),
    "SurvivalArm is empty": lambda: SurvivalArm([], []),
    "historical is empty": lambda: normal(historical=[]),
    "same endpoint": lambda: normal(historical=BinomialArm(1, 2)),
    "prior on the mean": lambda: normal(prior=pb.Beta(1, 1)),
    "precision is -1": lambda: normal(-1),
    "can be negative": lambda: normal(pb.Normal(5, 1)),
    "one continuous number": lambda: normal(GAMMA.expand(2)),
    "hides a mixture": lambda: normal(pb.Transformed(pb.Mixture([1.0], [GAMMA]), pb.affine(0, 2))),
    "spike must be the higher": lambda: SpikeAndSlab(spike=0.001, slab=GAMMA, spike_weight=0.5),
    "spike_weight is 50": lambda: SpikeAndSlab(spike=100, slab=GAMMA, spike_weight=50),
    "cuts would have no effect": lambda: normal(cuts=[1]),
    "longest follow-up, 2": lambda: normal(historical=FOLLOWED, control=FOLLOWED, cuts=[3]),
    "same covariates": lambda: normal(control=adjusted(age=[1, 2])),
    "same for every": lambda: normal(historical=adjusted(x=[1, 1]), control=adjusted(x=[1, 1])),
    r"\['sex'\] has missing .* index 1": lambda: adjusted(sex=["male", None]),
    "column of text": lambda: adjusted(sex=["male", "female", 1]),
    "no column 'weight'": lambda: responses(covariates=["weight"]),
    r"\['age'\] has missing .* in 160": lambda: responses(patients().assign(age=np.nan)),
    "Name each label once": lambda: responses(historical="a"),
    "not normal": lambda: borrowing.gibbs(binomial()),
    "chains is 0": lambda: borrowing.gibbs(normal(), chains=0),
    r"data\['sd_c'\]": lambda: borrowing.quadrature(normal().with_data({"sd_c": -2.0})),
    "must come from borrowing": lambda: borrowing.compare(pb.Model({"x": GAMMA})),
    "exactly one of above": lambda: Success("difference"),
    "margin of risk_ratio is 0": lambda: Success("risk_ratio", above=0),
    "no treatment arm": lambda: design(normal()),
    "the contrasts are": lambda: design(binomial(), Success("hazard_ratio", below=1)),
    "power needs a true difference > 0": lambda: design(binomial(), effect=-0.2),
    "no treatment gives": lambda: design(binomial(), drifts=[3], effect=0.2),
    "not an option": lambda: design(binomial(), trails=10),
    "the limit is": lambda: design(binomial(), trials=10**9),
    "a spike and a slab": lambda: borrowing.tipping_point(binomial(), HIGHER, over="spike_weight"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_impossible_input_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


def test_equal_priors_share_a_compiled_program_and_others_do_not():
    model = normal(pb.Gamma(2, rate=0.5), mean=1)
    assert model.signature == normal(mean=2).signature and model.data["mean_c"] == 1
    assert model.signature != normal(pb.Gamma(2, scale=0.5)).signature
    assert model.signature != normal(pb.Weibull(2, scale=0.5)).signature
