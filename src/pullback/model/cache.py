"""Keeping what was compiled for the last few models, without their data."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from pullback.model.model import Model


def per_signature[Built](build: Callable[[Model], Built]) -> Callable[[Model], Built]:
    """Call ``build`` once for each model signature and precision."""

    @functools.lru_cache(maxsize=16)
    def entry(signature: tuple[Any, ...], x64: bool) -> list[Built]:
        return []

    def cached(model: Model) -> Built:
        found = entry(model.signature, jax.config.jax_enable_x64)
        if not found:
            found.append(build(model))
        return found[0]

    return cached
