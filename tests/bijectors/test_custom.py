import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb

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
