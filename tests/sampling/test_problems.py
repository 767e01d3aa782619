"""Runs that cannot be trusted say so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from pullback.sampling import mass
from pullback.sampling.settings import Settings
from pullback.sampling.target import Target
from pullback.sampling.transports.affine import diagonal
from tests.sampling.assertions import sample_with_problems


@pytest.mark.parametrize(
    ("flat", "log_density"),
    [
        (pb.real(), None),
        (pb.positive(), None),
        (pb.real(), lambda flat: pb.Bernoulli(logits=flat).log_prob(1)),
        (pb.real(2), lambda flat: pb.Normal(flat.sum(), 1).log_prob(3)),
    ],
    ids=["flat", "positive", "separation", "ridge"],
)
def test_an_improper_posterior_is_reported_and_ends(flat, log_density):
    problems, _ = sample_with_problems(
        pb.Model({"fine": pb.Normal(0, 1), "flat": flat}, log_density)
    )
    assert problems["improper"].names == ("flat",)


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_a_hand_written_prior_that_rounds_onto_its_bound(method):
    model = pb.Model(
        {"other": pb.Normal(0, 1), "p": pb.unit_interval()},
        lambda p: -0.99 * (jnp.log(p) + jnp.log1p(-p)),
    )
    problems, _ = sample_with_problems(model, method=method)
    assert problems["saturation"].names == ("p",)


def test_a_wall_is_reported_without_shrinking_the_step_for_nothing():
    model = pb.Model({"x": pb.Normal(0, 1)}, lambda x: jnp.where(x > 0, 0, -jnp.inf))
    problems, fit = sample_with_problems(model)
    assert set(problems) == {"divergences"}
    assert (fit.draws["x"] > 0).all()
    assert fit.stats["n_steps"].mean() / fit.tuning.transitions_per_draw < 20
    assert fit.tuning.events[-1].startswith("Kept the step size")


def test_a_wall_that_is_seldom_met_costs_few_steps():
    model = pb.Model({"x": pb.Normal(0, 1)}, lambda x: jnp.where(x > -2.5, 0, -jnp.inf))
    problems, fit = sample_with_problems(model)
    assert set(problems) == {"divergences"}
    assert fit.stats["n_steps"].max() < 50


def test_float32_that_is_too_coarse():
    model = pb.Model(
        {"x": lambda data: pb.Normal(data["loc"], 1)},
        lambda data: data["offset"],
        data={"loc": 0.0, "offset": 1e8},
    )
    problems, _ = sample_with_problems(model, dtype=np.float32)
    assert "float32 is too coarse for this density" in str(problems["precision"])
    far = model.with_data({"loc": 1e7, "offset": 0})
    problems, _ = sample_with_problems(far, dtype=np.float32, init={"x": 1e7})
    assert "float32 is too coarse for x" in str(problems["precision"])
    assert not pb.sample(model, seed=1).problems


def test_nan_in_a_derived_quantity_keeps_the_run():
    model = pb.Model({"x": pb.Normal(0, 1)}, derived=lambda x: {"root": jnp.sqrt(x), "one": 1})
    problems, fit = sample_with_problems(model)
    assert {kind: problem.names for kind, problem in problems.items()} == {"non_finite": ("root",)}
    assert np.isfinite(fit.draws["x"]).all()


def test_infinite_mass_that_no_chain_finds():
    counts = np.random.default_rng(0).negative_binomial(2, 0.3, 60)

    def model(concentration):
        return pb.Model(
            {"mu": pb.positive(), "k": concentration},
            lambda mu, k: pb.NegativeBinomial(mean=mu, concentration=k).log_prob(counts).sum(),
        )

    problems, _ = sample_with_problems(model(pb.positive()))
    assert {kind: problem.names for kind, problem in problems.items()} == {"improper": ("k",)}
    assert not pb.sample(model(pb.interval(0, 50)), seed=1).problems


def test_a_free_parameter_with_one_value_is_not_taken_for_a_constant():
    model = pb.Model({"x": pb.Transformed(pb.Normal(0, 1), pb.affine(1, 1e-30))})
    problems, _ = sample_with_problems(model)
    assert problems["frozen"].names == ("x",)


def with_solver(prior):
    """The loop's length depends on ``x``, as a solver's does. It leaves the density alone."""

    def log_density(x):
        size = jax.lax.stop_gradient(jnp.abs(x).max())
        return 0 * jax.lax.while_loop(lambda left: left > 1, lambda left: left / 2, size)

    return pb.Model({"fine": pb.Normal(0, 1), "x": prior}, log_density)


def target_of(model):
    return Target(model, Settings.resolve(1, 4, 100, None, "auto", np.float32, None))


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")
@pytest.mark.parametrize(("df", "names"), [(1, ["x"]), (3, [])])
def test_heavy_tails_are_judged_rightly_for_a_model_with_a_solver(df, names):
    model = with_solver(pb.StudentT(df, 0, 1))
    assert not target_of(model).programs.has_bounded_cost
    for seed in range(20):
        heavy = (p for p in pb.sample(model, seed=seed).problems if p.kind == "heavy_tails")
        assert [name for problem in heavy for name in problem.names] == names


def test_a_solver_is_never_probed_far_beyond_the_known_points(monkeypatch):
    target = target_of(with_solver(pb.Normal(0, 1)))
    metric = diagonal(np.array([0.0, 1]), np.array([1.0, 2]), np.float32)
    asked, evaluate = [], target.evaluate
    monkeypatch.setattr(target, "evaluate", lambda own, z: asked.append(z) or evaluate(own, z))
    # The known points reach 2 and 4, so the limits are 6 and 9.
    known = np.array([[2, 0], [0, 1.5]])
    probe = target.prober(target.identity._replace(metric=metric), known)
    v = np.array([[5.9, 8.9], [-5.9, -8.9], [6.1, 0], [0, -9.1], [0, 1e30]])
    found = probe((v - [0, 1]) / [1, 2]).log_density
    np.testing.assert_allclose(found[:2], -np.sum(v[0] ** 2) / 2 - np.log(np.pi), rtol=1e-5)
    assert (found[2:] == mass.UNKNOWN).all()
    assert (np.abs(metric.on_host(np.vstack(asked))) < [6, 9]).all()
