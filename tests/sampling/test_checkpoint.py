import contextlib
import itertools
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from pullback import provenance
from pullback.results.checkpoint import CheckpointFile
from pullback.sampling import checkpointing
from pullback.sampling.responses import ResponsiveWarmup
from tests import worked_examples
from tests.sampling import killed_run
from tests.sampling.assertions import assert_moments, assert_same_draws

MODEL = worked_examples.commensurate()
OPTIONS = killed_run.OPTIONS
IN_SAMPLING = "in sampling"


class CrashError(Exception):
    pass


@pytest.fixture(autouse=True)
def eager_writes(monkeypatch):
    for patch in killed_run.PATCHES:
        monkeypatch.setattr(*patch)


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
    assert {"warm-up", "sampling"} <= set(stages)


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")
def test_resuming_repeats_discarded_runs_and_rounds_of_until_ess(path, monkeypatch):
    def reject_the_first_run(warmup, divergences, near_misses):
        if warmup.rejected_runs or recorded[-1].progress.done < 64:
            return False
        warmup._cut_step_size()
        return warmup._reject("was told to")

    recorded, build = [], checkpointing.Run.__init__
    monkeypatch.setattr(ResponsiveWarmup, "reject_unsafe_run", reject_the_first_run)
    monkeypatch.setattr(
        checkpointing.Run,
        "__init__",
        lambda run, *args: build(run, *args) or recorded.append(run.recording),
    )
    options = {"seed": 1, "chains": 4, "draws": 100, "thin": 2, "until_ess": 500}
    unbroken = pb.sample(MODEL, **options)
    assert unbroken.stats["lp"].shape[1] > 100
    assert any("Discarded" in event for event in unbroken.tuning.events)
    for commits in itertools.count(8, 2):
        path.unlink(missing_ok=True)
        if not crash(MODEL, path, commits, **options):
            break
        resumed = pb.sample(MODEL, checkpoint=path, **options)
        assert_same_draws(resumed, unbroken)
        assert_same_draws(pb.load(path), unbroken)
        assert resumed.tuning == unbroken.tuning
    assert commits > 15


@pytest.mark.parametrize("commits", [6, IN_SAMPLING])
def test_a_resume_does_not_repeat_the_work(path, monkeypatch, commits):
    def transitions(**options):
        made.clear()
        return pb.sample(MODEL, **OPTIONS, **options), sum(made)

    made, advance = [], checkpointing.continuation.Chains.advance
    monkeypatch.setattr(
        checkpointing.continuation.Chains,
        "advance",
        lambda *args: made.append(len(args[4])) or advance(*args),
    )
    unbroken, whole = transitions()
    assert crash(MODEL, path, commits, **OPTIONS)
    resumed, rest = transitions(checkpoint=path)
    assert 0 < rest < whole - 30
    # Recognising the model takes a gradient for each chain.
    assert resumed.num_gradients - unbroken.num_gradients in (0, 4)
    finished, none = transitions(checkpoint=path)
    assert_same_draws(finished, unbroken)
    assert (none, finished.problems) == (0, [])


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
        (whole[:60] + (2).to_bytes(4) + whole[64:], "version 2.*Upgrade"),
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


def test_a_version_1_checkpoint_opens_and_resumes(path):
    shutil.copy(Path(__file__).parent / "version_1.checkpoint", path)
    stored = pb.load(path)
    done = stored.stats["lp"].shape[1]
    assert stored.is_incomplete
    for fit in pb.extend(MODEL, stored), pb.sample(MODEL, checkpoint=path, **OPTIONS):
        np.testing.assert_equal(fit.draws["tau"][:, :done], stored.draws["tau"])
        assert fit.draws["tau"].shape == (4, 800)
        assert_moments(fit.draws["tau"], 3.859078, 2.776987)
