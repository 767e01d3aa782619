"""A checkpointed run that dies by SIGKILL, some seconds after one of its commits."""

import itertools
import os
import signal
import sys
import threading

import jax

import pullback as pb
from pullback.results.checkpoint import CheckpointFile
from pullback.sampling import checkpointing, target
from tests import worked_examples

OPTIONS = {"seed": 3, "chains": 4, "draws": 800}
# Small chunks, each written at once, so that a kill often falls within a write.
PATCHES = [(checkpointing, "_SECONDS_BETWEEN_WRITES", -1), (target, "_MOST_ROWS", 32)]


def main(path, cache, commits, seconds):
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    for patch in PATCHES:
        setattr(*patch)
    kill = threading.Timer(float(seconds), os.kill, (os.getpid(), signal.SIGKILL))
    commit, counter = CheckpointFile.commit, itertools.count()

    def commit_under_threat(file):
        if next(counter) == int(commits):
            kill.start()
        commit(file)

    CheckpointFile.commit = commit_under_threat
    pb.sample(worked_examples.commensurate(), checkpoint=path, **OPTIONS)


if __name__ == "__main__":
    main(*sys.argv[1:])
