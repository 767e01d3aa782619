"""One data set, from its starts to a checked fit."""

from __future__ import annotations

import numpy as np
from tqdm import tqdm

from pullback.checks import require_right_log_dets
from pullback.model import Model
from pullback.model.starts import Init
from pullback.results import Fit
from pullback.sampling.chains import Chains
from pullback.sampling.draws import Recording
from pullback.sampling.probes import level_tails, probe, unseen_problems
from pullback.sampling.responses import ResponsiveWarmup
from pullback.sampling.settings import Settings
from pullback.sampling.starts import start
from pullback.sampling.target import Target


def require_sampleable(model: object) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a pb.Model, not {model!r}.")
    require_right_log_dets(model)


def run(model: Model, settings: Settings, init: Init, bar: tqdm) -> Fit:
    rng = np.random.default_rng(settings.seed)
    target = Target(model, settings)
    chains = Chains(target, start(target, settings, init, rng), rng, bar)
    recording = Recording(chains, settings.draws)
    warmup = ResponsiveWarmup(chains, settings, rng)
    warmup.run()
    while True:
        for done in recording.fill(warmup.plan()):
            if warmup.reject_unsafe_run(recording.report, done):
                break
        else:
            fit = Fit(
                draws=recording.draws,
                stats=recording.stats(warmup.plan()),
                parameters=tuple(model.definition.params),
                num_gradients=int(target.num_gradients),
                seed=settings.seed,
                tuning=warmup.tuning(),
                superchains=settings.superchains,
            )
            if not warmup.reject_slow_run(slowness(fit)):
                break
    found = probe(fit, chains, warmup.plan()) or unseen_problems(
        fit, model, level_tails(chains), recording.tail_weights()
    )
    fit.model_problems.extend(found)
    return fit


def slowness(fit: Fit) -> float:
    """Draws per effective draw, for a run whose trouble more transitions could cure. Else 0."""
    kinds = {problem.kind for problem in fit.problems}
    if not kinds & {"low_ess", "r_hat"} or kinds - {"low_ess", "r_hat", "energy"}:
        return 0.0
    return fit.stats["lp"].size / fit.diagnostics.least_ess
