"""A map onto vectors that sum to zero over each connected component of a graph."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.graphs import Graph
from pullback.base.pytree import static
from pullback.bijectors.base import Bijector


def component_sums(graph: Graph, x: Array) -> Array:
    """For each node on the last axis, the sum over its component. It broadcasts against ``x``."""
    if len(graph.sizes) == 1:
        return jnp.sum(x, axis=-1, keepdims=True)
    # A map is mostly one mainland, for which a plain sum is faster and more precise than a scatter.
    is_mainland = graph.component == graph.sizes.argmax()
    mainland = jnp.sum(jnp.where(is_mainland, x, 0), axis=-1, keepdims=True)
    others = np.flatnonzero(~is_mainland)
    islands = graph.component[others]
    sums = jnp.zeros((*x.shape[:-1], len(graph.sizes)), x.dtype)
    sums = sums.at[..., islands].add(x[..., others])
    return jnp.broadcast_to(mainland, x.shape).at[..., others].set(sums[..., islands])


def component_means(graph: Graph, x: Array) -> Array:
    """What each node must lose for its component to sum to 0: nothing, if it is isolated."""
    weights = np.where(graph.sizes > 1, 1 / graph.sizes, 0)[graph.component]
    return component_sums(graph, x) * jnp.broadcast_to(weights.astype(x.dtype), x.shape)


def on_all_nodes(graph: Graph, values: Array) -> Array:
    """Values of the free nodes, on the last axis, with zeros at the others."""
    rank = len(graph.free)
    padded = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, graph.n - rank)])
    if graph.free[-1] == rank - 1:
        return padded
    position = np.full(graph.n, rank, np.int32)
    position[graph.free] = np.arange(rank)
    return padded[..., position]


class SumToZeroByComponent(Bijector):
    """In each component, the Householder reflection of its last axis onto the constant vector.

    For ``k`` nodes whose ``k - 1`` coordinates sum to ``s``, the last node is ``-s / sqrt(k)`` and
    each other is its own coordinate less ``s / (k + sqrt(k))``. So the basis is orthonormal, as
    Helmert's is, but it keeps the scale and the neighbours of each node. Isolated nodes are free.
    """

    graph: Graph = static()
    support = "of vectors that sum to 0 over each connected component"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        graph, sizes = self.graph, self.graph.sizes
        shares = 1 / (sizes + np.sqrt(sizes))[graph.component]
        shares[graph.last] = np.where(sizes > 1, 1 / np.sqrt(sizes), 0)
        grounded = on_all_nodes(graph, u)
        x = grounded - shares.astype(u.dtype) * component_sums(graph, grounded)
        return x, jnp.asarray(-np.log(sizes).sum() / 2)

    def _inverse(self, x: Array) -> Array:
        graph, sizes = self.graph, self.graph.sizes
        component = graph.component[graph.free]
        shares = np.where(sizes > 1, 1 / (1 + np.sqrt(sizes)), 0)[component]
        return x[graph.free] - shares.astype(x.dtype) * x[graph.last[component]]

    def _free_elements(self, x: Array) -> Array:
        return x[self.graph.free]


def sum_to_zero_by_component(graph: Graph) -> SumToZeroByComponent:
    """The log-det is taken against all but the last node of each component, as in `sum_to_zero`."""
    return SumToZeroByComponent((len(graph.free),), (graph.n,), graph)
