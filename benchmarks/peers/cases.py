"""The benchmark's models by name, with their data."""

from pathlib import Path

from benchmarks.held_out import HELD_OUT
from benchmarks.models import MODELS
from benchmarks.posteriordb import load_data
from benchmarks.simulated import SIMULATED
from benchmarks.slow import data as slow_data
from benchmarks.slow.held_out.models import SLOW_HELD_OUT
from benchmarks.slow.models import SLOW, VARIANTS

_GENERATED = HELD_OUT | SIMULATED | SLOW_HELD_OUT
BUILDERS = MODELS | SLOW | VARIANTS | {name: build for name, (_, build) in _GENERATED.items()}


def data_of(posteriordb: Path, name: str) -> dict:
    if name in _GENERATED:
        return _GENERATED[name][0]()
    return (load_data if name in MODELS else slow_data.load)(posteriordb, name)


def forms_of(name: str) -> str:
    """The package whose ``numpyro_models`` and ``pymc_models`` have the peers' forms of a model."""
    if name in SLOW_HELD_OUT:
        return "benchmarks.slow.held_out"
    return "benchmarks.slow" if name in SLOW else "benchmarks.peers"
