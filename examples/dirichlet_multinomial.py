"""Counts of six species at 40 sites, whose shares vary about a common mean."""

import numpy as np

import pullback as pb

truth = {"shares": [0.4, 0.25, 0.15, 0.1, 0.07, 0.03], "precision": 20}
rng = np.random.default_rng(0)
counts = rng.multinomial(50, rng.dirichlet(truth["precision"] * np.array(truth["shares"]), 40))


def observed(shares, precision, data):
    return {"counts": pb.DirichletMultinomial(data["totals"], precision * shares)}


model = pb.Model(
    {"shares": pb.Dirichlet(np.ones(6)), "precision": pb.LogNormal(2, 2)},
    observed=observed,
    data={"counts": counts, "totals": counts.sum(axis=1)},
)

if __name__ == "__main__":
    print(pb.sample(model, seed=1).summary(list(truth)))
