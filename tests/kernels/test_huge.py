"""More than 2**32 elements in each family. Run with `-m slow`; it needs 10 GB.

Inputs are zeros that are never written but for a few marks, so they take almost no memory.
"""

import numpy as np
import pytest

import fastseg
from tests.support.checks import invalid

pytestmark = [pytest.mark.cpu_only, pytest.mark.slow]

WIDTH = 2**16
# The last row of `WIDTH` lies wholly past 2**32, so neither int32 nor uint32 can reach it.
SIZE = 2**32 + WIDTH


def marked(size, dtype, first, last):
    vector = np.zeros(size, dtype)
    vector[0], vector[-1] = first, last
    return vector


def assert_marks(array, first, last):
    """The array is zero but for its first and last elements."""
    flat = array.reshape(-1)
    assert (flat[0], flat[-1]) == (first, last)
    assert not flat[1:-1].view(np.uint8).max()


def test_sorted():
    data = marked(SIZE, np.int8, 3, 5)
    assert fastseg.segment_sum(data, marked(SIZE, np.int32, 0, 1)).tolist() == [3, 5]
    rows = data.reshape(-1, WIDTH)
    assert_marks(fastseg.segment_max(rows, np.arange(len(rows))), 3, 5)


def test_unsorted():
    data = marked(SIZE, np.int8, 3, 5)
    assert fastseg.unsorted_segment_sum(data, marked(SIZE, np.int32, 1, 2), 3).tolist() == [0, 3, 5]
    rows = data.reshape(-1, WIDTH)
    result = fastseg.unsorted_segment_sum(rows, np.arange(len(rows))[::-1], len(rows))
    assert (result[-1, 0], result[0, -1], result.sum(dtype=np.int8)) == (3, 5, 8)


def test_sorting_more_members_than_int32_can_number():
    size = 2**31 + 2
    ids = np.full(size, -1, np.int32)
    ids[[0, -2, -1]] = 1, 1, 0
    data = np.lib.stride_tricks.sliding_window_view(marked(size + 99, np.int8, 3, 5), 100)
    assert fastseg.unsorted_segment_sum(data, ids, 2)[:, [0, -1]].tolist() == [[0, 5], [3, 0]]


def test_sparse():
    table = marked(SIZE, np.int8, 3, 5)
    assert fastseg.sparse_segment_sum(table, [SIZE - 1, 0, SIZE - 1], [0, 1, 1]).tolist() == [5, 8]
    with invalid(f"indices[0] == {SIZE} out of range [0, {SIZE})"):
        fastseg.sparse_segment_sum(table, [SIZE], [0])
    last_apart = marked(SIZE, np.int32, 0, 1)
    assert fastseg.sparse_segment_mean(np.int16([7, 9]), last_apart, last_apart).tolist() == [7, 9]


def test_sparse_gradient():
    grad = np.zeros((2, WIDTH), np.float16)
    grad[0, -1], grad[1, 0] = 5, 3
    rows = SIZE // WIDTH
    assert_marks(fastseg.sparse_segment_sum_grad(grad, [rows - 1, 0], [0, 1], rows), 3, 5)


def test_axis():
    data = marked(SIZE, np.int8, 3, 5)
    assert fastseg.reduce_sum(data) == 8
    for axis in (0, 1):
        assert_marks(fastseg.reduce_max(data.reshape(-1, WIDTH), axis), 3, 5)


@pytest.mark.parametrize("value", [np.float32(0.1), np.uint32(2**32 - 1), np.int32(1 - 2**31)])
def test_a_mean_counts_in_64_bits(value):
    mean = fastseg.reduce_mean(np.broadcast_to(np.full(4, value), (SIZE // 4, 4)))
    assert mean == (value if value.dtype.kind in "iu" else pytest.approx(value, rel=5e-6))


@pytest.mark.parametrize("width", [1, WIDTH])
def test_partition(width):
    data = marked(SIZE, np.int8, 3, 5).reshape(-1, width)
    rest, first = fastseg.dynamic_partition(data, marked(len(data), np.int32, 1, 0), 2)
    assert (len(rest), len(first)) == (len(data) - 1, 1)
    assert first[0, 0] == 3
    assert_marks(rest, 0, 5)


def test_stitch():
    assert_marks(fastseg.dynamic_stitch([[SIZE - 1, 0]], [np.int8([5, 3])]), 3, 5)
    rows = marked(SIZE, np.int8, 3, 5).reshape(-1, WIDTH)
    assert_marks(fastseg.dynamic_stitch([np.arange(len(rows))], [rows]), 3, 5)


def test_cross_entropy_of_one_row():
    logits = marked(SIZE, np.float16, 0, 30)
    loss = fastseg.sparse_softmax_cross_entropy_with_logits(SIZE - 1, logits)
    assert loss == pytest.approx(np.log1p(SIZE * np.exp(-30)), rel=1e-2)
    loss = fastseg.softmax_cross_entropy_with_logits(marked(SIZE, np.float16, 1, 0), logits)
    assert loss == 30


def test_cross_entropy_of_many_rows():
    logits = marked(SIZE, np.float16, 0, 30).reshape(-1, WIDTH)
    loss, backprop = fastseg.sparse_softmax_cross_entropy_with_backprop(
        labels=np.zeros(len(logits), np.int32), logits=logits
    )
    assert (loss[:-1] == np.float16(np.log(WIDTH))).all()
    assert (backprop[:-1, -1] == 1 / WIDTH).all()
    assert loss[-1] == 30
    assert_marks(abs(backprop[-1]), 1, 1)


def test_segments_positions_and_counts():
    data = marked(SIZE, np.int8, 3, 5)
    segments = fastseg.Segments.from_offsets([0, 1, SIZE])
    assert segments.argmax(data).tolist() == [0, SIZE - 1]
    assert segments.count(data).tolist() == [1, SIZE - 1]


def test_segments_results_for_each_member():
    rows = marked(SIZE, np.float16, 0, 5).reshape(-1, WIDTH)
    segments = fastseg.Segments.from_lengths([len(rows) - 1, 1])
    assert_marks(segments.cumsum(rows), 0, 5)
    assert_marks(segments.broadcast(rows[-2:]), 0, 5)


def test_a_gradient():
    rows = marked(SIZE, np.float16, 3, 5).reshape(-1, WIDTH)
    result, pullback = fastseg.vjp(fastseg.reduce_max, rows)
    assert result == 5
    assert_marks(pullback(2.0), 0, 2)
