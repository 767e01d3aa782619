"""The contract of every factorisation, against dense linear algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pullback.sparse.factorisations import Dense, Elimination, Sparse, Tridiagonal
from pullback.sparse.patterns import graph_of
from tests.compiling import quick_jit
from tests.sparse.test_patterns import symmetric

pytestmark = pytest.mark.usefixtures("x64")

SIZE = 40


def graph(matrix):
    return graph_of(matrix.shape[0], *matrix.nonzero())


def serial(matrix):
    return Sparse(Elimination.of(graph(matrix), False, np.inf), matrix.nonzero(), False)


def parallel(matrix):
    return Sparse(Elimination.of(graph(matrix), True, np.inf), matrix.nonzero(), True)


# The factorisation, and the matrix's band, border and scattered entries.
CASES = {
    "dense": (lambda matrix: Dense(SIZE), (SIZE, 0, 0)),
    "tridiagonal": (lambda matrix: Tridiagonal(SIZE), (1, 0, 0)),
    "diagonal": (serial, (0, 0, 0)),
    "arrow": (serial, (0, 3, 0)),
    "wide band": (serial, (12, 1, 0)),
    "scattered": (serial, (0, 0, 60)),
    "cyclic reduction": (parallel, (2, 0, 0)),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """What lies off the diagonal, and a program that is given the diagonal."""
    build, shape = CASES[request.param]
    matrix = symmetric(SIZE, *shape, seed=0)
    factorisation, off = build(matrix), np.tanh(matrix.toarray()) * (1 - np.eye(SIZE))
    b, z, weights = np.random.default_rng(1).normal(size=(3, SIZE))

    @quick_jit
    def results(diagonal):
        def assembled(change):
            first = ((1 + change) * off + change * np.eye(SIZE))[factorisation.entries]
            return factorisation.plus(first, np.diag_indices(SIZE), diagonal)

        def forward(change, b, z):
            return factorisation.forward(assembled(change), b, z)

        def scalar(change):
            x, log_det = forward(change, (1 + change) * b, z)
            return x @ weights + log_det

        held = (off + jnp.diag(diagonal))[factorisation.entries]
        x, log_det = forward(0, b, z)
        return {
            "b": b,
            "mean": forward(0, b, 0 * z)[0],
            "jacobian": jax.jacrev(lambda z: forward(0, b, z)[0])(z),
            "log_det": log_det,
            "round trip": factorisation.inverse(assembled(0.0), b, x) - z,
            "product": factorisation.times(held, b),
            "slope": jax.grad(scalar)(0.0),
            "difference": jnp.diff(jax.vmap(scalar)(jnp.array([-1e-7, 1e-7])))[0] / 2e-7,
        }

    return off, lambda diagonal: jax.device_get(results(diagonal))


def assert_is_a_bijection(found):
    np.testing.assert_allclose(found["round trip"], 0, atol=1e-8)
    assert found["log_det"] == pytest.approx(np.linalg.slogdet(found["jacobian"])[1], abs=1e-8)
    assert found["slope"] == pytest.approx(found["difference"], rel=1e-4)


def test_a_standard_normal_becomes_the_gaussian(case):
    off, results = case
    diagonal = off.sum(axis=1) + np.linspace(0.1, 2, SIZE)
    matrix, found = off + np.diag(diagonal), results(diagonal)
    assert_is_a_bijection(found)
    np.testing.assert_allclose(found["product"], matrix @ found["b"], atol=1e-10)
    np.testing.assert_allclose(matrix @ found["mean"], found["b"], atol=1e-10)
    covariance = found["jacobian"] @ found["jacobian"].T
    np.testing.assert_allclose(covariance @ matrix, np.eye(SIZE), atol=1e-10)


def test_it_stays_a_bijection_where_the_matrix_is_not_definite(case):
    off, results = case
    diagonal = (off.sum(axis=1) + 1) * np.resize([1, -1, 0.6], SIZE)
    assert np.linalg.eigvalsh(off + np.diag(diagonal)).min() < 0
    assert_is_a_bijection(results(diagonal))


@pytest.mark.parametrize("shape", [(1, 0, 0), (4, 2, 0), (0, 5, 0)], ids=str)
def test_ten_times_the_size_is_ten_times_the_work(shape):
    small, large = (serial(symmetric(size, *shape, seed=0)).work for size in (500, 5000))
    assert large < 11 * small


def test_a_parallel_device_gets_logarithmic_depth():
    elimination = Elimination.of(graph(symmetric(4096, 1, 0, 0, 0)), True, np.inf)
    assert elimination.levels.max() <= 2 * 12


def test_an_elimination_past_its_limit_is_given_up():
    assert Elimination.of(graph(symmetric(1000, 3, 0, 0, 0)), False, 1e4) is None
