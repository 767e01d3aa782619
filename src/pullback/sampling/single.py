"""Fitting one model to one data set."""

from __future__ import annotations

import os
import warnings

import numpy as np
from jax.typing import DTypeLike

from pullback.base.arrays import Seed
from pullback.base.precision import working_precision
from pullback.checks import require_right_log_dets
from pullback.model import Model, refresh
from pullback.model.solvers import explaining_failures
from pullback.model.starts import Init
from pullback.results import Fit, SamplingWarning
from pullback.sampling import continuation
from pullback.sampling.checkpointing import open_checkpoint, run_with_checkpoint
from pullback.sampling.memory import require_room
from pullback.sampling.progress import progress_bar
from pullback.sampling.run import Run
from pullback.sampling.settings import Keep, Method, Settings


def sample(
    model: Model,
    *,
    seed: Seed | None = None,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    method: Method = "auto",
    init: Init = None,
    dtype: DTypeLike = np.float64,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    until_ess: float | None = None,
    thin: int = 1,
    keep: Keep = None,
    tuning: Fit | None = None,
) -> Fit:
    """Draw from a model's posterior. The defaults need no tuning.

    Each reason not to trust the result is in ``fit.problems``, and raised as a `SamplingWarning`.
    Ctrl-C returns the draws so far, if there are any, marked as incomplete.

    Args:
        seed: An int or a JAX key. ``fit.seed`` holds the one that was used.
        chains: By default one for each core and at least 4, or 1,024 on a GPU.
        draws: Kept for each chain. By default 1,000, or 200 with many chains on a GPU.
        warmup: Iterations for each chain. By default 200, and more if the posterior is hard.
        method: ``"auto"`` is jittered HMC, turning to NUTS where that does better, and to
            random-walk Metropolis for a small density that JAX cannot differentiate.
        init: Natural-scale starts for some or all parameters: one dict, or a list with one for
            each chain, or a mode from `find_map`.
        dtype: ``float64`` or ``float32``, whatever JAX's own setting is.
        progress: By default a bar is shown in terminals and notebooks, and not in logs.
        checkpoint: A file that is written as the run goes. The same call resumes from it.
        until_ess: Go on past ``draws`` until every kept parameter has this bulk and tail ESS, up
            to 100 times ``draws``.
        thin: Keep one draw in this many. ``draws`` counts those that are kept.
        keep: The parameters and derived quantities to record. By default all.
        tuning: An earlier fit of this model, perhaps to other data. Its tuning replaces warm-up
            if a short trial shows that it suits.
    """
    refresh(model)
    require_right_log_dets(model)
    settings = Settings.resolve(
        seed, chains, draws, warmup, method, dtype, init, thin, keep, until_ess
    )
    with working_precision(settings.dtype), progress_bar(progress) as bar, explaining_failures():
        require_room(model, settings, settings.draws)
        if tuning is not None:
            _require_same_parameters(model, tuning)
        with open_checkpoint(checkpoint) as file:
            if file:
                fit = run_with_checkpoint(
                    file, model, settings, init, tuning, bar, seeded=seed is not None
                )
            else:
                run = Run.start(model, settings, init, bar)
                run.warm_up(tuning, keep_starts=init is not None)
                fit = run.finish_or_interrupt()
    return warn_of_problems(fit)


def warn_of_problems(fit: Fit) -> Fit:
    # Checking a large fit takes seconds, which someone who has pressed Ctrl-C is not made to wait.
    try:
        for problem in fit.model_problems if fit.is_incomplete else fit.problems:
            warnings.warn(str(problem), SamplingWarning, stacklevel=3)
    except SamplingWarning as error:
        error.fit = fit
        raise
    return fit


def _require_same_parameters(model: Model, tuning: Fit) -> None:
    if continuation.state_of(tuning, "tuning")["layout"] != continuation.layout(model):
        raise ValueError(
            "tuning is from a model whose parameters differ from this one's in name, shape, order "
            "or hierarchy. Leave it out."
        )
