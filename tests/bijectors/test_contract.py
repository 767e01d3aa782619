"""One contract for every bijector. A new one is tested by adding it to CASES.

Each case restates its map in mpmath from the textbook definition. The reference log-det comes from
differencing that map at high precision, so it shares no formula with the library.
"""

import functools
import pickle
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from mpmath import mp

import pullback as pb
from pullback.base.graphs import as_graph
from pullback.bijectors.graphs import sum_to_zero_by_component

INF = np.inf
TRIL = np.array([[2.0, 0, 0], [0.5, -1, 0], [3, 1, 0.1]])


def sigmoid(u):
    return 1 / (1 + mp.exp(-u))


def each(fn):
    return lambda u: [fn(v) for v in u]


def running_sum(values):
    return [mp.fsum(values[: i + 1]) for i in range(len(values))]


def helmert(u):
    n = len(u) + 1
    columns = [[1] * j + [-j] + [0] * (n - j - 1) for j in range(1, n)]
    return [
        mp.fsum(c[i] * v / mp.norm(c) for c, v in zip(columns, u, strict=True)) for i in range(n)
    ]


def householder(u):
    """The reflection of (u, 0) that takes the last axis to minus the constant unit vector."""
    k = len(u) + 1
    normal = mp.ones(k, 1) / mp.sqrt(k) + mp.eye(k)[:, k - 1]
    return list((mp.eye(k) - 2 * square(normal) / mp.norm(normal) ** 2) * mp.matrix([*u, 0]))


def householder_by_component(u):
    """The components are nodes (0, 2), (1, 4, 5) and 3 alone."""
    a, b = householder([u[0]]), householder([u[1], u[3]])
    return [a[0], b[0], a[1], u[2], b[1], b[2]]


def simplex(u):
    weights = [mp.exp(v) for v in helmert(u)]
    return [w / mp.fsum(weights) for w in weights]


def corr_factor(u, k=3):
    factor, partial = mp.zeros(k), iter(u)
    for i in range(k):
        for j in range(i + 1):
            left = mp.sqrt(1 - mp.fsum(factor[i, m] ** 2 for m in range(j)))
            factor[i, j] = left * (mp.tanh(next(partial)) if j < i else 1)
    return factor


def cov_factor(u):
    return mp.diag([mp.exp(v) for v in u[:3]]) * corr_factor(u[3:])


def square(factor):
    return factor * factor.T


def first(n):
    return list(range(n))


def lower(k, offset):
    return np.ravel_multi_index(np.tril_indices(k, offset), (k, k)).tolist()


def positive(x):
    return (x > 0).all()


def between(a, b):
    return lambda x: ((a < x) & (x < b)).all()


def increasing(a=-INF, b=INF):
    return lambda x: (np.diff(x, prepend=a, append=b) > 0).all()


def stochastic(x):
    return positive(x) and np.allclose(x.sum(-1), 1)


def is_factor(x):
    return (np.triu(x, 1) == 0).all() and positive(np.diag(x))


def is_cov(x):
    return (x == x.T).all() and positive(np.linalg.eigvalsh(x))


class Case(NamedTuple):
    bijector: object
    reference: Callable
    in_support: Callable
    free: list | None = None  # The flat elements of x that the log-det is taken against.
    tail: float = 80.0


anything = between(-INF, INF)
MIXED = np.array([-INF, 0, -INF, 0]), np.array([INF, INF, 1, 1])
CASES = {
    "real": Case(pb.real((2, 2)), list, anything),
    "positive": Case(pb.positive(2, reference=3), each(lambda v: 3 * mp.exp(v)), positive),
    "softplus": Case(pb.softplus(2), each(lambda v: mp.log1p(mp.exp(v))), positive),
    "unit_interval": Case(pb.unit_interval(), each(sigmoid), between(0, 1)),
    "interval": Case(pb.interval(-3, 0, 2), each(lambda v: -3 * sigmoid(-v)), between(-3, 0)),
    "interval_mixed": Case(
        pb.interval(*MIXED),
        lambda u: [u[0], mp.exp(u[1]), 1 - mp.exp(u[2]), sigmoid(u[3])],
        between(*MIXED),
    ),
    "ordered": Case(
        pb.ordered(3), lambda u: running_sum([u[0], *map(mp.exp, u[1:])]), increasing()
    ),
    "ordered_above": Case(
        pb.ordered(3, lower=0), lambda u: running_sum(each(mp.exp)(u)), increasing(0)
    ),
    "ordered_below": Case(
        pb.ordered(2, upper=1),
        lambda u: [1 - mp.exp(u[0]) - mp.exp(u[1]), 1 - mp.exp(u[1])],
        increasing(b=1),
    ),
    "ordered_between": Case(
        pb.ordered(3, lower=2, upper=5),
        lambda u: [2 + 3 * v for v in running_sum(simplex(u))[:-1]],
        increasing(2, 5),
    ),
    "simplex": Case(pb.simplex(4), simplex, stochastic, first(3), tail=30),
    "sum_to_zero": Case(pb.sum_to_zero(4), helmert, lambda x: abs(x.sum()) < 1e-12, first(3)),
    "sum_to_zero_connected": Case(
        sum_to_zero_by_component(as_graph([[0, 1], [1, 2], [1, 3]], None, "ICAR")),
        householder,
        lambda x: abs(x.sum()) < 1e-12,
        first(3),
    ),
    "sum_to_zero_by_component": Case(
        sum_to_zero_by_component(as_graph([[0, 2], [1, 4], [4, 5]], 6, "ICAR")),
        householder_by_component,
        lambda x: abs(x[[0, 2]].sum()) + abs(x[[1, 4, 5]].sum()) < 1e-12,
        [0, 1, 3, 4],
    ),
    "cholesky_corr": Case(
        pb.cholesky_corr(4),
        lambda u: list(corr_factor(u, 4)),
        lambda x: is_factor(x) and np.allclose((x**2).sum(1), 1),
        lower(4, -1),
        tail=25,
    ),
    "corr_matrix": Case(
        pb.corr_matrix(3),
        lambda u: list(square(corr_factor(u))),
        lambda x: is_cov(x) and (np.diag(x) == 1).all(),
        lower(3, -1),
        tail=20,
    ),
    "cholesky_cov": Case(
        pb.cholesky_cov(3), lambda u: list(cov_factor(u)), is_factor, lower(3, 0), tail=20
    ),
    "cov_matrix": Case(
        pb.cov_matrix(3), lambda u: list(square(cov_factor(u))), is_cov, lower(3, 0), tail=15
    ),
    "affine": Case(pb.affine(1, [3, -2]), lambda u: [1 + 3 * u[0], 1 - 2 * u[1]], anything),
    "affine_matrix": Case(
        pb.affine([1, 2, 3], TRIL),
        lambda u: list(mp.matrix([1, 2, 3]) + mp.matrix(TRIL.tolist()) * mp.matrix(u)),
        anything,
    ),
    "chain": Case(
        pb.chain(pb.affine(1, 0.25), pb.simplex(3)),
        lambda u: simplex([1 + v / 4 for v in u]),
        stochastic,
        first(2),
    ),
    "repeat": Case(
        pb.repeat(pb.simplex(3), 2),
        lambda u: simplex(u[:2]) + simplex(u[2:]),
        stochastic,
        [0, 1, 3, 4],
        tail=30,
    ),
    "custom": Case(pb.bijector(jnp.sinh, jnp.arcsinh, shape=2), each(mp.sinh), anything, tail=40),
    "custom_log_det": Case(
        pb.bijector(jnp.exp, jnp.log, log_det=jnp.sum, shape=2), each(mp.exp), positive
    ),
}
every_case = pytest.mark.parametrize("name", CASES)


@functools.cache
def probe(name):
    """Everything that the contract asks about one point, under jit and vmap."""
    case = CASES[name]

    def at(bijector, u):
        def free(u):
            return bijector.forward(u).ravel()[np.array(case.free or first(u.size))]

        def autodiff_log_det(u):
            return jnp.linalg.slogdet(jax.jacfwd(free)(u).reshape(u.size, u.size))[1]

        x, log_det = bijector.forward_and_log_det(u)
        return x, log_det, autodiff_log_det(u), bijector.inverse(x), bijector.contains(x)

    return functools.partial(jax.jit(jax.vmap(at, (None, 0))), case.bijector)


def exact(case, u):
    """x and the log-det, to far more digits than float64 holds."""
    with mp.workdps(400):
        u = [mp.mpf(float(v)) for v in np.ravel(u)]
        x, step = case.reference(u), mp.mpf(10) ** -200
        jacobian = mp.matrix(len(u))
        for j in range(len(u)):
            moved = case.reference([v + step * (i == j) for i, v in enumerate(u)])
            for row, i in enumerate(case.free or first(len(u))):
                jacobian[row, j] = (moved[i] - x[i]) / step
        return np.array([float(v) for v in x]), float(mp.log(abs(mp.det(jacobian))))


@every_case
@given(data=st.data())
def test_log_det_round_trip_and_support(x64, name, data):
    case = CASES[name]
    points = data.draw(arrays(float, (4, *case.bijector.free_shape), elements=st.floats(-2.5, 2.5)))
    x, log_det, autodiff, back, contained = map(np.asarray, probe(name)(points))
    assert x.shape == (4, *case.bijector.shape)
    np.testing.assert_allclose(log_det, autodiff, atol=1e-9, strict=True)
    np.testing.assert_allclose(back, points, atol=1e-8)
    assert all(case.in_support(each) for each in x)
    assert contained.all()


@every_case
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tails_match_mpmath_with_finite_derivatives(x64, name, dtype):
    case = CASES[name]
    shape = case.bijector.free_shape
    rng = np.random.default_rng(0)
    directions = [np.ones(shape), -np.ones(shape), *rng.uniform(-1, 1, (2, *shape))]
    points = (case.tail * np.array(directions)).astype(dtype)

    def at(u):
        gradient = jax.grad(lambda u: case.bijector.forward_and_log_det(u)[1])(u)
        return *case.bijector.forward_and_log_det(u), gradient

    tolerance = 200 * np.finfo(dtype).eps
    for u, x, log_det, gradient in zip(points, *jax.jit(jax.vmap(at))(points), strict=True):
        exact_x, exact_log_det = exact(case, u)
        assert x.dtype == log_det.dtype == dtype
        # Only where an element is a difference can its error scale with its neighbours.
        slack = (
            tolerance * np.abs(exact_x).max() * name.startswith(("sum_to_zero", "affine_matrix"))
        )
        np.testing.assert_allclose(x.ravel(), exact_x, rtol=tolerance, atol=slack)
        np.testing.assert_allclose(log_det, exact_log_det, rtol=tolerance, atol=tolerance)
        assert np.isfinite(gradient).all()


@every_case
def test_second_derivatives_match_differences(x64, name):
    bijector = CASES[name].bijector

    def scalar(u):
        x, log_det = bijector.forward_and_log_det(u)
        return log_det + jnp.sum(jnp.sin(x))

    direction = np.random.default_rng(1).normal(size=bijector.free_shape)
    along = jax.jit(lambda u: jax.jvp(jax.grad(scalar), (u,), (jnp.asarray(direction),)))
    for u in (0 * direction, 0.4 * direction):  # Formulas change branch at 0.
        differenced = (along(u + 1e-6 * direction)[0] - along(u - 1e-6 * direction)[0]) / 2e-6
        np.testing.assert_allclose(along(u)[1], differenced, rtol=1e-6, atol=1e-7)


@every_case
def test_returns_from_jit_without_leaks(name):
    bijector = CASES[name].bijector
    with jax.checking_leaks():
        returned = jax.jit(lambda b: b)(bijector)
    assert jax.tree.structure(returned) == jax.tree.structure(bijector)


@pytest.mark.parametrize("name", [name for name in CASES if "custom" not in name])
def test_pickles_after_use(x64, name):
    bijector = CASES[name].bijector
    points = np.full((4, *bijector.free_shape), 0.3)
    before = probe(name)(points)[0]
    restored = pickle.loads(pickle.dumps(bijector))
    np.testing.assert_array_equal(probe(name).func(restored, points)[0], before)
