"""sparse_segment_*: gathered reductions and their _grad functions."""

import numpy as np
import pytest

from tests.support import arrays
from tests.support.checks import assert_same_bits, assert_values, invalid
from tests.support.operations import LINEAR

TABLE = np.array([[1, 2], [10, 20], [100, 200]], np.float32)
SHARES = {"sum": 1, "mean": 1 / 2, "sqrt_n": 2**-0.5}


@pytest.mark.parametrize("op", LINEAR)
def test_worked_example(check, op):
    result = check(f"sparse_segment_{op}", TABLE, [2, 0, 2], [0, 0, 2])
    assert_values(result, [[101 * SHARES[op], 202 * SHARES[op]], [0, 0], [100, 200]], rtol=1e-6)


@pytest.mark.parametrize("op", LINEAR)
def test_with_num_segments_is_the_same_function(check, op):
    args = (TABLE, np.array([2, 0, 2]), np.array([1, 1, 2]))
    result = check(f"sparse_segment_{op}_with_num_segments", *args, 5)
    assert len(result) == 5
    assert_same_bits(result, check(f"sparse_segment_{op}", *args, num_segments=5))


@pytest.mark.parametrize("op", LINEAR)
@pytest.mark.parametrize("shape", [(0,), (0, 3), (3,), (3, 0), (3, 2, 2)])
@pytest.mark.parametrize("num_segments", [None, 3])
def test_shapes(check, rng, op, shape, num_segments):
    data = arrays.values(rng, shape)
    assert not check(f"sparse_segment_{op}", data, [], [], num_segments).any()
    check(f"sparse_segment_{op}", data, [2, 2, 0, 1], [0, 2, 2, 2], num_segments)


@pytest.mark.parametrize("op", LINEAR)
@pytest.mark.parametrize(
    ("shape", "indices", "ids", "num_segments", "phrase"),
    [
        ((), [0], [0], None, "Shape must be at least rank 1"),
        ((3,), [0], [[0]], None, "segment_ids should be a vector"),
        ((3,), [[0]], [0], None, "indices"),
        ((3,), [0, 1], [0], None, "segment_ids and indices should have same size"),
        ((3,), [0], [0], -1, "Cannot specify a negative value for num_segments"),
        ((3,), [0], [2], 2, "segment ids must be < num_segments"),
        ((3,), [0, 0], [0, -1], None, "segment ids must be >= 0"),
        ((10, 4), [2**62 - 1], [2**62 - 1], None, "Encountered overflow when multiplying"),
        ((3,), [0, 0, 0, 0], [0, 1, 0, 1], None, "segment ids are not increasing"),
        ((3,), [0, 0, 0, 0], [0, 1, 2, 0], None, "Segment id 1 out of range [0, 1), possibly"),
        ((3,), [0, 0], [-1, 0], None, "Segment id -1 out of range [0, 1), possibly"),
        ((3,), [0, 3, 4], [0, 0, 1], None, "indices[1] == 3 out of range [0, 3)"),
        ((3, 40), [0, 1, -1], [0, 0, 1], None, "indices[2] == -1 out of range [0, 3)"),
        ((3, 0), [5], [0], None, "indices[0] == 5 out of range [0, 3)"),
        ((0, 2), [0], [0], None, "indices[0] == 0 out of range [0, 0)"),
        # With two faults, the earlier run speaks, and within a run the ids before the indices.
        ((3,), [9, 9], [0], -1, "segment_ids and indices should have same size"),
        ((3,), [9], [2], 2, "segment ids must be < num_segments"),
        ((3,), [9, 0, 0, 0], [0, 1, 0, 1], None, "indices[0] == 9 out of range [0, 3)"),
        ((3,), [0, 9, 0, 0], [0, 1, 0, 1], None, "segment ids are not increasing"),
        ((3,), [9, 0], [-1, 0], None, "Segment id -1 out of range [0, 1), possibly"),
    ],
)
def test_errors_and_their_order(fs, op, shape, indices, ids, num_segments, phrase):
    args = (np.ones(shape, np.float32), np.array(indices), np.array(ids), num_segments)
    for suffix in ["", "_with_num_segments"][: 1 if num_segments is None else 2]:
        with invalid(phrase):
            getattr(fs, f"sparse_segment_{op}{suffix}")(*args)


@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("wrong", [-1, 3, 2**40])
def test_a_bad_index_is_found_at_every_position(fs, width, wrong):
    data = np.ones((3, width), np.float32)
    for position in range(40):
        indices = np.arange(40) % 3
        indices[position] = wrong
        with invalid(f"indices[{position}] == {wrong} out of range [0, 3)"):
            fs.sparse_segment_sum(data, indices, np.arange(40) // 17)


@pytest.mark.parametrize("op", LINEAR)
def test_grad_worked_example(check, op):
    result = check(f"sparse_segment_{op}_grad", TABLE[:, 0], [2, 2, 0], [0, 2, 0], 4)
    assert_values(result, [SHARES[op], 0, SHARES[op] + 100, 0], rtol=1e-6)


@pytest.mark.parametrize("op", LINEAR)
@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize("row_shape", [(), (0,), (3,), (5, 8)])
def test_grad_with_ids_in_any_order(check, rng, op, dtype, row_shape):
    grad = arrays.values(rng, (12, *row_shape), dtype)
    indices, ids = arrays.ids(rng, 300, 20, "zipf"), arrays.ids(rng, 300, 10)
    assert not check(f"sparse_segment_{op}_grad", grad, indices, ids, 22)[20:].any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("op", LINEAR)
def test_grad_ignores_the_row_of_an_empty_segment(check, op):
    result = check(f"sparse_segment_{op}_grad", np.float32([np.inf, 0]), [0, 0, 0], [1, 1, 1], 1)
    assert_values(result, [0])


@pytest.mark.parametrize("op", LINEAR)
@pytest.mark.parametrize("width", [1, 32])
def test_large_grad(check, backend, rng, op, width):
    count = backend.size(600_000, 40_000) // width
    grad = arrays.values(rng, (count // 9, width))
    indices = arrays.ids(rng, count, count // 5, "zipf")
    ids = arrays.sorted_ids(rng, count, len(grad))
    check(f"sparse_segment_{op}_grad", grad, indices, ids, count // 5)


@pytest.mark.parametrize("op", LINEAR)
@pytest.mark.parametrize("segments", [0, 3])
@pytest.mark.parametrize("rows", [0, 50])
def test_grad_of_no_indices_is_zeros(check, op, segments, rows):
    result = check(f"sparse_segment_{op}_grad", TABLE[:segments], [], [], rows)
    assert_values(result, np.zeros((rows, 2)))


@pytest.mark.parametrize("op", LINEAR)
@pytest.mark.parametrize(
    ("indices", "ids", "rows", "phrase"),
    [
        ([0, 0], [0, 3], 4, "Invalid number of segments"),
        ([9, 0], [0, 3], 4, "Invalid number of segments"),
        ([0, 4], [0, 0], 4, "Index 4 out of range [0, 4)"),
        ([0, -1], [0, 0], 4, "Index -1 out of range [0, 4)"),
        ([0], [0], 0, "Index 0 out of range [0, 0)"),
        ([0, 0], [3, 0], 4, "Segment id 3 out of range [0, 3)"),
        ([0, 0], [0, -1], 4, "Segment id -1 out of range [0, 3)"),
        ([7, 0], [5, 0], 4, "Index 7 out of range [0, 4)"),
        ([0, 7], [5, 0], 4, "Segment id 5 out of range [0, 3)"),
        ([0, 0], [0], 4, "segment_ids and indices should have same size"),
        ([0], [[0]], 4, "segment_ids should be a vector"),
        ([0], [0], -1, "output_dim0"),
        ([0], [0], 2**62, "Encountered overflow when multiplying"),
    ],
)
def test_grad_errors_and_their_order(fs, op, indices, ids, rows, phrase):
    with invalid(phrase):
        getattr(fs, f"sparse_segment_{op}_grad")(TABLE, np.array(indices), np.array(ids), rows)
