"""Threads are given up while they make calls slower. The clock here is made up."""

import numpy as np
import pytest

import fastseg
from fastseg._backend.cpu import kernels

pytestmark = pytest.mark.cpu_only

SHORT_CALL, LONG_CALL = 4e6, 4e9  # in bytes
STALL = 0.008


def average_loss(guard, saving, calls=20_000, seconds=3e-4):
    """Run short calls that each save `saving(index)` when they use threads."""
    now = 1.0
    for index in range(calls):
        now += seconds
        if guard.allows_threads(now, SHORT_CALL):
            now -= saving(index)
            guard.record(now, saving(index))
    return (now - 1) / (calls * seconds)


def test_constant_stalls_cost_little():
    assert average_loss(kernels.StallGuard(), lambda _: -STALL) < 1.05


def test_rare_stalls_do_not_stop_the_threads():
    assert average_loss(kernels.StallGuard(), lambda at: 1.5e-4 if at % 1000 else -STALL) < 0.55


def test_threads_return_when_the_stalls_end():
    assert average_loss(kernels.StallGuard(), lambda at: 1.5e-4 if at > 2000 else -STALL) < 0.6


def test_stalls_between_slight_losses_cost_little():
    assert average_loss(kernels.StallGuard(), lambda at: -5e-5 if at % 3 else -STALL) < 1.1


def test_slight_losses_do_not_lengthen_the_rest_after_one_stall():
    guard = kernels.StallGuard()
    for now in range(20):
        guard.record(now, -1e-6)
    guard.record(20, -STALL)
    assert guard.allows_threads(20 + 2 * STALL, SHORT_CALL)


def test_a_long_call_keeps_its_threads():
    guard = kernels.StallGuard()
    guard.record(1, -STALL)
    assert guard.allows_threads(1, LONG_CALL)
    assert not guard.allows_threads(1, SHORT_CALL)


def test_a_resting_call_uses_one_thread_and_gives_the_same_bits(paths, set_threads, rng):
    data, ids = rng.random((200_000, 3), "f4"), rng.integers(0, 9, 200_000)
    set_threads(2)
    expected = fastseg.unsorted_segment_sum(data, ids, 9)
    paths.clear()
    guard = kernels.StallGuard()
    guard.record(np.inf, -STALL)
    kernels.guard_against_stalls(guard)
    try:
        assert fastseg.unsorted_segment_sum(data, ids, 9).tobytes() == expected.tobytes()
    finally:
        kernels.guard_against_stalls(None)
    assert "threads" not in paths
