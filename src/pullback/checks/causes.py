"""Naming the mistake behind a wrong log-det, by finding the one that predicts its values."""

import math
from collections.abc import Sequence

import numpy as np

from pullback.checks.probe import Probe, Reading


def tolerance(reading: Reading) -> float:
    """Loose enough for constants that were computed in float32."""
    return 1e-6 * (reading.u.size + abs(reading.reference)) + reading.error


def likely_cause(probe: Probe, readings: Sequence[Reading], has_inverse: bool) -> str:
    """Why ``claimed`` and ``reference`` differ, at readings that are all conclusive."""
    claimed = np.array([each.claimed for each in readings])
    reference = np.array([each.reference for each in readings])
    slack = 3 * np.array([tolerance(each) for each in readings])
    right = np.abs(claimed - reference) <= slack

    def predicts(values: np.ndarray | float) -> bool:
        return bool((np.abs(claimed - values) <= slack).all())

    if (right | np.isnan(claimed)).all() and not right.all():
        return "It is NaN, as the log of a negative derivative is: an absolute value is missing."
    mistakes: dict[str, np.ndarray | float] = {
        "The log-det is missing: it is 0 everywhere.": 0.0,
        "The log-det is doubled: it is counted twice.": 2 * reference,
        "The sign is flipped, as in the log-det of the inverse map. Give that of forward.": (
            -reference
        ),
        "It is the mean over the elements, or just one's share, not the sum.": (
            reference / probe.size
        ),
        "It is the determinant itself. Take its log.": np.exp(reference),
    }
    for cause, values in mistakes.items():
        if predicts(values):
            return cause
    offset = float((claimed - reference)[np.argmin(slack)])
    if len(readings) > 1 and predicts(reference + offset):
        return _constant_offset(offset, probe.shape, float(slack.min()))
    if has_inverse and (mix_up := _wrong_argument(probe, readings)):
        return mix_up
    distance = np.array([np.abs(each.u).max() for each in readings])
    if right[distance == 0].any() and not right[distance > 0.25].any():
        return "It is right only at u = 0, and its error varies with u: check the formula."
    if not np.isfinite(claimed).all():
        return "It is not finite where the Jacobian is. Compute it from u, in log space."
    if right.any():
        return (
            "It is right at some points and wrong at others, so its error varies with u: look for "
            "a clip, an added epsilon, or a branch with the wrong formula."
        )
    return "Its error varies with u, so it changes the posterior: check the formula."


def _constant_offset(offset: float, shape: tuple[int, ...], slack: float) -> str:
    cause = (
        f"It is off by a constant offset of {offset:+.7g}. That shifts the evidence, and changes "
        "the posterior only if it depends on another parameter. Subtract it."
    )
    if shape and abs(abs(offset) - math.log(shape[-1]) / 2) <= slack:
        cause += (
            f" It is log({shape[-1]}) / 2, by which simplex conventions differ: here the log-det "
            "is taken against the first K - 1 elements."
        )
    return cause


def _wrong_argument(probe: Probe, readings: Sequence[Reading]) -> str | None:
    """A formula in ``x`` that is handed ``u`` shows itself when it is handed ``x``."""
    if probe.shape != probe.free_shape:
        return None
    at_x = np.array([probe.outputs(each.x.ravel())[2] for each in readings])
    reference = np.array([each.reference for each in readings])
    for sign, cause in (
        (-1, "It is the log-det of the inverse map. Give that of forward, as a function of u."),
        (1, "It is written as a function of x = forward(u), but log_det is called with u."),
    ):
        if np.median(np.abs(at_x - sign * reference)) <= 3 * max(map(tolerance, readings)):
            return cause
    return None
