"""Sample in one of some processes, each with many CPU devices, and save what this process gets."""

import sys
import warnings

import jax
import numpy as np

import pullback as pb
from tests import worked_examples

if __name__ == "__main__":
    path, port, processes, process = sys.argv[1], *map(int, sys.argv[2:])
    jax.config.update("jax_num_cpu_devices", 100 if processes == 1 else 3)
    if processes > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, processes, process, coordinator_bind_address=address, initialization_timeout=60
        )
    from pullback.sampling.backend import devices  # Importing BlackJAX fixes the devices.
    from pullback.sampling.settings import Settings

    warnings.simplefilter("ignore", pb.SamplingWarning)
    devices.core_count = lambda: 2
    model = worked_examples.commensurate()
    fit = pb.extend(model, pb.sample(model, seed=1, chains=5, draws=900, max_time=1e6), draws=100)
    unseeded = pb.sample(model, chains=5, tuning=fit, warmup=0, draws=1)
    np.savez(
        path,
        tau=fit.draws["tau"],
        many=pb.sample_many(model, {"mean_c": [12.4] * 3}, seed=1).draws["tau"],
        unseeded=unseeded.draws["tau"],
        devices=len(devices.devices()),
        default_chains=Settings.resolve(1, None, None, None, "auto", np.float64, None).chains,
    )
