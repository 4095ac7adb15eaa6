"""The gradient rules under autograd, for eager calls and for the operators alike."""

from __future__ import annotations

import copy
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import unwrap_dead_wrappers
from torch.autograd import Function

from fastseg._inputs.torch_modes import (
    is_plain_mode,
    is_recorded,
    is_traced,
    is_transforming,
    run_eagerly_after_break,
)

from .operators import gradient_operator, result_operator, sparse_gradient_operator
from .request import Planned, Request
from .spelling import decode, encode
from .tensors import as_tensor, is_inexact, layout_of


def result(request: Request, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The outputs of a request, which autograd and tracers follow."""
    outputs: Sequence[Tensor]
    if request.operation.traits.is_stepwise:
        tensors = [each.detach() for each in tensors]
    if is_traced(tensors):
        if torch.compiler.is_dynamo_compiling() and is_transforming():
            torch._dynamo.graph_break("torch.func transforms of fastseg calls run eagerly")
        outputs = result_operator(*encode(request, tensors))
    elif is_recorded(tensors):
        outputs = _apply(Result, request, *tensors)
    else:
        outputs = request.result(tensors)
    return outputs


def attach(output: Tensor, request: Request, tensors: Sequence[Tensor]) -> Tensor:
    """Tell autograd of a call that has already run."""
    attached: Tensor = _apply_finished((request, output), *tensors)
    return attached


def gradients(
    request: Request, names: Sequence[str], tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> dict[str, Sequence[Tensor]]:
    """The gradients of some arguments, which autograd and tracers follow."""
    operation = request.operation
    if is_traced([*tensors, *cotangents]):
        return _traced_gradients(request, names, tensors, cotangents)
    # A pullback of `torch.func.vjp` outlives the transform that wrapped its tensors.
    operands = unwrap_dead_wrappers((*tensors, *cotangents))
    tensors, cotangents = operands[: len(tensors)], operands[len(tensors) :]
    if not is_recorded(operands):
        return request.gradients(names, tensors, cotangents)
    if operation.traits.backward is not None and not all(map(request.linear_part, names)):
        return _by_backward_rule(request, names, tensors, cotangents)
    return {name: _apply(Gradient, request, name, *operands) for name in names}


def _traced_gradients(
    request: Request, names: Sequence[str], tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> dict[str, Sequence[Tensor]]:
    encoded, arguments = encode(request, tensors), request.fill(tensors)
    found: dict[str, Sequence[Tensor]] = {
        name: [sparse_gradient_operator(*encoded, name, list(cotangents))]
        for name in filter(request.is_row_sparse, names)
    }
    if dense := [name for name in names if name not in found]:
        flat = iter(gradient_operator(*encoded, ",".join(dense), list(cotangents)))
        for name in dense:
            found[name] = [next(flat) for _ in request.operation.pieces(arguments[name])]
    return found


def _by_backward_rule(
    request: Request, names: Sequence[str], tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> dict[str, Sequence[Tensor]]:
    """The gradients by `Traits.backward`, whose calls autograd can differentiate again."""
    operation, traits = request.operation, request.operation.traits
    assert traits.backward is not None
    arguments = operation.defaults | request.fill(tensors)
    given = {
        name: as_tensor(arguments[name])
        for name in (*traits.data, *traits.weights)
        if arguments[name] is not None
    }
    operation.differentiated(names, {name: layout_of(each) for name, each in given.items()})
    device = cotangents[0].device
    for name, each in given.items():
        arguments[name] = each.to(device, torch.complex128 if each.is_complex() else torch.float64)
    wide = [each.double() for each in cotangents]
    cotangent = wide[0] if operation.has_one_cotangent(len(wide)) else wide
    found = traits.backward(torch, names, cotangent, **arguments)
    return {name: [found[name].to(given[name].dtype)] for name in names}


def _apply(function: Any, *args: Any) -> Any:
    if is_transforming():
        return function.apply(*args)
    # `Function.apply` would add a call of `inspect.signature`, which outlasts a small call.
    return super(Function, function).apply(*args)


class _Function(Function):
    @classmethod
    def vmap(cls, info: Any, dims: tuple[int | None, ...], *args: Any) -> Any:
        """Make one call per example."""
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
        _save(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_backward(ctx, ctx.needs_input_grad[1:], cotangents)


class FinishedResult(Function):
    @staticmethod
    def forward(ctx: Any, finished: tuple[Request, Tensor], *tensors: Tensor) -> Tensor:
        _save(ctx, finished[0], tensors, finished[1:])
        return finished[1]

    backward = staticmethod(Result.backward)


_apply_finished: Any = super(Function, FinishedResult).apply


class Gradient(_Function):
    """A gradient as a function of the call's tensors and cotangents, for second derivatives."""

    @staticmethod
    def forward(request: Request, name: str, *operands: Tensor) -> tuple[Tensor, ...]:
        count = len(request.slots)
        return tuple(request.gradients([name], operands[:count], operands[count:])[name])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.request, ctx.argument, *operands = inputs
        ctx.save_for_backward(*operands)

    @staticmethod
    def backward(ctx: Any, *directions: Tensor) -> tuple[Tensor | None, ...]:
        """If f is linear in x, <direction, gradient of x> is <cotangent, f at x = direction>."""
        name, operands = ctx.argument, ctx.saved_tensors
        request = ctx.request.linear_part(name)
        if request is None:
            raise NotImplementedError(
                f"fastseg has no second derivative of this call to {ctx.request.operation.name} in "
                f"{name}: it has them where the result is linear in the argument, as in sums and "
                "means"
            )
        count = len(request.slots)
        tensors, cotangents = list(operands[:count]), operands[count:]
        needed = list(ctx.needs_input_grad[2 : 2 + count])
        for at, (argument, position) in enumerate(request.slots):
            if argument == name:
                tensors[at], needed[at] = directions[position or 0], False
        of_cotangents: Sequence[Tensor | None] = [None] * len(cotangents)
        if any(ctx.needs_input_grad[2 + count :]) and any(each.numel() for each in directions):
            of_cotangents = [each for each in result(request, tensors) if is_inexact(each)]
        return None, None, *_pull(request, tensors, needed, cotangents), *of_cotangents


def _save(ctx: Any, request: Request, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Save what the gradients will read. As in torch, a sum keeps only the shape of its data."""
    operation, traits, arguments = request.operation, request.operation.traits, request.arguments
    for name in operation.arrays:
        if arguments.get(name) is not None:
            # Autograd would not notice a change to a list or a NumPy array.
            snapshot = copy.deepcopy if traits.takes_lists else copy.copy
            arguments[name] = snapshot(arguments[name])
    saved: list[Tensor | None] = list(tensors)
    layouts = {}
    wanted = {name for (name, _), each in zip(request.slots, tensors) if each.requires_grad}  # noqa: B905
    unread = next(iter(wanted), traits.data[0])
    if len(wanted) <= 1 and unread in traits.data and request.linear_part(unread):
        for at, tensor in enumerate(tensors):
            if request.slots[at][0] == unread:
                saved[at], layouts[at] = None, (tensor.shape, tensor.dtype, tensor.device)
    elif isinstance(request.planned, Planned):
        # An empty tensor holds the forward call, so that it is freed when saved tensors are.
        keeper = torch.empty(0)
        keeper.planned = request.planned  # type: ignore[attr-defined]
        request.planned = weakref.ref(request.planned)
        saved.append(keeper)
    ctx.request, ctx.layouts = request, layouts
    ctx.has_cotangent = [is_inexact(each) for each in outputs]
    ctx.save_for_backward(*saved)


def _backward(
    ctx: Any, needed: Sequence[bool], cotangents: Sequence[Tensor]
) -> list[Tensor | None]:
    tensors = list(ctx.saved_tensors[: len(ctx.request.slots)])
    if ctx.layouts and type(cotangents[0]) is Tensor and _is_last_derivative():
        gradient = ctx.request.quick_gradient(tensors, cotangents[0])
        if gradient is not None:
            return [gradient if at in ctx.layouts else None for at in range(len(tensors))]
    for at, (shape, dtype, device) in ctx.layouts.items():
        tensors[at] = torch.zeros((), dtype=dtype, device=device).expand(shape)
    inexact = list(itertools.compress(cotangents, ctx.has_cotangent))
    return _pull(ctx.request, tensors, needed, inexact)


def _is_last_derivative() -> bool:
    """Whether nothing differentiates, batches or traces this backward pass."""
    return not torch.is_grad_enabled() and is_plain_mode()


def _pull(
    request: Request,
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
    cotangents: Sequence[Tensor],
) -> list[Tensor | None]:
    """A gradient for each of the tensors that needs one."""
    names = list(dict.fromkeys(name for name, _ in itertools.compress(request.slots, needed)))
    found = gradients(request, names, tensors, cotangents) if names else {}
    return [
        found[name][position or 0].to(tensor.device) if is_needed else None
        for (name, position), tensor, is_needed in zip(request.slots, tensors, needed, strict=True)
    ]


def _setup_operator(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    text, tensors, sizes, handle = inputs
    ctx.sizes = sizes
    _save(ctx, decode(text, sizes, handle), tensors, output)


def _operator_backward(ctx: Any, cotangents: list[Tensor]) -> tuple[Any, ...]:
    pulled = _backward(ctx, ctx.needs_input_grad[1], cotangents)
    # To torch, an empty list of sizes is a list of tensors, and so has a list of gradients.
    return None, pulled, None if ctx.sizes else [], None


result_operator.register_autograd(_operator_backward, setup_context=_setup_operator)
run_eagerly_after_break(Result.backward, Gradient.backward, _operator_backward)
