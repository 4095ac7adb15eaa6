"""Arrays as people hold them: any kind, layout and id dtype, or an error that names the cause."""

import pickle
from collections import deque

import numpy as np
import pandas as pd
import pytest

import fastseg
from fastseg._inputs.dtypes import nearest_value
from fastseg._ops.sorted import sorted_recipe
from fastseg._ops.unsorted import unsorted_recipe
from fastseg._plans.axis import axis_recipe
from tests import reference
from tests.reference import assert_close
from tests.support import arrays, operations
from tests.support.checks import assert_same_bits, assert_values, invalid, leaves

IDS = np.array([0, 0, 1, 1, 1, 3])

# One call of each family on six rows of data, with `ids` as each kind of integer argument in turn.
CALLS = {
    "sorted": lambda fs, data, ids: fs.segment_sum(data, ids, 4),
    "unsorted": lambda fs, data, ids: fs.unsorted_segment_max(data, ids, 4),
    "sparse_ids": lambda fs, data, ids: fs.sparse_segment_mean(data, IDS, ids, 4),
    "sparse_indices": lambda fs, data, ids: fs.sparse_segment_mean(data, ids, IDS),
    "grad_ids": lambda fs, data, ids: fs.sparse_segment_mean_grad(data, IDS, ids, 4),
    "grad_indices": lambda fs, data, ids: fs.sparse_segment_mean_grad(data, ids, IDS, 4),
    "partition": lambda fs, data, ids: fs.dynamic_partition(data, ids, 4),
    "stitch": lambda fs, data, ids: fs.dynamic_stitch([ids], [data]),
    "labels": lambda fs, data, ids: fs.sparse_softmax_cross_entropy_with_logits(ids, data),
    "from_ids": lambda fs, data, ids: fs.Segments.from_ids(ids, 4).softmax(data),
    "indices": lambda fs, data, ids: fs.Segments.from_lengths([2, 4], indices=ids).var(data),
}
DATA_CALLS = {
    **CALLS,
    "axis": lambda fs, data, ids: fs.reduce_sum(data, 0),
    "logits": lambda fs, data, ids: fs.softmax_cross_entropy_with_logits(np.eye(6, 4), data),
    "cumsum": lambda fs, data, ids: fs.Segments.from_ids(ids).cumsum(data),
    "broadcast": lambda fs, data, ids: fs.Segments.from_ids(ids, 6).broadcast(data),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
each_data_call = pytest.mark.parametrize("call", DATA_CALLS.values(), ids=DATA_CALLS)


@pytest.fixture
def data(rng):
    return arrays.values(rng, (6, 4))


def assert_right(fs, call, data, ids):
    result = call(fs, data, ids)
    assert_close(result, call(reference, np.asarray(data), np.asarray(ids)))
    return result


@each_data_call
@pytest.mark.parametrize("layout", arrays.LAYOUTS)
def test_every_layout_of_data_and_ids(fs, rng, call, layout):
    move = arrays.LAYOUTS[layout]
    for dtype in ("float32", "float64"):
        assert_right(fs, call, move(arrays.values(rng, (6, 4), dtype)), move(IDS))


@each_data_call
@pytest.mark.parametrize("axis", [0, 1])
def test_broadcast_data_and_ids(fs, data, call, axis):
    assert_right(fs, call, arrays.repeated(data, axis), np.broadcast_to(2, 6))


@pytest.mark.parametrize("layout", arrays.LAYOUTS)
@pytest.mark.parametrize("shape", [(300,), (70, 37), (40, 3, 6)], ids=str)
@pytest.mark.parametrize("route", ["offsets", "ids"])
def test_every_layout_in_longer_segments(check, rng, layout, shape, route):
    ids = arrays.sorted_ids(rng, shape[0], 4, "zipf")
    for op, dtype in [
        ("sum", "float16"),
        ("mean", "complex64"),
        ("max", "int16"),
        ("cumsum", "f4"),
    ]:
        check.by(route, op, arrays.LAYOUTS[layout](arrays.values(rng, shape, dtype)), ids, 5)


@pytest.mark.parametrize("layout", arrays.LAYOUTS)
def test_every_layout_of_ids_of_rank_2(check, rng, layout):
    move = arrays.LAYOUTS[layout]
    data, ids = arrays.values(rng, (5, 3, 4)), arrays.ids(rng, (5, 3), 4)
    for each_data, each_ids in [(move(data), ids), (data, move(ids))]:
        check("unsorted_segment_sum", each_data, each_ids, 4)
        check("dynamic_partition", each_data, each_ids, 4)
        check("dynamic_stitch", [each_ids], [each_data])
        check("sparse_softmax_cross_entropy_with_logits", each_ids, each_data)
    check("softmax_cross_entropy_with_logits", move(np.abs(data)), data)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", arrays.DTYPES)
def test_an_unpickled_dtype_is_equal_but_not_identical(check, rng, dtype):
    data, ids = pickle.loads(pickle.dumps((arrays.values(rng, (6, 4), dtype), IDS)))
    groups = check.segments("from_ids", ids)
    for op in operations.OF_MEMBERS:
        if dtype in operations.dtypes_of(op):
            groups(op, data)
    groups("mean", data, weights=arrays.weights(rng, 6))
    check("reduce_any", data, 0)
    check("dynamic_partition", data, ids, 4)


def test_a_transposed_matrix(check):
    result = check("unsorted_segment_sum", np.arange(12.0).reshape(3, 4).T, [0, 1, 0, 1], 2)
    assert result.tolist() == [[2, 10, 18], [4, 12, 20]]


@each_call
@pytest.mark.parametrize("dtype", arrays.INTEGERS)
def test_every_id_dtype(fs, data, call, dtype):
    assert_right(fs, call, data, IDS.astype(dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_the_largest_id_of_a_narrow_dtype(check, dtype):
    ids, data = np.array([0, np.iinfo(dtype).max], dtype), np.float32([1, 2])
    assert check("segment_sum", data, ids)[-1] == 2
    assert check("dynamic_stitch", [ids], [data])[-1] == 2
    assert check.segments("from_ids", ids)("sum", data)[-1] == 2


@pytest.mark.parametrize("name", [name for name in CALLS if name != "stitch"])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2**32 + 1, "int64"), (2**32 - 1, "uint32"), (2**63 + 1, "uint64"), (2**64 - 1, "uint64")],
)
def test_ids_are_never_narrowed(fs, data, name, value, dtype):
    ids = IDS.astype(dtype)
    ids[2] = value
    with invalid("not increasing" if name in ("sorted", "sparse_ids") else str(value)):
        CALLS[name](fs, data, ids)


@pytest.mark.parametrize("value", [2**63 + 1, 2**64 - 1])
def test_a_huge_unsigned_id_is_not_negative(fs, value):
    ids = np.array([value], np.uint64)
    with invalid("Encountered overflow when multiplying"):
        fs.dynamic_stitch([ids], [np.ones(1)])
    with invalid("segment ids must be < num_segments"):
        fs.segment_sum(np.ones(1), ids, 3)


@each_call
@pytest.mark.parametrize("value", [2**63, 2**70])
def test_a_list_of_ids_past_int64_is_refused(fs, data, call, value):
    with pytest.raises((TypeError, fs.InvalidArgumentError)):
        call(fs, data, [0, 0, 1, 1, 1, value])


@each_call
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_float_ids_must_be_cast(fs, data, call, dtype):
    with pytest.raises(TypeError, match=r"(?i)cast"):
        call(fs, data, IDS.astype(dtype))


@each_call
@pytest.mark.parametrize("convert", [list, tuple, np.asarray, pd.Series], ids=lambda f: f.__name__)
def test_host_ids_beside_the_backends_data(backend, data, call, convert):
    result = call(fastseg, backend.array(data), convert(IDS.tolist()))
    result = [*map(backend.numpy, result)] if type(result) is list else backend.numpy(result)
    assert_close(result, call(reference, data, IDS))


@pytest.mark.parametrize(
    "size", [np.int8(4), np.uint64(4), np.array(4), np.array(4, "u1")], ids=repr
)
def test_sizes_may_be_numpy_integers(check, data, size):
    assert len(check("segment_sum", data, IDS, size)) == 4
    assert len(check("unsorted_segment_sum", data, IDS, size)) == 4
    assert len(check("sparse_segment_sum_with_num_segments", data, IDS, IDS, size)) == 4
    assert len(check("sparse_segment_sum_grad", data, IDS, IDS, size)) == 4
    assert len(check("dynamic_partition", data, IDS, size)) == 4
    assert len(check.segments("from_ids", IDS, size)("sum", data, axis=size - size)) == 4


@pytest.mark.parametrize("size", [4.0, "4", np.float32(4)], ids=repr)
def test_sizes_must_be_integers(fs, data, size):
    for call in [
        lambda: fs.segment_sum(data, IDS, size),
        lambda: fs.unsorted_segment_sum(data, IDS, size),
        lambda: fs.sparse_segment_sum_grad(data, IDS, IDS, size),
        lambda: fs.dynamic_partition(data, IDS, size),
        lambda: fs.Segments.from_ids(IDS, size),
    ]:
        with pytest.raises(TypeError):
            call()


@pytest.mark.cpu_only
@each_data_call
@pytest.mark.parametrize("kind", ["list", "tuple", "frame", "memmap"])
def test_other_kinds_of_data_give_plain_arrays(fs, data, tmp_path, call, kind):
    np.save(tmp_path / "data.npy", data)
    held = {
        "list": data.tolist(),
        "tuple": tuple(map(tuple, data.tolist())),
        "frame": pd.DataFrame(data),
        "memmap": np.load(tmp_path / "data.npy", mmap_mode="r"),
    }[kind]
    assert {type(leaf) for leaf in leaves(assert_right(fs, call, held, IDS))} == {np.ndarray}


@pytest.mark.cpu_only
def test_python_numbers_take_numpys_dtypes(fs):
    assert_same_bits(fs.segment_sum([0.5, 1.0], [0, 0]), np.float64([1.5]))
    assert_same_bits(fs.segment_sum(range(4), range(4)), np.arange(4))
    assert_same_bits(fs.reduce_sum(3), np.int64(3))
    assert_same_bits(fs.unsorted_segment_sum(np.float32(2), 1, 2), np.float32([0, 2]))


@pytest.mark.cpu_only
def test_a_series_is_read_by_position(fs):
    data, ids = pd.Series([1.0, 2.0, 4.0], index=[2, 0, 1]), pd.Series([0, 0, 1], index=[5, 4, 3])
    assert_values(fs.segment_sum(data, ids), [3, 4])
    assert_values(fs.segment_sum(data.astype("Float64"), ids.astype("Int64")), [3, 4])


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["longlong", "ulonglong", "intc"])
def test_c_aliases_of_the_integer_dtypes(check, dtype):
    assert check("segment_sum", IDS.astype(dtype), IDS.astype(dtype)).tolist() == [0, 3, 0, 3]


@pytest.mark.cpu_only
@each_data_call
def test_masked_data_is_refused(fs, data, call):
    masked = np.ma.masked_array(data)
    for given in (masked, list(masked), deque(masked), [*data[:-1], masked[-1]], [[masked]] * 6):
        with pytest.raises(TypeError, match=r"\.filled\(\)"):
            call(fs, given, IDS)


@pytest.mark.cpu_only
@each_call
def test_masked_ids_are_refused(fs, data, call):
    masked = np.ma.masked_equal(IDS, 3)
    for given in (masked, list(masked)):
        with pytest.raises(TypeError, match=r"\.filled\(\)"):
            call(fs, data, given)


@pytest.mark.cpu_only
@pytest.mark.parametrize("option", ["axis", "ddof", "fill_value"])
def test_masked_options_are_refused(fs, data, option):
    with pytest.raises(TypeError, match=r"\.filled\(\)"):
        fs.Segments.from_ids(IDS).var(data, **{option: np.ma.masked_array(0, mask=True)})


@pytest.mark.cpu_only
@each_call
def test_durations_are_no_ids_though_numpy_counts_them_as_integers(fs, data, call):
    with pytest.raises(TypeError, match="timedelta64"):
        call(fs, data, list(IDS.astype("m8[s]")))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "op", [op for op in operations.METHODS if "bool" in operations.dtypes_of(op)]
)
def test_a_bool_is_one_whatever_its_byte(fs, op):
    """Pillow's bitmaps, and views of uint8, hold other bytes than 1."""
    bools = np.uint8([[2, 0], [255, 1], [0, 128], [7, 128], [9, 0], [255, 0]]).view(bool)
    method = getattr(fs.Segments.from_ids(IDS, 6), op)
    for given in (bools, arrays.repeated(bools, 0)):
        clean = np.array(given.tolist())
        found, expected = (method(*operations.arguments(op, each)) for each in (given, clean))
        np.testing.assert_equal(found, expected)


@pytest.mark.cpu_only
def test_a_bad_id_is_named_past_the_32_axes_of_numpys_iterators(fs):
    ids = np.full((1,) * 40, 5)
    for given in (ids, ids.astype(object)):
        with invalid("0,0] = 5 is out of range [0, 2)"):
            fs.unsorted_segment_sum(ids, given, 2)
        with invalid("label value of 5"):
            fs.sparse_softmax_cross_entropy_with_logits(given, np.ones((*ids.shape, 2)))


def refusals():
    for op in operations.ARITHMETIC:
        yield f"segment_{op}", (IDS,), operations.function_dtypes(op)
        yield f"unsorted_segment_{op}", (IDS, 4), operations.function_dtypes(op)
    for op in operations.LINEAR:
        yield f"sparse_segment_{op}", (IDS, IDS), operations.function_dtypes(op)
        yield f"sparse_segment_{op}_grad", (IDS, IDS, 4), arrays.FLOATS
    for op in operations.AXIS_REDUCTIONS:
        yield f"reduce_{op}", (), operations.function_dtypes(op)


def refused(dtype):
    """The error names the dtype, and at least says that floats are accepted."""
    return pytest.raises(TypeError, match=f"(?s)(?=.*{dtype})(?=.*float)")


@pytest.mark.parametrize(("name", "args", "accepted"), list(refusals()))
def test_functions_name_a_refused_dtype(fs, name, args, accepted):
    for dtype in set(arrays.DTYPES) - set(accepted):
        with refused(dtype):
            getattr(fs, name)(np.ones((6, 4), dtype), *args)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "op", [op for op in operations.AXIS_REDUCTIONS if op not in ("all", "any")]
)
def test_an_axis_reduction_that_refuses_a_dtype_gives_its_own_name(op):
    with pytest.raises(TypeError, match=f"^reduce_{op} does not take dtype <U1"):
        getattr(fastseg, f"reduce_{op}")(["a"])


@pytest.mark.parametrize(
    "op", [op for op in operations.METHODS if operations.dtypes_of(op) != arrays.DTYPES]
)
def test_methods_name_a_refused_dtype(fs, op):
    for dtype in set(arrays.DTYPES) - set(operations.dtypes_of(op)):
        with refused(dtype):
            getattr(fs.Segments.from_ids(IDS), op)(*operations.arguments(op, np.ones(6, dtype)))


@pytest.mark.parametrize("dtype", ["bool", "int32", "uint8", "complex64"])
@pytest.mark.parametrize("ending", ["logits", "backprop"])
def test_losses_name_a_refused_dtype(fs, dtype, ending):
    logits = np.ones((6, 4), dtype)
    with refused(dtype):
        getattr(fs, f"softmax_cross_entropy_with_{ending}")(labels=np.ones((6, 4)), logits=logits)
    with refused(dtype):
        getattr(fs, f"sparse_softmax_cross_entropy_with_{ending}")(labels=IDS, logits=logits)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["O", "U2", "datetime64[s]", "timedelta64[s]", "float8_e5m2"])
@pytest.mark.parametrize("name", ["sorted", "unsorted", "sparse_ids", "axis", "from_ids", "labels"])
def test_other_dtypes_are_refused(fs, name, dtype):
    with pytest.raises(TypeError, match="float"):
        DATA_CALLS[name](fs, np.zeros((6, 4), dtype), IDS)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["O", "U2", "S2", "T", "m8[s]", "longdouble", "float8_e5m2"])
def test_all_and_any_take_the_truth_of_any_dtype(dtype):
    data = np.zeros((3, 2), dtype)
    data[0] = data[1, 0] = np.ones((), dtype)
    assert fastseg.reduce_all(data, 1).tolist() == [True, False, False]
    assert fastseg.reduce_any(data, 1).tolist() == [True, True, False]


@pytest.mark.cpu_only
@pytest.mark.parametrize("falsehoods", [iter([False]), {False}, None])
def test_all_and_any_refuse_what_is_no_array(falsehoods):
    with pytest.raises(TypeError, match=type(falsehoods).__name__):
        fastseg.reduce_all(falsehoods)


def test_real_options_may_be_0_d_arrays(fs, data):
    groups = fs.Segments.from_ids(IDS)
    loss = fs.sparse_softmax_cross_entropy_with_logits
    for half in (np.array(0.5), np.float32(0.5), arrays.BFLOAT16.type(0.5)):
        assert_same_bits(groups.var(data, ddof=half), groups.var(data, ddof=0.5))
        assert_same_bits(
            loss(IDS, data, label_smoothing=half), loss(IDS, data, label_smoothing=0.5)
        )


@pytest.mark.cpu_only
def test_a_cast_that_underflows_ignores_numpys_error_settings():
    ones, tiny = np.ones(2, np.float32), np.full(2, 1e-60)
    groups = fastseg.Segments.from_ids([0, 0], 2)
    with np.errstate(all="raise"):
        assert not groups.sum(ones, weights=tiny, fill_value=1e-60).any()
        assert not fastseg.vjp(groups.sum, ones)[1](tiny).any()
        assert not fastseg.softmax_cross_entropy_with_logits(tiny, ones)
        assert not fastseg.reduce_prod(np.full((2, 2, 2), 1e-30, np.float32), [0, 2]).any()


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["segment_prod", "unsorted_segment_prod", "reduce_prod"])
def test_one_calls_spelling_of_a_dtype_does_not_reach_the_next(name):
    """Equal dtypes share a cached recipe, and torch refuses `ulonglong`."""
    for recipes in (sorted_recipe, unsorted_recipe, axis_recipe, nearest_value):
        recipes.cache_clear()
    args = (0,) if name == "reduce_prod" else ([0], 1)
    for spelling in (np.ulonglong, np.dtype("uint64", metadata={"unit": "m"}), np.uint64):
        result = getattr(fastseg, name)(np.ones((1, 1), spelling), *args)
    assert (result.dtype.type, result.dtype.metadata) == (np.uint64, None)
