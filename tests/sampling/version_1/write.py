"""How the files here were made. Run it with the release that wrote format version 1 on the path.

``sampling.checkpoint`` is a run of the commensurate model that was killed among its draws.
"""

import contextlib
import itertools
import sqlite3
import warnings
from pathlib import Path

import numpy as np

import pullback as pb
from tests import worked_examples

FOLDER = Path(__file__).parent
COMMENSURATE = worked_examples.commensurate()
SKEWED = pb.Model({"x": pb.Exponential(rate=1).expand(3)})
# Fifty unit normals, whose sum is then known to be 0 with an sd of 1.
WIDE = pb.Model({"x": pb.Normal(0, 1).expand(50)}, lambda x: -(x.sum() ** 2) / 2)
FITS = {
    "hidden_thinning": (SKEWED, {"draws": 40}),
    "thin": (COMMENSURATE, {"draws": 40, "thin": 3}),
    "low_rank": (WIDE, {"draws": 10}),
    "nuts": (COMMENSURATE, {"draws": 40, "method": "nuts"}),
    "metropolis": (SKEWED, {"draws": 40, "method": "metropolis"}),
    "float32": (SKEWED, {"draws": 40, "dtype": np.float32}),
}
CHECKPOINTS = {
    "warmup": {"seed": 3, "chains": 4, "draws": 800},
    "finished": {"seed": 3, "chains": 4, "draws": 40},
}


def main():
    from pullback.results.checkpoint import CheckpointFile
    from pullback.sampling import checkpointing

    warnings.simplefilter("ignore", pb.SamplingWarning)
    for name, (model, options) in FITS.items():
        pb.sample(model, seed=1, chains=4, **options).save(FOLDER / f"{name}.fit")
    pb.sample(COMMENSURATE, checkpoint=FOLDER / "finished.checkpoint", **CHECKPOINTS["finished"])
    with contextlib.closing(sqlite3.connect(FOLDER / "finished.checkpoint")) as db:
        db.execute("VACUUM")

    commit, commits = CheckpointFile.commit, itertools.count()

    def commit_or_exit(file):
        if next(commits) == 3:
            raise SystemExit
        commit(file)

    CheckpointFile.commit, checkpointing._SECONDS_BETWEEN_WRITES = commit_or_exit, -1
    with contextlib.suppress(SystemExit):
        pb.sample(COMMENSURATE, checkpoint=FOLDER / "warmup.checkpoint", **CHECKPOINTS["warmup"])


if __name__ == "__main__":
    main()
