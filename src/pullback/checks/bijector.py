"""Checking a bijector against autodiff, and autodiff against finite differences."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from pullback.base.arrays import Numbers, Shape, show
from pullback.base.closures import Snapshot, snapshot, traced_as
from pullback.base.precision import working_precision
from pullback.bijectors import Bijector
from pullback.bijectors.base import UnclearCoordinatesError
from pullback.bijectors.custom import Custom
from pullback.bijectors.vectors import UnitVector
from pullback.checks import injectivity
from pullback.checks.causes import likely_cause, tolerance
from pullback.checks.points import checked_points, default_points
from pullback.checks.probe import SMALL, Derivative, Probe, Programs, Reading, TooLargeError
from pullback.checks.report import Finding, Report

# Beyond this, a formula that has merely lost digits is noted and not failed.
_BULK = 7.0


class Outline(NamedTuple):
    """What is known of a bijector without its numbers, which may be traced."""

    free_shape: Shape
    shape: Shape
    start_scale: float
    has_inverse: bool
    has_radius: bool

    @classmethod
    def of(cls, bijector: Bijector) -> Outline:
        parts = list(bijector.parts())
        return cls(
            bijector.free_shape,
            bijector.shape,
            bijector.start_scale,
            has_inverse=not any(isinstance(p, Custom) and p.inverse_fn is None for p in parts),
            has_radius=any(isinstance(part, UnitVector) for part in parts),
        )


def check_bijector(bijector: Bijector, *, points: Numbers | None = None) -> Report:
    """Test a bijector's log-det, gradients, inverse and shapes, and that it is one-to-one.

    It runs in float64, under ``jit`` and ``vmap`` and outside them. A point where autodiff itself
    has run out of digits is inconclusive, never wrong.

    Args:
        bijector: One of ours, or your own from `pb.bijector`. It may mix at most 2,048 elements
            with each other; elementwise and row-by-row maps have no limit.
        points: Unconstrained points, on a leading axis, in place of the default: the centre,
            seeded random points, and the tails out to 37.
    """
    if not isinstance(bijector, Bijector):
        raise TypeError(
            f"check_bijector takes a bijector, not {bijector!r}. Wrap your functions: "
            "pb.bijector(forward, inverse, log_det=log_det, shape=shape)."
        )
    outline = Outline.of(bijector)
    chosen = None if points is None else checked_points(points, outline.free_shape)
    leaves, structure = jax.tree.flatten(bijector)
    reach = snapshot(jax.tree.map(np.shape, bijector))
    programs = _programs(structure, tuple(map(np.shape, leaves)), outline.free_shape, reach)
    with traced_as(reach):
        return examine(
            "the bijector", programs, jax.device_get(bijector), outline, chosen, bijector
        )


def examine(
    subject: str,
    programs: Programs,
    context: Any,
    outline: Outline,
    points: np.ndarray | None = None,
    uncompiled: Bijector | None = None,
) -> Report:
    """Run every check on the bijector that ``programs`` make of ``context``."""
    if 0 in outline.free_shape:
        return Report(subject, "pass", notes=("It has no free elements.",))
    with working_precision(), np.errstate(all="ignore"):
        try:
            probe = Probe(programs, context, outline.free_shape)
            if points is None:
                points = default_points(probe.size, outline.start_scale, probe.block_size > SMALL)
            readings = [probe.read(u) for u in points]
            findings = _faults(probe, readings, outline)
            if uncompiled is not None and not findings:
                findings = _differences_without_jit(uncompiled, readings)
        except TooLargeError:
            raise
        except UnclearCoordinatesError as error:
            return Report(subject, "inconclusive", notes=(f"There is no reference: {error}",))
        except Exception as error:  # Whatever the user's functions raise is the result.
            return Report(subject, "fail", (_crash(error),))
    shaped = tuple(
        each if each.point is None else _reshaped(each, outline.free_shape) for each in findings
    )
    tested = sum(map(_is_testable, readings))
    notes = _notes(readings, outline)
    if findings:
        return Report(subject, "fail", shaped, notes)
    enough = tested >= min(3, len(readings))
    return Report(subject, "pass" if enough else "inconclusive", notes=notes)


@functools.lru_cache(maxsize=8)
def _programs(
    structure: Any, leaf_shapes: tuple[Shape, ...], free_shape: Shape, reach: Snapshot
) -> Programs:
    return Programs(lambda bijector: bijector, free_shape)


def _in_bulk(reading: Reading) -> bool:
    return bool(np.abs(reading.u).max() <= _BULK)


def _log_det_rounding(reading: Reading) -> float:
    """How rough the claimed log-det is in a tail, where a naive formula runs out of digits."""
    slope = reading.log_det_slope
    return 0.0 if _in_bulk(reading) else slope.error + abs(slope.autodiff - slope.differenced)


def _is_testable(reading: Reading) -> bool:
    return reading._replace(error=reading.error + _log_det_rounding(reading)).is_conclusive


def _faults(probe: Probe, readings: Sequence[Reading], outline: Outline) -> list[Finding]:
    if probe.shape != outline.shape or probe.outputs(readings[0].u)[2].shape:
        cause = f"forward_and_log_det must return x of shape {outline.shape} and a scalar."
        return [Finding("shape", cause)]
    # Formulas change branch at exactly 0, where a gradient or even a value may be undefined.
    bulk = [each for each in readings if _in_bulk(each) and each.u.any()]
    undefined = [each for each in bulk if np.isnan(each.x).any()]
    if undefined and not any(np.isinf(each.x).any() for each in bulk):
        cause = "forward gives NaN. It must take every real u: chain it after a bijector that fits."
        return [Finding("forward", cause, undefined[0].u)]
    # Every other check rests on this one.
    if finding := _wrong_gradient("forward", bulk, [each.forward_slope for each in bulk]):
        return [finding]

    sound = [each for each in readings if each.is_conclusive]
    sound_bulk = [each for each in bulk if each.is_conclusive]
    if outline.has_inverse:
        mapping = injectivity.round_trip(probe, sound_bulk, outline.has_radius)
        # A full round trip proves the points distinct, whatever the determinant's sign does.
        if mapping or outline.has_radius:
            mapping = injectivity.fold(sound) or mapping
    else:
        mapping = injectivity.fold(sound) or injectivity.overlap(probe, sound_bulk)
    mapping = injectivity.plateau(probe, readings) or mapping or _collapse(bulk)
    log_det = _wrong_log_det(probe, readings, outline) or _wrong_gradient(
        "log_det", sound_bulk, [each.log_det_slope for each in sound_bulk]
    )
    return [finding for finding in (mapping, log_det) if finding]


def _collapse(bulk: Sequence[Reading]) -> Finding | None:
    if len(bulk) < 3 or any(np.isfinite(r.reference) or np.isinf(r.x).any() for r in bulk):
        return None
    cause = "The map is not one-to-one: its Jacobian is singular at every point."
    return Finding("one-to-one", cause, bulk[0].u)


def _wrong_log_det(probe: Probe, readings: Sequence[Reading], outline: Outline) -> Finding | None:
    tested = [each for each in readings if _is_testable(each)]

    def miss(reading: Reading) -> float:
        return abs(reading.claimed - reading.reference)

    wrong = [r for r in tested if not miss(r) <= tolerance(r) + _log_det_rounding(r)]
    if not wrong:
        return None
    worst = max(wrong, key=lambda each: np.nan_to_num(miss(each), nan=np.inf))
    evidence = [r for r in tested if _log_det_rounding(r) <= tolerance(r)] or tested
    cause = likely_cause(probe, evidence, outline.has_inverse)
    return Finding("log_det", cause, worst.u, worst.claimed, worst.reference)


def _wrong_gradient(
    name: str, readings: Sequence[Reading], slopes: Sequence[Derivative]
) -> Finding | None:
    if not readings:
        return None
    autodiff, differenced, error, size = np.array(slopes).T
    own = 10 * error + 1e-5 * np.nan_to_num(size)
    usable = np.isfinite(own) & np.isfinite(differenced)
    if not usable.any():
        return None
    # The typical error covers a point where the function is flat only through rounding.
    slack = own + np.median(own[usable]) + (1e-8 if name == "log_det" else 0)
    miss = np.where(usable, np.nan_to_num(np.abs(autodiff - differenced), nan=np.inf), 0)
    wrong = usable & (miss > slack)
    if not wrong.any():
        return None
    worst = int(np.argmax(np.where(wrong, miss, 0)))
    if np.isnan(autodiff[worst]):
        reason = "is NaN: look for a NaN or infinity in the unused branch of a jnp.where"
    elif not autodiff[wrong].any():
        reason = "is stopped: it is 0 where the value changes. Remove jax.lax.stop_gradient"
    else:
        reason = (
            "disagrees with finite differences: look for a wrong custom_jvp or custom_vjp rule, "
            "or a gradient that is stopped in part"
        )
    cause = f"The gradient of {name} {reason}."
    return Finding("gradient", cause, readings[worst].u, autodiff[worst], differenced[worst])


def _differences_without_jit(bijector: Bijector, readings: Sequence[Reading]) -> list[Finding]:
    for reading in [each for each in readings if each.is_conclusive and each.u.any()][:2]:
        x, log_det = bijector.forward_and_log_det(reading.u.reshape(bijector.free_shape))
        found, expected = np.append(reading.x, reading.claimed), np.append(x, log_det)
        miss = np.abs(found - expected)
        if miss[:-1].max() > 1e-5 * np.abs(reading.x).max() or miss[-1] > tolerance(reading):
            cause = (
                "The result under jit and vmap differs from a plain call. The functions must be "
                "pure: no counters, caches, random numbers or changing globals."
            )
            worst = np.argmax(miss)
            return [Finding("jit and vmap", cause, reading.u, found[worst], expected[worst])]
    return []


def _crash(error: Exception) -> Finding:
    summary = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        cure = "Use jax.numpy in place of NumPy and math, and jnp.where in place of if."
        return Finding("jit and vmap", f"It cannot be traced ({summary}). {cure}")
    return Finding("call", f"Under jit, vmap and grad it raised {summary}")


def _reshaped(finding: Finding, shape: Shape) -> Finding:
    return dataclasses.replace(finding, point=np.reshape(finding.point, shape))  # type: ignore[arg-type]


def _notes(readings: Sequence[Reading], outline: Outline) -> tuple[str, ...]:
    saturated = [each for each in readings if not each.is_conclusive]
    rough = [each for each in readings if each.is_conclusive and not _is_testable(each)]
    tested = len(readings) - len(saturated) - len(rough)
    notes = [f"The log-det was compared with autodiff at {tested} of {len(readings)} points."]
    for skipped, reason in (
        (saturated, "autodiff itself has saturated or the map is not smooth"),
        (rough, "log_det or its gradient has lost its digits; compute it in log space"),
    ):
        if skipped:
            example = show(skipped[-1].u.reshape(outline.free_shape).round(2))
            notes.append(f"Inconclusive at {len(skipped)}, such as u = {example}, where {reason}.")
    if not outline.has_inverse:
        notes.append("There is no inverse, so the round trip was not checked.")
    return tuple(notes)
