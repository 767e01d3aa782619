import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from pullback.results.diagnostics import ESS_LIMIT, RHAT_LIMIT, diagnose, screen
from pullback.results.elements import Elements


@given(st.integers(0, 1000), st.sampled_from([None, 2]))
def test_screening_is_exact_wherever_a_limit_is_passed(seed, superchains):
    rng = np.random.default_rng(seed)
    memory = np.linspace(-0.3, 0.9, 12)
    x = np.stack([signal.lfilter([1], [1, -a], rng.normal(size=(4, 501))) for a in memory], -1)
    first = np.arange(4)[:, None, None] == 0
    draws = {
        "normal": 1e9 + x,
        "shifted": x + first * rng.uniform(0, 0.5, 12),
        "narrowed": x * np.where(first, rng.uniform(0.5, 1, 12), 1),
        "skewed": np.exp(x * rng.uniform(0, 1, 12)),
        "odd": np.stack([x[..., 0] > 0, 0 * x[..., 0], 1e300 * x[..., 0], np.nan * x[..., 0]], -1),
    }
    exact, quick = (np.array(f(Elements(draws), superchains)) for f in (diagnose, screen))
    passes = (exact[:2] < ESS_LIMIT).any(axis=0) | (exact[2:4] > RHAT_LIMIT).any(axis=0)
    assert passes.any()
    np.testing.assert_allclose(quick[:, passes], exact[:, passes], rtol=1e-12)
    np.testing.assert_allclose(quick, exact, rtol=0.2)
    assert (abs(quick[0] / exact[0] - 1) > 1e-9).any()
