import numpy as np
import pytest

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


def test_slow_energy():
    x = autoregressive(0, SHAPE, 0.95)
    assert found(x, energy=10 * x + autoregressive(1, SHAPE))["energy"] == ("x",)
