"""The contract of every transport: it is a bijection, and its log-det is that of its Jacobian."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.affine import Dense, LowRank, affine
from pullback.sampling.transports.centring import PartialCentring, classify
from pullback.sampling.transports.conditional import ConditionalGaussian
from pullback.sampling.transports.latent import LatentBlock
from pullback.sparse.factorisations import Elimination
from pullback.sparse.patterns import graph_of
from tests.compiling import quick_jit
from tests.sampling.models import FAMILIES, SHAPES, WIDE

pytestmark = pytest.mark.usefixtures("x64")

MIXTURES = pb.Model(
    {
        "w": pb.Beta(2, 2),
        "moving": lambda w: pb.Mixture([w, 1 - w], pb.Normal([w, 0], [0.01, 1 + w])).expand(2),
        "child": lambda moving: pb.Normal(moving, 1),
        "share": pb.Mixture([0.8, 0.2], [pb.Beta(20, 60), pb.Uniform(0, 1)]),
        "below": pb.Mixture([0.5, 0.5], pb.Logistic([-3, 0], 1)).truncate(upper=1),
        "supports": pb.Mixture([0.5, 0.5], [pb.HalfNormal(0.1), pb.Cauchy(0, 1)]),
        "mapped": pb.Transformed(pb.Mixture([0.5, 0.5], pb.Laplace(0, [0.1, 1])), pb.positive()),
    },
    lambda child: -jnp.sum(child**2),
)
LATENT = pb.Model(
    {
        "sd": pb.HalfNormal(1),
        "mixed": pb.real(4),
        "groups": lambda sd: pb.Normal(sd, sd).expand(3),
        "series": lambda sd: pb.AR1(5, sd, 0.5, sd),
        "map": lambda sd: pb.ICAR([[0, 1], [1, 2], [2, 3]], sd),
        "rate": pb.Gamma(2, rate=1),
    },
    lambda mixed, groups, series, map, rate: (
        pb.Normal(0, jnp.exp(mixed[1])).log_prob(mixed + map).sum()
        + pb.Poisson(log_rate=series + groups[np.array([0, 0, 1, 2, 2])]).log_prob(2).sum()
        + jnp.sin(3 * rate * groups[0])  # So that the Hessian is not always definite.
    ),
)
MODELS = {"families": FAMILIES, "shapes": SHAPES, "wide": WIDE, "mixtures": MIXTURES}


def parts_of_metric(dimension, rank):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0][:rank]
    centre, scale = rng.normal(size=dimension) / 3, rng.uniform(0.3, 1.5, dimension)
    return centre, scale, basis, rng.uniform(0.1, 2, rank)


def metric(model, rank):
    return affine(*parts_of_metric(model.dimension, rank), rank, np.float64)


def centring(model):
    log_curvature, slope = np.random.default_rng(1).normal(size=(2, model.dimension))
    return PartialCentring(np.exp(log_curvature), slope)


def coordinates(model):
    return Coordinates(metric(model, 6), centring(model))


def conditional(model, is_dense):
    """All but `sd` and one element of `mixed` are latent."""
    elements = np.delete(np.arange(model.dimension), [0, 2])
    size, anchor = len(elements), np.random.default_rng(3).normal(size=len(elements)) / 2
    pattern = np.array(np.tril_indices(size))
    elimination = None if is_dense else Elimination.of(graph_of(size, *pattern), False, np.inf)
    block = LatentBlock(elements, pattern, elimination)
    return ConditionalGaussian(PartialCentring(*np.zeros((2, size + 2))), anchor, 0.0, block)


def points(model):
    return np.random.default_rng(2).normal(size=(3, model.dimension))


def assert_is_a_transport(transport, model):
    @quick_jit
    def there_and_back(transport, z):
        (u, log_det), pull = jax.vjp(lambda z: transport.forward(model, z), z)
        (jacobian,) = jax.vmap(lambda row: pull((row, jnp.zeros(()))))(jnp.eye(len(z)))
        return u, log_det, jacobian, transport.inverse(model, u)

    for z in points(model):
        u, log_det, jacobian, back = there_and_back(transport, z)
        assert np.abs(u - z).max() > 0.1
        np.testing.assert_allclose(back, z, atol=1e-9)
        assert log_det == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-9)


TRANSPORTS = {
    "diagonal": (Dense, FAMILIES, functools.partial(metric, rank=0)),
    "dense": (Dense, FAMILIES, functools.partial(metric, rank=FAMILIES.dimension)),
    "rank 0": (LowRank, WIDE, functools.partial(metric, rank=0)),
    "rank 6": (LowRank, WIDE, functools.partial(metric, rank=6)),
    "full rank": (LowRank, WIDE, functools.partial(metric, rank=WIDE.dimension)),
    "centring of families": (PartialCentring, FAMILIES, centring),
    "centring of shapes": (PartialCentring, SHAPES, centring),
    "quantiles of mixtures": (PartialCentring, MIXTURES, centring),
    "dense conditional": (ConditionalGaussian, LATENT, lambda model: conditional(model, True)),
    "sparse conditional": (ConditionalGaussian, LATENT, lambda model: conditional(model, False)),
    "dense coordinates": (Coordinates, SHAPES, coordinates),
    "low-rank coordinates": (Coordinates, WIDE, coordinates),
}


@pytest.mark.parametrize("name", TRANSPORTS)
def test_a_transport_is_a_bijection_with_the_log_det_of_its_jacobian(name):
    kind, model, build = TRANSPORTS[name]
    assert isinstance(build(model), kind)
    assert_is_a_transport(build(model), model)


@pytest.mark.parametrize(
    ("model", "on_cpu"),
    [(FAMILIES, True), (WIDE, True), (WIDE, False)],
    ids=["dense", "cpu", "gpu"],
)
def test_a_metric_is_its_matrix(monkeypatch, model, on_cpu):
    taken = []

    def default_branch(*args, default, **branches):
        taken.append(default)
        return default(*args)

    if not on_cpu:
        monkeypatch.setattr(jax.lax, "platform_dependent", default_branch)
    centre, scale, basis, stretch = parts_of_metric(model.dimension, 6)
    matrix = np.diag(scale) @ (np.eye(model.dimension) + basis.T @ np.diag(stretch - 1) @ basis)
    own, z, axes = metric(model, 6), points(model), np.array([0, 5])
    close = functools.partial(np.testing.assert_allclose, atol=1e-10)

    @quick_jit
    def maps(own, z):
        v, pull = jax.vjp(lambda z: own.forward(model, z)[0], z)
        return v, *pull(z), own.whiten_gradient(z), own.unwhiten_gradient(z), own.inverse(model, v)

    v, pulled, whitened, unwhitened, back = maps(own, z)
    assert bool(taken) != on_cpu
    close(v, centre + z @ matrix.T)
    close([pulled, whitened], 2 * [z @ matrix])
    close([unwhitened @ matrix, back], [z, z])
    close(own.log_det, np.linalg.slogdet(matrix)[1])
    close(own.marginal_scales(axes), np.sqrt(np.diag(matrix @ matrix.T))[axes])


@pytest.mark.parametrize("name", MODELS)
def test_the_density_and_values_are_the_models_pulled_back(name):
    model = MODELS[name]

    @quick_jit
    def both_ways(own, z):
        u, log_det = own.forward(model, z)
        expected = model.unconstrained_log_density(u) + log_det, model.constrain(u), log_det
        return (own.log_density(model, z), *own.constrain(model, z)), expected

    for z in points(model):
        found, expected = both_ways(coordinates(model), z)
        assert np.isfinite(found[0])
        jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-9), found, expected)


def test_a_conditional_gaussian_has_the_models_density_pulled_back_and_lowers_for_cuda():
    @quick_jit
    def both_ways(own, w):
        u, log_det = own.forward(LATENT, w)
        return own.log_density(LATENT, w), LATENT.unconstrained_log_density(u) + log_det

    own, gradient = conditional(LATENT, False), jax.grad(ConditionalGaussian.log_density, 2)
    for w in points(LATENT) / 3:
        found, expected = both_ways(own, w)
        assert np.isfinite(found)
        np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert jax.export.export(jax.jit(gradient), platforms=["cuda"])(own, LATENT, w).out_avals


def test_every_child_is_standardised_unless_its_parent_only_shifts_it():
    assert set(classify(FAMILIES)[0]) == {"level", "nested", "rate", "pairs"}
    assert classify(SHAPES)[0] == ("beta", "gamma", "inverse", "above", "below", "shares")
    assert classify(WIDE)[0] == ("normal", "cauchy", "laplace")
    shifted = pb.Model(
        {"rate": pb.positive(), "x": lambda rate: pb.Gamma(2, rate=rate)}, lambda: 0.0
    )
    assert classify(shifted) == ((), ("rate",))


def test_a_mixture_is_standardised_whether_or_not_it_has_parents():
    assert set(classify(MIXTURES)[0]) == {slot.name for slot in MIXTURES.slots} - {"w"}
    v = points(MIXTURES)[0]
    u, _ = quick_jit(centring(MIXTURES).forward)(MIXTURES, v)
    assert (u != v)[1:].all()


def test_the_true_curvature_and_slope_make_a_normal_conditional_standard():
    curvature, slope = np.ones(WIDE.dimension), np.zeros(WIDE.dimension)
    slope[1:51] = WIDE.data
    gradient = quick_jit(jax.grad(PartialCentring(curvature, slope).log_density, 1))
    for v in points(WIDE):
        np.testing.assert_allclose(gradient(WIDE, v)[1:51], -v[1:51], atol=1e-10)


def test_rough_coordinates_flatten_the_funnels_of_other_families():
    # Deep in the funnel, v is standard normal, but for the correlation within the Dirichlet.
    v = points(SHAPES)[0]
    v[0], v[-4:] = 16, 0
    found = quick_jit(Coordinates.log_density)(Coordinates.identity(len(v), float), SHAPES, v)
    correlation = 0.5 / np.sqrt(1.5 * 2.3)
    expected = stats.norm(5, 2).logpdf(16) + stats.norm.logpdf(v[1:]).sum()
    assert found == pytest.approx(expected - np.log1p(-(correlation**2)), abs=0.01)


def test_an_infinite_density_is_nan_so_that_no_chain_accepts_it():
    model = pb.Model({"x": pb.real()}, lambda x: jnp.where(x > 5, jnp.inf, -x))
    found = [Coordinates.identity(1, float).log_density(model, jnp.array([x])) for x in (1.0, 6.0)]
    np.testing.assert_equal(np.array(found), [-1, np.nan])
