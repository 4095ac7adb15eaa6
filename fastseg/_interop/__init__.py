"""Hands a call to the library whose arrays it holds. Each is imported only when they arrive.

`dask` and `torch` here each have `run(function, args, kwargs)` and
`vjp(function, args, kwargs, wrt)`. `function` is a public function or an unbound `Segments` method,
and `function.__wrapped__(*args, **kwargs)` plans its `Call` on NumPy or CuPy arrays.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from fastseg._errors import InvalidArgumentError
from fastseg._inputs.devices import is_instance, is_on_gpu

DATA_NAMES = ("data", "input_tensor", "values", "logits", "grad")
"""The first of these that a function has is its data, which decides the kind of the result."""

ARRAY_NAMES = frozenset({"segment_ids", "indices", "partitions", "labels", "weights"})
"""The arrays beside the data, which may be of another kind."""

_SEQUENCES = (list, tuple)
_SHORT_LIST = 16


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if "torch" in sys.modules and _holds(args, "torch", "Tensor"):
        result = torch_adapter().shortcut(function, args, kwargs)
        if result is not None:
            return result
    values = argument_values(args, kwargs)
    adapter = adapter_for(values)
    if adapter is not None:
        return adapter.run(function, args, kwargs)
    shortcut = getattr(function, "_shortcut", None)  # which may take a tuple of axes
    if shortcut is not None and (result := shortcut(args, kwargs)) is not None:
        return result
    with device_scope(values):
        return function.__wrapped__(*args, **kwargs).result()


def argument_values(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments, with lists of arrays opened."""
    values: list[Any] = []
    for value in (*args, *kwargs.values()):
        if not isinstance(value, _SEQUENCES):
            values.append(value)
        elif len(value) <= _SHORT_LIST or getattr(value[0], "ndim", None):
            values.extend(value)
        else:
            # Most likely numbers, and there may be millions.
            values.append(value[0])
    return values


def adapter_for(values: list[Any]) -> ModuleType | None:
    if "dask.array" in sys.modules and _holds(values, "dask.array", "Array"):
        return importlib.import_module("fastseg._interop.dask")
    if "torch" in sys.modules and _holds(values, "torch", "Tensor"):
        return torch_adapter()
    return None


def _holds(values: Sequence[Any], module: str, class_name: str) -> bool:
    kind = getattr(sys.modules[module], class_name, ())
    for value in values:  # noqa: SIM110 (a generator would double the time)
        if isinstance(value, kind):
            return True
    return False


def torch_adapter() -> ModuleType:
    # A statement, because torch.compile traces this function and cannot follow importlib.
    import fastseg._interop.torch as adapter

    return adapter


def traced_segments(constructor: str, vector: Any, num_segments: Any, indices: Any) -> Any:
    """The `Segments` that a constructor gives while torch is tracing it. Else None."""
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    if compiler is None:
        return None
    tensors = [each for each in (vector, indices) if is_instance(each, "torch", "Tensor")]
    if compiler.is_dynamo_compiling() or (tensors and torch_adapter().is_traced(tensors)):
        return torch_adapter().build_segments(constructor, vector, num_segments, indices)
    return None


def device_scope(values: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Make the arrays' GPU the current one, since that is where CuPy launches and allocates."""
    devices = {value.device.id: value.device for value in values if is_on_gpu(value)}
    if len(devices) > 1:
        raise InvalidArgumentError(f"the arrays are on different GPUs: devices {sorted(devices)}")
    scope: contextlib.AbstractContextManager[Any]
    scope = next(iter(devices.values()), contextlib.nullcontext())
    return scope
