"""How the files here were made. Run it with the release that wrote format version 1 on the path.

``sampling.checkpoint`` is a run of the commensurate model that was killed among its draws.
"""

import contextlib
import itertools
import sqlite3
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import pullback as pb
from tests import worked_examples

FOLDER = Path(__file__).parent
COMMENSURATE = worked_examples.commensurate()
SKEWED = pb.Model({"x": pb.Exponential(rate=1).expand(3)})
# Fifty unit normals, whose sum is then known to be 0 with an sd of 1.
WIDE = pb.Model({"x": pb.Normal(0, 1).expand(50)}, lambda x: -(x.sum() ** 2) / 2)


def mixed_child(x, scale):
    return pb.Normal(x, scale)


# With a hierarchy beside the mixture, so that a centring is stored.
MIXED = pb.Model(
    {
        "x": pb.Mixture([0.5, 0.5], pb.Normal([0, 1], 1)),
        "scale": pb.LogNormal(0, 0.2),
        "child": mixed_child,
    }
)
FITS = {
    "mixture": (MIXED, {"draws": 40}),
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


def write_interrupted_mixture():
    from pullback.results.checkpoint import CheckpointFile
    from pullback.sampling import checkpointing

    path, commit = FOLDER / "mixture.checkpoint", CheckpointFile.commit

    def commit_and_exit_among_draws(file):
        commit(file)
        if file.state():
            raise SystemExit

    with (
        mock.patch.object(CheckpointFile, "commit", commit_and_exit_among_draws),
        mock.patch.object(checkpointing, "_SECONDS_BETWEEN_WRITES", -1),
        contextlib.suppress(SystemExit),
    ):
        pb.sample(MIXED, checkpoint=path, **CHECKPOINTS["warmup"])
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM")


def main():
    from pullback.results.checkpoint import CheckpointFile
    from pullback.sampling import checkpointing

    warnings.simplefilter("ignore", pb.SamplingWarning)
    for name, (model, options) in FITS.items():
        pb.sample(model, seed=1, chains=4, **options).save(FOLDER / f"{name}.fit")
    pb.sample(COMMENSURATE, checkpoint=FOLDER / "finished.checkpoint", **CHECKPOINTS["finished"])
    with contextlib.closing(sqlite3.connect(FOLDER / "finished.checkpoint")) as db:
        db.execute("VACUUM")

    write_interrupted_mixture()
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
