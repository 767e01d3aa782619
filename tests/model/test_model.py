import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import pullback as pb
from tests import worked_examples

pytestmark = pytest.mark.usefixtures("x64")


def density_at(model, values, **options):
    return model.unconstrained_log_density(model.unconstrain(values), **options)


@pytest.mark.parametrize("reference", [None, 1.0, 40.0])
def test_event_rate_kernel(reference):
    constant = 2 * math.log(3) + 6 * math.log(11) - math.lgamma(7)
    found = density_at(worked_examples.event_rate(reference), {"rate": 0.5})
    assert found - constant == pytest.approx(-12.545177, abs=1e-6)


def test_one_arm_kernel():
    found = density_at(worked_examples.one_arm(), {"p": 0.6})
    assert found - math.log(6 * math.comb(10, 7)) == pytest.approx(-9.178884, abs=1e-6)


def test_two_arms_kernel():
    found = density_at(worked_examples.two_arms(), {"p": [0.4, 0.2]})
    constant = math.log(math.comb(20, 7) * math.comb(20, 3))
    assert found - constant == pytest.approx(-24.936220, abs=1e-6)


@pytest.mark.parametrize(
    ("tau", "jacobian", "kernel"), [(1, True, -1.212), (2, True, -0.479132), (2, False, -1.172279)]
)
def test_commensurate_kernel(tau, jacobian, kernel):
    constant = -2 * math.log(2 * math.pi) - math.log(25 * 0.625 * 0.5) / 2 + 2 * math.log(0.5)
    values = {"theta_h": 11, "theta_c": 12, "tau": tau}
    found = density_at(worked_examples.commensurate(), values, jacobian=jacobian)
    assert found - constant == pytest.approx(kernel, abs=1e-6)


@pytest.mark.parametrize(
    ("tau", "natural", "log_scale"), [(0.25, 0.055156, 0.013789), (4, 0.135335, 0.541341)]
)
def test_terms_name_every_part_of_the_density(tau, natural, log_scale):
    model = worked_examples.commensurate()
    values = {"theta_h": 11, "theta_c": 12, "tau": tau}
    terms = model.terms(values)
    expected = {f"{kind}:{name}" for kind in ("prior", "jacobian") for name in values}
    assert set(terms) == expected | {"historical", "current"}
    assert sum(terms.values()) == pytest.approx(density_at(model, values))
    assert np.exp(terms["prior:tau"]) == pytest.approx(natural, abs=1e-6)
    assert np.exp(terms["prior:tau"] + terms["jacobian:tau"]) == pytest.approx(log_scale, abs=1e-6)


def test_a_bound_may_be_another_parameter_declared_later():
    model = pb.Model({"y": lambda x: pb.Uniform(0, x), "x": pb.Uniform(0, 1)})
    u = np.zeros(2)
    log_det = model.unconstrained_log_density(u) - model.unconstrained_log_density(u, False)
    assert log_det == pytest.approx(-3.465736, abs=1e-6)
    values = model.constrain([1.0, 0.0])
    assert list(values) == ["y", "x"]
    assert (values["y"], values["x"]) == pytest.approx((special.expit(1) / 2, 0.5))


NESTED = pb.Model(
    {
        "cuts": lambda top, data: pb.ordered(data["cuts"], lower=0, upper=top),
        "top": pb.HalfNormal(3),
        "shares": lambda top: pb.Dirichlet(top * jnp.ones(3)).expand(2),
        "factor": pb.LKJCholesky(3, 2),
    },
    data={"cuts": 2},
)


@given(st.lists(st.floats(-3, 3), min_size=10, max_size=10))
def test_unconstrain_inverts_constrain(u):
    np.testing.assert_allclose(NESTED.unconstrain(NESTED.constrain(u)), u, atol=1e-9)


def test_a_parameter_that_overflows_gives_nan_and_no_error():
    assert np.isnan(worked_examples.commensurate().unconstrained_log_density([0, -1e4, 0]))


def regression(data):
    return pb.Model(
        {"beta": lambda data: pb.Normal(0, 1).expand(data["k"])},
        lambda beta, data: pb.Normal(beta.sum(), data["sd"]).log_prob(data["y"]).sum(),
        data=data,
    )


def test_leaves_are_the_arrays_and_floats_of_the_data_unrounded():
    y = np.array([0.1, 0.2])
    with jax.enable_x64(False):
        model = regression({"k": 2, "sd": 0.3, "y": pd.Series(y), "label": "a", "flag": True})
    y[0] = 99
    sd, copied = jax.tree.leaves(model)
    assert (sd, copied.tolist()) == (0.3, [0.1, 0.2])
    assert (model.data["k"], model.data["label"], model.data["flag"]) == (2, "a", True)


def test_with_data_replaces_entries_and_follows_new_shapes():
    model = regression({"k": 2, "sd": 1.0, "y": [0.0, 0.0]})
    same_shapes = model.with_data({"y": [1, 1], "sd": 1})
    assert same_shapes.signature == model.signature
    change = same_shapes.unconstrained_log_density([0, 0]) - model.unconstrained_log_density([0, 0])
    assert change == pytest.approx(-1)
    assert model.with_data({"k": 5}).dimension == 5
    with pytest.raises(ValueError, match=r"data\['yy'\].*Did you mean 'y'"):
        model.with_data({"yy": [1, 1]})


def test_models_vmap_over_their_data():
    model = regression({"k": 1, "sd": 1.0, "y": 0.0})
    found = jax.vmap(lambda y: model.with_data({"y": y}).unconstrained_log_density([0.0]))(
        jnp.array([0.0, 2.0])
    )
    assert found[1] - found[0] == pytest.approx(-2)


MU = {"mu": pb.Normal(0, 1)}
TABLE = np.arange(3.0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pb.Model(MU, lambda muu: muu), "log_density.*'muu'.*Did you mean 'mu'"),
        (lambda: pb.Model({"a": lambda b: pb.real(), "b": lambda a: pb.real()}), "cycle: . -> "),
        (lambda: pb.Model(MU, lambda mu: mu * jnp.ones(3)), r"shape \(3,\), but must be a scalar"),
        (lambda: pb.Model(MU, lambda mu: {"y": mu[None]}), r"'y' .* shape \(1,\)"),
        (lambda: pb.Model(MU, lambda mu: None), "Return a scalar"),
        (lambda: pb.Model(MU, lambda mu: {"prior:mu": mu}), "adds itself"),
        (lambda: pb.Model({"n": pb.Poisson(rate=1)}), "'n'.* discrete"),
        (lambda: pb.Model(MU | {"n": lambda mu: pb.Bernoulli(logits=mu)}), "'n'.* discrete"),
        (lambda: pb.Model({"mu": 1.0}), "must be a distribution"),
        (lambda: pb.Model({"mu": pb.Normal}), "must be a distribution"),
        (lambda: pb.Model({"data": pb.real()}), "other than 'data'"),
        (lambda: pb.Model(MU, lambda mu: np.exp(mu)), "log_density .* NumPy.*jax.numpy"),
        (lambda: pb.Model(MU, lambda data: TABLE[data], data=[1]), "NumPy arrays that you index"),
        (lambda: pb.Model(MU, lambda mu: math.exp(mu)), "in place of math"),
        (lambda: pb.Model(MU, lambda mu: mu if mu > 0 else -mu), "jnp.where"),
        (lambda: pb.Model(MU, lambda data: data["y"]), "Pass data="),
        (lambda: pb.Model(MU, derived=lambda mu: {"mu": mu}), "is a parameter"),
        (lambda: pb.Model(MU, derived=lambda mu: mu), "must return a dict"),
        (lambda: pb.Model(MU, data={"y": [1.0, None]}), r"data\['y'\] .* not numbers"),
        (lambda: pb.Model(MU).unconstrained_log_density(np.zeros(2)), r"shape \(1,\)"),
        (lambda: pb.Model(MU).unconstrain({}), "no entry for 'mu'"),
        (lambda: pb.Model({"s": pb.positive()}).terms({"s": -1}), r"support \(0, inf\)"),
        (lambda: pb.Model({"s": pb.simplex(2)}).terms({"s": [0.5, 0.6]}), "sum to 1"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_tuples_are_shapes_or_separate_entries():
    model = pb.Model(
        {"x": lambda data: pb.real(data["shape"])},
        lambda x, data: (x.ravel()[data["pair"][0]] * data["pair"][1]).sum(),
        data={"shape": (2, 3), "pair": (np.array([1, 5]), np.array([0.5, 2.0]))},
    )
    assert model.unconstrained_log_density(np.arange(6.0)) == 10.5


def test_a_nested_dict_from_derived_gives_dotted_names():
    model = pb.Model(
        {"x": pb.Normal(0, 1)}, derived=lambda x: {"twice": {"up": 2 * x, "down": -2 * x}}
    )
    draws = model.sample_prior(1, 3)
    assert set(draws) == {"x", "twice.up", "twice.down"}
    np.testing.assert_array_equal(draws["twice.down"], -2 * draws["x"])


class Foreign:
    """Like NumPyro's distributions, it can be called."""

    def __call__(self, *args, **kwargs): ...

    def log_prob(self, x): ...


@pytest.mark.parametrize(
    ("params", "derived", "message"),
    [
        ({"a": pb.real(2), "a[0]": pb.real()}, None, r"'a\[0\]' is also .* element of 'a'"),
        ({"a": pb.real((2, 2))}, lambda a: {"a[1, 0]": a[0, 0]}, "share a row"),
        ({"a": pb.real()}, lambda a: {"b.c": a, "b": {"c": a}}, "'b.c', which is there twice"),
        ({"a": pb.real()}, lambda a: {"b": {"c": "text"}}, r"derived\['b.c'\] is a str"),
        ({"a": Foreign()}, None, r"params\['a'\] is a Foreign from another library"),
        ({"a": lambda: Foreign()}, None, r"params\['a'\] is a Foreign from another library"),
    ],
)
def test_names_and_entries_that_cannot_work_are_explained(params, derived, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pb.Model(params, derived=derived)
    pb.Model({"a": pb.real(2), "a[2]": pb.real(), "b[0]": pb.real()})


def test_annotations_may_name_what_only_a_type_checker_imports():
    def log_density(x: Unimported) -> Unimported:  # noqa: F821
        return -(x**2) / 2

    class Shifted(pb.Normal):
        def __init__(self, loc: Unimported):  # noqa: F821
            super().__init__(loc, 1.0)

    model = pb.Model({"x": Shifted(1.0)}, log_density)
    expected = -2.5 - np.log(2 * np.pi) / 2
    assert density_at(model, {"x": 2.0}) == pytest.approx(expected)
