"""Small models whose answers are known in closed form or by quadrature."""

import pullback as pb


def event_rate(reference=None):
    """6 events in 11 patient-years under a Gamma(2, 3) prior: the posterior is Gamma(8, 14)."""
    prior = pb.Gamma(2, rate=3)

    def likelihood(rate):
        return pb.Poisson(rate=11 * rate).log_prob(6)

    if reference is None:
        return pb.Model({"rate": prior}, likelihood)
    return pb.Model(
        {"rate": pb.positive(reference=reference)},
        lambda rate: prior.log_prob(rate) + likelihood(rate),
    )


def one_arm():
    """7 of 10 under a Beta(2, 2) prior: the posterior is Beta(9, 5)."""
    return pb.Model({"p": pb.Beta(2, 2)}, lambda p: pb.Binomial(10, probs=p).log_prob(7))


def two_arms():
    """7 of 20 and 3 of 20, with flat priors."""
    return pb.Model(
        {"p": pb.unit_interval(2)},
        lambda p, data: pb.Binomial(20, probs=p).log_prob(data["events"]).sum(),
        derived=lambda p: {"difference": p[0] - p[1], "ratio": p[0] / p[1]},
        data={"events": [7, 3]},
    )


def commensurate(precision=None):
    def log_likelihood(theta_h, theta_c, data):
        return {
            "historical": pb.Normal(theta_h, data["se_h"]).log_prob(data["mean_h"]),
            "current": pb.Normal(theta_c, data["se_c"]).log_prob(data["mean_c"]),
        }

    return pb.Model(
        {
            "theta_h": pb.Normal(10, 5),
            "tau": precision or pb.Gamma(2, rate=0.5),
            "theta_c": lambda theta_h, tau: pb.Normal(theta_h, tau**-0.5),
        },
        log_likelihood,
        derived=lambda theta_h, theta_c: {"drift": theta_c - theta_h},
        data={"mean_h": 10.8, "se_h": 0.625**0.5, "mean_c": 12.4, "se_c": 0.5**0.5},
    )
