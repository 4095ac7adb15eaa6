"""Where work runs, and how values cross to the host and between streams."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import cupy
import numpy as np

from fastseg._backend.primitives import Array

T = TypeVar("T")


def describe() -> str:
    """Name CuPy's version and the current device, or say why there is none."""
    runtime = cupy.cuda.runtime
    try:
        device = runtime.getDeviceProperties(runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        return f"CuPy {cupy.__version__}, no usable device ({error})"
    name = device["name"].decode()
    return f"CuPy {cupy.__version__}, {name} (sm_{device['major']}{device['minor']})"


def to_host(array: Array) -> np.ndarray[Any, Any]:
    """Return an array's values in NumPy. This waits for the GPU."""
    with array.device:  # or CuPy would copy in the current stream of another device
        values: np.ndarray[Any, Any] = array.get()
    return values


def location() -> object:
    """Name the current device."""
    return ("cuda", cupy.cuda.runtime.getDevice())


def share(value: T) -> Callable[[], T]:
    """Return a getter that makes `value`'s arrays safe to use on whichever stream calls it."""
    home = cupy.cuda.get_current_stream()
    ready = _mark(home)
    visitors = {}

    def get() -> T:
        stream = cupy.cuda.get_current_stream()
        # Wait even if the handles are equal: every thread's own default stream has the same handle.
        stream.wait_event(ready)
        if stream.ptr != home.ptr:
            visitors[stream.ptr] = stream
        return value

    weakref.finalize(get, _release, value, cupy.cuda.Device(), home, visitors).atexit = False
    return get


def _mark(stream: Any) -> Any:
    return stream.record(cupy.cuda.Event(disable_timing=True))


def _release(_value: object, device: Any, home: Any, visitors: dict[int, Any]) -> None:
    """Before the value is freed, make its home stream wait for the other streams that read it.

    CuPy's pool gives freed memory straight back to the stream that allocated it.
    """
    for stream in visitors.values():
        with device:
            home.wait_event(_mark(stream))
