"""Whether torch is following a call. It offers no public way to ask most of this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as is_transforming
from torch._C import _DisableFuncTorch as without_transforms
from torch._C import _functorch, _len_torch_dispatch_stack
from torch._C import _is_tracing as is_jit_tracing
from torch._C._dynamo import eval_frame
from torch._functorch.utils import unwrap_dead_wrappers
from torch.autograd import forward_ad
from torch.compiler import is_compiling

__all__ = [
    "PLAIN_TENSORS",
    "carries_tangents",
    "has_saved_tensor_hooks",
    "has_tangent",
    "is_batched",
    "is_forward_mode",
    "is_jit_tracing",
    "is_last_backward",
    "is_plain_mode",
    "is_recorded",
    "is_traced",
    "is_transforming",
    "run_eagerly_after_break",
    "transform_layers",
    "unwrap_dead_wrappers",
    "without_transforms",
]

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


def is_plain_mode() -> bool:
    """Whether nothing follows calls but, perhaps, reverse-mode autograd."""
    return not (
        is_compiling()
        or _len_torch_dispatch_stack()
        or is_jit_tracing()
        or is_transforming()
        or forward_ad._current_level >= 0
    )


def is_last_backward(cotangents: Sequence[Tensor]) -> bool:
    """Whether nothing differentiates, batches or traces this backward pass."""
    for each in cotangents:
        if type(each) is not Tensor:
            return False
    return not torch.is_grad_enabled() and is_plain_mode()


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def carries_tangents() -> bool:
    """Whether forward mode is on, and has not been paused, as it is inside a `Function`."""
    return is_forward_mode() and torch._C._is_fwd_grad_enabled()


def has_tangent(tensor: Tensor) -> bool:
    if not is_forward_mode():
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def is_traced(tensors: Sequence[Tensor]) -> bool:
    """Whether torch must see the call as an operator: to record it, or for want of real memory."""
    if is_compiling() or _len_torch_dispatch_stack() or is_jit_tracing():
        return True
    for tensor in tensors:  # noqa: SIM110 (a generator would double the time)
        if type(tensor) not in PLAIN_TENSORS or tensor.is_meta:
            return True
    return False


def is_recorded(tensors: Sequence[Tensor]) -> bool:
    """Whether some kind of differentiation or batching may be following the tensors."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return is_transforming() or is_forward_mode()


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _grad_layers(tensor: Tensor) -> list[Tensor]:
    layers = [tensor]
    while _functorch.is_gradtrackingtensor(layers[-1]):
        layers.append(_functorch.get_unwrapped(layers[-1]))
    return layers


def is_batched(tensor: Tensor) -> bool:
    """Whether `vmap` gives each example its own values of this tensor."""
    return is_transforming() and _functorch.is_batchedtensor(_grad_layers(tensor)[-1])


def transform_layers(tensor: Tensor) -> list[Tensor]:
    """A tensor and those that `torch.func` has wrapped in it. Only the last one has memory."""
    layers = _grad_layers(tensor)
    if _functorch.is_batchedtensor(layers[-1]):
        raise TypeError(
            "vmap cannot batch the ids of a Segments, or a call whose data is not a tensor: "
            "pass tensors to a function such as unsorted_segment_sum"
        )
    return layers


def run_eagerly_after_break(*functions: Callable[..., Any]) -> None:
    """Let torch.compile inline these functions, but not compile them or their callees piecemeal."""
    skip = eval_frame._FrameAction.SKIP
    for function in functions:
        eval_frame.set_code_exec_strategy(
            function.__code__, eval_frame._FrameExecStrategy(skip, skip)
        )
