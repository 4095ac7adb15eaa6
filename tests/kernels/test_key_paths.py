"""Each way of numbering keys, at several thread counts, against Python's own sort."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import fastseg
from tests.support import arrays

pytestmark = pytest.mark.cpu_only

ROWS = 70_001  # enough for several tasks
INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
ARROW_TEXTS = ["string", "large_string", "string_view", "binary", "large_binary", "binary_view"]


def plain_ids(rows):
    """Each row's place among the distinct ones, or -1 for None."""
    places = {row: place for place, row in enumerate(sorted(set(rows) - {None}))}
    return np.array([places.get(row, -1) for row in rows])


def comparable(array):
    """Python values in the same order, with None for NaN and NaT."""
    values = array.astype(np.int64 if array.dtype.kind in "mM" else array.dtype).tolist()
    return [None if missing else each for each, missing in zip(values, array != array, strict=True)]


@pytest.fixture
def assert_numbered(set_threads):
    """Takes NumPy vectors, and perhaps the ids and the columns that stand for them."""

    def check(*vectors, ids=None, columns=None):
        if ids is None:
            rows = zip(*map(comparable, vectors), strict=True)
            ids = plain_ids([None if None in row else row for row in rows])
        kept = ids >= 0
        for threads in (1, 2, 5):
            set_threads(threads)
            groups = fastseg.Segments.from_keys(*(columns or vectors))
            np.testing.assert_array_equal(groups.ids, ids)
            assert groups.num_segments == ids.max() + 1
            for key, vector in zip(groups.keys, vectors, strict=True):
                assert columns or key.dtype == vector.dtype
                assert (key[ids[kept]] == vector[kept]).all()

    return check


def any_bits(rng, count, dtype):
    """Values from the whole range, and its ends. Floats have NaNs, and times have NaT."""
    dtype = np.dtype(dtype)
    bits = np.dtype(f"u{dtype.itemsize}")
    top = np.iinfo(bits).max
    values = rng.integers(0, top, count, bits, endpoint=True)
    values[:6] = 0, 1, top // 2, top // 2 + 1, top // 2 + 2, top
    values = values.view(dtype)
    if dtype.kind in "fV":
        values[6:8] = np.inf, -np.inf
    return values


@pytest.mark.reaches("sorted keys")
@pytest.mark.parametrize("dtype", [*INTEGERS, "f8", "M8[ns]"])
def test_sorted(assert_numbered, rng, dtype):
    values = any_bits(rng, 300, dtype)
    assert_numbered(np.sort(rng.choice(values[values == values], ROWS)))


@pytest.mark.parametrize("place", [1, ROWS // 4, ROWS // 4 + 1, ROWS - 1])
@pytest.mark.parametrize("flaw", [-1.0, np.nan])
def test_sorted_but_for_one_row(assert_numbered, paths, place, flaw):
    values = np.arange(ROWS) // 100.0
    values[place] = flaw
    assert_numbered(values)
    assert "sorted keys" not in paths


@pytest.mark.reaches("direct keys")
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("step", [1, -3])
def test_close_integers_at_either_limit(assert_numbered, rng, dtype, step):
    limits = np.iinfo(dtype)
    first = limits.min if step > 0 else limits.max
    values = np.array([first + step * number for number in range(80)], dtype)
    assert_numbered(rng.choice(values, ROWS * abs(step))[::step])


@pytest.mark.reaches("direct keys")
@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, "M8[D]", "m8[ns]", "?"])
def test_other_keys_of_a_small_span(assert_numbered, rng, dtype):
    is_half = np.dtype(dtype).itemsize == 2
    values = any_bits(rng, 3000, dtype) if is_half else np.arange(-900, 900).astype(dtype)
    if values.dtype.kind in "mM":
        values[5] = "NaT"
    with np.errstate(invalid="ignore"):
        assert_numbered(rng.choice(values, ROWS))


WIDE = ["i4", "u4", "i8", "u8", "f4", "f8", "M8[ns]", "m8[s]"]


@pytest.mark.reaches("hashed keys")
@pytest.mark.parametrize("dtype", WIDE)
def test_few_keys_of_a_wide_span(assert_numbered, rng, dtype):
    assert_numbered(rng.choice(any_bits(rng, 500, dtype), ROWS))


@pytest.mark.reaches("keys not worth hashing", "sample sort")
@pytest.mark.parametrize("dtype", WIDE)
def test_many_keys_of_a_wide_span(assert_numbered, rng, dtype):
    values = any_bits(rng, ROWS, dtype)
    values[rng.integers(8, ROWS, ROWS // 2)] = values[9]
    assert_numbered(rng.permutation(values))


def texts(rng, count):
    """Strings of lengths around each width that a kernel reads, many of them others' prefixes."""
    letters = ["a", "b", "é", "Ā", "\U0001f600", "\0"]
    stems = ["", "abcde", "abcdefghij", "abcdefghijklmn", "x" * 29, "x" * 70]
    tails = rng.integers(0, len(letters), (count, 9)).tolist()
    shapes = rng.integers(0, [len(stems), 10], (count, 2)).tolist()
    return [
        stems[stem] + "".join(letters[each] for each in tail[:length])
        for tail, (stem, length) in zip(tails, shapes, strict=True)
    ]


COUNTS = [
    pytest.param(300, id="few", marks=pytest.mark.reaches("hashed keys")),
    pytest.param(
        ROWS // 2, id="many", marks=pytest.mark.reaches("keys not worth hashing", "sample sort")
    ),
]


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("kind", ARROW_TEXTS)
def test_arrow_strings(assert_numbered, rng, kind, count):
    prefix = "https://example.org/" if kind.startswith("large") else ""
    words = [prefix + word for word in texts(rng, count)]
    if "binary" in kind:
        words = [word.encode("utf-8").replace(b"b", b"\xff") for word in words]
    words = np.array(words + [None] * (count // 20), object)
    picked = rng.integers(0, len(words), ROWS + 3)
    array = pa.array(words[picked], getattr(pa, kind)())
    column = pa.chunked_array([array[3:4], array[4:4], array[4:30_000], array[30_000:]])
    vector = words[picked[3:]]
    assert_numbered(vector, ids=plain_ids(vector), columns=[column])


@pytest.mark.reaches("hashed keys")
@pytest.mark.parametrize("longest", [7, 8, 12, 13])
@pytest.mark.parametrize("kind", ["binary", "binary_view"])
def test_strings_that_differ_in_one_byte_or_in_length(assert_numbered, rng, kind, longest):
    words = [
        b"\0" * place + last * (place < length) + b"\0" * (length - place - 1)
        for length in range(longest + 1)
        for place in range(length + 1)
        for last in (b"\1", b"\xff")
    ]
    vector = rng.choice(np.array(words, object), ROWS)
    column = pa.array(vector, getattr(pa, kind)())
    assert_numbered(vector, ids=plain_ids(vector), columns=[column])


@pytest.mark.reaches("hashed keys")
def test_rare_strings_among_a_few_familiar_ones(assert_numbered, rng):
    vector = rng.choice(np.array(["", "a", "ab", "twelve bytes"], object), ROWS)
    vector[rng.integers(0, ROWS, 40)] = rng.choice(["b", "twelve bytes!", "twelve bytes?"], 40)
    array = pa.array(vector, pa.string_view())
    column = pa.chunked_array([array[:9000], array[9000:]])
    assert_numbered(vector, ids=plain_ids(vector), columns=[column])


@pytest.mark.reaches("keys not worth hashing")
def test_strings_that_have_one_hash(assert_numbered, rng):
    """Their first eight bytes make a factor of the hash zero."""
    start = (0x9E3779B97F4A7C15 ^ (16 << 8 | 0xFF)).to_bytes(8, "little")
    assert_numbered(rng.choice(np.array([start + b"%8d" % n for n in range(9)], "S16"), ROWS))


@pytest.mark.reaches("keys not worth hashing")
def test_short_strings_that_have_one_word(assert_numbered, rng):
    """Their last eight bytes cancel what their first four add to the word."""
    tags = np.arange(9, dtype=np.uint64) << 8 | 12
    parts = np.rec.fromarrays([tags >> 8, -tags * np.uint64(0x9E3779B97F4A7C15)], dtype="u4,u8")
    assert_numbered(rng.choice(np.asarray(parts).view("S12"), ROWS))


@pytest.mark.reaches("keys not worth hashing")
def test_integers_that_want_one_slot(assert_numbered, rng):
    assert_numbered(rng.choice(arrays.colliding_words(1000), ROWS))


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("dtype", ["U3", "U4", "U23", "S7", "S16", "S33"])
def test_numpy_strings(assert_numbered, rng, dtype, count):
    words = [word[::-1] for word in texts(rng, count)]
    if dtype[0] == "S":
        words = [word.encode() for word in words]
    words = np.array(words, dtype)
    words[: count // 2] = rng.integers(1, 128, (count // 2, 3), np.uint8).view("S3")[:, 0]
    vector = rng.choice(words, ROWS)
    assert_numbered(vector[::-1] if dtype in ("U4", "S16") else vector)


@pytest.mark.parametrize("distinct", [40, ROWS])
def test_keys_whose_spans_overflow_64_bits(assert_numbered, rng, distinct):
    table = [any_bits(rng, distinct, dtype) for dtype in ("i1", "u8", "u4", "i4", "f8", "M8[s]")]
    table[1] = rng.choice(table[1][:6], distinct)
    table.insert(2, rng.choice(["a", "bc"], distinct))
    picked = rng.integers(0, distinct, ROWS)
    assert_numbered(*(rng.permutation(column)[picked] for column in table))


@pytest.mark.parametrize("spans", [(2**32, 2**32), (2**32, 2**32 - 1), (2, 2**63), (1, 2**64, 1)])
def test_spans_whose_product_is_near_64_bits(assert_numbered, rng, spans):
    assert_numbered(*(rng.choice(np.uint64([0, span // 2, span - 1]), 200) for span in spans))


@pytest.mark.parametrize("dtype", ["?", "i8", "f4"])
def test_500_columns(assert_numbered, rng, dtype):
    """Each row differs from the others in one column, which may be the last."""
    table = np.eye(500)[rng.integers(0, 500, 800)]
    assert_numbered(*table.astype(dtype).T)
