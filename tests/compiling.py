"""Tests run a large program once, so nearly all of their time would go on optimising it."""

import functools
import os

import jax

_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_disable_hlo_passes": "fusion"}

# Set PULLBACK_OPTIMISE=1 to compile as users do, which takes several times as long.
quick_jit = functools.partial(
    jax.jit, compiler_options=None if os.environ.get("PULLBACK_OPTIMISE") else _UNOPTIMISED
)
