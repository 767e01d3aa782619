"""Undirected graphs that are known before tracing, and the linear algebra of their Laplacians.

A Laplacian is singular along the constant vector of each connected component. Without the row and
column of one node in each, it is positive definite and still sparse: the *grounded* Laplacian.
Here that node is the component's last. An isolated node is kept, with a diagonal of 1.

SciPy's sparse modules are slow to import, so they are loaded on first use.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback.base.arrays import Numbers, as_count, is_known, require
from pullback.base.digests import digest

# How many columns of an inverse are held at once.
_BLOCK_SIZE = 32


class Factor(NamedTuple):
    """The grounded Laplacian as ``L D L'``, with row ``i`` moved to ``permutation[i]``.

    ``rows``, ``cols`` and ``values`` list ``L`` below its unit diagonal, column by column.
    """

    rows: np.ndarray
    cols: np.ndarray
    values: np.ndarray
    diagonal: np.ndarray
    permutation: np.ndarray
    solve: Callable[[np.ndarray], np.ndarray]


class Graph:
    """Compared and hashed by content, so that it can be a static field. Made by `as_graph`.

    Attributes:
        edges: Each edge once, with its lower node first.
        component: The connected component of each node.
        sizes: The number of nodes in each component.
        last: The last node of each component.
        isolated: The nodes that are in no edge.
        free: The nodes of the grounded Laplacian, in increasing order.
    """

    def __init__(self, edges: np.ndarray, n: int) -> None:
        from scipy.sparse import coo_array, csgraph

        self.n, self.edges = n, edges
        adjacency = coo_array((np.ones(len(edges)), tuple(edges.T)), (n, n))
        count, self.component = csgraph.connected_components(adjacency, directed=False)
        self.sizes = np.bincount(self.component)
        nodes = np.arange(n, dtype=np.int32)
        self.last = np.zeros(count, np.int32)
        np.maximum.at(self.last, self.component, nodes)
        self.isolated = self.last[self.sizes == 1]
        self.free = np.delete(nodes, self.last[self.sizes > 1])
        self._digest = digest((edges, n))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        # Models are told apart by the text of their static fields, hence the digest.
        return f"Graph({self.n} nodes, {len(self.edges)} edges, {self._digest[:32]})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.edges, self.n)  # Without the caches.

    @functools.cached_property
    def grounded_laplacian(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, columns and values of its lower triangle."""
        diagonal = np.arange(len(self.free))
        position = np.full(self.n, -1)
        position[self.free] = diagonal
        pairs = position[self.edges]
        cols, rows = pairs[(pairs >= 0).all(axis=1)].T
        degrees = np.bincount(self.edges.ravel(), minlength=self.n)
        degrees[self.isolated] = 1
        values = np.concatenate([degrees[self.free], -np.ones(len(rows))])
        return np.concatenate([diagonal, rows]), np.concatenate([diagonal, cols]), values

    @functools.cached_property
    def factor(self) -> Factor:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        rows, cols, values = self.grounded_laplacian
        lower = sparse.coo_array((values, (rows.astype(np.int32), cols.astype(np.int32))))
        matrix = (lower + sparse.tril(lower, -1).T).tocsc()
        # With a symmetric ordering and no pivoting, LU is Cholesky's factorisation.
        lu = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        below = sparse.tril(lu.L, -1, format="csc").tocoo()
        return Factor(below.row, below.col, below.data, lu.U.diagonal(), lu.perm_c.copy(), lu.solve)

    @functools.cached_property
    def log_pseudo_determinant(self) -> float:
        """The sum of the logs of the Laplacian's non-zero eigenvalues, by Kirchhoff's theorem."""
        return float(np.log(self.factor.diagonal).sum() + np.log(self.sizes).sum())

    @functools.cached_property
    def marginal_variances(self) -> np.ndarray:
        """The diagonal of the Laplacian's pseudo-inverse, and 1 at an isolated node."""
        rank, size = len(self.free), self.sizes[self.component]
        diagonal, row_sums = np.zeros((2, self.n))
        for start in range(0, rank, _BLOCK_SIZE):
            block = np.eye(rank, min(_BLOCK_SIZE, rank - start), -start)
            diagonal[self.free[start:][:_BLOCK_SIZE]] = self.factor.solve(block).diagonal(-start)
        row_sums[self.free] = self.factor.solve(np.ones(rank))
        # The pseudo-inverse is the grounded inverse, with its rows and columns centred.
        totals = np.bincount(self.component, row_sums)[self.component]
        return np.where(size > 1, diagonal - 2 * row_sums / size + totals / size**2, 1.0)


def as_graph(edges: Numbers, n: int | None, owner: str) -> Graph:
    """The graph of an ``(m, 2)`` array of nodes. Without ``n``, every node must be in an edge."""
    if not is_known(edges):
        raise TypeError(
            f"{owner}: edges is traced, as every array in data is, but must be known, since it "
            "fixes the number of parameters. Take it out of data, and let the function refer to "
            f"the NumPy array itself: lambda scale: pb.{owner}(edges, scale)."
        )
    if np.ma.is_masked(edges):
        raise ValueError(f"{owner}: edges has masked entries. Leave those rows out.")
    try:
        array = np.asarray(edges)
        if array.dtype.hasobject:  # As from a frame of pandas' nullable integers.
            array = np.array(array.tolist())
    except ValueError:
        raise ValueError(
            f"{owner}: edges has rows of unequal length, but must be pairs of nodes. For lists of "
            "neighbours, pass [(i, j) for i, row in enumerate(neighbours) for j in row]."
        ) from None
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{owner}: edges is a {type(edges).__name__} of dtype {array.dtype}, but must be an "
            "(m, 2) array of integers. Number the nodes from 0. For a sparse adjacency matrix, "
            "pass np.transpose(matrix.nonzero())."
        )
    if array.shape[1:] != (2,) and array.shape != (0,):
        raise ValueError(
            f"{owner}: edges has shape {array.shape}, but must be (m, 2), a pair of nodes in each "
            "row. Pass np.column_stack([node1, node2]), or np.argwhere(matrix) for an adjacency "
            "matrix."
        )
    n = None if n is None else as_count(n, f"{owner}: n")
    return _checked_graph(array.tobytes(), array.dtype, n, owner)


# A model builds its priors again in every trace.
@functools.lru_cache(maxsize=8)
def _checked_graph(contents: bytes, dtype: np.dtype, n: int | None, owner: str) -> Graph:
    edges, name = np.frombuffer(contents, dtype).reshape(-1, 2), f"{owner}: edges"
    is_node = (edges >= 0) & (edges < np.inf) & (edges == np.floor(edges))
    require(is_node, name, edges, "a node's position: a whole number, counted from 0")
    require(edges[:, 0] != edges[:, 1], name, edges, "two different nodes. Drop the self loops")
    if n is None:
        n = _count_nodes(edges, name)
    require(edges < n, name, edges, f"below n = {n}. If the nodes are counted from 1, subtract 1")
    return Graph(np.unique(np.sort(edges.astype(np.int32)), axis=0), n)


def _count_nodes(edges: np.ndarray, name: str) -> int:
    nodes = np.unique(edges)
    if not nodes.size:
        raise ValueError(f"{name} is empty. If every node is isolated, give their number as n=.")
    if (gaps := np.flatnonzero(nodes != np.arange(nodes.size))).size:
        cure = (
            "Nodes are counted from 0, so pass edges - 1 if yours start at 1"
            if nodes[0] == 1
            else "Number the nodes from 0, with no gaps"
        )
        raise ValueError(
            f"{name} has no edge at node {gaps[0]}. {cure}. If that node is isolated, give the "
            "number of nodes as n=."
        )
    return nodes.size
