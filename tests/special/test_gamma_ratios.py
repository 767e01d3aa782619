import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp

from pullback.special.gamma_ratios import log_beta, log_gamma

evaluate = jax.jit(jax.value_and_grad(log_beta))
slopes = jax.jit(jax.value_and_grad(jax.grad(log_gamma)))


@given(st.floats(-3, 3) | st.floats(-150, 300))
def test_the_derivatives_of_log_gamma_match_mpmath(x64, log10_x):
    x = 10**log10_x
    first, second = slopes(x)
    assert first == pytest.approx(float(mp.digamma(x)), rel=1e-14, abs=2e-15)
    assert second == pytest.approx(float(mp.psi(1, x)), rel=1e-13, abs=1e-150)


@given(st.floats(-6, 14), st.floats(-6, 14))
def test_log_beta_and_its_gradient_match_mpmath(x64, log10_a, log10_b):
    a, b = 10**log10_a, 10**log10_b
    value, gradient = evaluate(a, b)
    with mp.workdps(60):
        total = mp.mpf(a) + b
        exact = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(total)
        exact_gradient = mp.digamma(a) - mp.digamma(total)
    assert value == pytest.approx(float(exact), rel=1e-12, abs=1e-13)
    assert gradient == pytest.approx(float(exact_gradient), rel=1e-9, abs=1e-9)
