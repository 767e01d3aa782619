"""Each group has its own intercept and slope, which are correlated."""

import jax.numpy as jnp
import numpy as np

import pullback as pb

truth = {"mu": [2, -1], "tau": [1, 0.5], "rho": 0.6, "sigma": 1}
rng = np.random.default_rng(0)
group, x = np.repeat(np.arange(30), 10), rng.normal(size=300)
true_lines = rng.multivariate_normal(truth["mu"], [[1, 0.3], [0.3, 0.25]], 30)
y = rng.normal(true_lines[group, 0] + true_lines[group, 1] * x, truth["sigma"])


def lines(mu, tau, corr, data):
    return pb.MultivariateNormal(mu, cov=jnp.outer(tau, tau) * corr).expand(data["groups"])


def observed(lines, sigma, data):
    intercept, slope = lines[data["group"]].T
    return {"y": pb.Normal(intercept + slope * data["x"], sigma)}


model = pb.Model(
    {
        "mu": pb.Normal(0, 5).expand(2),
        "tau": pb.HalfNormal(2).expand(2),
        "corr": pb.LKJ(2, concentration=2),
        "lines": lines,
        "sigma": pb.Exponential(rate=1),
    },
    observed=observed,
    derived=lambda corr: {"rho": corr[0, 1]},
    data={"groups": 30, "group": group, "x": x, "y": y},
)

if __name__ == "__main__":
    print(pb.sample(model, seed=1).summary(list(truth)))
