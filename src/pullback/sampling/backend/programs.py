"""Compiling each program once, on another thread. Data and tuning are its arguments."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from pullback.base.hoisting import varying_work
from pullback.model import Model
from pullback.model.cache import per_signature
from pullback.sampling.backend.devices import on_cpu
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.centring import classify

# Level 1 compiles a quarter faster and runs as fast. Wide vectors speed up exp and log.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
_MAX_KEPT = 64
_COMPILERS = ThreadPoolExecutor(3, thread_name_prefix="pullback-compiler")


class Cache:
    def __init__(self, cpu_options: Mapping[str, Any] = _CPU_OPTIONS) -> None:
        self.compiled: dict[Hashable, Future[Any]] = {}
        self._cpu_options = dict(cpu_options)

    def compile(
        self, key: Hashable, build: Callable[..., Any], args: Sequence[Any], **options: Any
    ) -> Future[Any]:
        """Trace ``build()`` on this thread, with its settings, and compile it on another."""
        if (found := self.compiled.get(key)) is None:
            jitted = jax.jit(
                build(), compiler_options=self._cpu_options if on_cpu() else None, **options
            )
            found = self.compiled[key] = _COMPILERS.submit(jitted.lower(*args).compile)
            for stale in list(self.compiled)[:-_MAX_KEPT]:
                self.compiled.pop(stale, None)
        return found


# Warm-up's sums are many and short, and this pass would split each into several kernels to compile.
WITHOUT_MODEL = Cache(_CPU_OPTIONS | {"xla_disable_hlo_passes": "tree_reduction_rewriter"})


class Programs(Cache):
    """For one model signature and precision."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.structure = jax.tree.structure(model)
        self.standardised, self.without_prior = classify(model)
        self._found: dict[Hashable, Any] = {}
        self.seconds_per_step: dict[Hashable, float] = {}
        self.seconds_per_call: dict[Hashable, float] = {}
        # So that the model is traced and differentiated once, for all of its programs.
        self.density = jax.jit(lambda coordinates, model, z: coordinates.log_density(model, z))
        dtype = jax.dtypes.canonicalize_dtype(np.float64)
        self._example = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)),
            (Coordinates.identity(model.dimension, dtype), model, np.zeros(model.dimension)),
        )

    def once[Result](
        self, function: Callable[..., Result], model: Model, *args: Hashable
    ) -> Result:
        """For a function that reads only the shapes of the model's data."""
        if (key := (function, *args)) not in self._found:
            self._found[key] = function(model, *args)
        return self._found[key]

    @functools.cached_property
    def gradient_error(self) -> str | None:
        """Why JAX cannot differentiate the model."""
        self.density.trace(*self._example)
        try:
            jax.eval_shape(jax.value_and_grad(self.density, 2), *self._example)
        except (ValueError, NotImplementedError) as error:
            return str(error)
        return None

    @functools.cached_property
    def work(self) -> float:
        """The values that the density reads. It is never timed, since that would change the draws.

        Infinite if it depends on the point, as a solver's does.
        """
        _, model, u = self._example
        return varying_work(lambda model, u: model.evaluate(u).log_density(), model, u)

    @property
    def has_bounded_cost(self) -> bool:
        return self.work < math.inf


programs_for = per_signature(Programs)
