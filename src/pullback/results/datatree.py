"""A fit in ArviZ's layout: an xarray tree with one group for each kind of array."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback.base.extras import require

if TYPE_CHECKING:
    import xarray

    from pullback.results.fit import Fit

_SAMPLE_DIMS = ("chain", "draw")
_PRIOR_GROUPS = ("prior", "prior_predictive")


def to_datatree(
    fit: Fit, groups: Mapping[str, Any], dims: Mapping[str, Any], coords: Mapping[str, Any]
) -> xarray.DataTree:
    xr = require("xarray", "arviz")
    given = {"posterior": fit.draws} | {k: v for k, v in groups.items() if v is not None}
    arrays = {group: _arrays(group, each, fit.stats["lp"].shape) for group, each in given.items()}
    axes = _Axes(dims, coords, dict.fromkeys(name for each in arrays.values() for name in each))
    variables = {
        group: {name: (axes.of(group, name, x.shape), x) for name, x in each.items()}
        for group, each in arrays.items()
    }
    variables["sample_stats"] = {name: (_SAMPLE_DIMS, x) for name, x in fit.stats.items()}
    # Strings alone, which netCDF and Zarr can both hold.
    attrs = {
        "inference_library": "pullback",
        "method": fit.tuning.method,
        "seed": str(fit.seed),
        "problems": "\n".join(f"{problem.kind}: {problem}" for problem in fit.problems),
    }
    names = _legal_names(dict.fromkeys(name for each in variables.values() for name in each), axes)
    datasets = {
        group: xr.Dataset(
            {names[name]: variable for name, variable in each.items()},
            {
                dim: axes.labels.get(dim, np.arange(size))
                for own, x in each.values()
                for dim, size in zip(own, x.shape, strict=True)
            },
            attrs,
        )
        for group, each in variables.items()
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs)} | datasets)


def _arrays(group: str, entries: Any, sample_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    if not hasattr(entries, "items"):
        raise TypeError(f"{group} must be a dict of named arrays, not {type(entries).__name__}.")
    arrays = {name: np.asarray(value) for name, value in entries.items()}
    if group == "observed_data":
        return arrays
    arrays = {name: _as_numbers(x) for name, x in arrays.items()}
    if group in _PRIOR_GROUPS:
        return {name: x[None] for name, x in arrays.items()}
    for name, x in arrays.items():
        if x.shape[:2] != sample_shape:
            raise ValueError(
                f"{group}[{name!r}] has shape {x.shape}, but must start with this fit's chains "
                f"and draws, {sample_shape}."
            )
    return arrays


def _as_numbers(x: np.ndarray) -> np.ndarray:
    """Booleans as 0 and 1, since ArviZ subtracts and interpolates draws.

    As integers they would give wrong answers to ``~x`` and ``y[x]``. As floats they give errors.
    """
    return x.astype(np.float64) if x.dtype == bool else x


class _Axes:
    """The names and labels of arrays' axes, checked against each other."""

    def __init__(
        self, dims: Mapping[str, Any], coords: Mapping[str, Any], names: Collection[str]
    ) -> None:
        self._dims = {k: (v,) if isinstance(v, str) else tuple(v) for k, v in dims.items()}
        for name, own in self._dims.items():
            if name not in names:
                raise ValueError(f"dims has an entry {name!r}, but the names are {list(names)}.")
            if len({*own, *_SAMPLE_DIMS}) < len(own) + len(_SAMPLE_DIMS):
                raise ValueError(
                    f"dims[{name!r}] is {own}. Leave out chain and draw, and give each axis a name "
                    "of its own, such as ('row', 'column')."
                )
        self.labels = {dim: np.asarray(labels) for dim, labels in coords.items()}
        for dim, labels in self.labels.items():
            if not any(dim in own for own in self._dims.values()):
                raise ValueError(
                    f"coords has an entry {dim!r}, but dims gives that name to no axis. Add it: "
                    f"dims={{'<name>': [{dim!r}]}}."
                )
            if labels.ndim != 1:
                raise ValueError(f"coords[{dim!r}] must be a list of labels, in the axis's order.")
        # For each dimension, its length and what set it.
        self.sizes = {dim: (len(x), f"coords[{dim!r}]") for dim, x in self.labels.items()}

    def of(self, group: str, name: str, shape: Sequence[int]) -> tuple[str, ...]:
        leading = () if group == "observed_data" else _SAMPLE_DIMS
        shape = shape[len(leading) :]
        own = self._dims.get(name, tuple(f"{_legal(name)}_dim_{i}" for i in range(len(shape))))
        if group == "log_likelihood":
            own = own[: len(shape)]  # An observation that is a vector has one log likelihood.
        if len(own) != len(shape):
            raise ValueError(
                f"dims[{name!r}] is {own}, but needs one name for each axis of shape {shape}."
            )
        for dim, size in zip(own, shape, strict=True):
            known, source = self.sizes.setdefault(dim, (size, f"{group}[{name!r}]"))
            if size != known:
                raise ValueError(
                    f"The dimension {dim!r} has length {size} in {group}[{name!r}], but {known} "
                    f"in {source}."
                )
        return leading + own


def _legal(name: str) -> str:
    return str(name).replace("/", "_")


def _legal_names(names: Collection[str], axes: _Axes) -> dict[str, str]:
    """xarray reads a slash as a path, and turns an array with a dimension's name into labels."""
    reserved = {*_SAMPLE_DIMS, *axes.sizes}
    legal: dict[str, str] = {}
    for name in names:
        new = _legal(name)
        while new in reserved or (new != name and (new in names or new in legal.values())):
            new += "_"
        legal[name] = new
    return legal
