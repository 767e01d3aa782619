"""Each example, with default settings, recovers the values that its data were simulated from."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import pullback as pb

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    "script",
    [
        "varying_slopes",
        "ordinal_regression",
        "censored_survival",
        "horseshoe",
        "dirichlet_multinomial",
    ],
)
def test_the_truth_lies_in_a_narrow_healthy_posterior(script):
    example = runpy.run_path(str(EXAMPLES / f"{script}.py"))
    fit = pb.sample(example["model"], seed=1)
    assert not fit.problems
    for parameter, truth in example["truth"].items():
        draws = fit.draws[parameter]
        mean, sd = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))
        assert (np.abs(mean - truth) < 3.5 * sd).all(), parameter
        assert (sd < 0.4 * np.abs(truth).max()).all(), parameter
