"""Ten posteriordb models, written as they read on paper. Each takes its posteriordb data."""

import jax
import jax.numpy as jnp
import numpy as np

import pullback as pb
from tests.hard_targets import eight_schools_model as eight_schools


def arK(data):
    y, order = data["y"], data["K"]
    lagged = np.stack([y[order - lag : -lag] for lag in range(1, order + 1)], axis=1)

    def log_likelihood(alpha, beta, sigma, data):
        return pb.Normal(alpha + data["lagged"] @ beta, sigma).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "alpha": pb.Normal(0, 10),
            "beta": pb.Normal(0, 10).expand(order),
            "sigma": pb.HalfCauchy(2.5),
        },
        log_likelihood,
        data={"lagged": lagged, "y": y[order:]},
    )


def kidiq(data):
    school, iq = data["mom_hs"], data["mom_iq"]
    return pb.Model(
        {"beta": pb.real(4), "sigma": pb.HalfCauchy(2.5)},
        lambda beta, sigma, data: pb.Normal(data["X"] @ beta, sigma).log_prob(data["y"]).sum(),
        data={
            "X": np.stack([np.ones(len(iq)), school, iq, school * iq], axis=1),
            "y": data["kid_score"],
        },
    )


def diamonds(data):
    predictors = data["X"][:, 1:]

    def log_density(b, Intercept, sigma, data):
        return {
            "sigma": pb.StudentT(3, 0, 10).log_prob(sigma),
            "Y": pb.Normal(Intercept + data["X"] @ b, sigma).log_prob(data["Y"]).sum(),
        }

    return pb.Model(
        {
            "b": pb.Normal(0, 1).expand(predictors.shape[1]),
            "Intercept": pb.StudentT(3, 8, 10),
            "sigma": pb.positive(),
        },
        log_density,
        data={"X": predictors - predictors.mean(axis=0), "Y": data["Y"]},
    )


def garch(data):
    def log_likelihood(mu, alpha0, alpha1, beta1, data):
        def step(variance, shock):
            return shock + beta1 * variance, variance

        shocks = alpha0 + alpha1 * (data["y"] - mu) ** 2
        _, variances = jax.lax.scan(step, data["sigma1"] ** 2, shocks)
        return pb.Normal(mu, jnp.sqrt(variances)).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "mu": pb.real(),
            "alpha0": pb.positive(),
            "alpha1": pb.unit_interval(),
            "beta1": lambda alpha1: pb.interval(0, 1 - alpha1),
        },
        log_likelihood,
        data=data,
    )


def gp_pois_regr(data):
    def latent(rho, alpha, f_tilde, data):
        distances = data["x"][:, None] - data["x"]
        cov = alpha**2 * jnp.exp(-0.5 * (distances / rho) ** 2) + 1e-10 * jnp.eye(data["N"])
        return {"f": jnp.linalg.cholesky(cov) @ f_tilde}

    def log_likelihood(rho, alpha, f_tilde, data):
        f = latent(rho, alpha, f_tilde, data)["f"]
        return pb.Poisson(log_rate=f).log_prob(data["k"]).sum()

    return pb.Model(
        {
            "rho": pb.Gamma(25, rate=4),
            "alpha": pb.HalfNormal(2),
            "f_tilde": pb.Normal(0, 1).expand(data["N"]),
        },
        log_likelihood,
        derived=latent,
        data=data,
    )


def low_dim_gauss_mix(data):
    def log_density(mu, sigma, theta, data):
        mixture = pb.Mixture([theta, 1 - theta], pb.Normal(mu, sigma))
        return {"mu": pb.Normal(0, 2).log_prob(mu).sum(), "y": mixture.log_prob(data["y"]).sum()}

    return pb.Model(
        {"mu": pb.ordered(2), "sigma": pb.HalfNormal(2).expand(2), "theta": pb.Beta(5, 5)},
        log_density,
        data=data,
    )


def hmm_example(data):
    def log_density(theta1, theta2, mu, data):
        log_transition = jnp.log(jnp.stack([theta1, theta2]))
        log_emissions = pb.Normal(mu, 1).log_prob(data["y"][:, None])

        def step(log_forward, log_emission):
            arriving = jax.nn.logsumexp(log_forward[:, None] + log_transition, axis=0)
            return arriving + log_emission, None

        log_forward, _ = jax.lax.scan(step, log_emissions[0], log_emissions[1:])
        return {"mu": pb.Normal([3, 10], 1).log_prob(mu).sum(), "y": jax.nn.logsumexp(log_forward)}

    return pb.Model(
        {"theta1": pb.simplex(2), "theta2": pb.simplex(2), "mu": pb.ordered(2, lower=0)},
        log_density,
        data=data,
    )


def radon_all(data):
    def log_likelihood(alpha, beta, sigma_y, data):
        mean = alpha[data["county"]] + beta[0] * data["log_uppm"] + beta[1] * data["floor"]
        return pb.Normal(mean, sigma_y).log_prob(data["log_radon"]).sum()

    return pb.Model(
        {
            "mu_alpha": pb.Normal(0, 10),
            "beta": pb.Normal(0, 10).expand(2),
            "sigma_alpha": pb.HalfNormal(1),
            "sigma_y": pb.HalfNormal(1),
            "alpha": lambda mu_alpha, sigma_alpha, data: pb.Normal(mu_alpha, sigma_alpha).expand(
                data["J"]
            ),
        },
        log_likelihood,
        data={
            "J": data["J"],
            "county": data["county_idx"] - 1,
            "log_uppm": data["log_uppm"],
            "floor": data["floor_measure"].astype(float),
            "log_radon": data["log_radon"],
        },
    )


def irt_2pl(data):
    def log_likelihood(theta, a, b, data):
        return pb.Bernoulli(logits=a[:, None] * (theta - b[:, None])).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "sigma_theta": pb.HalfCauchy(2),
            "sigma_a": pb.HalfCauchy(2),
            "sigma_b": pb.HalfCauchy(2),
            "mu_b": pb.Normal(0, 5),
            "theta": lambda sigma_theta, data: pb.Normal(0, sigma_theta).expand(data["J"]),
            "a": lambda sigma_a, data: pb.LogNormal(0, sigma_a).expand(data["I"]),
            "b": lambda mu_b, sigma_b, data: pb.Normal(mu_b, sigma_b).expand(data["I"]),
        },
        log_likelihood,
        data=data,
    )


MODELS = {"eight_schools": eight_schools} | {
    build.__name__: build
    for build in (
        arK,
        kidiq,
        diamonds,
        garch,
        gp_pois_regr,
        low_dim_gauss_mix,
        hmm_example,
        radon_all,
        irt_2pl,
    )
}
