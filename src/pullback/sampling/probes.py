"""Causes of a bad run that take the model to find: it is asked about points beyond the draws."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import jax
import numpy as np

from pullback.model import Model
from pullback.results import Fit, Problem
from pullback.results.diagnostics import MIN_DRAWS
from pullback.results.elements import Elements
from pullback.results.problems import ESS_LIMIT
from pullback.sampling.chains import Chains, Plan
from pullback.sampling.target import Target

_POINTS = 400
_MOST_DIRECTIONS = 16
# Root mean square over mean absolute value: 1.25 for a normal, 1.57 for Student's t with 3 df.
_HEAVY_TAIL = 2.0
_RUNAWAY_LOG_DENSITY = 1e15
_IMPROPER = (
    "The posterior looks improper: its density does not fall far beyond the draws of {}, so the "
    "draws mean nothing. Use a proper prior there."
)


def probe(fit: Fit, chains: Chains, plan: Plan) -> list[Problem]:
    """A healthy run costs nothing here."""
    if not {p.kind for p in fit.problems} & {"divergences", "non_finite", "r_hat"}:
        return []
    target = chains.target
    if fit.stats["lp"].min() > _RUNAWAY_LOG_DENSITY:
        # The chains have climbed until rounding stopped them, and left nothing to probe.
        names = target.programs.without_prior or fit.parameters
        furthest = max(names, key=lambda name: np.abs(fit.draws[name]).max(initial=0))
        return list(_problem("improper", [furthest], _IMPROPER))
    with np.errstate(all="ignore"):
        window = chains.window(plan, -(-_POINTS // chains.shape[0]))
        z = window.z.reshape(-1, target.model.dimension)[-_POINTS:]
        # Without hierarchical parameters there is no conditioning, and v is u.
        u = target.inspect(chains.metric.unwhiten(z, z)[0], chains.conditioning).u
        return [*_improper(target, u), *_saturated(target, u)]


def level_tails(chains: Chains) -> np.ndarray:
    """Along which axes the density fails to fall, far from the chains, shaped (..., axis).

    Chains can sit in a well-behaved mode and never find the infinite mass beyond it.
    """
    target, metric = chains.target, chains.metric
    level = np.zeros(metric.scale.shape, bool)
    axes = _axes_without_prior(target)[:_MOST_DIRECTIONS]
    if axes.size:
        excess = np.einsum("...rd,...r->...d", metric.basis[..., axes] ** 2, metric.stretch**2 - 1)
        unit = 100 * np.fmax(metric.scale[..., axes] * np.sqrt(np.abs(1 + excess)), 1)
        rays = unit[..., None] * np.equal(axes[:, None], np.arange(target.model.dimension))
        steps = np.concatenate([distance * rays for distance in (1, 2, 3, -1, -2, -3)], axis=-2)
        points = chains.state.position[..., :1, :] + steps
        with np.errstate(all="ignore"):
            far = target.inspect(points, chains.conditioning, chains.conditioning).log_density
            far = far.reshape(*target.leading, 2, 3, -1)
            is_resolved = np.spacing(np.abs(far).astype(target.dtype)) < 0.1
            holds = (np.diff(far, axis=-2) >= 0).all(axis=-2) & is_resolved.all(axis=-2)
        level[..., axes] = holds.any(axis=-2)
    return level


def unseen_problems(
    fit: Fit, model: Model, level: np.ndarray, tail_weights: np.ndarray
) -> list[Problem]:
    """What R-hat and ESS do not notice, given `level_tails` and the recording's tail weights."""
    if level.any():
        return list(_problem("improper", _owners(model, np.flatnonzero(level)), _IMPROPER))
    if fit.stats["lp"].size < ESS_LIMIT or any(p.kind == "frozen" for p in fit.problems):
        return []
    elements, diagnostics = Elements(fit.draws), fit.diagnostics
    varies = ~np.isnan(diagnostics.r_hat) | ~diagnostics.is_finite
    is_long = fit.stats["lp"].shape[1] >= MIN_DRAWS
    return [
        *_problem(
            "frozen",
            (
                s.name
                for s in model.slots
                if is_long and varies[elements.span(s.name)].sum() < s.stop - s.start
            ),
            "Free elements of {} have one value in every draw. The posterior there is narrower "
            "than floating point can hold: rescale the model, or remove the exact constraint.",
        ),
        *_problem(
            "heavy_tails",
            _owners(model, np.flatnonzero(tail_weights > _HEAVY_TAIL)),
            "The tails of {} are so heavy that a mean or sd may not exist, and that chains explore "
            "them unreliably whatever the ESS says. Use a prior with lighter tails, or sample the "
            "arcsinh: pb.bijector(jnp.sinh, jnp.arcsinh).",
        ),
    ]


def _axes_without_prior(target: Target) -> np.ndarray:
    """Those of small parameters first: a scale or a shape is the usual suspect."""
    slots = [s for s in target.model.slots if s.name in target.programs.without_prior]
    slots.sort(key=lambda slot: slot.stop - slot.start)
    return np.concatenate([np.arange(0), *(np.arange(s.start, s.stop) for s in slots)])


def _owners(model: Model, axes: np.ndarray) -> Iterator[str]:
    return (slot.name for axis in axes for slot in model.slots if slot.start <= axis < slot.stop)


def _problem(kind: str, names: Iterable[str], message: str) -> Iterator[Problem]:
    if names := tuple(dict.fromkeys(names)):
        yield Problem(kind, names, message.format(", ".join(names)))


def _improper(target: Target, u: np.ndarray) -> Iterator[Problem]:
    """Look far along the widest axes, alone and with the other axes following as they did."""
    centre, ranges = u.mean(axis=0), np.ptp(u, axis=0)
    axes = _axes_without_prior(target)
    axes = axes[np.argsort(-ranges[axes])[:_MOST_DIRECTIONS]]
    axes = axes[ranges[axes] > 10]
    if not axes.size:
        return
    centred = u - centre
    alone = np.equal(axes[:, None], np.arange(u.shape[1]))
    together = centred[:, axes].T @ centred / np.sum(centred[:, axes] ** 2, axis=0)[:, None]
    steps = np.stack([alone, -1.0 * alone, together, -together]) * ranges[axes, None]
    far = target.inspect((centre + 8 * steps).reshape(-1, u.shape[1])).log_density
    stays_level = far >= np.quantile(target.inspect(u).log_density, 0.05)
    when_alone, when_together = stays_level.reshape(2, 2, -1).any(axis=1)
    # An axis that is improper by itself makes any other seem so when it follows.
    is_level = when_alone if when_alone.any() else when_together
    yield from _problem("improper", _owners(target.model, axes[is_level]), _IMPROPER)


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
