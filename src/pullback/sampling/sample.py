"""The entry point."""

from __future__ import annotations

import warnings
from typing import Literal

import jax
import numpy as np
from jax.typing import DTypeLike

from pullback.base.precision import working_precision
from pullback.model import Model
from pullback.model.starts import Init, find_starts
from pullback.results import Fit, SamplingWarning
from pullback.sampling.chains import Chains
from pullback.sampling.draws import Recording
from pullback.sampling.fisher import initial_metric
from pullback.sampling.kernels import State
from pullback.sampling.progress import progress_bar
from pullback.sampling.settings import Settings
from pullback.sampling.target import Target
from pullback.sampling.warmup import Warmup


def sample(
    model: Model,
    *,
    seed: int | jax.Array | None = None,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    method: Literal["auto", "hmc", "nuts", "metropolis"] = "auto",
    init: Init = None,
    dtype: DTypeLike = np.float64,
    progress: bool | None = None,
) -> Fit:
    """Draw from a model's posterior. The defaults need no tuning.

    Each reason not to trust the result is in ``fit.problems``, and raised as a `SamplingWarning`.

    Args:
        seed: An int or a JAX key. ``fit.seed`` holds the one that was used.
        chains: By default one for each core and at least 4, or 1,024 on a GPU.
        draws: Kept for each chain. By default 1,000, or 200 with many chains on a GPU.
        warmup: Iterations for each chain. By default 290, and more if the posterior is hard.
        method: ``"auto"`` is jittered HMC, turning to NUTS where that does better, and to
            random-walk Metropolis if JAX cannot differentiate the density.
        init: Natural-scale starts for some or all parameters: one dict, or a list with one for
            each chain, or a mode from `find_map`.
        dtype: ``float64`` or ``float32``, whatever JAX's own setting is.
        progress: By default a bar is shown in terminals and notebooks, and not in logs.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a pb.Model, not {model!r}.")
    settings = Settings.resolve(seed, chains, draws, warmup, method, dtype, init)
    with working_precision(settings.dtype), progress_bar(progress) as bar:
        rng = np.random.default_rng([settings.seed, 1])
        target = Target(model, settings)
        state = _start(target, settings, init, rng)
        running = Chains(
            target, settings, state, initial_metric(state.position, state.gradient), bar
        )
        recording = Recording(running, settings.draws)
        tuner = Warmup(running, settings, rng)
        tuner.run()
        for _ in recording.fill(tuner.plan()):
            pass
        fit = Fit(
            draws=recording.draws,
            stats=recording.stats(tuner.plan()),
            parameters=tuple(model.definition.params),
            num_gradients=target.num_gradients,
            seed=settings.seed,
            tuning=tuner.tuning(),
            superchains=settings.superchains,
        )
    for problem in fit.problems:
        warnings.warn(str(problem), SamplingWarning, stacklevel=2)
    return fit


def _start(target: Target, settings: Settings, init: Init, rng: np.random.Generator) -> State:
    found = []

    def is_usable(u: np.ndarray) -> np.ndarray:
        found[:] = [point := target.inspect(u)]
        return np.isfinite(point.log_density) & np.isfinite(point.gradient).all(axis=1)

    count = settings.superchains or settings.chains
    find_starts(target.model, init, count, rng, is_usable)
    starts = (found[0].v, found[0].log_density, found[0].gradient)
    return State(*(np.repeat(x, settings.chains // count, axis=0) for x in starts))
