"""Every case of the 70-digit oracle, at the tolerance that its generator sets.

To try other cases: python tests/oracle/make_oracle.py --seed 2 --out other.json, then run this
file with PULLBACK_ORACLE=other.json. Several files may be given, separated as in PATH.
"""

import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

import pullback as pb
from tests.compiling import quick_jit
from tests.oracle.make_oracle import PARAMS, tolerance

FILES = os.environ.get("PULLBACK_ORACLE", str(Path(__file__).with_name("cases.json")))
CASES = [case for name in FILES.split(os.pathsep) for case in json.loads(Path(name).read_text())]


def build(family, inputs):
    params = {"concentration" if name == "shape" else name: inputs[name] for name in PARAMS[family]}
    dist = getattr(pb, family)(**params)
    return dist.truncate(inputs["lower"], inputs["upper"]) if "lower" in inputs else dist


def inputs_of(case):
    lower = -np.inf if case["lower"] is None else case["lower"]
    upper = np.inf if case["upper"] is None else case["upper"]
    is_truncated = (lower, upper) != (-np.inf, np.inf)
    return case["params"] | ({"lower": lower, "upper": upper} if is_truncated else {})


def answers(family, inputs, x, p):
    """Every function at every case, so that a family compiles once."""
    dist = build(family, inputs)
    found = {"log_cdf": dist.log_cdf(x), "log_sf": dist.log_sf(x)}
    for fn, at in {"log_prob": x, "quantile": p}.items():
        found[fn], back = jax.vjp(lambda i, fn=fn, at=at: getattr(build(family, i), fn)(at), inputs)
        (found[f"grad_{fn}"],) = back(np.ones(len(x)))
    return found


@pytest.mark.parametrize("family", PARAMS)
def test_every_case(x64, family):
    own = [case for case in CASES if case["family"] == family]
    groups = [
        [case for case in own if ("lower" in inputs_of(case)) == cut] for cut in (False, True)
    ]
    batches = []
    for cases in groups:
        # Batches of one length share their compiled kernels.
        cases = [cases[i % len(cases)] for i in range(len(own))]
        inputs = jax.tree.map(lambda *values: np.array(values), *map(inputs_of, cases))
        x = np.array([case["x"] for case in cases])
        batches.append((inputs, x, np.where([c["fn"].endswith("quantile") for c in cases], x, 0.5)))
    run = quick_jit(lambda batches: [answers(family, *batch) for batch in batches])

    failures = []
    for cases, found in zip(groups, jax.device_get(run(batches)), strict=True):
        for i, case in enumerate(cases):
            value = (found[case["fn"]][case["wrt"]] if "wrt" in case else found[case["fn"]])[i]
            if not abs(value - case["value"]) <= tolerance(case["fn"], case["value"]):
                failures.append(f"{case} gave {value}")
    assert not failures, "\n".join(failures)
