import numpy as np
import pytest
from scipy import special

import pullback as pb
from pullback.checks.calibration import uniformity

MODEL = pb.Model(
    {"mu": pb.Normal(0, 1)},
    lambda mu, data: data["weight"] * pb.Normal(mu, 1).log_prob(data["y"]).sum(),
    derived=lambda mu, data: {"residual": data["y"][0] - mu, "constant": 1.0},
    data={"y": np.zeros(5), "weight": 1.0},
)


def calibrate(shift=0.0, weight=1.0, simulations=60, **options):
    def simulate(params, rng):
        return {"y": rng.normal(params["mu"] + shift, 1, 5), "weight": weight}

    return pb.calibrate(MODEL, simulate, simulations=simulations, **options)


def test_a_right_model_passes():
    report = calibrate()
    assert report.verdict == "pass", report
    assert set(report.ranks) == {"mu", "residual", "constant", "log_density"}
    assert report.ranks["mu"].shape == (60,)


@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ({"shift": 0.7}, "mu", "too high"),
        ({"weight": 6.0}, "mu", "too narrow"),
        ({"weight": 1e-9}, "log_density", "do not weigh the data"),
    ],
)
def test_a_mismatch_is_named(fault, name, words):
    report = calibrate(**fault)
    assert report.verdict == "fail"
    assert words in next(each.cause for each in report.findings if each.check == name)


def test_troubled_fits_are_counted_and_kept():
    report = calibrate(simulations=50, draws=40)
    assert report.verdict == "inconclusive"
    assert sum(map(bool, report.problems)) == len(report.ranks["mu"]) == 50
    assert "50 fits reported problems" in str(report)


def test_false_alarms_are_rare_and_a_bias_is_found():
    rng = np.random.default_rng(0)
    assert np.mean(uniformity(rng.integers(100, size=(50, 5000))) < 0.02) < 0.02
    biased = rng.binomial(99, special.ndtr(rng.normal(0.5, 1, (200, 1000))))
    assert np.mean(uniformity(biased) < 1e-3) > 0.99


def test_a_failing_simulation_is_raised_with_its_number():
    with pytest.raises(ValueError, match="simulation 0 of calibrate"):
        pb.calibrate(MODEL, lambda params, rng: {"why": 1.0})
