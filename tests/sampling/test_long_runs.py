"""Interrupting, extending, thinning, and keeping within memory."""

import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pullback as pb
from pullback.sampling import driver, many, run
from pullback.sampling.backend import layout
from pullback.sampling.backend.executor import Executor
from pullback.sampling.backend.programs import programs_for
from pullback.sampling.batch import Batches
from pullback.sampling.recording import Recording
from tests import traps, worked_examples
from tests.sampling.assertions import assert_moments, assert_same_draws, sample_with_problems
from tests.sampling.controls import (
    before_call,
    count_transitions,
    pass_a_minute,
    press_ctrl_c,
    use_chunks_of,
)

MODEL = worked_examples.commensurate()
TAU = 3.859078, 2.776987
few_draws = pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")


@pytest.mark.parametrize("stop", [press_ctrl_c, pass_a_minute])
def test_ctrl_c_and_max_time_keep_the_draws_so_far(monkeypatch, stop):
    whole = pb.sample(MODEL, seed=1, max_time=1e6)
    use_chunks_of(monkeypatch, 10)
    stop(monkeypatch, Recording, "_store", 2 * len(whole.stats["lp"]) + 1)
    with pytest.warns(pb.SamplingWarning, match=r"interrupted after \d+ of 1000 draws"):
        partial = pb.sample(MODEL, seed=1, max_time=30)
    monkeypatch.undo()
    done = partial.stats["lp"].shape[1]
    assert 0 < done < 1000
    assert partial.problems[0].kind == "incomplete"
    np.testing.assert_equal(partial.draws, {k: x[:, :done] for k, x in whole.draws.items()})
    finished = pb.extend(MODEL, partial)
    assert_same_draws(finished, whole)
    assert not finished.problems


@pytest.mark.parametrize("stop", [press_ctrl_c, pass_a_minute])
def test_ctrl_c_and_max_time_end_an_extension(monkeypatch, stop):
    first = pb.sample(MODEL, seed=1)
    stop(monkeypatch, Recording, "_store", 1)
    with pytest.warns(pb.SamplingWarning, match=r"interrupted after 1\d+ of 9000 draws"):
        partial = pb.extend(MODEL, first, draws=8000, max_time=30)
    assert partial.stats["lp"].shape[1] > 1000
    assert_same_draws(pb.extend(MODEL, partial), pb.extend(MODEL, first, draws=8000))


def test_max_time_that_is_not_reached_changes_nothing(monkeypatch):
    pass_a_minute(monkeypatch, Recording, "fill", 1)
    assert_same_draws(pb.sample(MODEL, seed=1, max_time=61), pb.sample(MODEL, seed=1))


@pytest.mark.parametrize("max_time", [0, -1, np.nan, np.inf, True, "1h"])
def test_a_bad_max_time_is_named(max_time):
    for call in (
        lambda **options: pb.sample(MODEL, **options),
        lambda **options: pb.extend(MODEL, pb.sample(MODEL, seed=1), **options),
        lambda **options: pb.sample_many(MODEL, {"mean_c": [12.4]}, **options),
    ):
        with pytest.raises(ValueError, match=f"max_time is {max_time!r}, but must be a positive"):
            call(max_time=max_time)


def test_ctrl_c_during_the_checks_keeps_every_draw_even_if_warnings_are_errors(monkeypatch):
    press_ctrl_c(monkeypatch, run, "examine", 1)
    with pytest.raises(pb.SamplingWarning, match="1000 of 1000") as raised:
        pb.sample(MODEL, seed=1)
    assert_moments(raised.value.fit.draws["tau"], *TAU)


@pytest.mark.parametrize(
    ("stop", "error"), [(press_ctrl_c, KeyboardInterrupt), (pass_a_minute, TimeoutError)]
)
def test_a_run_that_ends_before_any_draws_raises(monkeypatch, stop, error):
    stop(monkeypatch, driver.Driver, "adapt", 3)
    with pytest.raises(error):
        pb.sample(MODEL, seed=1, max_time=30)
    monkeypatch.undo()
    stop(monkeypatch, Batches, "fit", 1)
    with pytest.raises(error):
        pb.sample_many(MODEL, {"mean_c": [12.4]}, seed=1, max_time=30)


@pytest.mark.parametrize(
    ("stop", "where"), [(press_ctrl_c, (many, "_store")), (pass_a_minute, (Batches, "fit"))]
)
def test_ctrl_c_and_max_time_keep_the_finished_data_sets(monkeypatch, stop, where):
    stop(monkeypatch, *where, 3)
    monkeypatch.setattr("pullback.sampling.batch._batch_size", lambda *_: 0)
    with pytest.warns(pb.SamplingWarning, match="interrupted after 2 of 4"):
        fits = pb.sample_many(MODEL, {"mean_c": np.full(4, 12.4)}, seed=1, keep="tau", max_time=30)
    assert fits.healthy.tolist() == [True, True, False, False]
    assert_moments(fits[1].draws["tau"], *TAU)
    assert np.isnan(fits.draws["tau"][2:]).all()


def test_an_error_in_a_derived_quantity_spares_the_parameters(monkeypatch):
    def sign(x):
        if (np.asarray(x) > 3.2).any():
            raise ArithmeticError("too large")
        return np.sign(x).astype(np.int32)

    def derived(x):
        shape = jax.ShapeDtypeStruct((), np.int32)
        return {"sign": jax.pure_callback(sign, shape, x, vmap_method="broadcast_all")}

    use_chunks_of(monkeypatch, 32)
    model = pb.Model({"x": pb.Normal(0, 1)}, derived=derived)
    problems, fit = sample_with_problems(model, dtype=np.float32, draws=4000)
    assert "too large" in str(problems["derived"])
    assert_moments(fit.draws["x"], 0, 1)
    x, computed = fit.draws["x"], ~np.isnan(fit.draws["sign"])
    assert computed.mean() > 0.5
    assert not computed[x > 3.2].any()
    np.testing.assert_equal(fit.draws["sign"][computed], np.sign(x[computed]))


@few_draws
@given(first=st.integers(1, 700), more=st.integers(1, 700), thin=st.integers(1, 3))
def test_an_extended_fit_is_the_longer_run(first, more, thin):
    options = {"seed": 2, "warmup": 40, "thin": thin}
    short = pb.sample(MODEL, draws=first, **options)
    extended = pb.extend(MODEL, short, draws=more)
    assert_same_draws(extended, pb.sample(MODEL, draws=first + more, **options))
    assert short.stats["lp"].shape[1] == first
    assert extended.num_gradients >= short.num_gradients + 2 * more * thin


@few_draws
@pytest.mark.parametrize("model", [MODEL, traps.hidden_scale().model])
def test_300_and_700_draws_are_1000_with_the_same_problems(model):
    for seed in range(20):
        whole = pb.sample(model, seed=seed, draws=1000)
        extended = pb.extend(model, pb.sample(model, seed=seed, draws=300), draws=700)
        assert_same_draws(extended, whole)
        assert (extended.tuning, extended.problems) == (whole.tuning, whole.problems)
        np.testing.assert_equal(extended.continuation, whole.continuation)


def test_a_saved_fit_extends_and_another_model_is_refused(tmp_path):
    fit = pb.sample(MODEL, seed=1)
    fit.save(tmp_path / "fit")
    assert_same_draws(
        pb.extend(MODEL, pb.load(tmp_path / "fit")), pb.extend(MODEL, fit, draws=1000)
    )
    for other, message in [
        (MODEL.with_data({"mean_c": 12.5}), "its data differ"),
        (worked_examples.commensurate(pb.Gamma(2, rate=0.51)), "its log density is not the same"),
        (worked_examples.event_rate(), "its parameters"),
    ]:
        with pytest.raises(ValueError, match=f"{message}.*tuning=fit"):
            pb.extend(other, fit)


def test_until_ess_reaches_its_goal_without_much_to_spare():
    def least(fit):
        summary = fit.summary(fit.parameters)
        return min(summary.columns["ess_bulk"].min(), summary.columns["ess_tail"].min())

    fit = pb.sample(MODEL, seed=1, draws=200, until_ess=20_000)
    assert 20_000 <= least(fit) < 30_000
    assert_moments(fit.draws["tau"], *TAU)
    assert_same_draws(pb.extend(MODEL, fit, until_ess=10_000), fit)
    assert 35_000 <= least(pb.extend(MODEL, fit, until_ess=35_000)) < 50_000


def test_until_ess_stops_at_its_cap_and_says_so():
    problems, fit = sample_with_problems(MODEL, draws=20, until_ess=1e9)
    assert fit.stats["lp"].shape[1] == 2000
    assert "short of until_ess=1e+09" in str(problems["until_ess"])


def test_tuning_is_reused_where_it_suits_and_replaced_where_not():
    model = pb.Model(
        {"mu": pb.real(2)},
        lambda mu, data: pb.Normal(mu, data["se"]).log_prob(data["y"]).sum(),
        data={"y": np.zeros(2), "se": np.array([1.0, 0.01])},
    )
    first = pb.sample(model, seed=1)
    for y, se, reused in [
        ([2.0, 0.02], [1.1, 0.01], True),
        ([0.0, 0.0], [100.0, 0.01], False),
        ([0.0, 0.0], [1.0, 1e-4], False),
        ([1e6, 0.0], [1.0, 0.01], None),
    ]:
        fit = pb.sample(model.with_data({"y": y, "se": se}), seed=2, tuning=first)
        assert_moments(fit.draws["mu"], y, se)
        assert reused in (None, fit.tuning.warmup < 100)
    exact = pb.sample(model, seed=3, tuning=first, warmup=0, chains=5)
    assert (exact.tuning.warmup, exact.tuning.step_size) == (0, first.tuning.step_size)
    assert_moments(exact.draws["mu"], [0, 0], [1, 0.01])
    with pytest.raises(ValueError, match="parameters differ"):
        pb.sample(MODEL, tuning=first)
    with pytest.raises(ValueError, match="Pass method='hmc'"):
        pb.sample(model, tuning=first, method="metropolis")


def test_hierarchical_tuning_is_reused():
    earlier = pb.sample(MODEL.with_data({"mean_c": 12.0}), seed=1)
    for init in None, {"tau": 1.0}:
        assert_moments(pb.sample(MODEL, seed=2, tuning=earlier, init=init).draws["tau"], *TAU)


@few_draws
def test_thinning_keeps_every_nth_draw_however_slow_one_is(monkeypatch):
    options = {"seed": 1, "warmup": 40}
    whole = pb.sample(MODEL, draws=210, **options)
    for transitions in 1000, 10, 3, 1:
        use_chunks_of(monkeypatch, transitions)
        thinned = pb.sample(MODEL, draws=30, thin=7, **options)
        np.testing.assert_allclose(thinned.draws["tau"], whole.draws["tau"][:, 6::7], rtol=1e-13)
        assert thinned.stats["n_steps"].sum() == whole.stats["n_steps"].sum()
        assert abs(thinned.num_gradients - whole.num_gradients) < 0.3 * whole.num_gradients


@pytest.mark.parametrize("keep", ["tau", ["drift"]])
def test_only_the_kept_names_are_recorded(keep):
    fit, whole = pb.sample(MODEL, seed=1, keep=keep), pb.sample(MODEL, seed=1)
    (name,) = fit.draws
    assert name in keep
    assert fit.parameters == (("tau",) if name == "tau" else ())
    np.testing.assert_allclose(fit.draws[name], whole.draws[name], rtol=1e-12, atol=1e-13)
    assert list(pb.extend(MODEL, fit, draws=1).draws) == [name]


def test_chains_that_disagree_about_a_name_that_is_not_kept_are_reported():
    model = pb.Model({"x": pb.real(), "y": pb.Normal(0, 1)}, lambda x: -50 * (jnp.abs(x) - 8) ** 2)
    starts = [{"x": x} for x in (-8, -8, 8, 8)]
    problems, _ = sample_with_problems(model, init=starts, keep="y", warmup=200)
    assert problems["r_hat"].names == ("x",)


def test_a_run_that_cannot_fit_in_memory_is_refused_with_its_size():
    large = pb.Model({"x": pb.Normal(0, 1).expand(10**6)})
    with pytest.raises(MemoryError, match=r"4 chains x 1,000,000 draws.* 32,001.0 GB.*keep="):
        pb.sample(large, chains=4, draws=10**6)
    with pytest.raises(MemoryError, match="1,000,000,000,000 chains"):
        pb.sample(MODEL, chains=10**12)
    with pytest.raises(MemoryError, match=r"100,000 data sets.*reduce="):
        pb.sample_many(MODEL, {"mean_c": np.zeros(10**5)}, draws=10**6)


def test_device_memory_does_not_grow_with_draws_or_warm_up(monkeypatch):
    def peak(**options):
        sizes.clear()
        with warnings.catch_warnings(action="ignore"):
            pb.sample(MODEL, seed=1, **options)
        return max(sizes)

    def measured(*args, **options):
        result = call(*args, **options)
        sizes.append(sum(x.nbytes for x in jax.live_arrays()))
        return result

    sizes, call = [], Executor.call
    monkeypatch.setattr(Executor, "call", measured)
    monkeypatch.setattr(driver, "_THREAD_SECONDS", np.inf)
    assert peak(draws=20_000, warmup=10_000) <= peak(draws=2000, warmup=200)


def test_a_derived_quantity_is_computed_once_for_each_draw_however_short_the_chunks(monkeypatch):
    seen = []

    def derived(x):
        shape = jax.ShapeDtypeStruct((), np.float32)
        note = lambda x: seen.append(np.size(x)) or x  # noqa: E731
        return {"copy": jax.pure_callback(note, shape, x, vmap_method="broadcast_all")}

    use_chunks_of(monkeypatch, 1)
    model = pb.Model({"x": pb.Normal(0, 1)}, derived=derived)
    fit = pb.sample(model, seed=1, chains=4, dtype=np.float32, draws=300)
    np.testing.assert_array_equal(fit.draws["copy"], fit.draws["x"])
    assert sum(seen) == fit.draws["x"].size


def test_a_scalar_derived_from_many_rows_is_computed_for_the_kept_draws_alone(monkeypatch):
    seen = []

    def derived(x, data):
        jax.debug.callback(lambda x: seen.append(x), x)
        return {"mean": jnp.mean(jnp.exp(x * data))}

    use_chunks_of(monkeypatch, 40)
    model = pb.Model({"x": pb.Normal(0, 1)}, derived=derived, data=np.linspace(0, 1, 20_000))
    fit = pb.sample(model, seed=1, chains=4, dtype=np.float32, draws=300, thin=4)
    jax.effects_barrier()
    # A chunk of 10 draws may round out to whole groups of them, but never to its block of 256.
    assert fit.draws["x"].size <= len(seen) < 2 * fit.draws["x"].size


@few_draws
@pytest.mark.parametrize("reduce", [jnp.mean, lambda rows: rows])
def test_wide_derived_quantities_take_little_memory_on_the_device(reduce):
    rows = np.linspace(0, 1, 300_000)
    model = pb.Model(
        {"x": pb.Normal(0, 1)},
        derived=lambda x, data: {"y": reduce(jnp.sort(jnp.exp(x * data)))},
        data=rows,
    )
    fit = pb.sample(model, seed=1, chains=4, draws=2)
    x = fit.draws["x"][3, 1]
    np.testing.assert_allclose(fit.draws["y"][3, 1], reduce(np.sort(np.exp(x * rows))), rtol=1e-5)
    with jax.enable_x64(True):
        programs = [
            each.result().memory_analysis() for each in programs_for(model).compiled.values()
        ]
    assert max(p.temp_size_in_bytes + p.output_size_in_bytes for p in programs) < 20 * rows.nbytes


@few_draws
@pytest.mark.parametrize("lanes", [1, 8])
def test_a_chunk_does_not_copy_the_trace(monkeypatch, lanes):
    monkeypatch.setattr(layout, "lanes_for", lambda _: lanes)
    model = pb.Model({"x": pb.Normal(0, 1).expand(2000)})
    pb.sample(model, seed=1, chains=4, warmup=0, draws=2)
    with jax.enable_x64(True):
        compiled = programs_for(model).compiled
    (key,) = (k for k in compiled if getattr(k[0], "donates_trace", 0) and k[1].lanes == lanes)
    sizes, trace = compiled[key].result().memory_analysis(), 2 * key[1].width * 64 * 2000 * 8
    assert sizes.alias_size_in_bytes >= trace
    assert sizes.temp_size_in_bytes < trace / 2


@few_draws
def test_a_fixed_cost_for_each_call_does_not_shrink_the_chunks(monkeypatch):
    def slow(*args):
        now[0] += 1
        return call(*args)

    now, call, made = [0.0], Executor.call, count_transitions(monkeypatch)
    monkeypatch.setattr(Executor, "call", slow)
    monkeypatch.setattr(driver, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    pb.sample(pb.Model({"slowed": pb.Normal(0, 1)}), seed=1, chains=1, warmup=0, draws=500)
    assert len(made) < 20


@few_draws
@pytest.mark.parametrize("where", ["log_density", "derived"])
def test_ctrl_c_within_a_callback_keeps_the_draws_so_far(monkeypatch, where):
    def same(x):
        if pressed:
            raise pressed.pop()
        return np.asarray(x)

    def called(x):
        y = jax.pure_callback(
            same, jax.ShapeDtypeStruct((), np.float32), x, vmap_method="sequential"
        )
        return {"y": y} if where == "derived" else -(y**2)

    pressed, model = [], pb.Model({"x": pb.Normal(0, 1)}, **{where: called})
    options = {"seed": 1, "chains": 1, "warmup": 20, "draws": 100, "dtype": np.float32}
    use_chunks_of(monkeypatch, 10)
    before_call(monkeypatch, Recording, "_store", 3, lambda: pressed.append(KeyboardInterrupt))
    partial = pb.sample(model, **options)
    assert [problem.kind for problem in partial.model_problems] == ["incomplete"]
    assert_same_draws(pb.extend(model, partial), pb.sample(model, **options))


def test_a_failed_copy_is_not_blamed_on_derived_quantities(monkeypatch):
    def fail():
        raise MemoryError

    copy = lambda: before_call(monkeypatch, Executor, "fetch_stacked", 1, fail)  # noqa: E731
    before_call(monkeypatch, Recording, "fill", 1, copy)
    with pytest.raises(MemoryError):
        pb.sample(MODEL, seed=1)


def test_until_ess_stops_at_an_improper_posterior():
    model = pb.Model({"a": pb.real(), "b": pb.Normal(0, 1)}, lambda a: -jax.nn.softplus(-a))
    problems, fit = sample_with_problems(model, chains=4, draws=200, until_ess=1e6)
    assert {"improper", "until_ess"} <= set(problems)
    assert fit.stats["lp"].shape[1] == 200


@few_draws
def test_the_checks_between_rounds_of_until_ess_change_no_draw(monkeypatch):
    monkeypatch.setattr(
        run, "examine", lambda fit, target, stored, further: further() is None or []
    )
    fit = pb.sample(MODEL, seed=1, draws=50, until_ess=1000)
    draws = fit.stats["lp"].shape[1]
    assert draws > 50
    assert_same_draws(fit, pb.sample(MODEL, seed=1, draws=draws))


def test_the_clock_of_sample_many_starts_at_the_call(monkeypatch):
    pass_a_minute(monkeypatch, many, "_read", 1)
    with pytest.raises(TimeoutError):
        pb.sample_many(MODEL, {"mean_c": [12.4]}, seed=1, max_time=30)
