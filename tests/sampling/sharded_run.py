"""Sample on two CPU devices in each of some processes, and save what this process gets."""

import sys

import jax
import numpy as np

import pullback as pb
from tests import worked_examples

if __name__ == "__main__":
    path, port, processes, process = sys.argv[1], *map(int, sys.argv[2:])
    jax.config.update("jax_num_cpu_devices", 2)
    if processes > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, processes, process, coordinator_bind_address=address, initialization_timeout=60
        )
    from pullback.sampling import placement  # Importing BlackJAX fixes the devices.

    model = worked_examples.event_rate()
    fit = pb.sample(model, seed=1, chains=5)
    fits = pb.sample_many(worked_examples.commensurate(), {"mean_c": [12.4] * 3}, seed=1)
    np.savez(
        path,
        rate=fit.draws["rate"],
        tau=fits.draws["tau"],
        unseeded=pb.sample(model, chains=5).seed,
        devices=placement.Placement(5).mesh.size,
    )
