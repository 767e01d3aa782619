"""From axes of the unconstrained vector to a problem that names their parameters."""

from collections.abc import Iterable

import numpy as np

from pullback.model import Model
from pullback.results import Problem


def owners(model: Model, axes: np.ndarray) -> list[str]:
    return [slot.name for axis in axes for slot in model.slots if slot.start <= axis < slot.stop]


def naming(kind: str, names: Iterable[str], message: str) -> list[Problem]:
    """No problem if there are no names. ``message`` has ``{}`` where they are to be listed."""
    names = tuple(dict.fromkeys(names))
    return [Problem(kind, names, message.format(", ".join(names)))] if names else []
