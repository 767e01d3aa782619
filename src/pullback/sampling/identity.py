"""Telling whether a call is the one that wrote a checkpoint."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from pullback.base.digests import digest
from pullback.model import Model
from pullback.results import Fit
from pullback.sampling import continuation
from pullback.sampling.run import Run


def describe(run: Run, earlier: Fit | None) -> dict[str, Any]:
    """A run that has found its starts, in JSON's types."""
    model, settings = run.chains.target.model, run.settings
    description = {
        "settings": dataclasses.asdict(settings) | {"dtype": settings.dtype.name},
        "parameters": continuation.layout(model),
        "derived quantities": {k: x.shape for k, x in run.chains.target.programs.outputs.items()},
        "data": continuation.data_digest(model),
        "tuning": earlier and digest(earlier.continuation),
        "software": _software(),
        "code": _code_digest(model),
        "starts": run.chains.state.log_density.tolist(),
    }
    return json.loads(json.dumps(description))


def difference(stored: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    for name, then in stored["settings"].items():
        if then != now["settings"][name]:
            return f"it has {name}={then!r}, not {now['settings'][name]!r}"
    for part in ("parameters", "derived quantities", "data", "tuning"):
        if stored[part] != now[part]:
            return f"it has other {part}"
    # Other versions trace and start the same model in other ways. Its draws are then the evidence.
    if stored["software"] != now["software"]:
        return None
    if stored["code"] != now["code"]:
        return "the model's code is not the same"
    tolerance = np.finfo(now["settings"]["dtype"]).eps ** 0.5
    if not np.allclose(stored["starts"], now["starts"], rtol=tolerance, atol=tolerance):
        return "the model or init is not the same"
    return None


@functools.cache
def _software() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([jax.__version__, np.__version__, *(path.read_bytes() for path in sources)])


def _code_digest(model: Model) -> str:
    """Of every operation and constant, so also of branches that no chain has taken yet."""

    def everything(model: Model, u: jax.Array) -> Any:
        point = model.evaluate(u)
        return point.log_density(), model.definition.derived_values(point.values, model.data)

    program = jax.make_jaxpr(everything)(model, np.zeros(model.dimension))
    return digest(sorted([*map(digest, program.consts), *_operations(program.jaxpr)]))


def _operations(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        literals = [atom.val for atom in equation.invars if isinstance(atom, Literal)]
        yield digest([equation.primitive.name, *literals])
        for inner in jaxprs_in_params(equation.params):
            yield from _operations(inner)
