"""Reading data and ground truth from the installed inference-gym (TensorFlow Probability team).

Its files hold plain NumPy arrays. They are run by path, since importing it needs TensorFlow.
"""

import importlib.util
import runpy
from pathlib import Path


def _read(folder: str, name: str) -> dict:
    package = importlib.util.find_spec("inference_gym")
    if package is None:
        raise ModuleNotFoundError(f"{name} comes from inference-gym: pip install inference-gym")
    return runpy.run_path(str(Path(package.origin).parent / folder / f"{name}.py"))


def dataset(name: str) -> dict:
    return _read("internal/datasets", name)


def ground_truth(name: str) -> dict:
    return _read("targets/ground_truth", name)
