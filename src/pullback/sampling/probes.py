"""Causes of a bad run that take the model to find: it is asked about points beyond the draws."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import jax
import numpy as np

from pullback.model import Model, rounding
from pullback.results import Fit, Problem
from pullback.results.diagnostics import ESS_LIMIT, MIN_DRAWS
from pullback.results.elements import Elements
from pullback.results.problems import LONG_ENOUGH, RHAT_CEILING
from pullback.sampling import improper
from pullback.sampling.chains import Chains, Plan
from pullback.sampling.recording import Spread
from pullback.sampling.target import Target

_POINTS, _ROUNDING_POINTS = 400, 64
_FAR_ABOVE_ROUNDING, _NOTICEABLE_SHIFT = 100, 0.1  # In rounding steps, and in posterior sds.
# Root mean square over mean absolute value: 1.25 for a normal, 1.57 for Student's t with 3 df.
_HEAVY_TAIL = 2.0
_IMPROPER = (
    "The posterior looks improper: its density does not fall far beyond the draws of {}, so the "
    "draws mean nothing. Use a proper prior there."
)


def probe(fit: Fit, chains: Chains, plan: Plan) -> list[Problem]:
    """A healthy run costs nothing here."""
    if not {p.kind for p in fit.problems} & {"divergences", "non_finite", "r_hat"}:
        return []
    target = chains.target
    if (axes := improper.runaway_axes(chains)).size:
        return list(_problem("improper", _owners(target.model, axes), _IMPROPER))
    with np.errstate(all="ignore"):
        u = _further_draws(chains, plan, _POINTS)
        level = _owners(target.model, improper.level_beyond_draws(target, u))
        return [*_problem("improper", level, _IMPROPER), *_saturated(target, u)]


def may_feel_rounding(model: Model, centre: np.ndarray, scale: np.ndarray) -> bool:
    """Whether the metric is fine enough, beside any float32 input, to be worth the test."""
    relative, absolute = rounding.relative_and_absolute_step(model)
    return bool((scale < _FAR_ABOVE_ROUNDING * np.maximum(relative * abs(centre), absolute)).any())


def rounded_inputs(chains: Chains, plan: Plan) -> list[Problem]:
    model, metric = chains.target.model, chains.metric
    if chains.target.dtype != np.float64 or not may_feel_rounding(
        model, metric.centre, metric.scale
    ):
        return []
    with np.errstate(all="ignore"):
        shifts = rounding.shifts(model, _further_draws(chains, plan, _ROUNDING_POINTS))
    message = (
        "{} arrived in float32 or less, and rounding to that can move this posterior by about "
        "{:.2g} of its sds. Keep the values in float64 from their source (np.array, since "
        "jnp.array rounds to float32). If they are exact, pass np.asarray(values, np.float64)."
    )
    return [
        Problem("precision", (), message.format(label, shift))
        for label, shift in shifts.items()
        if shift > _NOTICEABLE_SHIFT
    ]


def _further_draws(chains: Chains, plan: Plan, count: int) -> np.ndarray:
    window = chains.window(plan, -(-count // chains.shape[0]))
    z = window.z.reshape(-1, chains.target.model.dimension)[-count:]
    # Without hierarchical parameters there is no conditioning, and v is u.
    return chains.target.inspect(chains.metric.unwhiten(z, z)[0], chains.conditioning).u


def unseen_problems(fit: Fit, model: Model, level: np.ndarray, spread: Spread) -> list[Problem]:
    """What the R-hat and ESS of the kept names do not notice, given `level_tails`."""
    if level.any():
        return list(_problem("improper", _owners(model, np.flatnonzero(level)), _IMPROPER))
    if fit.stats["lp"].size < ESS_LIMIT or any(p.kind == "frozen" for p in fit.problems):
        return []
    elements, diagnostics = Elements(fit.draws), fit.screening
    varies = ~np.isnan(diagnostics.r_hat) | ~diagnostics.is_finite
    is_long = fit.stats["lp"].shape[1] >= MIN_DRAWS
    return [
        *_problem(
            "frozen",
            (
                s.name
                for s in model.slots
                if is_long
                and s.name in fit.draws
                and varies[elements.span(s.name)].sum() < s.stop - s.start
            ),
            "Free elements of {} have one value in every draw. The posterior there is narrower "
            "than floating point can hold: rescale the model, or remove the exact constraint.",
        ),
        *_problem(
            "r_hat",
            (
                name
                for name in _owners(model, np.flatnonzero(spread.r_hat > RHAT_CEILING))
                if name not in fit.draws and fit.stats["lp"].shape[1] >= LONG_ENOUGH
            ),
            "The chains disagree about {}, whose draws were not kept. Keep them to see how.",
        ),
        *_problem(
            "heavy_tails",
            _owners(model, np.flatnonzero(spread.tail_weight > _HEAVY_TAIL)),
            "The tails of {} are so heavy that a mean or sd may not exist, and that chains explore "
            "them unreliably whatever the ESS says. Use a prior with lighter tails, or sample the "
            "arcsinh: pb.bijector(jnp.sinh, jnp.arcsinh).",
        ),
    ]


def _owners(model: Model, axes: np.ndarray) -> Iterator[str]:
    return (slot.name for axis in axes for slot in model.slots if slot.start <= axis < slot.stop)


def _problem(kind: str, names: Iterable[str], message: str) -> Iterator[Problem]:
    if names := tuple(dict.fromkeys(names)):
        yield Problem(kind, names, message.format(", ".join(names)))


def _saturated(target: Target, u: np.ndarray) -> Iterator[Problem]:
    """Find values that stop changing just beyond the draws, and spoil the density when they do."""
    centre = u.mean(axis=0)
    beyond = centre + 3 * (u - centre)
    is_broken = ~np.isfinite(target.inspect(beyond).log_density)
    if not is_broken.any():
        return
    constrain = jax.vmap(target.model.constrain)
    here, further = (constrain(x.astype(target.dtype)) for x in (beyond, 1.05 * beyond))

    def is_cause(name: str) -> bool:
        x, moved = (np.asarray(each[name]).reshape(len(u), -1) for each in (here, further))
        stuck = (x == moved) & (x != x[0]).any(axis=0)
        # A bound at which the density is sometimes finite is not what breaks it.
        return any(
            not (x[~is_broken, i] == value).any()
            for i in np.flatnonzero(stuck[is_broken].any(axis=0))
            for value in np.unique(x[is_broken & stuck[:, i], i])
        )

    yield from _problem(
        "saturation",
        filter(is_cause, target.model.definition.params),
        "The posterior reaches values at which {} rounds onto a bound or overflows. The density "
        "cannot be computed there, so that mass is missing. Declare the prior in params, where it "
        "is evaluated before rounding, or write the model on the log or logit scale.",
    )
