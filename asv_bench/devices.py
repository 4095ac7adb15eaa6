"""How time and memory are measured on the CPU and on a GPU."""

from __future__ import annotations

import ctypes
import math
import os
import platform
import re
import statistics
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Call: TypeAlias = Callable[[], Any]

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"


class Cpu:
    """Wall-clock time, and allocated memory."""

    xp = np
    batch_seconds = 1e-4

    def describe(self) -> str:
        if not _HAS_GLIBC:
            return f"{platform.processor()}, {os.cpu_count()} cores"
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return f"{(models or [platform.machine()])[0]}, {len(os.sched_getaffinity(0))} cores"

    def time(self, call: Call, number: int) -> float:
        start = time.perf_counter()
        for _ in range(number):
            call()
        return (time.perf_counter() - start) / number

    def peak_extra_bytes(self, call: Call) -> float:
        """Return the most that a call has allocated at once, its result included.

        NumPy allocates all of fastseg's scratch, so tracemalloc sees it. Resident memory would
        miss the buffers that a warm call takes from fastseg's pool.
        """
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def release(self) -> None:
        """Hand freed memory back, so that idle workers hold little."""
        if _HAS_GLIBC:
            ctypes.CDLL(None).malloc_trim(0)

    def adopt(self, array: Any) -> Any:
        return np.asarray(array)

    def to_host(self, array: Any) -> Any:
        return array

    def synchronize(self) -> None:
        """Return at once: a CPU call has finished when it returns."""


class Gpu:
    """Time between CUDA events on the default stream, and the growth of CuPy's memory pool."""

    batch_seconds = 1e-3

    def __init__(self, wait: Callable[[Any], Any] | None = None) -> None:
        """`wait` awaits a result, for a library that works on streams of its own."""
        import cupy

        self.xp = cupy
        self._wait = wait

    def describe(self) -> str:
        return self.xp.cuda.runtime.getDeviceProperties(self.xp.cuda.Device().id)["name"].decode()

    def time(self, call: Call, number: int) -> float:
        start = self.xp.cuda.Event()
        end = self.xp.cuda.Event()
        self.synchronize()
        start.record()
        for _ in range(number - 1):
            call()
        result = call()
        if self._wait:
            self._wait(result)
        end.record()
        end.synchronize()
        return self.xp.cuda.get_elapsed_time(start, end) / 1000 / number

    def peak_extra_bytes(self, call: Call) -> float:
        pool = self.xp.get_default_memory_pool()
        self.release()
        before = pool.total_bytes()
        call()
        return pool.total_bytes() - before

    def release(self) -> None:
        self.synchronize()
        self.xp.get_default_memory_pool().free_all_blocks()

    def adopt(self, array: Any) -> Any:
        return array if isinstance(array, self.xp.ndarray) else self.xp.from_dlpack(array)

    def to_host(self, array: Any) -> Any:
        return self.xp.asnumpy(array)

    def synchronize(self) -> None:
        self.xp.cuda.runtime.deviceSynchronize()


def median_seconds(device: Cpu | Gpu, call: Call, budget: float) -> float:
    """Time `call` for about `budget` seconds, at least once; short calls are timed in groups."""
    deadline = time.perf_counter() + budget
    samples = [device.time(call, 1)]
    while time.perf_counter() < deadline:
        samples.append(device.time(call, math.ceil(device.batch_seconds / max(samples[-1], 1e-6))))
    return statistics.median_low(samples)
