"""A fit is used only with the model that made it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from pullback import provenance

GROUP, Y = np.array([0, 0, 1, 1, 1]), np.array([0.1, -0.3, 2.2, 1.7, 2.0])
DATA = {"group": GROUP, "y": Y}


def groups(derived=lambda x: {"high": x[0] > 1.5}, sd=1.0):
    return pb.Model(
        {"x": pb.Normal(0, 3).expand(2)},
        observed=lambda x, data: {"y": pb.Normal(x[data["group"]], sd)},
        derived=derived,
        data=DATA,
    )


MODEL = groups()
OTHER_DERIVED = [lambda x: {"high": x[0] > 1.4}, lambda x: {"high": x[0] * x[1] > 2.4}]


@functools.cache
def fitted():
    return pb.sample(MODEL, seed=1)


@pytest.fixture(params=["this software", "other software", "no record"])
def fit(request, monkeypatch):
    found = fitted()
    if request.param == "other software":
        monkeypatch.setattr(provenance, "_software", lambda: "a later release")
    if request.param == "no record":
        continuation = {k: x for k, x in found.continuation.items() if k != "model"}
        return dataclasses.replace(found, continuation=continuation)
    return found


def test_extend_refuses_a_derived_quantity_that_differs_in_few_draws(fit):
    assert not fit.draws["high"][:, -1].any() and 0 < fit.draws["high"].mean() < 0.05
    for derived in OTHER_DERIVED:
        with pytest.raises(ValueError, match=r"not the one that made this fit.*'high'"):
            pb.extend(groups(derived), fit)


def test_extend_takes_a_rebuilt_model_with_a_further_quantity(fit):
    longer = pb.extend(groups(lambda x: {"sum": x.sum(), "high": x[0] > 1.5}), fit, draws=10)
    np.testing.assert_equal(longer.draws["high"], longer.draws["x"][..., 0] > 1.5)


def test_a_checkpoint_refuses_a_change_of_wiring(tmp_path):
    path = tmp_path / "run"
    pb.sample(MODEL, seed=1, checkpoint=path)
    with pytest.raises(ValueError, match="code is not the same"):
        pb.sample(groups(lambda x: {"high": x[1] > 1.5}), seed=1, checkpoint=path)


@pytest.mark.parametrize("call", [pb.log_likelihood, pb.predict])
def test_predictions_refuse_another_model_or_recoded_groups(fit, call):
    for other in (groups(sd=1.2), MODEL.with_data({"group": 1 - GROUP})):
        with pytest.raises(ValueError, match=r"not the one that made this fit.*fit\.draws"):
            call(other, fit)
        assert call(other, fit.draws)["y"].shape == (4, 1000, 5)


def test_predictions_take_the_same_posterior_written_in_another_way(fit):
    by_hand = pb.Model(
        {"x": pb.real(2)},
        lambda x: -(x @ x) / 18,
        observed=lambda x, data: {"y": pb.Normal(x[data["group"]], 1)},
        data=DATA,
    )
    expected = stats.norm.logpdf(Y, fit.draws["x"][..., GROUP])
    for model in (by_hand, groups(OTHER_DERIVED[0])):
        np.testing.assert_allclose(pb.log_likelihood(model, fit)["y"], expected)


def test_a_fit_without_every_parameter_is_judged_by_its_record():
    fit = dataclasses.replace(fitted(), draws={"high": fitted().draws["high"]})

    def constant(data):
        return {"y": pb.Normal(data["group"], 1)}

    assert pb.log_likelihood(MODEL, fit, constant)["y"].shape == (4, 1000, 5)
    for other in (groups(sd=1.2), MODEL.with_data({"group": 1 - GROUP})):
        with pytest.raises(ValueError, match="not the one that made this fit"):
            pb.log_likelihood(other, fit, constant)


def test_predictions_refuse_a_model_that_differs_at_a_minority_of_the_draws(fit):
    capped = pb.Model(
        {"x": pb.Normal(0, 3).expand(2)},
        observed=lambda x, data: {"y": pb.Normal(jnp.minimum(x, 2.4)[data["group"]], 1)},
        data=DATA,
    )
    assert (fit.draws["x"] > 2.4).any(axis=-1).mean() < 0.3
    with pytest.raises(ValueError, match="not the one that made this fit"):
        pb.log_likelihood(capped, fit)


def test_predictions_refuse_a_callback_that_has_changed():
    def through_callback(slope):
        def observed(x):
            mean = jax.pure_callback(lambda x: slope * x, x, x, vmap_method="broadcast_all")
            return {"y": pb.Normal(mean, 1)}

        return pb.Model({"x": pb.Normal(0, 1)}, observed=observed, data={"y": 0.5})

    fit = pb.sample(through_callback(1), seed=1, dtype=np.float32)
    anything = lambda x: {"y": pb.Normal(x, 1)}  # noqa: E731
    assert pb.log_likelihood(through_callback(1), fit, anything)
    with pytest.raises(ValueError, match="its log density differs"):
        pb.log_likelihood(through_callback(10), fit, anything)


def test_draws_that_have_rounded_onto_a_bound_do_not_count_against_an_equal_model():
    def doubling(double):
        observed = lambda q: {"y": pb.Normal(double(q), 5)}  # noqa: E731
        return pb.Model({"q": pb.Beta(0.05, 0.05)}, observed=observed, data={"y": 0.5})

    fit = pb.sample(doubling(lambda q: 2 * q), seed=1)
    assert (fit.draws["q"] == 1).mean() > 0.03
    found = pb.log_likelihood(doubling(lambda q: q + q), fit)["y"]
    np.testing.assert_allclose(found, stats.norm.logpdf(0.5, 2 * fit.draws["q"], 5))
