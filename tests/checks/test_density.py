import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from tests import worked_examples

MODEL = worked_examples.commensurate()


def by_hand(xp=jnp, *, jacobian=1, link=1, current=1, extra=lambda u: 0):
    def log_density(u):
        theta_h, log_tau, theta_c = u
        tau = xp.exp(log_tau)
        return (
            -((10.8 - theta_h) ** 2) / (2 * 0.625)
            - current * (12.4 - theta_c) ** 2
            - (theta_h - 10) ** 2 / 50
            + link * (log_tau - tau * (theta_c - theta_h) ** 2) / 2
            + (log_tau - tau / 2)
            + jacobian * log_tau
            + extra(u)
        )

    return log_density


@pytest.mark.parametrize("fn", [by_hand(), by_hand(np), by_hand(extra=lambda u: 1e6)])
def test_right_up_to_a_constant(fn):
    assert pb.check_log_density(fn, MODEL).verdict == "pass"


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (by_hand(jacobian=0), "cause: the Jacobian of tau is missing."),
        (by_hand(np, jacobian=2), "cause: the Jacobian of tau is counted twice."),
        (by_hand(jacobian=-1), "cause: the Jacobian of tau has the wrong sign."),
        (by_hand(link=2), "cause: the prior of theta_c is counted twice."),
        (by_hand(current=0.5), "cause: the term 'current' is multiplied by 0.5."),
        (by_hand(jacobian=0, current=2), "tau is missing; the term 'current' is counted twice."),
        (by_hand(extra=lambda u: 0.1 * jnp.sin(u[2])), "varies with theta_c, and"),
        (by_hand(extra=lambda u: 0 * jnp.log(u[1])), "finite here and the other is not"),
        (by_hand(jacobian=0, extra=lambda u: jax.lax.stop_gradient(u[1])), "gradient in tau"),
    ],
)
def test_the_cause_is_named(fn, cause):
    report = pb.check_log_density(fn, MODEL)
    assert report.verdict == "fail"
    assert cause in str(report)


def test_a_missing_jacobian_is_seen_beside_a_huge_likelihood():
    y = np.random.default_rng(0).normal(1000, 50, 2000)
    model = pb.Model(
        {"mu": pb.real(), "sigma": pb.positive()},
        lambda mu, sigma: pb.Normal(mu, sigma).log_prob(y).sum(),
    )

    def likelihood(u):
        return -len(y) * u[1] - np.sum((y - u[0]) ** 2) / (2 * np.exp(2 * u[1]))

    assert pb.check_log_density(lambda u: likelihood(u) + u[1], model)
    assert "the Jacobian of sigma is missing" in str(pb.check_log_density(likelihood, model))
    swamped = np.random.default_rng(1).normal([-1e7, -1], 0.1, (20, 2))
    assert pb.check_log_density(likelihood, model, points=swamped).verdict == "inconclusive"


def test_an_array_is_refused():
    with pytest.raises(ValueError, match="one scalar"):
        pb.check_log_density(lambda u: u, MODEL)
