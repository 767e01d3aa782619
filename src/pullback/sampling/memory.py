"""Refusing, before it starts, a run that this machine cannot hold."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path

from pullback.model import Model
from pullback.sampling.programs import kept_outputs
from pullback.sampling.settings import Settings

_STATS_BYTES = 50
_DIAGNOSTICS_BYTES = 200  # For each draw, while one element is ranked.
_WINDOW_BYTES = 64 * 2 * 8  # For each chain and dimension: the longest planned warm-up window.
# Keys come from a 32-bit iteration, and warm-up may thin and repeat a run.
_MOST_TRANSITIONS = 10**8


def require_room(model: Model, settings: Settings, draws: int, *, fits: int = 1) -> None:
    needed, limit = bytes_needed(model, settings, draws, fits=fits), memory_limit()
    if needed > limit:
        many = f"{fits:,} data sets x " * (fits > 1)
        raise MemoryError(
            f"{many}{settings.chains:,} chains x {draws:,} draws of this model need "
            f"{needed / 1e9:,.1f} GB, and this machine has {limit / 1e9:,.1f} GB. Ask for fewer "
            "chains or draws (thin= spaces them out), or keep= only the names that you need"
            + (", or pass reduce=." if many else ".")
        )
    if draws * settings.thin > _MOST_TRANSITIONS:
        raise ValueError(
            f"draws x thin is {draws * settings.thin:,}, but must be at most "
            f"{_MOST_TRANSITIONS:,}. Use more chains."
        )


def bytes_needed(model: Model, settings: Settings, draws: int, *, fits: int = 1) -> int:
    outputs = kept_outputs(model, settings.keep).values()
    per_draw = _STATS_BYTES + sum(x.size * x.dtype.itemsize for x in outputs)
    warm_up = _WINDOW_BYTES * model.dimension
    return settings.chains * max(warm_up, draws * (fits * per_draw + _DIAGNOSTICS_BYTES))


@functools.cache
def memory_limit() -> float:
    """The machine's memory in bytes, or its container's if that is less."""
    if not hasattr(os, "sysconf"):
        return math.inf  # Windows refuses the allocation itself.
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if path.is_file() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)
