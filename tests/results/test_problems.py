import numpy as np
import pytest

from pullback.results.problems import low_energy_mixing
from tests.results.fits import autoregressive, fit_of

SHAPE = (4, 1000)
FINE = autoregressive(9, SHAPE)


def found(draws, **options):
    problems = fit_of({"fine": autoregressive(9, draws.shape[:2]), "x": draws}, **options).problems
    return {problem.kind: problem.names for problem in problems}


@pytest.mark.parametrize(
    ("shape", "correlation", "superchains"),
    [((4, 1000, 3000), 0.6, None), ((1024, 100, 20), 0.6, 16), ((1024, 6, 200), 0.9, 16)],
)
def test_a_healthy_run_raises_no_alarm_however_many_elements(shape, correlation, superchains):
    assert found(autoregressive(0, shape, correlation), superchains=superchains) == {}


def test_a_chain_with_the_wrong_spread():
    x = autoregressive(0, SHAPE) * np.array([1, 1, 1, 0.1])[:, None]
    assert fit_of({"x": x}).summary()["x"]["r_hat"] > 1.01
    assert found(x)["r_hat"] == ("x",)


def test_one_bad_element_among_many_is_found():
    x = autoregressive(0, (*SHAPE, 500))
    x[0, :, 123] += 0.6
    (problem, *_) = fit_of({"x": x}).problems
    assert "x[123]" in str(problem)


def test_superchains_that_remember_their_start():
    x = autoregressive(0, (256, 6)) + np.repeat(np.arange(16) % 2, 16)[:, None] * 1.5
    assert found(x, superchains=16)["r_hat"] == ("x",)


def test_separate_modes():
    assert found(autoregressive(0, SHAPE) + np.array([-8, -8, 8, 8])[:, None])["modes"] == ("x",)


@pytest.mark.parametrize("frozen", [[2], [0, 1, 2, 3]])
def test_frozen_chains(frozen):
    x = autoregressive(0, SHAPE)
    x[frozen] = 0.1
    (problem, *_) = fit_of({"x": x}).problems
    assert (problem.kind, problem.names) == ("frozen", ("x",))
    assert f"{len(frozen)} of 4 chains" in str(problem)


def test_low_ess_suggests_enough_draws():
    fit = fit_of({"fine": FINE, "x": autoregressive(0, SHAPE, 0.9)})
    problem = fit.problems[-1]
    assert (problem.kind, problem.names) == ("low_ess", ("x",))
    assert 2000 <= int(str(problem).split("draws=")[1].rstrip(".")) <= 5000
    assert "Problem: The effective" in str(fit.summary())
    assert set(found(autoregressive(0, (4, 2)))) == {"low_ess"}


def test_divergences_say_where_they_are():
    x = autoregressive(0, SHAPE)
    (problem,) = fit_of({"fine": FINE, "x": x}, diverging=x < -2.5).problems
    assert (problem.kind, problem.names) == ("divergences", ("x",))
    assert "low values (near -2." in str(problem)
    assert "If a hierarchical prior or a hard bound is written in log_density" in str(problem)


def test_slow_energy():
    x = autoregressive(0, SHAPE, 0.95)
    assert found(x, energy=10 * x + autoregressive(1, SHAPE))["energy"] == ("x",)


def test_one_chain_with_slow_energy_is_named():
    # AR(1) energies have E-BFMI 2 (1 - correlation), here 0.11 and 2. Their jumps are of one size.
    energy = autoregressive(0, SHAPE)
    energy[2] = autoregressive(1, (1, 1000), 0.945)[0] * np.sqrt(2 / 0.11)
    assert np.mean(np.diff(energy) ** 2) / energy.var(axis=1).mean() > 0.3
    (problem,) = fit_of({"x": FINE}, energy=energy).problems
    assert problem.kind == "energy"
    assert "1 of 4 chains (2)" in str(problem)
    assert "If a prior that depends on them is written in log_density" in str(problem)


@pytest.mark.parametrize("draws", [50, 100, 200])
@pytest.mark.parametrize(("chains", "runs"), [(4, 2000), (1024, 20)])
def test_healthy_chains_that_fall_under_the_limit_by_chance_pass(chains, runs, draws):
    energy = autoregressive(0, (runs * chains, draws), 0.75)  # E-BFMI 0.5.
    bfmi = (np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1)).reshape(runs, chains)
    alarms = sum(low_energy_mixing(run, draws) is not None for run in bfmi)
    assert alarms <= runs / 1000 + 3 * np.sqrt(runs / 1000) < (bfmi < 0.3).any(axis=1).sum()


@pytest.mark.parametrize(
    ("bfmi", "transitions", "named"),
    [
        ([0.11, 2, 2, 2], 100, "1 of 4 chains (0), with E-BFMI down to 0.11"),
        ([2, 0.29, 2, 2], 1000, "1 of 4 chains (1)"),
        ([2, 0.29, 2, 2], 100, None),
        ([0.31] * 4, 10**6, None),
        ([0.29] * 1024, 50, "1024 of 1024 chains (0, 1, 2, 3, 4, 5, 6, 7, ...)"),
        ([1] * 1023 + [0.11], 200, "1 of 1024 chains (1023)"),
        ([np.nan, 0, 2], 1000, "1 of 3 chains (1), with E-BFMI down to 0.00"),
        ([np.nan] * 4, 1000, None),
        ([0.01] * 4, 49, None),
    ],
)
def test_e_bfmi_is_judged_by_chain_and_pooled(bfmi, transitions, named):
    sentence = low_energy_mixing(np.array(bfmi), transitions)
    assert sentence is None if named is None else named in sentence


def test_over_a_tenth_of_trajectories_cut_short():
    order = np.arange(4000).reshape(SHAPE)
    assert fit_of({"x": FINE}, reached_max_treedepth=order < 400).problems == []
    (problem,) = fit_of({"x": FINE}, reached_max_treedepth=order < 401).problems
    assert (problem.kind, problem.names) == ("max_steps", ("x",))
    assert "401 of 4000 draws were cut short" in str(problem)
