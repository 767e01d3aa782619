"""A sparse regression under the horseshoe prior, plain and regularised."""

import jax.numpy as jnp
import numpy as np

import pullback as pb

truth = {"beta": [3, -2, 1.5, 1] + [0] * 46, "sigma": 1}
rng = np.random.default_rng(0)
X = rng.normal(size=(100, 50))
data = {"X": X, "y": X @ truth["beta"] + rng.normal(size=100)}


def observed(beta, sigma, data):
    return {"y": pb.Normal(data["X"] @ beta, sigma)}


plain = pb.Model(
    {
        "sigma": pb.HalfNormal(2),
        "local": pb.HalfCauchy(1).expand(50),
        "tau": pb.HalfCauchy(1),
        "beta": lambda tau, local: pb.Normal(0, tau * local),
    },
    observed=observed,
    data=data,
)

# About 5 of the 50 effects are expected to matter, and a slab keeps those from being huge.
model = pb.Model(
    {
        "sigma": pb.HalfNormal(2),
        "local": pb.HalfCauchy(1).expand(50),
        "tau": lambda sigma: pb.HalfCauchy(5 / 45 * sigma / 100**0.5),
        "slab": pb.InverseGamma(2, scale=8),
        "beta": lambda tau, local, slab: pb.Normal(0, 1 / jnp.sqrt((tau * local) ** -2 + 1 / slab)),
    },
    observed=observed,
    data=data,
)

if __name__ == "__main__":
    for each in (plain, model):
        print(pb.sample(each, seed=1).summary(list(truth)))
