"""The entry point."""

from __future__ import annotations

import warnings
from typing import Literal

import jax
import numpy as np
from jax.typing import DTypeLike
from tqdm import tqdm

from pullback.base.precision import working_precision
from pullback.model import Model
from pullback.model.starts import Init
from pullback.results import Fit, SamplingWarning
from pullback.results.problems import ESS_LIMIT
from pullback.sampling.chains import Chains
from pullback.sampling.draws import Recording
from pullback.sampling.fisher import initial_metric
from pullback.sampling.probes import heavy_tails, probe
from pullback.sampling.progress import progress_bar
from pullback.sampling.settings import Settings
from pullback.sampling.target import Target
from pullback.sampling.warmup import Warmup

# A run is made again with smaller steps if it diverges at least this often.
_DRAWS_PER_DIVERGENCE = 20_000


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
            random-walk Metropolis for a small density that JAX cannot differentiate.
        init: Natural-scale starts for some or all parameters: one dict, or a list with one for
            each chain, or a mode from `find_map`.
        dtype: ``float64`` or ``float32``, whatever JAX's own setting is.
        progress: By default a bar is shown in terminals and notebooks, and not in logs.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a pb.Model, not {model!r}.")
    settings = Settings.resolve(seed, chains, draws, warmup, method, dtype, init)
    with working_precision(settings.dtype), progress_bar(progress) as bar:
        fit = _run(model, settings, init, bar)
    for problem in fit.problems:
        warnings.warn(str(problem), SamplingWarning, stacklevel=2)
    return fit


def _run(model: Model, settings: Settings, init: Init, bar: tqdm) -> Fit:
    rng = np.random.default_rng([settings.seed, 1])
    target = Target(model, settings)
    state = target.start(init, rng)
    chains = Chains(target, settings, state, initial_metric(state.position, state.gradient), bar)
    recording = Recording(chains, settings.draws)
    warmup = Warmup(chains, settings, rng)
    warmup.run()
    total = settings.chains * settings.draws
    while True:
        for done in recording.fill(warmup.plan()):
            diverged = np.count_nonzero(recording.report.diverging[:, :done])
            if diverged >= total / _DRAWS_PER_DIVERGENCE and warmup.reject_diverged_run():
                break
        else:
            fit = Fit(
                draws=recording.draws,
                stats=recording.stats(warmup.plan()),
                parameters=tuple(model.definition.params),
                num_gradients=target.num_gradients,
                seed=settings.seed,
                tuning=warmup.tuning(),
                superchains=settings.superchains,
            )
            if not warmup.reject_slow_run(_slowness(fit)):
                break
    found = probe(fit, chains, warmup.plan())
    if not found and total >= ESS_LIMIT:
        found = heavy_tails(model, recording.tail_weights())
    fit.model_problems.extend(found)
    return fit


def _slowness(fit: Fit) -> float:
    """Draws per effective draw, for a run whose trouble more transitions could cure."""
    kinds = {problem.kind for problem in fit.problems}
    if not kinds & {"low_ess", "r_hat"} or kinds - {"low_ess", "r_hat", "energy"}:
        return 0.0
    least = np.fmin.reduce(np.fmin(fit.diagnostics.ess_bulk, fit.diagnostics.ess_tail))
    return float(fit.stats["lp"].size / least)
