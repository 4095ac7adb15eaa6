"""Arguments of any kind as tensors, and tensors as layouts."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastseg._inputs.arrays import as_array
from fastseg._inputs.columns import column_ids, read_column
from fastseg._inputs.tensors import numpy_dtype, to_tensor
from fastseg._plans.call import Layout


class TensorLayout(NamedTuple):
    shape: Any
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor) -> TensorLayout:
        return cls(tensor.shape, tensor.dtype, tensor.device)


def zeros_of(layout: TensorLayout) -> Tensor:
    """Zeros that take no memory."""
    shape, dtype, device = layout
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


def layout_of(value: Any) -> Layout:
    if isinstance(value, Tensor):
        return Layout(tuple(value.shape), numpy_dtype(value))
    array = as_array(value)
    return Layout(array.shape, array.dtype)


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_bare(value: Any) -> bool:
    return isinstance(value, list | tuple | range) and not value


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if is_bare(value):
        return torch.zeros(0, dtype=torch.int64)
    # By way of NumPy, so that Python floats keep their 64 bits.
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(np.asarray(list(value) if isinstance(value, range) else value))
    # A copy, since torch has no read-only or reversed tensors, and knows one name for each dtype.
    array = as_array(value)
    return to_tensor(array.astype(array.dtype.name))


def ids_as_tensor(value: Any, name: str, droppable: bool = False) -> Tensor:
    """A column's null becomes -1 if it is `droppable`, and is otherwise refused."""
    may_be_column = not (isinstance(value, Tensor) or torch.compiler.is_dynamo_compiling())
    if may_be_column and (column := read_column(value)):
        value = column_ids(column, name, droppable)
    return as_tensor(value)
