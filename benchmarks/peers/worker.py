"""The process that one sampler runs one model in. It samples once for each seed that it is sent.

Whatever this module imports counts towards every sampler's cold time.
"""

import importlib
import json
import os
import pickle
import sys
import time
from typing import NamedTuple

import numpy as np

from benchmarks.peers import compile_clock


class Job(NamedTuple):
    model: str
    names: list[str]  # Of the draws to keep.
    chains: int
    draws: int
    forms: str  # The package that has the peers' forms of the model.
    warm_only: bool  # Whether a peer's `prepare` must leave nothing to compile.


def main() -> None:
    # Libraries print, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def reply(**message) -> None:
        print(json.dumps(message), file=replies)

    library = importlib.import_module(f"benchmarks.peers.samplers.{sys.argv[1]}")
    if len(sys.argv) == 2:
        reply(**library.versions())
        return
    with open(sys.argv[2], "rb") as file:
        job, data, options = pickle.load(file)
    job = Job(*job)
    sample = library.prepare(job, data, **options)
    if job.warm_only:
        reply(ready=True)
    for line in sys.stdin:
        seed, path = json.loads(line)
        start = time.perf_counter()
        collect = sample(seed)
        reply(seconds=time.perf_counter() - start, compiling=compile_clock.take())
        draws, gradients = collect()
        np.savez(path, **{name: draws[name] for name in job.names})
        del collect, draws
        reply(gradients=int(gradients))


if __name__ == "__main__":
    main()
