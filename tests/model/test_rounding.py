"""Inputs that were rounded to float32 before the model saw them."""

import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from tests.sampling.assertions import assert_moments, sample_with_problems

DATE = 2450000.123
CLOSE = DATE + np.array([-0.01, 0, 0.01])


def in_data(y, sd=0.01):
    return pb.Model(
        {"t": pb.Normal(DATE, 1)},
        observed=lambda t, data: {"y": pb.Normal(t, data["sd"])},
        data={"y": y, "sd": sd},
    )


def in_closure(y):
    return pb.Model({"t": pb.Normal(DATE, 1)}, lambda t: pb.Normal(t, 0.01).log_prob(y).sum())


@pytest.mark.parametrize("build", [in_data, in_closure])
def test_values_that_rounding_has_visibly_spoilt_are_refused(build):
    with pytest.raises(ValueError, match=r"arrived as float32.*steps of 0\.25"):
        pb.find_map(build(jnp.array(CLOSE)), scale="constrained")


@pytest.mark.parametrize("build", [in_data, in_closure])
def test_a_single_rounded_value_is_reported_with_its_effect(build):
    problems, _ = sample_with_problems(build(jnp.array(DATE)))
    shift = float(str(problems["precision"]).split("by about ")[1].split()[0])
    assert shift == pytest.approx(0.25 / 12**0.5 / 0.01, rel=0.3)


def test_rounding_that_does_not_matter_and_float64_are_clean():
    assert_moments(pb.sample(in_data(DATE), seed=1).draws["t"], DATE, 0.01)
    assert not pb.sample(in_data(jnp.array(DATE), sd=5.0), seed=1).problems


def test_each_of_many_data_sets_is_judged():
    with pytest.warns(pb.SamplingWarning, match="report precision"):
        fits = pb.sample_many(in_data(jnp.array(DATE)), {"sd": [0.01, 5.0]}, seed=1)
    assert fits.healthy.tolist() == [False, True]
