"""A `Segments` in a traced graph, where it is a handle: see `_segments/handles.py`."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastseg._inputs.tensors import stream_scope, to_array
from fastseg._inputs.torch_modes import (
    has_saved_tensor_hooks,
    is_jit_tracing,
    is_recorded,
    transform_layers,
)
from fastseg._plans.grouping import Grouping
from fastseg._segments import Segments
from fastseg._segments.handles import HEADER_LENGTH, full_handle, membership_of, new_handle
from fastseg._segments.membership import Membership

from .tensors import ids_as_tensor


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
    def _sizes(self) -> Sequence[Any]:
        return self.sizes

    @property
    def num_segments(self) -> int:
        known: int | None = self.sizes[0]
        return self._membership.home.num_segments if known is None else known

    @classmethod
    def _of(cls, membership: Membership) -> Segments:
        return Segments._of(membership)

    def _kept(self) -> int | None:
        """Beside meta tensors the handle is real. In a graph it is fake, and has no values."""
        return super()._kept() if type(self.handle) is Tensor else None

    def _show(self, make: Callable[[Grouping], Any]) -> np.ndarray[Any, Any]:
        if is_jit_tracing():
            raise RuntimeError(
                "a trace would freeze `counts`, `ids`, `order` and `offsets`: use a method "
                "such as `count` instead"
            )
        return super()._show(make)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Segments,), self.__getstate__()


def build_segments(constructor: str, vector: Any, num_segments: Any, indices: Any) -> Segments:
    """Record one of the constructors that take ids, offsets or lengths."""
    has_ids = constructor == "from_ids"
    name = "segment_ids" if has_ids else constructor.removeprefix("from_")
    vector = ids_as_tensor(vector, name, droppable=has_ids)
    indices = None if indices is None else ids_as_tensor(indices, "indices")
    if isinstance(num_segments, (Tensor, np.ndarray, np.generic)):
        num_segments = num_segments.item()
    handle = segments_operator(constructor, vector, num_segments, indices)
    if not torch.compiler.is_dynamo_compiling():
        handle = transform_layers(handle)[-1]
    values = vector.numel() + 1 + (0 if indices is None else indices.numel())
    if has_ids:
        return TracedSegments(handle, num_segments, vector.numel(), values)
    count = vector.numel() - 1 if constructor == "from_offsets" else vector.numel()
    return TracedSegments(handle, count, None if indices is None else indices.numel(), values)


def handle_and_sizes(segments: Segments, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Any]]:
    """What an operator takes for a method's `self`, beside these tensors."""
    traced = _as_traced(segments)
    handle = traced.handle
    if torch.compiler.is_dynamo_compiling() and is_recorded(tensors):
        handle = keep_operator(handle, HEADER_LENGTH + traced.values)
    # Only fakes read the sizes, and under `jit.trace` they are tensors.
    return handle, [None if isinstance(size, Tensor) else size for size in traced.sizes]


def _as_traced(segments: Segments) -> TracedSegments:
    if isinstance(segments, TracedSegments):
        return segments
    home = segments._membership.home
    # The handle becomes a constant, which may be saved and then loaded by another process.
    if not torch.compiler.is_dynamo_compiling() and (
        torch.compiler.is_exporting() or is_jit_tracing()
    ):
        # `jit.trace` traces twice and compares the constants, so the grouping decides the key.
        handle = full_handle(segments._membership).copy()
        handle[:1] = np.frombuffer(hashlib.blake2b(handle[1:].data, digest_size=8).digest(), "i8")
    else:
        handle = segments._handle
    values = 2 * home.size + home.num_segments + 1
    return TracedSegments(torch.from_numpy(handle), home.num_segments, home.size, values)


def _membership_of(handle: Tensor) -> Membership:
    return membership_of(to_array(handle), handle.untyped_storage())


@torch.library.custom_op("fastseg::segments", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def segments_operator(
    constructor: str, vector: Tensor, num_segments: int | None, indices: Tensor | None
) -> Tensor:
    count = () if num_segments is None else (num_segments,)
    rows = None if indices is None else to_array(indices)
    with stream_scope([vector] if indices is None else [vector, indices]):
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
