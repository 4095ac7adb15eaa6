"""The `torch.library` operators that stand for fastseg calls in a traced graph.

An operator's schema is fixed, so a request is spelled as a Python literal. Its tensors, the sizes
that may change from run to run, and the handle of its `Segments` go beside that.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastseg._inputs.arrays import as_array
from fastseg._inputs.tensors import require_dense, to_array, to_tensor
from fastseg._inputs.torch_modes import has_saved_tensor_hooks, is_jit_tracing, is_recorded
from fastseg._interop import ARRAY_NAMES
from fastseg._segments.handles import HEADER_LENGTH, full_handle, membership_of, new_handle
from fastseg._segments.membership import Membership
from fastseg._segments.segments import Segments

from .request import OPERATIONS, Request, Slot
from .shapes import empty_results

_SIZE_NAMES = ("num_segments", "output_dim0")
_ALIGNMENT = 16


class TracedSegments(Segments):
    """A `Segments` as a graph knows it: a handle, and those of its sizes that are known."""

    def __init__(self, handle: Tensor, num_segments: Any, members: Any, values: Any = 0) -> None:
        self.handle = handle
        self.sizes = [num_segments, members]
        self.values = values
        """The most values that its ids or offsets, and its indices, can have."""

    @property
    def _membership(self) -> Membership:  # type: ignore[override]
        return _membership_of(self.handle)

    @property
    def num_segments(self) -> int:
        known: int | None = self.sizes[0]
        return self._membership.host.num_segments if known is None else known

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Segments,), self.__getstate__()


def build_segments(constructor: str, vector: Any, num_segments: Any, indices: Any) -> Segments:
    """Record one of the constructors that take ids, offsets or lengths."""
    vector = _as_tensor(vector)
    indices = None if indices is None else _as_tensor(indices)
    if isinstance(num_segments, (Tensor, np.ndarray, np.generic)):
        num_segments = num_segments.item()
    handle = segments_operator(constructor, vector, num_segments, indices)
    values = vector.numel() + 1 + (0 if indices is None else indices.numel())
    if constructor == "from_ids":
        return TracedSegments(handle, num_segments, vector.numel(), values)
    count = vector.numel() - 1 if constructor == "from_offsets" else vector.numel()
    return TracedSegments(handle, count, None if indices is None else indices.numel(), values)


def _as_traced(segments: Segments) -> TracedSegments:
    if isinstance(segments, TracedSegments):
        return segments
    host = segments._membership.host
    # The handle becomes a constant, which may be saved and then loaded by another process.
    is_stored = torch.compiler.is_exporting() or is_jit_tracing()
    if is_stored and not torch.compiler.is_dynamo_compiling():
        handle = full_handle(segments._membership)
    else:
        handle = segments._handle
    values = 2 * host.size + host.num_segments + 1
    return TracedSegments(torch.from_numpy(handle), host.num_segments, host.size, values)


def _membership_of(handle: Tensor) -> Membership:
    return membership_of(to_array(handle), handle.untyped_storage())


def encode(
    request: Request, tensors: Sequence[Tensor]
) -> tuple[str, list[Tensor], list[Any], Tensor | None]:
    """The leading arguments of the operators. Arrays of other kinds become tensors here."""
    slots, tensors = list(request.slots), list(tensors)
    for tensor in tensors:
        require_dense(tensor)
    sizes: list[Any] = []
    handle = None
    spelled = []
    for name, value in request.arguments.items():
        if name == "self":
            segments = _as_traced(value)
            handle = segments.handle
            if torch.compiler.is_dynamo_compiling() and is_recorded(tensors):
                handle = keep_operator(handle, HEADER_LENGTH + segments.values)
            # Only fakes read the sizes, and under `jit.trace` they are tensors.
            value = [None if isinstance(size, Tensor) else size for size in segments.sizes]
        elif request.operation.name == "dynamic_stitch":
            for position, piece in enumerate(value):
                # A bare [] among the data has no dtype to give a tensor.
                if piece is not None and not (name == "data" and _is_bare(piece)):
                    slots.append((name, position))
                    tensors.append(_as_tensor(piece))
            value = [[] if _is_bare(piece) else None for piece in value]
        elif value is not None and name in ARRAY_NAMES:
            slots.append((name, None))
            tensors.append(_as_tensor(value))
            value = None
        is_size = name == "self" or name in _SIZE_NAMES
        spelled.append(f"{name!r}: {_spell(value, sizes if is_size else None)}")
    places = ", ".join([f"({name!r}, {position})" for name, position in slots])
    return (
        f"{request.operation.name!r}, [{places}], {{{', '.join(spelled)}}}",
        tensors,
        sizes,
        handle,
    )


def decode(text: str, sizes: Sequence[Any], handle: Tensor | None) -> Request:
    name, slots, spelled = _parse(text)
    remaining = list(sizes)
    arguments = {key: _read(value, remaining) for key, value in spelled.items()}
    if handle is not None:
        arguments["self"] = TracedSegments(handle, *arguments["self"])
    return Request(OPERATIONS[name], arguments, slots)


@functools.lru_cache(1024)
def _parse(text: str) -> tuple[str, list[Slot], dict[str, Any]]:
    parsed: tuple[str, list[Slot], dict[str, Any]] = ast.literal_eval(text)
    return parsed


def _spell(value: Any, sizes: list[Any] | None) -> str:
    """Spell a size as `...`, and a float or complex number as a string, since NaN is no literal."""
    # This imports SymPy, which an eager call should not wait for.
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if value is None:
        return "None"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join([_spell(each, sizes) for each in value])}]"
    if sizes is not None and isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool):
        sizes.append(value)
        return "..."
    number = value if isinstance(value, complex) else guard_scalar(value)
    return f"{number}" if isinstance(number, int) else f"'{number}'"


def _read(value: Any, sizes: list[Any]) -> Any:
    if isinstance(value, list):
        return [_read(each, sizes) for each in value]
    if isinstance(value, str):
        return complex(value) if "j" in value else float(value)
    return sizes.pop(0) if value is ... else value


def _is_bare(value: Any) -> bool:
    return isinstance(value, list | tuple | range) and not value


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if _is_bare(value):
        return torch.zeros(0, dtype=torch.int64)
    # By way of NumPy, so that Python floats keep their 64 bits.
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(np.asarray(list(value) if isinstance(value, range) else value))
    # A copy, since torch has no read-only or reversed tensors, and knows one name for each dtype.
    array = as_array(value)
    return to_tensor(array.astype(array.dtype.name))


def _as_promised(tensor: Tensor) -> Tensor:
    """Compiled code takes an output to be contiguous and aligned, as its fake is."""
    if tensor.is_contiguous() and not tensor.data_ptr() % _ALIGNMENT:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("fastseg::result", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def result_operator(
    request: str, tensors: list[Tensor], sizes: list[int], handle: Tensor | None
) -> list[Tensor]:
    return [_as_promised(each) for each in decode(request, sizes, handle).result(tensors)]


@result_operator.register_fake
def _fake_result(
    request: str, tensors: list[Tensor], sizes: list[int], handle: Tensor | None
) -> list[Tensor]:
    decoded = decode(request, sizes, handle)
    results = empty_results(decoded.operation, decoded.fill(tensors))
    # torch comes here if any tensor is on the meta device, and would return the unwritten memory.
    if any(each.is_meta for each in tensors) and not all(each.is_meta for each in results):
        raise TypeError("an argument is on the meta device, but the data is not")
    return results


@torch.library.custom_op("fastseg::gradient", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def gradient_operator(
    request: str,
    tensors: list[Tensor],
    sizes: list[int],
    handle: Tensor | None,
    name: str,
    cotangents: list[Tensor],
) -> list[Tensor]:
    gradients = decode(request, sizes, handle).gradient(name, tensors, cotangents)
    return [_as_promised(each) for each in gradients]


@gradient_operator.register_fake
def _fake_gradient(
    request: str,
    tensors: list[Tensor],
    sizes: list[int],
    handle: Tensor | None,
    name: str,
    cotangents: list[Tensor],
) -> list[Tensor]:
    argument = decode(request, sizes, handle).fill(tensors)[name]
    like = cotangents[0]
    return [
        like.new_empty(piece.shape, dtype=piece.dtype)
        if isinstance(piece, Tensor)
        else like.new_empty((0, *like.shape[1:]))
        for piece in (argument if isinstance(argument, list) else [argument])
    ]


@torch.library.custom_op("fastseg::segments", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def segments_operator(
    constructor: str, vector: Tensor, num_segments: int | None, indices: Tensor | None
) -> Tensor:
    count = () if num_segments is None else (num_segments,)
    rows = None if indices is None else to_array(indices)
    segments = getattr(Segments, constructor)(to_array(vector), *count, indices=rows)
    return torch.from_numpy(segments._handle)


@segments_operator.register_fake
def _fake_segments(
    constructor: str, vector: Tensor, num_segments: int | None, indices: Tensor | None
) -> Tensor:
    return torch.zeros(1, dtype=torch.int64, device="cpu")


@torch.library.custom_op("fastseg::keep", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def keep_operator(handle: Tensor, length: int) -> Tensor:
    """A handle to save for the backward pass. A hook may copy it and free the original."""
    build = full_handle if has_saved_tensor_hooks() else new_handle
    return torch.from_numpy(build(_membership_of(handle), length))


@keep_operator.register_fake
def _fake_keep(handle: Tensor, length: int) -> Tensor:
    return handle.new_empty(length)
