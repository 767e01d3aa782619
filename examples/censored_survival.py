"""Weibull regression of survival times, which are censored at the end of each follow-up."""

import jax.numpy as jnp
import numpy as np

import pullback as pb

truth = {"beta": [1, 0.5, -0.3], "shape": 1.5}
rng = np.random.default_rng(0)
X = np.column_stack([np.ones(400), rng.integers(2, size=400), rng.normal(size=400)])
death = np.exp(X @ truth["beta"]) * rng.weibull(truth["shape"], 400)
follow_up = rng.uniform(0, 8, 400)


def observed(beta, shape, data):
    survival = pb.Weibull(shape, scale=jnp.exp(data["X"] @ beta))
    return {"time": survival.censor(upper=data["follow_up"])}


model = pb.Model(
    {"beta": pb.Normal(0, 5).expand(3), "shape": pb.Gamma(2, rate=1)},
    observed=observed,
    data={"X": X, "time": np.minimum(death, follow_up), "follow_up": follow_up},
)

if __name__ == "__main__":
    print(pb.sample(model, seed=1).summary(list(truth)))
