"""Every dtype, width, segment length and size, along each route that leads to a kernel."""

import numpy as np
import pytest

from tests.support import arrays, operations
from tests.support.checks import (
    FUNCTION_ROUTES,
    ROUTES,
    assert_same_bits,
    invalid,
    routes,
    with_routes,
)

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 50, 63, 64, 65, 100, 130]
LENGTHS = [0, 1, 2, 3, 7, 8, 9, 0, 0, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 1, 0]
SHORT_LENGTHS = [0, 1, 2, 9, 0, 67, 4, 0]
EVERY_FOLD = ["sum", "prod", "min", "max", "var", "argmax", "any", "logsumexp", "softmax", "cumsum"]


def flavor(op):
    return "ties" if op in ("any", "all") else "plain"


@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, d) for op in operations.ARITHMETIC for d in operations.function_dtypes(op)],
)
def test_functions_in_every_dtype(check, rng, op, dtype):
    ids = arrays.ids_of_lengths(SHORT_LENGTHS)
    for route in [each for each in routes(op) if each in FUNCTION_ROUTES]:
        for row_shape in [(), (3,), (37,)]:
            check.random(rng, route, op, ids, len(SHORT_LENGTHS), row_shape, dtype)


@pytest.mark.parametrize(
    ("op", "dtype"), [(op, d) for op in operations.METHODS for d in operations.dtypes_of(op)]
)
def test_methods_in_every_dtype(check, rng, op, dtype):
    ids = arrays.ids_of_lengths(SHORT_LENGTHS)
    for route, row_shape in [("offsets", ()), ("ids", ()), ("gathered", (3,)), ("ids", (37,))]:
        check.random(rng, route, op, ids, len(SHORT_LENGTHS), row_shape, dtype, flavor(op))


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *[(op, "float32") for op in [*EVERY_FOLD, "mean", "log_softmax", "broadcast"]],
        *[("sum", d) for d in ["float16", "bfloat16", "float64", "complex64", "int8", "int64"]],
        *[("max", d) for d in ["float16", "float64", "uint8", "int32"]],
        ("mean", "uint64"),
        ("logsumexp", "float64"),
        ("std", "float16"),
        ("prod", "complex64"),
    ],
)
def test_widths_around_each_vector_size(check, rng, op, dtype):
    ids = arrays.ids_of_lengths(SHORT_LENGTHS)
    for width in WIDTHS:
        for route in ("offsets", "gathered"):
            check.random(rng, route, op, ids, len(SHORT_LENGTHS), (width,), dtype, flavor(op))


@pytest.mark.parametrize(("route", "op"), with_routes(["sum", "mean", "max"]))
def test_widths_on_every_route(check, rng, route, op):
    ids = arrays.ids_of_lengths(SHORT_LENGTHS)
    for width in WIDTHS:
        check.random(rng, route, op, ids, len(SHORT_LENGTHS), (width,), "float32")


@pytest.mark.parametrize("op", EVERY_FOLD)
def test_very_wide_rows(check, backend, paths, rng, op):
    ids = arrays.ids_of_lengths([2, 0, 3])
    check.random(rng, "offsets", op, ids, 4, (backend.size(70_001, 9_001),), "float32", flavor(op))
    ids = arrays.ids_of_lengths([2, 0, 19])
    for route, width in [("gathered", 1031), ("gathered", 1077), ("offsets", 300)]:
        check.random(rng, route, op, ids, 4, (width,), "float32", flavor(op))
    assert backend.name != "cpu" or "column tiles" in paths


@pytest.mark.parametrize(("route", "op"), with_routes([*EVERY_FOLD, "mean"]))
def test_segment_lengths_around_each_block_size(check, rng, route, op):
    ids = arrays.ids_of_lengths(LENGTHS)
    for width in (1, 2, 3, 32):
        check.random(rng, route, op, ids, len(LENGTHS), (width,), "float32", flavor(op))


@pytest.mark.parametrize("route", ["offsets", "gathered"])
@pytest.mark.parametrize("op", ["mean", "min"])
def test_segment_lengths_around_a_round_and_a_window(check, rng, route, op):
    lengths = [47, 48, 49, 96, 97, 0, 129, 511, 512, 513, 1]
    for among in ([], [1, 0, 2] * 70):
        ids = arrays.ids_of_lengths(among + lengths)
        for width in (5, 20):
            check.random(rng, route, op, ids, len(among + lengths), (width,), "float32")


@pytest.mark.cpu_only
@pytest.mark.reaches("packed rows", "cut segments")
@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize(("dtype", "width"), [("float32", 1), ("float32", 4), ("float64", 1)])
def test_very_narrow_gathered_rows(check, rng, op, dtype, width):
    lengths = [*rng.integers(0, 12, 3000), 60_000, 0, 300, 2]
    groups = check.segments("from_lengths", lengths, indices=rng.integers(0, 500, sum(lengths)))
    groups(op, arrays.values(rng, (500, width + 1), dtype)[:, :width])


@pytest.mark.parametrize("segments", [5, 70_000], ids=["near", "far"])
def test_a_broadcast_of_every_size_of_short_row(backend, check, rng, segments):
    groups = check.segments("from_ids", np.r_[-1, rng.integers(segments, size=40), -1], segments)
    for width in backend.size([*range(7, 19), 31, 32, 33, 63, 64, 65], [12]):
        groups("broadcast", arrays.values(rng, (segments, width + 1), "uint8")[:, :width])


@pytest.mark.parametrize("op", ["sum", "mean", "min"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int8", "int64"])
def test_every_width_of_a_table(check, backend, rng, op, dtype):
    ids = rng.integers(-1, 3, 700)
    for width in backend.size([*range(2, 19), 25, 32], [3]):
        data = arrays.values(rng, (len(ids), width), dtype, "special")
        check(f"unsorted_segment_{op}", data, ids, 4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [8, 11, 27, 67])
@pytest.mark.parametrize("segments", [2, 90])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_weight_per_channel(check, rng, dtype, width, segments, is_sorted):
    ids = (arrays.sorted_ids if is_sorted else arrays.ids)(rng, 700, segments)
    data, weights = (arrays.values(rng, (700, width), dtype) for _ in range(2))
    # Products beyond float32's range, which must be summed again in float64.
    data[:2, -1], weights[:2, -1], ids[1] = 1e20, [4e18, -3.5e18], ids[0]
    for indices in (None, np.r_[0, 1, rng.integers(2, 700, 698)]):
        groups = check.segments("from_ids", ids, segments, indices=indices)
        groups("sum", data, weights=weights)
        groups("mean", data, weights=abs(weights))


@pytest.mark.parametrize("op", ["sum", "mean", "max", "var", "argmax", "logsumexp"])
@pytest.mark.parametrize("width", [7, 8, 37])
def test_rows_along_the_last_axis_of_a_transposed_view(check, rng, op, width):
    data = arrays.values(rng, (300, width), "float32").T
    for ids in (arrays.ids(rng, 300, 3), arrays.sorted_ids(rng, 300, 200)):
        check.segments("from_ids", ids)(op, data, axis=1)


@pytest.mark.parametrize("op", ["sum", "mean", "min"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint64"])
def test_many_tiny_segments(check, rng, op, dtype):
    for width, each in [(1, "plain"), (1, "special"), (2, "special"), (3, "plain"), (4, "plain")]:
        lengths = rng.choice([0, 0, 1, 1, 2, 3, 4, 5, 8, 9], 203) // width
        lengths[50:60] = [0, 0, 0, 0, 0, 0, 0, 70, 1, 1100 // width]
        ids = arrays.ids_of_lengths(lengths)
        check.random(rng, "sorted", op, ids, len(lengths), (width,), dtype, each)


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_a_short_last_axis(check, rng, op, dtype):
    for length in [*range(1, 18), 31, 32, 33, 65]:
        check(f"reduce_{op}", arrays.values(rng, (43, length), dtype, "special"), 1)


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("width", [1, 2, 4])
def test_a_middle_axis_of_every_length_around_a_vector(check, rng, op, dtype, width):
    for values in [4, 8, 12, 16, 20, 32, 36, 60, 128, 132, 256, 260, 512, 516]:
        check(f"reduce_{op}", arrays.values(rng, (23, values // width, width), dtype), 1)


@pytest.mark.parametrize("op", ["sum", "mean", "min"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("width", [3, 5, 8, 15])
def test_packed_rows_within_a_vector_keep_to_their_own_columns(check, rng, op, dtype, width):
    """A vector also holds the start of the next row, and the last step rows of the next segment."""
    lengths = [*range(10), 247, 248, 249, 0, 0, 4, 1, 0, 3, 0, 0]
    ids = arrays.ids_of_lengths(lengths)
    data = arrays.values(rng, (len(ids), width), dtype)
    if data.dtype.kind == "f":
        data[ids % 2 == 0, 0] = np.nan
        data[ids % 3 == 0, 1] = -np.inf
    check.by("offsets", op, data, ids, len(lengths))


@pytest.mark.parametrize("width", [1, 4, 40])
def test_ids_are_not_narrowed_at_any_place_in_a_vector(fs, width):
    data = np.ones((300, width), np.float32)
    for at in [*range(16), 299]:
        ids = np.arange(300) % 100
        for dropped in (-(2**32), -(2**32) + 1, -(2**63), -(2**31)):
            ids[at] = dropped
            assert fs.unsorted_segment_sum(data, ids, 100).sum() == 299 * width
        for bad in (2**31, 2**32 - 1, 2**32, 2**32 + 1):
            ids[at] = bad
            with invalid(f"segment_ids[{at}] = {bad} is out of range"):
                fs.unsorted_segment_sum(data, ids, 100)
            with invalid(f"partitions[{at}] = {bad} is not in"):
                fs.dynamic_partition(data, ids, 100)


@pytest.mark.parametrize("op", [*EVERY_FOLD, "mean"])
@pytest.mark.parametrize("width", [1, 3, 32])
@pytest.mark.parametrize("route", ["offsets", "ids"])
def test_giant_segments_among_small_ones(check, backend, paths, rng, route, op, width):
    rows = backend.size(300_000, 24_000) // width
    lengths = [3, 0, rows // 2 + 1, 1, 0, rows // 4, rows // 4 - 1, 2, 0]
    ids = arrays.ids_of_lengths(lengths)
    check.random(rng, route, op, ids, len(lengths), (width,), "float32", flavor(op))
    assert (backend.name, route) != ("cpu", "offsets") or "cut segments" in paths


@pytest.mark.parametrize("route", FUNCTION_ROUTES)
@pytest.mark.parametrize("width", [1, 4, 64])
@pytest.mark.parametrize(
    ("skew", "rows_per_segment"),
    [("even", 0.5), ("even", 3), ("even", 1000), ("zipf", 10), ("sparse", 1)],
)
def test_large_sums(check, backend, rng, route, width, skew, rows_per_segment):
    rows = backend.size(280_000, 30_000) // width
    size = int(rows / rows_per_segment) + 2
    check.random(rng, route, "sum", arrays.ids(rng, rows, size, skew), size, (width,), "float32")


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *[(op, "float32") for op in ["mean", "sqrt_n", "prod", "min"]],
        *[("sum", dtype) for dtype in ["float16", "float64", "complex64", "int32"]],
        *[("mean", "int64"), ("max", "int16"), ("prod", "uint8")],
    ],
)
@pytest.mark.parametrize("width", [1, 24])
@pytest.mark.parametrize("few", [True, False])
def test_large_unsorted_with_dropped_rows(check, backend, rng, op, dtype, width, few):
    rows = backend.size(240_000, 20_000) // width
    size = 5 if few else rows // 2
    ids = arrays.ids(rng, rows, size, dropped=0.1).astype(np.int32)
    check.random(rng, "unsorted", op, ids, size, (width,), dtype)


@pytest.mark.parametrize("op", ["var", "argmin", "logsumexp", "count", "log_softmax", "cumsum"])
@pytest.mark.parametrize("width", [1, 8])
def test_large_skewed_graph(check, backend, rng, op, width):
    rows = backend.size(300_000, 20_000) // width
    ids = arrays.ids(rng, rows, rows // 10, "zipf", dropped=0.05)
    check.random(rng, "gathered", op, ids, rows // 10, (width,), "float32")


@pytest.mark.parametrize("route", ROUTES)
def test_few_rows_in_very_many_segments(check, backend, rng, route):
    size = backend.size(300_001, 70_001)
    ids = np.array([1, 255, 256, 65_535, 65_536, 65_536, size - 2])
    check.random(rng, route, "mean", ids, size, (), "float32")


@pytest.mark.cpu_only
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("width", [1, 3, 64])
def test_cancelling_sums_have_the_same_bits_on_any_thread_count(check, set_threads, route, width):
    rows = 3 * (180_000 // width)
    data = np.resize(np.float32([1e8, 1, -1e8]), (width, rows)).T.copy()
    checker, name, args = check.route(route, "sum", data, np.arange(rows) * 5 // rows, 5)
    first = checker(name, *args)
    for threads in (1, 2, 3, 8):
        set_threads(threads)
        assert_same_bits(getattr(checker.target, name)(*args), first)


@pytest.mark.parametrize("earlier", [False, True])
def test_the_first_bad_id_among_very_many_is_named(fs, backend, set_threads, earlier):
    set_threads(2)
    rows = backend.size(1_000_000, 50_000)
    data, good = np.ones(rows, np.float32), np.arange(rows) * 9 // rows
    at = rows // 2 - 1 if earlier else rows - 1
    bad = good.copy()
    bad[-1] = 10
    bad[at] = 9
    with invalid(f"segment_ids[{at}] = 9 is out of range [0, 9)"):
        fs.unsorted_segment_sum(data, bad, 9)
    with invalid(f"[{at}] = 9 is out of range [0, 9)"):
        fs.Segments.from_ids(bad, 9)
    with invalid(f"partitions[{at}] = 9 is not in [0, 9)"):
        fs.dynamic_partition(data, bad, 9)
    with invalid(f"indices[{at}] == 9 out of range [0, 9)"):
        fs.sparse_segment_sum(data[:9], bad, good)
    with invalid("Index 9 out of range [0, 9)"):
        fs.sparse_segment_sum_grad(data[:9], bad, good, 9)
    with invalid("Received a label value of 9 "):
        fs.sparse_softmax_cross_entropy_with_logits(bad, np.ones((rows, 9), np.float32))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("flaw", ["none", "gap", "swap", "fall"])
def test_long_stretches_of_consecutive_ids(check, rng, dtype, flaw):
    ids = arrays.ids_of_lengths(rng.integers(1, 9, 900)).astype(dtype)
    start = np.searchsorted(ids, 400)
    if flaw == "swap":
        ids[start - 1], ids[start] = ids[start], ids[start - 1]
    else:
        ids[start:] += {"none": 0, "gap": 20, "fall": -2}[flaw]
    check("segment_sum", arrays.values(rng, len(ids)), ids, 930)


def test_disorder_is_found_between_blocks(fs, backend):
    rows = backend.size(300_000, 20_000)
    data = np.ones(rows, np.float32)
    for position in [*(2**power for power in range(5, rows.bit_length())), rows - 1]:
        ids = np.ones(rows, np.int32)
        ids[position:] = 0
        with invalid("segment ids are not increasing"):
            fs.segment_sum(data, ids, 2)


def skewed_graph(check, rng, lengths):
    """Members in any order, some dropped. Segments have these lengths, and so have table rows."""
    ids = np.append(arrays.ids_of_lengths(lengths), [-1] * 5)
    indices = np.maximum(rng.permutation(ids), 0)
    order = rng.permutation(len(ids))
    return check.segments("from_ids", ids[order], len(lengths), indices=indices[order])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("heads", [1, 2, 3, 8, 12, 17, 32])
def test_a_weight_per_head(check, backend, rng, dtype, heads):
    groups = skewed_graph(check, rng, SHORT_LENGTHS)
    for width in [1, 2, 3, 8, 10, 16, 33, 64][:: backend.size(1, 3)]:
        data = arrays.values(rng, (len(SHORT_LENGTHS), heads, width), dtype)
        weights = arrays.weights(rng, (len(groups.oracle.ids), heads))
        for wrt in ("data", "weights"):
            groups.gradient("sum", data, weights=weights, wrt=wrt)


@pytest.mark.cpu_only
@pytest.mark.reaches("joined heads", "plain dot", "cut segments", "column tiles")
@pytest.mark.parametrize("weight", [1, 1e30, 1e-30])
def test_heads_in_long_runs_and_out_of_float32s_range(check, rng, weight):
    for lengths, row_shape in [([3, 0, 9000, 70, 600], (4, 6)), ([2, 0, 20], (2, 4500))]:
        groups = skewed_graph(check, rng, lengths)
        data = arrays.values(rng, (len(lengths), *row_shape))
        weights = arrays.weights(rng, (len(groups.oracle.ids), row_shape[0]))
        groups.gradient("sum", data, weights=weights, wrt="weights")
        groups("sum", data * np.float32(weight**0.27), weights=weights * np.float32(weight))


@pytest.mark.parametrize("op", ["max", "std", "logsumexp"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_gathered_gradients_of_each_width_and_length(check, backend, rng, op, dtype):
    groups = skewed_graph(check, rng, [*LENGTHS, 129, 1100])
    for width in [1, 3, 8, 17, 32, 37, 64, 70][:: backend.size(1, 4)]:
        for kind in ("ties", "holes"):
            data = arrays.values(rng, (groups.oracle.num_segments, width), dtype, kind)
            groups.gradient(op, data, skipna=kind == "holes")


@pytest.mark.cpu_only
@pytest.mark.reaches("cut segments", "column tiles")
@pytest.mark.parametrize("op", ["min", "var"])
def test_gathered_gradients_of_hubs_wide_rows_and_outer_slices(check, rng, op):
    hubs = skewed_graph(check, rng, [2, 30_000, 0, 5, 9000])
    hubs.gradient(op, arrays.values(rng, (5, 5), flavor="ties"))
    hubs.gradient(op, arrays.values(rng, (2, 7, 3)), axis=1)
    skewed_graph(check, rng, [2, 0, 700]).gradient(op, arrays.values(rng, (3, 1100)))


def test_a_gathered_variance_far_from_zero_has_accurate_gradients(check, rng):
    groups = skewed_graph(check, rng, SHORT_LENGTHS)
    near = np.float32(rng.integers(-4, 5, (len(SHORT_LENGTHS), 40)))
    found, expected = (groups.gradient("var", each) for each in (near + 2**22, near))
    np.testing.assert_allclose(found, expected, atol=1e-5)
