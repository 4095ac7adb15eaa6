"""Lazy results agree with the reference, however the arrays are chunked."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastseg
from fastseg._plans.reduce import Reduce
from tests import reference
from tests.support import arrays, operations
from tests.support.checks import (
    FUNCTION_ROUTES,
    METHOD_ROUTES,
    Checker,
    assert_same_bits,
    invalid,
    with_routes,
)
from tests.support.dask_api import DaskApi, computed, nothing_is_computed
from tests.support.operations import TRAITS

pytestmark = pytest.mark.cpu_only

DTYPES = ["bool", "int8", "int64", "uint64", "bfloat16", "float32", "float64", "complex64"]


@pytest.fixture(params=["lazy_ids", "numpy_ids"])
def check(request, rng):
    return Checker(DaskApi(rng, lazy_ids=request.param == "lazy_ids"))


@pytest.fixture
def lazy_check(rng):
    return Checker(DaskApi(rng))


def some_of(rng, dtypes, count=3):
    return rng.permutation([dtype for dtype in DTYPES if dtype in dtypes])[:count].tolist()


def draw_ids(rng, route, count, segments):
    dropped = 0.2 if route in ("unsorted", "ids", "gathered") else 0
    return arrays.ids(rng, count, segments, rng.choice(arrays.SKEWS), dropped)


@pytest.mark.parametrize(
    ("route", "op"),
    [pair for pair in with_routes(operations.ARITHMETIC) if pair[0] in FUNCTION_ROUTES],
)
def test_segment_functions(check, rng, route, op):
    for dtype in some_of(rng, operations.function_dtypes(op)):
        flavor = rng.choice(arrays.FLAVORS)
        check.random(rng, route, op, draw_ids(rng, route, 30, 9), 9, (3,), dtype, flavor)


@pytest.mark.parametrize("op", operations.METHODS)
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_segments_methods_along_any_axis(lazy_check, rng, route, op):
    for axis, dtype in enumerate(some_of(rng, operations.dtypes_of(op))):
        ids, flavor = draw_ids(rng, route, 30, 9), rng.choice(arrays.FLAVORS)
        segments, _, (data,) = lazy_check.scrambled(rng, route, op, ids, 9, (2, 3), dtype, flavor)
        options = {"ddof": rng.choice([0, 1, 2.5])} if operations.takes(op, "ddof") else {}
        drawn = {"skipna": rng.random() < 0.5, "fill_value": rng.choice([None, 0, 1])}
        options |= {key: value for key, value in drawn.items() if operations.takes(op, key)}
        segments(op, np.moveaxis(data, 0, axis), axis=axis, **options)


@pytest.mark.parametrize("op", [op for op in operations.METHODS if "m" in TRAITS[op].kinds])
def test_times(rng, op):
    lazy_segments = DaskApi(rng).Segments.from_ids(ids := arrays.ids(rng, 30, 9, dropped=0.2), 9)
    for kind in {"m", "M"} & set(TRAITS[op].kinds):
        times = rng.integers(-(2**58), 2**58, (9 if op == "broadcast" else 30, 2)).view(
            f"{kind}8[ns]"
        )
        times[rng.random(times.shape) < 0.2] = "NaT"
        for options in [{}, {"skipna": True}] if operations.takes(op, "skipna") else [{}]:
            args = operations.arguments(op, times)
            expected = getattr(fastseg.Segments.from_ids(ids, 9), op)(*args, **options)
            assert_same_bits(getattr(lazy_segments, op)(*args, **options), expected)


@pytest.mark.parametrize("op", operations.METHODS)
def test_a_split_axis_works_unless_the_method_has_no_partial_results(op):
    segments, args = fastseg.Segments.from_ids([0, 1, 2, 3]), operations.arguments(op, np.ones(4))
    is_fold = isinstance(operations.PUBLIC[op].plan(segments, *args), Reduce)
    args = [da.from_array(each, 2) if isinstance(each, np.ndarray) else each for each in args]
    if is_fold or op in ("first", "last", "cov", "corr", "cumsum", "broadcast"):
        assert computed(getattr(segments, op)(*args)).shape == (4,)
    else:
        with invalid(f"{op} needs all of axis 0 in one chunk: pass data.rechunk({{0: -1}})"):
            getattr(segments, op)(*args)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_results_with_a_further_axis(lazy_check, rng, axis):
    segments = lazy_check.segments("from_ids", arrays.ids(rng, 12, 5, dropped=0.2), 5)
    data = np.moveaxis(arrays.values(rng, (12, 3, 4), flavor="holes"), 0, axis)
    for q in ([], [0.5], np.array([0.9, 0.1])):
        segments("quantile", data, q, axis=axis, skipna=True)
    for k in (0, 1, 7):
        segments("topk", data, k, axis=axis, largest=False)


@pytest.mark.parametrize("op", ["first", "last"])
@pytest.mark.parametrize("dtype", ["U3", "i4,f4", "object"])
def test_the_ends_of_any_dtype(rng, op, dtype):
    data = rng.integers(0, 999, (30, 2)).astype(dtype)
    method = getattr(fastseg.Segments.from_ids(arrays.ids(rng, 30, 20, dropped=0.2), 20), op)
    result = computed(method(da.from_array(data, (7, 1))))
    np.testing.assert_array_equal(result, method(data), strict=True)


@pytest.mark.parametrize(
    "null_id", [pd.array([1, None, 0, 1], "Int32"), pl.Series([1, None, 0, 1])]
)
def test_a_null_id_is_what_it_is_in_memory(null_id):
    data = da.from_array(np.array([1.0, 2.0, 4.0, 8.0]), 3)
    assert computed(fastseg.unsorted_segment_sum(data, null_id, 2)).tolist() == [4, 9]
    for function in (fastseg.segment_sum, fastseg.dynamic_partition):
        with invalid("[1] is null"):
            function(data, null_id, 2)


def test_arrays_that_went_through_one_filter(rng):
    data, ids = arrays.values(rng, (40, 3, 4)), arrays.sorted_ids(rng, 40, 3)
    grid, is_kept = arrays.ids(rng, (40, 3), 3), (rng.random(40) < 0.6) & (np.arange(40) // 7 != 2)

    def calls(api, data, ids, grid):
        return [
            api.segment_mean(data, ids, 3),
            api.unsorted_segment_max(data, grid, 3),
            api.unsorted_segment_sum(data.transpose(1, 0, 2), grid.T, 3),
            api.sparse_segment_sum(np.eye(3), grid[:, 0], ids, 3),
            *api.dynamic_partition(data, grid, 3),
            api.sparse_softmax_cross_entropy_with_logits(grid, data),
            api.softmax_cross_entropy_with_logits(abs(data), data),
        ]

    mask = da.from_array(is_kept, 7)
    lazy = da.from_array(data, (7, 2, 3)), da.from_array(ids, 7), da.from_array(grid, (7, 1))
    with nothing_is_computed():
        results = calls(fastseg, *(each[mask] for each in lazy))
    expected = calls(reference, *(each[is_kept] for each in (data, ids, grid)))
    reference.assert_close(computed(results), expected)


@pytest.mark.parametrize("op", operations.WEIGHTED)
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_weights(check, rng, route, op):
    for rank, dtype in enumerate(some_of(rng, operations.dtypes_of(op), 4)):
        ids = draw_ids(rng, route, 30, 9)
        segments, _, (data,) = check.scrambled(rng, route, op, ids, 9, (2, 3), dtype, "holes")
        axis = 0 if rank else 1
        weights = arrays.weights(rng, (30, 2, 3)[: rank or 1])
        options = {"skipna": rng.random() < 0.7, "fill_value": 7}
        segments(op, np.moveaxis(data, 0, axis), axis=axis, weights=weights, **options)


@pytest.mark.parametrize("op", ["sum", "mean", "sqrt_n", "min", "max", "count", "var", "argmin"])
@pytest.mark.parametrize("flavor", ["ties", "special"])
def test_long_stretches_of_one_id_along_the_last_axis(rng, op, flavor):
    ids = np.repeat(arrays.ids(rng, 12, 6, dropped=0.2), rng.integers(10, 30, 12))
    segments, oracle = (api.Segments.from_ids(ids, 7) for api in (fastseg, reference))
    for dtype in some_of(rng, operations.dtypes_of(op), 8):
        data = arrays.values(rng, (3, len(ids)), dtype, flavor)
        drawn = {"skipna": rng.random() < 0.5, "fill_value": rng.choice([None, 1])}
        drawn |= {"weights": arrays.weights(rng, len(ids))} if rng.random() < 0.5 else {}
        options = {key: value for key, value in drawn.items() if operations.takes(op, key)}
        result = getattr(segments, op)(da.from_array(data, (2, 100)), axis=1, **options)
        reference.assert_close(computed(result), getattr(oracle, op)(data, axis=1, **options))


@pytest.mark.parametrize("op", operations.ARITHMETIC)
def test_a_map_of_regions(rng, op):
    regions = np.kron(arrays.ids(rng, (3, 4), 5, dropped=0.2), np.ones((4, 15), int))
    maps, name = arrays.values(rng, (3, 12, 60), op=op), f"unsorted_segment_{op}"
    lazy = da.from_array(maps, (2, 5, 40)).transpose(1, 2, 0)
    result = getattr(fastseg, name)(lazy, da.from_array(regions, (5, 40)), 5)
    expected = getattr(reference, name)(maps.transpose(1, 2, 0), regions, 5)
    reference.assert_close(computed(result), expected)


@pytest.mark.parametrize(("route", "op"), with_routes(["mean", "argmax"]))
def test_a_result_in_many_chunks(check, rng, route, op):
    with dask.config.set({"array.chunk-size": "1kiB"}):
        for segments in (70, 200):
            ids = draw_ids(rng, route, 60, segments)
            check.random(rng, route, op, ids, segments, (2,), "float32", "ties")


@pytest.mark.parametrize(("route", "op"), with_routes(["mean", "var", "argmax", "last"]))
@pytest.mark.parametrize("chunk_size", ["1kiB", "1MiB"])
def test_a_result_made_in_bands(monkeypatch, rng, route, op, chunk_size):
    monkeypatch.setattr("fastseg._interop.dask._trees._SMALL_BYTES", 64)
    ids = np.where(rng.random(200) < 0.1, -1, np.arange(200) % 67 + 8)
    ids = ids if route in ("unsorted", "ids", "gathered") else np.sort(ids.clip(0))
    data = arrays.values(rng, (200, 3), flavor="ties")
    chunks = (67 if route in ("sparse", "gathered") else 9, 2)
    lazy, name, args = Checker(fastseg).route(route, op, da.from_array(data, chunks), ids, 90)
    with dask.config.set({"array.chunk-size": chunk_size}):
        result = computed(getattr(lazy.target, name)(*args))
    reference.assert_close(result, getattr(lazy.oracle, name)(data, *args[1:]))


@pytest.mark.parametrize("shape", [(), (0,), (4, 3), (2, 0), (4, 3, 2)])
def test_unsorted_ids_of_any_rank(check, rng, shape):
    for row_shape in [(), (3,), (0,)]:
        data = arrays.values(rng, shape + row_shape)
        check("unsorted_segment_mean", data, arrays.ids(rng, shape, 4, dropped=0.2), 4)


def test_no_rows_and_no_segments(check):
    nothing = np.zeros(0, np.int64)
    check("segment_max", np.zeros((0, 2)), nothing, 3)
    check("segment_sum", np.zeros((0, 2)), nothing, 0)
    check("sparse_segment_mean", np.ones((4, 2)), nothing, nothing, 2)
    check("sparse_segment_mean", np.ones((0, 2)), nothing, nothing, 2)
    check("unsorted_segment_sum", np.ones(3), np.full(3, -1), 0)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint64", ">i4"])
def test_big_endian_data_and_any_id_dtype(check, rng, dtype):
    data, ids = arrays.values(rng, (20, 2)).astype(">f4"), arrays.sorted_ids(rng, 20, 100)
    check("segment_sum", data, ids.astype(dtype), 300)
    check("sparse_segment_sum", data, (ids % 20).astype(dtype), ids.astype(dtype), 300)
    check("reduce_max", data, 0)


def test_numpy_data_beside_lazy_ids_gives_a_lazy_result():
    ids = da.from_array(np.array([0, 0, 2]), 2)
    assert computed(fastseg.segment_sum([1, 2, 4], ids, 3)).tolist() == [3, 0, 4]
    assert computed(fastseg.sparse_segment_sum([1, 2, 4], ids, [0, 1, 1])).tolist() == [1, 5]
    weighted = fastseg.Segments.from_ids([1, 0, 1]).sum([1, 2, 4], weights=ids)
    assert computed(weighted).tolist() == [0, 8]


@pytest.mark.parametrize("op", operations.AXIS_REDUCTIONS)
def test_axis_reductions(lazy_check, rng, op):
    for axis in [None, 0, -1, (0, 2), []]:
        (dtype,) = some_of(rng, operations.function_dtypes(op), 1)
        data = arrays.values(rng, (7, 3, 4), dtype, rng.choice(arrays.FLAVORS), op)
        lazy_check(f"reduce_{op}", data, axis, keepdims=rng.random() < 0.5)
    lazy_check(f"reduce_{op}", np.zeros((0, 3), "float32"), 0)
    lazy_check(f"reduce_{op}", np.array(2.0))


def test_partial_results_stay_wide():
    halves = da.from_array(np.array([60000, 60000, -60000, -60000, 1, 0], "float16"), 2)
    assert computed(fastseg.reduce_sum(halves)) == 1
    ones = da.from_array(np.array([2**24] + [1] * 10, "float32"), 1)
    assert computed(fastseg.segment_sum(ones, [0] * 11)) == 2**24 + 10
    huge = da.from_array(np.repeat(np.float32([2**127, 1, -(2**127)]), 16), 32)
    sums = fastseg.unsorted_segment_sum(huge, np.repeat([1, 0, 1], 16), 2)
    assert computed(sums).tolist() == [16, 0]


@pytest.mark.parametrize("dtype", arrays.INTEGERS)
def test_integer_means_are_exact(lazy_check, rng, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    columns = [[high] * 7, [low] * 7, [high] * 6 + [high - 1], [low] * 6 + [low + 1]]
    data = np.array([*columns, [high, low] * 3 + [1]], dtype).T
    lazy_check("reduce_mean", data, 0)
    for route in ("sorted", "unsorted", "offsets"):
        lazy_check.by(route, "mean", data, np.zeros(7, int), 1)


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float64", 3e9), ("int64", 3e9)])
def test_variance_is_stable_across_chunks(rng, dtype, offset):
    data, ids = (offset + 3 * rng.random(3000)).astype(dtype), arrays.ids(rng, 3000, 2)
    result = computed(fastseg.Segments.from_ids(ids).var(da.from_array(data, 500)))
    reference.assert_close(result, reference.Segments.from_ids(ids).var(data))


def test_empty_values_are_applied_once_at_the_end():
    data, ids = da.from_array(np.array([-7.0, -2.0, -np.inf, -np.inf]), 1), [0, 0, 2, 2]
    assert computed(fastseg.segment_max(data, ids)).tolist() == [-2, 0, -np.inf]
    lowest = np.finfo(float).min
    assert computed(fastseg.unsorted_segment_max(data, ids, 3)).tolist() == [-2, lowest, -np.inf]
    # The weights of the first chunk add up to zero, and those of the segment do not.
    mean = fastseg.Segments.from_lengths([3]).mean(
        da.from_array(np.array([1.0, 3.0, 4.0]), 2), weights=[1, -1, 1], fill_value=100
    )
    assert computed(mean).tolist() == [2]


def test_the_scheduler_changes_no_bits(rng):
    data = da.from_array(arrays.values(rng, (2000, 3), "float64"), (90, 2))
    result = fastseg.unsorted_segment_sum(data, arrays.ids(rng, 2000, 5), 5)
    assert_same_bits(result.compute(scheduler="threads"), result.compute(scheduler="sync"))


def test_names_depend_on_the_arguments_alone():
    data = da.ones(4, chunks=2)

    def name(ids=(0, 0, 1, 1), **options):
        return fastseg.Segments.from_ids(ids).mean(data, **options).name

    assert name() == name()
    others = [name((0, 1, 1, 1)), name(skipna=True), name(fill_value=1), name(weights=[1] * 4)]
    assert len({name(), *others}) == 5


@pytest.mark.parametrize("shape", [(), (0,), (9,), (4, 3)])
@pytest.mark.parametrize("dtype", ["float32", "U3"])
def test_partition(check, rng, shape, dtype):
    data = rng.integers(0, 999, (*shape, 2)).astype(dtype)
    check("dynamic_partition", data, arrays.ids(rng, shape, 2), 3)
    check("dynamic_partition", data[..., 0], arrays.ids(rng, shape, 2), 3)


def test_parts_have_known_sizes_for_numpy_partitions_and_can_be_reduced_either_way():
    data = da.arange(10, chunks=3)
    known = fastseg.dynamic_partition(data, np.arange(10) > 3, 2)
    assert [part.shape for part in known] == [(4,), (6,)]
    with nothing_is_computed():
        means = [fastseg.reduce_mean(part) for part in fastseg.dynamic_partition(data, data > 3, 2)]
    assert computed(means) == [1, 6]


@pytest.mark.parametrize(
    ("labels_shape", "logits_shape", "axis"),
    [
        ((6, 5), (6, 5), -1),
        ((5,), (6, 5), 0),
        ((6, 1, 5), (4, 1), 1),
        ((5,), (5,), 0),
        ((0, 2, 4), (0, 2, 4), -1),
        ((3, 0), (3, 0), -1),
    ],
)
def test_dense_cross_entropy(check, rng, labels_shape, logits_shape, axis):
    labels, logits = rng.random(labels_shape), arrays.values(rng, logits_shape)
    check("softmax_cross_entropy_with_logits", labels, logits, axis)
    check("softmax_cross_entropy_with_backprop", labels=labels, logits=logits)


@pytest.mark.parametrize("shape", [(), (0,), (7,), (4, 3)])
def test_sparse_cross_entropy(check, rng, shape):
    labels, logits = np.asarray(rng.integers(-1, 5, shape)), arrays.values(rng, (*shape, 5))
    options = {"labels": labels, "logits": logits, "ignore_index": -1, "label_smoothing": 0.1}
    check("sparse_softmax_cross_entropy_with_logits", **options)
    check("sparse_softmax_cross_entropy_with_backprop", **options)


def test_sparse_gradient_is_lazy_along_the_columns(rng):
    grad, rest = arrays.values(rng, (2, 5)), ([3, 0, 3], [0, 1, 1], 4)
    result = fastseg.sparse_segment_mean_grad(da.from_array(grad, (-1, 2)), *rest)
    reference.assert_close(computed(result), reference.sparse_segment_mean_grad(grad, *rest))


@pytest.mark.parametrize("chunks", [1, -1])
def test_the_truth_of_strings(chunks):
    words = da.from_array(np.array([["a", "b"], ["a", ""], ["", ""]]), chunks)
    assert fastseg.reduce_all(words, 1).compute().tolist() == [True, False, False]
    assert fastseg.reduce_any(words, 1).compute().tolist() == [True, True, False]
