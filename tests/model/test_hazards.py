import warnings

import jax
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


def test_a_deliberate_clip_excuses_no_other_index():
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        check(lambda x, data: jnp.take(x, data, mode="clip").sum() + x[data + 1].sum(), [1, 3])


def test_an_index_is_checked_in_a_loop_and_beside_a_loop_that_cannot_be():
    def in_loop(x, data):
        return jax.lax.scan(lambda total, i: (total + x[i], None), 0.0, data)[0]

    def beside(x, data):
        grown = jax.vmap(lambda a: jax.lax.while_loop(lambda b: b < 5, lambda b: b + x[0], a))(x)
        return grown[data].sum()

    for log_density in (in_loop, beside):
        with pytest.raises(IndexError, match="index 3 is out of bounds"):
            check(log_density, [1, 3])


T = np.linspace(0, 1, 5)
COLUMNS = {"t": T, "y": T[:, None] ** 2, "X": np.ones((5, 3)), "links": np.eye(5)}


def normal(mean, y):
    return pb.Normal(mean, 1).log_prob(y)


@pytest.mark.parametrize(
    "log_density",
    [
        lambda b, data: normal(b[0] * data["t"], data["y"]).sum(),
        lambda b, data: normal(b[0] * data["y"], data["t"]).sum(axis=0).mean(),
        lambda b, data: normal(data["X"] @ b, data["y"]).sum(),
        lambda b, data: normal(data["X"] @ b[:, None], data["t"]).sum(),
        lambda b, data: normal(b[0] * data["X"][:, :1], data["t"]).sum(),
        lambda b, data: pb.Poisson(log_rate=b[0] * data["t"]).log_prob(data["y"]).sum(),
        lambda b, data: pb.Gamma(2, rate=data["t"] + b[0]).log_prob(data["y"]).sum(),
        lambda b, data: pb.Bernoulli(logits=data["t"] + b[0]).log_prob(data["y"]).sum(),
        lambda b, data: jnp.where(data["t"] > 0, normal(b[0], data["y"]), 0).sum(),
        lambda b: -((COLUMNS["y"] - b[0] * T) ** 2).sum(),
        jax.jit(lambda b, data: jax.scipy.stats.norm.logpdf(data["y"], b[0] * data["t"]).sum()),
    ],
)
def test_a_column_that_meets_a_vector_is_refused(log_density):
    with pytest.raises(ValueError, match=r"5 x 5 pairs of a column of shape \(5, 1\)"):
        pb.sample(pb.Model({"b": pb.real(3)}, log_density, data=COLUMNS))


def test_a_column_is_refused_when_it_comes_later():
    model = pb.Model(
        {"b": pb.real()},
        lambda b, data: normal(b * data["t"], data["y"]).sum(),
        data={"t": T, "y": T},
    )
    require_sound(model)
    with pytest.raises(ValueError, match="pairs"):
        pb.find_map(model.with_data({"y": T[:, None]}), scale="constrained")


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x, data: normal(x[:, None], data["y"]).sum(),
        lambda x, data: -((x[:, None] - x) ** 2).sum(),
        lambda x, data: normal(x, jnp.ravel(data["y"])[:, None]).sum(),
        lambda x, data: jax.nn.logsumexp(normal(x, data["y"]), axis=1).sum(),
        lambda x, data: jnp.log(jnp.exp(normal(x, data["y"])).mean(axis=1)).sum(),
        lambda x, data: pb.Bernoulli(logits=data["y"] + x).log_prob(data["links"]).sum(),
        lambda x, data: jnp.exp(-x[0] * (data["y"] - data["y"].T) ** 2).sum(),
        lambda x, data: normal(x[:3], data["y"]).sum(),
        lambda x, data: pb.MultivariateNormal(x, cov=jnp.exp(-abs(data["y"] - data["t"]))).log_prob(
            data["t"]
        ),
    ],
)
def test_tables_that_are_meant_pass(log_density):
    require_sound(pb.Model({"x": pb.real(5)}, log_density, data=COLUMNS))
