import numpy as np
import pytest
from arviz_stats.base import array_stats as arviz
from hypothesis import given
from hypothesis import strategies as st

from tests.results.fits import autoregressive, fit_of

AXES = {"chain_axis": 0, "draw_axis": 1}


@given(
    seed=st.integers(0, 1000),
    chains=st.integers(2, 5),
    draws=st.sampled_from([8, 13, 100, 501]),
    correlation=st.sampled_from([-0.8, 0, 0.5, 0.99]),
    decimals=st.sampled_from([1, 12]),
)
def test_summary_agrees_with_arviz(seed, chains, draws, correlation, decimals):
    x = np.exp(autoregressive(seed, (chains, draws, 3), correlation)).round(decimals)
    columns = fit_of({"x": x}).summary().columns
    with np.errstate(all="ignore"):
        expected = {
            "mean": x.mean(axis=(0, 1)),
            "sd": x.std(axis=(0, 1), ddof=1),
            "97.5%": np.quantile(x, 0.975, axis=(0, 1)),
            "mcse_mean": arviz.mcse(x, method="mean", **AXES),
            "mcse_sd": arviz.mcse(x, method="sd", **AXES),
            "ess_bulk": arviz.ess(x, method="bulk", **AXES),
            "ess_tail": arviz.ess(x, method="tail", prob=(0.05, 0.95), **AXES),
            "r_hat": arviz.rhat(x, **AXES),
        }
    for name, values in expected.items():
        np.testing.assert_allclose(columns[name], values, rtol=1e-8, err_msg=name)


def test_nested_r_hat_agrees_with_arviz():
    x = autoregressive(0, (32, 10), 0.7)
    expected = arviz.rhat_nested(x, np.repeat(np.arange(4), 8), **AXES)
    assert fit_of({"x": x}, superchains=4).summary()["x"]["r_hat_nested"] == pytest.approx(expected)


def test_rows_follow_their_names_across_blocks():
    base = autoregressive(0, (4, 1000, 60))
    draws = {
        "a": base[..., 0],
        "none": base[..., :0],
        "b": base[..., 1:51].reshape(4, 1000, 5, 10),
        "flag": base[..., 51] > 0,
    }
    fit = fit_of(draws)
    summary = fit.summary()
    assert len(summary) == 52
    assert summary["b[3, 7]"]["mean"] == pytest.approx(draws["b"][..., 3, 7].mean())
    assert fit.summary(["flag", "a"])["flag"] == pytest.approx(summary["flag"], nan_ok=True)
    with pytest.raises(ValueError, match="must be some of"):
        fit.summary("c")


def test_prints_to_the_precision_of_each_sd_and_keeps_names_as_text():
    x = autoregressive(0, (4, 1000))
    summary = fit_of({"<b>&": 1e6 + 1e-3 * x, "tiny": 1e-12 * x, "one": 1 + 0 * x}).summary()
    header, large, tiny, constant = (line.split() for line in str(summary).splitlines())
    assert header[:3] == ["mean", "sd", "2.5%"]
    assert abs(float(large[3]) - (1e6 - 1.96e-3)) < 2e-4
    assert 0.9e-12 < float(tiny[2]) < 1.1e-12
    assert constant[1:3] + constant[-1:] == ["1", "0", "-"]
    assert "<th>&lt;b&gt;&amp;</th>" in summary._repr_html_()
