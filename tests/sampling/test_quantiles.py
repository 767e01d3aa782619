"""Mixture priors, whose components the sampler must pass between however narrow or far apart."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import pullback as pb
from pullback.sampling.transports import Coordinates
from tests import scoring, traps
from tests.compiling import quick_jit
from tests.sampling.assertions import assert_moments

SEEDS = 6


def fits(model, seeds=SEEDS, **options):
    """A problem would be a warning, and so an error."""
    return [pb.sample(model, seed=seed, **options) for seed in range(seeds)]


def assert_share(events, exact):
    """Seeds are on the first axis. Right to a fifth of the smaller side, or to its own error."""
    if abs(events.mean() - exact) > max(min(exact, 1 - exact) / 5, 1 / events.size):
        chains = events.reshape(-1, events.shape[-1]).astype(float)
        assert abs(events.mean() - exact) <= 3 * scoring.moments(chains).mean_error


def assert_exact(runs, weights, means, sds):
    """The mean, the tails, and the mass within three sds of the first component."""

    def cdf(x):
        return stats.norm(means, sds).cdf(np.asarray(x)[..., None]) @ weights

    x, mean = np.stack([fit.draws["x"] for fit in runs], dtype=float), weights @ means
    assert_moments(np.concatenate(x), mean, np.sqrt(weights @ (sds**2 + (means - mean) ** 2)))
    assert_share(cdf(x) < 0.02, 0.02)
    assert_share(cdf(x) > 0.98, 0.02)
    mass = np.diff(cdf(means[0] + np.array([-3, 3]) * sds[0])).item()
    assert_share(abs(x - means[0]) < 3 * sds[0], mass)


@pytest.mark.parametrize(
    ("name", "sd", "y"),
    [("spike", 0.01, 1.5), ("spike_in_company", 0.01, 1.5), ("needle", 1e-5, 1)],
)
def test_a_spike_gets_its_mass(name, sd, y):
    runs = fits(traps.SOLVABLE[name]().model, 20)
    assert_exact(runs, *traps.normal_mixture_posterior(0.5, 0, [sd, 1], y))
    assert min(fit.diagnostics.least_ess for fit in runs) > 1000


def normal_mixture(weights, locs, sds, y, noise):
    data = {"weights": weights, "locs": locs, "sds": sds, "y": y, "noise": noise}
    return pb.Model(
        {"x": lambda data: pb.Mixture(data["weights"], pb.Normal(data["locs"], data["sds"]))},
        lambda x, data: pb.Normal(x, data["noise"]).log_prob(data["y"]),
        data={name: np.array(x, float) for name, x in data.items()},
    )


CASES = {
    "a spike of 1e-12, off centre": ([0.5, 0.5], [0.7, 0], [1e-12, 1], 1, 0.5),
    "data 30 sds out": ([0.5, 0.5], [0, 0], [0.01, 1], 30, 0.1),
    "data 30 sds below": ([0.5, 0.5], [0, 0], [0.01, 1], -30, 0.1),
    "separate components": ([0.3, 0.7], [-8, 8], [1, 1], 0, 1e3),
    "data in one of them": ([0.3, 0.7], [-8, 8], [1, 1], -7, 0.3),
    "data between them": ([0.5, 0.5], [-8, 8], [1, 1], 1, 0.1),
    "data deep in a gap": ([0.5, 0.5], [-30, 30], [1, 1], 5, 0.1),
    "data that border on a gap": ([0.3, 0.7], [-8, 8], [1, 1], -7, 1),
    "data that allow both": ([0.5, 0.5], [-3, 3], [1, 1], 1, 2),
    "a robust prior": ([0.8, 0.2], [0, 0], [0.1, 10], 1, 0.3),
    "a spike that the data rule out": ([0.5, 0.5], [0, 0], [1e-6, 1], 10, 0.2),
}


@pytest.mark.parametrize("name", CASES)
def test_components_and_data_may_lie_anywhere(name):
    runs = fits(normal_mixture(*CASES[name]))
    assert_exact(runs, *traps.normal_mixture_posterior(*CASES[name]))
    assert np.median([fit.num_gradients for fit in runs]) < 20_000  # A normal takes 12,000.


@pytest.mark.parametrize(
    "prior",
    [
        pb.Mixture([0.5, 0.5], pb.StudentT(10, [-8, 8], 1)),
        pb.Mixture([0.5, 0.5], pb.Logistic([-7, 0], [0.01, 3])),
    ],
    ids=["apart", "spike"],
)
def test_a_tilt_that_is_only_rough_leaves_the_target_unchanged(prior):
    x = np.linspace(-20, 10, 60001)
    weights = special.softmax(np.asarray(prior.log_prob(x), float) + stats.norm(x).logpdf(-6))
    runs = fits(pb.Model({"x": prior}, lambda x: pb.Normal(x, 1).log_prob(-6.0)))
    draws, mean = np.concatenate([fit.draws["x"] for fit in runs]), weights @ x
    assert_moments(draws, mean, np.sqrt(weights @ (x - mean) ** 2))


def test_correlated_coefficients_are_tilted_by_their_marginal_likelihoods():
    y, cov = np.array([1.0, 0.5]), 0.25 * np.array([[1, -0.95], [-0.95, 1]])
    model = pb.Model(
        {"x": pb.Mixture([0.5, 0.5], pb.Normal(0, [0.01, 2])).expand(2)},
        lambda x: -(x - y) @ np.linalg.inv(cov) @ (x - y) / 2,
    )
    priors = [np.diag([a, b]) ** 2 for a in (0.01, 2) for b in (0.01, 2)]
    weights = special.softmax([stats.multivariate_normal(cov=cov + x).logpdf(y) for x in priors])
    means = np.array([x @ np.linalg.solve(cov + x, y) for x in priors])
    variances = np.array([np.diag(x @ np.linalg.solve(cov + x, cov)) for x in priors])
    mean = weights @ means
    draws = np.concatenate([fit.draws["x"] for fit in fits(model)])
    assert_moments(draws, mean, np.sqrt(weights @ (variances + (means - mean) ** 2)))


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")  # Every run is judged.
@pytest.mark.parametrize(
    ("loc", "sd", "options"),
    [(0, 0.01, {}), (0, 0.01, {"method": "metropolis"}), (0.75, 1e-12, {"dtype": np.float32})],
    ids=["hmc", "metropolis", "narrower than a float"],
)
def test_chains_jump_the_valley_that_a_heavy_tailed_likelihood_leaves(loc, sd, options):
    model = pb.Model(
        {"x": pb.Mixture([0.5, 0.5], pb.Normal([loc, 0], [sd, 5]))},
        lambda x: pb.StudentT(2, x, 0.2).log_prob(3.0),
    )
    z = np.linspace(-8, 8, 200_001)
    x = np.stack([loc + sd * z, 5 * z])
    weights = stats.norm.pdf(z) * stats.t(2, x, 0.2).pdf(3)
    exact = weights[abs(x - loc) < 0.04].sum() / weights.sum()
    runs = fits(model, 20, draws=2000, **options)
    shares = np.array([np.mean(abs(fit.draws["x"] - loc) < 0.04) for fit in runs])
    assert abs(shares.mean() - exact) < 3.5 * stats.sem(shares)
    assert shares.min() > exact / 4  # Trajectories alone miss it in a third of runs.


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")
def test_each_data_set_counts_its_own_jumps():
    model = pb.Model(
        {"x": pb.Mixture([0.5, 0.5], pb.Normal(0, [0.01, 5])).expand(6)},
        lambda x, data: pb.StudentT(2, x, data["noise"]).log_prob(3.0).sum(),
        data={"noise": 1.0},
    )
    slow, quick = pb.sample_many(model, {"noise": [0.3, 100.0]}, seed=1, draws=50)
    assert quick.stats["n_steps"].min() < 2 + 6 < slow.stats["n_steps"].mean()
    assert quick.stats["tree_depth"].min() == 2  # Of the two steps that it takes at least.


def test_a_jump_adds_a_step_and_no_depth():
    (fit,) = fits(traps.spike().model, 1, method="nuts")
    full = fit.stats["n_steps"] == 1 + 3
    assert set(fit.stats["tree_depth"][full]) == {2}


def test_a_spike_may_be_narrower_than_one_float():
    case = [0.5, 0.5], [0.75, 0], [1e-12, 1], 1, 0.5
    (fit,) = fits(normal_mixture(*case), 1, dtype=np.float32)
    mass = traps.normal_mixture_posterior(*case)[0][0]
    assert_moments(abs(fit.draws["x"] - 0.75) < 1e-6, mass, (mass * (1 - mass)) ** 0.5)


def test_a_weight_and_a_location_may_be_parameters():
    y = np.array([-1.0, 0, 0.5, 2])
    model = pb.Model(
        {
            "w": pb.Beta(2, 2),
            "m": pb.Normal(0, 1),
            "x": lambda w, m: pb.Mixture([w, 1 - w], pb.Normal(m, [1e-8, 1])).expand(4),
        },
        lambda x: pb.Normal(x, 1).log_prob(y).sum(),
    )
    w, m = np.meshgrid((np.arange(200) + 0.5) / 200, np.linspace(-6, 6, 201))
    spike = w[..., None] * stats.norm(m[..., None], 1).pdf(y)
    either = spike + (1 - w[..., None]) * stats.norm(m[..., None], 2**0.5).pdf(y)
    grid = special.softmax(np.log(either.prod(axis=-1) * w * (1 - w)) - m**2 / 2)

    (draws,) = (fit.draws for fit in fits(model, 1))
    for name, x in ("w", w), ("m", m):
        mean = np.sum(grid * x)
        assert_moments(draws[name], mean, np.sum(grid * (x - mean) ** 2) ** 0.5)
    mass = np.tensordot(grid, spike / either)
    # A share's sd follows from its mean, and has no standard error near a half.
    found = scoring.moments(1.0 * (abs(draws["x"] - draws["m"][..., None]) < 1e-6))
    assert (abs(found.mean - mass) < scoring.MOST_STANDARD_ERRORS * found.mean_error).all()


def with_weights(*parts):
    return pb.Mixture([0.3, 0.7], parts)


FAMILIES = {
    "gamma": (
        with_weights(pb.Gamma(2, rate=1e9), pb.Gamma(0.5, rate=1)),
        (stats.gamma(2, scale=1e-9), stats.gamma(0.5)),
    ),
    "beta": (
        with_weights(pb.Beta(2e3, 6e3), pb.Beta(1, 1)),
        (stats.beta(2e3, 6e3), stats.beta(1, 1)),
    ),
    "heavy tails": (
        with_weights(pb.Cauchy(1, 1e-6), pb.StudentT(3, 0, 1)),
        (stats.cauchy(1, 1e-6), stats.t(3)),
    ),
    "truncated part": (
        with_weights(pb.Normal(200, 0.1).truncate(lower=0), pb.HalfNormal(5)),
        (stats.norm(200, 0.1), stats.halfnorm(0, 5)),
    ),
    "truncated whole": (
        with_weights(pb.Normal(0, 1e-9), pb.Normal(0, 1)).truncate(lower=0),
        (stats.halfnorm(0, 1e-9), stats.halfnorm()),
    ),
    "disjoint": (
        with_weights(pb.Uniform(0, 1), pb.Uniform(2, 3)),
        (stats.uniform(0, 1), stats.uniform(2, 1)),
    ),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", FAMILIES)
def test_the_prior_of_any_family_becomes_one_bell(name):
    prior, (first, second) = FAMILIES[name]
    model, own = pb.Model({"x": prior}), Coordinates.identity(1, float)

    def at(v):
        density = jax.value_and_grad(own.log_density, 1)(model, v)
        return own.constrain(model, v)[0]["x"], *density

    v = np.linspace(-5, 5, 1001)
    along = quick_jit(lambda v: jax.lax.map(at, v[:, None]))
    x, log_density, gradient = along(jnp.array(v))
    below, above = (
        0.3 * getattr(first, tail)(x) + 0.7 * getattr(second, tail)(x) for tail in ("cdf", "sf")
    )
    np.testing.assert_allclose(np.log(below / above), v * np.sqrt(8 / np.pi + v**2 / 4), atol=1e-6)
    assert np.exp(log_density).sum() * 0.01 == pytest.approx(1, abs=1e-5)
    before, after = (along(jnp.array(v + step))[1] for step in (-1e-6, 1e-6))
    np.testing.assert_allclose(gradient[:, 0], (after - before) / 2e-6, atol=1e-3)
