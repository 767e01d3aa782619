import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pullback.sparse.patterns import colouring, graph_of, positions, recover

EPS = np.finfo(float).eps


def symmetric(size, band, border, scattered, seed):
    """A band, some full rows and columns, and some entries anywhere, over many magnitudes."""
    rng = np.random.default_rng(seed)
    i = np.arange(size)
    pairs = [(i[k:], i[: size - k]) for k in range(min(band + 1, size))]
    pairs += [(i, np.full(size, j)) for j in rng.integers(size, size=border)]
    rows, cols = np.hstack([*pairs, rng.integers(size, size=(2, scattered))])
    half = sparse.csr_array((rng.lognormal(0, 2, len(rows)), (rows, cols)), (size, size))
    return half + half.T


MATRICES = st.builds(
    symmetric,
    st.integers(1, 400),
    st.integers(0, 5),
    st.integers(0, 3),
    st.integers(0, 200),
    st.integers(0, 100),
)


def recovered(matrix):
    counts = []

    def times(rows):
        counts.append(len(rows))
        return rows @ matrix

    return recover(times, matrix.shape[0], EPS), sum(counts)


@given(MATRICES)
def test_products_give_every_entry_and_no_other(matrix):
    found, _ = recovered(matrix)
    np.testing.assert_allclose(found.toarray(), matrix.toarray(), rtol=1e-5)


def test_a_hundred_times_the_size_takes_few_more_products():
    small, large = (recovered(symmetric(size, 1, 2, 0, 0))[1] for size in (300, 30_000))
    assert large < 3 * small < 1000


def test_a_large_dense_matrix_is_given_up():
    assert recover(lambda rows: rows + rows.sum(axis=1, keepdims=True), 9000, EPS) is None


def test_products_that_are_not_quite_symmetric_are_given_up():
    matrix = symmetric(200, 1, 0, 0, 0)
    assert recover(lambda rows: rows @ (matrix + 1e-6 * sparse.triu(matrix)), 200, EPS) is None


@pytest.mark.parametrize("size", [5, 500])
def test_a_matrix_that_is_not_finite_is_given_up(size):
    assert recover(lambda rows: rows * np.nan, size, EPS) is None


@given(MATRICES)
def test_columns_of_one_colour_share_no_row_outside_the_border(matrix):
    graph = graph_of(matrix.shape[0], *matrix.nonzero())
    colours, is_border = colouring(graph)
    members = colours[:, None] == np.arange(colours.max() + 1)
    assert (graph.astype(int) @ members)[~is_border].max() == 1
    assert (members.sum(axis=0)[colours[is_border]] == 1).all()


@pytest.mark.parametrize(("band", "border", "count"), [(0, 0, 1), (1, 0, 3), (3, 2, 9)])
def test_the_colours_follow_the_band_and_the_border(band, border, count):
    graph = graph_of(200, *symmetric(200, band, border, 0, 0).nonzero())
    assert count <= colouring(graph)[0].max() + 1 <= count + border


def test_an_entry_is_found_either_way_round_or_is_past_the_end():
    listed, wanted = np.array([[2, 0, 1], [1, 0, 0]]), np.array([[1, 0, 2, 0], [2, 1, 2, 0]])
    assert positions(3, listed, wanted).tolist() == [0, 2, 3, 1]
