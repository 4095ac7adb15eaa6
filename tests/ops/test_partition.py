"""dynamic_partition and dynamic_stitch."""

import numpy as np
import pytest

from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

FLOATS = np.arange(6, dtype=np.float32)


def round_trip(check, data, ids, count):
    parts = check("dynamic_partition", data, ids, count)
    positions = check("dynamic_partition", np.arange(len(ids)), ids, count)
    assert_same_bits(check("dynamic_stitch", positions, parts), data)


def test_partition_worked_example(check):
    parts = check("dynamic_partition", FLOATS, [2, 0, 0, 2, 3, 0], 4)
    assert [part.tolist() for part in parts] == [[1, 2, 5], [], [0, 3], [4]]


def test_the_last_write_wins_and_gaps_are_zero(check):
    indices = [np.array([4, 0, 4]), np.array([[0, 2]])]
    result = check("dynamic_stitch", indices, [FLOATS[1:4], FLOATS[None, 4:]])
    assert result.tolist() == [4, 0, 5, 0, 3]


@pytest.mark.parametrize("dtype", arrays.DTYPES)
@pytest.mark.parametrize("count", [2, 7])
def test_every_dtype(check, rng, dtype, count):
    for shape in [(150,), (150, 3)]:
        data = arrays.values(rng, shape, dtype, "special")
        round_trip(check, data, arrays.ids(rng, 150, count), count)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "dtype",
    ["U5", "S3", "datetime64[s]", "timedelta64[D]", "i1,f8", "S2,(3,)i4", "longdouble"],
)
@pytest.mark.parametrize("shape", [(20,), (20, 3)])
def test_any_fixed_size_dtype(check, rng, dtype, shape):
    data = np.zeros(shape, dtype)
    data[...] = rng.integers(1, 100, shape)
    round_trip(check, data, arrays.ids(rng, 20, 3), 3)
    assert (check("dynamic_stitch", [[2]], [data[:1]])[:2] == np.zeros((), dtype)).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["O", "i4,O", "T"])
def test_dtypes_that_hold_pointers_are_refused(fs, dtype):
    with pytest.raises(TypeError):
        fs.dynamic_partition(np.zeros(2, dtype), [0, 1], 2)
    with pytest.raises(TypeError):
        fs.dynamic_stitch([[0, 1]], [np.zeros(2, dtype)])


@pytest.mark.parametrize("count", [2, 5])
def test_every_row_size(check, rng, count):
    for width in [*range(1, 19), 31, 32, 33, 63, 64, 65, 128, 1001]:
        data = arrays.values(rng, (45, width), "uint8")
        round_trip(check, data, arrays.ids(rng, 45, count), count)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("id_dtype", ["bool", "int32", "int64"])
def test_two_parts_of_every_short_length(check, rng, dtype, id_dtype):
    for length in [*range(35), 63, 64, 65]:
        ids = (rng.random(length) < rng.choice([0, 0.1, 0.5, 1])).astype(id_dtype)
        check("dynamic_partition", arrays.values(rng, length, dtype), ids, 2)


@pytest.mark.parametrize(
    ("shape", "id_rank"),
    [((), 0), ((3,), 0), ((3, 2), 2), ((3, 2, 4), 2), ((0, 3), 1), ((3, 0), 1), ((3, 0, 2), 2)],
)
def test_ids_of_any_rank(check, rng, shape, id_rank):
    data, ids = arrays.values(rng, shape), arrays.ids(rng, shape[:id_rank], 3)
    assert check("dynamic_partition", data, ids, 4)[3].shape == (0, *shape[id_rank:])
    check("dynamic_stitch", [ids], [data])


def test_stitch_takes_indices_of_mixed_ranks_and_dtypes(check, rng):
    indices = [
        np.array(6, np.uint8),
        np.zeros(0, np.int16),
        np.array([[5, 1], [0, 6]], np.int32),
        3,
    ]
    data = [arrays.values(rng, (*np.shape(each), 2)) for each in indices]
    assert check("dynamic_stitch", indices, data).shape == (7, 2)


@pytest.mark.parametrize("width", [1, 3, 300])
def test_stitch_gaps_are_zero_in_reused_memory(check, width):
    data = [np.full((1, width), 8, np.float32), np.full((1, width), 6, np.float32)]
    for _ in range(3):
        assert check("dynamic_stitch", [[3], [1]], data)[:, -1].tolist() == [0, 6, 0, 8]


@pytest.mark.parametrize("width", [1, 4])
def test_parts_of_nearly_equal_length(check, width):
    data = np.arange(5003 * width, dtype=np.float32).reshape(5003, width)
    parts = check("dynamic_partition", data, np.arange(5003) // 313, 16)
    assert [len(part) for part in parts] == [313] * 15 + [308]


@pytest.mark.parametrize(
    ("count", "skew"),
    [(1, "even"), (2, "even"), (2, "giant"), (33, "zipf"), (3000, "even"), (5000, "even")],
)
@pytest.mark.parametrize("width", [1, 16])
def test_large_partition(check, backend, paths, rng, count, skew, width):
    rows = backend.size(700_001, 40_001) // width
    data = arrays.values(rng, (rows, width), "int32")
    check("dynamic_partition", data, arrays.ids(rng, rows, count, skew), count)
    is_buffered = width == 1 and count in (2, 33, 3000)
    assert backend.name != "cpu" or ("buffered partition" in paths) == is_buffered


@pytest.mark.parametrize("count", [7, 300])
def test_every_size_of_narrow_row(check, backend, paths, rng, count):
    for size in backend.size([*range(1, 70), 256], [3, 33]):
        data = arrays.values(rng, (531, size), "uint8")
        check("dynamic_partition", data, arrays.ids(rng, len(data), count, "zipf"), count)
    assert backend.name != "cpu" or "direct partition" in paths


@pytest.mark.cpu_only
@pytest.mark.reaches("buffered partition")
@pytest.mark.parametrize(
    ("count", "size"),
    [*[(16, size) for size in range(1, 64)], *[(256, size) for size in (1, 4, 12, 16, 40)]],
)
def test_parts_that_take_rows_by_turns(check, rng, count, size):
    data = arrays.values(rng, (2**16, size), "uint8")
    check("dynamic_partition", data, np.arange(len(data)) % count, count)


@pytest.mark.cpu_only
@pytest.mark.reaches("streamed")
@pytest.mark.parametrize(
    ("width", "parts", "way"),
    [
        (1, 2, "buffered"),
        (1, 3, "direct"),
        (16, 5, "direct"),
        (17, 5, "buffered"),
        (48, 300, "direct"),
        (63, 5, "buffered"),
        (128, 5, "direct"),
        (131, 3, "direct"),
    ],
)
def test_partition_far_beyond_the_cache(check, paths, rng, width, parts, way):
    data = arrays.values(rng, (8_820_063 // width, width), "int32")
    check("dynamic_partition", data, arrays.ids(rng, len(data), parts), parts)
    assert f"{way} partition" in paths


@pytest.mark.parametrize("count", [1, 2, 11, 12, 23, 24, 47, 48, 255, 256, 257, 4096, 4097])
def test_each_way_of_counting_the_parts(fs, check, backend, rng, count):
    rows = backend.size(4500, 300)
    data = arrays.values(rng, rows)
    check("dynamic_partition", data, np.full(rows, count - 1), count)
    ids = arrays.ids(rng, rows, count)
    check("dynamic_partition", data, ids, count)
    for position in (0, 255, rows - 1):
        for wild in (-1, count, 256 + count - 1, 2**16):
            bad = np.where(np.arange(rows) == position, wild, ids)
            with invalid(f"partitions[{position}] = {wild}"):
                fs.dynamic_partition(data, bad, count)


@pytest.mark.parametrize("skew", ["even", "giant"])
@pytest.mark.parametrize("width", [1, 16])
def test_large_stitch_with_repeats(check, backend, rng, skew, width):
    rows = backend.size(300_001, 16_001) // width
    indices = [arrays.ids(rng, rows, 2 * rows, skew) for _ in range(3)]
    check("dynamic_stitch", indices, [arrays.values(rng, (rows, width), "int32") for _ in indices])


@pytest.mark.parametrize(
    ("shape", "ids", "count", "phrase"),
    [
        ((4,), [0, 1, 99, 4], 4, "partitions[2] = 99 is not in [0, 4)"),
        ((2, 2), [[0, 1], [4, 9]], 4, "partitions[1,0] = 4 is not in [0, 4)"),
        ((3, 9), [0, -1, 2], 2, "partitions[1] = -1 is not in [0, 2)"),
        ((2, 0), [0, 2], 2, "partitions[1] = 2 is not in [0, 2)"),
        ((2,), [False, True], 1, "partitions[1] = 1 is not in [0, 1)"),
        ((2,), 7, 2, "= 7 is not in [0, 2)"),
        ((3,), [0, 1], 2, "data.shape must start with partitions.shape"),
        ((2,), [[0], [1]], 2, "data.shape must start with partitions.shape"),
        ((2,), [0, 1], -1, "num_partitions"),
    ],
)
def test_partition_errors(fs, shape, ids, count, phrase):
    with invalid(phrase):
        fs.dynamic_partition(np.ones(shape, np.float32), np.array(ids), count)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_bad_partition_is_found_at_every_position(fs, count, dtype):
    for position in range(40):
        ids = (np.arange(40) % count).astype(dtype)
        ids[position] = count if position % 2 else -1
        with invalid(f"partitions[{position}] = {ids[position]} is not in [0, {count})"):
            fs.dynamic_partition(np.ones(40, np.float32), ids, count)


@pytest.mark.parametrize(
    ("indices", "shapes", "phrase"),
    [
        ([[0, -1]], [(2,)], "is out of range"),
        ([[0], [[1], [-(2**40)]]], [(1, 3), (2, 1, 3)], "is out of range"),
        ([[-1]], [(1, 0)], "is out of range"),
        ([[0], [1]], [(1,)], None),
        ([], [], None),
        ([[0, 1]], [(3,)], "shape"),
        ([[0], [1]], [(1, 2), (1, 3)], "shape"),
        ([[0], [1]], [(1, 2, 3), (1, 3, 2)], "shape"),
        ([[2**62]], [(1, 4)], "Encountered overflow when multiplying"),
    ],
)
def test_stitch_errors(fs, indices, shapes, phrase):
    with invalid(phrase):
        fs.dynamic_stitch([np.array(i) for i in indices], [np.ones(s, np.float32) for s in shapes])
