"""More draws for a fit."""

from pullback import provenance
from pullback.base.arrays import as_count
from pullback.base.precision import working_precision
from pullback.checks import require_right_log_dets
from pullback.model import Model, refresh
from pullback.model.hazards import require_sound
from pullback.results import Fit
from pullback.sampling.backend.memory import require_room
from pullback.sampling.continuation import Continuation, describe_parameters
from pullback.sampling.driver import Driver
from pullback.sampling.identity import model_difference
from pullback.sampling.monitor import monitoring
from pullback.sampling.run import Run
from pullback.sampling.settings import Settings, as_positive
from pullback.sampling.single import warn_of_problems
from pullback.sampling.target import Target


def extend(
    model: Model,
    fit: Fit,
    *,
    draws: int | None = None,
    until_ess: float | None = None,
    progress: bool | None = None,
    max_time: float | None = None,
) -> Fit:
    """A new fit, with the draws of ``fit`` followed by more from the same chains and tuning.

    Args:
        model: The model, with the data, that made ``fit``. Another is refused.
        fit: From `sample`, also if it was interrupted, or saved and loaded.
        draws: To add to each chain. By default, what an interrupted run still lacked; else none
            if ``until_ess`` is given; else as many again.
        until_ess: Then go on until every parameter has this ESS, as in `sample`.
        progress: As in `sample`.
        max_time: As in `sample`.
    """
    with monitoring(progress, max_time) as monitor:
        refresh(model)
        require_right_log_dets(model)
        stored = Continuation.of(fit, "fit")
        chains, done = fit.stats["lp"].shape
        if done != stored.done:
            raise ValueError(f"fit has {done} draws a chain, but its run made {stored.done}.")
        if draws is not None:
            total = done + as_count(draws, "draws")
        else:
            total = stored.stage.draws if until_ess is not None or fit.is_incomplete else 2 * done
        settings = Settings(
            seed=fit.seed,
            chains=chains,
            draws=total,
            warmup=None,
            method=stored.stage.kernel,
            dtype=fit.stats["lp"].dtype,
            superchains=fit.superchains,
            thin=stored.spacing,
            keep=tuple(fit.draws),
            until_ess=as_positive(until_ess, "until_ess", 2000),
        )
        with working_precision(settings.dtype):
            is_same = fit.continuation["layout"] == describe_parameters(model)
            if not (is_same and set(fit.draws) <= set(model.identity.outputs)):
                raise _other_model("its parameters or derived quantities differ")
            if fit.continuation["data"] != provenance.data_digest(model):
                raise _other_model("its data differ")
            require_sound(model)
            require_room(model, settings, total + done)
            driver = Driver([Target(model, settings)], monitor)
            if difference := model_difference(driver, fit, stored):
                raise _other_model(difference)
            stored = stored._replace(stage=stored.stage._replace(draws=total))
            extended = Run.resume(driver, fit, stored, [(0, fit)]).finish_or_interrupt()
    return warn_of_problems(extended)


def _other_model(difference: str) -> ValueError:
    return ValueError(
        f"model is not the one that made this fit: {difference}. To start a new run from this "
        "one's tuning, use pb.sample(model, tuning=fit)."
    )
