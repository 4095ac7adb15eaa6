"""torch tensors: the same plans and gradient rules, on arrays over the tensors' memory.

`eager` takes the usual call, and `summed` the most usual of those. `request` takes any other apart,
and `autograd` sends it one of three ways: straight to the kernels, through a `Function` when
derivatives are wanted, or to `operators` when torch is tracing. `derived` gives forward mode and
the higher orders.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastseg import _dispatch, _vjp
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import argument_values
from fastseg._inputs.devices import device_scope
from fastseg._inputs.tensors import (
    as_constant,
    stream_scope,
    to_tensor,
    to_writable_array,
)
from fastseg._inputs.torch_modes import (
    is_recorded,
    is_traced,
    run_eagerly_after_break,
)
from fastseg._plans.call import RowSparse
from fastseg._registry import Operation
from fastseg._segments import Segments

from . import autograd
from .eager import run_if_plain
from .request import Request, split
from .segments import build_segments
from .tensors import is_inexact, layout_of

__all__ = ["build_segments", "is_traced", "run", "run_if_plain", "vjp"]

run_eagerly_after_break(_dispatch.route, Operation.compute, _vjp.vjp)
run_eagerly_after_break(
    Segments.from_ids, Segments.from_offsets, Segments.from_lengths, Segments.from_keys
)


def run(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    parts = split(operation, args, kwargs)
    if parts is None:
        args, kwargs = _without_tensors(args, kwargs)
        with device_scope(argument_values(args, kwargs)):
            return operation.compute(args, kwargs)
    request, tensors = parts
    if kwargs.get("out") is not None and "out" in operation.defaults:
        return _run_into(request.arguments.pop("out"), request, tensors)
    return operation.pack(autograd.result(request, _autocast(request, tensors)))


def vjp(
    operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], wrt: Any
) -> tuple[Any, Callable[[Any], Any]]:
    parts = split(operation, args, kwargs)
    if parts is None:
        args, kwargs = _without_tensors(args, kwargs)
        return _vjp.vjp(operation.function, *args, wrt=wrt, **kwargs)
    request, given_tensors = parts
    tensors = _autocast(request, given_tensors)
    outputs = autograd.result(request, tensors)
    takes_lists = operation.traits.takes_lists
    inputs = {
        name: list(map(layout_of, value)) if takes_lists else layout_of(value)
        for name, value in request.fill(tensors).items()
        if name in operation.traits.differentiable and value is not None
    }
    names = operation.differentiated(wrt, inputs)
    # These have the outputs' layouts and devices, but do not keep their memory.
    stand_ins = [each.new_empty(()).expand(each.shape) for each in outputs if is_inexact(each)]

    def pullback(cotangent: Any) -> Any:
        given = _vjp.listed_cotangents(operation, cotangent, len(stand_ins))
        ready = [_conform(*pair) for pair in zip(given, stand_ins, strict=True)]
        found = autograd.gradients(request, names, tensors, ready)
        by_name: dict[str, Any] = {
            name: list(each) if takes_lists else _as_vjp_gives(each[0])
            for name, each in found.items()
        }
        for (name, position), each in zip(request.slots, given_tensors, strict=True):
            if position is not None and name in by_name:
                by_name[name][position] = by_name[name][position].to(each.dtype)
        return _vjp.as_asked(wrt, names, by_name)

    return operation.pack(outputs), pullback


def _autocast(request: Request, tensors: list[Tensor]) -> list[Tensor]:
    """Under autocast, promote a list's float tensors to one dtype, as `torch.cat` does."""
    if not request.operation.traits.takes_lists:
        return tensors
    floats = [each for each in tensors if _is_autocast(each)]
    if not floats:
        return tensors
    dtype = functools.reduce(torch.promote_types, [each.dtype for each in floats])
    return [each.to(dtype) if _is_autocast(each) else each for each in tensors]


def _is_autocast(tensor: Tensor) -> bool:
    is_float = tensor.is_floating_point() and tensor.element_size() > 1
    return is_float and not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def _as_vjp_gives(gradient: Tensor) -> Tensor | RowSparse:
    return RowSparse(gradient.indices()[0], gradient.values()) if gradient.is_sparse else gradient


def _without_tensors(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def convert(value: Any) -> Any:
        if isinstance(value, list | tuple) and any(
            isinstance(each, Tensor) for each in argument_values((value,), {})
        ):
            return [convert(each) for each in value]
        return as_constant(value) if isinstance(value, Tensor) else value

    # `out` stays, so that it is refused for not being of the data's kind.
    named = {name: value if name == "out" else convert(value) for name, value in kwargs.items()}
    return tuple(map(convert, args)), named


def _run_into(out: Any, request: Request, tensors: list[Tensor]) -> Any:
    """`out` is a tensor or, for two outputs, a pair of them."""
    operation = request.operation
    if operation.traits.pack and not (isinstance(out, tuple | list) and len(out) == 2):
        raise TypeError("out must be a pair of tensors, one for each output")
    targets = operation.unpack(out)
    for target in targets:
        if not isinstance(target, Tensor):
            raise TypeError(f"out must be a tensor, as the data is, not {type(target).__name__}")
    operands = [*targets, *tensors]
    if torch.is_grad_enabled() and any(each.requires_grad for each in operands):
        raise TypeError("out= does not support autograd, but an argument requires grad")
    if (
        is_traced(operands)
        or is_recorded(operands)
        or any(each.is_conj() or each.is_neg() for each in targets)
    ):
        pairs = list(zip(targets, autograd.result(request, tensors), strict=True))
        for target, result in pairs:
            _check_target(target, result)
        for target, result in pairs:
            target.copy_(result)
        return out
    with stream_scope(operands):
        arrays = [to_writable_array(target) for target in targets]
        request.plan(tensors, out=operation.pack(arrays)).result()
    torch.autograd.graph.increment_version(targets)
    return out


def _check_target(out: Tensor, result: Tensor) -> None:
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise InvalidArgumentError(
            f"out must have shape {tuple(result.shape)} and dtype {result.dtype} on "
            f"{result.device}, but has shape {tuple(out.shape)} and dtype {out.dtype} on "
            f"{out.device}"
        )


def _conform(value: Any, output: Tensor) -> Tensor:
    """A cotangent of any kind as a tensor like its output."""
    if isinstance(value, Tensor):
        _vjp.check_cotangent(layout_of(value), layout_of(output))
        return value.to(output)
    return to_tensor(_vjp.conform(value, layout_of(output)).copy()).to(output)
