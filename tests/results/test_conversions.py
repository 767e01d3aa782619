import dataclasses
import sys

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from tests.results.fits import autoregressive, fit_of

EFFECTS = autoregressive(0, (4, 50, 3))
FIT = fit_of(
    {"effect": EFFECTS, "cov": autoregressive(1, (4, 50, 2, 2)), "up": EFFECTS[..., 0] > 0}
)


def test_arviz_works_on_a_real_fit():
    y = np.random.default_rng(0).normal(1, 1, (20, 2))
    model = pb.Model(
        {"mu": pb.Normal(0, 2).expand(2)},
        observed=lambda mu: {"y": pb.Normal(mu, 1)},
        data={"y": y},
    )
    fit = pb.sample(model, seed=1)
    prior = model.sample_prior(1, 10)
    tree = fit.to_arviz(
        dims={"mu": "arm", "y": ["patient", "arm"]},
        coords={"arm": ["control", "treated"]},
        log_likelihood=pb.log_likelihood(model, fit),
        posterior_predictive=pb.predict(model, fit, seed=1),
        observed_data=model.data,
        prior=prior,
    )
    assert tree.attrs["problems"] == ""
    assert tree.prior["mu"].shape == (1, 10, 2)
    assert tree.posterior_predictive["y"].dims == ("chain", "draw", "patient", "arm")

    theirs, ours = az.summary(tree, round_to="none").loc["mu[treated]"], fit.summary()["mu[1]"]
    for column in ("mean", "sd", "ess_bulk", "r_hat"):
        assert theirs[column] == pytest.approx(ours[column])

    variance = 1 / (19 + 1 / 4)
    exact = stats.norm.logpdf(y, variance * (y.sum(axis=0) - y), np.sqrt(1 + variance)).sum()
    loo = az.loo(tree)
    # Its Monte Carlo error is about 0.04. Leaving nothing out would add 2.
    assert loo.elpd == pytest.approx(exact, abs=0.16)

    for plot in (az.plot_trace, az.plot_pair, az.plot_energy):
        plot(tree, backend="matplotlib")
        assert any(ax.lines or ax.collections for ax in plt.gcf().axes)
        plt.close("all")


def test_the_tree_shares_the_draws_and_carries_the_problems():
    tree = dataclasses.replace(FIT, seed=2**64 - 1).to_arviz(dims={"cov": ["row", "column"]})
    assert tree.posterior["effect"].dims == ("chain", "draw", "effect_dim_0")
    assert (
        tree.posterior["cov"].sel(row=1, column=0, chain=2, draw=7) == FIT.draws["cov"][2, 7, 1, 0]
    )
    assert np.shares_memory(tree.posterior["effect"].values, EFFECTS)
    assert set(tree.sample_stats) == set(FIT.stats)
    assert f"low_ess: {FIT.problems[-1]}" in tree.attrs["problems"]
    assert int(tree.posterior.attrs["seed"]) == 2**64 - 1


def test_arviz_summarises_booleans_in_every_group():
    up = FIT.draws["up"]
    tree = FIT.to_arviz(
        posterior_predictive={"y": up},
        observed_data={"y": True},
        prior={"up": up.ravel()},
        prior_predictive={"y": up.ravel()},
    )
    assert tree.sample_stats["diverging"].dtype == bool
    assert tree.observed_data["y"].dtype == bool
    np.testing.assert_array_equal(tree.posterior["up"] == 1, up)
    with pytest.raises(TypeError):
        ~tree.posterior["up"]
    with pytest.raises(IndexError):
        EFFECTS[tree.posterior["up"].values]
    for group in ("posterior", "posterior_predictive", "prior", "prior_predictive"):
        name = "y" if group.endswith("predictive") else "up"
        row = az.summary(tree, var_names=[name], group=group, round_to="none").loc[name]
        assert (row["mean"], row["sd"]) == pytest.approx((up.mean(), up.std(ddof=1)))


def test_names_that_xarray_reserves_lose_no_draws():
    names = ["a/b", "a_b", "chain", "chain_", "school"]
    fit = fit_of({name: EFFECTS + i for i, name in enumerate(names)})
    posterior = fit.to_arviz(dims={"school": "school"}).posterior
    assert list(posterior.data_vars) == ["a_b_", "a_b", "chain__", "chain_", "school_"]
    for i, found in enumerate(posterior.data_vars.values()):
        np.testing.assert_array_equal(found, EFFECTS + i)


def test_a_vector_observation_has_one_log_likelihood():
    tree = FIT.to_arviz(
        dims={"y": ["row", "axis"]},
        log_likelihood={"y": EFFECTS},
        observed_data={"y": np.ones((3, 2))},
    )
    assert tree.log_likelihood["y"].dims == ("chain", "draw", "row")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"efect": "a"}}, "'efect', but the names are"),
        ({"dims": {"effect": ["a", "b"]}}, r"one name for each axis of shape \(3,\)"),
        ({"dims": {"cov": ["a", "a"]}}, "a name of its own"),
        ({"dims": {"effect": "chain"}}, "Leave out chain and draw"),
        ({"dims": {"effect": "a", "cov": ["a", "b"]}}, "'a' has length 2 .*'cov'.* 3 .*'effect'"),
        ({"dims": {"effect": "a"}, "coords": {"a": [1, 2]}}, r"but 2 in coords\['a'\]"),
        ({"dims": {"effect": "a"}, "coords": {"a": {1, 2, 3}}}, "a list of labels"),
        ({"coords": {"a": [1, 2, 3]}}, "gives that name to no axis"),
        ({"log_likelihood": {"y": EFFECTS[:2]}}, r"chains and draws, \(4, 50\)"),
        ({"log_likelihood": EFFECTS}, "must be a dict"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        FIT.to_arviz(**options)


def test_draws_as_a_frame():
    frame = FIT.to_pandas()
    assert frame.shape == (200, 8)
    assert frame.loc[(2, 7), "cov[1, 0]"] == FIT.draws["cov"][2, 7, 1, 0]
    assert frame["up"].dtype == bool
    assert frame.attrs["problems"] == list(map(str, FIT.problems))
    assert not np.shares_memory(frame["effect[0]"].to_numpy(), EFFECTS)
    assert list(FIT.to_pandas("up")) == ["up"]


def test_the_summary_as_a_frame():
    summary = FIT.summary(["effect", "cov"])
    frame = summary.to_pandas()
    assert frame.to_dict("index") == dict(summary)
    assert frame.attrs["problems"] == list(map(str, FIT.problems))


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("xarray", "arviz", FIT.to_arviz),
        ("pandas", "pandas", FIT.to_pandas),
        ("matplotlib.pyplot", "plot", lambda: pb.plots.canvas.panels(None, 1)),
    ],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, module, extra, call):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "pullback\[{extra}\]"'):
        call()
