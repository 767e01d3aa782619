"""A run's tuning and position as plain arrays, which a fit carries so that the run can go on.

The names here are part of the stored format.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pullback import provenance
from pullback.model import Model
from pullback.results import Fit
from pullback.sampling.chains import Chains
from pullback.sampling.kernels import State
from pullback.sampling.metric import Metric
from pullback.sampling.programs import Draws, programs_for
from pullback.sampling.recording import Progress, Recording
from pullback.sampling.responses import ResponsiveWarmup

_TUNING = ("method", "thin", "thinning", "step_size", "length", "step_cuts", "cuts_are_futile")
_HISTORY = ("spent", "rejected_runs", "events")
_MOST_COMPARED = 8  # Chains.


def capture(warmup: ResponsiveWarmup, recording: Recording) -> dict[str, np.ndarray]:
    chains, model = warmup.chains, warmup.chains.target.model
    arrays = {
        "layout": layout(model),
        **chains.target.stamp,
        "keys": chains.keys,
        "start": recording.start,
        "planned": recording.planned,
        "middle": recording.middle,
        "spacing": warmup.settings.thin,
        **{name: getattr(warmup, name) for name in _TUNING + _HISTORY},
        **chains.metric._asdict(),
        **chains.state._asdict(),
        **recording.progress._asdict(),
    }
    if chains.conditioning is not None:
        arrays["conditioning"] = chains.conditioning
    return {name: np.asarray(x) for name, x in arrays.items()}


def state_of(fit: Any, label: str) -> Mapping[str, np.ndarray]:
    if not isinstance(fit, Fit):
        raise TypeError(f"{label} must be a fit from pb.sample, not {fit!r}.")
    if "latest" not in fit.continuation:
        raise ValueError(f"{label} holds no sampler state. Only a fit from pb.sample does.")
    return fit.continuation


def layout(model: Model) -> str:
    """Each parameter's name and free shape, and whether the sampler standardises it."""
    standardised = programs_for(model).standardised
    return json.dumps([[s.name, s.free_shape, s.name in standardised] for s in model.slots])


def adopt_tuning(warmup: ResponsiveWarmup, earlier: Fit, keep_starts: bool) -> None:
    """Take the tuning of a fit to other data, and its last draws as starts if they are usable."""
    chains, stored, settings = warmup.chains, earlier.continuation, warmup.settings
    method = stored["method"].item()
    needs_gradient = method != "metropolis"
    if needs_gradient != chains.target.has_gradient or settings.method not in ("auto", method):
        raise ValueError(f"tuning is from a run by {method!r}. Pass method={method!r}, or drop it.")
    old = chains.conditioning
    _restore_tuning(warmup, stored, _TUNING)
    count = settings.superchains or settings.chains
    last = _last_positions(chains, stored)
    last = np.repeat(last[np.arange(count) * len(last) // count], settings.chains // count, axis=0)
    candidates = [(last, chains.conditioning), (chains.state.position, old)]
    for v, source in candidates[keep_starts:]:
        point = chains.target.inspect(v, source, chains.conditioning)
        if np.isfinite(point.log_density + point.gradient.sum(axis=-1)).all():
            break
    chains.state = State(point.v, point.log_density, point.gradient)


def restore(warmup: ResponsiveWarmup, recording: Recording, fit: Fit, planned: int) -> None:
    """Put a run back where ``fit`` stopped, with room for draws that are then to be `put`."""
    chains, stored = warmup.chains, fit.continuation
    _restore_tuning(warmup, stored, _TUNING + _HISTORY)
    chains.state = State(*(stored[name] for name in State._fields))
    chains.keys, chains.iteration = stored["keys"], int(stored["start"])
    recording.begin(warmup.kept_plan(), planned)
    recording.middle = stored["middle"]
    recording.progress = Progress(int(stored["done"]), *(stored[k] for k in Progress._fields[1:]))
    recording.derived_problems = [p for p in fit.model_problems if p.kind == "derived"]
    chains.target.num_gradients[...] = fit.num_gradients


def difference(chains: Chains, fit: Fit) -> str | None:
    """How the model of restored chains differs from that of ``fit``."""
    target, stored = chains.target, fit.continuation
    record = provenance.Record.in_fit(fit)
    if record and (known := record.code_difference(target.record, fit.draws)):
        return known
    # The code of a callback, or under other software, can be judged only by what it gives.
    # Another machine rounds differently. A change smaller than this moves no estimate.
    eps = np.finfo(target.dtype).eps
    last = _last_positions(chains, stored)[:_MOST_COMPARED]
    found = target.inspect(last, chains.conditioning, chains.conditioning).log_density
    expected = Draws.unpack(stored["latest"]).report.log_density[:_MOST_COMPARED]
    if not np.allclose(found, expected, rtol=100 * eps, atol=eps**0.25):
        return "its log density differs"
    if any(problem.kind == "derived" for problem in fit.model_problems):
        return None
    share = target.placement.shares[0]
    block = np.repeat(stored["latest"][:, None], target.capacity, axis=1)
    args = target.place("constrain", share, chains.coordinates(), block)
    values = target.constrain(0, args[0], args[1], slice(0, 1), tuple(fit.draws))
    for (name, draws), value in zip(fit.draws.items(), values, strict=False):
        if not provenance.agree(value, draws[share.rows, -1:], fit):
            return f"it gives other values of {name!r}"
    return provenance.output_difference(target.model, fit)


def _last_positions(chains: Chains, stored: Mapping[str, np.ndarray]) -> np.ndarray:
    return chains.metric.unwhiten(*Draws.unpack(stored["latest"].astype(float))[:2])[0]


def _restore_tuning(
    warmup: ResponsiveWarmup, stored: Mapping[str, np.ndarray], names: Iterable[str]
) -> None:
    for name in names:
        is_array = isinstance(getattr(warmup, name), np.ndarray)
        setattr(warmup, name, stored[name] if is_array else stored[name].tolist())
    chains = warmup.chains
    chains.metric = Metric(*(stored[name] for name in Metric._fields))
    if "conditioning" in stored:
        chains.conditioning = stored["conditioning"].astype(chains.target.dtype)
