"""Between them, these hierarchies have every family that the sampler standardises."""

import numpy as np

import pullback as pb

FAMILIES = pb.Model(
    {
        "top": pb.Normal(0, 1),
        "sd": pb.LogNormal(0, 1).expand(2),
        "factor": pb.LKJCholesky(2, 2),
        "level": lambda top, sd: pb.StudentT(30, top, sd[0]).expand(2),
        "nested": lambda level, sd: pb.Logistic(level, sd[1]).expand((3, 2)),
        "rate": lambda top, sd: pb.LogNormal(top, sd[0] / 4),
        "pairs": lambda level, sd, factor: pb.MultivariateNormal(
            level, scale_tril=sd[:, None] * factor
        ).expand(3),
    },
    lambda nested, pairs, data: pb.Normal(nested + pairs, data).log_prob(0).sum(),
    data=1e6,
)

# With no data, each prior narrows a thousandfold over the range of its parent.
SHAPES = pb.Model(
    {
        "size": pb.LogNormal(5, 2),
        "beta": lambda size: pb.Beta(size, 2 * size).expand(3),
        "gamma": lambda size: pb.Gamma(size, rate=size),
        "inverse": lambda size: pb.InverseGamma(size + 1, scale=size),
        "above": lambda size: pb.Normal(1, size**-0.5).truncate(lower=0),
        "below": lambda size: pb.Normal(1, size**-0.5).truncate(upper=2),
        "shares": lambda size: pb.Dirichlet(size * np.array([1, 2, 5])).expand(2),
    }
)

# Too many dimensions for a dense metric.
WIDE = pb.Model(
    {
        "sd": pb.HalfNormal(1),
        "normal": lambda sd: pb.Normal(0, sd).expand(50),
        "cauchy": lambda sd: pb.Cauchy(1, sd).expand(2),
        "laplace": lambda sd, cauchy: pb.Laplace(cauchy, sd),
    },
    lambda normal, data: pb.Normal(normal, 1).log_prob(data).sum(),
    data=np.linspace(-2, 2, 50),
)
