"""The gradient rules under autograd, for eager calls and for the operators alike.

The kernels give every first derivative in reverse mode. A gradient's own derivatives come from the
same operation where that is linear, and otherwise from its `Traits.formula`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from fastseg._inputs.torch_modes import (
    is_forward_mode,
    is_recorded,
    is_traced,
    is_transforming,
    run_eagerly_after_break,
    unwrap_dead_wrappers,
)

from .derived import Differentiable, apply, pull, pullback
from .operators import gradient_operator, result_operator, sparse_gradient_operator
from .request import Request
from .spelling import decode, encode
from .tensors import TensorLayout, is_inexact, zeros_of


def result(request: Request, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The outputs of a request, which autograd and tracers follow."""
    if request.operation.traits.is_stepwise:
        tensors = [each.detach() for each in tensors]
    # Operators have only reverse mode.
    needs_function = is_transforming() or is_forward_mode()
    if needs_function and torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break("fastseg calls run eagerly in forward mode and under torch.func")
    if is_traced(tensors) and not needs_function:
        return _traced_result(request, tensors)
    if not is_recorded(tensors):
        return request.result(tensors)
    outputs: Sequence[Tensor] = apply(Result, request, *tensors)
    return outputs


def gradients(
    request: Request, names: Sequence[str], tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> dict[str, Sequence[Tensor]]:
    """The gradients of some arguments, which autograd and tracers follow."""
    if not is_compiling():
        # A pullback of `torch.func.vjp` outlives the transform that wrapped its tensors.
        operands = unwrap_dead_wrappers((*tensors, *cotangents))
        tensors, cotangents = operands[: len(tensors)], operands[len(tensors) :]
        if is_recorded(operands):
            return {name: apply(Gradient, (request, name), *operands) for name in names}
    return _first_derivatives(request, names, tensors, cotangents)


def _traced_result(request: Request, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    outputs: Sequence[Tensor] = result_operator(*encode(request, tensors))
    return outputs


def _first_derivatives(
    request: Request, names: Sequence[str], tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> dict[str, Sequence[Tensor]]:
    if not is_traced([*tensors, *cotangents]):
        return request.gradients(names, tensors, cotangents)
    encoded, arguments = encode(request, tensors), request.fill(tensors)
    found: dict[str, Sequence[Tensor]] = {
        name: [sparse_gradient_operator(*encoded, name, list(cotangents))]
        for name in names
        if request.operation.is_row_sparse(name, request.arguments)
    }
    if dense := [name for name in names if name not in found]:
        flat = iter(gradient_operator(*encoded, ",".join(dense), list(cotangents)))
        for name in dense:
            found[name] = [next(flat) for _ in request.operation.pieces(arguments[name])]
    return found


class Result(Differentiable):
    @staticmethod
    def forward(request: Request, *tensors: Tensor) -> tuple[Tensor, ...]:
        run = _traced_result if is_traced(tensors) else Request.result
        return tuple(run(request, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        Result.remember(ctx, inputs, output)
        inputs[0].snapshot()
        _save(ctx, inputs[0], inputs[1:])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        cotangents = Result.cotangents(ctx, given)
        return None, *backward(ctx, ctx.saved_tensors, ctx.needs_input_grad[1:], cotangents)


class Gradient(Differentiable):
    """One argument's gradient, as a function of the call's tensors and cotangents."""

    @staticmethod
    def forward(subject: tuple[Request, str], *operands: Tensor) -> tuple[Tensor, ...]:
        request, name = subject
        count = len(request.slots)
        return tuple(_first_derivatives(request, [name], operands[:count], operands[count:])[name])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        Gradient.remember(ctx, inputs, output)
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        request, name = ctx.subject
        directions = Gradient.cotangents(ctx, given)
        if linear := request.linear_part(name):
            return None, *_transpose(ctx, linear, name, directions)
        by_formula = pullback(request.by_formula, [own == name for own, _ in request.slots])
        return None, *pull(ctx, by_formula, directions)


def _transpose(
    ctx: Any, request: Request, name: str, directions: Sequence[Tensor]
) -> list[Tensor | None]:
    """If f is linear in x, <direction, gradient of x> is <cotangent, f at x = direction>."""
    count, operands = len(request.slots), ctx.saved_tensors
    tensors, cotangents = list(operands[:count]), operands[count:]
    needed = list(ctx.needs_input_grad[1 : 1 + count])
    for at, (argument, position) in enumerate(request.slots):
        if argument == name:
            tensors[at], needed[at] = directions[position or 0], False
    of_cotangents: Sequence[Tensor | None] = [None] * len(cotangents)
    if any(ctx.needs_input_grad[1 + count :]) and any(each.numel() for each in directions):
        of_cotangents = [each for each in result(request, tensors) if is_inexact(each)]
    return [*_pull(request, tensors, needed, cotangents), *of_cotangents]


def _save(ctx: Any, request: Request, tensors: Sequence[Tensor]) -> None:
    """Save what the gradients will read. As in torch, a sum keeps only the shape of its data."""
    pairs = list(zip([name for name, _ in request.slots], tensors, strict=True))
    wanted = {name for name, each in pairs if each.requires_grad}
    unread = request.operation.unread(wanted, request.arguments)
    ctx.request = request
    ctx.unread = [TensorLayout.of(each) for name, each in pairs if name == unread]
    ctx.save_for_backward(*[None if name == unread else each for name, each in pairs])


def backward(
    ctx: Any, saved: Sequence[Tensor | None], needed: Sequence[bool], cotangents: Sequence[Tensor]
) -> list[Tensor | None]:
    """`ctx` has the `request`, and the layouts of the `unread` tensors, which were not saved."""
    unread = iter(ctx.unread)
    tensors = [zeros_of(next(unread)) if each is None else each for each in saved]
    # A sparse tensor cannot have a tangent.
    request = ctx.request.with_dense_gradient() if is_forward_mode() else ctx.request
    return _pull(request, tensors, needed, cotangents)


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
    ctx.has_cotangent = [is_inexact(each) for each in output]
    _save(ctx, decode(text, sizes, handle), tensors)


def _operator_backward(ctx: Any, given: list[Tensor]) -> tuple[Any, ...]:
    cotangents = list(itertools.compress(given, ctx.has_cotangent))
    pulled = backward(ctx, ctx.saved_tensors, ctx.needs_input_grad[1], cotangents)
    # To torch, an empty list of sizes is a list of tensors, and so has a list of gradients.
    return None, pulled, None if ctx.sizes else [], None


result_operator.register_autograd(_operator_backward, setup_context=_setup_operator)
run_eagerly_after_break(Result.backward, Gradient.backward, _operator_backward)
