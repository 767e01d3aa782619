import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.nn import log_sigmoid, sigmoid
from jax.scipy.special import logit, ndtr, ndtri

import pullback as pb

MIXING = jnp.asarray([[1.1, 0.3], [-0.7, 0.9]])  # Rounded to float32, as a user's constant is.


def sigmoid_log_det(u):
    return log_sigmoid(u) + log_sigmoid(-u)


def log_anchored_softmax(u):
    return jax.nn.log_softmax(jnp.append(u, 0))


def anchored_simplex(offset):
    return pb.bijector(
        lambda u: jnp.exp(log_anchored_softmax(u)),
        lambda x: jnp.log(x[:-1] / x[-1]),
        log_det=lambda u: log_anchored_softmax(u).sum() + offset,
        shape=3,
    )


def factor(u):
    return jnp.array([[jnp.exp(u[0]), 0], [u[1], jnp.exp(u[2])]])


@jax.custom_vjp
def opaque_exp(u):
    return jnp.exp(u)


opaque_exp.defvjp(lambda u: (jnp.exp(u),) * 2, lambda x, cotangent: (x * cotangent,))

RIGHT = {
    "sigmoid": pb.bijector(sigmoid, logit, log_det=sigmoid_log_det),
    "naive formulas": pb.bijector(
        lambda u: 1 - 1 / (1 + jnp.exp(u)), log_det=lambda u: jnp.log(sigmoid(u) * (1 - sigmoid(u)))
    ),
    "naive log_det alone": pb.bijector(
        jax.nn.softplus, log_det=lambda u: jnp.log(1 - 1 / (1 + jnp.exp(u)))
    ),
    "steep": pb.bijector(
        lambda u: sigmoid(15 * u), log_det=lambda u: sigmoid_log_det(15 * u) + np.log(15)
    ),
    "probit": pb.bijector(ndtr, ndtri, log_det=jax.scipy.stats.norm.logpdf, shape=(2, 2)),
    "kink": pb.bijector(
        lambda u: jnp.sign(u) * jnp.log1p(jnp.abs(u)), log_det=lambda u: -jnp.log1p(jnp.abs(u))
    ),
    "flat at 0": pb.bijector(lambda u: u**3, jnp.cbrt, log_det=lambda u: jnp.log(3 * u**2)),
    "overflows": pb.bijector(lambda u: jnp.exp(jnp.exp(u)), log_det=lambda u: u + jnp.exp(u)),
    "custom_vjp": pb.bijector(opaque_exp, jnp.log),
    "float32 constants": pb.bijector(
        lambda u: MIXING @ u, log_det=lambda u: jnp.linalg.slogdet(MIXING)[1], shape=2
    ),
    "simplex": anchored_simplex(0),
    "matrix": pb.bijector(
        lambda u: factor(u) @ factor(u).T,
        log_det=lambda u: np.log(4) + 3 * u[0] + 2 * u[2],
        shape=3,
    ),
}
WRONG = {
    "is missing": pb.bijector(jnp.exp, log_det=lambda u: 0.0),
    "absolute value": pb.bijector(lambda u: 5 - jnp.exp(u), log_det=lambda u: jnp.log(-jnp.exp(u))),
    "the inverse map. Give that of forward, as": pb.bijector(
        jnp.exp, jnp.log, log_det=lambda x: -jnp.log(x)
    ),
    "function of x": pb.bijector(sigmoid, logit, log_det=lambda x: jnp.log(x * (1 - x))),
    "mean over": pb.bijector(jnp.exp, log_det=jnp.mean, shape=3),
    "Take its log": pb.bijector(jnp.exp, log_det=jnp.exp),
    "log(4) / 2": anchored_simplex(np.log(4) / 2),
    "added epsilon": pb.bijector(jnp.exp, log_det=lambda u: jnp.log(jnp.exp(u) + 1e-10)),
    "is stopped": pb.bijector(jnp.exp, log_det=jax.lax.stop_gradient),
    "unused branch": pb.bijector(
        jnp.exp, log_det=lambda u: jnp.where(u > 0, jnp.sqrt(u) ** 2, u), shape=2
    ),
    "folds over": pb.bijector(lambda u: u**3 - 2 * u),
    "gives the same x": pb.bijector(
        lambda u: jnp.exp(u[0]) * jnp.array([jnp.cos(u[1]), jnp.sin(u[1])]), shape=2
    ),
    "Remove the clip": pb.bijector(
        lambda u: jnp.clip(sigmoid(u), 1e-6, 1 - 1e-6), log_det=sigmoid_log_det
    ),
    "singular at every": pb.bijector(lambda u: u.sum() * jnp.ones(2), log_det=jnp.sum, shape=2),
    "forward gives NaN": pb.bijector(jnp.sqrt),
    "cannot be traced": pb.bijector(jnp.exp, lambda x: np.log(x)),
    "log_det returned shape (3,)": pb.bijector(jnp.exp, log_det=lambda u: jnp.ones(3), shape=2),
    "inverse returns shape (1,)": pb.bijector(jnp.exp, lambda x: jnp.log(x)[None]),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_bijectors_pass(name):
    report = pb.check_bijector(RIGHT[name])
    assert report.verdict == "pass", report
    report.raise_if_failed()


@pytest.mark.parametrize("cause", WRONG)
def test_wrong_bijectors_fail_with_their_cause(cause):
    report = pb.check_bijector(WRONG[cause])
    assert report.verdict == "fail", report
    assert not report
    assert cause in str(report)


def test_report_gives_the_worst_point_and_both_values():
    report = pb.check_bijector(pb.bijector(jnp.exp, log_det=lambda u: 2 * u), points=[1, -3, 2])
    (finding,) = report.findings
    assert (finding.point, finding.found, finding.expected) == pytest.approx((-3, -6, -3))
    with pytest.raises(AssertionError, match=r"u = -3.0: found -6, expected -3"):
        report.raise_if_failed()


def test_saturated_autodiff_is_inconclusive_not_wrong():
    report = pb.check_bijector(RIGHT["sigmoid"], points=[37.0])
    assert report.verdict == "inconclusive"
    with pytest.warns(UserWarning, match="autodiff itself has saturated"):
        report.raise_if_failed()


def test_an_impure_function_is_caught():
    calls = itertools.count()
    report = pb.check_bijector(pb.bijector(lambda u: u + next(calls), log_det=lambda u: 0.0))
    assert "must be pure" in str(report)


def test_a_map_with_no_clear_free_coordinates_is_inconclusive():
    tiled = pb.bijector(lambda u: jnp.tile(u, 3), log_det=lambda u: 0.0, shape=2)
    assert pb.check_bijector(tiled).verdict == "inconclusive"


@given(loc=st.floats(-1e3, 1e3), log_scale=st.floats(-6, 6), log_width=st.floats(-3, 20))
def test_no_choice_of_arguments_fails_a_right_bijector(loc, log_scale, log_width):
    bijector = pb.chain(pb.affine(0, np.exp(log_scale)), pb.interval(loc, loc + np.exp(log_width)))
    report = pb.check_bijector(bijector)
    assert report.verdict != "fail", report


@pytest.mark.parametrize(
    ("forward", "shape"),
    [
        (jnp.exp, 20_000),
        (lambda u: jnp.cumsum(jnp.exp(u), axis=-1), (3000, 2)),
        (lambda u: jnp.cumsum(jnp.exp(u)), 300),
    ],
)
def test_one_wrong_element_among_thousands_is_found(forward, shape):
    assert pb.check_bijector(pb.bijector(forward, log_det=jnp.sum, shape=shape))
    wrong = pb.bijector(forward, log_det=lambda u: u.ravel()[1:].sum(), shape=shape)
    assert pb.check_bijector(wrong).verdict == "fail"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pb.check_bijector(jnp.exp), "pb.bijector"),
        (lambda: pb.check_bijector(pb.real(2), points=np.ones((2, 3))), "points has shape"),
        (lambda: pb.check_bijector(pb.real(), points=[np.nan]), "finite"),
        (lambda: pb.check_bijector(pb.ordered(3000)), "at most 2048"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
