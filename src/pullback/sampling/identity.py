"""Telling whether a call is the one that wrote a checkpoint."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from pullback.base.digests import digest
from pullback.results import Fit
from pullback.sampling import continuation
from pullback.sampling.run import Run


def describe(run: Run, earlier: Fit | None) -> dict[str, Any]:
    """A run that has found its starts, in JSON's types."""
    model, settings = run.chains.target.model, run.settings
    record = run.chains.target.record
    description = {
        "settings": dataclasses.asdict(settings) | {"dtype": settings.dtype.name},
        "parameters": continuation.layout(model),
        "derived quantities": {k: x.shape for k, x in model.identity.outputs.items()},
        "data": run.chains.target.stamp["data"].item(),
        "tuning": earlier and digest(earlier.continuation),
        "software": record.software,
        "code": digest([record.density, *record.outputs.values()]),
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
