"""Telling whether a fit is of a given model.

A fit carries a record of its model's identity. Other software traces the same model to another
program, and early fits have no record. The evidence is then what the model gives at the draws.
"""

import functools
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from pullback.base.digests import digest
from pullback.base.precision import working_precision
from pullback.bijectors.custom import Custom
from pullback.bijectors.vectors import UnitVector
from pullback.model import Model
from pullback.model.data import entries
from pullback.model.draws import DrawFunction
from pullback.results import Fit

_DENSITIES_COMPARED = 128
_MAX_VALUES_COMPARED = 2**22
# A density that differs by less, from draw to draw, moves no estimate by 1% of its sd.
_HARMLESS = 0.01


class Record(NamedTuple):
    """Digests, which are part of the stored format."""

    software: str
    density: str
    outputs: dict[str, str]  # Of each parameter and derived quantity.
    data: dict[str, str]  # By path, such as "['y']".

    @classmethod
    def of(cls, model: Model) -> Record:
        identity = model.identity
        versions = [
            str(getattr(sys.modules.get(name), "__version__", ""))
            for name in sorted(model.source.snapshot.libraries - {"pullback", "jax", "numpy"})
            if name not in sys.stdlib_module_names
        ]
        software = digest([_software(), *versions])
        data = {path: digest(leaf) for path, leaf in entries(model.data).items()}
        return cls(software, identity.density_digest, identity.output_digests, data)

    @classmethod
    def in_fit(cls, fit: Fit) -> Record | None:
        stored = fit.continuation.get("model")
        return None if stored is None else cls(**json.loads(stored.item()))

    def code_difference(self, now: Record, names: Iterable[str] = ()) -> str | None:
        """How the density, or one of the named outputs, is known to have changed."""
        if self.software != now.software:
            return None
        if self.density != now.density:
            return "the code of its log density is not the same"
        changed = (name for name in names if self.outputs.get(name) != now.outputs.get(name))
        return next((f"the code of {name!r} is not the same" for name in changed), None)


def stamp(model: Model, record: Record) -> dict[str, np.ndarray]:
    """What a fit stores of its model, in ``continuation``."""
    text = json.dumps(record._asdict())
    return {"model": np.asarray(text), "data": np.asarray(data_digest(model))}


def data_digest(model: Model) -> str:
    return digest(sorted(entries(model.data).items()))


def density_difference(
    model: Model, now: Record, fit: Fit, matters: Callable[[str], bool]
) -> str | None:
    """Why ``fit`` is not from the posterior of ``model``, whose data need match where it matters.

    A model that is written in another way, and has the same posterior, is accepted.
    """
    if not fit.continuation:
        return None
    then = Record.in_fit(fit)
    if then is None:
        known = None if fit.continuation["data"] == data_digest(model) else "its data differ"
    else:
        paths = (path for path, x in now.data.items() if x != then.data.get(path) and matters(path))
        known = next((f"its data{path} differs" for path in paths), None)
        has_callback = model.identity.calls_python and now.data == then.data
        if known is None and then.density == now.density and not has_callback:
            return None
        known = known or then.code_difference(now)
    agrees = _densities_agree(model, fit)
    if agrees is None:
        return known
    return None if agrees else known or "its log density differs"


def output_difference(model: Model, fit: Fit) -> str | None:
    """A derived quantity that ``model`` does not reproduce from the parameters in ``fit``."""
    definition, then = model.definition, Record.in_fit(fit)
    digests = model.identity.output_digests
    names = [name for name in fit.draws if name not in definition.params]
    if then is not None and all(then.outputs.get(name) == digests[name] for name in names):
        return None
    needs = [name for name in definition.derived.needs if name != "data"] if names else []  # type: ignore[union-attr]
    if not needs or not set(needs) <= set(fit.draws):
        return None
    size = sum(x[0, 0].size for x in fit.draws.values())
    rows = _spaced(fit.draws, max(1, _MAX_VALUES_COMPARED // size))
    with working_precision():
        found = DrawFunction(
            lambda data, row: definition.derived_values(row, data),
            model.packed_data,
            {name: rows[name] for name in needs},
            model.source.snapshot,
        )()
    differing = (name for name in names if not agree(found[name], rows[name], fit))
    return next((f"it gives other values of {name!r}" for name in differing), None)


def agree(found: np.ndarray, kept: np.ndarray, fit: Fit) -> bool:
    """To within another machine's rounding."""
    size = np.abs(kept[np.isfinite(kept)]).max(initial=0)
    slack = np.finfo(fit.stats["lp"].dtype).eps ** 0.25 * size
    return found.shape == kept.shape and np.allclose(found, kept, 0, slack, equal_nan=True)


def _densities_agree(model: Model, fit: Fit) -> bool | None:
    """Up to a constant. None if the draws do not give back the points that the sampler was at."""
    shapes = {name: x.shape[2:] for name, x in fit.draws.items()}
    if any(shapes.get(slot.name) != slot.shape for slot in model.slots) or not _inverts(model):
        return None
    rows = _spaced({name: fit.draws[name] for name in model.definition.params}, _DENSITIES_COMPARED)
    (stored,) = _spaced({"lp": fit.stats["lp"]}, _DENSITIES_COMPARED).values()
    gaps, has_all = [], True
    slack = _HARMLESS + 100 * np.spacing(np.abs(stored).max())
    with working_precision(stored.dtype):
        origin = jax.device_put(np.zeros(model.dimension, stored.dtype))

        def log_density(values: Mapping[str, np.ndarray]) -> float | None:
            u, inside = model.fill(origin, values)  # type: ignore[arg-type]
            return float(model.unconstrained_log_density(u)) if all(inside.values()) else None

        def moved(i: int, move: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> float | None:
            return log_density({name: move(x[i], x) for name, x in rows.items()})

        for i, lp in enumerate(stored):
            if (here := moved(i, lambda x, _: x)) is None:
                # A draw that has only rounded onto a bound is no evidence either way.
                has_all &= moved(i, lambda x, every: x + 1e-6 * (every.mean(0) - x)) is not None
                continue
            beside = moved(i, lambda x, _: np.nextafter(x, 0))
            # A draw whose last digit matters has lost the density that was stored.
            if beside is not None and not abs(here - beside) > slack / 4:
                gaps.append(here - lp)
    if not (np.isfinite(gaps).all() and np.ptp(gaps or [0.0]) < slack):
        return False
    return True if has_all and len(gaps) >= _DENSITIES_COMPARED / 2 else None


def _inverts(model: Model) -> bool:
    """Whether natural-scale values determine ``u``."""
    with working_precision():
        bijectors = jax.eval_shape(Model.bijectors, model, np.zeros(model.dimension))
    return not any(
        isinstance(part, UnitVector) or (isinstance(part, Custom) and part.inverse_fn is None)
        for bijector in bijectors.values()
        for part in bijector.parts()
    )


def _spaced(draws: Mapping[str, np.ndarray], most: int) -> dict[str, np.ndarray]:
    """Evenly through the chains, on one leading axis."""
    shape = next(iter(draws.values())).shape[:2]
    total = shape[0] * shape[1]
    count = min(most, total)
    chosen = np.unravel_index(np.arange(count) * total // count, shape)
    return {name: x[chosen] for name, x in draws.items()}


@functools.cache
def _software() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return digest([jax.__version__, np.__version__, *(path.read_bytes() for path in sources)])
