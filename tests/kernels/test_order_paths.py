"""Each way of selecting, sorting and scanning, at several thread counts, against the reference."""

import itertools

import numpy as np
import pytest

import fastseg
from tests.support import arrays, operations
from tests.support.checks import assert_same_bits
from tests.support.random_calls import METHODS_OF

pytestmark = pytest.mark.cpu_only

LONG = 131_101  # enough for all threads to share one run
SCANS = ["cumsum", "cumprod", "cummin", "cummax", "ffill", "bfill"]


@pytest.fixture
def assert_right(set_threads):
    """Takes a checker of a `Segments`, and then that checker's arguments."""

    def check(groups, op, data, **options):
        set_threads(1)
        alone = groups(op, data, **options)
        for threads in (2, 5):
            set_threads(threads)
            assert_same_bits(getattr(groups.target, op)(data, **options), alone)

    return check


@pytest.fixture
def long_run(check):
    """One long run between short ones. Its data has `LONG + 5` rows."""
    return check.segments("from_lengths", [3, 0, LONG, 2])


def column(rng, dtype, flavor="plain", op=None, rows=LONG + 5):
    """A dtype of times gets NaT for its `holes`."""
    if np.dtype(dtype).kind not in "mM":
        return arrays.values(rng, rows, dtype, flavor, op)
    ticks = rng.integers(-(2**40), 2**40, rows)
    return np.where((rng.random(rows) < 0.1) & (flavor == "holes"), -(2**63), ticks).view(dtype)


def skipping(op):
    return {"skipna": True} if operations.takes(op, "skipna") else {}


ARRANGEMENTS = {
    "sorted": np.sort,
    "reversed": lambda values: np.sort(values)[::-1],
    "equal": np.ones_like,
    "organ pipe": lambda values: np.append(np.sort(values[::2]), np.sort(values[1::2])[::-1]),
    "two values": np.sign,
    "powers of two": lambda values: 2.0 ** np.round(60 * values),
}


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_any_arrangement_of_a_short_run(check, rng, arrange):
    lengths = [*range(20), 33, 511, 512, 513, 5_000]
    groups = check.segments("from_lengths", lengths)
    data = np.concatenate([arrange(rng.normal(size=length)) for length in lengths])
    for op in ("median", "topk", "nunique", "mode", "rank", "argsort"):
        groups(op, data)
    groups("quantile", data, np.linspace(0, 1, 23))


@pytest.mark.parametrize("values", ["few", "many", "colliding"])
def test_distinct_values_in_one_set_in_parts_or_by_a_sort(check, assert_right, rng, values):
    lengths = [17, 31, 32, 33, 2_047, 2_048, 8_191, 40_000]
    floats = column(rng, "float64", "special", rows=sum(lengths))
    choices = {"few": floats[:50], "many": floats, "colliding": arrays.colliding_words(30_000)}
    groups, data = check.segments("from_lengths", lengths), rng.choice(choices[values], len(floats))
    assert_right(groups, "nunique", data, skipna=values == "many")


@pytest.mark.reaches("brackets")
@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_the_median_of_any_arrangement_needs_no_sort(assert_right, long_run, paths, rng, arrange):
    assert_right(long_run, "median", arrange(column(rng, "float64")))
    assert "sample sort" not in paths


@pytest.mark.reaches("brackets")
@pytest.mark.parametrize(
    ("dtype", "flavor", "method", "skipna"),
    [
        ("float32", "special", "linear", True),
        ("float32", "holes", "linear", False),
        ("float16", "plain", "midpoint", False),
        ("int8", "plain", "nearest", False),
        ("uint64", "plain", "higher", False),
        ("bool", "plain", "lower", False),
        ("M8[ns]", "holes", "linear", True),
    ],
)
def test_a_few_quantiles(assert_right, long_run, rng, dtype, flavor, method, skipna):
    options = {"q": [0.9, 0, 0.5, 0.501, 1, 1e-4], "method": method, "skipna": skipna}
    assert_right(long_run, "quantile", column(rng, dtype, flavor), **options)


def sampled_place(draw):
    """As `choose_brackets` finds it."""
    product = (draw ^ 0x9E3779B97F4A7C15) * 0xC2B2AE3D27D4EB4F
    return (product ^ product >> 64) % 2**64 * LONG >> 64


@pytest.mark.reaches("missed bracket", "sample sort")
@pytest.mark.parametrize("outlier", [-9, 9])
def test_a_sample_that_misleads(assert_right, long_run, rng, outlier):
    data = column(rng, "float64")
    data[[3 + sampled_place(draw) for draw in range(1_000)]] += 2 * outlier
    assert_right(long_run, "median", data)


@pytest.mark.reaches("sample sort")
def test_many_quantiles(assert_right, long_run, rng):
    data = column(rng, "float32", "special")
    assert_right(long_run, "quantile", data, q=rng.random(40), skipna=True)


@pytest.mark.reaches("top by pieces")
@pytest.mark.parametrize(
    ("dtype", "flavor", "options"),
    [
        ("float64", "plain", {"k": 1}),
        ("float32", "ties", {"k": 700, "largest": False}),
        ("float32", "holes", {"k": 9}),
        ("m8[s]", "holes", {"k": 9, "skipna": True}),
    ],
)
def test_a_few_of_the_best(assert_right, long_run, rng, dtype, flavor, options):
    assert_right(long_run, "topk", column(rng, dtype, flavor), **options)


@pytest.mark.reaches("top by pieces")
def test_fewer_numbers_than_k_at_the_end_of_a_long_run(assert_right, long_run):
    data = np.append(np.full(LONG, np.nan), np.arange(5))
    assert_right(long_run, "topk", data, k=5, skipna=True)


@pytest.mark.reaches("sample sort")
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("topk", {"k": LONG // 4}),
        ("nunique", {}),
        ("mode", {"skipna": True}),
        ("argsort", {"descending": True}),
        *[("rank", {"method": method}) for method in METHODS_OF["rank"]],
    ],
    ids=str,
)
def test_ties_of_every_length_in_a_sorted_run(assert_right, long_run, rng, op, options):
    data = column(rng, "float32", "special")
    data[::2] = data[::2].round()
    assert_right(long_run, op, data, **options)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        pytest.param("median", {}, marks=pytest.mark.reaches("brackets")),
        pytest.param("topk", {"k": 2}, marks=pytest.mark.reaches("top by pieces")),
        pytest.param("rank", {}, marks=pytest.mark.reaches("sample sort")),
    ],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_two_columns_of_a_long_gathered_run(check, assert_right, rng, op, options, axis):
    ids = arrays.ids(rng, LONG * 9 // 8, 4, "giant", dropped=0.02)
    groups = check.segments("from_ids", ids, 5, indices=arrays.ids(rng, len(ids), 9_000))
    data = np.moveaxis(arrays.values(rng, (9_000, 2), "int32"), 0, axis)
    assert_right(groups, op, data, axis=axis, **options)


def scanned_columns(rng, op, rows):
    """Data and keywords. Some NaN comes late, where a piece's carry must pass it on."""
    late = column(rng, "float64", op=op, rows=rows)
    late[rows * 3 // 5 : rows * 4 // 5] = np.nan
    yield late, {}
    yield column(rng, "float32", "holes", op, rows), skipping(op)
    yield column(rng, "uint64", op=op, rows=rows), {}
    if "m" in operations.TRAITS[op].kinds:
        yield column(rng, "m8[ns]", "holes", rows=rows), skipping(op)


@pytest.mark.reaches("scan by ids")
@pytest.mark.parametrize("op", SCANS)
@pytest.mark.parametrize("width", [1, 3, 8])
def test_scans_in_the_members_own_order(check, assert_right, rng, op, width):
    groups = check.segments("from_ids", arrays.ids(rng, 1_001, 90, "zipf", dropped=0.1))
    for data, options in scanned_columns(rng, op, 1_001 * width):
        assert_right(groups, op, data.reshape(-1, width), **options)


@pytest.mark.reaches("scan by ranges of ids")
@pytest.mark.parametrize("op", SCANS)
def test_scans_with_a_table_per_range(check, assert_right, rng, op):
    ids = arrays.ids(rng, LONG, 20, "zipf", dropped=0.1)
    ids[[5, -5]] = 20  # a segment that the middle ranges lack
    groups = check.segments("from_ids", ids)
    for data, options in scanned_columns(rng, op, LONG):
        assert_right(groups, op, data, **options)


@pytest.mark.reaches("scan by ranges of ids")
@pytest.mark.parametrize("op", SCANS)
def test_scans_of_wide_rows_in_few_segments(check, assert_right, rng, op):
    groups = check.segments("from_ids", arrays.ids(rng, 1_400, 3, "zipf", dropped=0.1))
    data = column(rng, "float32", "holes", op, 1_400 * 779).reshape(-1, 779)
    assert_right(groups, op, data, **skipping(op))


@pytest.mark.reaches("ends by ranges of segments")
@pytest.mark.parametrize("op", ["first", "last"])
def test_ends_of_many_segments(set_threads, rng, op):
    set_threads(3)
    ids, data = rng.integers(-9, 300_000, 500_000), column(rng, "float32", "holes", rows=500_000)
    members = np.flatnonzero((ids >= 0) & ~np.isnan(data))[:: 1 if op == "first" else -1]
    segments, firsts = np.unique(ids[members], return_index=True)
    expected = np.full(300_000, np.nan, "float32")
    expected[segments] = data[members[firsts]]
    groups = fastseg.Segments.from_ids(ids, 300_000)
    np.testing.assert_array_equal(getattr(groups, op)(data, skipna=True), expected)


@pytest.mark.reaches("cut segments")
@pytest.mark.parametrize("op", SCANS)
def test_scans_of_a_run_in_pieces(assert_right, long_run, rng, op):
    for data, options in scanned_columns(rng, op, LONG + 5):
        assert_right(long_run, op, data, **options)
    if "c" in operations.TRAITS[op].kinds:
        assert_right(long_run, op, column(rng, "complex64", "holes", op), **skipping(op))


@pytest.mark.reaches("threads")
@pytest.mark.parametrize("periods", [1, -3, 40_000])
def test_shifts_across_tasks(check, assert_right, rng, periods):
    groups = check.segments("from_ids", arrays.ids(rng, LONG, 900, "giant", dropped=0.1))
    assert_right(groups, "shift", column(rng, "int16", rows=LONG), periods=periods)


@pytest.mark.reaches("threads")
@pytest.mark.parametrize("op", ["first", "last"])
def test_the_ends_of_many_columns(check, assert_right, rng, op):
    groups = check.segments("from_ids", arrays.ids(rng, 2_000, 130, "zipf", dropped=0.1))
    assert_right(groups, op, arrays.values(rng, (2_000, 600), "float32", "holes"), skipna=True)


@pytest.mark.parametrize("op", SCANS)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_scans_of_rows_that_end_in_each_size_of_vector(check, rng, op, dtype):
    ids = arrays.ids(rng, 200, 7)
    for width in range(1, 18):
        data = arrays.values(rng, (len(ids), width), dtype, "holes")
        for order in (ids, np.sort(ids)):
            check.by("ids", op, data, order, 7)
            if op.startswith("cum"):
                check.by("ids", op, data, order, 7, skipna=True)


@pytest.mark.parametrize("op", [op for op in SCANS if op != "cumprod"])
def test_scans_of_rows_treat_nat_as_nan(fs, rng, op):
    groups = fs.Segments.from_ids(arrays.ids(rng, 200, 7), 7)
    seconds = np.round(100 * arrays.values(rng, (200, 15), "float64", "holes"))
    for options in [{}, {"skipna": True}] if op.startswith("cum") else [{}]:
        times = getattr(groups, op)(seconds.astype("m8[s]"), **options)
        expected = getattr(groups, op)(seconds, **options)
        np.testing.assert_array_equal(times / np.timedelta64(1, "s"), expected)


@pytest.mark.parametrize(("dtype", "step"), [("float16", 1), ("bfloat16", 8)])
@pytest.mark.parametrize("width", [1, 19])
def test_totals_beside_a_tie_are_rounded_to_halves_once(fs, dtype, step, width):
    """By way of the nearest float32, each total would become the tie itself."""
    groups = fs.Segments.from_lengths([3])
    for sign, tiny in itertools.product([1, -1], [2**-24, -(2**-24)]):
        for start in (1024, 1024 + step):
            data = sign * np.repeat([[start], [step / 2], [tiny]], width, 1)
            total = groups.cumsum(data.astype(dtype))[-1]
            assert (total == sign * (start + step * (tiny > 0))).all()
            if width > 1:
                # This far apart, a sum's terms meet only in its float64 totals.
                spread = np.zeros((900, width), dtype)
                spread[[0, 400, 899]] = data
                assert (fs.Segments.from_lengths([900]).sum(spread) == total).all()
