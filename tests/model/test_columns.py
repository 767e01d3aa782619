from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import pullback as pb

MU = {"mu": pb.Normal(0, 1)}
MODEL = pb.Model(MU, data={"y": [0.0, 0.0]})
ENTRY_POINTS = [
    lambda column: pb.Model(MU, data={"y": column}),
    lambda column: pb.Model(MU, data=pd.DataFrame({"y": column})),
    lambda column: MODEL.with_data({"y": column}),
]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([0.1, 2], index=[7, 3]), [0.1, 2.0]),
        (pd.Series([0.1, 2], dtype="Float64"), [0.1, 2.0]),
        (pd.Series([0.1, 2], dtype=object), [0.1, 2.0]),
        (pd.Series([Decimal("0.1"), Decimal(2)]), [0.1, 2.0]),
        (pd.Series([0.1, 0], dtype="Sparse[float]"), [0.1, 0.0]),
        (pd.Series([2**60 + 1, 2], dtype="Int64"), [2**60 + 1, 2]),
        (pd.Series([1, 2], dtype="UInt8"), [1, 2]),
        (pd.Series([1, 2], dtype=object), [1, 2]),
        (pd.Series(["b", "a"], dtype="category").cat.codes, [1, 0]),
        (pd.Series([True, False], dtype="boolean"), [True, False]),
        (pd.Series([True, False], dtype=object), [True, False]),
        (pd.array([1, 2]), [1, 2]),
        (pd.RangeIndex(2), [0, 1]),
    ],
)
def test_numbers_of_any_dtype_are_taken_exactly(column, expected):
    for build in ENTRY_POINTS[:2]:
        np.testing.assert_array_equal(build(column).data["y"], np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (
            pd.Series([1, np.nan], index=["a", "b"]),
            "missing .* 1 of 2 rows, the first at index 'b'",
        ),
        (pd.Series([1, None], dtype="Int64"), "missing .* at index 1"),
        (pd.Series([True, None], dtype="boolean"), "missing"),
        (pd.Series([1, None], dtype=object), "missing"),
        (pd.Series(["1", "2"]), "text.*factorize"),
        (pd.Series(["a", None]), "text"),
        (pd.Series([1, "n/a"]), "text"),
        (pd.Series([10, 20], dtype="category"), r"categories.*\.cat\.codes"),
        (pd.Categorical(["a", "b"]), "categories"),
        (pd.Series(pd.date_range("2020", periods=2, tz="UTC")), "dates"),
        (pd.Series(pd.to_timedelta([1, 2], "D")), "durations"),
        (pd.Series([1j, 2]), "not numbers"),
        (pd.Series([2**63, 2], dtype="uint64"), r"2\*\*63"),
    ],
)
def test_other_columns_are_refused_by_name(column, message):
    for build in ENTRY_POINTS:
        with pytest.raises((TypeError, ValueError), match=rf"data\['y'\] .*{message}"):
            build(column)


def test_a_repeated_column_name_is_refused():
    frame = pd.DataFrame([[1.0, 2.0]], columns=["y", "y"])
    for build in (lambda: pb.Model(MU, data=frame), lambda: MODEL.with_data(frame)):
        with pytest.raises(ValueError, match="2 columns named 'y'"):
            build()


def test_a_frame_may_replace_a_matrix():
    model = pb.Model(MU, data={"X": np.zeros((2, 2))})
    frame = pd.DataFrame({"a": [1, 2], "b": pd.array([0.5, 1.5])})
    assert model.with_data({"X": frame}).data["X"].tolist() == [[1, 0.5], [2, 1.5]]
    with pytest.raises(TypeError, match=r"data\['X'\]\['b'\] holds text"):
        model.with_data({"X": frame.assign(b="no")})


def test_the_same_rows_in_different_orders_are_refused():
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y": [9.0, 8.0, 7.0]})
    with pytest.raises(ValueError, match=r"data\['x'\] and data\['y'\] .* different orders"):
        pb.Model(MU, data={"x": frame["x"], "y": frame["y"].sort_values()})
    model = pb.Model(MU, data={"first": frame["x"][:2], "last": frame["y"][:0:-1]})
    assert model.data["last"].tolist() == [7, 8]


def test_columns_reach_the_model_in_their_own_order():
    def first_column(x, data):
        return x * next(iter(data["X"].values())).sum()

    frame = pd.DataFrame({"weight": [1.0, 2.0], "age": [30.0, 40.0]})
    model = pb.Model({"x": pb.real()}, first_column, data={"X": frame})
    for each in model, model.with_data({"X": frame[["age", "weight"]]}):
        assert each.unconstrained_log_density(np.ones(1)) == 3
