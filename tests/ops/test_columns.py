"""Columns from pandas, polars and pyarrow give the clean array's result, or name the cause."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import fastseg
from fastseg._inputs.arrays import as_array, as_ids
from tests.support.checks import assert_same_bits, invalid
from tests.support.every_call import NAMES, Inputs, digest

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("error::UserWarning")]

S = fastseg.Segments
PAIRS = S.from_ids([0, 0, 1, 1])


def pieces(array):
    """Uneven chunks, one of them empty."""
    return [array[:1], array[1:1], array[1:3], array[3:]]


def sliced(array):
    """The same values from the middle of a byte of the bitmaps, with nulls on both sides."""
    return pa.concat_arrays([pa.nulls(11, array.type), array, pa.nulls(2, array.type)])[11:-2]


def own_dictionaries(array):
    return pa.chunked_array([piece.dictionary_encode() for piece in pieces(array)])


def nullable(array):
    dtype = pd.array(np.empty(0, array.type.to_pandas_dtype())).dtype
    return pd.Series(array.to_pylist(), np.arange(len(array))[::-1], dtype)


def arrow_backed(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


# Each makes a column from a pyarrow array.
HOLDERS = {
    "pyarrow": lambda array: array,
    "pyarrow sliced": sliced,
    "pyarrow chunked": lambda array: pa.chunked_array(pieces(sliced(array))),
    "dictionary": lambda array: sliced(array.dictionary_encode()),
    "chunked dictionary": lambda array: pa.chunked_array(pieces(array)).dictionary_encode(),
    "a dictionary per chunk": own_dictionaries,
    "null in the dictionary": lambda array: array.dictionary_encode("encode"),
    "polars": pl.Series,
    "polars chunked": lambda array: pl.concat(pieces(pl.Series(sliced(array))), rechunk=False),
    "pandas nullable": nullable,
    "pandas nullable index": lambda array: pd.Index(nullable(array)),
    "pandas nullable array": lambda array: nullable(array)[::-1].copy()[::-1].array,
    "pandas categorical": lambda array: nullable(array).astype("category"),
    "pandas Arrow-backed": lambda array: arrow_backed(pa.chunked_array(pieces(array))),
    "pandas dictionary": lambda array: arrow_backed(own_dictionaries(array)),
}
NOT_PANDAS = [name for name in HOLDERS if not name.startswith("pandas")]
# Each makes a frame from a pyarrow table.
FRAMES = {
    "table": lambda table: pa.concat_tables(pieces(table)),
    "record batch": lambda table: pa.concat_batches(table.to_batches() * 2)[len(table) :],
    "dictionaries": lambda table: pa.table(
        list(map(own_dictionaries, arrays_of(table))), names(table)
    ),
    "polars": pl.DataFrame,
    "pandas nullable": lambda table: pd.DataFrame(dict(enumerate(map(nullable, arrays_of(table))))),
    "pandas Arrow-backed": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


def arrays_of(table):
    return [column.combine_chunks() for column in table.columns]


def names(table):
    return table.column_names


@pytest.fixture(params=HOLDERS)
def column(request):
    """`column(values, dtype)`, where None is a null."""

    def make(values, dtype="int64"):
        return HOLDERS[request.param](pa.array(values, pa.from_numpy_dtype(np.dtype(dtype))))

    return make


@pytest.fixture(params=FRAMES)
def frame(request):
    """`frame(a=array, b=array)`."""
    return lambda **columns: FRAMES[request.param](pa.table(columns))


def assert_same(result, expected, dtype=None):
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize("holder", ["a dictionary per chunk", "polars chunked", "pandas nullable"])
def test_every_argument_of_every_operation(holder):
    def convert(array):
        if array.ndim == 1:
            return HOLDERS[holder](pa.array(array))
        return pl.DataFrame(array, orient="row") if array.ndim == 2 else array

    inputs = Inputs(24, 1)
    inputs.data, inputs.factors = inputs.data[:, 0], inputs.factors[:, 0]
    for name in NAMES:
        call = (Inputs(24, 1) if name.endswith("dot") else inputs).call(name)
        assert digest(call.converted(convert).with_gradients()) == call.bits(), name


class TestData:
    @pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4"])
    def test_a_null_is_nan(self, column, dtype):
        clean = np.array([1, 0, 1, 1]).astype(dtype)
        assert_same(PAIRS.max(column(clean, dtype)), [1, 1], dtype)
        data = column([None, *clean[1:].tolist()], dtype)
        wide = "f4" if dtype == "f4" else "f8"
        assert_same(PAIRS.sum(data), [np.nan, 2], wide)
        assert_same(PAIRS.max(data, skipna=True), [0, 1], wide)
        assert_same(fastseg.segment_sum(data, [0, 0, 1, 1]), [np.nan, 2], wide)

    def test_a_null_takes_no_value_from_the_dictionary(self, column):
        data = column([2.0, None, 5.0, 40.0], "f8")
        assert_same(PAIRS.sum(data, skipna=True), [2.0, 45.0])
        assert_same(PAIRS.sum([np.ones(4), data], axis=1, skipna=True), [[2.0, 2.0], [2.0, 45.0]])

    @pytest.mark.parametrize("dtype", ["?", "i2", "u8", "f8"])
    def test_all_null_and_empty(self, column, dtype):
        assert_same(PAIRS.sum(column([None] * 4, dtype)), [np.nan, np.nan])
        assert_same(PAIRS.count(column([None] * 4, dtype)), [0, 0])
        assert_same(
            S.from_ids([], 1).sum(column([], dtype)), S.from_ids([], 1).sum(np.empty(0, dtype))
        )

    @pytest.mark.parametrize("data", [pa.nulls(4), pl.Series([None] * 4)], ids=type)
    def test_a_column_with_no_type(self, data):
        assert PAIRS.count(data).tolist() == [0, 0]
        assert S.from_ids(data).ids.tolist() == S.from_keys(data).ids.tolist() == [-1] * 4

    @pytest.mark.parametrize(
        ("value", "dtype"), [(2**53 + 1, "i8"), (-(2**53) - 1, "i8"), (2**64 - 1, "u8")]
    )
    def test_rounding_beside_a_null_warns(self, column, value, dtype):
        with pytest.warns(UserWarning, match=rf"null at \[1\].*rounds {value}: fill") as caught:
            total = PAIRS.sum(column([value, None, 3, 4], dtype), skipna=True)
        assert [each.filename for each in caught] == [__file__]
        assert_same(total, [float(value), 7.0])

    def test_large_integers_that_stay_exact_do_not_warn(self, column):
        assert_same(PAIRS.sum(column([2**60, None, 3, 4]), skipna=True), [2.0**60, 7.0])
        assert_same(PAIRS.sum(column([2**60, 1, 3, 4])), [2**60 + 1, 7])
        assert_same(PAIRS.any(column([2**60 + 1, None, 0, None])), [True, False])

    @pytest.mark.parametrize("dtype", ["?", "i4", "f8"])
    def test_any_and_all_leave_out_a_null(self, column, dtype):
        no, yes = np.array([0, 1], dtype).tolist()
        groups = S.from_lengths([2, 2, 1])
        data = column([no, None, None, yes, None], dtype)
        assert_same(groups.any(data), [False, True, False])
        assert_same(groups.all(data), [False, True, True])
        assert not fastseg.reduce_any(column([no, None], dtype))
        assert fastseg.reduce_all(column([yes, None], dtype))

    @pytest.mark.parametrize(
        "holder", [pd.Series, pd.Index, lambda x: pd.Series(x).array, pl.Series, pa.array]
    )
    def test_nan_is_no_null_and_stays_true(self, holder):
        assert_same(PAIRS.any(holder(np.array([0, np.nan, 0, 0]))), [True, False])

    def test_a_null_weight_is_nan(self, column):
        data = np.array([1.0, 2.0, 3.0, 4.0])
        assert_same(PAIRS.sum(data, weights=column([2, None, 1, 3])), [np.nan, 15])

    def test_values_to_broadcast(self, column):
        assert_same(PAIRS.broadcast(column([None, 7])), [np.nan, np.nan, 7, 7])

    @pytest.mark.parametrize("name", NOT_PANDAS)
    def test_strings_can_be_broadcast_but_not_summed(self, name):
        words = HOLDERS[name](pa.array([None, "b"]))
        assert PAIRS.broadcast(words).tolist() == [None, None, "b", "b"]
        with pytest.raises(TypeError, match="does not take dtype object"):
            S.from_ids([0, 0]).sum(words)

    @pytest.mark.parametrize("holder", [pa.array, pl.Series, pd.Series, pd.array])
    def test_one_buffer_with_no_null_is_read_in_place(self, holder):
        given = holder(np.arange(100))
        buffer = given._data if holder is pd.array else np.asarray(given)
        assert np.shares_memory(as_array(given), buffer)
        assert np.shares_memory(as_ids(given, "ids"), buffer)

    @pytest.mark.parametrize("holder", [pa.array, pl.Series])
    def test_out_may_not_be_the_columns_buffer(self, holder):
        values = np.arange(4.0)
        with invalid("out may not overlap"):
            PAIRS.cumsum(holder(values), out=values)

    def test_out_beside_a_column(self, column):
        out, nulls = np.empty(2), column([None] * 4)
        assert_same(PAIRS.sum(column([1, None, 2, 3]), out=out), [np.nan, 5])
        assert_same(PAIRS.sum(nulls, weights=nulls, out=out), [np.nan, np.nan])

    def test_other_types_go_through_numpy(self):
        rows = np.arange(8.0).reshape(4, 2)
        assert_same_bits(PAIRS.sum(pl.Series(rows)), PAIRS.sum(rows))
        with pytest.raises(TypeError, match=r"dictionary .* must be decoded"):
            PAIRS.sum(pa.DictionaryArray.from_arrays([0, 0, 0, 0], [[1, 2]]))
        with pytest.raises(pl.exceptions.InvalidOperationError, match="128"):
            PAIRS.sum(pl.Series([1, None, 2, 3], dtype=pl.Int128))

    @pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array"])
    def test_a_sparse_matrix_is_named(self, kind):
        matrix = getattr(scipy.sparse, kind)(np.eye(4))
        for call in (PAIRS.sum, fastseg.reduce_sum, S.from_ids, S.from_keys):
            with pytest.raises(TypeError, match=f'sparse {kind}.*"Sparse matrices"'):
                call(matrix)


class TestDeclaredOrder:
    @staticmethod
    def columns(categories, ordered=True):
        series = pd.Series(pd.Categorical([1, 3, None, 2], categories, ordered))
        array = pa.array(series)
        return [series, array, pa.chunked_array(pieces(array)), arrow_backed(array)]

    @pytest.mark.parametrize("op", ["min", "max", "argmin", "argmax"])
    def test_comparing_warns_and_goes_by_value(self, op):
        clean = np.array([1, 3, np.nan, 2])
        columns = self.columns([3, 1, 2])
        for data in [*columns, columns[0].to_frame(), pa.table({"a": columns[1]})]:
            with pytest.warns(UserWarning, match="declares an order"):
                result = getattr(PAIRS, op)(data, skipna=True)
            assert_same(result.ravel(), getattr(PAIRS, op)(clean, skipna=True))

    def test_functions_warn_too(self):
        data = self.columns([3, 1, 2])[0]
        for function, ids in [
            (fastseg.reduce_max, ()),
            (fastseg.segment_min, ([0, 0, 1, 1],)),
            (fastseg.unsorted_segment_max, ([0, 0, 1, 1], 2)),
        ]:
            with pytest.warns(UserWarning, match="declares an order"):
                function(data, *ids)

    def test_no_warning_where_the_order_is_the_same_or_unused(self):
        for data in [*self.columns([1, 2, 3]), *self.columns([3, 1, 2], ordered=False)]:
            assert_same(PAIRS.max(data, skipna=True), [3.0, 2.0])
        for data in self.columns([3, 1, 2]):
            assert_same(PAIRS.sum(data, skipna=True), [4.0, 2.0])


class TestIds:
    DATA = np.array([1.0, 2.0, 4.0, 8.0])

    @pytest.mark.parametrize("dtype", ["i1", "u1", "u4", "i8", "u8"])
    def test_a_null_is_dropped_where_a_negative_id_is(self, column, dtype):
        ids = column([1, None, 0, 1], dtype)
        assert_same(S.from_ids(ids).ids, [1, -1, 0, 1])
        assert_same(fastseg.unsorted_segment_sum(self.DATA, ids, 2), [4.0, 9.0])
        _, pullback = fastseg.vjp(fastseg.unsorted_segment_mean, self.DATA, ids, 2)
        assert_same(pullback(column([1.0, 4.0], "f8")), [2.0, 0.0, 1.0, 2.0])

    @pytest.mark.parametrize("dtype", ["i4", "u8"])
    def test_all_null_and_empty(self, column, dtype):
        assert_same(fastseg.unsorted_segment_sum(self.DATA, column([None] * 4, dtype), 1), [0.0])
        assert_same(fastseg.segment_sum(np.empty(0), column([], dtype)), [])
        assert S.from_ids(column([], dtype)).num_segments == 0
        with invalid("segment_ids[0] is null"):
            fastseg.segment_sum(self.DATA, column([None] * 4, dtype))

    def test_a_null_elsewhere_is_named(self, column):
        bad, good, data = column([0, 0, None, 1]), [0, 0, 1, 1], self.DATA
        loss = fastseg.sparse_softmax_cross_entropy_with_logits
        for name, call in [
            ("segment_ids", lambda: fastseg.segment_sum(data, bad)),
            ("segment_ids", lambda: fastseg.sparse_segment_sum(data, good, bad)),
            ("indices", lambda: fastseg.sparse_segment_sum(data, bad, good)),
            ("indices", lambda: fastseg.sparse_segment_sum_grad(data, bad, good, 4)),
            ("indices", lambda: fastseg.dynamic_stitch([bad], [data])),
            ("partitions", lambda: fastseg.dynamic_partition(data, bad, 2)),
            ("labels", lambda: loss(bad, np.ones((4, 2)))),
            ("offsets", lambda: S.from_offsets(bad)),
            ("lengths", lambda: S.from_lengths(bad)),
            ("indices", lambda: S.from_lengths([4], indices=bad)),
            ("indices", lambda: S.from_ids([-1, 0, 0, 0], indices=bad)),
        ]:
            with invalid(f"{name}[2] is null"):
                call()

    def test_a_dropped_member_may_have_a_null_index(self, column):
        groups = S.from_ids(column([0, None, 1]), indices=column([3, None, 0]))
        assert_same(groups.sum(self.DATA), [8.0, 1.0])

    def test_offsets_lengths_and_bool_partitions(self, column):
        for groups in S.from_offsets(column([0, 1, 1, 4])), S.from_lengths(column([1, 0, 3], "u1")):
            assert_same(groups.sum(self.DATA), [1.0, 0.0, 14.0])
        parts = fastseg.dynamic_partition(self.DATA, column([True, False, True, True], "?"), 2)
        assert [part.tolist() for part in parts] == [[2.0], [1.0, 4.0, 8.0]]

    @pytest.mark.parametrize(("value", "dtype"), [(2**53 + 1, "i8"), (2**64 - 1, "u8")])
    def test_an_id_beside_a_null_is_not_rounded(self, column, value, dtype):
        with invalid(f"segment_ids[1] = {value} is out of range"):
            fastseg.unsorted_segment_sum([1, 2], column([None, value], dtype), 2)

    @pytest.mark.parametrize("values", [[0.0, 1.0], [0.0, None]])
    def test_floats_must_be_cast(self, column, values):
        with pytest.raises(TypeError, match="must be integers, not float64"):
            S.from_ids(column(values, "f8"))

    def test_beside_lazy_data_and_tensors(self, column):
        import dask.array as da
        import torch

        ids, lazy = column([1, None, 0, 1]), da.from_array(self.DATA, 3)
        assert_same(fastseg.segment_sum(lazy, column([0, 0, 1, 1]), 2).compute(), [3.0, 12.0])
        assert_same(PAIRS.sum(lazy, weights=ids).compute(), [np.nan, 8.0])
        tensor = torch.tensor(self.DATA, requires_grad=True)
        fastseg.unsorted_segment_sum(tensor, ids, 2).sum().backward()
        assert tensor.grad.tolist() == [1, 0, 1, 1]
        assert_same(PAIRS.sum(tensor, weights=ids).detach().numpy(), [np.nan, 8.0])
        with invalid("segment_ids[1] is null"):
            fastseg.segment_sum(tensor, ids, 2)


class TestFrames:
    @pytest.mark.parametrize(
        ("first", "second", "common"),
        [
            ("f4", "f4", "f4"),
            ("i1", "u1", "i2"),
            ("?", "i4", "i4"),
            ("i2", "f4", "f4"),
            ("?", "?", "?"),
        ],
    )
    def test_a_matrix_of_the_common_dtype(self, frame, first, second, common):
        data = frame(a=np.array([1, 0, 0, 0], first), b=np.array([0, 0, 1, 1], second))
        assert_same(PAIRS.max(data), [[1, 0], [0, 1]], common)

    @pytest.mark.parametrize("other", ["?", "i1", "f4"])
    def test_integers_beside_a_null_give_float64(self, frame, other):
        data = frame(a=pa.array([1, None, 3, 4], pa.int8()), b=np.ones(4, other))
        assert_same(PAIRS.sum(data), [[np.nan, 2], [7, 2]])
        assert_same(fastseg.reduce_sum(data, axis=1), [2, np.nan, 4, 5])

    def test_any_and_all_leave_out_a_null(self, frame):
        data = frame(a=[False, None, True, None], b=[None, None, 0.0, 2.0])
        assert_same(PAIRS.any(data), [[False, False], [True, True]])
        assert_same(PAIRS.all(data), [[False, True], [True, False]])

    def test_rounding_warns(self, frame):
        with pytest.warns(UserWarning, match=r"null at \[2,1\]"):
            PAIRS.sum(frame(a=[2**53 + 1, 0, 0, 0], b=[0, 0, None, 0]))

    def test_no_rows(self):
        table = pa.table({"a": np.empty(0, "i2"), "b": np.empty(0, "f4")})
        for data in table, pl.DataFrame(table), table.to_pandas(types_mapper=pd.ArrowDtype):
            assert_same(fastseg.reduce_sum(data, axis=0), [0, 0], "f4")

    def test_ids_and_labels(self, frame):
        ids = frame(a=[0, None], b=[1, 0])
        assert_same(fastseg.unsorted_segment_sum([[1, 2], [4, 8]], ids, 2), [9, 2])
        with invalid("labels[1,0] is null"):
            fastseg.sparse_softmax_cross_entropy_with_logits(ids, np.ones((2, 2, 3)))

    def test_a_column_of_strings_is_refused(self):
        table = pa.table({"a": [1, 2, 3, 4], "b": list("wxyz")})
        for data in table, pl.DataFrame(table), table.to_pandas():
            with pytest.raises(TypeError, match="does not take dtype object"):
                PAIRS.sum(data)


WITHOUT_PYARROW = """
import sys
sys.modules["pyarrow"] = None
import fastseg, pandas as pd, polars as pl
pairs = fastseg.Segments.from_ids([0, 0, 1, 1])
numbers, words = [1, None, 0, 1], ["b", None, "a", "b"]
for column in pd.Series(numbers, dtype="Int8"), pd.Categorical(numbers), pl.Series(numbers):
    assert pairs.sum(column, skipna=True).tolist() == [1, 1]
    assert pairs.all(column).tolist() == [True, False]
    assert fastseg.Segments.from_ids(column).ids.tolist() == [1, -1, 0, 1]
table = {"a": numbers, "b": 2}
for frame in pd.DataFrame(table, dtype="Int8"), pl.DataFrame(table):
    assert pairs.sum(frame, skipna=True).tolist() == [[1, 4], [1, 4]]
keys = [pd.Series(words, dtype=dtype) for dtype in ("str", "string", "category", object)]
keys += [pl.Series("", words, dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(["a", "b"]))]
for key in keys:
    groups = fastseg.Segments.from_keys(key)
    assert (groups.ids.tolist(), groups.keys[0].tolist()) == ([1, -1, 0, 1], ["a", "b"])
"""


def test_pandas_and_polars_need_no_pyarrow():
    subprocess.run([sys.executable, "-c", WITHOUT_PYARROW], check=True, timeout=300)
