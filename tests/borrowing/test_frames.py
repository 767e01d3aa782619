"""Frames as people type them give the clean result, or an error with the column, row and value."""

import re

import numpy as np
import pandas as pd
import pytest

import pullback as pb
from pullback.borrowing import BinomialArm, NormalArm, PoissonArm, SurvivalArm, commensurate
from pullback.borrowing.covariates import design_matrices
from tests.borrowing.trials import from_frame, patients

FRAME = patients(10).assign(age=lambda x: x["age"].round(), response=lambda x: x["response"] * 1)
FRAME.index += 100
PRIOR = pb.Normal(0, 10)


def coded(*columns):
    arms = [
        NormalArm.from_observations(np.zeros(len(x)), sd=1, covariates={"x": x}) for x in columns
    ]
    names, matrices = design_matrices([arm.covariates for arm in arms], 1)
    return names, np.vstack(matrices)


@pytest.mark.parametrize("dtype", [str, object])
@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *(("age", x) for x in [".", ">89", "#DIV/0!", "61,5", "1\xa0061", "61 y", "", "n/a"]),
        *(("sex", x) for x in ["Female", "female ", "female.", "fe\u200bmale", "female\xa0"]),
        *(("sex", x) for x in ["'female'", "female*", "NA", "n/a", "", " ", "?", "-", "#REF!"]),
        *(("response", x) for x in [".", "yes", "1?"]),
        *(("arm", x) for x in ["Placebo", "placebo ", "Total"]),
    ],
)
def test_a_typed_cell_is_named(column, cell, dtype):
    frame = FRAME.astype({column: dtype})
    frame.loc[123, column] = cell
    with pytest.raises((TypeError, ValueError)) as raised:
        from_frame(BinomialArm, frame, events="response")
    assert all(part in str(raised.value) for part in (repr(column), "index 123", repr(cell)))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(response=(FRAME.index == 123) * 2), r"'response'\) at index 123 is 2, but"),
        (FRAME.assign(response="no"), r"'response'.* 'no' at index 100.* \.map"),
        (FRAME.astype({"age": str}), r"'age'\] at index 100 .*pd.to_numeric.*category"),
        (FRAME.assign(age=[f"{x},5" for x in range(40)]), "is '0,5'.* decimal="),
        (FRAME.assign(age=[f"{x} y" for x in range(40)]), "is '0 y'.* no unit"),
        (FRAME.assign(age=[f"{x % 20}/1/2020" for x in range(40)]), "dates"),
        (FRAME.assign(age=pd.to_timedelta(FRAME["age"], "D")), "durations"),
        (FRAME.rename(columns={"age": "age\xa0"}), re.escape(r"'age\xa0' differs only in spaces")),
        (FRAME.rename(columns={"time": "age"}), "2 columns named 'age'"),
        (FRAME.reindex([*FRAME.index, 7]), "index 7. That row is blank"),
    ],
)
def test_a_column_that_cannot_be_meant_is_named(frame, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_frame(BinomialArm, frame, events="response")


@pytest.mark.parametrize(
    ("levels", "dtype"),
    [
        (["A+", "A-", "AB+"], str),
        (["+", "-"], str),
        (["<65", ">=65"], str),
        (["I", "II", "III"], str),
        (["site 1", "site 11", "site 2"], str),
        (["dose -1", "dose 1"], str),
        (["0", "1-5", ">5"], str),
        (["0", "1"], str),
        (["1", "2", "3"], str),
        (["001", "002", "010"], str),
        (["1.0", "2.0", "3.0"], str),
        (["10 mg", "2.5 mg", "25 mg"], str),
        (["A", "A*"], str),
        (["mild", "none", "unknown"], str),
        (["1", "2", "3+"], "category"),
        (["EU", "NA"], "category"),
        (["AA", "Aa", "aa"], "category"),
        ([1, 2, 3], "category"),
    ],
)
def test_distinct_levels_are_kept(levels, dtype):
    column = pd.Series(levels[::-1] * 2, dtype=dtype)
    names, matrix = coded(column, column)
    assert names == [f"x_{level}" for level in levels[1:]]
    expected = np.array([[x == level for level in levels[1:]] for x in column.tolist() * 2])
    np.testing.assert_allclose(matrix, expected - 1 / len(levels))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.Categorical([50, 61, ".", 70]), r"\[2\] is '\.', which looks like a missing.* rename"),
        (pd.Categorical(["1", "2", "NA"]), "'NA', which looks like a missing"),
        ([f"{120 + i}/80" for i in range(30)] * 2, "'120/80', one of 30 .* measurements"),
        ([f"patient {i}" for i in range(8)], "8 of the 8 levels have one row.*category"),
        (["AA", "Aa", "aa"], r"'AA'\. If the levels are meant .*category.* one way\.$"),
        (["1", "2", "3", "."], r"is '\.'"),
        (["1", "2", "2.0"], "pd.to_numeric"),
        (["1.5", "2.5", "3"], "pd.to_numeric"),
        *(
            (
                ["female", "male"] * 3 + [x],
                rf"\[6\] is '{x}', but 3 rows have '(fe)?male'.*category",
            )
            for x in ["femal", "Femle", "femaale", "femsle", "femael", "mal"]
        ),
        (["never smoked"] * 20 + ["nevr smoked"] * 2, "'nevr smoked', but 20 rows"),
    ],
)
def test_levels_that_cannot_be_meant_are_named(column, message):
    with pytest.raises(ValueError, match=message):
        coded(column)


@pytest.mark.parametrize(
    "pair",
    [
        ("site 1", "site 2"),
        ("site 1001", "site 1011"),
        ("I", "II"),
        ("stage IIa", "stage IIIa"),
        ("male", "female"),
        ("group A", "group B"),
        ("siteA", "siteAB"),
        ("typical", "atypical"),
        ("STEMI", "NSTEMI"),
        ("HFpEF", "HFrEF"),
        ("Iran", "Iraq"),
    ],
)
def test_a_rare_level_that_resembles_another_is_kept(pair):
    for rare, usual in pair, pair[::-1]:
        assert coded([usual] * 20 + [rare])[0] == [f"x_{max(pair)}"]


def test_levels_are_rare_only_among_all_arms_and_if_undeclared():
    assert len(coded(list("abcdef"), list("abcdef"))[0]) == 5
    assert len(coded(pd.Categorical(list("abcdef")))[0]) == 5
    assert coded(["Ireland"] * 3 + ["Iceland"], ["Iceland"] * 2)[0] == ["x_Ireland"]
    assert coded(pd.Categorical(["Ireland"] * 20 + ["Iceland"]))[0] == ["x_Ireland"]


def test_slips_are_found_between_arms_and_in_categoricals():
    with pytest.raises(ValueError, match=r"control.*'x'\]\[1\] is 'Male', but 2 rows have 'male'"):
        coded(["male", "female", "male"], ["female", "Male"])
    with pytest.raises(ValueError, match="at index 2 is 'Male'"):
        coded(pd.Series(["male", "male", "Male"], dtype="category"))
    with pytest.raises(TypeError, match=r"is '>89', so it is text in one arm"):
        coded([61.0, 70.0], [">89", ">89"])


def test_outcomes_held_as_text_give_the_clean_result():
    typed = FRAME.assign(value=[f"\xa0{x!r} " for x in FRAME["value"]])
    clean, found = (
        commensurate(**from_frame(NormalArm, x, values="value", sd=1), prior=PRIOR, precision=1)
        for x in (FRAME, typed)
    )
    np.testing.assert_equal(dict(found.data), dict(clean.data))


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b: NormalArm.from_observations(a["value"], sd=1, covariates=b[["age"]]),
        lambda a, b: BinomialArm.from_observations(a["response"], covariates={"x": b["sex"]}),
        lambda a, b: PoissonArm.from_observations(a["response"], b["time"]),
        lambda a, b: SurvivalArm(a["time"], b["died"]),
        lambda a, b: SurvivalArm([1] * 40, 1, covariates={"x": a["age"], "z": b["sex"]}),
    ],
)
def test_columns_in_different_orders_are_refused(build):
    build(FRAME, FRAME)
    with pytest.raises(ValueError, match="different orders"):
        build(FRAME, FRAME.sort_values("age"))
