"""The entry point: from arms and priors to a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback.borrowing import inputs
from pullback.borrowing.arms import Arm, Rows, SurvivalArm
from pullback.borrowing.covariates import design_matrices
from pullback.borrowing.endpoints import ENDPOINTS, Endpoint
from pullback.borrowing.models import build
from pullback.borrowing.plan import Plan, entries_of
from pullback.borrowing.priors import (
    Part,
    Rescaled,
    SpikeAndSlab,
    positive_prior,
    read_precision,
    real_prior,
)

_MOST_INTERVALS, _EVENTS_PER_INTERVAL = 5, 20  # By default.
_COEFFICIENT_SCALE = 2.5  # In unit sds, for each sd of the covariate.


def commensurate(
    *,
    historical: Arm | Sequence[Arm],
    control: Arm,
    treatment: Arm | None = None,
    prior: pb.Distribution,
    precision: pb.Distribution | SpikeAndSlab | float,
    treatment_prior: pb.Distribution | None = None,
    log_hazard_ratio_prior: pb.Distribution | None = None,
    between_study_sd: pb.Distribution | float | None = None,
    coefficient_prior: pb.Distribution | Mapping[str, pb.Distribution] | None = None,
    cuts: Sequence[float] | None = None,
    sum_out_mixture: bool = True,
) -> pb.Model:
    """Link a current control to a historical one: ``theta_c ~ Normal(theta_h, variance 1 / tau)``.

    Each ``theta`` is a mean, a log odds, a log rate, or a vector of log hazards.

    Args:
        historical: One arm, or a list with one for each study.
        prior: Of ``theta_h``; with studies that differ, of their mean ``mu``.
        precision: ``tau``: any positive prior, a `SpikeAndSlab` or `pullback.Mixture`, or a fixed
            value. 0 borrows nothing, and ``math.inf`` makes ``theta_c`` equal ``theta_h``.
        treatment_prior: Of ``theta_t``. By default, ``prior``.
        log_hazard_ratio_prior: In its place, for survival. By default ``Normal(0, 10)``.
        between_study_sd: A prior or a value. The studies and ``theta_h`` are then drawn from
            ``Normal(mu, between_study_sd)``. With 0, the default for one study, all share
            ``theta_h``. For several the default is half-normal, with scale 1 for log odds, 1/2
            for log rates and hazards, and half a patient's sd for means.
        coefficient_prior: For each unit of a covariate: one prior for all, or a dict by coded
            name. By default it is a wide normal, scaled to the covariate.
        cuts: For survival, the times at which the hazard may change. By default up to four
            quantiles of the current trial's event times.
        sum_out_mixture: Gives a mixture coordinates in which a sampler moves freely between its
            components; ``theta_h``, ``theta_c`` and ``tau`` are then derived. Turn it off for
            `pullback.find_map`, `pullback.integrate` or prior draws, and not for sampling.
    """
    studies = list(historical) if isinstance(historical, list | tuple) else [historical]
    current = {"c": control} | ({} if treatment is None else {"t": treatment})
    endpoint = _endpoint_of(studies, current)
    is_survival = isinstance(control, SurvivalArm)
    _refuse_unused(
        cuts=(cuts, is_survival, "survival arms"),
        treatment_prior=(
            treatment_prior,
            "t" in current and not is_survival,
            "a treatment arm; survival takes log_hazard_ratio_prior",
        ),
        log_hazard_ratio_prior=(
            log_hazard_ratio_prior,
            "t" in current and is_survival,
            "a survival treatment arm",
        ),
        coefficient_prior=(coefficient_prior, bool(control.covariates), "arms with covariates"),
    )
    data = _timeline(cuts, list(current.values())) if is_survival else {}
    arms: list[Any] = [*studies, *current.values()]
    rows = [arm.rows(data.get("starts", np.zeros(1))) for arm in arms]
    names = _add_covariates(arms, rows, len(current))
    history = _join(rows[: len(studies)], bool(names))
    for arm, own in zip(["h", *current], [history, *rows[len(studies) :]], strict=True):
        data |= entries_of(own, arm)

    prior = real_prior(prior, "prior", endpoint.scale)
    if is_survival:
        effect = log_hazard_ratio_prior or pb.Normal(0.0, 10.0)
        effect = real_prior(effect, "log_hazard_ratio_prior", "log hazard ratio")
    else:
        effect = real_prior(treatment_prior or prior, "treatment_prior", endpoint.scale)
    link, parts, entries = read_precision(precision)
    if not sum_out_mixture and any(isinstance(part, float) for part in parts):
        raise ValueError("A point mass has no density, so it needs sum_out_mixture=True.")
    unit = endpoint.unit_sd(history)
    plan = Plan(
        endpoint=endpoint,
        shape=data["starts"].shape if is_survival else (),
        studies=len(studies),
        prior=prior,
        treatment_prior=None if treatment is None else effect,
        coefficient_priors=_coefficient_priors(coefficient_prior, names, rows, unit),
        between_study_sd=_between_study_sd(between_study_sd, len(studies), unit),
        link=link,
        parts=parts,
        sums_out=bool(sum_out_mixture),
    )
    # Moving the current trial by `shift` gives its conflict curve, where no one count could.
    return build(plan, data | entries | ({} if plan.is_summary else {"shift": 0.0}))


def _endpoint_of(studies: list[Any], current: dict[str, Any]) -> Endpoint:
    if not studies:
        raise ValueError("historical is empty, but needs at least one arm.")
    kind = type(current["c"])
    labelled = [("control", current["c"]), ("treatment", current.get("t", current["c"]))]
    for label, arm in labelled + [("historical", study) for study in studies]:
        if type(arm) not in ENDPOINTS:
            kinds = ", ".join(each.__name__ for each in ENDPOINTS)
            raise TypeError(f"{label} is a {type(arm).__name__}, but must be one of {kinds}.")
        if type(arm) is not kind:
            raise TypeError(
                f"{label} is a {type(arm).__name__}, but control is a {kind.__name__}. Every arm "
                "must measure the same endpoint."
            )
    return ENDPOINTS[kind]


def _refuse_unused(**options: tuple[Any, bool, str]) -> None:
    for name, (value, applies, purpose) in options.items():
        if value is not None and not applies:
            raise ValueError(f"{name} would have no effect here. It is for {purpose}.")


def _timeline(cuts: Any, current: list[Any]) -> dict[str, Any]:
    time = np.concatenate([arm.time for arm in current])
    if cuts is None:
        events = time[np.concatenate([arm.event for arm in current]) == 1]
        count = min(_MOST_INTERVALS, len(events) // _EVENTS_PER_INTERVAL)
        cuts = np.unique([np.quantile(events, i / count) for i in range(1, count)])
        cuts = cuts[(cuts > 0) & (cuts < time.max())]
    starts = np.append(0.0, inputs.numbers(cuts, "cuts", inputs.POSITIVE))
    if (np.diff(starts) <= 0).any() or starts[-1] >= time.max():
        raise ValueError(
            f"cuts is {starts[1:].tolist()}, but must increase, and end before the current "
            f"trial's longest follow-up, {time.max():g}."
        )
    return {"starts": starts, "follow_up": time.max()}


def _add_covariates(arms: list[Arm], rows: list[Rows], current: int) -> list[str]:
    if not any(arm.covariates for arm in arms):
        return []
    names, matrices = design_matrices([arm.covariates for arm in arms], current)
    for own, matrix in zip(rows, matrices, strict=True):
        own["x"] = matrix
    return names


def _join(studies: list[Rows], by_patient: bool) -> Rows:
    """All historical rows, with the study of each."""
    if len(studies) == 1 and not by_patient:
        return studies[0] | {"study": np.array(0)}
    names = [name for name in studies[0] if all(name in study for study in studies)]
    join: Any = np.concatenate if by_patient else np.stack
    counts = [len(study["x"]) if by_patient else 1 for study in studies]
    joined = {name: join([study[name] for study in studies]) for name in names}
    return joined | {"study": np.repeat(np.arange(len(studies)), counts)}


def _between_study_sd(given: Any, studies: int, unit: float) -> Part:
    if given is None:
        return pb.HalfNormal(unit / 2) if studies > 1 else 0.0
    if isinstance(given, pb.Distribution):
        return positive_prior(given, "between_study_sd")
    return inputs.number(given, "between_study_sd", inputs.NON_NEGATIVE)


def _coefficient_priors(
    given: Any, names: list[str], rows: list[Rows], unit: float
) -> dict[str, pb.Distribution]:
    if not names:
        return {}
    x = np.vstack([own["x"] for own in rows])
    priors: dict[str, Any] = {
        name: pb.Normal(0.0, _COEFFICIENT_SCALE * unit / sd)
        for name, sd in zip(names, x.std(axis=0), strict=True)
    }
    if given is not None:
        priors |= given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    if unknown := [name for name in priors if name not in names]:
        raise ValueError(f"coefficient_prior names {unknown}, but the covariates are {names}.")
    # Rounded, so that similar data give an equal plan.
    steps = 2 ** np.round(np.log2(unit / np.ptp(x, axis=0) / len(names) ** 0.5))
    return {
        f"beta_{name}": Rescaled(real_prior(prior, "coefficient_prior", "coefficient"), step)
        for (name, prior), step in zip(priors.items(), steps.tolist(), strict=True)
    }
