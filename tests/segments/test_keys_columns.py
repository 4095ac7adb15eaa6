"""`Segments.from_keys` of polars' and Arrow's columns."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastseg
from tests.ops.test_columns import HOLDERS, NOT_PANDAS, pieces

pytestmark = pytest.mark.cpu_only

from_keys = fastseg.Segments.from_keys
DAY = datetime.date(2025, 3, 1)
NOON = datetime.datetime(2025, 3, 1, 12)
# A lesser and a greater value of each type.
PAIRS = {
    pa.bool_(): (False, True),
    pa.int8(): (-128, 127),
    pa.int64(): (2**62, 2**62 + 1),
    pa.uint64(): (2**64 - 2, 2**64 - 1),
    pa.float32(): (-0.5, 0.25),
    pa.string(): ("", "é"),
    pa.large_binary(): (b"\0", b"\xff"),
    pa.date32(): (DAY.replace(year=1900), DAY),
    pa.timestamp("us"): (NOON, NOON.replace(microsecond=1)),
    pa.duration("ms"): (datetime.timedelta(-1), datetime.timedelta(2)),
    pa.time64("us"): (datetime.time(1), datetime.time(2)),
    pa.decimal128(5, 2): (decimal.Decimal("-1.10"), decimal.Decimal("0.30")),
}
LEVELS = ["low", "unused", "mid", "high"]


def shown(groups):
    return groups.ids.tolist(), groups.keys[0].tolist()


@pytest.mark.parametrize("holder", NOT_PANDAS)
@pytest.mark.parametrize("dtype", PAIRS, ids=str)
def test_values_are_exact_and_nulls_are_dropped(dtype, holder):
    low, high = PAIRS[dtype]
    for values, expected in [
        ([high, low, high, low], ([1, 0, 1, 0], [low, high])),
        ([high, None, low, None, high], ([1, -1, 0, -1, 1], [low, high])),
        ([None] * 4, ([-1] * 4, [])),
        ([], ([], [])),
    ]:
        key = HOLDERS[holder](pa.array(values, dtype))
        groups = from_keys(key)
        assert shown(groups) == expected
        assert groups.lookup(key).tolist() == expected[0]


@pytest.mark.parametrize("holder", ["pandas Arrow-backed", "pandas dictionary"])
@pytest.mark.parametrize("dtype", [pa.int64(), pa.string(), pa.timestamp("us")], ids=str)
def test_arrow_within_pandas(dtype, holder):
    low, high = PAIRS[dtype]
    key = HOLDERS[holder](pa.array([high, None, low, high], dtype))
    assert shown(from_keys(key)) == ([1, -1, 0, 1], [low, high])
    assert shown(from_keys(HOLDERS[holder](pa.nulls(4, dtype)))) == ([-1] * 4, [])


@pytest.mark.parametrize(
    ("key", "dtype"),
    [
        (pl.Series([2, 1], dtype=pl.Int8), "int8"),
        (pl.Series([2, None], dtype=pl.Int8), "int64"),
        (pa.array([2, None], pa.float32()), "float64"),
        (pa.array([True, None]), "object"),
        (pa.nulls(2), "object"),
        (pl.Series(["bc", "a"]), "U2"),
        (pl.Series(["a\0", "a"]), "object"),
        (pl.Series(["b", None]), "object"),
        (pl.Series(["b", "b", "a"], dtype=pl.Enum(["a", "b"])), "object"),
        (pa.array(["b", "a"]), "object"),
        (pl.Series([DAY, None]), "M8[D]"),
        (pl.Series([NOON]).dt.replace_time_zone("Asia/Tokyo"), "M8[us]"),
    ],
)
def test_the_dtype_of_the_keys(key, dtype):
    assert from_keys(key).keys[0].dtype == dtype


def levels(words):
    enum = pl.Series(words, dtype=pl.Enum(LEVELS))
    array = pa.array(pd.Categorical(words, LEVELS, ordered=True))
    chunked = pa.chunked_array(pieces(array))
    return [
        enum,
        pl.concat(pieces(enum), rechunk=False),
        enum.to_arrow(),
        array,
        chunked,
        pd.Series(pd.arrays.ArrowExtensionArray(chunked)),
    ]


def test_a_declared_order_is_kept():
    for key in levels(["high", "low", "mid", "low"]):
        groups = from_keys(key)
        assert shown(groups) == ([2, 0, 1, 0], ["low", "mid", "high"])
        assert groups.counts.tolist() == [2, 1, 1]
    for key in levels(["high", None, "low", "high"]):
        assert shown(from_keys(key)) == ([1, -1, 0, 1], ["low", "high"])
        assert from_keys(key, [5, 5, 5, 4]).ids.tolist() == [2, -1, 0, 1]
    for key in levels([None] * 4) + levels([]):
        assert shown(from_keys(key)) == ([-1] * len(key), [])


def test_an_enum_with_no_categories():
    assert shown(from_keys(pl.Series([None], dtype=pl.Enum([])))) == ([-1], [])


@pytest.mark.parametrize("physical", [pl.UInt8, pl.UInt32])
@pytest.mark.parametrize("repeats", [0, 1, 100])
@pytest.mark.parametrize("others", [0, 252])
def test_a_polars_categorical_is_sorted_as_text(others, repeats, physical):
    """Its codes are shared with other columns, and are in the order of first use."""
    dtype = pl.Categorical(pl.Categories.random(physical=physical))
    neighbour = pl.Series([f"other {number}" for number in range(others)], dtype=dtype)
    key = pl.Series(["z", None, "a", "z", "m"] * repeats, dtype=neighbour.dtype)
    expected = [2, -1, 0, 2, 1] * repeats, ["a", "m", "z"] if repeats else []
    for each in key, pl.concat(pieces(key), rechunk=False):
        assert shown(from_keys(each)) == expected
        assert fastseg.Segments.from_ids(np.arange(len(key))).broadcast(each).tolist() == list(key)
    assert shown(from_keys(key.clear(3))) == ([-1] * 3, [])


@pytest.mark.parametrize("holder", [pl.DataFrame, pa.table])
def test_a_frame_is_no_key(holder):
    with pytest.raises(fastseg.InvalidArgumentError, match="should be a vector"):
        from_keys(holder({"a": [1, None], "b": [2, 3]}))
