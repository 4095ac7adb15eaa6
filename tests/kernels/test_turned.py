"""Sums turn gathered rows of whole vectors, to align their loads. No address may change a bit."""

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.support import arrays
from tests.support.checks import assert_same_bits

pytestmark = pytest.mark.cpu_only

LENGTHS = [1, 2, 0, 63, 64, 65, 97, 0, 768, 769, 40, 7, *[5] * 20, 0]


def starting_at(array, offset):
    """A copy that starts so many bytes into a cache line, between bytes that are NaN."""
    memory = np.full(array.nbytes + 192, 255, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, 64 + -memory.ctypes.data % 64 + offset)
    copy[...] = array
    return copy


@pytest.mark.parametrize("op", ["sum", "mean", "min"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("row_bytes", [64, 96, 128, 160, 192, 320, 448, 512, 576, 1024, 1088])
def test_the_address_changes_no_bits(fs, check, rng, op, dtype, row_bytes):
    size = np.dtype(dtype).itemsize
    table = arrays.values(rng, (30, row_bytes // size), dtype)
    table[:4, ::3] = [[np.nan], [-np.nan], [np.inf], [-np.inf]]
    indices = rng.integers(0, len(table), sum(LENGTHS), np.int32 if op == "sum" else np.int64)
    expected = check.segments("from_lengths", LENGTHS, indices=indices)(op, table)
    reduce = getattr(fs.Segments.from_lengths(LENGTHS, indices=indices), op)
    for offset in range(0, 64, size):
        assert_same_bits(reduce(starting_at(table, offset)), expected)


@pytest.mark.parametrize("columns", [slice(0, 32), slice(4, 36), slice(7, 71), slice(4, 41)])
def test_some_columns_of_a_table_beyond_the_cache(check, rng, columns):
    table = starting_at(arrays.values(rng, (12_000, 80)), 16)
    groups = check.segments("from_lengths", LENGTHS, indices=rng.choice(12_000, sum(LENGTHS)))
    groups("sum", table[::-1, columns])


def test_rows_of_whole_lines_take_the_widest_vectors(fs, paths, rng):
    indices, ids = rng.integers(0, 9, 400), np.arange(400) // 20
    fs.sparse_segment_sum(arrays.values(rng, (9, 40)), indices, ids)
    fs.sparse_segment_sum(arrays.values(rng, (9, 40))[:, :32], indices, ids)
    assert cpu.SIMD_LEVEL != "avx512" or "64-byte vectors" not in paths
    fs.sparse_segment_sum(arrays.values(rng, (9, 48)), indices, ids)
    assert cpu.SIMD_LEVEL != "avx512" or "64-byte vectors" in paths
