import threading
from contextlib import ExitStack

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

from pullback.base import threads
from pullback.base.precision import working_precision
from pullback.base.threads import in_parallel, one_blas_thread


def blas_limits():
    return {each["num_threads"] for each in threads._blas().info()}


def test_overlapping_holders_keep_blas_limited_and_then_restore_it():
    if not blas_limits():
        pytest.skip("This BLAS has no limit to set.")
    with threadpoolctl.threadpool_limits(2, "blas"), ExitStack() as first, ExitStack() as second:
        first.enter_context(one_blas_thread(True))
        second.enter_context(one_blas_thread(True))
        first.close()
        assert blas_limits() == {1}
        second.close()
        assert blas_limits() == {2}


def test_every_thread_has_the_callers_jax_settings_and_then_loses_them(monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 2)
    both = threading.Barrier(2, timeout=60)

    def settings(_):
        both.wait()
        config = jax.config
        return (
            jnp.result_type(float),
            config.jax_default_device,
            config.jax_default_matmul_precision,
            config.jax_numpy_dtype_promotion,
            config.jax_numpy_rank_promotion,
            config.jax_disable_jit,
        )

    device = jax.devices()[0]
    with (
        working_precision(),
        jax.default_device(device),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.disable_jit(),
    ):
        expected = np.float64, device, "highest", "strict", "raise", True
        assert in_parallel(settings, range(2)) == [expected] * 2
    expected = np.float32, None, None, "standard", "allow", False
    assert in_parallel(settings, range(2)) == [expected] * 2
