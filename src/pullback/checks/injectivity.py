"""Evidence that a map is not one-to-one, and that an inverse is wrong."""

from collections.abc import Sequence

import numpy as np

from pullback.base.arrays import show
from pullback.checks.probe import Probe, Reading
from pullback.checks.report import Finding

_ROUND_TRIP_TOLERANCE = 1e-4
_NEWTON_STEPS = 30
_LARGEST_SEARCH = 64


def round_trip(probe: Probe, readings: Sequence[Reading], has_radius: bool) -> Finding | None:
    """With a spare radius ``inverse`` cannot recover ``u``, only a point with the same ``x``."""
    misses = []
    for reading in readings:
        back = probe.inverse(reading.x)
        if back.shape != probe.free_shape:
            cause = f"inverse returns shape {back.shape}, but u has shape {probe.free_shape}."
            return Finding("shape", cause)
        back = back.ravel()
        pair = (probe.outputs(back)[0], reading.x) if has_radius else (back, reading.u)
        found, expected = map(np.ravel, pair)
        miss = np.nan_to_num(np.abs(found - expected), nan=np.inf)
        worst = np.argmax(miss)
        if miss[worst] > _ROUND_TRIP_TOLERANCE * (1 + abs(expected[worst])) + reading.error:
            if not has_radius and _collide(probe, reading, back):
                return _collision(reading, back)
            misses.append((miss[worst], reading.u, found[worst], expected[worst]))
    if not misses:
        return None
    cause = "The inverse is wrong: inverse(forward(u)) does not give u back."
    return Finding("inverse", cause, *max(misses, key=lambda each: each[0])[1:])


def fold(readings: Sequence[Reading]) -> Finding | None:
    """A continuous map whose determinant changes sign must turn back on itself."""
    for reading in readings[1:]:
        if (reading.signs != readings[0].signs).any():
            cause = (
                "The map is not one-to-one: its determinant has opposite signs here and at u = "
                f"{show(readings[0].u.round(6))}, so it folds over in between."
            )
            return Finding("one-to-one", cause, reading.u)
    return None


def overlap(probe: Probe, readings: Sequence[Reading]) -> Finding | None:
    """A map can wrap round with no fold. Solve for far points' ``x``, starting near the centre."""
    if probe.size > _LARGEST_SEARCH or not readings:
        return None
    by_distance = sorted(readings, key=lambda each: np.abs(each.u).max())
    for target in by_distance[:-9:-1]:
        u = by_distance[0].u
        for _ in range(_NEWTON_STEPS):
            blocks, gap = probe.jacobian(u), target.free - probe.outputs(u)[1]
            if not np.isfinite(np.linalg.slogdet(blocks)[1]).all():
                break
            step = np.linalg.solve(blocks, gap.reshape(len(blocks), -1, 1)).ravel()
            u = u + step / max(1, np.abs(step).max())
            if not np.abs(step).max() > 1e-9:
                break
        if np.abs(u - target.u).max() > 0.01 and _collide(probe, target, u):
            return _collision(target, u)
    return None


def plateau(probe: Probe, readings: Sequence[Reading]) -> Finding | None:
    """A gradient that drops to 0 at a stroke is a clip. One that fades to 0 is only rounding."""
    good = next((each for each in readings if each.is_conclusive and each.u.any()), None)
    if good is None:
        return None
    for reading in readings:
        dead = np.flatnonzero((reading.forward_gradient == 0) & (good.forward_gradient != 0))
        if not dead.size or not reading.u.any():
            continue
        element, inner, outer = dead[0], good.u, reading.u
        for _ in range(12):
            middle = (inner + outer) / 2
            inner, outer = (
                (middle, outer) if probe.gradients(middle)[0][element] else (inner, middle)
            )
        inner = inner + 0.01 * np.sign(good.u - inner)
        share = abs(probe.gradients(inner)[0][element] / good.forward_gradient[element])
        if share > 1e-9 and probe.read(inner).is_conclusive:
            cause = (
                "The map is not one-to-one: it is flat from about here outward. Remove the clip, "
                "maximum or minimum from forward."
            )
            return Finding("one-to-one", cause, outer)
    return None


def _collide(probe: Probe, reading: Reading, other: np.ndarray) -> bool:
    """Whether ``other`` has the same ``x``, to within what a step of 1e-6 in ``u`` would make."""
    if not np.isfinite(other).all():
        return False
    gap = (probe.outputs(other)[1] - reading.free).reshape(-1, probe.block_size, 1)
    return bool(np.abs(np.linalg.solve(probe.jacobian(reading.u), gap)).max() < 1e-6)


def _collision(reading: Reading, other: np.ndarray) -> Finding:
    cause = f"The map is not one-to-one: u = {show(other.round(6))} gives the same x as this point."
    return Finding("one-to-one", cause, reading.u)
