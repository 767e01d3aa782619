"""Sample on four CPU devices, and save what this process gets.

Two processes stand for two hosts. One takes its devices for accelerators.
"""

import sys
import warnings

import jax
import numpy as np
import pytest

import pullback as pb
from tests import worked_examples


def main(path, port, processes, process):
    jax.config.update("jax_num_cpu_devices", 100 if processes == 1 else 3)
    if processes > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, processes, process, coordinator_bind_address=address, initialization_timeout=60
        )
    # Importing BlackJAX fixes the devices.
    from pullback.sampling.backend import devices
    from pullback.sampling.driver import Driver
    from pullback.sampling.settings import Settings
    from tests.sampling.controls import press_ctrl_c

    warnings.simplefilter("ignore", pb.SamplingWarning)
    devices.core_count = lambda: 2
    default = Settings.resolve(1, None, None, None, "auto", np.float64, None)
    defaults = len(devices.devices()), default.chains

    model, options = worked_examples.commensurate(), {"seed": 1, "chains": 35, "draws": 200}
    if processes == 1:
        devices.devices, devices.on_cpu = lambda: tuple(jax.devices()[:4]), lambda: False
        checkpoint = f"{path}.checkpoint"
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            press_ctrl_c(patch, Driver, "adapt", 4)
            pb.sample(model, checkpoint=checkpoint, **options)
        fit = pb.sample(model, checkpoint=checkpoint, **options)
    else:
        with pytest.raises(ValueError, match="one host only"):
            pb.sample(model, checkpoint=f"{path}.checkpoint")
        fit = pb.extend(model, pb.sample(model, **options | {"draws": 150}), draws=50, max_time=1e6)
    np.savez(
        path,
        defaults=defaults,
        resumed=fit.draws["tau"],
        tau=pb.sample(model, **options).draws["tau"],
        many=pb.sample_many(model, {"mean_c": [12.4] * 5}, seed=1).draws["tau"],
        unseeded=pb.sample(model, chains=35, tuning=fit, warmup=0, draws=1).draws["tau"],
    )


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
