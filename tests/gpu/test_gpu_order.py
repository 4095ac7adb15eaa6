"""The GPU's primitives for order, scans and positions give exactly what the CPU's do."""

import itertools

import numpy as np
import pytest

from fastseg._backend import cpu
from fastseg._backend.primitives import Method, Question, Runs, Scan, Statistic
from tests.reference.accuracy import BFLOAT16, kind

pytestmark = pytest.mark.device_only

UNTOUCHED = 77
FLOATS = ["float16", BFLOAT16, "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
OF_RANK = [Method.LOWER, Method.HIGHER, Method.MIDPOINT, Method.DENSE, Method.ORDINAL]
OF_QUANTILE = [Method.LINEAR, Method.LOWER, Method.HIGHER, Method.MIDPOINT, Method.NEAREST]
QUANTILE = Question(Statistic.QUANTILE, q=(0.5, 0, 1, 0.3, 0.875))
ONE_OF_EACH = [
    Question(Statistic.SORT, descending=True),
    Question(Statistic.TOP),
    Question(Statistic.RANK, method=Method.MIDPOINT),
    Question(Statistic.RANK, method=Method.DENSE),
    Question(Statistic.DISTINCT),
    Question(Statistic.MODE, skipna=True),
    QUANTILE._replace(skipna=True),
]


@pytest.fixture
def agree(gpu, send):
    """Call a primitive on both backends, and compare what it writes to `out`."""

    def on_device(value):
        if isinstance(value, Runs):
            return Runs(*map(send, value))
        return send(value) if isinstance(value, np.ndarray) else value

    def compare(name, *arguments, shape, dtype, **options):
        expected = np.full(shape, UNTOUCHED, dtype)
        out = send(expected.copy())
        getattr(cpu, name)(*arguments, expected, **options)
        getattr(gpu, name)(*map(on_device, arguments), out, **options)
        wide = np.float64 if expected.dtype == BFLOAT16 else dtype
        message = f"{arguments[0]!r} {options}"
        np.testing.assert_array_equal(out.get().astype(wide), expected.astype(wide), message)

    return compare


@pytest.fixture
def ask(agree):
    def compare(question, data, runs, k=3):
        statistic, (outer, _, inner) = question.statistic, data.shape
        rows, dtype = len(runs.offsets) - 1, np.int64
        if statistic is Statistic.SORT:
            rows = runs.offsets[-1]
        elif statistic is Statistic.TOP:
            rows *= k
        elif statistic is Statistic.RANK:
            rows, dtype = data.shape[1], np.float64
        elif statistic is Statistic.QUANTILE:
            interpolates = question.method in (Method.LINEAR, Method.MIDPOINT)
            dtype = np.float64 if interpolates and kind(data.dtype) != "f" else data.dtype
            question = question._replace(empty=np.array([5], dtype))
            outer *= len(question.q)
        agree("order", question, data, runs, shape=(outer, rows, inner), dtype=dtype)

    return compare


def awkward(rng, shape, dtype):
    """Values that differ in any of their bits, among ties of the extreme and the special ones."""
    if kind(dtype) == "f":
        spread = rng.standard_normal(shape) * 10.0 ** rng.integers(-2, 4, shape)
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0])
    else:
        info = np.iinfo(dtype)
        spread = rng.integers(info.min, info.max, shape, dtype)
        special = np.array([info.min, info.max, 0, 1], dtype)
    return np.where(rng.random(shape) < 0.4, rng.choice(special, shape), spread).astype(dtype)


def shuffled_runs(rng, lengths, dropped=0):
    """Runs of these lengths, which gather their rows, and as many rows as they have slots."""
    ids = rng.permutation(np.repeat(np.arange(len(lengths) + 1), [*lengths, dropped]))
    members = ids.argsort(stable=True).astype(np.int32)
    return Runs(np.cumsum([0, *lengths]), members, rng.permutation(len(ids))), len(ids)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("longest", [9, 200])
def test_every_dtype_is_ordered(ask, rng, dtype, longest):
    runs, rows = shuffled_runs(rng, [0, 1, longest, 2, 0, 5, 4], dropped=3)
    data = awkward(rng, (1, rows, 2), dtype)
    for question in [*ONE_OF_EACH, QUANTILE._replace(method=Method.NEAREST, skipna=True)]:
        ask(question, data, runs)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("skipna", [False, True])
def test_every_question_is_answered(ask, rng, dtype, descending, skipna):
    runs, rows = shuffled_runs(rng, [*rng.integers(0, 5, 40), 30], dropped=2)
    data = awkward(rng, (2, rows, 3), dtype)[:, ::-1]
    ask(Question(Statistic.SORT, descending=descending), data, runs)
    ask(Question(Statistic.TOP, skipna, descending), data, runs, k=7)
    ask(Question(Statistic.DISTINCT, skipna), data, runs)
    ask(Question(Statistic.MODE, skipna), data, runs)
    for method in OF_RANK:
        ask(Question(Statistic.RANK, False, descending, method), data, runs)
    for method in OF_QUANTILE:
        ask(QUANTILE._replace(method=method, skipna=skipna), data, runs)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize(
    "lengths", [[128] * 7, [127, 128, 128, 128, 1, 128], [383, 128, 129, 2], [128], [129]], ids=str
)
def test_short_lists_cross_the_edges_of_tiles(ask, rng, dtype, lengths):
    """A list of up to 128 is short, and a tile has 384 records."""
    data = awkward(rng, (1, sum(lengths), 1), dtype)
    ask(Question(Statistic.SORT), data, Runs(np.cumsum([0, *lengths])))


@pytest.mark.parametrize("question", ONE_OF_EACH, ids=lambda question: question.statistic.name)
@pytest.mark.reaches("count_digits", "move_by_digit")
def test_a_long_list_spans_tiles_of_the_sort(ask, rng, question):
    runs, rows = shuffled_runs(rng, [3, 0, 4500, 40], dropped=60)
    ask(question, awkward(rng, (1, rows, 1), "float16"), runs)


@pytest.mark.parametrize(
    ("dtype", "lengths", "width"),
    [("uint8", [17 * 8192], 1), ("float64", [300, *[1] * 400], 7)],
    ids=["many tiles", "many lists"],
)
def test_large_sorts(ask, rng, dtype, lengths, width):
    runs, rows = shuffled_runs(rng, lengths, dropped=9)
    ask(Question(Statistic.SORT), awkward(rng, (1, rows, width), dtype), runs)


def test_short_lists_leave_out_the_radix_sort(gpu, send, rng):
    """Records that are out of order stay so."""
    words = rng.integers(0, 256, (1, 5000), np.uint32)
    spare = send(words.copy())
    sort, records = gpu._word_sort.plan_word_sort(5000, [8], 4, False), gpu._word_sort.Records
    for is_needed, expected in [(0, words), (1, np.sort(words))]:
        flag = send(np.array([is_needed], np.uint32))
        sort.run(records(send(words), None), records(spare, None), flag)
        np.testing.assert_array_equal(spare.get(), expected)


@pytest.mark.parametrize(("lengths", "dropped"), [([], 0), ([], 4), ([0, 0], 0), ([0, 0], 200)])
def test_runs_without_members(ask, rng, lengths, dropped):
    runs, rows = shuffled_runs(rng, lengths, dropped)
    for question, width in itertools.product(ONE_OF_EACH, [0, 2]):
        ask(question, awkward(rng, (1, rows, width), "float32"), runs)


def test_more_quantiles_than_one_launch_takes(ask, rng):
    runs, rows = shuffled_runs(rng, [50, 0, 7])
    ask(QUANTILE._replace(q=tuple(rng.random(70))), rng.standard_normal((2, rows, 3)), runs)


def test_subnormals_keep_their_order(ask, rng):
    data = rng.integers(0, 50, (1, 300, 1), np.int32).view(np.float32)
    for question in (Question(Statistic.SORT), QUANTILE._replace(method=Method.LOWER)):
        ask(question, data, Runs(np.array([0, 20, 300])))


def test_order_with_64_bit_indices(ask, tune, rng):
    tune("_launch", INDEX_BITS=0)
    runs, rows = shuffled_runs(rng, [3, 0, 150], dropped=2)
    for question in ONE_OF_EACH:
        ask(question, awkward(rng, (2, rows, 2), "float16"), runs)


@pytest.mark.parametrize("step", Scan)
@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint16", "int64", "uint64"])
def test_every_step_carries_between_tiles(agree, rng, step, dtype):
    """Floats that are added or multiplied are units, so that any order is exact."""
    runs, rows = shuffled_runs(rng, [2, 0, 1400, 700, 1], dropped=5)
    shape, is_float = (1, rows, 2), kind(dtype) == "f"
    is_arithmetic = step in (Scan.ADD, Scan.MULTIPLY)
    data = awkward(rng, shape, dtype)
    if is_float:
        data = rng.choice([-1.0, 1.0], shape) if is_arithmetic else rng.standard_normal(shape)
        data = np.where(rng.random(shape) < [0.001, 0.998], np.nan, data).astype(dtype)
    elif is_arithmetic:
        data, dtype = data | 1, f"{kind(dtype)}8"
    for reverse, skipna in [(False, is_float), (True, False)]:
        agree("scan", step, data, runs, shape=shape, dtype=dtype, reverse=reverse, skipna=skipna)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_product_leaves_a_skipped_nan_as_it_is(agree, rng, dtype):
    runs, rows = shuffled_runs(rng, [5, 2500])
    data = rng.choice([1j, -1, complex(2, np.nan)], (1, rows, 1)).astype(dtype)
    agree("scan", Scan.MULTIPLY, data, runs, shape=data.shape, dtype=dtype, skipna=True)


@pytest.mark.parametrize("dtype", [None, *FLOATS])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("members", [0, 700])
def test_ends_pass_over_nans(agree, rng, dtype, last, members):
    ids, rows = rng.integers(-1, 150, members), rng.integers(0, 90, members, np.int32)
    data = None if dtype is None else awkward(rng, (3, 90, 2), dtype).T
    shape = (1, 160, 1) if dtype is None else (2, 160, 3)
    agree("find_ends", data, ids, rows, shape=shape, dtype=np.int64, last=last)


@pytest.mark.parametrize("lengths", [[], [0, 0], [1, 0, 400, 3, 2]], ids=str)
def test_members_are_shifted_within_their_runs(gpu, send, rng, lengths):
    runs, members = shuffled_runs(rng, lengths, dropped=4)
    for each, periods in itertools.product([runs, Runs(runs.offsets)], [0, 1, -2, members]):
        sources = gpu.shift_members(Runs(*map(send, each)), periods, members)
        np.testing.assert_array_equal(sources.get(), cpu.shift_members(each, periods, members))


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "c16", "V3", "V12", "V16", "V41"])
@pytest.mark.parametrize("shape", [(1, 9, 1), (1, 9, 8), (2, 9, 3), (2, 0, 3)])
@pytest.mark.parametrize("has_id_per_element", [False, True])
def test_take_fills_with_any_bytes(gpu, send, rng, dtype, shape, has_id_per_element):
    def random(*shape):
        stored = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
        return stored.view(dtype)[..., 0]

    table, fill = random(*shape), random(1)
    outer, rows, inner = shape
    ids = rng.integers(-2, rows + 2, (outer, 300, inner) if has_id_per_element else 300)
    out = gpu.xp.empty((outer, 300, inner), dtype)
    gpu.take(send(table), send(ids), out, fill)
    padded = np.concatenate([table, np.broadcast_to(fill, (outer, 1, inner))], axis=1)
    places = np.where((ids < 0) | (ids >= rows), rows, ids)
    expected = np.take_along_axis(padded, places if ids.ndim > 1 else places[None, :, None], 1)
    assert out.get().tobytes() == expected.tobytes()
