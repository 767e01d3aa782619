"""Telling whether a call is the one that wrote a checkpoint, or a model the one that made a fit."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from pullback import provenance
from pullback.base.digests import digest
from pullback.results import Fit
from pullback.sampling.continuation import Continuation, describe_parameters
from pullback.sampling.driver import Driver
from pullback.sampling.starts import Start
from pullback.sampling.target import Target

_MAX_COMPARED = 8  # Chains.


def describe(target: Target, start: Start, earlier: Fit | None) -> dict[str, Any]:
    """A run that has found its starts, in JSON's types."""
    model, settings, record = target.model, target.settings, target.record
    description = {
        "settings": dataclasses.asdict(settings) | {"dtype": settings.dtype.name},
        "parameters": describe_parameters(model),
        "derived quantities": {k: x.shape for k, x in model.identity.outputs.items()},
        "data": target.stamp["data"].item(),
        "tuning": earlier and digest(earlier.continuation),
        "software": record.software,
        "code": digest([record.density, *record.outputs.values()]),
        "starts": start.point.log_density[:, 0].tolist(),
    }
    return json.loads(json.dumps(description))


def call_difference(stored: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    for name, then in stored["settings"].items():
        if then != now["settings"][name]:
            return f"it has {name}={then!r}, not {now['settings'][name]!r}"
    for part in ("parameters", "derived quantities", "data"):
        if stored[part] != now[part]:
            return f"it has other {part}"
    # Other versions trace, tune and start a model in other ways. Its draws are then the evidence.
    if stored["software"] != now["software"]:
        return None
    if stored["tuning"] != now["tuning"]:
        return "it has other tuning"
    if stored["code"] != now["code"]:
        return "the model's code is not the same"
    tolerance = np.finfo(now["settings"]["dtype"]).eps ** 0.5
    if not np.allclose(stored["starts"], now["starts"], rtol=tolerance, atol=tolerance):
        return "the model or init is not the same"
    return None


def model_difference(driver: Driver, fit: Fit, stored: Continuation) -> str | None:
    """How the driver's model differs from that of ``fit``, which stopped at ``stored``."""
    (target,), record = driver.targets, provenance.Record.in_fit(fit)
    if record and (known := record.code_difference(target.record, fit.draws)):
        return known
    # The code of a callback, or under other software, can be judged only by what it gives.
    # Another machine rounds differently. A change smaller than this moves no estimate.
    eps = np.finfo(target.dtype).eps
    z, expected, _ = (x[:_MAX_COMPARED] for x in stored.point)
    found = target.evaluate(stored.coordinates, z).point.log_density
    if not np.allclose(found, expected, rtol=100 * eps, atol=eps**0.25):
        return "its log density differs"
    if any(problem.kind == "derived" for problem in fit.model_problems):
        return None
    trace = stored.chains(driver.layout).trace
    last = np.broadcast_to(stored.point.position[:, None], trace.position.shape)
    shard = driver.executor.put_chains([trace._replace(position=last)])[0]
    kept = driver.constrain(
        driver.executor.put([stored.coordinates]), shard, range(1), tuple(fit.draws)
    )
    (values,), chains = driver.executor.fetch(kept.values), min(driver.layout.width, len(last))
    for (name, draws), value in zip(fit.draws.items(), values, strict=True):
        if not provenance.agree(value[:chains, :1], draws[:chains, -1:], fit):
            return f"it gives other values of {name!r}"
    return provenance.output_difference(target.model, fit)
