"""Fitting one model to one data set."""

import dataclasses
import functools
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
from pullback.results.checkpoint import CheckpointFile
from pullback.sampling import identity, kernels
from pullback.sampling.adaptation.latent import Declarations
from pullback.sampling.backend.memory import fitted_to_memory, require_room
from pullback.sampling.checkpointing import Checkpoint, open_checkpoint
from pullback.sampling.continuation import Continuation, describe_parameters
from pullback.sampling.driver import Driver
from pullback.sampling.monitor import Monitor, monitoring
from pullback.sampling.run import Run
from pullback.sampling.settings import Keep, Settings
from pullback.sampling.starts import find_start, start_from
from pullback.sampling.target import Target
from pullback.sampling.warmup import Warmup, first_chains, run_warmup


def sample(
    model: Model,
    *,
    seed: Seed | None = None,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    method: str = "auto",
    init: Init = None,
    dtype: DTypeLike = np.float64,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    until_ess: float | None = None,
    thin: int = 1,
    keep: Keep = None,
    tuning: Fit | None = None,
    max_time: float | None = None,
) -> Fit:
    """Draw from a model's posterior. The defaults need no tuning.

    Each reason not to trust the result is in ``fit.problems``, and raised as a `SamplingWarning`.
    Ctrl-C returns the draws so far, if there are any, marked as incomplete.

    Args:
        seed: An int or a JAX key. ``fit.seed`` holds the one that was used.
        chains: By default one for each core, from 4 to 32, or 1,024 on a GPU. Fewer if they
            would not fit in memory.
        draws: Kept for each chain. By default 1,000, or 200 with many chains on a GPU.
        warmup: Iterations for each chain. By default 200, and more if the posterior is hard.
        method: ``"hmc"``, ``"nuts"`` or ``"metropolis"``. ``"auto"`` is HMC, or Metropolis for a
            small density that JAX cannot differentiate.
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
        max_time: In seconds from the call. The run then ends as after Ctrl-C, or with a
            `TimeoutError` if it has no draws yet.
    """
    with monitoring(progress, max_time) as monitor:
        refresh(model)
        require_right_log_dets(model)
        settings = Settings.resolve(
            seed, chains, draws, warmup, method, dtype, init, thin, keep, until_ess
        )
        has_default_chains = chains is None and not isinstance(init, list | tuple)
        with working_precision(settings.dtype), explaining_failures():
            if tuning is not None:
                _require_same_parameters(model, tuning)
            with open_checkpoint(checkpoint) as file:
                # What the call leaves open is taken from the file, which may be another machine's.
                if stored := file and file.description and file.description["settings"]:
                    if seed is None:
                        settings = dataclasses.replace(settings, seed=stored["seed"])
                    if has_default_chains:
                        settings = settings.with_chains(stored["chains"], draws)
                    if draws is None:
                        settings = dataclasses.replace(settings, draws=stored["draws"])
                elif has_default_chains:
                    settings = fitted_to_memory(model, settings, draws)
                require_room(model, settings, settings.draws)
                fit = _fit(Target(model, settings), init, tuning, monitor, file)
    return warn_of_problems(fit)


def _fit(
    target: Target, init: Init, tuning: Fit | None, monitor: Monitor, file: CheckpointFile | None
) -> Fit:
    driver = Driver([target], monitor)
    start = fresh = find_start(target, init, driver.layout, driver.compile_ahead)
    earlier = None if tuning is None else Continuation.of(tuning, "tuning")
    if earlier:
        _adopt_method(target, earlier.stage.kernel)
        start = start_from(target, earlier, fresh, keep_starts=init is not None)
    warmup = Warmup(target, init, fresh, driver.layout, earlier)
    state = driver.place([start.coordinates], [first_chains(target, start.point, driver.layout)])
    if file is None:
        state = run_warmup(driver, [warmup], state)
        return Run.after(driver, [warmup], state).finish_or_interrupt()

    checkpoint = Checkpoint(file, driver, identity.describe(target, fresh, tuning))
    run = checkpoint.stored_draws()
    if isinstance(run, Fit):
        return run
    try:
        if run is None:
            state, begin = checkpoint.stored_warmup(warmup) or (state, 0)
            note = functools.partial(checkpoint.note_warmup, warmup)
            run = Run.after(driver, [warmup], run_warmup(driver, [warmup], state, begin, note))
        fit = run.finish_or_interrupt(functools.partial(checkpoint.note_draws, run))
    except KeyboardInterrupt:
        checkpoint.flush_warmup()
        raise
    checkpoint.save(fit)
    return fit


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
    block = Continuation.of(tuning, "tuning").coordinates.block
    is_same = tuning.continuation["layout"] == describe_parameters(model)
    if not is_same or (block and not Declarations.of(model).allows(block)):
        raise ValueError(
            "tuning is from a model whose parameters differ from this one's in name, shape, order "
            "or hierarchy. Leave it out."
        )


def _adopt_method(target: Target, method: str) -> None:
    is_possible = kernels.kernel(method).needs_gradient == target.has_gradient
    if not is_possible or target.settings.method not in ("auto", method):
        raise ValueError(f"tuning is from a run by {method!r}. Pass method={method!r}, or drop it.")
    target.method = method
