import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import pullback as pb
from pullback.special.interpolation import WORTH_A_TABLE, interpolate
from tests.compiling import quick_jit

P = np.append([0, 1, 0.5, 0.25, 2.0**-30], np.random.default_rng(0).random(WORTH_A_TABLE))


def kinked_logit(kink, p, complement):
    return jnp.log(p) - jnp.log(complement) + kink * jnp.maximum(p - 0.3, 0)


run = jax.jit(lambda kink, p: interpolate(kinked_logit, kink, p))


@pytest.mark.parametrize(
    ("kink", "extra"), [(0.0, 0.1), (1e-6, 0.1), (0.0, 1e-300), (0.0, np.nan), (0.0, 2.0)]
)
def test_is_exact_with_a_kink_or_beyond_the_table(x64, kink, extra):
    p = np.append(P, extra).reshape(2, -1)
    expected = special.logit(p) + kink * np.maximum(p - 0.3, 0)
    np.testing.assert_allclose(run(kink, p), expected, rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize(("kink", "is_tabled"), [(0.0, True), (1.0, False)])
def test_a_smooth_function_is_evaluated_only_at_the_nodes(kink, is_tabled):
    sizes = []

    def counted(kink, p, complement):
        jax.debug.callback(lambda p: sizes.append(p.size), p)
        return kinked_logit(kink, p, complement)

    p = P.astype(np.float32)
    found = np.asarray(quick_jit(lambda k, p: interpolate(counted, k, p))(kink, p))
    jax.effects_barrier()
    assert (sum(sizes) < p.size) == is_tabled
    expected = special.logit(p.astype(float)) + kink * np.maximum(p - 0.3, 0)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_many_quantiles_of_a_truncated_family_and_their_gradient(x64):
    def isf(scale):
        return pb.Normal(0, scale).truncate(0, 3 * scale).isf(P)

    found, (_, slope) = jax.jit(lambda s: (isf(s), jax.jvp(isf, (s,), (1.0,))))(2.0)
    expected = special.erfinv((1 - P) * (1 - 2 * stats.norm.sf(3))) * 2**0.5
    np.testing.assert_allclose((found / 2, slope), (expected, expected), rtol=1e-10)
    assert (found.min(), found.max()) == (0, 6)
