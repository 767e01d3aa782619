"""The benchmark's models by name, with their data."""

from pathlib import Path

from benchmarks.held_out import HELD_OUT
from benchmarks.models import MODELS
from benchmarks.posteriordb import load_data
from benchmarks.simulated import SIMULATED

_GENERATED = HELD_OUT | SIMULATED
BUILDERS = MODELS | {name: build for name, (_, build) in _GENERATED.items()}


def data_of(posteriordb: Path, name: str) -> dict:
    return _GENERATED[name][0]() if name in _GENERATED else load_data(posteriordb, name)
