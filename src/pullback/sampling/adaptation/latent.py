"""The search for a latent block: which elements, with what pattern, and at what cost."""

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

type Products = Callable[[np.ndarray], np.ndarray]  # Of a Hessian, with each of some rows.


class Declarations(NamedTuple):
    roles: np.ndarray  # Of each element.
    slots: np.ndarray
    sizes: np.ndarray  # Of each element's parameter.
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
        return cls(
            np.repeat(roles, sizes),
            np.arange(len(sizes)).repeat(sizes),
            np.repeat(sizes, sizes),
            np.hstack(patterns),
        )

    def allows(self, block: LatentBlock) -> bool:
        """Whether the map of a block from another model is a bijection with the right log-det."""
        is_latent = np.isin(np.arange(len(self.roles)), block.elements)
        is_whole = np.bincount(self.slots, is_latent)[self.slots] == self.sizes
        may_be = (self.roles == "undeclared") | (is_whole & (self.roles != "held"))
        return bool(may_be[is_latent].all())

    def is_fixed(self, is_hyperparameter: np.ndarray) -> bool:
        """Whether the latent Gaussian would be the same everywhere, and so only a better metric."""
        return not is_hyperparameter.any() and bool(
            np.isin(self.roles, ("held", "undeclared")).all()
        )

    def may_gain(self, is_hyperparameter: np.ndarray) -> bool:
        """A small metric is dense already."""
        size = np.sum((self.roles != "held") & ~is_hyperparameter)
        return bool(size > (DENSE_UP_TO if self.is_fixed(is_hyperparameter) else 0))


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
    times_hessian: Products,
    dtype: np.dtype,
    max_work: float,
) -> LatentBlock | None:
    """None if it would add nothing to partial centring, or cost too much."""
    is_latent = (declared.roles != "held") & ~is_hyperparameter
    elements, size = np.flatnonzero(is_latent), int(is_latent.sum())
    if not declared.may_gain(is_hyperparameter):
        return None

    def times(vectors: np.ndarray) -> np.ndarray:
        directions = np.zeros((len(vectors), len(is_latent)))
        directions[:, elements] = vectors
        return times_hessian(directions)[:, elements]

    if (hessian := recover(times, size, float(np.finfo(dtype).eps))) is None:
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


def convexifier(block: LatentBlock, times_hessian: Products, dimension: int) -> np.ndarray:
    """What turns the negative eigenvalues of a dense ``K`` positive. 0 for a sparse one.

    An observed information is often not definite where only a narrow prior keeps the posterior so.
    """
    if block.elimination is not None:
        return np.zeros(())
    units = np.equal(block.elements[:, None], np.arange(dimension))
    curvature = -np.nan_to_num(times_hessian(units)[:, block.elements], posinf=0, neginf=0)
    sizes = np.sqrt(np.abs(curvature.diagonal()))
    sizes = np.outer(*2 * [np.where(sizes > 0, sizes, 1)])
    values, vectors = np.linalg.eigh(curvature / sizes)
    return vectors * (np.abs(values) - values) @ vectors.T * sizes
