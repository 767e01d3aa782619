"""Borrow from a historical control arm, as far as the current one agrees with it."""

import pullback as pb


def log_likelihood(theta_h, theta_c, data):
    historical = pb.Normal(theta_h, data["se_h"]).log_prob(data["mean_h"])
    current = pb.Normal(theta_c, data["se_c"]).log_prob(data["mean_c"])
    return historical + current


model = pb.Model(
    {
        "theta_h": pb.Normal(10, 5),
        "tau": pb.Gamma(2, rate=0.5),
        "theta_c": lambda theta_h, tau: pb.Normal(theta_h, tau**-0.5),
    },
    log_density=log_likelihood,
    derived=lambda theta_h, theta_c: {"drift": theta_c - theta_h},
    data={"mean_h": 10.8, "se_h": 0.625**0.5, "mean_c": 12.4, "se_c": 0.5**0.5},
)

fit = pb.sample(model, seed=1)
print(fit.summary())
