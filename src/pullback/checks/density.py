"""Checking a hand-written unconstrained density against a model's."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers
from pullback.base.precision import working_precision
from pullback.checks.guard import require_right_log_dets
from pullback.checks.points import checked_points, random_points
from pullback.checks.report import Finding, Report
from pullback.model import Model, refresh

_SUBJECT = "the log density"
_SPREADS = (0.05, 0.25, 0.5, 1.0, 1.5)
# Rounding, as a share of the size of the terms: in float64, and with constants in float32.
_EXACT, _ROUGH = 1e-13, 1e-6
# A difference in log density that no inference could notice.
_HARMLESS = 1e-3


def check_log_density(
    fn: Callable[[Array], Numbers], model: Model, *, points: Numbers | None = None
) -> Report:
    """Test that ``fn(u)`` is the model's unconstrained log density, up to a constant.

    If it is not, the difference is regressed on the model's terms, which names each Jacobian,
    prior or term of ``log_density`` that is missing, counted twice or has the wrong sign.

    Args:
        fn: Takes one flat vector, with the parameters in declaration order and on the model's
            unconstrained scales. It may use NumPy; if JAX can trace it, its gradient is checked.
        points: Flat vectors, on a leading axis, in place of seeded random ones.
    """
    if not callable(fn) or not isinstance(model, Model):
        raise TypeError("check_log_density takes a function of one flat vector, then a Model.")
    refresh(model)
    require_right_log_dets(model)
    with working_precision(), np.errstate(all="ignore"):
        u, names, terms, gradients = _evaluate_model(model, points)
        found, found_gradients = _evaluate(fn, u)
        expected, size = terms.sum(axis=1), 1 + np.abs(terms).sum(axis=1)
        inside = np.isfinite(expected)
        clash = np.where(inside, ~np.isfinite(found), (expected == -np.inf) & np.isfinite(found))
        if clash.any():
            i = int(np.argmax(clash))
            cause = (
                "One density is finite here and the other is not. Check that fn takes the "
                "unconstrained values, in declaration order, and has the same support."
            )
            return Report(_SUBJECT, "fail", (Finding("value", cause, u[i], found[i], expected[i]),))
        if inside.sum() < 3:
            note = "The model's density is finite at too few points. Pass points= where it is."
            return Report(_SUBJECT, "inconclusive", notes=(note,))
        # The most exact point comes first, and fixes the constant.
        order = np.flatnonzero(inside)[np.argsort(size[inside])]
        u, terms, size, found, expected = (a[order] for a in (u, terms, size, found, expected))
        constant = found[0] - expected[0]
        gap = found - expected - constant
        size = size + abs(constant)
        report = _compare_values(fn, model, u, names, terms, gap, size, constant)
        if report and found_gradients is not None:
            finding = _wrong_gradient(model, u, found_gradients[order], gradients[order])
            return report if finding is None else Report(_SUBJECT, "fail", (finding,))
        return report


def _evaluate_model(
    model: Model, points: Numbers | None
) -> tuple[np.ndarray, list[str], np.ndarray, np.ndarray]:
    names: list[str] = []

    def total(u: Array, model: Model) -> tuple[Array, Array]:
        terms = model.evaluate(u).terms()
        names[:] = terms
        stacked = jnp.stack([jnp.asarray(term, float) for term in terms.values()])
        return stacked.sum(), stacked

    if points is None:
        # Well over one point for each term, so that no explanation fits by chance.
        jax.eval_shape(total, np.zeros(model.dimension), model)
        count = 30 + 3 * len(names)
        u = np.resize(_SPREADS, count)[:, None] * random_points(model, count)
    else:
        u = checked_points(points, (model.dimension,))
    at = jax.jit(jax.grad(total, has_aux=True))
    on_device = jax.device_put(model)
    gradients, terms = map(np.array, zip(*(at(each, on_device) for each in u), strict=True))
    return u, names, terms, gradients


def _evaluate(
    fn: Callable[[Array], Numbers], u: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    def scalar(u: Array) -> Numbers:
        value = fn(u)
        if np.shape(value) != () or value is None:
            raise ValueError(f"fn returned {value!r}, but must return one scalar log density.")
        return value

    try:
        at = jax.jit(jax.value_and_grad(lambda u: 1.0 * scalar(u)))
        values, gradients = map(np.array, zip(*map(at, u), strict=True))
    except Exception:  # Written in NumPy, or broken. A plain call tells which.
        return np.array([scalar(each) for each in u.copy()], float), None
    return values, gradients


def _compare_values(
    fn: Callable[[Array], Numbers],
    model: Model,
    u: np.ndarray,
    names: Sequence[str],
    terms: np.ndarray,
    gap: np.ndarray,
    size: np.ndarray,
    constant: float,
) -> Report:
    slack = 1e-9 + _EXACT * size
    if not (np.abs(gap) <= slack).all():
        # Try the exact standard first: rough rounding of a large term could hide a small one.
        cause = _explain(names, terms - terms[0], gap, slack)
        slack = _ROUGH * size
        if cause is None and (np.abs(gap) > slack).any():
            cause = _explain(names, terms - terms[0], gap, slack) or _locate(fn, model, u[0], u[1])
        if cause is not None:
            i = int(np.argmax(np.abs(gap)))
            expected = terms[i].sum() + constant
            finding = Finding("value", cause, u[i], expected + gap[i], expected)
            note = f"The expected value includes a constant, {constant:.9g}."
            return Report(_SUBJECT, "fail", (finding,), (note,))
    decisive = (np.abs(gap) <= _HARMLESS) & (_EXACT * size <= _HARMLESS)
    if decisive.sum() < max(3, len(gap) / 2):
        note = (
            f"The two agree to rounding, but the terms reach {size.max():.1e}, so rounding could "
            "hide a Jacobian. Pass points= near the posterior, and keep data in NumPy float64."
        )
        return Report(_SUBJECT, "inconclusive", notes=(note,))
    note = f"At {len(gap)} points it is the model's density plus a constant, {constant:.9g}."
    return Report(_SUBJECT, "pass", notes=(note,))


def _explain(
    names: Sequence[str], terms: np.ndarray, gap: np.ndarray, slack: np.ndarray
) -> str | None:
    """A few terms whose multiples make up the whole gap, in words."""
    columns, target = terms / slack[:, None], gap / slack
    lengths = np.linalg.norm(columns, axis=0)
    # Of two terms that are equal up to sign, a Jacobian is the likelier mistake.
    ranked = sorted(range(len(names)), key=lambda j: not names[j].startswith("jacobian:"))
    varying = [j for j in ranked if np.abs(columns[:, j]).max() > 10]
    independent: list[int] = []
    for j in varying:
        trial = [*independent, j]
        if np.linalg.matrix_rank(columns[:, trial] / lengths[trial], tol=1e-9) == len(trial):
            independent = trial
    for chosen in [*([j] for j in varying), independent]:
        if not 0 < len(chosen) < len(gap) - 2:
            continue
        fit = np.linalg.lstsq(columns[:, chosen] / lengths[chosen], target)[0] / lengths[chosen]
        for multiples in (fit.round(), fit):
            named = np.flatnonzero(np.abs(multiples) > 1e-4)
            if named.size and (np.abs(columns[:, chosen] @ multiples - target) <= 2).all():
                faults = [_describe(names[chosen[k]], 1 + multiples[k]) for k in named]
                return f"Likely cause: {'; '.join(faults)}."
    return None


def _describe(name: str, count: float) -> str:
    kind, _, parameter = name.partition(":")
    label = {"jacobian": f"the Jacobian of {parameter}", "prior": f"the prior of {parameter}"}.get(
        kind if parameter else "", f"the term {name!r}"
    )
    faults = {0.0: "is missing", 2.0: "is counted twice", -1.0: "has the wrong sign"}
    return f"{label} {faults.get(round(count, 4), f'is multiplied by {count:.5g}')}"


def _locate(fn: Callable[[Array], Numbers], model: Model, a: np.ndarray, b: np.ndarray) -> str:
    """Name the parameters that the gap depends on, by moving one at a time from a to b."""
    u = np.tile(a, (len(model.slots) + 1, 1))
    for row, slot in zip(u[1:], model.slots, strict=True):
        row[slot.start : slot.stop] = b[slot.start : slot.stop]
    expected = np.array([model.unconstrained_log_density(each) for each in u])
    gap = _evaluate(fn, u)[0] - expected
    moved = np.abs(gap[1:] - gap[0]) > 1e-9 * (1 + np.abs(expected[1:]) + abs(gap[0]))
    names = ", ".join(slot.name for slot, flag in zip(model.slots, moved, strict=True) if flag)
    return (
        f"The difference varies with {names or 'u'}, and no whole term explains it. Check the "
        "formulas, the order of u, and that fn uses the model's own unconstrained scales."
    )


def _wrong_gradient(
    model: Model, u: np.ndarray, found: np.ndarray, expected: np.ndarray
) -> Finding | None:
    # Loose, since the values have agreed: a stopped or wrong rule is off by far more.
    slack = 1e-4 * (1 + np.abs(expected)) + 1e-6 * np.abs(expected).max(axis=1, keepdims=True)
    miss = np.nan_to_num(np.abs(found - expected) / slack, nan=np.inf)
    miss[~np.isfinite(expected)] = 0
    if miss.max() <= 1:
        return None
    i, j = np.unravel_index(np.argmax(miss), miss.shape)
    name = next(slot.name for slot in model.slots if j < slot.stop)
    cause = (
        f"The value is right, but its gradient in {name} is not. Look for stop_gradient, a wrong "
        "custom rule, or a NaN in the unused branch of a jnp.where."
    )
    return Finding("gradient", cause, u[i], found[i, j], expected[i, j])
