"""A masked or zero-weight term adds nothing, however it is written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import pullback as pb
from tests.sampling.assertions import assert_moments

Y, MASK = np.array([0.2, 0.0, 0.7, 1.0, -999.0]), np.array([1.0, 0, 1, 0, 0])
FORMS = {
    "where": lambda each, mask: jnp.where(mask, each, 0).sum(),
    "product": lambda each, mask: (mask * each).sum(),
    "booleans": lambda each, mask: (each * (mask > 0)).sum(),
    "integers": lambda each, mask: (mask.astype(int) * each).sum(),
    "dot": lambda each, mask: mask @ each,
    "of a sum": lambda each, mask: (mask * (0.5 * each + each / 2)).sum(),
    "matrix": lambda each, mask: (jnp.stack([each, each]) @ mask).mean(),
    "einsum": lambda each, mask: jnp.einsum("ij,ij->", each[None], mask[None]),
    "stack": lambda each, mask: (jnp.stack([each, each]) * mask).sum() / 2,
    "checkpoint": jax.checkpoint(lambda each, mask: (mask * each).sum()),
    "scan": lambda *both: jax.lax.scan(lambda s, x: (s + x[0] * x[1], None), 0.0, both)[0],
    "from a helper": lambda *both: jnp.vdot(*jax.jit(lambda each, mask: (each, 1 * mask))(*both)),
    "jitted": jax.jit(lambda each, mask: (mask * each).sum()),
}


def masked(form):
    return pb.Model(
        {"a": pb.Exponential(rate=1)},
        lambda a, data: FORMS[form](pb.Beta(a, 1).log_prob(data["y"]), data["mask"]),
        data={"y": Y, "mask": MASK},
    )


@pytest.mark.parametrize("form", FORMS)
def test_value_and_gradient_are_those_of_the_other_rows(x64, form):
    for a in (0.5, 1.0, 3.0):
        rate = 1 - np.log(0.2 * 0.7)
        found = jax.value_and_grad(masked(form).unconstrained_log_density)(np.log([a]))
        expected = 3 * np.log(a) - rate * a - np.log(0.2 * 0.7), 3 - rate * a
        np.testing.assert_allclose(np.hstack(found), expected)


def test_a_log_prob_that_is_made_and_weighted_inside_a_loop(x64):
    def log_density(a):
        def add(i, total):
            return total + jnp.asarray(MASK)[i] * pb.Beta(a, 1).log_prob(jnp.asarray(Y)[i])

        return jax.lax.fori_loop(0, 5, add, 0.0)

    model = pb.Model({"a": pb.real()}, log_density)
    found = jax.value_and_grad(model.unconstrained_log_density)(np.array([2.0]))
    np.testing.assert_allclose(np.hstack(found), [np.log(4 * 0.14), 1 + np.log(0.14)])


def test_a_product_with_a_mask_is_sampled():
    posterior = stats.gamma(3, scale=1 / (1 - np.log(0.2 * 0.7)))
    assert_moments(
        pb.sample(masked("product"), seed=1).draws["a"], posterior.mean(), posterior.std()
    )


@pytest.mark.parametrize("form", ["product", "dot"])
def test_a_weight_that_is_not_zero_keeps_an_impossible_value_impossible(form):
    model = masked(form).with_data({"mask": [1, 0, 1, 0, 1e-300]})
    with jax.enable_x64(True):
        assert model.unconstrained_log_density(-np.ones(1)) == -np.inf


def test_pointwise_terms_with_a_weight_of_zero_are_zero():
    model = pb.Model(
        {"a": pb.positive()},
        observed=lambda a, data: {"y": data["mask"] * pb.Beta(a, 2).log_prob(data["y"])},
        data={"y": Y, "mask": MASK},
    )
    expected = np.zeros(5)
    expected[MASK > 0] = np.log([0.2**2 * 0.8, 0.7**2 * 0.3]) - special.betaln(3, 2)
    np.testing.assert_allclose(pb.log_likelihood(model, {"a": 3.0})["y"], expected)
