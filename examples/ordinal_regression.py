"""Proportional odds: answers on a five-point scale, coded 0 to 4."""

import numpy as np

import pullback as pb

truth = {"beta": [1, -0.5, 0], "cutpoints": [-1.5, 0, 1, 2.5]}
rng = np.random.default_rng(0)
X = rng.normal(size=(500, 3))
y = np.digitize(X @ truth["beta"] + rng.logistic(size=500), truth["cutpoints"])

model = pb.Model(
    {"beta": pb.Normal(0, 2).expand(3), "cutpoints": pb.Ordered(pb.Normal(0, 5), 4)},
    observed=lambda beta, cutpoints, data: {"y": pb.OrderedLogistic(data["X"] @ beta, cutpoints)},
    data={"X": X, "y": y},
)

if __name__ == "__main__":
    print(pb.sample(model, seed=1).summary(list(truth)))
