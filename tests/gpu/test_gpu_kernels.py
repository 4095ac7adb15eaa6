"""The GPU primitives at the edges of their tiles, on every route, and on ids that are garbage.

Data is mostly small whole numbers, whose sums are exact in any order.
"""

import itertools

import numpy as np
import pytest

import fastseg
from fastseg._backend.primitives import Derivative, Finish, Fold, Recipe, Rule, Runs, Scan, Terms
from tests.reference.accuracy import BFLOAT16
from tests.support import arrays, every_call
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.device_only

EMPTY = -77
UFUNCS = {Fold.SUM: np.add, Fold.MIN: np.minimum, Fold.MAX: np.maximum}
AXIS_ORDERS = list(itertools.permutations(range(3)))


@pytest.fixture
def reduce(gpu, send):
    def call(fold, data, offsets=None, rows=None, finish=Finish.TOTAL, dtype=None):
        recipe = Recipe(fold, finish, np.array([EMPTY]).astype(dtype or data.dtype))
        segments = 1 if offsets is None else len(offsets) - 1
        out = gpu.xp.empty((data.shape[0], segments, data.shape[2]), recipe.empty.dtype)
        assert not gpu.reduce(recipe, send(data), Runs(send(offsets), None, send(rows)), out)
        return out.get()

    return call


def whole_numbers(rng, shape, dtype="float32"):
    return rng.integers(-9, 10, shape).astype(dtype)


def in_memory_order(block, order):
    return np.ascontiguousarray(block.transpose(order)).transpose(np.argsort(order))


def shifted(array, elements):
    """Copy to an address that many elements past a 16-byte boundary."""
    memory = np.zeros(array.size + 32, array.dtype)
    start = -memory.ctypes.data % 16 // array.itemsize + elements
    view = memory[start : start + array.size].reshape(array.shape)
    view[...] = array
    return view


def random_offsets(rng, slots, segments, unit=1):
    offsets = rng.integers(0, slots // unit + 1, segments) * unit
    return np.concatenate([[0], np.sort(offsets)])


def by_run(function, data, offsets):
    empty = np.full_like(data, EMPTY, shape=(data.shape[0], data.shape[2]))
    parts = [function(data[:, a:b]) if a < b else empty for a, b in itertools.pairwise(offsets)]
    return np.stack(parts, axis=1)


def folded(fold, data, offsets):
    return by_run(lambda run: UFUNCS[fold].reduce(run, axis=1, dtype=data.dtype), data, offsets)


def garbage(rng, count, dtype, limit):
    info = np.iinfo(dtype)
    wild = rng.choice([info.min, -1, limit, limit + 1, info.max], count)
    return np.where(rng.random(count) < 0.3, wild, rng.integers(0, limit, count)).astype(dtype)


@pytest.mark.parametrize("order", AXIS_ORDERS)
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64"])
def test_reduce_in_every_memory_order(reduce, rng, order, dtype):
    shapes = [(1, 4100, 1), (3, 1300, 2), (1, 700, 7), (2, 150, 31), (45, 70, 1), (70, 3, 3)]
    for shape, fold in zip(shapes * 2, itertools.cycle([Fold.SUM] * 3 + [Fold.MIN, Fold.MAX])):
        data = in_memory_order(whole_numbers(rng, shape, dtype), order)
        slots = shape[1]
        np.testing.assert_array_equal(reduce(fold, data), folded(fold, data, [0, slots]))
        offsets = random_offsets(rng, slots, rng.choice([2, 30, 200]))
        rows = rng.integers(0, slots, slots) if rng.random() < 0.5 else None
        expected = folded(fold, data if rows is None else data[:, rows], offsets)
        np.testing.assert_array_equal(reduce(fold, data, offsets, rows), expected)


@pytest.mark.parametrize(("width", "unit"), [(1, 16), (1, 4096), (3, 32), (8, 1024), (128, 64)])
@pytest.mark.parametrize("nudge", [-1, 0, 1])
def test_runs_that_end_at_a_round_or_a_tile(reduce, rng, width, unit, nudge):
    data = whole_numbers(rng, (1, 12 * unit + 1, width))
    offsets = np.maximum(random_offsets(rng, 12 * unit, 6, unit) + nudge, 0)
    offsets[0] = 0
    expected = folded(Fold.SUM, data, offsets)
    np.testing.assert_array_equal(reduce(Fold.SUM, data, offsets), expected)


@pytest.mark.parametrize("width", [1, 2, 12, 70])
@pytest.mark.parametrize("is_gathered", [False, True])
@pytest.mark.parametrize("busy_warps", [1, 2**14])
@pytest.mark.reaches("join_pieces")
def test_teams_warps_and_tiles_share_runs_of_every_length(
    reduce, tune, rng, width, is_gathered, busy_warps
):
    """With one busy warp, a tile is as long as its probes allow, and holds whole long runs."""
    tune("_reduce", BUSY_WARPS=busy_warps, MOST_WARP_ROUNDS=4, FEWEST_TILE_ROUNDS=1)
    scale = 2**14 // max(width, 4)
    lengths = [*rng.integers(0, 4, 2 * scale), *(scale * 1.5 ** np.arange(-12, 4)).astype(int)]
    offsets = np.cumsum([0, *rng.permutation(lengths)])
    data = whole_numbers(rng, (1, offsets[-1] + 50, width))
    rows = rng.permutation(data.shape[1]) if is_gathered else None
    running = np.pad(data if rows is None else data[:, rows], [(0, 0), (1, 0), (0, 0)]).cumsum(1)
    expected = np.where(np.diff(offsets)[:, None], np.diff(running[:, offsets], axis=1), EMPTY)
    np.testing.assert_array_equal(reduce(Fold.SUM, data, offsets, rows), expected)


@pytest.mark.parametrize("width", [128, 70])
@pytest.mark.reaches("join_pieces")
def test_a_thread_block_joins_the_pieces_of_giant_runs(reduce, tune, rng, width):
    """Tiles have 8 slots. Runs of up to 33 tiles are joined by one thread."""
    tune("_reduce", FEWEST_TILE_ROUNDS=1)
    offsets = np.cumsum([0, 5, 8 * 32, 8 * 33, 0, 8 * 34, 8 * 40 + 3, 8 * 1100])
    data = whole_numbers(rng, (1, offsets[-1] + 200, width))
    expected = folded(Fold.SUM, data, offsets)
    np.testing.assert_array_equal(reduce(Fold.SUM, data, offsets), expected)


@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.reaches("join_pieces")
def test_states_merge_across_tiles(reduce, tune, rng, width):
    tune("_reduce", FEWEST_TILE_ROUNDS=1)
    slots = 20_000 if width == 1 else 2_500
    data = 1000 + whole_numbers(rng, (1, slots, width), "float64")
    offsets = np.array([0, 3, slots])
    positions = reduce(Fold.ARGMAX, data, offsets, dtype="int64")
    np.testing.assert_array_equal(positions[0, 1], 3 + data[0, 3:].argmax(axis=0))
    variances = by_run(lambda run: run.var(axis=1), data, offsets)
    np.testing.assert_allclose(reduce(Fold.VARIANCE, data, offsets), variances, rtol=1e-12)
    logs = by_run(lambda run: 1000 + np.log(np.exp(run - 1000).sum(axis=1)), data, offsets)
    np.testing.assert_allclose(reduce(Fold.LOGSUMEXP, data, offsets), logs, rtol=1e-14)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("most_searched", [0, 2**17])
def test_find_runs_closes_gaps_of_every_length(gpu, send, tune, rng, dtype, most_searched):
    tune("_ids", MOST_SEARCHED_SEGMENTS=most_searched)
    for first, spare in [(0, 1), (31, 32), (64, 33), (200, 95)]:
        ids = (first + np.cumsum(rng.permutation([0] * 200 + [*range(100)]))).astype(dtype)
        segments = int(ids[-1]) + spare
        offsets, fault = gpu.find_runs(send(ids), segments)
        assert not fault
        np.testing.assert_array_equal(offsets.get(), np.searchsorted(ids, np.arange(segments + 1)))
        for bad in (ids[::-1], rng.permutation(ids), garbage(rng, 300, dtype, 9), ids * 0 - 1):
            offsets, fault = gpu.find_runs(send(bad.copy()), segments)
            assert fault
            assert offsets[0] == 0 and (np.diff(offsets.get(), append=len(ids)) >= 0).all()


@pytest.mark.parametrize("most_searched", [0, 2**17])
@pytest.mark.parametrize("place", [0, 1, 31, 32, 255, 256, 300, 511, 512, 736, 737, 767])
def test_find_runs_sees_one_bad_id_anywhere(gpu, send, tune, most_searched, place):
    """Only the threads at the two ends look at the range of the ids."""
    tune("_ids", MOST_SEARCHED_SEGMENTS=most_searched)
    ids, places = np.arange(768) // 3, np.arange(768)
    for wrong in (-1, 256, 2**40):
        for is_wrong in (places == place, places <= place, places >= place):
            assert gpu.find_runs(send(np.where(is_wrong, wrong, ids)), 256)[1]


@pytest.mark.reaches("check_ids")
def test_a_long_gather_checks_its_indices_first(fs, monkeypatch):
    monkeypatch.setattr("fastseg._plans.quick.LONG_GATHER_BYTES", 0)
    data, ids = np.float32([[1, 2], [3, 4]]), np.array([0, 0, 1])
    assert fs.sparse_segment_sum(data, np.array([1, 0, 1]), ids, 2).tolist() == [[4, 6], [3, 4]]
    for wrong in (-1, 2):
        with invalid("out of range"):
            fs.sparse_segment_sum(data, np.array([1, wrong, 1]), ids, 2)
    with invalid("sorted"):
        fs.sparse_segment_sum(data, ids, ids[::-1].copy(), 2)


@pytest.mark.parametrize("width", [1, 8])
def test_a_float64_mean_of_float32_data_has_float64_accuracy(reduce, rng, width):
    data = 2**23 + 9 + whole_numbers(rng, (1, 64, width))
    mean = reduce(Fold.SUM, data, finish=Finish.MEAN, dtype="float64")
    np.testing.assert_array_equal(mean, data.mean(axis=1, dtype="float64", keepdims=True))


@pytest.mark.parametrize("width", [1, 8])
def test_a_variance_that_overflows_is_infinite(reduce, width):
    data = np.resize([1e200, -1e200, 3.0], (1, 2000, width))
    assert (reduce(Fold.VARIANCE, data) == np.inf).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [1, 3, 16, 19])
def test_alignment_changes_no_bits(gpu, send, reduce, rng, dtype, width):
    data = rng.standard_normal((1, 2100 // width, width)).astype(dtype)
    offsets = random_offsets(rng, data.shape[1], 5)
    rows = data.reshape(-1, data.size // (3 if data.size % 3 == 0 else 2))

    def results(elements):
        block = shifted(data, elements)
        yield reduce(Fold.SUM, block, offsets)
        yield reduce(Fold.LOGSUMEXP, block, offsets)
        out = send(shifted(np.zeros_like(data), elements))
        gpu.spread(Rule.SOFTMAX, Terms(factor=send(block)), send(block), None, None, out)
        yield out.get()
        logits, gradient = (send(shifted(rows, elements)) for _ in range(2))
        loss = gpu.xp.empty(len(rows), dtype)
        gpu.cross_entropy(logits, logits, loss, gradient)
        yield from (loss.get(), gradient.get())

    for aligned, unaligned in zip(results(0), results(1), strict=True):
        assert_same_bits(aligned, unaligned)


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16])
def test_every_half_is_read_exactly_and_rounded_once(reduce, dtype):
    with np.errstate(invalid="ignore"):
        halves = np.arange(2**16, dtype=np.uint16).view(dtype)
        exact = halves.astype(np.float64)
    kept = ~(np.abs(exact) < np.finfo(np.float32).tiny)  # a GPU flushes the rest
    read = reduce(Fold.MAX, halves[kept].reshape(1, 1, -1), dtype="float64")
    np.testing.assert_array_equal(read.ravel(), exact[kept])

    lower = np.flatnonzero(np.isfinite(exact[:-1]) & np.isfinite(exact[1:]) & kept[:-1])
    middles = (exact[lower] + exact[lower + 1]) / 2
    data = np.concatenate([middles * (1 - 2.0**-40), middles, middles * (1 + 2.0**-40)])
    expected = np.concatenate([lower, lower + lower % 2, lower + 1])
    rounded = reduce(Fold.MAX, data.reshape(1, 1, -1), dtype=dtype)
    np.testing.assert_array_equal(rounded.ravel().view(np.uint16), expected)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("segments", [1, 7, 8, 1023, 1024, 70_000, 2**19, 2**20 + 5])
@pytest.mark.parametrize("count", [8192, 2 * 8192 + 33])
def test_sort_is_stable_over_tiles_and_passes(gpu, send, tune, rng, dtype, segments, count):
    tune("_sort", FEWEST_IDS_FOR_NARROW_DIGITS=10_000)
    ids = rng.integers(-1, segments, count).astype(dtype)
    offsets, members, fault = gpu.sort_members(send(ids), segments)
    kept = np.flatnonzero(ids >= 0)
    assert not fault
    np.testing.assert_array_equal(np.diff(offsets.get()), np.bincount(ids[kept], None, segments))
    expected = kept[np.argsort(ids[kept], kind="stable")]
    np.testing.assert_array_equal(members.get()[: len(kept)], expected)


@pytest.mark.parametrize("parts", [2, 1300])
@pytest.mark.parametrize("row_bytes", [1, 2, 3, 8, 16, 48])
@pytest.mark.parametrize("shift", [0, 1])
def test_partition_moves_rows_in_any_word(gpu, send, rng, parts, row_bytes, shift):
    data = shifted(rng.integers(0, 256, (8300, row_bytes), np.uint8), shift)
    ids = rng.integers(0, parts, len(data))
    result, offsets, fault = gpu.partition(send(data), send(ids), parts)
    assert not fault
    np.testing.assert_array_equal(np.diff(offsets), np.bincount(ids, None, parts))
    np.testing.assert_array_equal(result.get(), data[np.argsort(ids, kind="stable")])


@pytest.mark.reaches("scan_counts")
def test_sort_scans_the_counts_of_many_tiles(gpu, send, rng):
    ids = rng.integers(0, 5, 17 * 8192 + 1, np.int32)
    np.testing.assert_array_equal(gpu.sort_members(send(ids), 5)[1].get(), ids.argsort(stable=True))


def test_a_scan_of_counts_carries_between_its_batches(gpu, send, rng):
    counts = rng.integers(0, 8192, (2, 9000 + 1), np.int32)
    histogram = send(counts)
    gpu._sort.SCAN_COUNTS.specialise(4)(2 * gpu._sort.THREADS, histogram.data.ptr, 9000, 0)
    np.testing.assert_array_equal(histogram.get(), counts.cumsum(axis=1) - counts)


@pytest.mark.parametrize(
    ("segments", "width"), [(1, 1), (32, 1), (33, 3), (512, 1), (1024, 1), (2, 4)]
)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.reaches("fold_into_tables", "join_pieces")
def test_scatter_merges_many_tables(gpu, send, rng, segments, width, dtype):
    data = whole_numbers(rng, (1, (35 if segments == 1 else 3) * 1024 - 5, width), dtype)
    ids = rng.integers(-1, segments, data.shape[1])
    recipe = Recipe(Fold.SUM, Finish.TOTAL, np.zeros(1, dtype))
    out = gpu.xp.empty((1, segments, width), dtype)
    assert gpu.prefers_scatter(recipe, send(data), len(ids), segments)
    assert not gpu.scatter(recipe, send(data), send(ids), None, out)
    expected = np.zeros((segments + 1, width), dtype)
    np.add.at(expected, ids, data[0])
    np.testing.assert_array_equal(out.get()[0], expected[:-1])


@pytest.mark.parametrize(
    ("op", "dtype", "width", "segments", "options"),
    [
        ("sum", "float32", 1, 2**20 + 9, ""),
        ("mean", "float32", 3, 2049, "weights"),
        ("max", "float32", 1, 70_000, ""),
        ("sum", "int8", 2, 1025, "gathers"),
        ("sqrt_n", "float64", 2, 4096, "gathers weights"),
        ("argmax", "float32", 1, 3000, ""),
        ("var", "float64", 1, 3000, ""),
        ("logsumexp", "float32", 4, 3000, ""),
        ("prod", "complex128", 1, 3000, ""),
    ],
)
@pytest.mark.reaches("move_by_digit", "fold_into_tables", "join_pieces")
def test_narrow_rows_go_through_buckets(fs, tune, rng, op, dtype, width, segments, options):
    """One bucket is long enough to be cut. The CPU is the reference here."""
    tune("_scatter", FEWEST_BYTES_FOR_BUCKETS=0, FEWEST_BUCKET_TILE_SLOTS=256)
    count = 9000
    ids = np.where(rng.random(count) < 0.4, 1024, rng.integers(-1, segments, count))
    data = arrays.values(rng, (count, width), dtype, op=op)
    indices = rng.integers(0, count, count) if "gathers" in options else None
    weights = {"weights": rng.random(count)} if "weights" in options else {}
    result, expected = (
        getattr(each.Segments.from_ids(ids, segments, indices=indices), op)(data, **weights)
        for each in (fs, fastseg)
    )
    np.testing.assert_allclose(result, expected, 1e-5, 1e-5)
    if not options and op == "sum":
        with invalid("out of range"):
            fs.unsorted_segment_sum(data, ids, int(ids.max()))


@pytest.mark.parametrize("width", [1, 12])
def test_64_bit_indices_give_the_same_bits(fs, tune, width):
    inputs = every_call.Inputs(9000 // width, width)

    def results():
        ids, groups = inputs.sorted, fs.Segments.from_ids(inputs.shuffled, indices=inputs.indices)
        yield fs.segment_sum(inputs.data, ids)
        yield fs.dynamic_stitch([ids], [inputs.data])
        yield from fs.dynamic_partition(inputs.data, inputs.parts, 5)
        yield fs.sparse_softmax_cross_entropy_with_logits(inputs.classes, inputs.logits)
        yield groups.cumsum(inputs.data)
        yield fs.vjp(groups.mean, inputs.data, weights=inputs.weights, wrt="weights")[1](
            groups.sum(inputs.data)
        )
        yield fs.vjp(groups.sum, inputs.data, skipna=True)[1](groups.sum(inputs.data))

    narrow = list(results())
    tune("_launch", INDEX_BITS=0)
    for first, second in zip(narrow, results(), strict=True):
        assert_same_bits(first, second)


@pytest.mark.gpu_only
def test_more_than_2_to_the_31_rows(gpu):
    cupy, count = gpu.xp, 2**31 + 2**20
    data = cupy.ones(count, np.int8)
    data[-1] = 7
    ids = cupy.zeros(count, np.int32)
    ids[2**31 + 5 :] = 2
    lengths = [2**31 + 5, 0, 2**20 - 5]
    groups = fastseg.Segments.from_ids(ids)
    assert groups.sum(data).tolist() == [lengths[0], 0, lengths[2] + 6]
    assert groups.argmax(data).tolist() == [0, -1, count - 1]
    assert fastseg.unsorted_segment_max(data, ids, 3)[2] == 7
    assert fastseg.unsorted_segment_max(data, ids, 3000)[2] == 7
    assert groups.broadcast(cupy.arange(3, dtype=np.int8))[-1] == 2
    parts = fastseg.dynamic_partition(data, ids, 3)
    assert [len(part) for part in parts] == lengths
    assert parts[2][-1] == 7


@pytest.mark.parametrize(
    "shape", [(1, 5000, 1), (2, 1500, 3), (1, 4200, 17), (40, 5, 1), (1, 900, 8)]
)
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum_carries_between_tiles(gpu, send, rng, shape, reverse):
    data = whole_numbers(rng, shape)
    offsets = np.array([0, 1, 1, shape[1] // 100 + 1, shape[1] - 1])
    members = rng.permutation(shape[1])
    expected = np.full(shape, EMPTY, np.float32)
    out = send(expected)
    runs = Runs(send(offsets), send(members), send(members))
    gpu.scan(Scan.ADD, send(data), runs, out, reverse)
    for start, stop in itertools.pairwise(offsets):
        run = members[start:stop][:: -1 if reverse else 1]
        expected[:, run] = data[:, run].cumsum(axis=1)
    np.testing.assert_array_equal(out.get(), expected)


@pytest.mark.parametrize("shape", [(1, 2500, 1), (2, 300, 8), (1, 257, 5)])
def test_a_thread_spreads_two_batches(gpu, send, tune, rng, shape):
    tune("_spread", FEWEST_STRIPS_FOR_TWO_BATCHES=0)
    data, table = whole_numbers(rng, shape), whole_numbers(rng, (shape[0], 9, shape[2]))
    ids, out = rng.integers(-1, 9, shape[1]), gpu.xp.empty(shape, np.float32)
    gpu.spread(Rule.DEVIATION, Terms(send(table)), send(data), send(ids), None, out, dropped=EMPTY)
    expected = np.where(ids[:, None] < 0, EMPTY, data - table[:, ids])
    np.testing.assert_array_equal(out.get(), expected)


def test_softmax_is_accurate_down_to_the_least_normal_float(gpu, send):
    data = np.linspace(-86.9, 0.3, 20_000, dtype=np.float32).reshape(1, -1, 1)
    out = gpu.xp.empty(data.shape, np.float32)
    gpu.spread(Rule.SOFTMAX, Terms(send(data[:, -1:])), send(data), None, None, out)
    np.testing.assert_allclose(out.get(), np.exp(data.astype(float) - data.max()), rtol=1e-5)


@pytest.mark.parametrize("units", [[1.0, -1.0], [1, 1j, -1j]])
def test_other_factors_carry_between_tiles(gpu, send, rng, units):
    data, scale = rng.choice(units, (1, 2500, 2)), 3 * rng.choice(units, (1, 2, 2))
    offsets = np.array([0, 100, 2500])
    out = gpu.xp.empty(data.shape, data.dtype)
    gpu.other_factors(send(data), Runs(send(offsets)), send(scale), out)
    totals = scale * by_run(lambda run: run.prod(axis=1), data, offsets).conj()
    np.testing.assert_array_equal(out.get(), totals.repeat(np.diff(offsets), 1) / data.conj())


@pytest.mark.parametrize("classes", [2048, 2049, 16_384, 20_011])
def test_cross_entropy_joins_the_pieces_of_a_row(gpu, send, rng, classes):
    logits = rng.standard_normal((4, classes)).astype(np.float32)
    labels = rng.random((4, classes)).astype(np.float32)
    logits[0, :-9], labels[0, :-9] = -np.inf, 0
    logits[1] += np.linspace(0, 30, classes)
    logits[2, -1] = np.nan
    logits[3] = -np.inf
    loss, gradient = gpu.xp.empty(4, np.float32), gpu.xp.empty(logits.shape, np.float32)
    gpu.cross_entropy(send(logits), send(labels), loss, gradient, Derivative.BACKPROP)
    assert np.isnan(loss.get()[2:]).all() and np.isnan(gradient.get()[2:]).all()
    wide = logits[:2].astype(np.float64)
    surprise = np.log(np.exp(wide).sum(axis=1, keepdims=True)) - wide
    expected = (labels[:2] * np.where(labels[:2], surprise, 0)).sum(axis=1)
    np.testing.assert_allclose(loss.get()[:2], expected, rtol=1e-6)
    np.testing.assert_allclose(gradient.get()[:2], np.exp(-surprise) - labels[:2], 1e-5, 1e-7)


@pytest.mark.parametrize("classes", [9_000, 20_011, 40_000])
@pytest.mark.parametrize("dtype", [BFLOAT16, "float32", "float64"])
def test_long_rows_get_large_thread_blocks(check, tune, rng, classes, dtype):
    tune("_cross_entropy", FEWEST_WHOLE_ROWS=0)
    logits, labels = (rng.random((2, classes)).astype(dtype) for _ in "12")
    check("softmax_cross_entropy_with_backprop", labels=labels, logits=logits)
    labels = np.array([0, classes - 1])
    for smoothing in (0, 0.1):
        name = "sparse_softmax_cross_entropy_with_backprop"
        check(name, labels=labels, logits=logits, label_smoothing=smoothing)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("width", [0, 1, 12])
def test_garbage_ids_are_reported_and_stay_in_bounds(gpu, send, rng, dtype, width):
    count, limit = 4500, 40
    host_ids = garbage(rng, count, dtype, limit)
    ids, is_good = send(host_ids), (host_ids >= 0) & (host_ids < limit)
    table = whole_numbers(rng, (1, limit, width))
    members, segments = (gpu.xp.zeros((1, rows, width), np.float32) for rows in (count, limit))
    recipe = Recipe(Fold.SUM, Finish.TOTAL, np.zeros(1, np.float32))

    assert gpu.check_range(ids, limit)
    assert gpu.id_range([ids[:0], ids]) == (host_ids.min(), host_ids.max())
    assert gpu.partition(members[0], ids, limit)[2]
    offsets, fault = gpu.find_runs(ids, limit)
    assert fault
    gpu.reduce(recipe, members, Runs(offsets), segments)
    offsets, order, fault = gpu.sort_members(ids, limit)
    assert fault
    assert gpu.reduce(recipe, send(table), Runs(offsets, order, ids), segments)
    gpu.scan(Scan.ADD, send(table), Runs(offsets, order, ids), members)
    if gpu.prefers_scatter(recipe, members, count, limit):
        assert gpu.scatter(recipe, members, ids, None, segments)
        assert gpu.scatter(recipe, send(table), send(np.zeros(count, dtype)), ids, segments)

    picked = np.where(is_good[:, None], table[0, np.where(is_good, host_ids, 0)], 0)
    gpu.take(send(table), ids, members)
    np.testing.assert_array_equal(members.get()[0], picked)
    terms = Terms(scale=send(table))
    gpu.spread(Rule.DEVIATION, terms, send(table), ids, ids, members)
    np.testing.assert_array_equal(members.get()[0], picked**2)
    dots = gpu.xp.empty((1, count, 1), np.float32)
    gpu.dot(terms, send(table), ids, ids, dots)
    np.testing.assert_array_equal(dots.get().ravel(), (picked**2).sum(axis=1))
    np.testing.assert_array_equal(gpu.stitch([ids], [send(picked)], limit).get(), table[0])


def test_a_grid_beyond_cudas_limit_is_refused(gpu):
    """Only a broadcast array can be so large."""
    ids = gpu.xp.broadcast_to(gpu.xp.zeros(1, np.int32), (2**42 + 1,))
    with invalid("too large for a GPU"):
        gpu.check_range(ids, 1)
