"""`Segments.from_keys`, beside pandas' groupby."""

import datetime
import decimal
from collections import deque

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastseg
from fastseg._segments.keys import factorize

WORDS = ["pear", None, "", "Apple", "pear", "é", "apple", None, "Apple"]
INTEGERS = [2**62 + 1, None, 2**62, -5, 2**62 + 1, 0]
FLOATS = [0.0, np.nan, -0.0, np.inf, -1.5, -np.inf, 1.5, -1.5]
DATES = ["2013-11-03T06:30", "NaT", "1960-01-01T00:00", "2013-11-03T05:30", "2013-11-03T06:30"]
TIMES = pd.Series(np.array(DATES, "M8[s]"))
ZONED = TIMES.dt.tz_localize("UTC").dt.tz_convert("America/New_York")

COLUMNS = {
    "object strings": pd.Series(WORDS, dtype=object),
    "default strings": pd.Series(WORDS),
    "python strings": pd.Series(WORDS, dtype="string[python]"),
    "pyarrow strings": pd.Series(WORDS, dtype="string[pyarrow]"),
    "arrow strings": pd.Series(WORDS, dtype=pd.ArrowDtype(pa.string())),
    "categorical": pd.Series(pd.Categorical(WORDS, ["pear", "unused", "é", "", "apple", "Apple"])),
    "categorical integers": pd.Series(pd.array(INTEGERS, "Int64"), dtype="category"),
    "categorical times": ZONED.astype("category"),
    "intervals": pd.Series(pd.cut([5, 1, 99, 2, 6], [0, 3, 4, 7])),
    "nullable integers": pd.Series(INTEGERS, dtype="Int64"),
    "nullable unsigned": pd.Series([2**64 - 1, None, 2**64 - 2, 0], dtype="UInt64"),
    "nullable floats": pd.Series(FLOATS, dtype="Float64"),
    "nullable bools": pd.Series([True, None, False, True], dtype="boolean"),
    "arrow integers": pd.Series(INTEGERS, dtype="int64[pyarrow]"),
    "arrow times": TIMES.astype("timestamp[s][pyarrow]"),
    "arrow dates": TIMES.astype("timestamp[s][pyarrow]").dt.date,
    "floats": pd.Series(FLOATS),
    "sparse": pd.Series(pd.arrays.SparseArray([3.0, np.nan, 1.0, 3.0])),
    "times": TIMES,
    "zoned times": ZONED,
    "durations": TIMES - TIMES[0],
    "periods": TIMES.dt.to_period("M"),
    "mixed objects": pd.Series(["b", 2, pd.NA, "a", 1.5, pd.NaT, 2.0, np.nan], dtype=object),
    "decimals": pd.Series([decimal.Decimal(text) for text in ("1.10", "NaN", "1.1", "0.3")]),
    "all missing": pd.Series([None, None], dtype="Int64"),
    "no rows": pd.Series([], dtype="string"),
}


def assert_like_pandas(*columns):
    frame = pd.DataFrame({number: pd.Series(each) for number, each in enumerate(columns)})
    grouped = frame.groupby(list(frame.columns), observed=True)
    index = grouped.size().index
    ids, keys, _ = factorize(columns)
    assert ids.dtype in (np.int32, np.int64)
    np.testing.assert_array_equal(ids, grouped.ngroup().fillna(-1))
    for level, key in enumerate(keys):
        assert type(key) is np.ndarray
        assert pd.Index(key).tolist() == index.get_level_values(level).tolist()


@pytest.mark.cpu_only
class TestOnTheHost:
    @pytest.mark.parametrize("holder", [pd.Series, pd.Index, lambda column: column.array])
    @pytest.mark.parametrize("name", COLUMNS)
    def test_pandas_column(self, name, holder):
        assert_like_pandas(holder(COLUMNS[name]))

    @pytest.mark.parametrize("name", COLUMNS)
    def test_pandas_column_as_one_of_several_keys(self, name, rng):
        column = pd.concat([COLUMNS[name]] * 5, ignore_index=True)
        other = rng.choice([2.5, np.nan, -1.0], len(column))
        assert_like_pandas(other, column, rng.integers(0, 2, len(column)))

    @pytest.mark.parametrize("dtype", [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)])
    @pytest.mark.parametrize("distinct", [3, 5000, 70_000])
    def test_integers_over_their_whole_range(self, dtype, distinct, rng):
        limits = np.iinfo(dtype)
        values = rng.integers(limits.min, limits.max, distinct, dtype, endpoint=True)
        values[:2] = limits.min, limits.max
        assert_like_pandas(rng.choice(values, 70_000))

    @pytest.mark.parametrize("low", [np.int64(-(2**63)), np.int64(2**63 - 9), np.uint64(2**64 - 9)])
    def test_close_integers_near_a_limit(self, low, rng):
        assert_like_pandas(low + rng.choice([0, 3, 8], 50).astype(low.dtype))

    @pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "g", "c8", ml_dtypes.bfloat16])
    @pytest.mark.parametrize("repeats", [1, 100])
    def test_floats_merge_zeros_and_drop_nan(self, dtype, repeats):
        ids, (values,), _ = factorize((np.array(FLOATS * repeats).astype(dtype),))
        assert ids.tolist() == [2, -1, 2, 4, 1, 0, 3, 1] * repeats
        assert values.dtype == np.dtype(dtype).newbyteorder("=")
        assert values.tolist() == [-np.inf, -1.5, 0.0, 1.5, np.inf]

    @pytest.mark.parametrize(
        "array",
        [
            np.array(["b", "", "ab", "b"]),
            np.array([b"b", b"", b"\xff", b"b"]),
            np.array(["b", "", "ab", "b"], np.dtypes.StringDType()),
            np.array([True, True, False]),
            np.array(["é", "x", "a\0b", "x", "a\0c", "x", "é"], ">U3")[::2],
            np.array(["b", "x", "a", "x"])[::-2],
            np.array([], "U4"),
            np.array([True, True]),
            np.array(["2020-02", "1200-01", "2020-02"], "M8[M]"),
            np.array([5, -3, 5], "m8[ns]"),
            np.arange(12, dtype=">i2")[::-3],
            np.broadcast_to(7, 4),
            np.array([], np.float32),
            np.array([], np.uint64),
        ],
        ids=lambda array: str(array.dtype),
    )
    def test_numpy_vector_keeps_its_dtype(self, array):
        ids, (values,), _ = factorize((array,))
        expected, inverse = np.unique(array, return_inverse=True)
        np.testing.assert_array_equal(ids, inverse)
        np.testing.assert_array_equal(values, expected)
        assert values.dtype.name == array.dtype.name
        assert not np.shares_memory(values, array)

    def test_strings_with_one_hash_stay_apart(self):
        # A Thue-Morse string and its complement agree in every polynomial hash modulo 2**64.
        pair = ["".join(ab[n.bit_count() % 2] for n in range(2048)) for ab in ("ba", "ab")]
        ids, (values,), _ = factorize((np.array(pair),))
        assert (ids.tolist(), values.tolist()) == ([1, 0], pair[::-1])

    @pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
    def test_string_dtype_with_a_missing_value(self, missing):
        array = np.array(["b", missing, "a"], np.dtypes.StringDType(na_object=missing))
        ids, (values,), _ = factorize((array,))
        assert (ids.tolist(), values.tolist()) == ([1, -1, 0], ["a", "b"])

    @pytest.mark.parametrize(
        ("key", "ids", "values", "kind"),
        [
            (INTEGERS, [3, -1, 2, 0, 3, 1], [-5, 0, 2**62, 2**62 + 1], "i"),
            (pa.array(INTEGERS), [3, -1, 2, 0, 3, 1], [-5, 0, 2**62, 2**62 + 1], "i"),
            ([2**53 + 1, np.nan, 2**53], [1, -1, 0], [2**53, 2**53 + 1], "i"),
            ([2**63, -1], [1, 0], [-1, 2**63], "O"),
            ([10**30 + 1, 10**30], [1, 0], [10**30, 10**30 + 1], "O"),
            ([np.int64(2**53 + 1), np.float64(2**53)], [1, 0], [2**53, 2**53 + 1], "O"),
            ((2, 0.5, 2.0), [1, 0, 1], [0.5, 2.0], "f"),
            (["1", 1], [1, 0], [1, "1"], "O"),
            (["b", np.nan, "nan"], [0, -1, 1], ["b", "nan"], "U"),
            (["a\0", "a"], [1, 0], ["a", "a\0"], "O"),
            (pd.Series(["a\0c", "a\0b"], dtype="string[python]"), [1, 0], ["a\0b", "a\0c"], "O"),
            ([(1, 2), (0, 5), (1, 2)], [1, 0, 1], [(0, 5), (1, 2)], "O"),
            ([np.datetime64("2020-01-02"), None], [0, -1], [datetime.date(2020, 1, 2)], "M"),
            (deque(["1", 1]), [1, 0], [1, "1"], "O"),
            (range(2**63 - 1, 2**63 + 1), [0, 1], [2**63 - 1, 2**63], "O"),
            (pa.chunked_array([["b", None, "a"]]).dictionary_encode(), [1, -1, 0], ["a", "b"], "O"),
            (pa.chunked_array([[7, None, 5]]).dictionary_encode(), [1, -1, 0], [5, 7], "i"),
            (range(3, 0, -1), [2, 1, 0], [1, 2, 3], "i"),
            (pd.arrays.ArrowExtensionArray(pa.array([0.0, np.nan, -0.0])), [0, -1, 0], [0], "f"),
            ([], [], [], "f"),
        ],
    )
    def test_values_pass_through_no_lossy_cast(self, key, ids, values, kind):
        found, (distinct,), _ = factorize((key,))
        assert (found.tolist(), distinct.tolist(), distinct.dtype.kind) == (ids, values, kind)

    def test_many_keys_of_many_values_do_not_overflow(self, rng):
        table = rng.integers(0, 2**64, (3000, 8), np.uint64)
        assert_like_pandas(*table[rng.integers(0, 3000, 9000)].T)

    @pytest.mark.parametrize("dtype", ["int64", "bfloat16", "float32"])
    def test_tensor(self, dtype):
        import torch

        tensor = torch.tensor([3.0, -1.0, 3.0], requires_grad=True).to(getattr(torch, dtype))
        ids, (values,), _ = factorize((tensor,))
        assert (ids.tolist(), values.tolist(), values.dtype.name) == ([1, 0, 1], [-1, 3], dtype)

    @pytest.mark.parametrize(
        ("keys", "error", "words"),
        [
            ((), TypeError, "at least one key"),
            (([1, 2], [1]), fastseg.InvalidArgumentError, r"keys\[0\] has 2 .* keys\[1\] has 1"),
            (
                ([1], np.zeros((1, 1))),
                fastseg.InvalidArgumentError,
                r"keys\[1\] should be a vector",
            ),
            (("carrier",), fastseg.InvalidArgumentError, "should be a vector"),
            ((pd.DataFrame({"a": [1]}),), fastseg.InvalidArgumentError, "should be a vector"),
            (([TIMES, TIMES],), fastseg.InvalidArgumentError, r"from_keys\(a, b\)"),
            ((pd.MultiIndex.from_tuples([(1, 2)]),), TypeError, "each of its levels"),
            ((np.zeros(2, "i4,i4"),), TypeError, "each field"),
            ((np.ma.array([1]),), TypeError, r"\.filled\(\)"),
            (([{}, {}],), TypeError, "hashed and sorted: unhashable"),
            (([1, datetime.date.min],), TypeError, "hashed and sorted: '<'"),
        ],
    )
    def test_error_names_the_cause(self, keys, error, words):
        with pytest.raises(error, match=words):
            fastseg.Segments.from_keys(*keys)


def test_keys_on_the_backend(backend, fs):
    hashes = backend.array(np.array([2**64 - 1, 7, 2**64 - 1, 7], np.uint64))
    groups = fs.Segments.from_keys(hashes, ["x", "x", "x", None])
    assert [key.tolist() for key in groups.keys] == [[7, 2**64 - 1], ["x", "x"]]
    assert groups.sum(np.array([1.0, 2.0, 4.0, 8.0])).tolist() == [2.0, 5.0]
