"""torch tensors: the same plans and gradient rules, on arrays over the tensors' memory.

`request` takes a call apart and runs it. `autograd` sends it one of three ways: straight to the
kernels, through a `Function` when gradients are wanted, or to `operators` when torch is tracing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastseg import _interop, _vjp
from fastseg._backend.primitives import Array
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_array
from fastseg._inputs.tensors import (
    numpy_dtype,
    stream_scope,
    to_array,
    to_tensor,
    to_writable_array,
)
from fastseg._inputs.torch_modes import (
    PLAIN_TENSORS,
    is_plain_mode,
    is_recorded,
    is_traced,
    run_eagerly_after_break,
    transform_layers,
    without_transforms,
)
from fastseg._interop import argument_values, device_scope
from fastseg._segments.segments import Segments

from . import autograd
from .operators import build_segments
from .request import OPERATIONS, Request, split

__all__ = ["as_constant", "build_segments", "is_traced", "run", "shortcut", "vjp"]

_PLAIN_VALUES = frozenset({int, float, bool, type(None), np.ndarray, Segments})

run_eagerly_after_break(_interop.run, _vjp.vjp)
run_eagerly_after_break(
    Segments.from_ids, Segments.from_offsets, Segments.from_lengths, Segments.from_keys
)


def shortcut(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """Do as `run` does with less overhead, for the usual eager call on the CPU. Else None."""
    if not is_plain_mode():
        return None
    operation = OPERATIONS[function.__name__]
    at = operation.data_position
    data = args[at] if at < len(args) else kwargs.get(operation.data)
    if type(data) not in PLAIN_TENSORS or not operation.is_simple or "out" in kwargs:
        return None
    values = []
    requires_grad = False
    for value in (*args, *kwargs.values()) if kwargs else args:
        if type(value) not in _PLAIN_VALUES:
            if type(value) not in PLAIN_TENSORS or not value.is_cpu:
                return None
            requires_grad |= value.requires_grad
            value = to_array(value)
        values.append(value)
    named = dict(zip(kwargs, values[len(args) :], strict=True)) if kwargs else kwargs
    positional = tuple(values[: len(args)])
    # A gradient needs the plan, which keeps the members' order for it.
    needs_gradient = requires_grad and torch.is_grad_enabled()
    if operation.shortcut is not None and not needs_gradient:
        array = operation.shortcut(positional, named)
        if array is not None:
            return to_tensor(array)
    call = operation.plan(*positional, **named)
    result = to_tensor(call.result())
    if needs_gradient:
        parts = split(function, args, kwargs)
        assert parts is not None
        return autograd.attach(result, call, *parts)
    return result


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    parts = split(function, args, kwargs)
    if parts is None:
        args, kwargs = _without_tensors(args, kwargs)
        with device_scope(argument_values(args, kwargs)):
            return function.__wrapped__(*args, **kwargs).result()
    request, tensors = parts
    if kwargs.get("out") is not None and "self" in request.arguments:
        return _run_into(request.arguments.pop("out"), request, tensors)
    return request.operation.pack(autograd.result(request, tensors))


def vjp(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], wrt: str | tuple[str, ...] | None
) -> tuple[Any, Callable[[Any], Any]]:
    parts = split(function, args, kwargs)
    if parts is None:
        args, kwargs = _without_tensors(args, kwargs)
        return _vjp.vjp(function, *args, wrt=wrt, **kwargs)
    request, tensors = parts
    with stream_scope(tensors):
        inputs = request.plan(tensors).inputs()
    names = _vjp.differentiated_names(function.__name__, inputs, wrt)
    are_lists = [isinstance(inputs[name], list) for name in names]
    outputs = autograd.result(request, tensors)
    layouts = [(tuple(each.shape), each.new_empty(0)) for each in outputs]
    is_list = request.operation.pack is list

    def pullback(cotangent: Any) -> Any:
        given = list(cotangent) if is_list else [cotangent]
        if len(given) != len(layouts):
            raise InvalidArgumentError(
                f"the cotangent must be a list of {len(layouts)} arrays, but has {len(given)}"
            )
        ready = [_conform(each, *layout) for each, layout in zip(given, layouts, strict=True)]
        gradients = [
            (list if is_pieces else _first)(autograd.gradient(request, name, tensors, ready))
            for name, is_pieces in zip(names, are_lists, strict=True)
        ]
        return gradients[0] if wrt is None or isinstance(wrt, str) else tuple(gradients)

    return request.operation.pack(outputs), pullback


def as_constant(tensor: Tensor) -> Array:
    """The array of a tensor in a call whose result will not be a tensor."""
    layers = transform_layers(tensor)
    if torch.is_grad_enabled() and any(layer.requires_grad for layer in layers):
        raise TypeError(
            "a tensor requires grad, but the data is not a tensor, so the result can have no "
            "gradient: make the data a tensor, or use .detach()"
        )
    with without_transforms():
        return to_array(layers[-1])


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


def _run_into(out: Any, request: Request, tensors: list[Tensor]) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, as the data is, not {type(out).__name__}")
    if torch.is_grad_enabled() and any(each.requires_grad for each in (out, *tensors)):
        raise TypeError("out= does not support autograd, but an argument requires grad")
    operands = [out, *tensors]
    if is_traced(operands) or is_recorded(operands) or out.is_conj() or out.is_neg():
        (result,) = autograd.result(request, tensors)
        if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
            raise InvalidArgumentError(
                f"out must have shape {tuple(result.shape)} and dtype {result.dtype} on "
                f"{result.device}, but has shape {tuple(out.shape)} and dtype {out.dtype} on "
                f"{out.device}"
            )
        return out.copy_(result)
    with stream_scope(operands):
        request.plan(tensors, out=to_writable_array(out)).result()
    torch.autograd.graph.increment_version(out)
    return out


def _first(pieces: Sequence[Tensor]) -> Tensor:
    return pieces[0]


def _conform(value: Any, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """A cotangent of any kind as a tensor like the result."""
    if isinstance(value, Tensor):
        _vjp._conform(to_array(value), shape, numpy_dtype(like))
        return value.to(like)
    return to_tensor(_vjp._conform(as_array(value), shape, numpy_dtype(like)).copy()).to(like)
