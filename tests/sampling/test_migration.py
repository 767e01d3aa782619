"""Going on from the files of format version 1."""

import shutil
import warnings

import numpy as np
import pytest

import pullback as pb
from pullback.sampling.continuation import Continuation
from pullback.sampling.health.unseen import Cloud
from tests.sampling.assertions import assert_moments, assert_same_draws
from tests.sampling.controls import count_transitions
from tests.sampling.version_1.write import (
    CHECKPOINTS,
    COMMENSURATE,
    FITS,
    FOLDER,
    MIXED,
    SKEWED,
    WIDE,
    mixed_child,
)

TAU = 3.859078, 2.776987
ANSWERS = {
    id(COMMENSURATE): ("tau", *TAU),
    id(MIXED): ("x", 0.5, 1.25**0.5),
    id(SKEWED): ("x", 1, 1),
    id(WIDE): ("x", 0, (50 / 51) ** 0.5),
}


def assert_right(model, fit):
    name, mean, sd = ANSWERS[id(model)]
    assert not fit.problems
    assert_moments(fit.draws[name], mean, sd)


def assert_begins_with(fit, stored):
    done = stored.stats["lp"].shape[1]
    for new, old in (fit.draws, stored.draws), (fit.stats, stored.stats):
        np.testing.assert_equal({name: x[:, :done] for name, x in new.items()}, old)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_extends(name, tmp_path):
    (model, options), stored = FITS[name], pb.load(FOLDER / f"{name}.fit")
    assert stored.stats["lp"].shape == (4, options["draws"])
    fit = pb.extend(model, stored, draws=2000)
    assert_begins_with(fit, stored)
    assert_right(model, fit)
    assert fit.tuning == stored.tuning
    assert fit.stats["lp"].dtype == options.get("dtype", float)
    # The kernel works as hard, and is accepted as often, as it was.
    for stat in "n_steps", "acceptance_rate":
        assert 0.7 < np.median(fit.stats[stat].mean(1) / stored.stats[stat].mean(1)) < 1.4

    with pytest.warns(pb.SamplingWarning):
        pb.extend(model, stored, draws=1).save(tmp_path / "fit")
    assert {problem.kind for problem in pb.load(tmp_path / "fit").problems} <= {"low_ess", "r_hat"}
    assert_same_draws(pb.extend(model, pb.load(tmp_path / "fit"), draws=1999), fit)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_lends_its_tuning(name):
    (model, options), stored = FITS[name], pb.load(FOLDER / f"{name}.fit")
    options = options | {"seed": 2, "chains": 4, "draws": 2000, "tuning": stored}
    assert_right(model, pb.sample(model, **options))
    with warnings.catch_warnings(action="ignore", category=pb.SamplingWarning):
        exact = pb.sample(model, warmup=0, **options)
    for field in "method", "step_size", "trajectory_length", "metric":
        assert getattr(exact.tuning, field) == getattr(stored.tuning, field)
    name, mean, sd = ANSWERS[id(model)]
    assert_moments(exact.draws[name], mean, sd)


def test_another_model_is_refused():
    stored = pb.load(FOLDER / "hidden_thinning.fit")
    with pytest.raises(ValueError, match="its log density differs"):
        pb.extend(pb.Model({"x": pb.Exponential(rate=1.1).expand(3)}), stored)
    with pytest.raises(ValueError, match="its data differ"):
        pb.extend(COMMENSURATE.with_data({"mean_c": 12.5}), pb.load(FOLDER / "thin.fit"))


def test_the_moments_are_those_of_the_stored_draws():
    fit = pb.load(FOLDER / "hidden_thinning.fit")
    stored = Continuation.of(fit, "fit")
    z = stored.coordinates.metric.inverse(None, np.log(fit.draws["x"])).reshape(-1, 3)
    cloud = Cloud.of(stored)
    np.testing.assert_allclose([cloud.mean[:3], cloud.sd[:3]], [z.mean(0), z.std(0)])


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copy(FOLDER / f"{name}.checkpoint", tmp_path / name)


def test_a_checkpoint_resumes_among_its_draws(copy):
    path = copy("sampling")
    stored = pb.load(path)
    assert stored.is_incomplete
    fit = pb.sample(COMMENSURATE, checkpoint=path, **CHECKPOINTS["warmup"])
    assert fit.draws["tau"].shape == (4, 800)
    assert_begins_with(fit, stored)
    assert_right(COMMENSURATE, fit)
    for same in pb.extend(COMMENSURATE, stored), pb.load(path):
        assert_same_draws(same, fit)


def test_a_checkpoint_of_a_mixture_resumes_in_its_own_coordinates(copy):
    path = copy("mixture")
    stored = pb.load(path)
    assert stored.is_incomplete
    fit = pb.sample(MIXED, checkpoint=path, **CHECKPOINTS["warmup"])
    assert_begins_with(fit, stored)
    assert_right(MIXED, fit)
    assert_same_draws(pb.extend(MIXED, stored), fit)


def test_a_tuning_that_left_a_mixture_centred_does_not_hide_a_spike():
    prior = pb.Mixture([0.3, 0.7], pb.Normal(0.5, [1e-9, 1]))
    model = pb.Model({"x": prior, "scale": pb.LogNormal(0, 0.2), "child": mixed_child})
    fit = pb.sample(model, seed=1, tuning=pb.load(FOLDER / "mixture.fit"))
    assert_moments(abs(fit.draws["x"] - 0.5) < 1e-7, 0.3, 0.21**0.5)


def test_a_checkpoint_in_warm_up_begins_again(copy):
    path, options = copy("warmup"), CHECKPOINTS["warmup"]
    with pytest.raises(ValueError, match="it has seed=3, not 4"):
        pb.sample(COMMENSURATE, checkpoint=path, **options | {"seed": 4})
    fit = pb.sample(COMMENSURATE, checkpoint=path, **options)
    for same in pb.sample(COMMENSURATE, **options), pb.load(path):
        assert_same_draws(same, fit)


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")
def test_a_finished_checkpoint_is_returned_and_left_alone(copy, monkeypatch):
    path, made = copy("finished"), count_transitions(monkeypatch)
    fit = pb.sample(COMMENSURATE, checkpoint=path, **CHECKPOINTS["finished"])
    assert (fit.is_incomplete, fit.draws["tau"].shape, made) == (False, (4, 40), [])
    assert_same_draws(fit, pb.load(path))
    assert path.read_bytes() == (FOLDER / "finished.checkpoint").read_bytes()
