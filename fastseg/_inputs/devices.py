"""Which backend serves an array."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, cast

import numpy as np

from fastseg._backend import cpu as _cpu_backend
from fastseg._backend.primitives import Array, Backend
from fastseg._errors import InvalidArgumentError

CPU = cast(Backend, _cpu_backend)


def is_instance(value: object, module: str, class_name: str) -> bool:
    """`isinstance` for an optional library, which holds no arrays until someone has imported it."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_on_gpu(value: object) -> bool:
    return is_instance(value, "cupy", "ndarray")


def backend_of(array: Array) -> Backend:
    if isinstance(array, (np.ndarray, np.generic)):
        return CPU
    from fastseg import _gpu  # this imports CuPy

    return cast(Backend, _gpu)


def device_scope(values: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Make the arrays' GPU the current one, since that is where CuPy launches and allocates."""
    devices = {value.device.id: value.device for value in values if is_on_gpu(value)}
    if len(devices) > 1:
        raise InvalidArgumentError(f"the arrays are on different GPUs: devices {sorted(devices)}")
    scope: contextlib.AbstractContextManager[Any]
    scope = next(iter(devices.values()), contextlib.nullcontext())
    return scope
