"""Checkpointed runs that die by SIGKILL, each soon after a commit of its own."""

import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pullback as pb
from pullback.results.checkpoint import CheckpointFile
from pullback.sampling import checkpointing
from tests import worked_examples
from tests.sampling.controls import use_chunks_of

OPTIONS = {"seed": 3, "chains": 4, "draws": 800}


def write_eagerly(monkeypatch):
    """Small chunks, each written at once, so that a kill often falls within a write."""
    monkeypatch.setattr(checkpointing, "_SECONDS_BETWEEN_WRITES", -1)
    use_chunks_of(monkeypatch, 32)


def main(folder, seconds, *moments):
    """One run for each moment. All wait at their own commit, then go on together until killed."""
    write_eagerly(pytest.MonkeyPatch())
    kill = threading.Timer(float(seconds), os.kill, (os.getpid(), signal.SIGKILL))
    barrier, own = threading.Barrier(len(moments), kill.start, timeout=200), threading.local()
    commit, model = CheckpointFile.commit, worked_examples.commensurate()

    def commit_under_threat(file):
        if next(own.commits_left) == 0:
            barrier.wait()
        commit(file)

    def run(moment):
        own.commits_left = itertools.count(int(moment), -1)
        pb.sample(model, checkpoint=Path(folder, f"{moment}.checkpoint"), **OPTIONS)

    pb.sample(model, **OPTIONS)  # So that the threads do not each compile.
    CheckpointFile.commit = commit_under_threat
    with ThreadPoolExecutor(len(moments)) as pool:
        list(pool.map(run, moments))


if __name__ == "__main__":
    main(*sys.argv[1:])
