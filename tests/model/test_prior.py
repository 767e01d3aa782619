import numpy as np
import pytest

import pullback as pb
from tests import worked_examples


def test_children_follow_their_parents_and_the_seed():
    model = pb.Model(
        {"y": lambda x: pb.Uniform(0, x).expand(2), "x": lambda data: pb.Uniform(0, data)},
        derived=lambda x, y: {"gap": x - y},
        data=1.0,
    )
    draws = model.sample_prior(1, 4000)
    assert {name: (v.shape, v.dtype) for name, v in draws.items()} == {
        "y": ((4000, 2), np.float64),
        "x": ((4000,), np.float64),
        "gap": ((4000, 2), np.float64),
    }
    assert (draws["gap"] > 0).all()
    for name, mean in {"x": 0.5, "y": 0.25}.items():
        assert (abs(draws[name].mean(0) - mean) < 4 * draws[name].std(0) / 4000**0.5).all()
    np.testing.assert_allclose(model.with_data(2.0).sample_prior(1, 4000)["y"], 2 * draws["y"])
    assert (model.sample_prior(2, 4000)["x"] != draws["x"]).all()


def test_a_flat_parameter_is_named():
    with pytest.raises(ValueError, match=r"'p' is declared by its support alone, so it is flat"):
        worked_examples.two_arms().sample_prior(1, 10)


def test_a_prior_that_its_parent_makes_invalid_is_named():
    model = pb.Model({"s": pb.Normal(0, 1), "x": lambda s: pb.Normal(0, s)})
    with pytest.raises(ValueError, match=r"prior of 'x' has an invalid parameter .* from 's'"):
        model.sample_prior(1, 100)
