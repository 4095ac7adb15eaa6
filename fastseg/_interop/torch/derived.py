"""Derivatives of any order, in either mode, of a function that reverse-mode autograd can follow.

Each derivative is one `Function`, whose own derivatives are again such. Inside it no `torch.func`
transform is active, so the function sees plain tensors, and may build a `Segments` from them.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd import Function

from fastseg._inputs.torch_modes import (
    has_saved_tensor_hooks,
    is_transforming,
    run_eagerly_after_break,
    unwrap_dead_wrappers,
)

from .tensors import TensorLayout, is_inexact, zeros_of

Mapping: TypeAlias = Callable[..., Sequence[Tensor]]
"""Takes tensors, and gives float or complex ones."""


def apply(function: Any, *args: Any) -> Any:
    if is_transforming():
        return function.apply(*args)
    # `Function.apply` would add a call of `inspect.signature`, which outlasts a small call.
    return super(Function, function).apply(*unwrap_dead_wrappers(args))


class Differentiable(Function):
    """A `Function` of one object and then tensors. Its `backward` gives it forward mode too."""

    @classmethod
    def remember(cls, ctx: Any, inputs: tuple[Any, ...], outputs: Sequence[Tensor]) -> None:
        ctx.function, ctx.subject = cls, inputs[0]
        ctx.outputs = [TensorLayout.of(each) if is_inexact(each) else None for each in outputs]
        ctx.save_for_forward(*inputs[1:])
        # Otherwise a tensor that has no tangent would look like one whose tangent is zero.
        ctx.set_materialize_grads(False)

    @staticmethod
    def cotangents(ctx: Any, given: Sequence[Tensor | None]) -> list[Tensor]:
        """A dense one for each float or complex output."""
        pairs = zip(given, ctx.outputs, strict=True)
        return [zeros_of(like) if each is None else _dense(each) for each, like in pairs if like]

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        """Only `apply` may touch the tensors, as an outer forward mode sees nothing else here."""
        function, subject, tensors = ctx.function, ctx.subject, ctx.saved_tensors
        if not any(ctx.outputs):
            return (None,) * len(ctx.outputs)

        def mapping(*operands: Tensor) -> list[Tensor]:
            return list(filter(is_inexact, apply(function, subject, *operands)))

        moves = [each is not None for each in tangents[1:]]
        given = itertools.compress(tangents[1:], moves)
        found = iter(apply(Derived, _pushforward(mapping, moves), *tensors, *given))
        return tuple(like and next(found) for like in ctx.outputs)

    @classmethod
    def vmap(cls, info: Any, dims: tuple[int | None, ...], *args: Any) -> Any:
        """Make one call per example."""
        subject, pairs = args[0], list(zip(args[1:], dims[1:], strict=True))

        def run(pick: Callable[[Tensor, int], Tensor]) -> list[Tensor]:
            example = [each if dim is None else pick(each, dim) for each, dim in pairs]
            return list(map(_dense, apply(cls, subject, *example)))

        if not info.batch_size:
            # An example of zeros gives the shapes of the outputs.
            outputs = run(lambda each, dim: each.sum(dim, dtype=each.dtype))
            return tuple(output[None][:0] for output in outputs), 0
        examples = [run(partial(torch.select, index=at)) for at in range(info.batch_size)]
        return tuple(map(torch.stack, zip(*examples, strict=True))), 0


class Derived(Differentiable):
    @staticmethod
    def forward(mapping: Mapping, *tensors: Tensor) -> tuple[Tensor, ...]:
        # The graph that `mapping` builds ends here, and is no business of the caller's modes.
        with torch.inference_mode(False), torch.no_grad(), _without_saved_tensor_hooks():
            plain = [each.clone() if each.is_inference() else each.detach() for each in tensors]
            return tuple(mapping(*plain))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        Derived.remember(ctx, inputs, output)
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *pull(ctx, ctx.subject, Derived.cotangents(ctx, given))


def _without_saved_tensor_hooks() -> contextlib.AbstractContextManager[None]:
    if not has_saved_tensor_hooks():
        return contextlib.nullcontext()  # torch.func forbids even hooks that do nothing
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)


def pull(ctx: Any, mapping: Mapping, cotangents: Sequence[Tensor]) -> list[Tensor | None]:
    """The backward pass of a `Differentiable` that has the same derivatives as `mapping`."""
    needed = ctx.needs_input_grad[1:]
    found = iter(apply(Derived, pullback(mapping, needed), *ctx.saved_tensors, *cotangents))
    return [next(found) if is_needed else None for is_needed in needed]


def pullback(mapping: Mapping, moves: Sequence[bool]) -> Mapping:
    """From the tensors and then the cotangents, to the gradients of the tensors that move."""

    def pulled(*operands: Tensor) -> Sequence[Tensor]:
        outputs, variables = _followed(mapping, operands, moves)
        return _gradients(outputs, variables, operands[len(moves) :])

    return pulled


def _pushforward(mapping: Mapping, moves: Sequence[bool]) -> Mapping:
    """From the tensors and then the tangents of those that move, to the outputs' tangents."""

    def pushed(*operands: Tensor) -> Sequence[Tensor]:
        outputs, variables = _followed(mapping, operands, moves)
        # Gradients are linear in the cotangents, so any will do. Their transpose is the answer.
        cotangents = [zeros_of(TensorLayout.of(each)).requires_grad_() for each in outputs]
        with torch.enable_grad():
            gradients = _gradients(outputs, variables, cotangents)
        return _gradients(gradients, cotangents, operands[len(moves) :])

    return pushed


def _followed(
    mapping: Mapping, operands: Sequence[Tensor], moves: Sequence[bool]
) -> tuple[Sequence[Tensor], list[Tensor]]:
    """The outputs, and a variable of its own for each tensor that moves."""
    with torch.enable_grad():
        tensors = [
            _variable(each) if is_moving else each
            for each, is_moving in zip(operands, moves, strict=False)
        ]
        return mapping(*tensors), list(itertools.compress(tensors, moves))


def _dense(tensor: Tensor) -> Tensor:
    return tensor.to_dense() if tensor.is_sparse else tensor


def _variable(tensor: Tensor) -> Tensor:
    # Unlike `view_as`, an alias passes on a sparse gradient.
    return (
        torch.ops.aten.alias(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
    )


def _gradients(
    outputs: Sequence[Tensor], variables: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> list[Tensor]:
    varies = [each.requires_grad for each in outputs]
    found = torch.autograd.grad(
        list(itertools.compress(outputs, varies)),
        variables,
        list(itertools.compress(cotangents, varies)),
        create_graph=torch.is_grad_enabled(),
        allow_unused=True,
    )
    pairs = zip(found, variables, strict=True)
    return [torch.zeros_like(like) if each is None else _dense(each) for each, like in pairs]


run_eagerly_after_break(Derived.backward, Differentiable.jvp)
