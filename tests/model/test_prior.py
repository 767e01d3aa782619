import jax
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


def test_a_scalar_derived_from_many_rows_is_computed_a_few_draws_at_a_time():
    widths = []

    def derived(x, data):
        note = lambda x: widths.append(np.size(x)) or np.zeros_like(x, np.int32)  # noqa: E731
        shape = jax.ShapeDtypeStruct((), np.int32)
        zero = jax.pure_callback(note, shape, x, vmap_method="broadcast_all")
        return {"mean": (x * data).mean() + zero}

    draws = pb.Model({"x": pb.Normal(0, 1)}, derived=derived, data=np.ones(10**5)).sample_prior(
        1, 99
    )
    np.testing.assert_allclose(draws["mean"], draws["x"])
    assert max(widths) * 10**5 <= 2**18
