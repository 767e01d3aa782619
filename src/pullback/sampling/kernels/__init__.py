"""Markov transitions of one chain under a unit metric.

Each other module here defines a `Kernel` called ``KERNEL``, and its name is a ``method``.
"""

import functools
import importlib
import pkgutil

from pullback.sampling.kernels.base import MAX_STEPS, Info, Kernel, Params, Point, improbable_gap

__all__ = ["MAX_STEPS", "NAMES", "Info", "Kernel", "Params", "Point", "improbable_gap", "kernel"]

NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__) if module.name != "base")


@functools.cache
def kernel(name: str) -> Kernel:
    return importlib.import_module(f"{__name__}.{name}").KERNEL
