"""The arms of a trial, from one data frame with a row for each patient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.borrowing.arms import Arm


def arms_from_frame(
    frame: Any,
    kind: type[Arm],
    *,
    by: str,
    historical: Any,
    control: Any,
    treatment: Any = None,
    covariates: Sequence[str] = (),
    **columns: Any,
) -> dict[str, Any]:
    """Split a pandas data frame into the arms that `commensurate` takes, by name.

    Args:
        kind: `NormalArm`, `BinomialArm`, `PoissonArm` or `SurvivalArm`.
        by: The column that labels each patient's arm. Every label must be used.
        historical: Its label, or a list with one for each study.
        columns: The arguments of ``kind.from_observations``. A string names a column.
    """
    build = getattr(kind, "from_observations", None)
    if build is None or not hasattr(frame, "columns"):
        raise TypeError("arms_from_frame takes a data frame, then a class such as BinomialArm.")
    covariates = [covariates] if isinstance(covariates, str) else list(covariates)
    for name in [by, *covariates, *(x for x in columns.values() if isinstance(x, str))]:
        if name not in frame.columns:
            raise ValueError(f"The frame has no column {name!r}. It has {list(frame.columns)}.")
        if (missing := np.asarray(frame[name].isna())).any():
            raise ValueError(
                f"The column {name!r} is missing in {missing.sum()} rows, first at index "
                f"{frame.index[missing].tolist()[0]!r}. Drop or impute them."
            )
    studies = list(historical) if isinstance(historical, list | tuple) else [historical]
    labels = [*studies, control] + [treatment] * (treatment is not None)
    present = list(dict.fromkeys(frame[by].tolist()))
    if len(set(labels)) < len(labels) or set(labels) != set(present):
        raise ValueError(
            f"The arms are labelled {labels}, but the column {by!r} holds {present}. Name each "
            "label once, and drop the rows of any arm that is not to be analysed."
        )

    def arm(label: Any) -> Arm:
        own = frame[frame[by] == label]
        given = {name: own[x] if isinstance(x, str) else x for name, x in columns.items()}
        return build(**given, covariates=own[covariates])

    arms = {"historical": [arm(label) for label in studies], "control": arm(control)}
    return arms if treatment is None else arms | {"treatment": arm(treatment)}
