"""The examples of docs/interop.md give the right answers."""

import jax
import numpy as np
import pytest
from scipy import stats

from tests.pages import ROOT, examples
from tests.sampling.assertions import assert_moments


def test_the_examples_are_right():
    found = {}
    for example in examples((ROOT / "docs/interop.md").read_text()):
        exec(example.code, found)
    assert not jax.config.jax_enable_x64

    assert found["rates"].dtype == np.float64
    assert_moments(found["rates"][None], 8 / 14, 8**0.5 / 14)

    # Closer than float32 could come.
    assert found["constrained_mode"] == pytest.approx(7 / 14, abs=1e-9)
    assert found["unconstrained_mode"] == pytest.approx(8 / 14, abs=1e-9)

    y, draws = found["y"], found["fit"].draws
    mu = stats.t(len(y) - 1, y.mean(), stats.sem(y))
    precision = stats.gamma((len(y) - 1) / 2, scale=2 / (len(y) * y.var()))
    assert_moments(draws["mu"], mu.mean(), mu.std())
    assert_moments(draws["sigma"] ** -2, precision.mean(), precision.std())
