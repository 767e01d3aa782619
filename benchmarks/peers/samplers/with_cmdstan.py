"""CmdStan, through CmdStanPy."""

import csv
import shutil
import tempfile
from pathlib import Path

import cmdstanpy

from benchmarks.peers.machine import installed

_PROGRAMS = Path(__file__).parents[1] / "stan"


def versions():
    cmdstanpy.cmdstan_path()  # Raises, with advice, if there is none.
    _compile("eight_schools")  # Builds CmdStan's own libraries and headers, off the clock.
    return {"cmdstan": ".".join(map(str, cmdstanpy.cmdstan_version()))} | installed("cmdstanpy")


def _compile(name):
    return cmdstanpy.CmdStanModel(
        stan_file=shutil.copy(_PROGRAMS / f"{name}.stan", tempfile.mkdtemp()),
        stanc_options={"O1": True},
        # The first is CmdStan's own default, which conda-forge's build turns off.
        cpp_options={"PRECOMPILED_HEADERS": "true", "STAN_NO_RANGE_CHECKS": "true"},
    )


def prepare(job, data):
    model = _compile(job.model)
    # Stan needs every size as data: X of shape (3, 2) brings X_0 = 3 and X_1 = 2.
    sizes = {
        f"{name}_{axis}": size
        for name, x in data.items()
        for axis, size in enumerate(getattr(x, "shape", ()))
    }
    data_file = str(Path(tempfile.mkdtemp(), "data.json"))
    cmdstanpy.write_stan_json(data_file, data | sizes)

    def sample(seed):
        folder = Path(tempfile.mkdtemp())
        fit = model.sample(
            data_file,
            chains=job.chains,
            iter_sampling=job.draws,
            seed=seed,
            output_dir=folder,
            save_profile=True,
            show_progress=False,
        )
        return lambda: (_draws(fit, job), sum(map(_gradients, folder.glob("*profile*.csv"))))

    return sample


def _draws(fit, job):
    flat = {name: fit.stan_variable(name) for name in job.names}
    return {name: x.reshape(job.chains, job.draws, *x.shape[1:]) for name, x in flat.items()}


def _gradients(profile):
    """Each program has an idle profile block, which costs Stan less than writing its warm-up."""
    with open(profile) as file:
        return sum(int(row["autodiff_calls"]) for row in csv.DictReader(file))
