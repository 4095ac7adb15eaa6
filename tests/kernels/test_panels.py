"""Data whose columns are contiguous, which the CPU transposes a few columns at a time."""

import tracemalloc

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

pytestmark = [pytest.mark.cpu_only, pytest.mark.reaches("panels")]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_a_transposed_copy_fills_its_place_and_no_more(rng, dtype):
    for rows, width in [(1, 1), (1, 40), (40, 1), (3, 9000), (17, 15), (64, 16), (131, 301)]:
        source = np.asfortranarray(rng.integers(1, 255, (rows, width), dtype))[:, ::-1]
        room = np.zeros((rows + 1, width + 1), dtype)
        cpu.transpose(source, room[:-1, :-1])
        np.testing.assert_array_equal(room, np.pad(source, (0, 1)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64"])
@pytest.mark.parametrize("op", ["sum", "mean", "max", "prod", "var", "argmin"])
def test_short_or_shuffled_segments(check, rng, op, dtype):
    for rows, width, segments in [(1003, 37, 400), (1003, 37, 40), (70, 1001, 5), (90, 600, 1)]:
        data = np.asfortranarray(arrays.values(rng, (rows, width), dtype))
        ids = arrays.ids(rng, rows, segments, dropped=0.1)
        for each in (ids, np.sort(ids).clip(0)):
            groups = check.segments("from_ids", each, segments)
            groups(op, data)
            groups(op, data.T, axis=1)


@pytest.mark.parametrize("width", [33, 64, 65, 67])
def test_several_panels_with_weights_indices_and_nan(check, rng, width):
    rows = 33_001
    data = np.asfortranarray(arrays.values(rng, (rows, width), "float32", "holes"))
    ids = arrays.ids(rng, rows, 900, dropped=0.1)
    for indices in (None, rng.integers(0, rows, rows)):
        groups = check.segments("from_ids", ids, 901, indices=indices)
        groups("mean", data, skipna=True, weights=arrays.weights(rng, rows))
        groups("max", data.T, axis=1, skipna=True, fill_value=7)


@pytest.mark.parametrize("op", ["max", "std", "logsumexp"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_gradient_reads_the_statistics_of_every_panel(fs, rng, op, axis):
    data, ids = arrays.values(rng, (9000, 35), "float64"), arrays.ids(rng, 9000, 2000)
    method, cotangent = getattr(fs.Segments.from_ids(ids, 2000), op), rng.random((2000, 35))
    expected = fs.vjp(method, data)[1](cotangent)
    by_columns = np.moveaxis(np.asfortranarray(data), 0, axis)
    found = fs.vjp(method, by_columns, axis=axis)[1](np.moveaxis(cotangent, 0, axis))
    np.testing.assert_allclose(np.moveaxis(found, axis, 0), expected, atol=1e-12)


def test_any_output_and_any_thread_count_give_the_same_bits(fs, set_threads, rng):
    data, ids = np.asfortranarray(arrays.values(rng, (40_000, 37))), arrays.ids(rng, 40_000, 50)
    groups = fs.Segments.from_ids(ids, 50)
    set_threads(1)
    expected = groups.sum(data)
    set_threads(3)
    for out in (None, np.empty((50, 37), "f", "F"), np.empty((100, 74), "f")[::-2, ::2]):
        assert_same_bits(groups.sum(data, out=out), expected)


def test_a_bad_id_is_named(fs):
    ids = np.arange(2000) // 2
    ids[1500] = 1000
    with invalid("segment_ids[1500]"):
        fs.unsorted_segment_sum(np.ones((2000, 20), order="F"), ids, 1000)


def test_only_one_panel_is_held(fs):
    data, ids = np.ones((4000, 2000), np.float32, "F"), np.arange(4000) % 12
    tracemalloc.start()
    result = fs.unsorted_segment_sum(data, ids, 12)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result[0, -1] == 334
    assert peak < data.nbytes / 8


def test_out_costs_a_second_result_only_with_panels(fs, paths):
    data = np.ones((4000, 500), np.float32, "F")
    for length in (20, 2):
        groups = fs.Segments.from_lengths([length] * (4000 // length))
        out = np.zeros((4000 // length, 500), np.float32)
        tracemalloc.start()
        groups.sum(data, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (out == length).all()
        assert ("panels" in paths) == (peak > out.nbytes) == (length == 2)
