"""A sum by ids of CPU tensors, which replaces `scatter_add_` and so must cost no more than that.

Its gradient needs only the ids, so it can do without the bookkeeping of `eager`.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from fastseg._inputs.tensors import to_array, to_tensor
from fastseg._inputs.torch_modes import PLAIN_TENSORS, is_last_backward, run_eagerly_after_break
from fastseg._plans.gradients import rows_of
from fastseg._registry import Operation

from . import autograd
from .request import Request

NAMES = frozenset({"segment_sum", "unsorted_segment_sum"})


def run_if_ready(operation: Operation, data: Any, ids: Any, segments: Any) -> Tensor | None:
    """The result in torch's plain mode, or None unless the quick way takes the arguments."""
    if not (type(data) in PLAIN_TENSORS and type(ids) is Tensor and data.is_cpu and ids.is_cpu):
        return None
    quick: Any = operation.traits.quick
    found = quick((to_array(data), to_array(ids), segments), {})
    if found is None:
        return None
    result = to_tensor(found)
    if data.requires_grad and torch.is_grad_enabled():
        result = _apply((operation, segments, result), data, ids)
    return result


class Summed(Function):
    """Tells autograd of a sum that has already run."""

    @staticmethod
    def forward(ctx: Any, finished: tuple[Operation, Any, Tensor], _: Tensor, ids: Tensor) -> Any:
        ctx.operation, ctx.segments, result = finished
        ctx.save_for_backward(ids)
        return result

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (ids,) = ctx.saved_tensors
        if is_last_backward((cotangent,)):
            vector = to_array(ids).ravel()
            return None, to_tensor(rows_of(to_array(cotangent), vector, vector.shape)), None
        arguments = {"data": None, "segment_ids": None, "num_segments": ctx.segments}
        call = SimpleNamespace(
            request=Request(ctx.operation, arguments, [("data", None), ("segment_ids", None)]),
            unread=[((*ids.shape, *cotangent.shape[1:]), cotangent.dtype, cotangent.device)],
        )
        return None, *autograd.backward(call, (None, ids), (True, False), (cotangent,))


_apply: Any = super(Function, Summed).apply
run_eagerly_after_break(Summed.backward)
