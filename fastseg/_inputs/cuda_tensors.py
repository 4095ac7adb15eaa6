"""CUDA tensors as CuPy arrays, and CuPy's work in torch's stream and on torch's memory.

Results come from torch's allocator, so `record_stream`, CUDA graphs and the memory statistics treat
them as any other tensor. Memory from CuPy's pool could be reused while another stream read it.
"""

from __future__ import annotations

from typing import Any

import cupy
import torch
from cupy import cuda
from torch import Tensor

from fastseg._backend.primitives import Array, DType
from fastseg._errors import InvalidArgumentError

from .dtypes import is_bfloat16


class _TorchMemory(cuda.UnownedMemory):  # type: ignore[misc]
    """Memory that torch allocated for CuPy."""

    __slots__ = ("storage",)


def _allocate(size: int) -> Any:
    device = cuda.runtime.getDevice()
    try:
        storage = torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error)) from None
    memory = _TorchMemory(storage.data_ptr(), size, storage, device)
    memory.storage = storage
    return cuda.MemoryPointer(memory, 0)


def view(tensor: Tensor, dtype: DType) -> Array:
    """An array over a tensor's memory. DLPack would take five times as long."""
    if dtype.isbuiltin == 2 and not is_bfloat16(dtype):
        raise TypeError(f"fastseg takes {tensor.dtype} only on the CPU, since CuPy has no float8")
    storage, size = tensor.untyped_storage(), dtype.itemsize
    memory = cuda.UnownedMemory(storage.data_ptr(), storage.nbytes(), storage, tensor.get_device())
    pointer = cuda.MemoryPointer(memory, tensor.storage_offset() * size if tensor.numel() else 0)
    strides = None if tensor.is_contiguous() else [step * size for step in tensor.stride()]
    return cupy.ndarray(tensor.shape, dtype, pointer, strides)


def is_from_torch(array: Array) -> bool:
    return type(array.data.mem) is _TorchMemory


def adopt(array: Array, dtype: torch.dtype) -> Tensor:
    """A tensor, not a view, over an array that `is_from_torch`."""
    memory, size = array.data.mem, array.itemsize
    offset = (array.data.ptr - memory.ptr) // size if array.size else 0
    strides = [step // size for step in array.strides]
    tensor = torch.empty(0, dtype=dtype, device=memory.storage.device)
    return tensor.set_(memory.storage, offset, array.shape, strides)


def _stream_of_torch(device: int) -> Any:
    return cuda.Stream.from_external(torch.cuda.current_stream(device))


def for_cupys_stream(array: Array) -> Array:
    """A tensor's array, to be read in CuPy's current stream: a copy, if torch's is another."""
    with array.device:
        theirs, ours = _stream_of_torch(array.device.id), cuda.get_current_stream()
        if theirs.ptr == ours.ptr:
            return array
        ours.wait_event(theirs.record())
        copy = array.copy("K")
        theirs.wait_event(ours.record())  # before torch changes or frees the tensor
        return copy


class Scope:
    """Within it, CuPy uses the device, and torch's stream and allocator there."""

    __slots__ = ("allocator", "device", "previous_stream")

    def __init__(self, devices: set[int]) -> None:
        if len(devices) > 1:
            raise InvalidArgumentError(
                f"the arrays are on different GPUs: devices {sorted(devices)}"
            )
        self.device = cuda.Device(devices.pop())
        self.allocator = cuda.using_allocator(_allocate)

    def __enter__(self) -> None:
        stream = _stream_of_torch(self.device.id)
        self.device.__enter__()
        self.allocator.__enter__()
        # Not `with stream`, whose exit would forget a stream that the caller chose with `use`.
        self.previous_stream = cuda.get_current_stream()
        stream.use()

    def __exit__(self, *_: object) -> None:
        self.previous_stream.use()
        self.allocator.__exit__(None, None, None)
        self.device.__exit__()
