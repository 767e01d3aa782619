"""Refusing to run a model that holds a wrong hand-written log-det."""

import functools
import warnings
from dataclasses import dataclass, field

import jax
import numpy as np

from pullback.base.digests import digest
from pullback.base.precision import working_precision
from pullback.bijectors import Bijector
from pullback.bijectors.custom import Custom
from pullback.checks.bijector import Outline, examine
from pullback.checks.points import random_points
from pullback.checks.probe import Programs, TooLargeError
from pullback.checks.report import CheckError, Report
from pullback.model import Model
from pullback.model.cache import per_signature
from pullback.model.functions import UserFunction


@dataclass
class _Suspect:
    """A parameter whose bijector holds a hand-written log-det."""

    name: str
    outline: Outline
    needs: tuple[str, ...]
    programs: Programs
    # By a digest of the data, if the bijector can depend on it. Only the latest is kept.
    reports: dict[str, Report] = field(default_factory=dict)


def require_right_log_dets(model: Model) -> None:
    """Raise `CheckError` if a parameter's bijector holds a hand-written log-det and is wrong.

    The whole of the parameter's map is checked, so a link of a chain sees only the values that
    can reach it. Results are remembered. New data are checked again, with nothing compiled, only
    if the map is built by a function, since the data could then change it.
    """
    for suspect in _find_suspects(model):
        key = digest(model) if suspect.needs else ""
        report = suspect.reports.get(key)
        if report is None:
            report = _check(model, suspect)
            suspect.reports = {key: report}
        if report.verdict == "fail":
            raise CheckError(f"{report}\nFix it, or leave log_det out and autodiff will supply it.")
        if report.verdict == "inconclusive":
            warnings.warn(f"{report}\nIts log_det is being used unchecked.", stacklevel=3)


def _is_hand_written(part: Bijector) -> bool:
    if isinstance(part, Custom):
        return part.log_det_fn is not None
    return not type(part).__module__.startswith("pullback.")


@per_signature
def _find_suspects(model: Model) -> list[_Suspect]:
    suspects = []

    def trace(model: Model, u: jax.Array) -> None:
        for name, bijector in model.bijectors(u).items():
            if any(map(_is_hand_written, bijector.parts())):
                entry = model.definition.params[name]
                needs = entry.needs if isinstance(entry, UserFunction) else ()
                programs = Programs(functools.partial(_bijector_at, name), bijector.free_shape)
                suspects.append(_Suspect(name, Outline.of(bijector), needs, programs))

    with working_precision():
        jax.eval_shape(trace, model, np.zeros(model.dimension))
    return suspects


def _bijector_at(name: str, context: tuple[Model, jax.Array]) -> Bijector:
    model, u = context
    return model.bijectors(u)[name]


def _check(model: Model, suspect: _Suspect) -> Report:
    subject = f"the bijector of params[{suspect.name!r}]"
    # Opposite values of the parents reach both branches of most formulas that have two.
    parents = random_points(model, 1)[0]
    reports = []
    for u in (parents, -parents) if model.definition.parents(suspect.name) else (parents,):
        try:
            report = examine(subject, suspect.programs, (model, u), suspect.outline)
        except TooLargeError as error:
            return Report(subject, "inconclusive", notes=(str(error),))
        # These say that the log-det could not be tested, not that it is wrong.
        if report.findings and report.findings[0].check in ("forward", "call"):
            report = Report(subject, "inconclusive", notes=(str(report.findings[0]),))
        reports.append(report)
    return min(reports, key=lambda each: ("fail", "pass", "inconclusive").index(each.verdict))
