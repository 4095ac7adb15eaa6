"""Which backend serves an array."""

from __future__ import annotations

import importlib
import sys
from typing import cast

import numpy as np

from fastseg._backend import cpu as _cpu_backend
from fastseg._backend.primitives import Array, Backend

CPU = cast(Backend, _cpu_backend)


def is_instance(value: object, module: str, class_name: str) -> bool:
    """`isinstance` for an optional library, which holds no arrays until someone has imported it."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_on_gpu(value: object) -> bool:
    return is_instance(value, "cupy", "ndarray")


def backend_of(array: Array) -> Backend:
    if isinstance(array, np.ndarray):
        return CPU
    return cast(Backend, importlib.import_module("fastseg._gpu"))
