"""The arms of a trial, from one data frame with a row for each patient."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.base.cells import cell_name
from pullback.base.columns import entries, entry_name, require_complete, rows_of
from pullback.borrowing.arms import Arm
from pullback.borrowing.covariates import MISSING_CURE, read_covariate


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
    for name, x in columns.items():
        if rows_of(x) is not None:
            raise TypeError(f"{name} is a Series. Put it in the frame, and give the column's name.")
    named = [x for x in columns.values() if isinstance(x, str)]
    used = entries(frame, "frame", [by, *covariates, *named])
    for name, column in used.items():
        missing = np.asarray(column.isna())
        blank = missing.any() and frame.iloc[missing.argmax()].isna().all()
        cure = 'That row is blank: use frame.dropna(how="all").' if blank else MISSING_CURE
        require_complete(missing, entry_name("frame", name), frame.index, cure)
    studies = list(historical) if isinstance(historical, list | tuple) else [historical]
    _require_labels(used[by], by, [*studies, control] + [treatment] * (treatment is not None))
    # Whole columns, since one arm's part may be too little to tell a slip from a level.
    read = {name: read_covariate(used[name], entry_name("frame", name)) for name in covariates}

    def arm(label: Any) -> Arm:
        own = np.asarray(used[by] == label, bool)
        given = {name: used[x][own] if isinstance(x, str) else x for name, x in columns.items()}
        return build(**given, covariates={name: x[own] for name, x in read.items()})

    arms = {"historical": [arm(label) for label in studies], "control": arm(control)}
    return arms if treatment is None else arms | {"treatment": arm(treatment)}


def _require_labels(column: Any, by: str, labels: list[Any]) -> None:
    found = column.tolist()
    counts = collections.Counter(found)
    if len(set(labels)) == len(labels) and set(labels) == set(counts):
        return
    message = (
        f"The arms are labelled {labels}, but the column {by!r} holds {list(counts)[:20]}. Name "
        "each label once, correct any slip, and drop the rows of an arm that is not to be analysed."
    )
    if strays := [x for x in counts if x not in labels]:
        # One typed cell turns every number into text, so the rarest is the one to blame.
        stray = min(strays, key=counts.__getitem__)
        where = cell_name(entry_name("frame", by), column.index, found.index(stray))
        message = f"{where} is {stray!r}. {message}"
    raise ValueError(message)
