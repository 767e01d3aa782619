"""Posteriors that trap a sampler's control. A seed costs little once a model is compiled."""

import functools
import warnings

import numpy as np
import pytest

import pullback as pb
from tests import scoring, traps
from tests.hard_targets import HardTarget
from tests.sampling.assertions import assert_moments

ABSORPTION = functools.cache(traps.absorption)


def fits(target, seeds, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pb.SamplingWarning)
        return [pb.sample(target.model, seed=s, init=target.init, **options) for s in range(seeds)]


def kinds(fit):
    return {problem.kind for problem in fit.problems}


def is_right(target, fit):
    return target.error(fit.draws) < scoring.MOST_STANDARD_ERRORS


def has_low_ess(fit):
    """Under 400 for a typical element of a parameter, or beyond chance for the least of many."""
    ess = np.fmin(fit.diagnostics.ess_bulk, fit.diagnostics.ess_tail)
    ends = np.cumsum([x[0, 0].size for x in fit.draws.values()])
    return any(
        np.median(own) < 400 or own.min() < 400 * np.exp(-np.sqrt(np.log(own.size) / 8))
        for own in np.split(ess, ends[:-1])
    )


@pytest.mark.parametrize("name", traps.DEFEATING)
def test_no_seed_is_clean_and_wrong(name):
    target = traps.DEFEATING[name]()
    runs = fits(target, 60)
    assert [fit.seed for fit in runs if not fit.problems and not is_right(target, fit)] == []


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("raw_covariates", 60),
        ("calendar_years", 60),
        ("predator_prey", 2),
    ],
)
def test_every_seed_is_clean_and_right(name, seeds):
    target = traps.SOLVABLE[name]()
    for fit in fits(target, seeds):
        assert not fit.problems
        assert is_right(target, fit)


@pytest.mark.parametrize(
    ("name", "seeds", "floor"),
    [("exponential_group_sd", 10, 0), ("student_vector", 10, 0), ("basis_gp", 4, 300)],
)
def test_a_healthy_model_that_mixes_slowly_is_right_and_raises_no_false_alarm(name, seeds, floor):
    target = traps.SOLVABLE[name]()
    for fit in fits(target, seeds):
        assert kinds(fit) == ({"low_ess"} if has_low_ess(fit) else set())
        assert fit.diagnostics.least_ess > floor
        assert is_right(target, fit)


@pytest.mark.parametrize("seed", [6, 43, 44])
def test_a_scout_that_a_solver_has_stranded_neither_hangs_the_run_nor_becomes_a_chain(seed):
    """Unlimited probes would go from it to rates of 1e6, or the adjoint's gradient is wrong."""
    target = ABSORPTION()
    assert is_right(target, pb.sample(target.model, seed=seed))


def test_chains_stay_in_a_mode_that_is_low_thin_and_heavy():
    for fit in fits(traps.thin_rotated_mode_started(), 5):
        along = fit.draws["x"].sum(axis=-1) / 20**0.5
        assert_moments(along[:2], -8, 1)
        assert (abs(along[2:]) < 1).all()
        assert kinds(fit) & {"modes", "r_hat"}


def test_a_spike_that_the_draws_lack_is_reported():
    """It holds 0.058 of the mass."""
    runs = fits(traps.spike_without_cdf(), 30)
    missed = [fit for fit in runs if (abs(fit.draws["x"]) < 0.03).mean() < 0.01]
    missed = [fit for fit in missed if fit.diagnostics.least_ess > 400]
    assert missed
    for fit in missed:
        (problem,) = (each for each in fit.problems if each.kind == "missed_region")
        assert problem.names == ("x",)


@pytest.mark.parametrize("others", [{}, {"other": pb.Exponential(rate=1).expand(40)}], ids=len)
def test_a_mode_that_one_chain_leaves_out_is_reported(others):
    model = pb.Model(
        {"a": pb.Normal(0, 3), **others}, lambda a: pb.Normal(a * a, 0.2).log_prob(4.0)
    )
    runs = fits(HardTarget(model, None), 8, chains=1, draws=4000)
    seen = [fit for fit in runs if np.ptp(fit.continuation["landmarks"][:, 0]) > 3]
    assert len(seen) > 6  # One chain has eight scouts, which may all find the same mode.
    for fit in seen:
        assert ("missed_region", ("a",)) in [(each.kind, each.names) for each in fit.problems]


def test_a_neck_is_entered_or_reported():
    """Means and sds hardly show a missing tail."""
    bound = traps.hidden_scale_quantile(0.01)
    for fit in fits(traps.rough_hidden_scale(), 60):
        if not fit.problems:
            assert_moments(fit.draws["tau"] < bound, 0.01, 0.0099**0.5)
        assert "tau" in {name for problem in fit.problems for name in problem.names} or not kinds(
            fit
        )


def test_kept_draws_do_not_depend_on_what_they_show():
    """A run that was made again after divergences would not begin as a shorter one does."""
    target = traps.hidden_scale()
    for short, long in zip(fits(target, 20, draws=30), fits(target, 20), strict=True):
        np.testing.assert_array_equal(short.draws["tau"], long.draws["tau"][:, :30])
        assert long.tuning.transitions_per_draw == 1


def test_many_chains_cover_both_sides_of_a_seam():
    for fit in fits(traps.seam(), 3, chains=64, draws=100):
        assert 0 < (fit.draws["mu"] > 0).mean() < 1
        assert fit.problems
