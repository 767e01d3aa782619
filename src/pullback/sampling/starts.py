"""Where the scouts begin: many more points than there are chains, placed by the declared priors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers
from pullback.distributions.locations import mode_and_width
from pullback.model import Model
from pullback.model.definition import Declaration, bijector_of
from pullback.model.starts import Init, find_starts, names_given
from pullback.sampling.backend.layout import Layout
from pullback.sampling.continuation import Continuation
from pullback.sampling.kernels import Point
from pullback.sampling.settings import MIN_CHAINS, STARTS
from pullback.sampling.target import Target
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.affine import diagonal
from pullback.sampling.transports.centring import PartialCentring
from pullback.sampling.transports.quantiles import has_quantiles

# A start moves towards its centre, by this factor, for as long as that gains more than this much
# log density. So a coefficient of an unscaled covariate finds its own size.
_SHRINKAGE, _HOPELESS, _MAX_SHRINKS = 4, 1e4, 16


class Proposals(NamedTuple):
    """The randomness of some starts, one to a row."""

    offset: Numbers  # From the centre, in widths.
    choice: Numbers  # Of a mixture's component.
    uses_prior: Numbers  # If not, a parameter with no parents has centre 0 and width 1.
    boldness: Numbers  # A wide prior's width is taken to this power, from 0 to 1.


class Start(NamedTuple):
    coordinates: Coordinates
    point: Point  # For each chain, and any scouts.


def starts_are_given(model: Model, init: Init) -> bool:
    """Whether the user has placed each chain. It then has no scouts."""
    return isinstance(init, Sequence) or set(names_given(init)) >= set(model.definition.params)


def find_start(
    target: Target, init: Init, layout: Layout, on_checked: Callable[[], None] = lambda: None
) -> Start:
    """A first metric, and the points in it. Among many chains, consecutive ones share a point.

    ``on_checked`` is called once the input has passed the checks that need no compiling.
    """
    model, rng = target.model, np.random.default_rng([target.settings.seed, 0])
    is_given = starts_are_given(model, init)
    count = min(layout.chains, STARTS) * layout.scouts
    if is_given:
        count = layout.chains if isinstance(init, list | tuple) else 1
    known: dict[bytes, Point] = {}

    def evaluate(u: np.ndarray) -> Point:
        if u.tobytes() not in known:
            known.clear()
            known[u.tobytes()] = target.evaluate(target.identity, u, are_u=True).point
        return known[u.tobytes()]

    def propose(fill: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        on_checked()
        return None if is_given else _from_priors(target, count, rng, fill, evaluate)

    needed = count if is_given else min(count, layout.chains, MIN_CHAINS)
    with np.errstate(all="ignore"):
        u = find_starts(model, init, count, rng, lambda u: _is_finite(evaluate(u)), propose, needed)
        found = evaluate(u)
    # A small gradient says nothing of the scale: it may be at a mode.
    scale = np.maximum(np.median(np.abs(found.gradient), axis=0), 1) ** -0.5
    # About a mean, one start that is very far out would cost all the others their digits.
    metric = diagonal(np.median(found.position, axis=0), scale, target.dtype)
    z = (found.position - metric.centre) / metric.scale
    whitened = Point(z, found.log_density + metric.log_det, found.gradient * metric.scale)
    rows = np.arange(layout.chains)[:, None] * min(len(u), layout.chains) // layout.chains
    rows = (rows + (not is_given) * np.arange(layout.scouts) * layout.chains) % len(u)
    point = jax.tree.map(lambda x: x[rows].astype(target.dtype), whitened)
    return Start(target.identity._replace(metric=metric), point)


def start_from(target: Target, earlier: Continuation, fresh: Start, *, keep_starts: bool) -> Start:
    """The coordinates of a fit to other data, and its last draws if they are usable."""
    settings, (chains, scouts) = target.settings, fresh.point.log_density.shape
    coordinates = jax.tree.map(
        lambda x: x.astype(target.dtype) if x.dtype.kind == "f" else x, earlier.coordinates
    )
    # It is put on trial, and tuned afresh if that fails.
    if settings.warmup is None and isinstance(coordinates.centring, PartialCentring):
        coordinates = coordinates._replace(centring=coordinates.centring.with_quantiles())
    count, last = settings.superchains or chains, earlier.point.position
    point = target.evaluate(coordinates, last[np.arange(count) * len(last) // count]).point
    if keep_starts or not _is_finite(point).all():
        u = target.evaluate(fresh.coordinates, fresh.point.position[:: chains // count, 0]).u
        point = target.evaluate(coordinates, u, are_u=True).point
    rows = np.arange(count).repeat(chains // count)[:, None].repeat(scouts, axis=1)
    return Start(coordinates, jax.tree.map(lambda x: x[rows].astype(target.dtype), point))


def _is_finite(point: Point) -> np.ndarray:
    return np.isfinite(point.log_density) & np.isfinite(point.gradient).all(axis=1)


def _from_priors(
    target: Target,
    count: int,
    rng: np.random.Generator,
    fill: Callable[[np.ndarray], np.ndarray],
    evaluate: Callable[[np.ndarray], Point],
) -> np.ndarray:
    """Half lie near the priors' modes, a quarter across their widths, and a quarter ignore them."""
    shape, place = (2 * STARTS, target.model.dimension), np.arange(2 * STARTS)[:, None] / count
    # Far out, a solver can take hours.
    boldness = np.clip(4 * place - 2, 0, 1) * target.programs.has_bounded_cost
    proposals = Proposals(
        rng.uniform(-2, 2, shape), rng.uniform(size=shape), place < 0.75, boldness
    )

    def at(shrinks: int) -> tuple[np.ndarray, np.ndarray]:
        shrunk = proposals._replace(offset=proposals.offset / _SHRINKAGE**shrinks)
        u = target.call(locate, jax.tree.map(lambda x: x.astype(target.dtype), shrunk))
        point = evaluate(u := fill(u[:count].astype(float)))
        return u, np.where(_is_finite(point), point.log_density, -np.inf)

    (u, level), is_open = at(0), np.ones(count, bool)
    if np.ptp(level) < _HOPELESS:
        return u
    for shrinks in range(1, _MAX_SHRINKS + 1):
        inner, inner_level = at(shrinks)
        is_open &= ~(inner_level - level < _HOPELESS)
        if not is_open.any():
            break
        u, level = np.where(is_open[:, None], inner, u), np.where(is_open, inner_level, level)
    return u


def locate(model: Model, proposals: Proposals) -> Array:
    """The ``u`` of each start. A child is placed given its parents."""

    def one(proposal: Proposals) -> Array:
        offsets, choices, parts = model.split(proposal.offset), model.split(proposal.choice), {}

        def visit(name: str, prior: Declaration) -> Array:
            bijector, offset = bijector_of(prior), offsets[name]
            parts[name] = offset * bijector.start_scale
            if found := mode_and_width(prior, choices[name]):
                mode, width = found
                u = mode + offset * jnp.where(width > 1, width ** proposal.boldness[0], width)
                # Between a mixture's components, the sampler's coordinates are too steep to start.
                is_needed = bool(model.definition.parents(name)) or has_quantiles(prior)
                is_used = (proposal.uses_prior[0] > 0) | is_needed
                parts[name] = jnp.where(is_used & jnp.isfinite(u), u, offset)
            return bijector.forward(parts[name])

        model.definition.walk(model.data, visit)
        return model.join(parts)

    return jax.lax.map(one, proposals)
