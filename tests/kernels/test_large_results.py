"""Results that are cut into tiles, or written past the cache."""

import numpy as np
import pytest

import fastseg
from tests.support import arrays

pytestmark = pytest.mark.cpu_only

LARGE_BYTES = 17 * 2**20


@pytest.mark.parametrize("width", [683, 1_365, 2_049])
@pytest.mark.reaches("column tiles")
def test_a_complex_fill_value_keeps_its_parts_across_tiles_of_columns(check, width):
    segments = check.segments("from_lengths", [0, 1])
    data = np.ones((1, width), np.complex64)
    for options in ({}, {"skipna": True}, {"weights": np.ones(1)}):
        segments("mean", data, fill_value=1 + 2j, **options)


def rows_of(rng, width, dtype="float32"):
    count = LARGE_BYTES // (width * np.dtype(dtype).itemsize)
    return rng.integers(1, 100, (count, width), np.int8).astype(dtype)


@pytest.mark.parametrize(
    ("width", "dtype"), [(48, "float32"), (75, "float32"), (192, "float16"), (320, "int8")]
)
@pytest.mark.parametrize("offset", [0, 16])
def test_a_streamed_reduction_at_any_address(paths, rng, width, dtype, offset):
    data = rows_of(rng, width, dtype)
    lengths = np.append(np.ones(len(data) - 2, int), [0, 2])
    memory = arrays.garbage(data.nbytes + 256, np.uint8)
    start = 64 + -memory.ctypes.data % 64 + offset
    out = np.ndarray(data.shape, dtype, memory, start)
    fastseg.Segments.from_lengths(lengths).max(data, out=out, fill_value=-1)
    assert ("streamed" in paths) == (offset == 0 and data[0].nbytes % 64 == 0)
    data[-2:] = np.full(width, -1), data[-2:].max(axis=0)
    assert out.tobytes() == data.tobytes()
    assert (memory[:start] == memory[0]).all()
    assert (memory[start + data.nbytes :] == memory[0]).all()


@pytest.mark.parametrize("width", [1, 16, 131])
def test_streamed_rows(paths, rng, width):
    data = rows_of(rng, width)
    ids = rng.integers(0, 3, len(data))
    segments = fastseg.Segments.from_ids(ids)
    assert np.array_equal(segments.broadcast(data[:3]), data[ids])
    paths.remove("streamed")
    pullback = fastseg.vjp(segments.sum, data, weights=data[:, 0])[1]
    assert np.array_equal(pullback(data[:3]), data[ids] * data[:, :1])
    assert ("streamed" in paths) == (width != 131)  # whose rows are scaled in the output
