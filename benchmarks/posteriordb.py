"""Reading data and reference draws from a checkout of github.com/stan-dev/posteriordb."""

import json
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np

REFERENCES = {
    "eight_schools": "eight_schools-eight_schools_noncentered",
    "arK": "arK-arK",
    "kidiq": "kidiq-kidscore_interaction",
    "diamonds": "diamonds-diamonds",
    "garch": "garch-garch11",
    "gp_pois_regr": "gp_pois_regr-gp_pois_regr",
    "low_dim_gauss_mix": "low_dim_gauss_mix-low_dim_gauss_mix",
    "hmm_example": "hmm_example-hmm_example",
    "lotka_volterra": "hudson_lynx_hare-lotka_volterra",
}


def _read(folder: Path, kind: str, name: str):
    with zipfile.ZipFile(Path(folder, "posterior_database", kind, f"{name}.json.zip")) as archive:
        return json.loads(archive.read(f"{name}.json"))


def load_data(folder: Path, name: str) -> dict:
    entries = _read(folder, "data/data", name)
    return {key: np.array(x) if isinstance(x, list) else x for key, x in entries.items()}


def load_reference(folder: Path, name: str) -> dict[str, np.ndarray] | None:
    """Reference draws shaped (chain, draw, ...), or None for a model that has none."""
    if name not in REFERENCES:
        return None
    chains = _read(folder, "reference_posteriors/draws/draws", REFERENCES[name])
    elements = defaultdict(list)
    for label in chains[0]:
        elements[label.partition("[")[0]].append([chain[label] for chain in chains])
    return {
        key: np.array(parts[0]) if key in chains[0] else np.stack(parts, axis=-1)
        for key, parts in elements.items()
    }
