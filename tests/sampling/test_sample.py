"""The options of `sample`, and what it promises about seeds, compilation and bad input."""

import gc
import subprocess
import sys
import tracemalloc
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from pullback.sampling import batch, settings
from pullback.sampling.backend import devices, memory
from tests import worked_examples
from tests.sampling.assertions import assert_moments, assert_same_draws, sample_with_problems
from tests.sampling.controls import use_chunks_of, use_cores

MODEL = worked_examples.commensurate()


def test_the_seed_alone_decides_the_draws(capsys, monkeypatch):
    fit = pb.sample(MODEL, seed=7)
    assert capsys.readouterr() == ("", "")
    assert_same_draws(fit, pb.sample(MODEL, seed=7, progress=True))
    assert "sampling" in capsys.readouterr().err
    assert not np.array_equal(fit.draws["tau"], pb.sample(MODEL, seed=8).draws["tau"])
    for transitions in 1, 7, 100:
        use_chunks_of(monkeypatch, transitions)
        assert_same_draws(fit, pb.sample(MODEL, seed=7))


@pytest.mark.parametrize("cores", [1, 3, 64])
def test_the_number_of_cores_does_not_change_the_draws(monkeypatch, cores):
    use_cores(monkeypatch, 2)
    fit = pb.sample(MODEL, seed=7, chains=4)
    use_cores(monkeypatch, cores)
    other = pb.sample(MODEL, seed=7, chains=4)
    assert_same_draws(other, fit)
    assert (other.tuning, other.num_gradients) == (fit.tuning, fit.num_gradients)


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


def default_settings(draws=None):
    return settings.Settings.resolve(1, None, draws, None, "auto", np.float64, None)


def use_gpus(monkeypatch, count, bytes_limit=None):
    gpu = mock.Mock(platform="gpu", process_index=0)
    gpu.memory_stats.return_value = bytes_limit and {"bytes_limit": bytes_limit}
    monkeypatch.setattr(devices, "devices", lambda: (gpu,) * count)


def test_defaults_follow_the_device(monkeypatch):
    def defaults():
        found = memory.fitted_to_memory(MODEL, default_settings(), None)
        return found.chains, found.draws, found.superchains

    monkeypatch.setattr(memory, "memory_limit", lambda: 1e10)
    for cores, chains in (1, 4), (12, 12), (64, 32), (256, 32):
        use_cores(monkeypatch, cores)
        assert defaults() == (chains, 1000, None)
    use_gpus(monkeypatch, 12)
    assert defaults() == (12 * 1024, 200, 16)


def test_default_chains_shrink_to_fit_the_host(monkeypatch):
    use_cores(monkeypatch, 32)
    # A chain's draws take about 300 kB, while they are checked.
    monkeypatch.setattr(memory, "memory_limit", lambda: 3e6)
    assert pb.sample(MODEL, seed=1).draws["tau"].shape == (4, 1000)
    with pytest.raises(MemoryError, match="32 chains"):
        pb.sample(MODEL, seed=1, chains=32)


@pytest.mark.parametrize("gigabytes", [1, 16])
def test_default_chains_and_batches_shrink_to_fit_the_device(monkeypatch, gigabytes):
    rows = np.zeros(10**6)
    model = pb.Model({"x": pb.real()}, lambda x, data: -jnp.sum((x - data) ** 2), data=rows)
    use_gpus(monkeypatch, 1, gigabytes * 1e9)
    room = gigabytes * 1e9 / rows.nbytes  # For chains that each held one such array.
    fitted = memory.fitted_to_memory(model, default_settings(), None)
    assert room / 16 < fitted.chains < room / 2
    # Few chains need the draws that they would get on a CPU.
    assert fitted.draws == {1: 1000, 16: 200}[gigabytes]
    assert memory.fitted_to_memory(model, default_settings(50), 50).draws == 50
    assert room / 16 < 4 * batch._batch_size(model, fitted.with_chains(4, None), 10**4) < room / 2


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
