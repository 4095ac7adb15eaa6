"""Where work runs, and how values cross to the host and between streams."""

from __future__ import annotations

import threading
import weakref
from typing import Any, Generic, TypeVar

import cupy
import numpy as np

from fastseg._backend.primitives import Array

T = TypeVar("T")

# Not `cupy.empty`, which adds a fifth to the time.
empty = cupy.ndarray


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
        # To gather a strided array, `get` would enter a stream, and so forget one chosen by `use`.
        values: np.ndarray[Any, Any] = contiguous(array).get()
    return values


def contiguous(array: Array) -> Array:
    """Return an array in C order, with no copy if it is so already."""
    if array.flags.c_contiguous:
        return array
    if array.dtype.kind != "V" or array.dtype.isbuiltin == 2:
        return array.copy()
    # CuPy's own copy can't read records whose fields are not aligned.
    shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
    copied = cupy.ndarray(shape, np.uint8, array.data, strides).copy()
    return cupy.ndarray(array.shape, array.dtype, copied.data)


def location() -> int:
    """Name the current device."""
    device: int = cupy.cuda.runtime.getDevice()
    return device


def is_capturing() -> bool:
    """Say whether the current stream is being recorded in a CUDA graph."""
    return bool(cupy.cuda.get_current_stream().is_capturing())


class Shared(Generic[T]):
    """A getter that makes a value's arrays safe to use on whichever stream calls it.

    A stream waits for them once. It can't wait while it is captured in a graph, so the work that
    made them must have finished by then, as `torch.cuda.graph` ensures.
    """

    __slots__ = ("__weakref__", "device", "origin", "ready", "users", "value")

    def __init__(self, value: T) -> None:
        self.value = value
        self.device = location()
        self.origin = cupy.cuda.get_current_stream()
        self.ready = _mark(self.origin)
        # Every thread's own default stream has the same handle.
        self.users = {(self.origin.ptr, threading.get_ident())}

    def __call__(self) -> T:
        stream = cupy.cuda.get_current_stream()
        key = stream.ptr, threading.get_ident()
        if key not in self.users and not stream.is_capturing():
            stream.wait_event(self.ready)
            self.users.add(key)
            if stream.ptr != self.origin.ptr:
                # Not `__del__`: in a garbage cycle, the streams might be destroyed before it runs.
                release = weakref.finalize(self, _before_freeing, self.device, self.origin, stream)
                release.atexit = False
        return self.value


def _before_freeing(device: int, origin: Any, user: Any) -> None:
    """Make the allocating stream, which gets the freed memory at once, wait for another."""
    with cupy.cuda.Device(device):
        if not user.is_capturing():
            origin.wait_event(_mark(user))


share = Shared


def _mark(stream: Any) -> Any:
    return stream.record(cupy.cuda.Event(disable_timing=True))
