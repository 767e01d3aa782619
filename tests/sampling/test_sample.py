"""The options of `sample`, and what it promises about seeds, compilation and bad input."""

import gc
import subprocess
import sys
import tracemalloc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from pullback.sampling import chains, settings
from tests import worked_examples
from tests.sampling.assertions import assert_moments, assert_same_draws, sample_with_problems

MODEL = worked_examples.commensurate()


def test_the_seed_alone_decides_the_draws(capsys, monkeypatch):
    fit = pb.sample(MODEL, seed=7)
    assert capsys.readouterr() == ("", "")
    assert_same_draws(fit, pb.sample(MODEL, seed=7, progress=True))
    assert "sampling" in capsys.readouterr().err
    assert not np.array_equal(fit.draws["tau"], pb.sample(MODEL, seed=8).draws["tau"])
    monkeypatch.setattr(chains, "_CHUNK_SECONDS", 1e-4)
    assert_same_draws(fit, pb.sample(MODEL, seed=7))


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")
def test_an_unseeded_run_can_be_repeated():
    fit = pb.sample(MODEL)
    assert_same_draws(fit, pb.sample(MODEL, seed=fit.seed))
    assert (
        pb.sample(MODEL, seed=jax.random.key(0)).seed
        == pb.sample(MODEL, seed=jax.random.key(0)).seed
    )


def test_stats_describe_the_draws():
    fit = pb.sample(MODEL, seed=1, chains=4)
    names = {"lp", "diverging", "energy", "acceptance_rate", "step_size", "n_steps"}
    assert set(fit.stats) == names | {"tree_depth", "reached_max_treedepth"}
    assert {x.shape for x in fit.stats.values()} == {(4, 1000)}
    assert fit.num_gradients > fit.stats["n_steps"].sum() + 4 * fit.tuning.warmup
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        u = MODEL.unconstrain({name: fit.draws[name][2, 5] for name in fit.parameters})
        assert fit.stats["lp"][2, 5] == pytest.approx(MODEL.unconstrained_log_density(u))


def test_200_fits_compile_once_and_leave_memory_flat(caplog):
    model = pb.Model(
        {"mu": pb.real()},
        lambda mu, data: pb.Normal(mu, 1).log_prob(data["y"]).sum(),
        data={"y": np.zeros(100)},
    )
    pb.sample(model, seed=0)
    gc.collect()
    arrays_before, copies, traced = len(jax.live_arrays()), [], []
    with jax.log_compiles():
        for shift in range(200):
            refit = model.with_data({"y": np.full(100, shift)})
            copies.append(weakref.ref(refit.packed_data["y"]))
            draws = pb.sample(refit, seed=shift).draws["mu"]
            if shift < 50:
                assert_moments(draws, shift, 0.1)
            if shift == 99:
                tracemalloc.start()
            if shift in (109, 199):
                gc.collect()
                traced.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        assert traced[1] - traced[0] < 90 * draws.nbytes / 10
        assert "Compiling" not in caplog.text
        jax.jit(lambda: jnp.ones(3))()
        assert "Compiling" in caplog.text
    del refit
    gc.collect()
    assert len(jax.live_arrays()) <= arrays_before
    assert sum(copy() is not None for copy in copies) <= 1


def test_starts_are_used_as_given():
    starts = [0.1, 1, 10, 100]

    def only_at_the_starts(x):
        return jnp.where(jnp.abs(x / np.array(starts) - 1).min() < 1e-12, 0, -jnp.inf)

    model = pb.Model({"x": pb.positive(), "y": pb.Normal(0, 1)}, only_at_the_starts)
    problems, fit = sample_with_problems(model, init=[{"x": x} for x in starts], warmup=0, draws=50)
    assert "frozen" in problems
    np.testing.assert_allclose(fit.draws["x"][:, 0], starts, rtol=1e-12)
    assert len(set(fit.draws["y"][:, 0])) == 4


def test_a_partial_start_finds_parents_that_allow_it():
    model = pb.Model({"top": pb.Exponential(rate=0.1), "x": lambda top: pb.Uniform(0, top)})
    _, fit = sample_with_problems(model, init={"x": 30}, warmup=0, draws=1)
    assert (fit.draws["top"] > 10).all()


@pytest.mark.parametrize("warmup", [5, 100, 1000])
def test_a_given_warmup_is_exact(warmup):
    _, fit = sample_with_problems(MODEL, warmup=warmup, draws=10)
    assert fit.tuning.warmup == warmup


def test_defaults_follow_the_device(monkeypatch):
    def defaults():
        found = settings.Settings.resolve(1, None, None, None, "auto", np.float64, None)
        return found.chains, found.draws, found.superchains

    monkeypatch.setattr(settings, "parallelism", lambda: 12)
    monkeypatch.setattr(settings, "platform", lambda: "cpu")
    assert defaults() == (12, 1000, None)
    monkeypatch.setattr(settings, "platform", lambda: "gpu")
    assert defaults() == (12 * 1024, 200, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": {"tau": -1.0}}, r'init\["tau"\] is -1.0, outside its support \(0, inf\)'),
        ({"init": [{}, {"tau": 0}]}, r'init\[1\]\["tau"\] is 0.0, outside'),
        ({"init": {"tua": 1.0}}, "Did you mean 'tau'"),
        ({"init": {"tau": [1, 2]}}, r"has shape \(2,\)"),
        ({"init": [{}] * 3, "chains": 4}, "3 starts for 4 chains"),
        ({"init": np.zeros(3)}, "must be a dict"),
        ({"chains": 0}, "chains is 0"),
        ({"draws": 1e3}, "draws must be an int"),
        ({"seed": -1}, "seed is -1"),
        ({"method": "gibbs"}, "method is 'gibbs'"),
        ({"dtype": np.float16}, "float64 or float32"),
        ({"thin": 0}, "thin is 0"),
        ({"thin": 10**6}, "draws x thin is 1,000,000,000"),
        ({"keep": ["tua"]}, "keep has 'tua'.*Did you mean 'tau'"),
        ({"keep": []}, "at least one"),
        ({"until_ess": np.nan}, "until_ess is nan"),
        ({"tuning": {}}, "tuning must be a fit"),
        ({"checkpoint": True}, "checkpoint must be the path"),
        ({"draw": 10}, "'draw'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pb.sample(MODEL, **options)


@pytest.mark.parametrize(
    ("log_density", "data", "message"),
    [
        (
            lambda x, data: {"fine": -(x**2), "fit": pb.Normal(x, 1).log_prob(data["y"]).sum()},
            {"y": [1, np.nan]},
            r"NaN at data\['y'\]\[1\], which makes the term 'fit' NaN",
        ),
        (lambda x, data: x * jnp.sum(data["y"] > 0), {"y": [np.nan]}, r"NaN at data\['y'\]\[0\]"),
        (
            lambda x, data: {"counts": pb.Poisson(log_rate=x).log_prob(data["y"]).sum()},
            {"y": [1, -2]},
            "in 100 tries: the term 'counts' is -inf",
        ),
        (
            lambda x: {"fine": -(x**2), "kink": jnp.sqrt(0 * x)},
            None,
            "tries: the term 'kink' has a NaN or infinite gradient in x,",
        ),
        (
            lambda x, data: (x * jnp.ones(3))[data["group"]].sum(),
            {"group": [1, 2, 3]},
            "index 3 is out of bounds.*start at 0",
        ),
    ],
)
def test_a_model_that_cannot_start_names_the_cause(log_density, data, message):
    with pytest.raises((ValueError, IndexError), match=message):
        pb.sample(pb.Model({"x": pb.Normal(0, 1)}, log_density, data=data), seed=1)


def test_bijectors_do_not_import_the_samplers():
    code = "import sys, pullback; pullback.positive().forward(0.); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"blackjax", "optax"} & set(modules.stdout.split())


def test_a_tiny_model_gets_fresher_draws_unless_it_is_gaussian():
    skewed = pb.sample(pb.Model({"x": pb.Exponential(rate=1).expand(3)}), seed=1, chains=4)
    gaussian = pb.sample(pb.Model({"x": pb.Normal(0, 1).expand(3)}), seed=1, chains=4)
    assert skewed.tuning.transitions_per_draw > gaussian.tuning.transitions_per_draw == 1
    assert min(skewed.diagnostics.least_ess, gaussian.diagnostics.least_ess) > 2000


def test_a_log_link_on_unscaled_covariates_starts_unaided():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(200), rng.normal(60, 10, 200), rng.normal(140, 15, 200)])
    model = pb.Model(
        {"beta": pb.Normal(0, 5).expand(3)},
        lambda beta, data: pb.Poisson(log_rate=data["X"] @ beta).log_prob(data["y"]).sum(),
        data={"X": X, "y": rng.poisson(np.exp(X @ [-1, 0.02, 0.005]))},
    )
    for seed in range(8):
        beta = pb.sample(model, seed=seed).draws["beta"]
        assert abs(beta[..., 1].mean() - 0.02) < 4 * beta[..., 1].std() < 0.02
