"""From sorted ids to offsets, at every density that has its own loop."""

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.support import arrays

pytestmark = pytest.mark.cpu_only

IDS_PER_SEGMENT = [0.01, 0.12, 0.13, 0.5, 1, 3, 12, 17, 20, 39, 48, 190, 250, 3000]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("skew", arrays.SKEWS)
@pytest.mark.parametrize("length", IDS_PER_SEGMENT)
def test_offsets(set_threads, rng, length, skew, dtype):
    set_threads(3)
    for size in (1, 2, 64, 65, 66, 1025, 1026, 3000, 20_011):
        segments = max(int(size / length), 1)
        ids = arrays.sorted_ids(rng, size, segments, skew).astype(dtype)
        offsets, fault = cpu.find_runs(ids, segments)
        assert not fault
        np.testing.assert_array_equal(offsets, np.searchsorted(ids, np.arange(segments + 1)))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("length", [1, 30, 3000])
def test_ids_that_start_anywhere_in_a_cache_line(rng, length, dtype):
    segments = 3000 // length
    all_ids = arrays.sorted_ids(rng, 3000, segments).astype(dtype)
    for ids in (all_ids[start:] for start in range(16)):
        offsets, fault = cpu.find_runs(ids, segments)
        assert not fault
        np.testing.assert_array_equal(offsets, np.searchsorted(ids, np.arange(segments + 1)))
    for at in range(1, 18):
        flawed = all_ids.copy()
        flawed[at] = flawed[at - 1] - 1
        assert cpu.find_runs(flawed, segments)[1]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("length", IDS_PER_SEGMENT)
def test_one_wrong_id_is_a_fault_unless_the_ids_stay_in_order(rng, length, dtype):
    size, ends = 2100, np.iinfo(dtype)
    segments = int(size / length) + 2
    ids = arrays.sorted_ids(rng, size, segments).astype(dtype)
    for at in (0, 1, 63, 64, 65, 1023, 1024, 1025, 2048, 2049, size - 1, *rng.choice(size, 30)):
        near = [int(ids[at]) + step for step in (-256, -2, -1, 1, 2, 256, 2**16)]
        for wrong in (*near, -1, 0, segments - 1, segments, ends.min, ends.max):
            flawed = ids.copy()
            flawed[at] = wrong
            is_valid = 0 <= wrong < segments and (flawed[1:] >= flawed[:-1]).all()
            assert cpu.find_runs(flawed, segments)[1] != is_valid, (at, wrong)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("at", [100, 290])
def test_ids_that_rise_until_they_wrap_around_are_a_fault(dtype, at):
    ids = np.arange(0, 600, 2, dtype=dtype)
    ids[at : at + 3] = np.iinfo(dtype).max, np.iinfo(dtype).min, -1
    assert cpu.find_runs(ids, 600)[1]
