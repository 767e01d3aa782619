"""The search for a latent block: which elements, with what pattern, and at what cost."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.batches import map_rows
from pullback.model import Model
from pullback.sampling.backend.devices import on_cpu
from pullback.sampling.transports.affine import DENSE_UP_TO
from pullback.sampling.transports.conditional import Role, priors_given, role_of, undeclared
from pullback.sampling.transports.latent import LatentBlock
from pullback.sparse.factorisations import Dense, Elimination
from pullback.sparse.patterns import graph_of, recover

_PROBES = 15
_MAX_HYPERPARAMETERS, _MAX_FALSE_LEADS = 32, 3
_LINEAR = 0.02  # A nonlinear share that is too small to matter.


class Declarations(NamedTuple):
    roles: np.ndarray  # Of each element.
    is_alone: np.ndarray  # Whether it is a parameter by itself.
    pattern: np.ndarray  # The rows and columns of the fields' precision.

    @classmethod
    def of(cls, model: Model) -> Declarations:
        roles: list[Role] = []
        patterns = [np.zeros((2, 0), int)]

        def trace(model: Model) -> None:
            priors = priors_given(model, {s.name: jnp.zeros(s.shape) for s in model.slots})
            for slot in model.slots:
                roles.append(role_of(model, slot.name, priors[slot.name]))
                if roles[-1] == "field":
                    patterns.append(slot.start + np.array(priors[slot.name].precision()[:2]))

        jax.eval_shape(trace, model)
        sizes = np.array([slot.stop - slot.start for slot in model.slots])
        return cls(np.repeat(roles, sizes), np.repeat(sizes == 1, sizes), np.hstack(patterns))


def hessian_products(model: Model, u: Array, rows: Array, count: Array, *, lanes: int) -> Array:
    """Of the `undeclared` terms, with the first few rows."""
    values = model.evaluate(u).values
    priors = priors_given(model, values)
    names = [name for name, prior in priors.items() if role_of(model, name, prior) != "held"]

    def density(u: Array) -> Array:
        return undeclared(model, values, {name: model.split(u)[name] for name in names})

    return map_rows(jax.linearize(jax.grad(density), u)[1], rows, count, lanes)


def find_block(
    declared: Declarations,
    is_hyperparameter: np.ndarray,
    times_hessian: Callable[[np.ndarray], np.ndarray],
    precision: float,
    max_work: float,
) -> LatentBlock | None:
    """None if it would add nothing to partial centring, or cost too much."""
    is_latent = (declared.roles != "held") & ~is_hyperparameter
    elements, size = np.flatnonzero(is_latent), int(is_latent.sum())
    is_constant = not is_hyperparameter.any() and (declared.roles[elements] == "undeclared").all()
    if not size or (is_constant and size <= DENSE_UP_TO):  # The metric does as much.
        return None

    def times(vectors: np.ndarray) -> np.ndarray:
        directions = np.zeros((len(vectors), len(is_latent)))
        directions[:, elements] = vectors
        return times_hessian(directions)[:, elements]

    if (hessian := recover(times, size, precision)) is None:
        return None
    pattern = np.array(hessian.nonzero(), int)
    pattern = pattern[:, pattern[0] >= pattern[1]]
    pattern = pattern[:, np.lexsort(pattern)]
    graph = graph_of(size, *np.hstack([pattern, np.searchsorted(elements, declared.pattern)]))
    if graph.nnz == size and not is_hyperparameter.any():
        return None
    dense = Dense(size).work
    elimination = Elimination.of(graph, not on_cpu(), min(dense, max_work))
    return LatentBlock(elements, pattern, elimination) if elimination or dense < max_work else None


def hyperparameters(
    declared: Declarations,
    gradients: Callable[[np.ndarray], np.ndarray],
    v: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    """For each element that sets the curvature of others, how tightly they confine it. Else 0.

    Confinement is the ratio of its variance to its variance given them.

    That gradient is a quadratic form in them. So it changes alike when they move from their mean
    to a draw, and when they move as far the opposite way. ``scale`` is the metric's.
    """
    centre, spread = v.mean(axis=0), v.std(axis=0)
    moves, steepness = v[np.arange(_PROBES) * len(v) // _PROBES] - centre, spread / scale**2

    def even_changes(is_still: np.ndarray) -> np.ndarray:
        found = gradients(centre + np.vstack([0 * centre, moves, -moves]) * ~is_still)
        return (found[1:].reshape(2, _PROBES, -1).mean(axis=0) - found[0]) / steepness

    def is_definite(changes: np.ndarray) -> np.ndarray:
        return np.abs(np.sign(changes).sum(axis=0)) >= _PROBES - 2

    is_still, is_open = declared.roles == "held", declared.roles == "undeclared"
    found, false_leads = np.zeros(len(centre)), 0
    changes = even_changes(is_still) if is_open.any() else moves
    while np.count_nonzero(found) < _MAX_HYPERPARAMETERS:
        may_lead = declared.is_alone | (is_definite(changes) & (false_leads < _MAX_FALSE_LEADS))
        if not (is_suspect := is_open & may_lead & (changes.var(axis=0) > _LINEAR)).any():
            break
        effect = np.abs(np.median(changes, axis=0)) * steepness * spread  # On the log density.
        element = np.where(is_suspect, effect, -1).argmax()
        # Held still, its own nonlinearity is out of the way.
        is_open[element], is_still[element] = False, True
        own = (trial := even_changes(is_still))[:, element]
        if own.var() > _LINEAR and (declared.is_alone[element] or is_definite(own)):
            confinement = (spread * steepness)[element] ** 2
            found[element], changes = confinement if is_definite(own) else 1, trial
        else:
            is_still[element], false_leads = False, false_leads + (not declared.is_alone[element])
    return found
