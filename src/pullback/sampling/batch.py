"""Small data sets, sampled side by side in one program.

A batch gets the planned warm-up, with each member's own tuning. A member that it does not suit is
fitted again alone, with every response that warm-up has, and so holds back no other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import jax
import numpy as np

from pullback import provenance
from pullback.checks import require_right_log_dets
from pullback.model import Model
from pullback.model.starts import Init
from pullback.results import Fit
from pullback.results.diagnostics import Diagnostics, diagnose
from pullback.results.elements import Elements
from pullback.sampling.chains import Chains
from pullback.sampling.improper import level_tails
from pullback.sampling.kernels import State
from pullback.sampling.metric import DENSE_UP_TO
from pullback.sampling.placement import parallelism, platform
from pullback.sampling.probes import may_feel_rounding, unseen_problems
from pullback.sampling.programs import kept_outputs
from pullback.sampling.progress import progress_bar
from pullback.sampling.recording import Recording
from pullback.sampling.responses import TOO_SLOW
from pullback.sampling.run import Run, slowness
from pullback.sampling.settings import Settings
from pullback.sampling.starts import start
from pullback.sampling.target import Target
from pullback.sampling.warmup import Warmup

Member: TypeAlias = tuple[Model, Settings]

_MOST_VALUES = 2**25  # Of draws, in a batch.
_CHAINS_PER_CORE, _CHAINS_PER_ACCELERATOR = 256, 16_384
# On a CPU, a model with more data than this gains nothing from company.
_MOST_DATA_ON_CPU = 2000


class _BatchWarmup(Warmup):
    max_steps = 64  # Everyone waits for the longest trajectory.


def batch_size(model: Model, settings: Settings, count: int) -> int:
    """Data sets to a batch. All batches are padded to it, so that they share one program."""
    on_cpu = platform() == "cpu"
    heavy = on_cpu and sum(leaf.size for leaf in jax.tree.leaves(model)) > _MOST_DATA_ON_CPU
    if heavy or model.dimension > DENSE_UP_TO or settings.method in ("nuts", "metropolis"):
        return 1
    per_draw = 8 + sum(x.size for x in kept_outputs(model, settings.keep).values())
    chains = parallelism() * (_CHAINS_PER_CORE if on_cpu else _CHAINS_PER_ACCELERATOR)
    most = max(1, min(chains, _MOST_VALUES // (per_draw * settings.draws)) // settings.chains)
    return -(-count // -(-count // most))


def run_batch(
    members: Sequence[Member], init: Init, size: int, varying: Sequence[str]
) -> dict[int, Fit]:
    """By position, the fits of the members that the batch suits. The rest need `run_alone`."""
    states: dict[int, State] = {}
    for i, (model, settings) in enumerate(members if size > 1 else ()):
        target = Target(model, settings)
        try:
            require_right_log_dets(model)  # The data may shape a bijector.
            state = start(target, settings, init, np.random.default_rng(settings.seed), alone=False)
        except (ValueError, IndexError):
            continue  # It will fail again alone, and say why.
        if target.has_gradient:
            states[i] = state
    if not states:
        return {}
    order = np.resize(list(states), size).tolist()
    found = _sample_together([members[i] for i in order], [states[i] for i in order], varying)
    return {i: fit for i, fit in zip(states, found, strict=False) if fit is not None}


def run_alone(model: Model, settings: Settings, init: Init) -> Fit | Exception:
    """A fit, or the reason that it could not start. A later error is not the data set's fault."""
    try:
        require_right_log_dets(model)
        run = Run.start(model, settings, init, progress_bar(False))
    except (ValueError, IndexError) as error:
        return error
    run.warm_up()
    return run.finish()


def _sample_together(
    members: Sequence[Member], states: Sequence[State], varying: Sequence[str]
) -> list[Fit | None]:
    model, settings = members[0]
    rng = np.random.default_rng([settings.seed, 1])
    target = Target(model, settings, [each for each, _ in members], varying)
    chains = Chains(
        target, State(*map(np.stack, zip(*states, strict=True))), rng, progress_bar(False)
    )
    warmup = _BatchWarmup(chains, settings, rng)
    warmup.run()
    recording = Recording(chains, settings)
    recording.begin(warmup.kept_plan(), settings.draws)
    for _ in recording.fill():
        pass
    level, spread = level_tails(chains), recording.spread()
    diagnostics = _diagnose_each(recording.draws, settings.superchains)

    def fit_of(i: int) -> Fit | None:
        member, own = members[i]
        fit = recording.fit(warmup.tuning(i), own.seed, i)
        fit.continuation.update(provenance.stamp(member, provenance.Record.of(member)))
        vars(fit)["diagnostics"] = diagnostics[i]
        # Too few draws is the caller's choice, and no reason to try again.
        kinds = {problem.kind for problem in fit.problems} - {"low_ess", "non_finite"}
        unseen = unseen_problems(fit, model, level[i], spread.of(i))
        unseen += recording.derived_problems
        metric = chains.metric
        is_rounded = may_feel_rounding(member, metric.centre[i], metric.scale[i])
        return None if kinds or unseen or is_rounded or slowness(fit) > TOO_SLOW else fit

    return [fit_of(i) for i in range(len(members))]


def _diagnose_each(draws: dict[str, np.ndarray], superchains: int | None) -> list[Diagnostics]:
    """All members' diagnostics in one pass, which is several times faster than one by one."""
    count = len(next(iter(draws.values())))
    every = {f"{i} {name}": x[i] for i in range(count) for name, x in draws.items()}
    columns = np.reshape(
        diagnose(Elements(every), superchains), (len(Diagnostics._fields), count, -1)
    )
    return [Diagnostics.of(columns[:, i]) for i in range(count)]
