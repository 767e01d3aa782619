from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pullback as pb
from pullback import borrowing
from pullback.base.columns import arrived_as, read_stack
from pullback.base.rounding import require_resolved

MU = {"mu": pb.Normal(0, 1)}
MODEL = pb.Model(MU, data={"y": [0.0, 0.0]})
ENTRY_POINTS = [
    lambda column: pb.Model(MU, data={"y": column}),
    lambda column: pb.Model(MU, data=pd.DataFrame({"y": column})),
    lambda column: MODEL.with_data({"y": column}),
    lambda column: pb.predict(
        MODEL, {"mu": np.zeros(1)}, lambda mu: {"y": pb.Normal(mu, 1)}, data={"y": column}
    ),
]
EVERY_ENTRY_POINT = [
    *ENTRY_POINTS,
    lambda column: pb.sample_many(MODEL, {"y": [column, column]}),
    lambda column: borrowing.NormalArm.from_observations(column, sd=1),
]
JULIAN = 2450000.123 + np.array([-0.01, 0, 0.01])
LOGISTIC = 1 / (1 + 9 * np.exp(-np.outer(np.linspace(0.8, 1.2, 10), np.linspace(0, 30, 7))))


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
        (pd.Series([1, None], dtype="Int64").values, "missing .* at index 1"),
        (pd.array([1.0, None]), "missing .* at index 1"),
        (pd.array([True, None]), "missing .* at index 1"),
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


def test_a_missing_value_in_a_nullable_array_is_found():
    column = pd.array([1.0, None, 2.0])
    with pytest.raises(ValueError, match=r"values\[1\] is missing"):
        borrowing.NormalArm.from_observations(column, sd=1)
    np.testing.assert_equal(read_stack([column, column], "y"), [[1, np.nan, 2]] * 2)


@pytest.mark.parametrize("cell", [list, tuple, np.array, jnp.array, pd.array])
def test_a_series_may_hold_a_data_set_in_each_cell(cell):
    rows = [[1.0, 2.0], [3.0, 4.5]]
    stack = read_stack(pd.Series([cell(row) for row in rows], ["b", "a"]), "y")
    np.testing.assert_array_equal(stack, np.array(rows), strict=True)
    with pytest.raises(ValueError, match="differ in shape"):
        read_stack(pd.Series([cell([1.0]), cell([1.0, 2.0])]), "y")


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


@pytest.mark.parametrize("collect", [list, tuple])
def test_series_in_a_sequence_are_read_as_columns(collect):
    x = pd.Series([3.0, 1.0, 2.0])
    with pytest.raises(ValueError, match=r"data\[0\] and data\[1\] .* different orders"):
        pb.Model(MU, data=collect([x, x.sort_values()]))
    with pytest.raises(TypeError, match=r"data\[1\] holds categories"):
        pb.Model(MU, data=collect([x, x.astype("category")]))


def test_masks_survive_in_a_list():
    rows = [np.ma.masked_equal([1, -9], -9), [3, 4]]
    np.testing.assert_equal(pb.Model(MU, data=rows).data, [[1, np.nan], [3, 4]])


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=12),
    st.sampled_from([".", ">89", "#DIV/0!", "1,5", "1,200.5", "1\xa0200", "12 kg", "?", "-", ""]),
    st.booleans(),
    st.randoms(),
)
def test_a_typed_cell_is_named_at_every_entry_point(values, cell, all_text, random):
    labels = random.sample(range(100, 200), len(values))
    column = pd.Series(list(map(str, values)) if all_text else values, labels, object)
    row = random.choice(labels)
    column[row] = cell
    for build in EVERY_ENTRY_POINT:
        with pytest.raises(TypeError) as raised:
            build(column)
        assert f"{cell!r} at index {row}." in str(raised.value)
        assert "factorize" not in str(raised.value)


def test_a_cell_is_found_without_unique_labels():
    with pytest.raises(TypeError, match=r"'\.' at index 0 \(position 2\)"):
        MODEL.with_data({"y": pd.Series([1, 2, "."], [0, 1, 0])})
    with pytest.raises(TypeError, match=r"'\.' at \[1, 0\]"):
        MODEL.with_data({"y": [[1, 2], [".", 4]]})


@pytest.mark.parametrize(
    "rounded",
    [
        jnp.array(JULIAN),
        JULIAN.astype(np.float32),
        list(jnp.array(JULIAN)),
        [*jnp.array(JULIAN), 2450000.125],
        pd.Series(JULIAN, dtype="float32"),
        pd.Series(JULIAN, dtype="Float32"),
        pd.Series(list(JULIAN.astype(np.float32)), dtype=object),
    ],
)
def test_data_that_were_rounded_on_the_way_are_refused(rounded):
    message = r"(\['y'\]|values).* as float32.* 2450000.25 in steps of 0.25.* float64"
    for build in [EVERY_ENTRY_POINT[0], *EVERY_ENTRY_POINT[2:]]:
        with pytest.raises(ValueError, match=message):
            build(rounded)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.float32(1.7e9 + 60 * np.arange(100)), "t arrived .* steps of 128"),
        (np.float32([*JULIAN, np.nan, np.inf]), "steps of 0.25"),
        (np.float32([np.ones(9), 2450000 + np.arange(9) / 3]).T, "2450002.75 .* only 2.75"),
        (np.float32([*JULIAN, 0, 0]), "steps of 0.25"),
        (np.float16([2049, 2060, 2070]), "float16.* steps of 2,"),
        (jnp.array([36.6, 37.2, 38.1], jnp.bfloat16), "bfloat16.* steps of 0.25"),
    ],
)
def test_coarse_steps_are_named(array, message):
    with pytest.raises(ValueError, match=message):
        require_resolved(array, "t")


@pytest.mark.parametrize(
    "array",
    [
        np.float32(np.random.default_rng(0).normal(170, 10, (2, 20_000))),
        np.float32(2450000.123),
        np.full(3, 2450000.123, np.float32),
        np.float32([2019, 2020]),
        np.float32([2**24 - 1, 2**24 - 2, np.nan]),
        np.float32(2020 + np.arange(12) / 12),
        np.diff(np.linspace(0, 10, 101, dtype=np.float32)),
        jnp.diff(jnp.linspace(0, 365, 13)),
        np.float32(100 * np.random.default_rng(0).dirichlet(np.ones(4), 20)).sum(axis=1),
        np.float32(100 * LOGISTIC),
        np.float32(1e7 * LOGISTIC),
        np.float16(np.linspace(0, 150, 999)),
        np.float32([np.nan, np.nan]),
        np.zeros((0, 3), np.float32),
        np.float16([2000, 2001]),
        jnp.array([-1.3, 0.2, 2.1], jnp.bfloat16),
        JULIAN,
    ],
)
def test_data_that_their_type_resolves_are_taken_exactly(array):
    leaf = pb.Model(MU, data={"y": array}).data["y"]
    np.testing.assert_array_equal(leaf, np.asarray(array).astype(np.float64), strict=True)
    assert arrived_as(leaf) == array.dtype


def test_a_leaf_knows_its_precision_and_jax_does_not():
    values = np.float32([0.1, 0.7])
    forms = [values, jnp.array(values), [values[0], 0.7], pd.Series(values, dtype="Float32")]
    traces = []
    total = jax.jit(lambda model: traces.append(1) or model.data["y"].sum())
    for form in forms:
        narrow = MODEL.with_data({"y": form})
        wide = narrow.with_data({"y": [0.1, 0.7]})
        leaf = jax.tree.leaves(narrow)[0]
        assert arrived_as(leaf) == arrived_as(pb.Model(MU, data=leaf[:1]).data) == np.float32
        assert arrived_as(wide.data["y"]) == arrived_as(leaf + 1) == np.float64
        assert type(leaf) is np.ndarray and not leaf.flags.writeable
        assert narrow.signature == wide.signature
        total(narrow), total(wide)
    assert len(traces) == 1
