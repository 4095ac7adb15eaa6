"""`reduce` by sorted ids, whose tasks find their own offsets."""

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.cpu_only

LENGTHS = {
    "one run": lambda rng: [100_000],
    "single rows": lambda rng: [1] * 40_000,
    "short": lambda rng: rng.poisson(2, 30_000),
    "long": lambda rng: rng.poisson(700, 150),
    "skew": lambda rng: rng.permutation(20_000 // np.arange(1, 3000)),
    "mostly empty": lambda rng: (rng.random(150_000) < 0.001) * 90,
    "empty at the ends": lambda rng: [*[0] * 70_000, 50_000, 1, 40_000, *[0] * 70_000],
    "one row": lambda rng: [0, 1, 0],
}


@pytest.fixture(autouse=True)
def no_walks_or_batches(monkeypatch):
    monkeypatch.setattr(cpu, "scatter_sorted", lambda *_arguments: False)


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize("id_dtype", ["int32", "int64"])
@pytest.mark.parametrize(("dtype", "width"), [("float32", 1), ("float32", 7), ("int16", 3)])
def test_the_bits_are_those_of_whole_offsets(
    fs, monkeypatch, paths, set_threads, rng, lengths, id_dtype, dtype, width
):
    counts = lengths(rng)
    ids = arrays.ids_of_lengths(counts).astype(id_dtype)
    data = arrays.values(rng, (len(ids), width), dtype)
    calls = [(f"segment_{op}", data) for op in ("sum", "mean", "max", "prod")]
    calls.append(("sparse_segment_sum", data, rng.integers(0, len(data), len(ids))))
    for threads, (name, *rows) in enumerate(calls, 1):
        set_threads(threads)
        paths.clear()
        result = getattr(fs, name)(*rows, ids, len(counts))
        assert "offsets by task" in paths
        with monkeypatch.context() as patch:
            patch.setattr(cpu, "reduce_sorted", lambda *_arguments: False)
            assert_same_bits(result, getattr(fs, name)(*rows, ids, len(counts)))


@pytest.mark.reaches("offsets by task", "cut segments")
@pytest.mark.parametrize("op", ["sum", "max"])
def test_nan_and_overflow_in_a_late_task(check, rng, op):
    ids = arrays.ids_of_lengths([*rng.poisson(3, 9000), 40_000, *rng.poisson(3, 9000), 5])
    data = arrays.values(rng, (len(ids), 3))
    data[-5:, 0] = [3e38, 3e38, -3e38, -2e38, 1]
    data[[50_000, 80_000], 1] = np.nan
    check(f"segment_{op}", data, ids, int(ids[-1]) + 9000)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("length", [3, 9000])
def test_bad_ids_mislead_no_search(fs, rng, dtype, length):
    """A bad stretch of any length is likely to hold some search's probe."""
    ids = (np.arange(72_000) // length).astype(dtype)
    data, far = np.ones((len(ids), 3), np.float32), np.iinfo(dtype).max
    for first in [*range(9000, 72_000, 9000), *rng.integers(1, 70_000, 20)]:
        stop = min(first + int(2 ** rng.uniform(0, 15)), len(ids) - 1)
        for wild in (ids[first - 1] - 1, ids[stop] + 1, -1, far, -far - 1):
            bad = ids.copy()
            bad[first:stop] = wild
            with pytest.raises(fs.InvalidArgumentError, match="segment"):
                fs.segment_sum(data, bad)


def test_a_bad_index_in_any_task_is_named(fs, rng):
    ids = np.arange(72_000) // 3
    for at in range(0, len(ids), 7001):
        indices = rng.integers(0, 50, len(ids))
        indices[at] = 50
        with invalid(f"indices[{at}]"):
            fs.sparse_segment_sum(np.ones((50, 5), np.float32), indices, ids)
