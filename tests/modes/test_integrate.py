import math

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import pullback as pb
from tests import worked_examples
from tests.modes.models import truncated_prior

pytestmark = pytest.mark.filterwarnings("error::pullback.ConvergenceWarning")

BETA = pb.Model({"p": lambda data: pb.Beta(data["a"], data["b"])}, data={"a": 1.0, "b": 1.0})
STUDENT = pb.Model({"x": lambda data: pb.StudentT(data["df"], 3, 2)}, data={"df": 1.0})


def assert_errors_hold(result, log_evidence, **moments):
    assert abs(result.log_evidence - log_evidence) <= result.log_evidence_error
    for name, (mean, sd) in moments.items():
        assert np.all(np.abs(result.mean[name] - mean) <= result.mean_error[name])
        assert np.all(np.abs(result.sd[name] - sd) <= result.sd_error[name])


def moments(result, name):
    return result.mean[name], result.sd[name]


@pytest.mark.parametrize("reference", [None, 40.0])
def test_event_rate(reference):
    evidence = 9 * 11**6 * 7 / 14**8
    result = pb.integrate(worked_examples.event_rate(reference))
    assert_errors_hold(result, math.log(evidence), rate=(8 / 14, 8**0.5 / 14))


def test_truncated_prior():
    result = pb.integrate(truncated_prior())
    assert moments(result, "p") == pytest.approx((0.516667, 0.057286), abs=1e-6)
    mass = np.diff(special.betainc(17, 13, [0.35, 0.6]))[0] / 0.7264343782
    evidence = math.comb(10, 7) * special.beta(17, 13) / special.beta(10, 10) * mass
    assert result.log_evidence == pytest.approx(math.log(evidence), abs=1e-7)


def test_two_arms():
    with pytest.warns(pb.ConvergenceWarning, match="mean of better"):
        model = worked_examples.two_arms()
        result = pb.integrate(
            pb.Model(
                model.definition.params,
                model.definition.log_density.fn,
                derived=lambda p: {
                    "difference": p[0] - p[1],
                    "ratio": p[0] / p[1],
                    "better": p[0] > p[1],
                },
                data=model.data,
            ),
            max_points=100_000,
        )
    assert moments(result, "difference") == pytest.approx((0.181818, 0.128565), abs=1e-6)
    assert result.mean["ratio"] == pytest.approx(28 / 11)
    assert abs(result.mean["better"] - 0.920542) < result.mean_error["better"] < 0.01
    assert_errors_hold(result, -2 * math.log(21))


def test_commensurate():
    result = pb.integrate(worked_examples.commensurate())
    assert result.log_evidence == pytest.approx(-4.566001, abs=1e-6)
    assert moments(result, "theta_h") == pytest.approx((11.439996, 0.615970), abs=1e-6)
    assert moments(result, "theta_c") == pytest.approx((11.859203, 0.587470), abs=1e-6)
    assert moments(result, "tau") == pytest.approx((3.859078, 2.776987), abs=1e-6)


def test_commensurate_with_a_vague_prior_is_a_funnel():
    result = pb.integrate(worked_examples.commensurate(pb.Gamma(0.001, rate=0.001)), tolerance=0.01)
    assert abs(result.mean["tau"] - 87.771) < 5e-4 + result.mean_error["tau"]
    assert abs(result.mean["theta_c"] - 11.964411) < 5e-7 + result.mean_error["theta_c"]
    assert abs(result.sd["theta_c"] - 0.664769) < 5e-7 + result.sd_error["theta_c"]


@given(log_a=st.floats(-5, 9), log_b=st.floats(-5, 9))
def test_errors_hold_for_any_beta(log_a, log_b):
    a, b = np.exp([log_a, log_b])
    result = pb.integrate(BETA.with_data({"a": a, "b": b}))
    assert_errors_hold(result, 0, p=(a / (a + b), (a * b / (a + b + 1)) ** 0.5 / (a + b)))


@pytest.mark.parametrize(
    ("prior", "mean", "sd"),
    [
        (pb.Normal([1e5, 0], [2.5e4, 1e-3]), [1e5, 0], [2.5e4, 1e-3]),
        (pb.Laplace(0.3, 2), 0.3, 8**0.5),
        (pb.Gamma(0.001, rate=0.001), 1, 1000**0.5),
        (pb.Mixture([0.9, 0.1], pb.Normal([0, 100], [1, 0.1])), 10, 900.901**0.5),
        (pb.Dirichlet([1, 2, 3]), np.array([1, 2, 3]) / 6, np.sqrt([5, 8, 9]) / 252**0.5),
    ],
)
def test_errors_hold_for_awkward_shapes(prior, mean, sd):
    assert_errors_hold(pb.integrate(pb.Model({"x": prior})), 0, x=(mean, sd))


def test_errors_hold_at_a_jump():
    model = pb.Model({"x": pb.Normal(0, 1)}, lambda x: jnp.where(x > -0.5, 0, -jnp.inf))
    with pytest.warns(pb.ConvergenceWarning, match="raise max_points"):
        result = pb.integrate(model, max_points=5000)
    mean = math.exp(-0.125) / math.sqrt(2 * math.pi) / special.ndtr(0.5)
    assert_errors_hold(result, special.log_ndtr(0.5), x=(mean, (1 - 0.5 * mean - mean**2) ** 0.5))
    assert result.log_evidence_error < 0.01


def test_only_moments_that_exist_are_given():
    assert_errors_hold(pb.integrate(STUDENT.with_data({"df": 3.0})), 0, x=(3, 12**0.5))
    with pytest.warns(pb.ConvergenceWarning, match=r"the sd of x \(inf\)"):
        result = pb.integrate(STUDENT.with_data({"df": 2.0}))
    assert moments(result, "x") == pytest.approx((3, np.nan), nan_ok=True)
    for model in (STUDENT, pb.Model({"x": pb.HalfCauchy(1)})):
        with pytest.warns(pb.ConvergenceWarning, match=r"the mean of x \(inf\)"):
            result = pb.integrate(model)
        assert np.isnan(result.mean["x"])
        assert_errors_hold(result, 0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pb.Model({"x": pb.real()}, lambda x: -jnp.log1p(x**2) / 2), "improper"),
        (pb.Model({"p": pb.unit_interval()}, lambda p: pb.Beta(0.01, 0.01).log_prob(p)), "rounds"),
    ],
)
def test_an_integral_out_of_reach_has_no_value(model, message):
    with pytest.warns(pb.ConvergenceWarning, match=message):
        result = pb.integrate(model)
    assert np.isnan(result.log_evidence)
    assert not result.converged


def test_four_dimensions_are_refused():
    with pytest.raises(ValueError, match="at most 3"):
        pb.integrate(pb.Model({"x": pb.Normal(0, 1).expand(4)}))
