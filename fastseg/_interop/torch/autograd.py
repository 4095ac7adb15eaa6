"""The gradient rules under autograd, for eager calls and for the operators alike."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import unwrap_dead_wrappers
from torch.autograd import Function

from fastseg._dispatch import Call
from fastseg._inputs.torch_modes import (
    is_recorded,
    is_traced,
    is_transforming,
    run_eagerly_after_break,
)
from fastseg._interop import ARRAY_NAMES

from .operators import decode, encode, gradient_operator, result_operator
from .request import Planned, Request


def result(request: Request, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The outputs of a request, which autograd and tracers follow."""
    outputs: Sequence[Tensor]
    if is_traced(tensors):
        if torch.compiler.is_dynamo_compiling() and is_transforming():
            torch._dynamo.graph_break("torch.func transforms of fastseg calls run eagerly")
        outputs = result_operator(*encode(request, tensors))
    elif is_recorded(tensors):
        outputs = _apply(Result, request, *tensors)
    else:
        outputs = request.result(tensors)
    return outputs


def attach(output: Tensor, call: Call[Any], request: Request, tensors: Sequence[Tensor]) -> Tensor:
    """Tell autograd of a call that has already run."""
    request.keep(call, tensors)
    attached: Tensor = _apply_finished((request, output), *tensors)
    return attached


def gradient(
    request: Request, name: str, tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> Sequence[Tensor]:
    """The gradient of an argument, which autograd and tracers follow."""
    gradients: Sequence[Tensor]
    if is_traced([*tensors, *cotangents]):
        gradients = gradient_operator(*encode(request, tensors), name, list(cotangents))
    else:
        # A pullback of `torch.func.vjp` outlives the transform that wrapped its tensors.
        operands = unwrap_dead_wrappers((*tensors, *cotangents))
        gradients = _apply(Gradient, request, name, *operands)
    return gradients


def _apply(function: Any, *args: Any) -> Any:
    if is_transforming():
        return function.apply(*args)
    # `Function.apply` would add a call of `inspect.signature`, which outlasts a small call.
    return super(Function, function).apply(*args)


class _Function(Function):
    @classmethod
    def vmap(cls, info: Any, dims: tuple[int | None, ...], *args: Any) -> Any:
        """One call an example."""
        pairs = list(zip(args, dims, strict=True))
        if not info.batch_size:
            # An example of zeros gives the shapes of the outputs.
            zeros = (arg if dim is None else arg.sum(dim, dtype=arg.dtype) for arg, dim in pairs)
            return tuple(output[None][:0] for output in _apply(cls, *zeros)), 0
        examples = [
            _apply(cls, *(arg if dim is None else arg.select(dim, at) for arg, dim in pairs))
            for at in range(info.batch_size)
        ]
        return tuple(map(torch.stack, zip(*examples, strict=True))), 0

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Any:
        raise NotImplementedError("fastseg has no forward-mode derivatives: use reverse mode")


class Result(_Function):
    @staticmethod
    def forward(request: Request, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(request.result(tensors, keep=True))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, inputs[0], inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_pull(ctx.request, _restore(ctx), ctx.needs_input_grad[1:], cotangents)


class FinishedResult(Function):
    @staticmethod
    def forward(ctx: Any, finished: tuple[Request, Tensor], *tensors: Tensor) -> Tensor:
        _save(ctx, finished[0], tensors)
        return finished[1]

    backward = staticmethod(Result.backward)


_apply_finished: Any = super(Function, FinishedResult).apply


class Gradient(_Function):
    """A gradient as a function of the call's tensors and cotangents, for second derivatives."""

    @staticmethod
    def forward(request: Request, name: str, *operands: Tensor) -> tuple[Tensor, ...]:
        count = len(request.slots)
        return tuple(request.gradient(name, operands[:count], operands[count:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.request, ctx.argument, *operands = inputs
        ctx.save_for_backward(*operands)

    @staticmethod
    def backward(ctx: Any, *directions: Tensor) -> tuple[Tensor | None, ...]:
        """If f is linear in x, <direction, gradient of x> is <cotangent, f at x = direction>."""
        request, name, operands = ctx.request, ctx.argument, ctx.saved_tensors
        operation = request.operation
        if not request.is_linear_in(name):
            raise NotImplementedError(
                f"fastseg has no second derivative of this call to {operation.name} in {name}: "
                "it has them where the result is linear in the argument, as in sums and means"
            )
        if operation.has_fill_value:
            request = Request(operation, request.arguments | {"fill_value": 0}, request.slots)
        count = len(request.slots)
        tensors, cotangents = list(operands[:count]), operands[count:]
        needed = list(ctx.needs_input_grad[2 : 2 + count])
        for at, (argument, position) in enumerate(request.slots):
            if argument == name:
                tensors[at], needed[at] = directions[position or 0], False
        of_cotangents: Sequence[Tensor | None] = [None] * len(cotangents)
        if any(ctx.needs_input_grad[2 + count :]) and any(each.numel() for each in directions):
            of_cotangents = result(request, tensors)
        return None, None, *_pull(request, tensors, needed, cotangents), *of_cotangents


def _save(ctx: Any, request: Request, tensors: Sequence[Tensor]) -> None:
    """Save what the gradients will read. As in torch, a sum keeps only the shape of its data."""
    operation, arguments = request.operation, request.arguments
    for name in ARRAY_NAMES.intersection(arguments):
        if arguments[name] is not None:
            # Autograd would not notice a change to a list or a NumPy array.
            snapshot = copy.copy if operation.is_simple else copy.deepcopy
            arguments[name] = snapshot(arguments[name])
    saved: list[Tensor | None] = list(tensors)
    layouts = {}
    if request.is_linear_in(operation.data):
        for at, tensor in enumerate(tensors):
            if request.slots[at][0] == operation.data:
                saved[at], layouts[at] = None, (tensor.shape, tensor.dtype, tensor.device)
            elif tensor.requires_grad:
                saved, layouts = list(tensors), {}
                break
    elif isinstance(request.planned, Planned):
        # An empty tensor holds the forward call, so that it is freed when saved tensors are.
        keeper = torch.empty(0)
        keeper.planned = request.planned  # type: ignore[attr-defined]
        request.planned = weakref.ref(request.planned)
        saved.append(keeper)
    ctx.request, ctx.layouts = request, layouts
    ctx.save_for_backward(*saved)


def _restore(ctx: Any) -> list[Tensor]:
    tensors = list(ctx.saved_tensors[: len(ctx.request.slots)])
    for at, (shape, dtype, device) in ctx.layouts.items():
        tensors[at] = torch.zeros((), dtype=dtype, device=device).expand(shape)
    return tensors


def _pull(
    request: Request,
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
    cotangents: Sequence[Tensor],
) -> list[Tensor | None]:
    """A gradient for each of the tensors that needs one."""
    by_name: dict[str, Sequence[Tensor]] = {}
    gradients: list[Tensor | None] = []
    for (name, position), tensor, is_needed in zip(request.slots, tensors, needed, strict=True):
        if is_needed and name not in by_name:
            by_name[name] = gradient(request, name, tensors, cotangents)
        gradients.append(by_name[name][position or 0].to(tensor.device) if is_needed else None)
    return gradients


def _setup_operator(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    text, tensors, sizes, handle = inputs
    ctx.sizes = sizes
    _save(ctx, decode(text, sizes, handle), tensors)


def _operator_backward(ctx: Any, cotangents: list[Tensor]) -> tuple[Any, ...]:
    gradients = _pull(ctx.request, _restore(ctx), ctx.needs_input_grad[1], cotangents)
    # To torch, an empty list of sizes is a list of tensors, and so has a list of gradients.
    return None, gradients, None if ctx.sizes else [], None


result_operator.register_autograd(_operator_backward, setup_context=_setup_operator)
run_eagerly_after_break(Result.backward, Gradient.backward, _operator_backward)
