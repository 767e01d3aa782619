"""The search for a latent block: which elements, with what pattern, and at what cost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.batches import map_rows
from pullback.model import Model
from pullback.sampling.backend.devices import on_cpu
from pullback.sampling.transports.conditional import Role, priors_given, role_of, undeclared
from pullback.sampling.transports.latent import LatentBlock
from pullback.sparse.factorisations import Dense, Elimination
from pullback.sparse.patterns import graph_of, recover

# The gradient of the undeclared terms at each row of u, and its derivative along each direction.
Derivatives = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_PROBES = 8
_MAX_HYPERPARAMETERS, _MAX_FALSE_LEADS = 32, 3
_NONLINEAR_SHARE = 0.02  # Of a gradient's variance.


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


def derivatives(model: Model, u: Array, directions: Array, count: Array, *, lanes: int) -> Any:
    """`Derivatives`, at the first few rows."""

    def at(row: tuple[Array, Array]) -> Any:
        values = model.evaluate(row[0]).values
        priors = priors_given(model, values)
        names = [name for name, prior in priors.items() if role_of(model, name, prior) != "held"]

        def density(u: Array) -> Array:
            return undeclared(model, values, {name: model.split(u)[name] for name in names})

        return jax.jvp(jax.grad(density), row[:1], row[1:])

    return map_rows(at, (u, directions), count, lanes)


def find_block(
    declared: Declarations, probe: Derivatives, u: np.ndarray, precision: float, max_work: float
) -> LatentBlock | None:
    """From draws of ``u``. None if it would add nothing to partial centring, or cost too much."""
    is_latent = (declared.roles != "held") & ~hyperparameters(declared, probe, u)
    elements, size = np.flatnonzero(is_latent), int(is_latent.sum())
    if not size:
        return None

    def times(vectors: np.ndarray) -> np.ndarray:
        directions = np.zeros((len(vectors), len(is_latent)))
        directions[:, elements] = vectors
        return probe(np.broadcast_to(u[-1], directions.shape), directions)[1][:, elements]

    if (hessian := recover(times, size, precision)) is None:
        return None
    pattern = np.array(hessian.nonzero(), int)
    pattern = pattern[:, pattern[0] >= pattern[1]]
    pattern = pattern[:, np.lexsort(pattern)]
    graph = graph_of(size, *np.hstack([pattern, np.searchsorted(elements, declared.pattern)]))
    has_own = (declared.roles[~is_latent] == "undeclared").any()
    if graph.nnz == size and not has_own and not (declared.roles[elements] == "undeclared").any():
        return None
    dense = Dense(size).work
    elimination = Elimination.of(graph, not on_cpu(), min(dense, max_work))
    return LatentBlock(elements, pattern, elimination) if elimination or dense < max_work else None


def hyperparameters(declared: Declarations, probe: Derivatives, u: np.ndarray) -> np.ndarray:
    """Which elements set the curvature of others, behind the back of the declared priors.

    The gradient in such an element is a quadratic form in the others. So it changes alike when they
    move from their mean to a draw, and when they move as far the opposite way.
    """
    centre, spread = u.mean(axis=0), u.std(axis=0)
    moves = u[np.arange(_PROBES) * len(u) // _PROBES] - centre

    def even_changes(is_still: np.ndarray, element: int) -> tuple[np.ndarray, float]:
        """Of the gradient. Also the element's own curvature, which is its gradient's variance."""
        points = centre + np.vstack([0 * centre, moves, -moves]) * ~is_still
        unit = np.broadcast_to(np.arange(len(centre)) == element, points.shape)
        gradients, curvatures = probe(points, unit)
        return gradients[1:].reshape(2, _PROBES, -1).mean(axis=0) - gradients[0], -curvatures[0, element]

    def is_definite(changes: np.ndarray) -> np.ndarray:
        return (changes > 0).all(axis=0) | (changes < 0).all(axis=0)

    is_held, is_open = declared.roles == "held", declared.roles == "undeclared"
    found, false_leads = np.zeros_like(is_open), 0
    changes = even_changes(is_held, 0)[0]
    while found.sum() < _MAX_HYPERPARAMETERS:
        effect = np.nan_to_num(np.abs(np.median(changes, axis=0)) * spread)
        may_lead = declared.is_alone | (is_definite(changes) & (false_leads < _MAX_FALSE_LEADS))
        is_suspect = is_open & may_lead & ~(np.abs(changes) * spread < _NONLINEAR_SHARE).all(axis=0)
        if not is_suspect.any():
            break
        element = int(np.where(is_suspect, effect, -1).argmax())
        is_open[element] = False
        # Held still, its own nonlinearity is out of the way.
        trial, curvature = even_changes(is_held | found | (np.arange(len(found)) == element), element)
        own = trial[:, element]
        is_felt = not own.var() <= _NONLINEAR_SHARE * abs(curvature)
        if is_felt and (declared.is_alone[element] or is_definite(own)):
            found[element], changes = True, trial
        else:
            false_leads += not declared.is_alone[element]
    return found
