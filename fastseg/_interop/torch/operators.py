"""The `torch.library` operators that stand for fastseg calls in a traced graph."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from fastseg._errors import warn
from fastseg._inputs.tensors import TORCH_DTYPES
from fastseg._inputs.torch_modes import carries_tangents

from .spelling import decode
from .tensors import layout_of

_ALIGNMENT = 16


def _as_promised(tensor: Tensor) -> Tensor:
    """Compiled code takes an output to be contiguous and aligned, as its fake is."""
    if not tensor.is_contiguous() or tensor.data_ptr() % _ALIGNMENT:
        return tensor.clone(memory_format=torch.contiguous_format)
    # The parts of a partition on a GPU share a storage, and an operator's outputs may not.
    is_part = tensor.is_cuda and tensor.nbytes < tensor.untyped_storage().nbytes()
    return from_dlpack(to_dlpack(tensor)) if is_part else tensor


@torch.library.custom_op("fastseg::result", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def result_operator(
    request: str, tensors: list[Tensor], sizes: list[int], handle: Tensor | None
) -> list[Tensor]:
    if carries_tangents():
        warn("fastseg calls in an exported or traced program drop their tangents in forward mode")
    return [_as_promised(each) for each in decode(request, sizes, handle).result(tensors)]


@result_operator.register_fake
def _fake_result(
    request: str, tensors: list[Tensor], sizes: list[int], handle: Tensor | None
) -> list[Tensor]:
    """Arguments are not checked here, but when the graph runs."""
    decoded = decode(request, sizes, handle)
    operation = decoded.operation
    names = [name for name, _ in decoded.slots]
    pairs = list(zip(names, tensors, strict=True))
    data = next(tensor for name, tensor in pairs if name in operation.traits.data)
    # torch comes here if any tensor is on the meta device, and would return the unwritten memory.
    if any(each.is_meta for each in tensors) and not data.is_meta:
        raise TypeError("an argument is on the meta device, but the data is not")
    # A size that is a tensor is as unknown as one that was not given. Floats are never sizes.
    known = [
        layout_of(tensor) if name in operation.arrays or tensor.is_floating_point() else None
        for name, tensor in pairs
    ]
    return [
        data.new_empty([_extent(each) for each in shape], dtype=TORCH_DTYPES[dtype])
        for shape, dtype in operation.layouts(decoded.fill(known))
    ]


def _extent(extent: Any) -> Any:
    return torch.library.get_ctx().new_dynamic_size() if extent is None else extent


@torch.library.custom_op("fastseg::gradient", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def gradient_operator(
    request: str,
    tensors: list[Tensor],
    sizes: list[int],
    handle: Tensor | None,
    name: str,
    cotangents: list[Tensor],
) -> list[Tensor]:
    """`name` has the names of the arguments, joined by commas. Their gradients follow in turn."""
    names = name.split(",")
    gradients = decode(request, sizes, handle).gradients(names, tensors, cotangents)
    return [_as_promised(piece) for each in names for piece in gradients[each]]


@gradient_operator.register_fake
def _fake_gradient(
    request: str,
    tensors: list[Tensor],
    sizes: list[int],
    handle: Tensor | None,
    name: str,
    cotangents: list[Tensor],
) -> list[Tensor]:
    decoded = decode(request, sizes, handle)
    arguments = decoded.fill(tensors)
    like = cotangents[0]
    return [
        like.new_empty(piece.shape, dtype=piece.dtype)
        if isinstance(piece, Tensor)
        else like.new_empty((0, *like.shape[1:]))
        for each in name.split(",")
        for piece in decoded.operation.pieces(arguments[each])
    ]


@torch.library.custom_op(
    "fastseg::sparse_gradient", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def sparse_gradient_operator(
    request: str,
    tensors: list[Tensor],
    sizes: list[int],
    handle: Tensor | None,
    name: str,
    cotangents: list[Tensor],
) -> Tensor:
    """Inductor takes a sparse tensor only as an operator's sole output."""
    return decode(request, sizes, handle).gradients([name], tensors, cotangents)[name][0]


@sparse_gradient_operator.register_fake
def _fake_sparse_gradient(
    request: str,
    tensors: list[Tensor],
    sizes: list[int],
    handle: Tensor | None,
    name: str,
    cotangents: list[Tensor],
) -> Tensor:
    """As in torch's own fakes, no row is stored."""
    data = decode(request, sizes, handle).fill(tensors)[name]
    rows, values = data.new_empty((1, 0), dtype=torch.int64), data.new_empty((0, *data.shape[1:]))
    return torch.sparse_coo_tensor(
        rows, values, data.shape, is_coalesced=True, check_invariants=False
    )
