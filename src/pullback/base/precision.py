"""The JAX settings that inference runs under, set without touching global JAX state."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

# The options that inference depends on, each with the context manager that sets it on one thread.
_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "jax_enable_x64": jax.enable_x64,
    "jax_default_device": jax.default_device,
    "jax_default_matmul_precision": jax.default_matmul_precision,
    "jax_numpy_dtype_promotion": jax.numpy_dtype_promotion,
    "jax_numpy_rank_promotion": jax.numpy_rank_promotion,
    "jax_disable_jit": jax.disable_jit,
}


@contextmanager
def working_precision(dtype: DTypeLike = np.float64) -> Iterator[None]:
    """Compute in ``dtype`` on this thread, with matrix products never rounded to TF32.

    Promotion and compilation are at JAX's defaults, which BlackJAX, Optax and the programs that
    are compiled ahead of time rely on. A forked process in which JAX cannot run is refused.
    """
    _FORK_GUARD.require_own_backend()
    settings = {
        "jax_enable_x64": np.dtype(dtype) == np.float64,
        "jax_default_matmul_precision": "highest",
        "jax_numpy_dtype_promotion": "standard",
        "jax_numpy_rank_promotion": "allow",
        "jax_disable_jit": False,
    }
    with _applied(settings):
        yield


def with_current_settings(task: Callable[[], None]) -> Callable[[], None]:
    """``task``, to run on another thread under the JAX settings that this thread has now."""
    settings = {name: getattr(jax.config, name) for name in _OPTIONS}

    def carried() -> None:
        with _applied(settings):
            task()

    return carried


@contextmanager
def _applied(settings: dict[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in settings.items():
            if getattr(jax.config, name) != value:  # Each context takes as long as a small call.
                stack.enter_context(_OPTIONS[name](value))
        yield


class _ForkGuard:
    """Knows which process started JAX's backend, since a fork leaves its threads behind."""

    def __init__(self) -> None:
        self._owner: int | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork)

    def _before_fork(self) -> None:
        if self._owner is None and _backend_has_started():
            self._owner = os.getpid()

    def require_own_backend(self) -> None:
        if self._owner not in (None, os.getpid()):
            raise RuntimeError(
                "This process was forked after JAX had started, so JAX would hang or crash in it. "
                'Start workers with multiprocessing.get_context("spawn") or "forkserver", or use '
                "threads or pb.sample_many."
            )


def _backend_has_started() -> bool:
    """JAX's one public sign of it is that the number of devices can no longer change."""
    count = jax.config.values["jax_num_cpu_devices"]
    try:
        jax.config.update("jax_num_cpu_devices", count - 1)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", count)
    return False


_FORK_GUARD = _ForkGuard()
