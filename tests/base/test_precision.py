import contextlib
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from tests.sampling.assertions import assert_moments

DEBUGGING = {
    "jax_numpy_dtype_promotion": "strict",
    "jax_numpy_rank_promotion": "raise",
    "jax_disable_jit": True,
}


@contextlib.contextmanager
def on_this_thread():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.disable_jit():
        yield


@contextlib.contextmanager
def globally():
    before = {name: jax.config.values[name] for name in DEBUGGING}
    try:
        for name, value in DEBUGGING.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def observed(mu):
    # Broadcasts a vector against a matrix, and multiplies a float by an integer.
    return {"y": pb.Normal(mu * jnp.ones((3, 1), int) + jnp.zeros(1), 1)}


def test_inference_works_under_jaxs_debugging_options_and_leaves_them_set():
    y = np.array([[1], [2], [5]])
    with on_this_thread():
        model = pb.Model({"mu": pb.Normal(0, 1)}, observed=observed, data={"y": y})
    # The posterior is N(2, 1/2).
    for options in (on_this_thread, globally):
        with options():
            fit = pb.extend(model, pb.sample(model, seed=1))
            assert_moments(fit.draws["mu"], 2, 0.5)
            many = pb.sample_many(model, {"y": np.stack([y, -y])}, seed=1)
            assert_moments(many.draws["mu"][1], -2, 0.5)
            assert pb.find_map(model, scale="constrained").params["mu"] == pytest.approx(2)
            assert pb.laplace(model).cov == pytest.approx(0.25)
            assert pb.integrate(model).sd["mu"] == pytest.approx(0.5)
            assert_moments(pb.predict(model, fit, seed=1)["y"][..., 0, 0], 2, 1.25**0.5)
            np.testing.assert_allclose(
                pb.log_likelihood(model, fit)["y"],
                stats.norm.logpdf(y, fit.draws["mu"][..., None, None]),
            )
            assert_moments(model.sample_prior(1, 4000)["mu"].reshape(4, -1), 0, 1)
            assert pb.check_bijector(pb.positive()).verdict == "pass"
            assert {name: jax.config.values[name] for name in DEBUGGING} == DEBUGGING


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")
def test_a_forked_process_is_refused_only_if_jax_had_started():
    output = subprocess.run(
        [sys.executable, "-m", "tests.base.forked_run"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    said = dict(line.split(": ", 1) for line in output.splitlines())
    assert said.pop("early") == "('1.500000', 2)"
    assert said.pop("parent") == "1.500000"
    assert said.pop("summary") == "True"
    assert len(said) == 11
    for message in said.values():
        assert "forked after JAX had started" in message
        assert "spawn" in message
