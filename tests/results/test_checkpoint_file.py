import dataclasses
import io
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import pullback as pb
from pullback.results import checkpoint, storage
from pullback.results.checkpoint import CheckpointFile, DiskError
from tests.results.fits import assert_same, autoregressive, fit_of

ROOT = Path(__file__).parents[2]
VERSION_1 = ROOT / "tests/sampling/version_1/sampling.checkpoint"
FIT = fit_of({"mu": autoregressive(0, (2, 30)), "wide": autoregressive(3, (2, 30, 400))})
WARMUP = {
    "step size": np.array(0.25, np.float32),
    "stage": np.array("métrique"),
    "file": np.array(["a", "bc"]),
    "../a/\0\ud800": np.array([1, 2**32 - 1], np.uint32),
    "pullback.json": np.zeros((0, 3), bool),
    "": autoregressive(0, (50, 40)).T,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


@pytest.fixture
def file(path):
    with closing(CheckpointFile(path)) as file:
        file.describe({"seed": 1})
        file.commit()
        yield file


def part(fit, first, last):
    draws, stats = ({k: x[:, first:last] for k, x in d.items()} for d in (fit.draws, fit.stats))
    return dataclasses.replace(fit, draws=draws, stats=stats, continuation={"done": np.array(last)})


def add(file, first, last, fit=FIT):
    file.add_draws(first, part(fit, first, last), part(fit, last - 1, last))


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def assert_same_arrays(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_a_new_file_holds_nothing(path):
    with closing(CheckpointFile(path)) as file:
        assert (file.description, file.warmup(), file.state()) == (None, None, None)


def test_the_last_committed_description_and_warmup_come_back(file, path):
    assert file.warmup() is None
    file.save_warmup({"of another description": np.ones(3)})
    file.describe({"seed": 2})
    assert file.warmup() is None
    file.save_warmup({"old": np.ones(3)})
    file.save_warmup(WARMUP)
    file.commit()
    file.save_warmup({"uncommitted": np.ones(3)})
    file.describe({"seed": 3})
    file.close()
    with closing(CheckpointFile(path)) as file:
        assert file.description == {"seed": 2}
        assert_same_arrays(file.warmup(), WARMUP)
    with pytest.raises(ValueError, match="no draws yet"):
        pb.load(path)
    assert query(path, "PRAGMA user_version") == [(2,)]


def test_objects_are_not_pickled(file):
    with pytest.raises(TypeError, match=r"warmup\['x'\] has dtype object"):
        file.save_warmup({"x": np.array([{}])})


def test_draws_replace_warmup_and_later_draws(file):
    file.save_warmup(WARMUP)
    for first, last in [(0, 10), (10, 12), (12, 30), (np.int64(10), 20)]:
        add(file, first, last)
    assert file.warmup() is None
    assert [first for first, _ in file.blocks(file.state())] == [0, 10]
    assert_same(file.fit(), part(FIT, 0, 20))


def test_values_over_sqlites_limit_come_back(file, path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_MAX_PIECE_BYTES", 1000)
    file._db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2000)
    file.save_warmup(WARMUP)
    assert_same_arrays(file.warmup(), WARMUP)
    add(file, 0, 10)
    add(file, 10, 30)
    file.commit()
    file.close()
    assert_same(pb.load(path), part(FIT, 0, 30))


def test_a_large_block_takes_one_extra_copy(file, monkeypatch):
    monkeypatch.setattr(checkpoint, "_MAX_PIECE_BYTES", 2**20)
    fit = fit_of({"x": np.zeros((2, 100, 50_000))})
    size = fit.draws["x"].nbytes
    tracemalloc.start()
    try:
        add(file, 0, 100, fit)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size
        file.fit()
        assert tracemalloc.get_traced_memory()[1] < 2.5 * size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM draws WHERE rowid = 1",
        "DELETE FROM draws WHERE rowid = 20",
        "DELETE FROM draws WHERE first = 0",
        "DELETE FROM draws WHERE first = 10",
        "DELETE FROM state WHERE rowid = 3",
    ],
)
def test_a_missing_piece_or_block_is_noticed(file, path, monkeypatch, damage):
    monkeypatch.setattr(checkpoint, "_MAX_PIECE_BYTES", 1000)
    add(file, 0, 10)
    add(file, 10, 30)
    file.commit()
    file.close()
    query(path, damage)
    with pytest.raises(ValueError, match=r"damaged|not a pullback fit"):
        pb.load(path)


def test_a_write_that_fails_halfway_is_not_committed_later(file):
    add(file, 0, 10)
    unstorable = dataclasses.replace(FIT, continuation={"x": np.array([{}])})
    with pytest.raises(TypeError):
        file.add_draws(0, part(FIT, 0, 20), unstorable)
    file.commit()
    assert_same(file.fit(), part(FIT, 0, 10))


def test_a_full_disk_keeps_what_was_committed(file, path):
    add(file, 0, 2)
    file.commit()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, limits[1]))
    try:
        with pytest.raises(DiskError, match="disk is full"), file.explaining():
            add(file, 2, 1000, fit_of({"x": np.zeros((2, 1000, 400))}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    file.close()
    assert_same(pb.load(path), part(FIT, 0, 2))


def test_a_newer_version_asks_for_an_upgrade(file, path):
    file.close()
    query(path, "PRAGMA user_version = 3")
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        pb.load(path)


def is_locked_to_other_processes(path):
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN EXCLUSIVE')"
    other = subprocess.run([sys.executable, "-c", code, path], capture_output=True, timeout=60)
    return b"database is locked" in other.stderr


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_loading_a_live_checkpoint_leaves_it_locked(file, path, link):
    add(file, 0, 10)
    file.commit()
    alias = path.with_name("alias") if link else path
    if link:
        link(path, alias)
    for attempt in pb.load, CheckpointFile, pb.load:
        with pytest.raises(BlockingIOError, match="in use by another run"):
            attempt(alias)
    assert is_locked_to_other_processes(path)
    file.close()
    assert not is_locked_to_other_processes(path)
    assert_same(pb.load(alias), part(FIT, 0, 10))


def test_a_checkpoint_is_locked_before_its_first_write(path):
    with closing(CheckpointFile(path)):
        with pytest.raises(BlockingIOError, match="in use by another run"):
            pb.load(path)
        assert is_locked_to_other_processes(path)


@pytest.fixture
def old(path):
    """The fit in a version 1 checkpoint at ``path``, read without `CheckpointFile`."""
    shutil.copy(VERSION_1, path)
    state, *blocks = (
        storage.read(io.BytesIO(blob))
        for table in ("state", "draws")
        for (blob,) in query(path, f"SELECT fit FROM {table} ORDER BY rowid")
    )
    return dataclasses.replace(
        state,
        draws={k: np.hstack([block.draws[k] for block in blocks]) for k in state.draws},
        stats={k: np.hstack([block.stats[k] for block in blocks]) for k in state.stats},
    )


def test_reading_version_1_leaves_it_unchanged(old, path):
    with closing(CheckpointFile(path)) as file:
        assert file.description["settings"]["seed"] == 3
        assert_same(file.fit(), old)
        assert file.warmup() is None
        file.commit()
    assert_same(pb.load(path), old)
    assert path.read_bytes() == VERSION_1.read_bytes()
    assert list(path.parent.iterdir()) == [path]


def test_version_1s_warmup_log_is_ignored_and_replaced(old, path):
    for change in (
        "DELETE FROM draws",
        "DELETE FROM state",
        "INSERT INTO warmup VALUES ('a', x'1f')",
    ):
        query(path, change)
    with closing(CheckpointFile(path)) as file:
        assert (file.warmup(), file.state()) == (None, None)
        file.describe({})
        assert file.warmup() is None
        file.save_warmup(WARMUP)
        assert_same_arrays(file.warmup(), WARMUP)


def test_the_first_write_migrates_version_1(old, path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_MAX_PIECE_BYTES", 1000)
    done = int(old.continuation["done"])
    with closing(CheckpointFile(path)) as file:
        add(file, 55, done, old)
        file.commit()
    assert query(path, "PRAGMA user_version") == [(2,)]
    assert_same(pb.load(path), part(old, 0, done))


KILLED_WRITE = """
import os, signal, sys
import numpy as np
from pullback.results.checkpoint import CheckpointFile

file = CheckpointFile(sys.argv[1])
file.save_warmup({"x": np.ones(10**6)})  # More than SQLite's cache, so it reaches the file.
if sys.argv[2] == "2":
    file.commit()
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("version", [1, 2])
def test_a_kill_around_migration_leaves_one_whole_version(old, path, version):
    victim = subprocess.run([sys.executable, "-c", KILLED_WRITE, path, str(version)], timeout=240)
    assert victim.returncode == -signal.SIGKILL
    assert path.stat().st_size > 10**6
    assert_same(pb.load(path), old)
    assert query(path, "PRAGMA user_version") == [(version,)]
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
