import warnings

import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from pullback.model.hazards import require_indices_in_range, require_sound


def check(log_density, data):
    require_indices_in_range(pb.Model({"x": pb.real(3)}, log_density, data=data), np.ones(3))


def test_an_index_past_the_end_is_an_error_unless_it_may_be_meant():
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        check(lambda x, data: x[data].sum(), [1, 3])
    with pytest.warns(UserWarning, match="index 3 is out of bounds"):
        check(lambda x, data: jnp.take(x, data, mode="clip").sum(), [1, 3])


def test_a_likelihood_that_looks_up_classes_does_not_excuse_a_bad_index():
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        check(lambda x, data: pb.Categorical(logits=x[data]).log_prob(data[0]), [1, 3])


def test_negative_data_is_suspect_only_as_an_index():
    def log_density(x, data):
        return (x[data["group"]] * data["sign"]).sum()

    with pytest.warns(UserWarning, match=r"data\['group'\] is used as an index"):
        check(log_density, {"group": [0, -1], "sign": [1, 1]})
    with warnings.catch_warnings(action="error"):
        check(log_density, {"group": [0, 2], "sign": [1, -1]})


@pytest.mark.parametrize("spoilt", [[5_000_000_000], 1.7e9 + np.arange(30, 80), 1e40])
def test_data_that_float32_would_spoil(spoilt):
    fine = {"a": [0.1, 1e6], "b": 0.1, "c": [np.inf, 0.3, 0.1 + 0.2], "d": [True], "e": []}
    require_sound(pb.Model({"x": pb.real()}, data=fine))
    with pytest.raises(ValueError, match=r"data\['t'\] does not survive"):
        require_sound(pb.Model({"x": pb.real()}, data=fine | {"t": spoilt}))
