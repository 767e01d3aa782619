"""Posteriors that need what warm-up learns, and ones that defeat it."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from tests import hard_targets, scoring
from tests.sampling.assertions import assert_moments, sample_with_problems
from tests.sampling.models import FAMILIES


@pytest.mark.parametrize("name", hard_targets.SOLVABLE)
def test_hard_targets_come_out_right_with_no_problems(name):
    target = hard_targets.SOLVABLE[name]()
    fit = pb.sample(target.model, seed=1)
    assert target.error(fit.draws) < scoring.MOST_STANDARD_ERRORS
    if name == "vague_commensurate":
        assert_moments(np.log(fit.draws["tau"]), 0.83051, 3.4824)
        assert_moments(fit.draws["tau"] > 100, 0.15972, np.sqrt(0.15972 * 0.84028))
        assert_moments(fit.draws["theta_c"], 11.964411, 0.664769)
        tau = fit.summary()["tau"]
        assert abs(tau["mean"] - 87.771) < 4.5 * tau["mcse_mean"] < 40
    if name == "spondylitis":
        assert_moments(1 / (1 + np.exp(-fit.draws["new"])), 0.258278, 0.087414)


@pytest.mark.parametrize("name", hard_targets.DEFEATING)
def test_defeating_targets_are_right_or_say_so(name):
    target = hard_targets.DEFEATING[name]()
    problems, fit = sample_with_problems(target.model, init=target.init)
    assert problems or target.error(fit.draws) < scoring.MOST_STANDARD_ERRORS
    expected = {"rough_funnel": "funnel", "cauchy_tails": "heavy_tails", "two_modes": "modes"}
    assert problems[expected[name]].names[0] == ("v" if name == "rough_funnel" else "x")


def test_funnels_of_every_family_and_depth():
    fit = pb.sample(FAMILIES, seed=1)
    assert set(fit.tuning.standardised) == {"level", "nested", "rate", "pairs"}
    draws = fit.draws
    assert_moments(np.log(draws["sd"]), 0, 1)
    residuals = (draws["pairs"] - draws["level"][:, :, None]) / draws["sd"][:, :, None]
    assert_moments(residuals, 0, 1)


def test_nested_levels_with_strong_data_mix_well():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 2, 6) + rng.normal(0, 0.5, (10, 6))
    model = pb.Model(
        {
            "sd": pb.HalfNormal(2).expand(2),
            "school": lambda sd: pb.Normal(0, sd[0]).expand(6),
            "pupil": lambda school, sd: pb.Normal(school, sd[1]).expand((10, 6)),
        },
        lambda pupil: pb.Normal(pupil, 0.01).log_prob(y).sum(),
    )
    fit = pb.sample(model, seed=1)
    assert fit.num_gradients / fit.diagnostics.ess_tail.min() < 30


def two_regions(log_weight, sd):
    """A unit normal at 0, and one with this weight and sd at 60, in 3 dimensions."""

    def log_density(x, data):
        far = data["log_weight"] + pb.Normal(60, data["sd"]).log_prob(x).sum()
        return jnp.logaddexp(pb.Normal(0, 1e-3).log_prob(x).sum(), far)

    return pb.Model({"x": pb.real(3)}, log_density, data={"log_weight": log_weight, "sd": sd})


def test_a_stray_chain_is_restarted_only_if_its_region_has_no_mass():
    starts = [{"x": 0}] * 3 + [{"x": 60}]
    model = two_regions(-80.0, 1.0)
    fit = pb.sample(model, seed=1, init=starts)
    assert any("Restarted chains [3]" in event for event in fit.tuning.events)
    assert_moments(fit.draws["x"], 0, 1e-3)

    # Just as heavy as the first mode, and yet 25 lower in log density.
    problems, fit = sample_with_problems(model.with_data({"log_weight": 0, "sd": 4}), init=starts)
    assert not any("Restarted" in event for event in fit.tuning.events)
    assert problems.keys() & {"modes", "r_hat"}
    assert (fit.draws["x"][3] > 30).all()
    assert stats.kstest(fit.draws["x"][:3, ::10].ravel(), stats.norm(0, 1e-3).cdf).pvalue > 1e-3


def test_easy_models_pay_for_no_response():
    fit = pb.sample(pb.Model({"x": pb.Normal(0, 1).expand(5)}), seed=1)
    assert (fit.tuning.warmup, fit.tuning.events) == (200, ())
