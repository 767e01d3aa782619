"""Series and graph priors, against dense covariances built from their definitions."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpmath import mp
from scipy import linalg, sparse, stats

import pullback as pb

CONNECTED = np.array([[0, 1], [1, 2], [2, 0], [2, 3], [3, 4], [4, 1], [4, 5]])
# Nodes (0, 2, 5, 7), (1, 4), and 3 and 6 alone.
ISLANDS = np.array([[0, 2], [2, 5], [5, 0], [7, 2], [1, 4]])
SCALES = st.floats(0.2, 5)
few = settings(max_examples=10)


def walk_cov(n, scale, order, initial=None):
    steps, sds = np.linalg.matrix_power(np.eye(n) - np.eye(n, k=-1), order), np.full(n, scale)
    if initial:
        steps[:order], sds[:order] = np.eye(order, n), initial
    factor = np.linalg.inv(steps) * sds
    return factor @ factor.T


def ar1_cov(n, rho, scale):
    return scale**2 / (1 - rho**2) * linalg.toeplitz(rho ** np.arange(n))


def icar_cov(edges, n, scale=1.0):
    adjacency = np.zeros((n, n))
    adjacency[*edges.T] = adjacency[*edges.T[::-1]] = 1
    degrees = adjacency.sum(axis=1)
    return scale**2 * linalg.pinvh(np.diag(degrees + (degrees == 0)) - adjacency, atol=1e-10)


def dense(precision, size):
    rows, cols, values = precision
    assert isinstance(rows, np.ndarray) and (rows >= cols).all()
    assert len(set(zip(rows, cols, strict=True))) == len(rows)
    matrix = np.zeros((size, size))
    matrix[rows, cols] = matrix[cols, rows] = values
    return matrix


def curvature(dist):
    """The gradient at the free mean, and minus the Hessian."""

    def log_density(u):
        return dist.pull_back(u.reshape(dist.bijector.free_shape)).log_prob

    both = jax.jit(lambda u: (jax.grad(log_density)(u), -jax.hessian(log_density)(u)))
    return both(dist.free_mean())


# For each, the distribution at a scale, its mean, and its covariance at a scale of 2.
CASES = {
    "walk": (lambda s: pb.RandomWalk(5, s), 0, walk_cov(5, 2.0, 1)),
    "walk_3": (lambda s: pb.RandomWalk(6, s, order=3), 0, walk_cov(6, 2.0, 3)),
    "walk_initial": (
        lambda s: pb.RandomWalk(6, s, order=2, initial=pb.Normal(40, 3)),
        40,
        walk_cov(6, 2.0, 2, 3),
    ),
    "walk_no_steps": (lambda s: pb.RandomWalk(1, s, initial=pb.Normal(1, 3)), 1, np.array([[9]])),
    "ar1": (lambda s: pb.AR1(5, 3, -0.7, s), 3, ar1_cov(5, -0.7, 2)),
    "ar1_single": (lambda s: pb.AR1(1, 3, 0.7, s), 3, ar1_cov(1, 0.7, 2)),
    "icar": (lambda s: pb.ICAR(CONNECTED, s), 0, icar_cov(CONNECTED, 6, 2)),
    "icar_islands": (lambda s: pb.ICAR(ISLANDS, s, n=8), 0, icar_cov(ISLANDS, 8, 2)),
    "icar_no_edges": (lambda s: pb.ICAR([], s, n=2), 0, 4 * np.eye(2)),
}
log_prob = jax.jit(lambda dist, x: dist.log_prob(x))


@few
@given(order=st.integers(1, 3), steps=st.integers(0, 4), scale=SCALES, initial=st.none() | SCALES)
def test_walk_matches_scipy(x64, order, steps, scale, initial):
    n = order + steps
    dist = pb.RandomWalk(n, scale, order=order, initial=initial and pb.Normal(7, initial))
    mean = np.full(n, 7 if initial else 0)
    peer = stats.multivariate_normal(mean, walk_cov(n, scale, order, initial))
    x = np.random.default_rng(0).normal(size=n)
    np.testing.assert_allclose(log_prob(dist, x), peer.logpdf(x), rtol=1e-7)


@few
@given(n=st.integers(1, 5), loc=st.floats(-9, 9), rho=st.floats(-0.99, 0.99), scale=SCALES)
def test_ar1_matches_scipy(x64, n, loc, rho, scale):
    peer = stats.multivariate_normal(np.full(n, loc), ar1_cov(n, rho, scale))
    x = np.random.default_rng(0).normal(size=n)
    np.testing.assert_allclose(log_prob(pb.AR1(n, loc, rho, scale), x), peer.logpdf(x), rtol=1e-10)


@few
@given(
    edges=st.lists(st.permutations(range(8)).map(lambda p: p[:2]), min_size=1, max_size=14),
    scale=SCALES,
)
def test_icar_matches_scipy(x64, edges, scale):
    dist, cov = pb.ICAR(edges, scale, n=8), icar_cov(np.array(edges), 8, scale)
    x, free = cov @ np.random.default_rng(0).normal(size=8), dist.graph.free
    assert len(free) == np.linalg.matrix_rank(cov, 1e-9)
    expected = stats.multivariate_normal(cov=cov[np.ix_(free, free)]).logpdf(x[free])
    np.testing.assert_allclose(log_prob(dist, x), expected, rtol=1e-10)


@pytest.mark.parametrize("sign", [1, -1])
def test_ar1_keeps_its_digits_near_a_unit_root(sign):
    rho = np.float32(sign * (1 - 1e-4))
    x = np.float32([150, sign * 151])
    with mp.workdps(40):
        r = mp.mpf(float(rho))
        expected = mp.log(mp.npdf(150, 0, 1 / mp.sqrt(1 - r**2)) * mp.npdf(sign * 151, r * 150))
    np.testing.assert_allclose(log_prob(pb.AR1(2, 0, rho, 1), x), float(expected), rtol=2e-6)


@pytest.mark.parametrize("name", CASES)
def test_draws_and_moments_match_the_covariance(x64, name):
    build, mean, cov = CASES[name]
    dist, count = build(2.0), 20_000
    variance = np.diag(cov)
    np.testing.assert_allclose(dist.mean, np.full(len(cov), mean))
    np.testing.assert_allclose(dist.variance, variance)
    draws = np.asarray(dist.sample(jax.random.key(0), count))
    assert np.isfinite(log_prob(dist, draws)).all()
    centred = draws - mean
    assert (abs(centred.mean(axis=0)) < 4 * np.sqrt(variance / count)).all()
    error = np.sqrt((cov**2 + np.outer(variance, variance)) / count)
    assert (abs(centred.T @ centred / count - cov) < 4 * error).all()


@pytest.mark.parametrize(
    "dist",
    [
        *(build([0.5, 2.0]) for name, (build, _, _) in CASES.items() if "icar" not in name),
        pb.RandomWalk(2, 0.5, order=2),
        pb.RandomWalk(4, 0.5, order=2, initial=pb.Normal([1, 2], [[3], [4], [5]])),
        pb.AR1(2, [[1], [2]], [0.3, -0.9], 2).expand((3, 2, 2)),
    ],
)
def test_precision_of_a_series_is_the_hessian(x64, dist):
    gradient, hessian = curvature(dist)
    np.testing.assert_allclose(gradient, 0, atol=1e-12)
    np.testing.assert_allclose(dense(dist.precision(), len(gradient)), hessian, atol=1e-12)


@pytest.mark.parametrize(("edges", "n", "rank"), [(CONNECTED, 6, 2), (ISLANDS, 8, 3)])
def test_precision_of_icar_is_the_hessian_but_for_a_low_rank(x64, edges, n, rank):
    dist = pb.ICAR(edges, [0.5, 2.0], n=n)
    gradient, hessian = curvature(dist)
    precision = dense(dist.precision(), len(gradient))
    np.testing.assert_allclose(gradient, 0)
    assert np.linalg.matrix_rank(hessian - precision, 1e-10) <= 2 * rank
    # They agree wherever the coordinates of each component sum to 0.
    component = dist.graph.component[dist.graph.free]
    members = component == np.flatnonzero(dist.graph.sizes > 1)[:, None]
    basis = linalg.null_space(np.kron(np.eye(2), members))
    np.testing.assert_allclose(basis.T @ (hessian - precision) @ basis, 0, atol=1e-12)
    assert (np.linalg.eigvalsh(precision) > 0).all()


@pytest.mark.parametrize("name", ["walk_3", "ar1", "icar_islands"])
def test_third_derivative_in_the_scale_under_vmap(x64, name):
    build, mean, cov = CASES[name]
    x = mean + cov @ np.linspace(-1, 1, len(cov))
    squares, rank = 4 * (x - mean) @ linalg.pinvh(cov) @ (x - mean), np.linalg.matrix_rank(cov)
    scales = np.array([0.5, 3.0])
    third = jax.grad(jax.jacfwd(jax.grad(lambda s: build(s).log_prob(x))))
    expected = 12 * squares / scales**5 - 2 * rank / scales**3
    np.testing.assert_allclose(jax.jit(jax.vmap(third))(scales), expected, rtol=1e-8)


@pytest.mark.parametrize("name", ["walk_initial", "ar1", "icar", "icar_islands"])
def test_as_a_declared_prior_and_in_log_density(x64, name):
    build, mean, cov = CASES[name]
    scale = {"scale": pb.LogNormal(0, 0.5)}
    declared = pb.Model(scale | {"x": lambda scale: build(scale)})
    written = pb.Model(scale | {"x": build(1).bijector}, lambda scale, x: build(scale).log_prob(x))
    u = np.random.default_rng(0).normal(size=declared.dimension)
    u[0] = np.log(2)
    x = declared.constrain(u)["x"]
    # The bijector keeps areas, so the density of u is SciPy's, on the support.
    peer = stats.multivariate_normal(np.full(len(cov), mean), cov, allow_singular=True)
    expected = stats.norm(0, 0.5).logpdf(u[0]) + peer.logpdf(x)
    for model in (declared, written):
        np.testing.assert_allclose(model.unconstrained_log_density(u), expected)

    draws = declared.sample_prior(0, 2000)
    standard = jax.vmap(lambda s, x: build(s).log_prob(build(s).mean) - build(s).log_prob(x))
    half_rank = (declared.dimension - 1) / 2  # The mean and the variance of half a chi-square.
    energies = jax.jit(standard)(draws["scale"], draws["x"])
    assert abs(energies.mean() - half_rank) < 4 * np.sqrt(half_rank / 2000)


def test_edges_in_any_spelling_give_one_graph():
    spellings = [
        np.concatenate([CONNECTED, CONNECTED[:, ::-1]]),
        CONNECTED[::-1].tolist(),
        CONNECTED.astype(float),
        CONNECTED.astype(object),
        np.asfortranarray(CONNECTED.astype(np.uint8)),
        jnp.asarray(CONNECTED),
    ]
    dist = pb.ICAR(CONNECTED, 1)
    assert all(pb.ICAR(edges, 1).graph == dist.graph for edges in spellings)
    assert pb.ICAR(CONNECTED.copy(), 2).graph.factor is dist.graph.factor
    assert pickle.loads(pickle.dumps(dist)).graph == dist.graph


def test_models_that_differ_only_in_their_edges_are_told_apart(x64):
    paths = [[0, 1], [1, 2]], [[0, 2], [2, 1]]
    first, second = (pb.Model({"x": pb.ICAR(edges, 1)}) for edges in paths)
    terms = [model.terms({"x": [1.0, 0.0, -1.0]})["prior:x"] for model in (first, second)]
    np.testing.assert_allclose(terms[0] - terms[1], (5 - 2) / 2)


def test_scaling_factor_is_each_components_geometric_mean_variance():
    ring = 8 + np.column_stack([np.arange(70), np.roll(np.arange(70), 1)])
    expected = np.ones(78)
    for nodes in ([0, 2, 5, 7], [1, 4]):
        expected[nodes] = stats.gmean(np.diag(icar_cov(ISLANDS, 8))[nodes])
    expected[8:] = (70**2 - 1) / (12 * 70)
    dist = pb.ICAR(np.concatenate([ISLANDS, ring]), 3, n=78)
    np.testing.assert_allclose(dist.scaling_factor, expected)


def test_a_large_map_with_an_island_in_float32():
    side = 100
    path = sparse.eye_array(side, k=1)
    dist = pb.ICAR(np.transpose(sparse.kronsum(path, path).nonzero()), 1, n=side**2 + 1)
    line = 2 - 2 * np.cos(np.pi * np.arange(side) / side)
    expected = np.log(np.add.outer(line, line).ravel()[1:]).sum()
    np.testing.assert_allclose(dist.graph.log_pseudo_determinant, expected, rtol=1e-12)
    # Equal terms are the worst case for rounding in a sum.
    assert np.isfinite(log_prob(dist, dist.bijector.forward(jnp.full(side**2, 1.3))))
    draws = dist.sample(jax.random.key(0), 4)
    energies = log_prob(dist, jnp.zeros(dist.shape)) - log_prob(dist, draws)
    assert (abs(energies - side**2 / 2) < 4 * side / np.sqrt(2)).all()


@pytest.mark.parametrize(
    ("edges", "n", "message"),
    [
        ([[0, 1], [1, 1]], None, r"edges\[1\] is \[1, 1\].*Drop the self loops"),
        ([[0, 1], [1, -1]], None, r"edges\[1, 1\] is -1.*counted from 0"),
        ([[0, 1.5]], None, r"edges\[0, 1\] is 1.5.*whole number"),
        ([[0, np.nan]], None, r"edges\[0, 1\] is nan"),
        (CONNECTED.T, None, r"shape \(2, 7\).*column_stack"),
        (np.eye(3, dtype=bool), None, "argwhere"),
        (sparse.eye_array(3), None, "nonzero"),
        ([[1], [0, 2], [1]], None, "lists of neighbours"),
        ([["a", "b"]], None, "Number the nodes from 0"),
        (CONNECTED + 1, None, "no edge at node 0.*edges - 1"),
        (CONNECTED + 1, 6, "is 6, but must be below n = 6.*subtract 1"),
        (ISLANDS, None, "no edge at node 3.*n="),
        ([], None, "empty.*n="),
    ],
)
def test_bad_edges_name_the_cure(edges, n, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pb.ICAR(edges, 1, n=n)


def test_other_mistakes_name_the_cure():
    with pytest.raises(TypeError, match=r"edges is traced.*out of data"):
        pb.Model({"x": lambda data: pb.ICAR(data["edges"], 1)}, data={"edges": CONNECTED})
    with pytest.raises(TypeError, match=r"initial is 3.*pb\.Normal"):
        pb.RandomWalk(5, 1, initial=3)
    with pytest.raises(ValueError, match="would make 2 walks"):
        pb.RandomWalk(5, 1, order=2, initial=pb.Normal([1000, 0], [200, 10]))
    with pytest.raises(ValueError, match="masked"):
        pb.ICAR(np.ma.masked_equal([[0, 1], [1, 2]], 2), 1)
    with pytest.raises(ValueError, match="n is 1, but must be at least 2"):
        pb.RandomWalk(1, 1, order=2)
