"""More draws for a fit."""

from __future__ import annotations

import numpy as np

from pullback import provenance
from pullback.base.arrays import as_count
from pullback.base.precision import working_precision
from pullback.checks import require_right_log_dets
from pullback.model import Model, refresh
from pullback.model.hazards import require_sound
from pullback.results import Fit
from pullback.sampling import continuation
from pullback.sampling.chains import Chains
from pullback.sampling.kernels import State
from pullback.sampling.memory import require_room
from pullback.sampling.progress import progress_bar
from pullback.sampling.run import Run
from pullback.sampling.settings import Settings, as_ess
from pullback.sampling.single import warn_of_problems
from pullback.sampling.target import Target


def extend(
    model: Model,
    fit: Fit,
    *,
    draws: int | None = None,
    until_ess: float | None = None,
    progress: bool | None = None,
) -> Fit:
    """A new fit, with the draws of ``fit`` followed by more from the same chains and tuning.

    Args:
        model: The model, with the data, that made ``fit``. Another is refused.
        fit: From `sample`, also if it was interrupted, or saved and loaded.
        draws: To add to each chain. By default, what an interrupted run still lacked; else none
            if ``until_ess`` is given; else as many again.
        until_ess: Then go on until every parameter has this ESS, as in `sample`.
        progress: As in `sample`.
    """
    refresh(model)
    require_right_log_dets(model)
    stored = continuation.state_of(fit, "fit")
    chains, done = fit.stats["lp"].shape
    if draws is not None:
        total = done + as_count(draws, "draws")
    elif until_ess is not None or fit.is_incomplete:
        total = int(stored["planned"])
    else:
        total = 2 * done
    settings = Settings(
        seed=fit.seed,
        chains=chains,
        draws=total,
        warmup=None,
        method=fit.tuning.method,
        dtype=fit.stats["lp"].dtype,
        superchains=fit.superchains,
        thin=int(stored["spacing"]),
        keep=tuple(fit.draws),
        until_ess=as_ess(until_ess),
    )
    with working_precision(settings.dtype), progress_bar(progress) as bar:
        outputs = model.identity.outputs
        if stored["layout"] != continuation.layout(model) or not set(fit.draws) <= set(outputs):
            raise _other_model("its parameters or derived quantities differ")
        if stored["data"] != provenance.data_digest(model):
            raise _other_model("its data differ")
        require_sound(model)
        require_room(model, settings, total + done)
        rng, state = np.random.default_rng(fit.seed), State(*(stored[k] for k in State._fields))
        run = Run(Chains(Target(model, settings), state, rng, bar), settings, rng)
        run.may_discard = False
        continuation.restore(run.warmup, run.recording, fit, total)
        if difference := continuation.difference(run.chains, fit):
            raise _other_model(difference)
        run.recording.put(0, fit)
        extended = run.finish_or_interrupt()
    return warn_of_problems(extended)


def _other_model(difference: str) -> ValueError:
    return ValueError(
        f"model is not the one that made this fit: {difference}. To start a new run from this "
        "one's tuning, use pb.sample(model, tuning=fit)."
    )
