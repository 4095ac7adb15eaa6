"""Calls that promise not to copy their input, measured by NumPy's allocation tracing."""

import tracemalloc

import numpy as np
import pytest

import fastseg
from tests import arrays

pytestmark = pytest.mark.cpu_only


def peak_bytes(function, *args, **options):
    function(*args, **options)
    tracemalloc.start()
    try:
        function(*args, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_measure_sees_a_gathered_copy():
    assert peak_bytes(np.take, np.ones((2, 1000)), np.zeros(100, int), axis=0) >= 800_000


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64", "int32"])
def test_a_gathered_sum_never_builds_the_gathered_copy(rng, dtype):
    table = arrays.values(rng, (50, 256), dtype)
    indices, ids = arrays.ids(rng, 20_000, 50), arrays.sorted_ids(rng, 20_000, 20)
    limit = len(indices) * table[0].nbytes / 10
    edges = fastseg.Segments.from_ids(rng.permutation(ids), indices=indices)
    weights = arrays.weights(rng, len(ids))
    assert peak_bytes(fastseg.sparse_segment_sum, table, indices, ids) < limit
    assert peak_bytes(edges.sum, table) < limit
    assert peak_bytes(edges.mean, table, weights=weights) < limit


@pytest.mark.parametrize("op", arrays.LINEAR)
@pytest.mark.parametrize("wrt", ["data", "weights"])
def test_nor_does_its_gradient(rng, op, wrt):
    table, weights = arrays.values(rng, (50, 256)), arrays.weights(rng, 20_000)
    edges = fastseg.Segments.from_ids(
        arrays.ids(rng, 20_000, 20), indices=arrays.ids(rng, 20_000, 50)
    )
    result, pullback = fastseg.vjp(getattr(edges, op), table, weights=weights, wrt=wrt)
    assert peak_bytes(pullback, result) < len(weights) * table[0].nbytes / 10


@pytest.mark.parametrize("op", ["sum", "max", "any", "logsumexp"])
@pytest.mark.parametrize("layout", ["fortran", "rotated"])
@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)], ids=str)
def test_transposed_input_is_reduced_in_place(op, layout, axis):
    data = arrays.LAYOUTS[layout](np.ones((60, 70, 80), np.float32))
    assert peak_bytes(getattr(fastseg, f"reduce_{op}"), data, axis) < data.nbytes / 4


@pytest.mark.parametrize("op", ["sum", "var", "argmax"])
@pytest.mark.parametrize("layout", ["contiguous", "fortran"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_axis_makes_no_transposed_copy(rng, op, layout, axis):
    data = arrays.LAYOUTS[layout](np.ones((100, 100, 100), np.float32))
    segments = fastseg.Segments.from_ids(arrays.ids(rng, 100, 2))
    assert peak_bytes(getattr(segments, op), data, axis=axis) < data.nbytes / 2
