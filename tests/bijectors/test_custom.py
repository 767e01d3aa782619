import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from tests.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64")
WEIGHTS = np.arange(1.0, 5.0)


@pytest.mark.parametrize(
    ("forward", "is_elementwise"),
    [
        (lambda u: WEIGHTS * jax.nn.softplus(u) + WEIGHTS.sum(), True),
        (lambda u: jnp.where(u > 0, u, jnp.expm1(u)), True),
        (jax.vmap(jax.scipy.special.ndtr), True),
        (pb.unit_interval(4).forward, True),
        (lambda u: u[::-1] * WEIGHTS, False),
        (lambda u: u + u.sum(), False),
        (lambda u: jnp.exp(u) + 0.1 * u[0], False),
        (jax.jit(lambda u: jnp.roll(u, 1) ** 3), False),
    ],
)
def test_autodiff_log_det_matches_the_full_jacobian(forward, is_elementwise):
    bijector, u = pb.bijector(forward, shape=4), jnp.array([-1, 0.3, 0.7, 2])
    assert bijector.is_elementwise == is_elementwise
    found = jax.jit(bijector.forward_and_log_det)(u)[1]
    assert found == pytest.approx(np.linalg.slogdet(jax.jit(jax.jacfwd(forward))(u))[1])


def test_an_elementwise_map_forms_no_matrix():
    size = 1_000_000
    bijector = pb.bijector(lambda u: 2 * jnp.exp(u), shape=size)
    value, gradient = jax.jit(jax.value_and_grad(lambda u: bijector.forward_and_log_det(u)[1]))(
        jnp.ones(size)
    )
    assert value == pytest.approx(size * (1 + np.log(2)))
    np.testing.assert_allclose(gradient, 1)


@pytest.mark.parametrize("ours", [pb.cov_matrix(3), pb.repeat(pb.simplex(3), 3)])
def test_six_free_elements_of_nine_follow_the_shape_of_u(ours):
    custom = pb.bijector(ours.forward, shape=ours.free_shape)
    u = np.linspace(-1, 0.5, 6).reshape(ours.free_shape)
    found, expected = jax.jit(lambda u: [b.forward_and_log_det(u)[1] for b in (custom, ours)])(u)
    assert found == pytest.approx(expected)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="the limit is 2048"):
        pb.bijector(jnp.cumsum, shape=3000)
    with pytest.raises(TypeError, match="log_det must be a function"):
        pb.bijector(jnp.exp, log_det=0.0)


TANH = pb.bijector(jnp.tanh, jnp.arctanh)


@pytest.mark.parametrize(
    "bijector",
    [
        TANH,
        pb.chain(pb.affine(0, 1), pb.repeat(TANH, 2)),
        pb.bijector(jnp.tanh, jnp.arctanh, log_det=lambda u: jnp.log1p(-(jnp.tanh(u) ** 2))),
        pb.bijector(lambda u: jnp.tanh(u[::-1]), lambda x: jnp.arctanh(x[::-1]), shape=2),
    ],
)
def test_a_transformed_density_is_right_where_forward_saturates(bijector):
    points = np.array([0.9999999, -0.999999, 0.9999, 0.3], np.float32)
    log_prob = jax.value_and_grad(
        lambda x: pb.Transformed(pb.Normal(0, 6), bijector).log_prob(jnp.full(bijector.shape, x))
    )
    with jax.enable_x64(False):
        found = np.array(quick_jit(jax.vmap(log_prob))(points)) / np.prod(bijector.shape)
    x = points.astype(float)
    value = stats.norm(0, 6).logpdf(np.arctanh(x)) - np.log1p(-(x**2))
    assert value[0] == pytest.approx(11.578, abs=1e-3)
    np.testing.assert_allclose(found, [value, (2 * x - np.arctanh(x) / 36) / (1 - x**2)], rtol=1e-5)


@pytest.mark.parametrize("loop", ["scan", "while"])
def test_an_inverse_found_by_search_does_not_supply_the_log_det(loop):
    def bisect(x):
        def halve(_, ends):
            middle = ends.mean()
            return ends.at[(1000 + 3 * middle > x).astype(int)].set(middle)

        steps = 70 if loop == "scan" else jnp.where(x > 0, 70, 71)
        return jax.lax.fori_loop(0, steps, halve, jnp.stack([-x, x]))[1]

    found = quick_jit(pb.bijector(lambda u: 1000 + 3 * u, bisect).inverse_and_log_det)(2500.0)
    assert found == pytest.approx((500, -np.log(3)))


@pytest.mark.parametrize("rule", ["jvp", "vjp"])
def test_an_inverse_with_only_one_derivative_keeps_the_gradient(rule):
    def newton(x):
        return jax.lax.while_loop(
            lambda u: abs(u + u**3 - x) > 1e-12, lambda u: u - (u + u**3 - x) / (1 + 3 * u**2), x
        )

    if rule == "jvp":
        inverse = jax.custom_jvp(newton)
        inverse.defjvp(lambda x, dx: (u := newton(*x), dx[0] / (1 + 3 * u**2)))
    else:
        inverse = jax.custom_vjp(newton)
        inverse.defvjp(lambda x: (newton(x),) * 2, lambda u, du: (du / (1 + 3 * u**2),))

    def log_prob(m):
        bijector = pb.chain(pb.bijector(lambda u: u + u**3, inverse), pb.affine(m, 1))
        return pb.Transformed(pb.Normal(0, 1), bijector).log_prob(2.0)

    found = quick_jit(jax.value_and_grad(log_prob))(0.0)
    assert found == pytest.approx((stats.norm.logpdf(1) - np.log(4), (1 + 6 / 4) / 4))
