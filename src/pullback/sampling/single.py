"""Fitting one model to one data set."""

from __future__ import annotations

import warnings

import jax
import numpy as np
from jax.typing import DTypeLike

from pullback.base.precision import working_precision
from pullback.model import Model
from pullback.model.starts import Init
from pullback.results import Fit, SamplingWarning
from pullback.sampling.progress import progress_bar
from pullback.sampling.run import require_sampleable, run
from pullback.sampling.settings import Method, Settings


def sample(
    model: Model,
    *,
    seed: int | jax.Array | None = None,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    method: Method = "auto",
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
        warmup: Iterations for each chain. By default 200, and more if the posterior is hard.
        method: ``"auto"`` is jittered HMC, turning to NUTS where that does better, and to
            random-walk Metropolis for a small density that JAX cannot differentiate.
        init: Natural-scale starts for some or all parameters: one dict, or a list with one for
            each chain, or a mode from `find_map`.
        dtype: ``float64`` or ``float32``, whatever JAX's own setting is.
        progress: By default a bar is shown in terminals and notebooks, and not in logs.
    """
    require_sampleable(model)
    settings = Settings.resolve(seed, chains, draws, warmup, method, dtype, init)
    with working_precision(settings.dtype), progress_bar(progress) as bar:
        fit = run(model, settings, init, bar)
    for problem in fit.problems:
        warnings.warn(str(problem), SamplingWarning, stacklevel=2)
    return fit
