import tracemalloc
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from tests.results.fits import fit_of

RNG = np.random.default_rng(0)
GROUP, Y = np.array([0, 1, 1, 0, 1]), 1e6 + RNG.normal(size=5)
PARAMS = {"mu": pb.Normal(1e6, 1).expand(2), "sigma": pb.HalfNormal(1)}
DATA = {"group": GROUP, "y": Y, "count": [0, 3, 1], "pair": RNG.normal(size=(4, 2))}
# More draws than one call takes, and no multiple of it.
MU, SIGMA = 1e6 + RNG.normal(size=(3, 700, 2)), RNG.uniform(0.5, 2, (3, 700))
FIT = fit_of({"mu": MU, "sigma": SIGMA})


def observed(mu, sigma, data):
    return {"y": pb.Normal(mu[data["group"]], sigma)}


MODEL = pb.Model(PARAMS, observed=observed, data=DATA)


def assert_independent_standard_normal(z):
    z = z.reshape(-1, z.shape[-1])
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert len(np.unique(z)) == z.size
    assert abs(np.corrcoef(z.T) - np.eye(z.shape[1])).max() < 4 / np.sqrt(len(z))


def test_observed_is_a_term_of_the_density(x64):
    model = pb.Model(PARAMS, lambda sigma: {"extra": -sigma}, observed=observed, data=DATA)
    terms = jax.jit(model.terms)({"mu": MU[0, 0], "sigma": 2.0})
    assert terms["y"] == pytest.approx(stats.norm.logpdf(Y, MU[0, 0, GROUP], 2).sum(), abs=1e-8)
    assert terms["extra"] == pytest.approx(-2)


def test_log_likelihood_is_pointwise_and_in_float64():
    expected = stats.norm.logpdf(Y, MU[..., GROUP], SIGMA[..., None])
    np.testing.assert_allclose(pb.log_likelihood(MODEL, FIT)["y"], expected, rtol=1e-9, strict=True)


def test_held_out_observations_at_a_single_point():
    point = {"mu": [1.0, 2.0], "sigma": 3.0}
    found = pb.log_likelihood(MODEL, point, data={"group": [1, 0], "y": [4, 5]})
    np.testing.assert_allclose(found["y"], stats.norm.logpdf([4, 5], [2, 1], 3), strict=True)


def test_a_function_may_give_vector_observations_and_its_own_terms():
    def other(sigma, data):
        return {
            "pair": pb.MultivariateNormal(jnp.zeros(2), scale_tril=sigma * jnp.eye(2)),
            "count": pb.Exponential(scale=sigma).log_sf(data["count"]),
        }

    found = pb.log_likelihood(pb.Model(PARAMS, data=DATA), fit_of({"sigma": SIGMA}), other)
    assert list(found) == ["pair", "count"]
    expected = stats.norm.logpdf(DATA["pair"], 0, SIGMA[..., None, None]).sum(axis=-1)
    np.testing.assert_allclose(found["pair"], expected, strict=True)
    np.testing.assert_allclose(found["count"], -np.array([0, 3, 1]) / SIGMA[..., None])


def test_a_function_sees_the_present_value_of_what_it_closes_over():
    def weighted(sigma):
        return {"term": sigma * weights}

    for size in (1.0, 2.0):
        weights = np.array([size])
        assert pb.log_likelihood(MODEL, {"sigma": 3.0}, weighted)["term"] == [3 * size]


def test_predictions_follow_each_draw_and_the_seed():
    y, again, other = (pb.predict(MODEL, FIT, seed=seed)["y"] for seed in (2**64, 2**64, 1))
    assert_independent_standard_normal((y - MU[..., GROUP]) / SIGMA[..., None])
    assert (y == again).all()
    assert (y != other).all()


def test_predictions_at_new_covariates():
    y = pb.predict(MODEL, FIT, data={"group": [1, 1, 0]}, seed=1)["y"]
    assert_independent_standard_normal((y - MU[..., [1, 1, 0]]) / SIGMA[..., None])


def test_a_shared_distribution_predicts_each_observation_and_name_apart():
    def several(sigma):
        noise = pb.Normal(0, sigma)
        coin = pb.Categorical(probs=jnp.array([1 - sigma / 2, sigma / 2]))
        return {"y": noise, "new": noise, "also": noise, "count": coin}

    found = pb.predict(MODEL, FIT, several, seed=1)
    noise = np.dstack([found["y"], found["new"], found["also"]])
    assert noise.shape == (3, 700, 7)
    assert_independent_standard_normal(noise / SIGMA[..., None])
    assert (found["count"].dtype, found["count"].shape) == (np.int64, (3, 700, 3))
    p = SIGMA[..., None] / 2
    residuals = (found["count"] - p) / np.sqrt(p * (1 - p))
    assert abs(residuals.mean()) < 4 / np.sqrt(residuals.size)


def test_prior_predictions_are_independent_of_a_prior_drawn_with_the_same_seed():
    model = pb.Model(
        {"mu": pb.Normal(0, 1)}, observed=lambda mu: {"y": pb.Normal(mu, 1)}, data={"y": 0}
    )
    prior = model.sample_prior(1, 2000)
    noise = pb.predict(model, prior, seed=1)["y"] - prior["mu"]
    assert_independent_standard_normal(np.column_stack([prior["mu"], noise]))


def test_memory_is_that_of_the_result():
    data = {"group": np.zeros(4000, int), "y": np.zeros(4000)}
    tracemalloc.start()
    result = pb.log_likelihood(MODEL, FIT, data=data)["y"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * result.nbytes


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda mu: pb.Normal(mu[0], 1), "must return a dict"),
        (lambda mu: {"yy": pb.Normal(mu[0], 1)}, "'yy'.*Did you mean 'y'"),
        (lambda mu: {"y": pb.Normal(mu, 1)}, r"shape \(2,\), which does not fit"),
        (lambda data: {"y": pb.Normal(data["y"][:, None], 1)}, r"shape \(5, 1\), .* exactly once"),
        (lambda mu: {"y": pb.MultivariateNormal(mu, cov=jnp.eye(2))}, "does not fit"),
        (lambda data: {"y": data["y"].sum()}, r"shape \(\), .*Do not sum"),
        (lambda data: {"y": data["y"][:, None] - data["y"]}, r"shape \(5, 5\)"),
        (lambda data: {"other": data["y"][:, None] - data["y"]}, "one axis"),
        (lambda data: {"other": data["y"].sum()}, "one axis"),
        (lambda data: {"count": data["count"]}, "must be a distribution"),
        (lambda sigmas: {}, "Did you mean 'sigma'"),
    ],
)
def test_a_likelihood_that_is_not_pointwise_is_refused(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pb.log_likelihood(MODEL, FIT, function)
    with pytest.raises((TypeError, ValueError), match=message):
        pb.Model(PARAMS, observed=function, data=DATA)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pb.predict(pb.Model(PARAMS), FIT), "does not say which data are observed"),
        (lambda: pb.predict(FIT, MODEL), "model must be a pb.Model"),
        (lambda: pb.predict(MODEL, fit_of({"mu": MU})), "needs 'sigma'.*keep="),
        (lambda: pb.predict(MODEL, {"mu": MU[..., :1], "sigma": SIGMA}), "the model that was fit"),
        (lambda: pb.predict(MODEL, FIT, lambda data: {"y": data["y"]}), "not a distribution"),
        (lambda: pb.predict(MODEL, FIT, data={"group": [0, 2, 0]}), "out-of-bounds"),
        (lambda: pb.predict(MODEL, {"mu": MU, "sigma": -SIGMA}), "NaN in 2100 of 2100 draws"),
        (lambda: pb.log_likelihood(MODEL, FIT, data={"y": Y * np.nan}), r"NaN at data\['y'\]\[0\]"),
        (lambda: pb.Model(PARAMS, lambda: {"y": 0.0}, observed=observed, data=DATA), "twice"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        call()


X = np.array([-1.0, 0.0, 2.0])
HYPER = {"b": pb.Normal(0, 1), "tau": pb.HalfNormal(1)}
POINT = {"b": 2.0, "tau": 0.1, "eta": X, "theta": X}


def through_prior(params, log_density=None, **data):
    return pb.Model(
        HYPER | params,
        log_density,
        observed=lambda theta: {"y": pb.Normal(theta, 1)},
        data={"x": X, "y": X} | data,
    )


def regression(b, tau, data):
    return pb.Normal(b * data["x"] + jnp.zeros(3), tau)


@pytest.mark.parametrize(
    ("model", "new"),
    [
        (through_prior({"theta": regression}), X + 1),
        (through_prior({"theta": regression}), [1.0]),
        (through_prior({"theta": regression}, x=1.0), 2.0),
        (through_prior({"theta": regression}, x=1), 2),
        (through_prior({"eta": regression, "theta": lambda eta: pb.Normal(eta, 1)}), X + 1),
        (
            through_prior(
                {"theta": pb.real(3)},
                lambda b, tau, theta, data: regression(b, tau, data).log_prob(theta).sum(),
            ),
            X + 1,
        ),
        (
            through_prior(
                {"theta": pb.real(3)},
                lambda b, tau, theta, data: (
                    regression(b, tau, data).log_prob(theta) - (theta - data["y"]) ** 2
                ).sum(),
            ),
            X + 1,
        ),
    ],
)
def test_new_values_of_a_covariate_in_a_prior_are_refused(model, new):
    for call in (pb.predict, pb.log_likelihood):
        with pytest.raises(ValueError, match=r"data\['x'\] .* enters through the prior of '.*eta'"):
            call(model, POINT, data={"x": new})
    same = pb.log_likelihood(model, POINT, data={"x": model.data["x"], "y": X + 1})
    np.testing.assert_allclose(same["y"], stats.norm.logpdf(1))


def test_the_cure_for_a_covariate_in_a_prior_works():
    model, data = through_prior({"theta": regression}), {"x": X + 1}
    draws = {name: np.repeat([x], 2000, axis=0) for name, x in POINT.items()}
    new = pb.predict(
        model, draws, lambda b, tau, data: {"theta": regression(b, tau, data)}, data=data, seed=1
    )
    y = pb.predict(model.with_data(data), draws | new, seed=2)["y"]
    assert_independent_standard_normal((y - 2 * (X + 1)) / np.hypot(1, 0.1))


def test_a_prior_may_take_its_scale_from_the_data():
    model = pb.Model(
        {
            "b": lambda data: pb.Normal(0, 1 / (data["x"] @ data["x"]) / data["n"]),
            "tau": lambda data: pb.HalfNormal(data["y"].std() + data["x"][-1] - data["x"][0]),
            "theta": lambda data: pb.Normal(0, jnp.median(data["y"] + 1) * jnp.ones(3)),
        },
        observed=lambda b, tau, theta, data: {"y": pb.Normal(b * data["x"] + theta[1], tau)},
        data={"x": X, "y": X, "n": 3},
    )
    y = pb.predict(model, POINT, data={"x": [5.0, 6.0], "y": [0.0, 0.0], "n": 2}, seed=1)["y"]
    np.testing.assert_allclose(y, [10, 12], atol=0.5)


@pytest.mark.parametrize("in_prior", [False, True])
def test_a_covariate_in_log_density_is_refused_only_for_a_prior(in_prior):
    def observed(b, theta, data):
        return {"y": pb.Normal(theta + b * data["x"], 1)}

    def log_density(b, theta, data):
        prior = pb.Normal(b * data["x"] if in_prior else b, 1).log_prob(theta).sum()
        return prior + observed(b, theta, data)["y"].log_prob(data["y"]).sum()

    model = pb.Model({"b": pb.real(), "theta": pb.real(3)}, log_density, data={"x": X, "y": X})
    with pytest.raises(ValueError, match="prior of 'theta'") if in_prior else nullcontext():
        found = pb.log_likelihood(model, POINT, observed, data={"x": X + 1})["y"]
        np.testing.assert_allclose(found, stats.norm.logpdf(2 * (X + 1)))


def test_each_groups_mean_in_a_prior_is_a_covariate_and_each_columns_scale_is_not():
    def observed(theta, data):
        return {"new": pb.Normal(theta + data["x"].mean(), 1e-6)}

    x = np.array([X, X + 2])
    located = {"theta": lambda b, data: pb.Normal(b * data["x"].mean(axis=0), 1)}
    scaled = {"theta": lambda b, tau, data: pb.Normal(b, tau / data["x"].std(axis=0))}
    with pytest.raises(ValueError, match="prior of 'theta'"):
        pb.predict(through_prior(located, x=x), POINT, observed, data={"x": 0 * x})
    found = pb.predict(through_prior(scaled, x=x), POINT, observed, data={"x": 0 * x}, seed=1)
    np.testing.assert_allclose(found["new"], X, atol=1e-4)


@pytest.mark.parametrize("declaration", [pb.real(3), pb.Normal(0, 1).expand(3)])
def test_a_likelihood_in_log_density_is_not_taken_for_a_prior(declaration):
    model = pb.Model(
        {"theta": declaration},
        lambda theta, data: pb.Normal(theta, data["sd"]).log_prob(data["y"]).sum(),
        data={"y": X, "sd": np.ones(3)},
    )
    replicate = lambda theta, data: {"y_rep": pb.Normal(theta, data["sd"])}  # noqa: E731
    found = pb.predict(model, POINT, replicate, data={"sd": np.full(3, 1e-6)}, seed=1)
    np.testing.assert_allclose(found["y_rep"], X, atol=1e-4)
