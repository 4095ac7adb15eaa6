"""`@operation` registers a plan, and routes each call of it by the kind of its arrays.

An adapter is a module of `_interop` with `run(operation, args, kwargs)` and
`vjp(operation, args, kwargs, wrt)`. It is imported here when its library's arrays first arrive, by
an `import` statement, since torch.compile cannot follow importlib.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ParamSpec, Protocol, TypeVar

import numpy as np

from fastseg._inputs.arrays import argument_values
from fastseg._inputs.devices import device_scope, is_instance
from fastseg._plans.call import Call
from fastseg._registry import OPERATIONS, Operation, Traits

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_PLAIN_TYPES = frozenset({np.ndarray, int, float, bool, str, type(None)})


class Decorator(Protocol):
    def __call__(self, plan: Callable[Parameters, Call[Result]]) -> Callable[Parameters, Result]:
        """Turn a function that plans a call into one that returns its result."""


def operation(traits: Traits) -> Decorator:
    def register(plan: Callable[Parameters, Call[Result]]) -> Callable[Parameters, Result]:
        record = Operation(plan, traits)
        if OPERATIONS.setdefault(record.name, record) is not record:
            raise ValueError(f"an operation named {record.name} is already registered")
        name, first = record.name, int(record.is_method)
        takes_chunks = "chunks" in record.parameters

        @functools.wraps(plan)
        def function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
            found = OPERATIONS[name]  # torch.compile cannot take an object from a method's closure
            if takes_chunks and kwargs.get("chunks") is not None:
                return _dask_adapter().run(found, args, kwargs)
            for value in (*args[first:], *kwargs.values()) if kwargs else args[first:]:
                if type(value) not in _PLAIN_TYPES and not _is_plain_tuple(value):
                    return route(found, args, kwargs)
            return found.compute(args, kwargs)

        signature = record.signature
        returns = signature.return_annotation.removeprefix("Call[").removesuffix("]")
        function.__annotations__ = plan.__annotations__ | {"return": returns}
        function.__signature__ = signature.replace(return_annotation=returns)  # type: ignore[attr-defined]
        if not record.name.startswith("_"):
            function.__module__ = "fastseg"  # which its pickle names
        if record.is_method:
            function.__qualname__ = f"Segments.{name}"  # whichever of its bases defines it
        record.function = function
        return function

    return register


def _is_plain_tuple(value: Any) -> bool:
    return type(value) is tuple and _PLAIN_TYPES.issuperset(map(type, value))


def route(record: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = None
    if "torch" in sys.modules and _holds(args, "torch", "Tensor"):
        result = _torch_adapter().run_if_plain(record, args, kwargs)
    elif "cupy" in sys.modules and _holds((*args, *kwargs.values()), "cupy", "ndarray"):
        result = record.traits.quick and record.traits.quick(args, kwargs)
    if result is not None:
        return result
    values = argument_values(args, kwargs)
    adapter = adapter_for(values)
    if adapter is not None:
        return adapter.run(record, args, kwargs)
    with device_scope(values):
        return record.compute(args, kwargs)


def adapter_for(values: list[Any]) -> ModuleType | None:
    if "dask.array" in sys.modules and _holds(values, "dask.array", "Array"):
        return _dask_adapter()
    if "torch" in sys.modules and _holds(values, "torch", "Tensor"):
        return _torch_adapter()
    return _jax_adapter() if holds_tracers(values) else None


def holds_tracers(values: Sequence[Any]) -> bool:
    """Whether JAX is tracing some of these. Its concrete arrays are read as NumPy's are."""
    return "jax.core" in sys.modules and _holds(values, "jax.core", "Tracer")


def traced_segments(constructor: str, vector: Any, num_segments: Any, indices: Any) -> Any:
    """The `Segments` that a constructor gives while torch is tracing it. Else None."""
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    if compiler is None:
        return None
    is_traced = compiler.is_dynamo_compiling()
    if not (is_traced or (type(vector) is np.ndarray and indices is None)):
        tensors = [each for each in (vector, indices) if is_instance(each, "torch", "Tensor")]
        is_traced = bool(tensors) and _torch_adapter().is_traced(tensors)
    if is_traced:
        return _torch_adapter().build_segments(constructor, vector, num_segments, indices)
    return None


def _holds(values: Sequence[Any], module: str, class_name: str) -> bool:
    kind = getattr(sys.modules[module], class_name, ())
    for value in values:  # noqa: SIM110 (a generator would double the time)
        if isinstance(value, kind):
            return True
    return False


def _dask_adapter() -> ModuleType:
    import fastseg._interop.dask as adapter

    return adapter


def _jax_adapter() -> ModuleType:
    import fastseg._interop.jax as adapter

    return adapter


def _torch_adapter() -> ModuleType:
    import fastseg._interop.torch as adapter

    return adapter
