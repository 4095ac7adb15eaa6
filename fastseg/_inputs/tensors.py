"""Tensors as NumPy or CuPy arrays and back, over the same memory."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from fastseg._backend.primitives import Array, DType
from fastseg._errors import InvalidArgumentError

from .devices import is_on_gpu
from .dtypes import NAMES
from .torch_modes import has_tangent, is_plain_mode, transform_layers, without_transforms

_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")

_COMPUTED = [name for names in NAMES.values() for name in names]

TORCH_DTYPES: dict[DType, torch.dtype] = {
    np.dtype(getattr(ml_dtypes, name, name)): getattr(torch, name)
    for name in (*_COMPUTED, *_FLOAT8)
}
_NUMPY_DTYPES = {ours: dtype for dtype, ours in TORCH_DTYPES.items()}

# NumPy neither imports nor exports the dtypes of ml_dtypes, so they travel as integers.
_CARRIERS: dict[DType, DType] = {
    dtype: np.dtype(f"int{8 * dtype.itemsize}") for dtype in TORCH_DTYPES if dtype.isbuiltin == 2
}

_NATIVE_REALS = frozenset(
    ours for dtype, ours in TORCH_DTYPES.items() if dtype not in _CARRIERS and dtype.kind != "c"
)

_HOST_SCOPE = contextlib.nullcontext()


class _Exported:
    """A CPU tensor for `numpy.from_dlpack`.

    `Tensor.numpy` would forbid resizing the caller's tensor from then on, and `Tensor.__dlpack__`
    takes longer than a small call.
    """

    __slots__ = ("tensor",)
    tensor: Tensor

    def __dlpack__(self, dl_device: Any = None, copy: Any = None, max_version: Any = None) -> Any:
        return to_dlpack(self.tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()


def numpy_dtype(tensor: Tensor) -> DType:
    dtype = _NUMPY_DTYPES.get(tensor.dtype)
    if dtype is None:
        accepted = ", ".join(_COMPUTED)
        raise TypeError(f"fastseg does not take dtype {tensor.dtype}; it accepts {accepted}")
    return dtype


def to_array(tensor: Tensor) -> Array:
    """The tensor's memory as an array to read, which autograd does not follow.

    Only use the array of a CUDA tensor within a `stream_scope`.
    """
    if tensor.dtype in _NATIVE_REALS and tensor.is_cpu and not tensor.is_neg():
        try:
            if tensor.data_ptr():
                return _from_host(tensor)
        except RuntimeError:
            require_dense(tensor)
            raise
    require_dense(tensor)
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        # Such a tensor's values are not the ones in its memory.
        tensor = tensor.detach().clone()
    return _view(tensor, writable=False)


def as_constant(tensor: Tensor) -> Array:
    """The array of a tensor in a call whose result will not be a tensor."""
    if tensor.is_cpu and not tensor.requires_grad and is_plain_mode():
        return to_array(tensor)
    layers = transform_layers(tensor)
    requires_grad = torch.is_grad_enabled() and any(layer.requires_grad for layer in layers)
    if requires_grad or has_tangent(tensor):
        raise TypeError(
            "a tensor requires grad or has a tangent, but the data is not a tensor, so the result "
            "can have no derivative: make the data a tensor, or use .detach()"
        )
    with without_transforms():
        array = to_array(layers[-1])
    return _cuda().for_cupys_stream(array) if tensor.is_cuda else array


def to_writable_array(tensor: Tensor) -> Array:
    require_dense(tensor)
    return _view(tensor, writable=True)


def require_dense(tensor: Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("fastseg takes dense tensors, not sparse or nested ones: use .to_dense()")


def _view(tensor: Tensor, writable: bool) -> Array:
    dtype = numpy_dtype(tensor)
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise InvalidArgumentError("a tensor's storage has been freed")
    if tensor.is_cuda:
        return _cuda().view(tensor, dtype)
    tensor = tensor.detach()
    if dtype in _CARRIERS:
        tensor = tensor.view(TORCH_DTYPES[_CARRIERS[dtype]])
    if not tensor.is_cpu:
        raise TypeError(f"fastseg takes CPU and CUDA tensors, not one on {tensor.device}")
    return (tensor.numpy() if writable else _from_host(tensor)).view(dtype)


def _from_host(tensor: Tensor) -> Array:
    exported = _Exported()
    exported.tensor = tensor
    return np.from_dlpack(exported)  # type: ignore[arg-type]


def to_tensor(array: Array) -> Tensor:
    """A tensor that takes over a result's memory."""
    dtype = array.dtype
    if type(array) is not np.ndarray and is_on_gpu(array) and _cuda().is_from_torch(array):
        adopted: Tensor = _cuda().adopt(array, TORCH_DTYPES[dtype])
        return adopted
    if dtype in _CARRIERS:
        # Detached, so that autograd sees a tensor of its own and not a view.
        return to_tensor(array.view(_CARRIERS[dtype])).view(TORCH_DTYPES[dtype]).detach()
    if type(array) is np.ndarray:
        return torch.from_numpy(array)
    return torch.from_numpy(np.array(array)) if np.isscalar(array) else from_dlpack(array)


def stream_scope(tensors: Sequence[Tensor]) -> contextlib.AbstractContextManager[Any]:
    """Make CuPy launch on the tensors' GPU, in torch's current stream, and allocate from torch."""
    scope: contextlib.AbstractContextManager[Any] = _HOST_SCOPE
    for tensor in tensors:
        if tensor.is_cuda:
            scope = _cuda().Scope({each.get_device() for each in tensors if each.is_cuda})
            break
    return scope


@functools.cache
def _cuda() -> Any:
    try:
        from . import cuda_tensors
    except ModuleNotFoundError as error:
        error.add_note("CUDA tensors need CuPy: install fastseg's cuda12 or cuda13 extra")
        raise
    return cuda_tensors
