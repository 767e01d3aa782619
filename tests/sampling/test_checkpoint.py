import contextlib
import itertools
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from pullback import provenance
from pullback.results.checkpoint import CheckpointFile
from pullback.sampling import checkpointing, settings
from pullback.sampling.backend.executor import Executor
from pullback.sampling.driver import Driver
from pullback.sampling.recording import Recording
from tests import latent_targets, worked_examples
from tests.sampling import killed_run
from tests.sampling.assertions import assert_moments, assert_same_draws
from tests.sampling.controls import count_transitions, pass_a_minute, press_ctrl_c, use_cores

MODEL = worked_examples.commensurate()
OPTIONS = killed_run.OPTIONS
IN_SAMPLING = "in sampling"


class CrashError(Exception):
    pass


@pytest.fixture(autouse=True)
def eager_writes(monkeypatch):
    killed_run.write_eagerly(monkeypatch)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


def _has_draws(file):
    return (state := file.state()) and state.continuation["done"] > 64


def crash(model, path, commits, **options):
    """Whether the run crashed, which it does in place of one of its commits."""
    commit, counter = CheckpointFile.commit, itertools.count()

    def commit_or_crash(file):
        if next(counter) == commits or (commits == IN_SAMPLING and _has_draws(file)):
            raise CrashError
        commit(file)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(CrashError):
        patch.setattr(CheckpointFile, "commit", commit_or_crash)
        pb.sample(model, checkpoint=path, **options)
        return False
    return True


def stage(path):
    with contextlib.closing(CheckpointFile(path)) as file:
        state = file.state()
    return "warm-up" if state is None else "sampling" if state.is_incomplete else "finished"


def test_a_run_killed_while_it_learns_a_transport_resumes_bit_for_bit(tmp_path):
    model, options = latent_targets.funnel_model(), {"seed": 1, "draws": 200}
    unbroken = pb.sample(model, **options)
    assert unbroken.tuning.latent
    for commits in itertools.count():
        if not crash(model, tmp_path / str(commits), commits, **options):
            break
        assert_same_draws(pb.sample(model, checkpoint=tmp_path / str(commits), **options), unbroken)
    assert commits > 9  # The stages of this warm-up.


def test_a_run_killed_at_20_random_moments_resumes_bit_for_bit(tmp_path):
    unbroken, rng, stages = pb.sample(MODEL, **OPTIONS), np.random.default_rng(0), []
    moments = rng.permutation(30)[:20]
    # Five runs share a process, since starting one takes far longer than a run.
    for group in moments.reshape(4, 5):
        arguments = tmp_path, rng.uniform(0, 0.02), *group
        victim = subprocess.run(
            [sys.executable, "-m", killed_run.__name__, *map(str, arguments)],
            cwd=Path(__file__).parents[2],
            timeout=240,
        )
        assert victim.returncode == -signal.SIGKILL
    for path in (tmp_path / f"{moment}.checkpoint" for moment in moments):
        # On a copy, so that it is the resume that has to recover from a half-made write.
        for part in tmp_path.glob(f"{path.name}*"):
            shutil.copy(part, tmp_path / f"copy{part.name}")
        stages.append(stage(tmp_path / f"copy{path.name}"))
        assert_same_draws(pb.sample(MODEL, checkpoint=path, **OPTIONS), unbroken)
    assert min(stages.count("warm-up"), stages.count("sampling")) >= 5


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")
@pytest.mark.parametrize("tuning", [None, "suits", "does not suit"])
def test_a_run_resumes_from_every_write(path, tuning):
    options = {"seed": 1, "chains": 4, "draws": 100, "thin": 2, "until_ess": 500}
    if tuning:
        other = MODEL.with_data({"mean_c": 12.4 if tuning == "suits" else 500.0})
        options["tuning"] = pb.sample(other, seed=2, chains=4)
    unbroken = pb.sample(MODEL, **options)
    assert unbroken.stats["lp"].shape[1] > 100
    assert ("afresh" in str(unbroken.tuning.events)) == (tuning == "does not suit")
    for commits in itertools.count():
        path.unlink(missing_ok=True)
        if not crash(MODEL, path, commits, **options):
            break
        resumed = pb.sample(MODEL, checkpoint=path, **options)
        assert_same_draws(resumed, unbroken)
        assert_same_draws(pb.load(path), unbroken)
        assert (resumed.tuning, resumed.problems) == (unbroken.tuning, unbroken.problems)
        np.testing.assert_equal(resumed.continuation, unbroken.continuation)
    assert commits > 10


@pytest.mark.parametrize("commits", [6, IN_SAMPLING])
def test_a_resume_does_not_repeat_the_work(path, monkeypatch, commits):
    def transitions(**options):
        made.clear()
        return pb.sample(MODEL, **OPTIONS, **options), sum(made)

    made = count_transitions(monkeypatch)
    unbroken, whole = transitions()
    assert crash(MODEL, path, commits, **OPTIONS)
    resumed, rest = transitions(checkpoint=path)
    assert 0 < rest < whole - 30
    # Recognising the model takes a gradient for each chain.
    assert resumed.num_gradients - unbroken.num_gradients in (0, 4)
    finished, none = transitions(checkpoint=path)
    assert_same_draws(finished, unbroken)
    assert (none, finished.problems) == (0, [])


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")
@pytest.mark.parametrize("stop", [press_ctrl_c, pass_a_minute])
@pytest.mark.parametrize("where", [(Driver, "adapt", 4), (Recording, "_store", 9)])
def test_ctrl_c_and_max_time_write_what_was_not_yet_due(path, monkeypatch, stop, where):
    monkeypatch.setattr(checkpointing, "_SECONDS_BETWEEN_WRITES", 1e9)
    made = count_transitions(monkeypatch)
    unbroken, whole = pb.sample(MODEL, **OPTIONS), sum(made)
    made.clear()
    with pytest.MonkeyPatch.context() as patch:
        stop(patch, *where)
        if where[0] is Driver:
            with pytest.raises(KeyboardInterrupt if stop is press_ctrl_c else TimeoutError):
                pb.sample(MODEL, checkpoint=path, max_time=30, **OPTIONS)
        else:
            partial = pb.sample(MODEL, checkpoint=path, max_time=30, **OPTIONS)
            assert partial.is_incomplete
            assert_same_draws(pb.load(path), partial)
    assert 0 < sum(made) < whole
    assert_same_draws(pb.sample(MODEL, checkpoint=path, **OPTIONS), unbroken)
    assert sum(made) == whole


@pytest.mark.parametrize("seconds", [0, 1e9])
def test_ctrl_c_within_a_chunk_of_warm_up_falls_back_on_the_last_write(path, monkeypatch, seconds):
    def interrupted(executor, program, *args):
        result = call(executor, program, *args)
        if program.donates_trace and next(calls) == 10:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(checkpointing, "_SECONDS_BETWEEN_WRITES", seconds)
    made = count_transitions(monkeypatch)
    unbroken, call, calls = pb.sample(MODEL, **OPTIONS), Executor.call, itertools.count()
    whole = sum(made)
    monkeypatch.setattr(Executor, "call", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pb.sample(MODEL, checkpoint=path, **OPTIONS)
    made.clear()
    assert_same_draws(pb.sample(MODEL, checkpoint=path, **OPTIONS), unbroken)
    assert sum(made) < whole or seconds > 0


def test_a_resume_that_is_stopped_at_once_loses_nothing(path, monkeypatch):
    assert crash(MODEL, path, IN_SAMPLING, **OPTIONS)
    stored = pb.load(path)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(pb.SamplingWarning, match="interrupt"):
        pass_a_minute(patch, Recording, "fill", 1)
        assert_same_draws(pb.sample(MODEL, checkpoint=path, max_time=30, **OPTIONS), stored)
    assert_same_draws(pb.load(path), stored)
    assert_same_draws(pb.sample(MODEL, checkpoint=path, **OPTIONS), pb.sample(MODEL, **OPTIONS))


@pytest.mark.parametrize("commits", [6, IN_SAMPLING])
def test_a_run_resumes_on_other_cores_with_its_own_chains(path, monkeypatch, commits):
    use_cores(monkeypatch, 5)
    assert crash(MODEL, path, commits, seed=3)
    use_cores(monkeypatch, 2)
    fit = pb.sample(MODEL, seed=3, checkpoint=path)
    assert fit.draws["tau"].shape == (5, 1000)
    assert_moments(fit.draws["tau"], 3.859078, 2.776987)


def test_neither_the_file_nor_host_memory_grows_with_warm_up(path, monkeypatch):
    monkeypatch.setattr(checkpointing, "_SECONDS_BETWEEN_WRITES", 1e9)

    def sizes(warmup):
        path.unlink(missing_ok=True)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            press_ctrl_c(patch, Recording, "fill", 1)
            tracemalloc.start()
            try:
                pb.sample(MODEL, checkpoint=path, warmup=warmup, **OPTIONS)
            finally:
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
        assert stage(path) == "warm-up"
        return np.array([path.stat().st_size, peak])

    pb.sample(MODEL, **OPTIONS)
    assert (sizes(10_000) < [1.1, 1.5] * sizes(200)).all()


def test_a_write_holds_only_the_new_draws(path):
    pb.sample(MODEL, checkpoint=path, **OPTIONS)
    with contextlib.closing(sqlite3.connect(path)) as db:
        sizes = [size for (size,) in db.execute("SELECT length(fit) FROM draws ORDER BY first")]
    assert len(sizes) > 20
    assert max(sizes) < 1.1 * np.median(sizes)


def test_an_unfinished_checkpoint_loads_and_extends(path):
    assert crash(MODEL, path, IN_SAMPLING, **OPTIONS)
    partial = pb.load(path)
    assert partial.is_incomplete
    assert 0 < partial.stats["lp"].shape[1] < 800
    assert_same_draws(pb.extend(MODEL, partial), pb.sample(MODEL, **OPTIONS))


def test_an_unseeded_call_resumes_with_the_stored_seed(path):
    assert crash(MODEL, path, 5, chains=4)
    with contextlib.closing(CheckpointFile(path)) as file:
        seed = file.description["settings"]["seed"]
    with pytest.raises(ValueError, match="no draws yet"):
        pb.load(path)
    assert crash(MODEL, path, IN_SAMPLING, chains=4)
    assert pb.load(path).seed == seed


def walled(wall=50.0, scale=1.0, shift=0.0):
    return pb.Model(
        {"x": pb.Normal(0, scale)},
        lambda x: jnp.where(x < wall, 0.0, -jnp.inf),
        derived=lambda x: {"y": x + shift},
    )


@pytest.mark.parametrize("commits", [3, IN_SAMPLING])
def test_another_call_is_refused_and_the_file_left_alone(path, commits):
    assert crash(MODEL, path, commits, **OPTIONS)
    before = path.read_bytes()
    for model, options, message in [
        (MODEL, {"seed": 4}, "it has seed=3, not 4"),
        (MODEL, {"draws": 900}, "it has draws=800, not 900"),
        (MODEL, {"keep": "tau"}, "keep=None"),
        (MODEL, {"init": {"tau": 1.0}}, "init is not the same"),
        (MODEL.with_data({"mean_c": 12.4 + 1e-12}), {}, "other data"),
    ]:
        with pytest.raises(ValueError, match=f"different call: .*{message}"):
            pb.sample(model, checkpoint=path, **OPTIONS | options)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_another_model_is_refused_by_its_code_or_after_an_upgrade_by_its_values(path, monkeypatch):
    assert crash(walled(), path, IN_SAMPLING, **OPTIONS)
    monkeypatch.setattr(Driver, "compile_ahead", lambda _: None)  # It would outlive a refusal.
    before = path.read_bytes()
    with pytest.raises(ValueError, match="code is not the same"):
        pb.sample(walled(wall=60.0), checkpoint=path, **OPTIONS)
    monkeypatch.setattr(provenance, "_software", lambda: "a later release")
    for model, message in [(walled(scale=1.01), "log density"), (walled(shift=0.01), "of 'y'")]:
        with pytest.raises(ValueError, match=message):
            pb.sample(model, checkpoint=path, **OPTIONS)
    assert path.read_bytes() == before


def test_a_checkpoint_in_use_is_refused(path):
    assert crash(MODEL, path, IN_SAMPLING, **OPTIONS)
    with contextlib.closing(CheckpointFile(path)) as first:
        first.commit()
        with pytest.raises(BlockingIOError, match="in use by another run"):
            pb.sample(MODEL, checkpoint=path, **OPTIONS)


def test_files_that_are_not_whole_checkpoints_are_refused_and_left_alone(path, tmp_path):
    fit = pb.sample(MODEL, checkpoint=path, **OPTIONS)
    whole = path.read_bytes()
    fit.save(tmp_path / "fit")
    with contextlib.closing(sqlite3.connect(tmp_path / "other")) as db:
        db.execute("CREATE TABLE patients (id)")
    for contents, message in [
        (b"a thesis", "not a pullback checkpoint"),
        ((tmp_path / "fit").read_bytes(), "not a pullback checkpoint"),
        ((tmp_path / "other").read_bytes(), "not a pullback checkpoint"),
        (whole[: len(whole) // 2], "cut off or damaged"),
        (whole[:60] + (3).to_bytes(4) + whole[64:], "version 3.*Upgrade"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            pb.sample(MODEL, checkpoint=path, **OPTIONS)
        assert path.read_bytes() == contents
    with pytest.raises(OSError, match="folder that exists"):
        pb.sample(MODEL, checkpoint=tmp_path / "absent" / "run")


@pytest.mark.parametrize("room", [0, 50_000, 400_000])
def test_a_full_disk_is_reported_and_loses_nothing(path, room):
    unbroken, limits = pb.sample(MODEL, **OPTIONS), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(UserWarning, match="disk is full") as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            fit = pb.sample(MODEL, checkpoint=path, **OPTIONS)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(caught) == 1
    assert_same_draws(fit, unbroken)
    assert_same_draws(pb.sample(MODEL, checkpoint=path, **OPTIONS), unbroken)


def test_other_tuning_is_refused_unless_an_upgrade_may_have_changed_it(path, monkeypatch):
    first, second = (pb.sample(MODEL, seed=seed, chains=4) for seed in (1, 2))
    assert crash(MODEL, path, IN_SAMPLING, tuning=first, **OPTIONS)
    with pytest.raises(ValueError, match="other tuning"):
        pb.sample(MODEL, checkpoint=path, tuning=second, **OPTIONS)
    unbroken = pb.sample(MODEL, tuning=first, **OPTIONS)
    monkeypatch.setattr(provenance, "_software", lambda: "a later release")
    assert_same_draws(pb.sample(MODEL, checkpoint=path, tuning=second, **OPTIONS), unbroken)


def test_a_resume_takes_the_stored_draws_and_needs_room_for_those_alone(path, monkeypatch):
    assert crash(MODEL, path, IN_SAMPLING, **OPTIONS)
    unbroken = pb.sample(MODEL, **OPTIONS)
    monkeypatch.setattr(settings, "_draws", lambda *_: 10**12)  # Another machine's default.
    assert_same_draws(pb.sample(MODEL, seed=OPTIONS["seed"], checkpoint=path), unbroken)
