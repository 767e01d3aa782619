import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import pullback as pb
from pullback.sampling import batch
from pullback.sampling.backend import devices
from tests import worked_examples
from tests.sampling.assertions import assert_moments
from tests.sampling.controls import before_call, use_cores

MEAN = pb.Model(
    {"mu": pb.real()},
    lambda mu, data: pb.Normal(mu, data["sd"]).log_prob(data["y"]).sum(),
    data={"y": np.zeros(4), "sd": 1.0},
)


def test_each_data_set_gets_its_own_tuning_and_a_bad_one_spoils_no_other(caplog):
    centres, sds = np.linspace(-1e3, 1e3, 12), np.geomspace(1e-4, 1e4, 12)
    y = centres[:, None] + np.zeros(4)
    y[3, 1], sds[7] = np.nan, -1
    with pytest.warns(pb.SamplingWarning, match=r"2 of 12 data sets \(3, 7\) report failed"):
        fits = pb.sample_many(MEAN, {"y": y, "sd": sds}, seed=1)
    assert fits.draws["mu"].shape == fits.stats["lp"].shape == (12, 4, 1000)
    assert np.flatnonzero(~fits.healthy).tolist() == [3, 7]
    assert np.isnan(fits.draws["mu"][[3, 7]]).all()
    with pytest.raises(ValueError, match=r"NaN at data\['y'\]\[1\]"):
        fits[3]
    for i in np.flatnonzero(fits.healthy):
        assert_moments(fits[i].draws["mu"], centres[i], sds[i] / 2)
        assert fits[i].diagnostics.least_ess == fits.least_ess[i] > 1500

    with jax.log_compiles():
        again = pb.sample_many(MEAN, {"y": np.ones((12, 4)), "sd": np.ones(12)}, seed=2)
    assert "Compiling" not in caplog.text
    assert len(np.unique(again.draws["mu"][:, :, -1])) == 48


def test_a_hierarchical_model_in_a_batch():
    fits = pb.sample_many(worked_examples.commensurate(), {"mean_c": [12.4, 30, 12.4]}, seed=1)
    for i in (0, 2):
        assert_moments(fits.draws["theta_c"][i], 11.859203, 0.587470)
        assert_moments(fits.draws["tau"][i], 3.859078, 2.776987)
    assert fits.draws["drift"][1].mean() > 17


def test_a_member_of_a_batch_gets_every_check():
    model = pb.Model(
        {"x": pb.real()},
        lambda x, data: -data["precision"] * x**2 / 2,
        data={"precision": 1.0},
    )
    with pytest.warns(pb.SamplingWarning):
        fits = pb.sample_many(model, {"precision": [1, 0, 4]}, seed=1)
    assert fits.healthy.tolist() == [True, False, True]
    assert fits.problems[1][0].kind == fits[1].problems[0].kind == "improper"
    assert_moments(fits.draws["x"][2], 0, 0.5)


def test_a_reducer_keeps_memory_flat(monkeypatch):
    use_cores(monkeypatch, 1)  # The peak of two would depend on how their batches overlap.
    monkeypatch.setattr(batch, "_CHAINS_PER_CORE", 48)

    def peak(count):
        datasets = {"y": np.arange(count)[:, None] + np.zeros(4), "sd": np.ones(count)}
        tracemalloc.start()
        fits = pb.sample_many(
            MEAN, datasets, seed=1, reduce=lambda f: {"mean": f.draws["mu"].mean()}
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_allclose(fits.reduced["mean"], np.arange(count), atol=0.05)
        assert not fits.draws
        return most

    pb.sample_many(MEAN, {"y": np.zeros((12, 4)), "sd": np.ones(12)}, seed=1)
    assert peak(144) < 1.3 * peak(36)


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"yy": np.zeros((2, 4))}, "Did you mean 'y'"),
        ({"y": np.zeros((2, 4)), "sd": np.ones(3)}, "one row for each data set"),
        ({"y": np.zeros(4)}, "exactly one more, leading, axis"),
        ({"y": [[1, 2], [3]]}, "differ in shape"),
        ([np.zeros(4)], "must be a dict"),
        ({"sd": [-1.0]}, "No data set could be fitted"),
    ],
)
def test_bad_datasets_are_named(datasets, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pb.sample_many(MEAN, datasets)


def test_a_masked_value_fails_its_data_set_and_leaves_no_false_result():
    model = pb.Model(
        {"mu": pb.real()},
        lambda mu, data: pb.Normal(mu, 1).log_prob(data["y"]).sum(),
        derived=lambda mu: {"high": mu > 10},
        data={"y": np.zeros(2)},
    )
    with pytest.warns(pb.SamplingWarning, match="failed"):
        fits = pb.sample_many(model, {"y": np.ma.masked_equal([[50, 50], [50, -9]], -9)}, seed=1)
    np.testing.assert_equal(fits.draws["high"].mean(axis=(1, 2)), [1, np.nan])


def test_a_log_det_that_is_wrong_for_one_data_set_fails_that_one():
    def stretch(data):
        return pb.bijector(lambda u: jnp.exp(data["k"] * u), log_det=lambda u: u)

    model = pb.Model({"x": stretch}, lambda x: -x, data={"k": 1.0})
    with pytest.warns(pb.SamplingWarning, match="1 of 2 data sets"):
        fits = pb.sample_many(model, {"k": [1.0, 2.0]}, seed=1)
    assert_moments(fits[0].draws["x"], 1, 1)
    assert "log" in str(fits.problems[1][0])
    assert np.isnan(fits.draws["x"][1]).all()


X = pd.Series([1.0, 2.0, 3.0, 4.0], list("abcd"))
BACKWARDS = X[::-1]
LINE = pb.Model(
    {"slope": pb.real()},
    lambda slope, data: pb.Normal(slope * data["x"], data["sd"]).log_prob(data["y"]).sum(),
    data={"x": X, "y": X, "sd": 1.0, "k": 1.0, "w": np.ones(4), "z": np.ones((4, 2))},
)
TWELVE = {"y": np.arange(12)[:, None] + np.zeros(4), "sd": np.ones(12)}


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"sd": X, "k": BACKWARDS}, "different orders"),
        ({"sd": X, "y": pd.DataFrame(np.ones((4, 4)), BACKWARDS.index)}, "different orders"),
        ({"x": [X, X], "y": [X, BACKWARDS]}, r"\['y'\]\[1\] .* different orders"),
        ({"x": pd.DataFrame([X]), "y": pd.DataFrame([BACKWARDS])}, "different orders"),
        ({"x": pd.DataFrame([X]), "y": [BACKWARDS]}, "different orders"),
        ({"y": [BACKWARDS, BACKWARDS]}, r"data\['x'\] and .* different orders"),
        ({"x": [X, BACKWARDS], "y": [X, BACKWARDS]}, "different orders"),  # From w's.
        ({"z": [pd.DataFrame({"a": X, "b": X}), pd.DataFrame({"b": X, "a": X})]}, "same columns"),
        ({"sd": X.astype("category")}, r"datasets\['sd'\] holds categories"),
        ({"y": [X, X.astype("category")]}, r"datasets\['y'\]\[1\] holds categories"),
        ({"sd": pd.Series(pd.date_range("2020", periods=2))}, "dates"),
        ({"y": pd.DataFrame([X, X]).assign(c=["3", "."])}, r"\['c'\] holds text: '\.' at index 1"),
        (pd.DataFrame([[1.0, 2.0]], columns=["sd", "sd"]), "2 columns named 'sd'"),
        ({"y": np.float32(np.outer([1, 2, 3], [2450000] * 4) + X.values / 4)}, "as float32"),
    ],
)
def test_datasets_are_refused_where_a_model_would_refuse_them(datasets, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pb.sample_many(LINE, datasets)


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: [x for _, x in frame.iterrows()],
        lambda frame: frame.melt(ignore_index=False).groupby(level=0)["value"].apply(list),
    ],
)
def test_a_missing_cell_fails_alone_and_a_warning_as_error_keeps_the_rest(form):
    frame = pd.DataFrame(TWELVE["y"], dtype="Float64")
    frame.iloc[5, 2] = pd.NA
    with warnings.catch_warnings(action="error"), pytest.raises(pb.SamplingWarning) as raised:
        pb.sample_many(MEAN, {"y": form(frame), "sd": pd.Series(TWELVE["sd"])}, seed=1)
    fits = raised.value.fit
    assert np.flatnonzero(~fits.healthy).tolist() == [5]
    assert_moments(fits[11].draws["mu"], 11, 0.5)


def test_an_error_in_reduce_costs_only_its_data_set():
    def reduce(fit):
        centre = round(fit.draws["mu"].mean())
        return {"centre": centre, "inverse": [1 / centre] * (1 if centre == 7 else 2)}

    with pytest.warns(pb.SamplingWarning, match=r"\(0, 7\) report reduce.* ZeroDivisionError"):
        fits = pb.sample_many(MEAN, TWELVE, seed=1, reduce=reduce)
    np.testing.assert_equal(fits.reduced["centre"], np.where(np.arange(12) % 7, range(12), np.nan))
    assert not fits.draws


def test_a_reduce_that_never_works_stops_the_first_batch_and_keeps_it(monkeypatch):
    monkeypatch.setattr(batch, "_CHAINS_PER_CORE", 24)
    use_cores(monkeypatch, 2)
    datasets = {name: np.concatenate([x, x]) for name, x in TWELVE.items()}
    with pytest.raises(KeyError, match="misspelt") as raised:
        pb.sample_many(MEAN, datasets, seed=1, reduce=lambda fit: fit.draws["misspelt"])
    fits = raised.value.fit
    assert [x[0].kind for x in fits.problems] == ["reduce"] * 12 + ["incomplete"] * 12
    assert_moments(fits[11].draws["mu"], 11, 0.5)


def test_an_internal_error_is_raised_with_the_finished_fits(monkeypatch):
    def broken():
        raise ValueError("a bug")

    monkeypatch.setattr(batch, "_CHAINS_PER_CORE", 24)
    use_cores(monkeypatch, 1)
    before_call(monkeypatch, batch, "run_warmup", 2, broken)
    with pytest.raises(ValueError, match="a bug") as raised:
        pb.sample_many(MEAN, TWELVE, seed=1)
    assert raised.value.fit.healthy.tolist() == [True] * 6 + [False] * 6
    assert_moments(raised.value.fit[5].draws["mu"], 5, 0.5)


def test_a_data_set_gets_the_same_draws_in_any_company(monkeypatch):
    use_cores(monkeypatch, 2)
    fits = pb.sample_many(MEAN, TWELVE, seed=1)
    harder = {"y": TWELVE["y"].copy(), "sd": TWELVE["sd"].copy()}
    harder["y"][0], harder["sd"][1], harder["sd"][2] = 1e8, 1e-7, 1e7
    other = pb.sample_many(MEAN, harder, seed=1)
    assert len({tuning.warmup for tuning in other.tunings[:6]}) > 1
    np.testing.assert_equal(other.draws["mu"][3:], fits.draws["mu"][3:])
    np.testing.assert_equal(other.num_gradients[3:], fits.num_gradients[3:])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "nuts"},
        {"method": "metropolis"},
        {"dtype": np.float32, "chains": 64, "draws": 200},
        {"thin": 3, "warmup": 150, "draws": 500, "keep": "mu", "init": {"mu": 3.0}},
        {"init": [{"mu": float(x)} for x in range(4)]},
    ],
)
def test_the_options_of_sample_apply(options):
    fits = pb.sample_many(MEAN, TWELVE, seed=1, **options)
    assert fits.draws["mu"].shape == (12, options.get("chains", 4), options.get("draws", 1000))
    assert fits.draws["mu"].dtype == options.get("dtype", float)
    for i, tuning in enumerate(fits.tunings):
        assert tuning.method == options.get("method", "hmc")
        assert tuning.warmup == options.get("warmup", tuning.warmup)
        assert_moments(fits[i].draws["mu"], i, 0.5)


def test_another_entry_may_vary_in_a_second_call_and_each_fit_knows_its_data():
    model = pb.Model(
        {"mu": pb.real()},
        observed=lambda mu, data: {"y": pb.Normal(mu, data["sd"])},
        data={"y": 0.0, "sd": 1.0},
    )
    by_sd = pb.sample_many(model, {"sd": [2.0, 3.0]}, seed=1)
    by_y = pb.sample_many(model, {"y": [2.0, 3.0]}, seed=1)
    assert_moments(by_sd[1].draws["mu"], 0, 3)
    assert_moments(by_y[1].draws["mu"], 3, 1)
    assert_moments(pb.predict(model, by_y[-1], seed=1)["y"], 3, 2**0.5)
    with pytest.raises(ValueError, match=r"its data\['y'\] differs"):
        pb.log_likelihood(model, by_y[-1])
    assert pb.log_likelihood(model, by_y[1], data={"y": 3.0})["y"].max() > -0.92


def test_vectorised_data_sets_idle_while_another_warms_up_for_longer(monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "parallelism", lambda: 1)
    flat = pb.Model(
        {"x": pb.real()}, lambda x, data: -((x - data["loc"]) ** 2) / 2, data={"loc": 0.0}
    )
    alike, unlike = (pb.sample_many(flat, {"loc": [0, far]}, seed=1) for far in (1, 1e6))
    assert unlike.tunings[1].warmup > unlike.tunings[0].warmup
    np.testing.assert_array_equal(alike.draws["x"][0], unlike.draws["x"][0])
    assert_moments(unlike.draws["x"][1], 1e6, 1)
