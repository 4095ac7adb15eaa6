"""Lazy calls raise what eager ones do, and say what to pass when they cannot be lazy."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray

import fastseg
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid
from tests.support.dask_api import DaskApi, nothing_is_computed

pytestmark = pytest.mark.cpu_only


@pytest.fixture(params=["lazy_ids", "numpy_ids"])
def lazy(request, rng):
    return DaskApi(rng, lazy_ids=request.param == "lazy_ids")


def outcome(api, name, *args):
    try:
        getattr(api, name)(*args)
    except (TypeError, fastseg.InvalidArgumentError) as error:
        return repr(error)
    return None


def assert_same_error(lazy, name, *args):
    assert outcome(lazy, name, *args) == outcome(fastseg, name, *args)


def spoiled(rng, ids, limit):
    """The ids with up to three changed, mostly for the worse."""
    ids = ids.copy()
    count = rng.integers(4)
    ids.flat[rng.integers(0, ids.size, count)] = rng.choice([-1, 0, limit - 1, limit, 2**40], count)
    return ids


def test_bad_sorted_ids_and_indices(lazy, rng):
    data = np.ones((12, 2))
    for _ in range(25):
        ids = spoiled(rng, arrays.sorted_ids(rng, 12, 5), 5)
        assert_same_error(lazy, "segment_sum", data, ids, 5)
        indices = spoiled(rng, arrays.ids(rng, 12, 12), 12)
        assert_same_error(lazy, "sparse_segment_sum", data, indices, ids, 5)


@pytest.mark.parametrize("shape", [(), (12,), (4, 3)])
def test_ids_partitions_and_labels_out_of_range(lazy, rng, shape):
    data = np.ones((*shape, 3))
    for _ in range(6):
        ids = spoiled(rng, arrays.ids(rng, shape, 3), 3)
        assert_same_error(lazy, "unsorted_segment_max", data, ids, 3)
        assert_same_error(lazy, "dynamic_partition", data, ids, 3)
        assert_same_error(lazy, "sparse_softmax_cross_entropy_with_logits", ids, data)


@pytest.mark.parametrize("chunks", [(2, 2), (2, 0, 2)])
def test_disorder_across_a_chunk_boundary(chunks):
    ids = da.from_array(np.array([0, 2, 1, 2]), (chunks,))
    result = fastseg.segment_sum(da.ones(4, chunks=(chunks,)), ids, 3)
    with invalid("segment ids are not increasing: segment_ids[2] = 1 follows 2"):
        result.compute()


def test_every_chunk_of_a_result_reports_a_bad_id():
    ids = da.from_array(np.array([0, 1, 2, 2**64 - 1], np.uint64), 2)
    with dask.config.set({"array.chunk-size": "16B"}):
        result = fastseg.unsorted_segment_sum(da.ones(4, chunks=2), ids, 3)
    assert result.numblocks == (3,)
    with invalid(f"segment_ids[3] = {2**64 - 1} is out of range [0, 3)"):
        result.blocks[0].compute()


def test_ids_are_checked_even_if_the_result_is_empty(lazy):
    assert_same_error(lazy, "segment_sum", np.ones((3, 0)), np.array([1, 0, 1]), 2)
    assert_same_error(lazy, "unsorted_segment_sum", np.ones(2), np.array([-1, 0]), 0)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("segment_sum", (np.array(1.0), np.array([0]), 1)),
        ("segment_sum", (np.ones(3), np.array([0, 0]), 1)),
        ("segment_sum", (np.ones(2), np.array([0.0, 0.0]), 1)),
        ("segment_sum", (np.ones(2), np.array([0, 0]), -1)),
        ("segment_sum", (np.ones((2, 4)), np.array([0, 0]), 2**62)),
        ("segment_min", (np.ones(2, complex), np.array([0, 0]), 1)),
        ("unsorted_segment_sum", (np.ones((2, 2)), np.zeros((2, 3), int), 1)),
        ("sparse_segment_sum", (np.ones(2), np.array([0]), np.array([0, 0]), 1)),
        ("reduce_sum", (np.ones((2, 2)), [0, -2])),
        ("dynamic_partition", (np.ones(2), np.array([0, 0]), 0)),
        ("softmax_cross_entropy_with_logits", (np.ones(2), np.ones(3))),
    ],
)
def test_bad_shapes_and_dtypes(lazy, name, args):
    assert outcome(fastseg, name, *args) is not None
    assert_same_error(lazy, name, *args)


DATA = da.ones(4, chunks=2)
IDS = da.zeros(4, dtype=int, chunks=2)
WHOLE = IDS.rechunk(-1)
SEGMENTS = fastseg.Segments.from_lengths([4])
dense_loss = fastseg.softmax_cross_entropy_with_logits


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("data", lambda resized: fastseg.segment_sum(resized(DATA), [0, 0, 1, 1])),
        ("data", lambda resized: fastseg.unsorted_segment_sum(resized(DATA), IDS, 1)),
        ("data", lambda resized: fastseg.sparse_segment_sum(resized(DATA), [1, 3], [0, 0])),
        ("data", lambda resized: SEGMENTS.sum(resized(DATA)[None], axis=1)),
        ("data", lambda resized: SEGMENTS.cumsum(resized(DATA))),
        ("segment_ids", lambda resized: fastseg.segment_sum(DATA, resized(IDS), 1)),
        ("indices", lambda resized: fastseg.sparse_segment_sum(DATA, resized(IDS), IDS, 1)),
    ],
)
def test_a_chunk_of_another_length_than_declared_is_refused(name, call, rows):
    result = call(lambda array: array.map_blocks(np.resize, rows, meta=array._meta))
    with invalid(f"a chunk of {name} has ({rows},) rows, but its Dask array declares (2,)"):
        result.compute()


@pytest.mark.parametrize("call", [fastseg.reduce_sum, SEGMENTS.sum, SEGMENTS.max, SEGMENTS.cumsum])
def test_a_chunk_of_another_dtype_than_declared_is_cast_or_refused(call):
    def declared(dtype, true_dtype):
        return DATA.map_blocks(lambda block: block.astype(true_dtype), meta=np.empty(0, dtype))

    assert_same_bits(call(declared("float64", "int64")).compute(), call(np.ones(4)))
    with pytest.raises(TypeError, match="dtype float64, but its Dask array declares int64"):
        call(declared("int64", "float64")).compute()


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: fastseg.segment_sum(DATA, IDS), "needs num_segments"),
        (lambda: fastseg.sparse_segment_mean(DATA, IDS, IDS), "needs num_segments"),
        (lambda: fastseg.segment_sum(DATA, IDS, IDS.max() + 1), r"num_segments .* \.compute"),
        (lambda: fastseg.segment_sum(DATA[DATA > 0], [0]), r"data .* \.compute_chunk_sizes"),
        (lambda: fastseg.segment_sum(DATA, IDS[IDS > 0], 1), r"segment_ids .* \.compute_chunk_s"),
        (lambda: fastseg.segment_sum(DATA[DATA > 0], WHOLE[WHOLE > 0], 1), r"\.compute_chunk_s"),
        (lambda: fastseg.sparse_segment_sum(DATA[DATA > 0], [0], [0]), r"\.compute_chunk_sizes"),
        (lambda: fastseg.Segments.from_ids([0]).sum(DATA[DATA > 0]), r"\.compute_chunk_sizes"),
        (lambda: dense_loss(DATA[DATA > 0], DATA[DATA > 0]), r"logits .* \.compute_chunk_sizes"),
        (lambda: dense_loss(DATA[DATA > 0], da.ones((4, 3), chunks=2)[DATA > 0]), "unknown size"),
        (lambda: fastseg.vjp(SEGMENTS.broadcast, [1.0], chunks=2), "does not take chunks"),
        (lambda: SEGMENTS.broadcast([1.0], chunks=2, out=np.zeros(4)), r"da\.store"),
        (lambda: fastseg.segment_sum(DATA, IDS.astype(object), 1), "must be integers"),
        (lambda: fastseg.reduce_sum([DATA, DATA]), r"da\.stack"),
        (lambda: fastseg.reduce_sum([np.ones(4), DATA]), r"da\.stack"),
        (lambda: fastseg.reduce_sum(da.ma.masked_less(DATA, 0)), r"\.filled"),
        (lambda: fastseg.dynamic_stitch([IDS], [DATA]), r"dask\.compute"),
        (lambda: fastseg.sparse_segment_sum_grad(DATA, IDS, [0] * 4, 1), r"indices .* \.compute"),
        (lambda: fastseg.vjp(fastseg.reduce_sum, DATA), r"\.compute"),
        (lambda: fastseg.Segments.from_ids(IDS, 1), r"\.compute"),
        (lambda: fastseg.Segments.from_ids([0], IDS.max() + 1), r"num_segments .* \.compute"),
        (lambda: fastseg.Segments.from_keys(IDS), r"\.compute"),
        (lambda: SEGMENTS.sum(DATA, out=np.zeros(1)), r"da\.store"),
        (lambda: SEGMENTS.min(DATA, fill_value=DATA.max()), r"fill_value .* \.compute"),
        (lambda: SEGMENTS.softmax(DATA), r"data\.rechunk\(\{0: -1\}\)"),
    ],
)
def test_what_cannot_be_lazy_says_what_to_pass(call, advice):
    with nothing_is_computed(), pytest.raises((TypeError, ValueError), match=advice):
        call()


@pytest.mark.parametrize(
    "chunks", [0, -2, 1.5, "many", (), (3, 2), (5, -1), (np.nan,), ((2, 2), (1,)), {0: 2}]
)
def test_bad_chunks_are_named(chunks):
    with invalid("chunks must be a positive length, -1, lengths that add up to the 4 members"):
        SEGMENTS.broadcast([1.0], chunks=chunks)


def test_filtered_ids_are_checked_at_their_place_after_the_filter(rng):
    for _ in range(10):
        is_kept = rng.random(16) < 0.7
        data, ids = np.ones((16, 3)), spoiled(rng, arrays.sorted_ids(rng, 16, 3), 3)
        mask = da.from_array(is_kept, 3)
        lazy_data, lazy_ids = da.from_array(data, (3, 2))[mask], da.from_array(ids, 3)[mask]
        for name in ("segment_sum", "unsorted_segment_sum", "dynamic_partition"):
            lazy = getattr(fastseg, name)(lazy_data, lazy_ids, 3)
            expected = outcome(fastseg, name, data[is_kept], ids[is_kept], 3)
            with dask.config.set(scheduler="sync"):
                assert outcome(dask, "compute", lazy) == expected


def test_different_filters_are_refused():
    rows = da.arange(4, chunks=2)
    result = fastseg.segment_sum(DATA[rows != 0], IDS[rows != 3], 1)
    with pytest.raises(ValueError, match=r"data has \(.,\) rows, but that of its ids has \(.,\)"):
        result.compute()


@pytest.mark.parametrize(
    "call",
    [
        lambda lazy: fastseg.Segments.from_ids([0, 0, 1, 1]).sum(lazy),
        lambda lazy: fastseg.segment_sum(np.ones(4), lazy.variable),
        lambda lazy: fastseg.reduce_sum([lazy, lazy]),
        lambda lazy: fastseg.Segments.from_keys(lazy),
    ],
    ids=["data", "ids", "a list", "keys"],
)
def test_an_xarray_over_dask_is_computed_with_a_warning(call, recwarn):
    lazy = xarray.DataArray(da.arange(4, chunks=2))
    call(lazy.compute())
    assert not recwarn
    call(lazy)
    (warning,) = recwarn
    assert "pass its .data" in str(warning.message)
    assert warning.filename == __file__
