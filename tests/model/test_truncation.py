"""Truncated distributions inside models."""

import jax
import numpy as np

import pullback as pb
from pullback.base.hoisting import hoist_constants
from tests import worked_examples
from tests.compiling import quick_jit
from tests.sampling.assertions import assert_moments, error


def test_a_truncated_prior_after_7_of_10():
    prior = pb.Beta(10, 10).truncate(0.35, 0.6)
    model = pb.Model({"p": prior}, lambda p: pb.Binomial(10, probs=p).log_prob(7))
    assert_moments(pb.sample(model, seed=1).draws["p"], 0.516667, 0.057286)


def test_constraining_is_not_truncating():
    model = pb.Model(
        {
            "a": pb.Uniform(0, 1).expand(2),
            "truncated": lambda a: pb.Beta(2, 2).truncate(0, a[0]),
            "constrained": lambda a: pb.interval(0, a[1]),
        },
        lambda constrained: pb.Beta(2, 2).log_prob(constrained),
    )
    draws = pb.sample(model, seed=1).draws
    assert (draws["truncated"] < draws["a"][..., 0]).all()
    assert_moments(draws["a"][..., 0], 0.5, 12**-0.5)
    assert_moments(draws["a"][..., 1], 0.7, (8 / 15 - 0.49) ** 0.5)
    assert error(draws["a"][..., 1], 0.5, 12**-0.5) > 10


def count_loops(fn, u):
    """Those that an output needs: lowering drops the rest."""
    program = jax.make_jaxpr(fn)(u)
    consts = [jax.ShapeDtypeStruct(np.shape(c), c.dtype) for c in program.consts]
    run = jax.jit(lambda consts, u: jax.core.eval_jaxpr(program.jaxpr, consts, u))
    return run.lower(consts, u).as_text().count("stablehlo.while")


def test_only_a_normaliser_that_depends_on_a_parameter_stays_in_the_density(x64):
    def log_density(x, data):
        fixed = pb.Gamma(data["shape"], rate=1).truncate(upper=9).log_prob(x)
        return fixed + pb.Gamma(2, rate=x).truncate(1).log_prob(data["shape"])

    model = pb.Model({"x": pb.Gamma(3, rate=1).truncate(1)}, log_density, data={"shape": 2.5})
    loops = []

    @quick_jit
    def evaluate(model, u):
        plain = model.unconstrained_log_density
        versions = [jax.value_and_grad(fn) for fn in (plain, hoist_constants(plain, u))]
        loops.extend(count_loops(fn, u) for fn in versions)
        return [fn(u) for fn in versions]

    for shape in (2.5, 4.0):
        plain, hoisted = evaluate(model.with_data({"shape": shape}), np.array([0.3]))
        np.testing.assert_allclose(np.hstack(hoisted), np.hstack(plain), rtol=1e-14)
    assert loops[0] > loops[1] == 1


def test_an_ordinary_density_is_left_alone():
    density = worked_examples.commensurate().unconstrained_log_density
    assert hoist_constants(density, np.zeros(3)) is density
