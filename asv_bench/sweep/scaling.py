"""How fastseg's time follows the rows and the threads. Each check returns its flags."""

from __future__ import annotations

from collections.abc import Sequence

from ..contest import Contest
from ..series import GIANT_SEGMENTS, LARGE_CALLS, SMALL_CALLS
from ..workloads import Workload
from .cliffs import best_seconds

_ABOUT_TEN = 13
_NOTICEABLE = 1.15
_FIXED_SCRATCH = 4e6  # bytes: below this, buffers of a fixed size decide the ratio


def tenfold_rows(contest: Contest, scale: float) -> list[str]:
    print("scaling/rows (growth in time and in memory, for ten times the rows)")
    flags = []
    for workload in LARGE_CALLS:
        small, large = (contest.run(workload.scaled(scale * times)) for times in (1, 10))
        time = best_seconds(large) / best_seconds(small)
        memory = large.peak_bytes / max(small.peak_bytes, _FIXED_SCRATCH)
        print(f"    {workload.title:<70} {time:5.1f} {memory:5.1f}", flush=True)
        if time > _ABOUT_TEN or memory > _ABOUT_TEN:
            flags.append(f"{workload.title}: {time:.1f} times the time, {memory:.1f} the memory")
        if large.peak_bytes > large.traffic.memory_bound:
            flags.append(f"{workload.title}: {large.peak_bytes / 1e6:.0f} MB is over the bound")
    return flags


def _speedup(contest: Contest, workload: Workload) -> tuple[float, float]:
    """Return one thread's time over all threads', and the GB/s of all threads."""
    worker = contest.workers[0]
    threaded = contest.run(workload)
    threads = worker.ask("set_threads", 1)
    single = contest.run(workload)
    worker.ask("set_threads", threads)
    seconds = best_seconds(threaded)
    return best_seconds(single) / seconds, threaded.traffic.moved / seconds / 1e9


def _threads(contest: Contest, workloads: Sequence[Workload], scale: float) -> list[str]:
    flags = []
    for workload in workloads:
        speedup, rate = _speedup(contest, workload.scaled(scale))
        print(f"    {workload.title:<70} {speedup:5.2f} {rate:5.1f}", flush=True)
        if speedup < _NOTICEABLE:
            flags.append(f"{workload.title}: threads give {speedup:.2f}, at {rate:.1f} GB/s")
    return flags


def large_calls(contest: Contest, scale: float) -> list[str]:
    print("scaling/threads (speed-up over one thread, GB/s)")
    return _threads(contest, LARGE_CALLS, scale)


def giant_segments(contest: Contest, scale: float) -> list[str]:
    print("scaling/giant segment (speed-up over one thread, GB/s)")
    return _threads(contest, GIANT_SEGMENTS, scale)


def small_calls(contest: Contest, scale: float) -> list[str]:
    print("scaling/small calls (speed-up over one thread, at", *SMALL_CALLS, "elements)")
    flags = []
    for sizes in zip(*SMALL_CALLS.values(), strict=True):
        speedups = []
        for workload in (each.scaled(scale) for each in sizes):
            speedup, _ = _speedup(contest, workload)
            if speedup < 1 / _NOTICEABLE:  # measure again, to rule out noise
                speedup, _ = _speedup(contest, workload)
            if speedup < 1 / _NOTICEABLE:
                flags.append(f"{workload.title}: threads make it {1 / speedup:.2f} times as slow")
            speedups.append(f"{speedup:5.2f}")
        print(f"    {sizes[0].title:<70}", *speedups, flush=True)
    return flags


CHECKS = {
    "scaling/rows": tenfold_rows,
    "scaling/threads": large_calls,
    "scaling/giant segment": giant_segments,
    "scaling/small calls": small_calls,
}
