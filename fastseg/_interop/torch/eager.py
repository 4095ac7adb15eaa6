"""The usual eager call, in as few steps as it can take: Python outlasts a small call's kernels.

A call is planned at most once. Its backward pass goes straight back to that plan, unless something
differentiates, batches or traces the pass. All else is left to `autograd`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from fastseg._inputs.devices import backend_of
from fastseg._inputs.dtypes import KINDS
from fastseg._inputs.tensors import stream_scope, to_array, to_tensor
from fastseg._inputs.torch_modes import (
    PLAIN_TENSORS,
    has_saved_tensor_hooks,
    is_last_backward,
    is_plain_mode,
    run_eagerly_after_break,
)
from fastseg._plans.call import Call
from fastseg._registry import Operation
from fastseg._segments import Segments

from . import autograd, summed
from .request import Request, Slot, gradient_as_tensor
from .tensors import is_inexact

_PLAIN_VALUES = frozenset({int, float, bool, str, type(None), np.ndarray, Segments})
_ZEROS = bytes(16)


def run_if_plain(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do as `run` does, if the arguments and torch's modes are the usual ones. Else None."""
    traits = operation.traits
    if not is_plain_mode() or traits.takes_lists or "out" in kwargs:
        return None
    if operation.name in summed.NAMES and len(args) == 3 and not kwargs:
        result = summed.run_if_ready(operation, *args)
        if result is not None:
            return result
    arguments = dict(zip(operation.positional, args), **kwargs)  # noqa: B905
    is_tensor = type(arguments.get(traits.data[0])) in PLAIN_TENSORS
    if not is_tensor or len(arguments) != len(args) + len(kwargs):
        return None
    call = _EagerCall()
    call.operation, call.arguments = operation, arguments
    call.arrays = arrays = arguments.copy()
    call.names, call.wanted, call.is_on_gpu = [], [], False
    is_recording = torch.is_grad_enabled() and not traits.is_stepwise
    tensors = []
    for name, value in arguments.items():
        if type(value) in PLAIN_TENSORS:
            if not value.is_cpu:
                if not value.is_cuda:
                    return None
                call.is_on_gpu = True
            arguments[name], arrays[name] = None, to_array(value)
            call.names.append(name)
            tensors.append(value)
            if is_recording and value.requires_grad:
                if name not in traits.differentiable or KINDS[arrays[name].dtype] not in "fc":
                    return None
                call.wanted.append(name)
        elif type(value) not in _PLAIN_VALUES:
            return None
    if not call.is_on_gpu:
        return call.run(tensors, len(args))
    with stream_scope(tensors):
        return call.run(tensors, len(args))


class _EagerCall:
    """`arguments` has None for each tensor in `names`, where `arrays` has the tensor's array."""

    __slots__ = (
        "addresses",
        "arguments",
        "arrays",
        "is_on_gpu",
        "names",
        "operation",
        "plan",
        "unread",
        "wanted",
    )
    operation: Operation
    arguments: dict[str, Any]
    arrays: dict[str, Any]
    names: list[str]
    wanted: list[str]
    is_on_gpu: bool
    addresses: list[int]
    plan: Call[Any] | None
    unread: list[Any]

    def run(self, tensors: list[Tensor], positional: int) -> Any:
        operation, arrays = self.operation, self.arrays
        unread = operation.unread(self.wanted, arrays) if self.wanted else None
        for name in operation.arrays if self.wanted else ():
            if self.arguments.get(name) is not None:
                # Autograd would not notice a change to a NumPy array.
                self.arguments[name] = arrays[name] = np.copy(arrays[name])
        result = self.plan = None
        # A plan keeps the order and the statistics that a gradient which reads the data needs.
        if operation.traits.quick and (unread or not self.wanted):
            named = {} if positional == len(arrays) else dict([*arrays.items()][positional:])
            result = operation.traits.quick((*arrays.values(),)[:positional], named)
        if result is None:
            self.plan = operation.plan(**arrays)
            result = self.plan.result()
        pack = operation.traits.pack
        outputs = to_tensor(result) if pack is None else tuple(map(to_tensor, result))
        if self.wanted:
            outputs = _apply((self, unread, outputs), *tensors)
        return outputs if pack is None else pack(outputs)

    def let_go(self, name: str) -> None:
        """Hold zeros, which take no memory, in place of data that the gradient will not read."""
        data = self.arrays[name]
        if type(data) is np.ndarray:
            zeros = np.ndarray(data.shape, data.dtype, _ZEROS, 0, (0,) * data.ndim)
        else:
            xp = backend_of(data).xp
            zeros = xp.broadcast_to(xp.zeros((), data.dtype), data.shape)
        self.arrays[name] = zeros
        self.plan = self.plan and self.plan.without_data(data, zeros)

    def gradients(
        self, arrays: dict[str, Any], plan: Call[Any] | None, cotangents: Sequence[Tensor]
    ) -> list[Tensor | None]:
        operation, wanted = self.operation, self.wanted
        is_one = operation.has_one_cotangent(len(cotangents))
        cotangent = to_array(cotangents[0]) if is_one else list(map(to_array, cotangents))
        quick = operation.traits.quick_gradient
        gradient = quick(arrays, cotangent) if quick and self.unread else None
        if gradient is not None:
            found = {wanted[0]: gradient}
        else:
            found = (plan or operation.plan(**arrays)).gradients(wanted, cotangent)
        return [
            gradient_as_tensor(found[name], arrays[name]) if name in found else None
            for name in self.names
        ]

    @property
    def request(self) -> Request:
        slots: list[Slot] = [(name, None) for name in self.names]
        return Request(self.operation, self.arguments, slots)


class Finished(Function):
    """Tells autograd of a call that has already run."""

    @staticmethod
    def forward(ctx: Any, finished: tuple[_EagerCall, str | None, Any], *tensors: Tensor) -> Any:
        call, unread, outputs = finished
        saved: list[Any] = list(tensors)
        call.unread = []
        if unread:
            at = call.names.index(unread)
            data, saved[at] = tensors[at], None
            call.unread.append((data.shape, data.dtype, data.device))
            call.let_go(unread)
        call.addresses = _addresses(saved)
        if has_saved_tensor_hooks():  # which may want the tensors' memory freed
            call.arrays, call.plan = {}, None
        ctx.call = call
        ctx.save_for_backward(*saved)
        return outputs

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        call, saved = ctx.call, ctx.saved_tensors
        cotangents = given if len(given) == 1 else list(filter(is_inexact, given))
        arrays, plan = call.arrays, call.plan
        call.arrays, call.plan = {}, None  # as autograd is about to free the saved tensors
        # Saved tensors can move, as to shared memory, and the old arrays would then dangle.
        if not (arrays and call.addresses == _addresses(saved) and is_last_backward(cotangents)):
            return None, *autograd.backward(call, saved, ctx.needs_input_grad[1:], cotangents)
        if not call.is_on_gpu:
            return None, *call.gradients(arrays, plan, cotangents)
        # Beside CPU data, the ids or weights may be the only tensors on the GPU.
        with stream_scope([*cotangents, *(each for each in saved if each is not None)]):
            pairs = zip(call.gradients(arrays, plan, cotangents), saved, strict=True)
        return None, *(x if x is None or like is None else x.to(like.device) for x, like in pairs)


def _addresses(saved: Sequence[Tensor | None]) -> list[int]:
    return [each.data_ptr() for each in saved if each is not None]


_apply: Any = super(Function, Finished).apply
run_eagerly_after_break(Finished.backward)
