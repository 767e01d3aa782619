"""Fitting small data sets side by side, in one program. Each has its own warm-up and tuning."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence

import jax

from pullback.base.threads import in_parallel
from pullback.checks import require_right_log_dets
from pullback.model import Model
from pullback.model.starts import Init
from pullback.results import Fit
from pullback.sampling import kernels
from pullback.sampling.backend import devices
from pullback.sampling.backend.layout import Layout
from pullback.sampling.backend.memory import chains_per_device
from pullback.sampling.driver import Driver
from pullback.sampling.monitor import Monitor
from pullback.sampling.run import Run
from pullback.sampling.settings import Settings, kept_outputs
from pullback.sampling.starts import find_start
from pullback.sampling.target import Target
from pullback.sampling.transports.affine import DENSE_UP_TO
from pullback.sampling.warmup import Warmup, first_chains, run_warmup

_MAX_VALUES = 2**24  # Of draws, in a batch.
_CHAINS_PER_CORE, _CHAINS_PER_ACCELERATOR = 128, 16_384
# On a CPU, a model with more data than this gains nothing from company.
_MAX_DATA_ON_CPU = 2000


class Batches:
    """On one CPU each core has a batch of its own. Otherwise one batch spans the devices."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        init: Init,
        count: int,
        varying: Sequence[str],
        deadline: float,
    ) -> None:
        self._init, self._varying, self._monitor = init, varying, Monitor(False, deadline)
        # All batches are padded to one size, so that they share one program. 0 for one at a time.
        self.size, self.together = 0, 1
        if each := _batch_size(model, settings, count):
            self.size, self.together = each * len(devices.devices()), each * devices.parallelism()
        self._layout = Layout.of(model, settings, self.size)
        self._starting = threading.Lock()  # So that each program is compiled once.

    def fit(
        self, targets: Mapping[int, Target], keep: Callable[[dict[int, Fit | Exception]], None]
    ) -> None:
        """``keep`` gets each batch's fits as it ends, or the reason why one could not start."""
        indices, size = list(targets), max(1, self.size)

        def run(first: int) -> None:
            warmups = {}
            for i in indices[first : first + size]:
                try:
                    warmups[i] = self._started(targets[i])
                except (ValueError, IndexError) as error:
                    keep({i: error})
            if warmups:
                keep(dict(zip(warmups, self._fit_batch(list(warmups.values())), strict=True)))

        try:
            in_parallel(run, range(0, len(indices), size))
        except BaseException:
            self._monitor.deadline = -math.inf  # Stops the other threads.
            raise

    def _started(self, target: Target) -> Warmup:
        with self._starting:
            require_right_log_dets(target.model)  # The data may shape a bijector.
            start = find_start(target, self._init, self._layout)
            return Warmup(target, self._init, start, self._layout, None)

    def _fit_batch(self, warmups: Sequence[Warmup]) -> list[Fit]:
        driver = Driver([each.target for each in warmups], self._monitor, self.size, self._varying)
        with self._starting:
            driver.compile_ahead()
        chains = [first_chains(each.target, each.start.point, self._layout) for each in warmups]
        state = driver.place([each.start.coordinates for each in warmups], chains)
        return Run.after(driver, warmups, run_warmup(driver, warmups, state)).finish()


def _batch_size(model: Model, settings: Settings, count: int) -> int:
    """For each core or device."""
    on_cpu = devices.on_cpu()
    is_heavy = on_cpu and sum(leaf.size for leaf in jax.tree.leaves(model)) > _MAX_DATA_ON_CPU
    # A batch runs one kernel at a time, and warm-up begins with HMC whatever the method is.
    is_mixed = (
        settings.method not in ("auto", "hmc") and kernels.kernel(settings.method).needs_gradient
    )
    if is_heavy or is_mixed or model.dimension > DENSE_UP_TO or count == 1:
        return 0
    per_draw = 8 + sum(x.size for x in kept_outputs(model, settings.keep).values())
    chains = min(
        _CHAINS_PER_CORE if on_cpu else _CHAINS_PER_ACCELERATOR,
        _MAX_VALUES // (per_draw * settings.draws),
        chains_per_device(model),
    )
    chains = devices.agreed(int(chains))
    rounds = -(-count // (devices.parallelism() * max(1, chains // settings.chains)))
    return -(-count // (devices.parallelism() * rounds))
