import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

import pullback as pb

INF = np.inf


def log_det(bijector, u):
    return bijector.forward_and_log_det(u)[1]


@pytest.mark.parametrize(
    ("bijector", "u", "expected"),
    [
        (pb.affine(1, 3), 0.2, 1.098612),
        (pb.interval(-INF, 5), 0.7, 0.7),
        (pb.bijector(lambda u: 5 - jnp.exp(u)), 0.7, 0.7),
        (pb.affine(np.zeros(200), 0.01), np.ones(200), -921.034037),
        (pb.bijector(lambda u: 0.01 * u, shape=200), np.ones(200), -921.034037),
        (pb.interval(-1, 1), 80.0, -79.306853),
    ],
)
def test_known_log_dets(x64, bijector, u, expected):
    assert log_det(bijector, u) == pytest.approx(expected, abs=1e-6)


def test_unit_interval_does_not_saturate_in_float32():
    value, gradient = jax.value_and_grad(lambda u: log_det(pb.unit_interval(), u))(20.0)
    assert value.dtype == np.float32
    assert (value, gradient) == pytest.approx((-20, -1))


@pytest.mark.parametrize("u", [0.0, 30.0])
def test_traced_bounds_may_be_infinite(u):
    lower, upper = jnp.array([-INF, 0, -INF, 0]), jnp.array([INF, INF, 1, 1])

    def total(u, lower, upper):
        x, log_det = pb.interval(lower, upper).forward_and_log_det(u)
        return x.sum() + log_det, (x, log_det)

    evaluate = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))
    gradients, (x, log_det) = evaluate(jnp.full(4, u), lower, upper)
    assert np.isfinite(gradients).all()
    if u == 0:
        np.testing.assert_allclose(x, [0, 1, 0, 0.5])
        assert log_det == pytest.approx(-1.386294)


def test_vmaps_over_bounds():
    lower, upper = jnp.array([-INF, 0, -INF, 1]), jnp.array([INF, INF, 1, 3])
    intervals = jax.vmap(pb.interval)(lower, upper)
    np.testing.assert_allclose(jax.vmap(lambda b: b.forward(0.0))(intervals), [0, 1, 0, 2])
    x = jax.vmap(lambda a, b: pb.ordered(2, lower=a, upper=b).forward(jnp.zeros(2)))(lower, upper)
    np.testing.assert_allclose(x, [[0, 1], [1, 2], [-1, 0], [5 / 3, 7 / 3]], rtol=1e-6)


def test_crossed_traced_bounds_give_nan():
    assert np.isnan(jax.jit(lambda upper: log_det(pb.interval(1, upper), 0.0))(1.0))


@pytest.mark.parametrize("rows", [2, 3])
def test_repeat_counts_each_row_once(rows):
    u = np.arange(3.0 * rows).reshape(rows, 3) / 4
    assert log_det(pb.repeat(pb.ordered(3), rows), u) == pytest.approx(u[:, 1:].sum())


def test_autodiff_takes_the_free_coordinates_of_a_custom_map(x64):
    for ours in (pb.simplex(3), pb.corr_matrix(3), pb.cov_matrix(2)):
        custom = pb.bijector(ours.forward, shape=ours.free_shape)
        u = np.linspace(-1, 0.5, *ours.free_shape)
        both = jax.jit(lambda u, a=ours, b=custom: (log_det(a, u), log_det(b, u)))(u)
        assert both[0] == pytest.approx(both[1])


@pytest.mark.parametrize("k", [2, 5])
def test_unit_vector_radial_term_integrates_to_one(x64, k):
    sphere, direction = pb.unit_vector(k), np.ones(k) / np.sqrt(k)
    at = jax.jit(sphere.forward_and_log_det)
    mass, _ = integrate.quad(lambda r: r ** (k - 1) * np.exp(at(r * direction)[1]), 0, 15)
    assert mass == pytest.approx(1)
    np.testing.assert_allclose(at(7 * direction)[0], direction)
    assert sphere.contains(direction)
    assert not sphere.contains(2 * direction)


def test_float64_arguments_are_not_rounded_when_built_in_float32():
    bijector = pb.interval(0.1, [0.1 + 1e-12])
    with jax.enable_x64(True):
        assert 0.1 < bijector.forward([0.0])[0] < 0.1 + 1e-12


def test_is_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        pb.positive().reference = 2.0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pb.interval(1, 1), "lower < upper"),
        (lambda: pb.interval([0, 2], [1, 1]), r"\[1\] is \[2., 1.\]"),
        (lambda: pb.interval(np.nan, 1), "lower < upper"),
        (lambda: pb.interval([0, 0], 1, shape=3), "do not broadcast"),
        (lambda: pb.ordered(3, lower=2, upper=1), "lower < upper"),
        (lambda: pb.ordered(2, lower=[0, 1]), "scalars"),
        (lambda: pb.positive(reference=0), "reference is 0.0"),
        (lambda: pb.simplex(0), "at least 1"),
        (lambda: pb.real(2.5), "must be an int"),
        (lambda: pb.affine(0, 0), "non-zero"),
        (lambda: pb.affine(0, np.ones((2, 2))), "lower triangular"),
        (lambda: pb.chain(pb.real(2), pb.real(3)), "takes shape"),
        (lambda: pb.chain(pb.sum_to_zero(3), pb.affine(0, 2)), "Put it last"),
        (lambda: pb.chain(pb.real(), jnp.exp), "pb.bijector"),
        (lambda: pb.positive().forward(np.ones(3)), "jax.vmap"),
        (lambda: pb.bijector(jnp.exp).inverse(1.0), "no inverse"),
        (lambda: pb.bijector(lambda u: jnp.tile(u, 3), shape=2), "Pass log_det"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
