"""The pattern of a symmetric matrix that is known only by its products with vectors."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

_FIRST_BUCKETS = 8
_MAX_BUCKETS, _MAX_ROUNDS = 1024, 30
_NEAR = 0.02  # To a whole number, at the most, in any precision.
_MAX_VALUES = 2**24  # In the products of one round.


def recover(
    times: Callable[[np.ndarray], np.ndarray], size: int, precision: float
) -> sparse.csr_array | None:
    """The matrix, if it is sparse or small. ``times`` multiplies each of some rows by it.

    Columns are dealt into buckets at random. Where just one column of a bucket meets a row, the
    ratio of two weighted sums tells which. Known entries are subtracted and the columns dealt
    again, as in an invertible Bloom table (Goodrich and Mitzenmacher, 2011). So the number of
    products follows the entries in a row, and hardly grows with the size.
    """
    rng = np.random.default_rng(0)
    known = sizes = sparse.csr_array((size, size))  # A false entry is later found and cancelled.
    buckets, tolerance = _FIRST_BUCKETS, precision**0.6
    for _ in range(_MAX_ROUNDS):
        if buckets > _MAX_BUCKETS or 2 * buckets * size > _MAX_VALUES:
            break
        if size <= 8 * buckets:
            whole = times(np.eye(size))
            return sparse.csr_array(whole + whole.T) / 2 if np.isfinite(whole).all() else None
        dealt = rng.permutation(size)
        place, bucket = np.divmod(np.argsort(dealt), buckets)
        weight = rng.uniform(1, 2, size)
        members = (bucket == np.arange(buckets)[:, None]) * weight
        probes = np.vstack([members, members * (1 + place)])
        products = times(probes)
        if not np.isfinite(products).all():
            return None
        plain, placed = np.split(products - probes @ known, 2)
        own, rows = np.nonzero(np.abs(plain) > tolerance * (members @ sizes))
        if not rows.size:
            return known * (abs(known) > tolerance * sizes)
        ratio = placed[own, rows] / plain[own, rows] - 1
        index = np.rint(ratio) * buckets + own
        is_alone = (
            (np.abs(ratio - np.rint(ratio)) < min(tolerance * place.max(), _NEAR))
            & (index >= 0)
            & (index < size)
        )
        own, rows, cols = own[is_alone], rows[is_alone], dealt[index[is_alone].astype(int)]
        new = sparse.csr_array((plain[own, rows] / weight[cols], (rows, cols)), (size, size))
        new = new + new.T - new.T * (new != 0)
        known, sizes = known + new, sizes + abs(new)
        buckets *= 2 if is_alone.mean() < 0.5 else 1
    return None


def graph_of(size: int, rows: np.ndarray, cols: np.ndarray) -> sparse.csr_array:
    """Symmetric, with the whole diagonal."""
    given = sparse.csr_array((np.ones(len(rows), bool), (rows, cols)), (size, size))
    return given + given.T + sparse.eye_array(size, dtype=bool, format="csr")


def positions(
    size: int, listed: tuple[np.ndarray, np.ndarray], wanted: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Where each wanted entry, or its mirror image, is listed. Past the end if it is not."""
    known, asked = (
        np.maximum(*entries).astype(np.int64) * size + np.minimum(*entries)
        for entries in (listed, wanted)
    )
    order = np.append(np.argsort(known), len(known))
    found = order[np.searchsorted(known[order[:-1]], asked)]
    return np.where(np.append(known, -1)[found] == asked, found, len(known))


def colouring(graph: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """A colour for each column, and which columns are in the dense border.

    A product with each colour's indicator gives every entry (Curtis, Powell and Reid, 1974).
    Columns of one colour share no row outside the border, whose own rows are known by symmetry.
    """
    order = np.argsort(-np.diff(graph.indptr), kind="stable")
    later = np.diff(sparse.triu(graph[order][:, order], format="csr").indptr)
    border = int(np.argmin(np.arange(len(order)) + np.maximum.accumulate(later[::-1])[::-1]))
    inner = np.sort(order[border:])
    within = graph[inner][:, inner]
    taken, chosen = [0] * len(inner), []  # For each row, the colours in it, as bits.
    for rows in within.tolil().rows:
        used = 0
        for row in rows:
            used |= taken[row]
        free = ~used & (used + 1)
        for row in rows:
            taken[row] |= free
        chosen.append(border + free.bit_length() - 1)
    colours = np.argsort(order)
    is_border = colours < border
    colours[inner] = chosen
    return colours, is_border
