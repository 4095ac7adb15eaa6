"""A call with its tensors taken out, so that it can be planned again on saved ones."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from fastseg._backend.primitives import Array
from fastseg._inputs.devices import is_on_gpu
from fastseg._inputs.tensors import stream_scope, to_array, to_tensor
from fastseg._plans.call import Call, RowSparse
from fastseg._registry import Operation

Slot: TypeAlias = tuple[str, int | None]
"""Where a tensor belongs: an argument's name and, if that is a list, the position in it."""


class Planned:
    """A forward call, with the order and statistics that its gradient would have to work out."""

    __slots__ = ("__weakref__", "addresses", "call")

    def __init__(self, call: Call[Any], tensors: Sequence[Tensor]) -> None:
        self.call = call
        self.addresses = _addresses(tensors)


def _addresses(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.data_ptr() for tensor in tensors]


class Request:
    """An operation and its arguments by name, of which those in `slots` are still to be given."""

    __slots__ = ("arguments", "operation", "planned", "slots")

    def __init__(self, operation: Operation, arguments: dict[str, Any], slots: list[Slot]) -> None:
        self.operation = operation
        self.arguments = arguments
        self.slots = slots
        self.planned: Planned | weakref.ref[Planned] | None = None

    def linear_part(self, name: str) -> Request | None:
        """This request without its constant terms, if the result is then linear in `name`."""
        operation = self.operation
        arguments = operation.linear_part(name, self.arguments)
        # In a list, a piece that is not a tensor is a constant term.
        if arguments is None or (
            operation.traits.takes_lists and any(each is not None for each in arguments[name])
        ):
            return None
        return Request(operation, arguments, self.slots)

    def is_row_sparse(self, name: str) -> bool:
        """Whether the gradient of this argument is a sparse tensor."""
        return name in self.operation.traits.data and bool(self.arguments.get("sparse_gradient"))

    def fill(self, values: Iterable[Any]) -> dict[str, Any]:
        """The arguments, with a value in each slot."""
        arguments = self.arguments.copy()
        for (name, position), value in zip(self.slots, values, strict=True):
            if position is None:
                arguments[name] = value
                continue
            if arguments[name] is self.arguments[name]:
                arguments[name] = list(arguments[name])
            arguments[name][position] = value
        return arguments

    def plan(self, tensors: Sequence[Tensor], **more: Array) -> Call[Any]:
        return self.operation.plan(**self.fill(map(to_array, tensors)), **more)

    def keep(self, call: Call[Any], tensors: Sequence[Tensor]) -> None:
        """Hold a forward call for the backward pass, if that would repeat some of its work."""
        if not self.operation.traits.linear_in:
            self.planned = Planned(call, tensors)

    def result(self, tensors: Sequence[Tensor], keep: bool = False) -> list[Tensor]:
        """Run the kernels."""
        with stream_scope(tensors):
            call = self.plan(tensors)
            result = call.result()
            if keep:
                self.keep(call, tensors)
            return [to_tensor(array) for array in self.operation.unpack(result)]

    def quick_gradient(self, tensors: Sequence[Tensor | None], cotangent: Tensor) -> Tensor | None:
        """The data's gradient with no plan, if the operation has such a way for these arguments."""
        quick = self.operation.traits.quick_gradient
        if quick is None:
            return None
        with stream_scope([cotangent, *(each for each in tensors if each is not None)]):
            arguments = self.fill([each if each is None else to_array(each) for each in tensors])
            gradient = quick(arguments, to_array(cotangent))
            return None if gradient is None else to_tensor(gradient)

    def gradients(
        self, names: Sequence[str], tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> dict[str, Sequence[Tensor]]:
        """Run the kernels for some arguments' gradients: one tensor, or one per piece of a list."""
        operation = self.operation
        with stream_scope([*tensors, *cotangents]):
            planned = self.planned() if isinstance(self.planned, weakref.ref) else None
            # Saved tensors can move, as to shared memory, and the old arrays would then dangle.
            if planned is not None and planned.addresses == _addresses(tensors):
                call = planned.call
            else:
                call = self.plan(tensors)
            inputs = call.inputs()
            operation.differentiated(names, inputs)
            arrays = [to_array(cotangent) for cotangent in cotangents]
            is_one = operation.has_one_cotangent(len(arrays))
            return {
                name: [_as_gradient(each, inputs[name]) for each in operation.pieces(gradient)]
                for name, gradient in call.gradients(names, arrays[0] if is_one else arrays).items()
            }


def _as_gradient(gradient: Array | RowSparse, argument: Array) -> Tensor:
    if type(gradient) is not RowSparse:
        return to_tensor(gradient)
    rows, values = map(to_tensor, gradient)
    return torch.sparse_coo_tensor(
        rows[None], values, argument.shape, is_coalesced=True, check_invariants=False
    )


def split(
    operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Request, list[Tensor]] | None:
    """Take the tensors out of a call, if some of its data is a tensor and its arguments fit."""
    arguments = dict(zip(operation.positional, args))  # noqa: B905
    if kwargs:
        arguments.update(kwargs)
    if len(arguments) != len(args) + len(kwargs):
        return None
    if operation.traits.takes_lists:
        return _split_lists(operation, arguments)
    for name in operation.traits.data:
        if isinstance(arguments.get(name), Tensor):
            break
    else:
        return None
    slots: list[Slot] = []
    tensors = []
    for name, value in list(arguments.items()):
        if not isinstance(value, Tensor):
            if name not in operation.arrays or not is_on_gpu(value):
                continue
            # DLPack makes torch's stream wait for CuPy's.
            value = to_tensor(value)
        if name != "out":
            slots.append((name, None))
            tensors.append(value)
            arguments[name] = None
    return Request(operation, arguments, slots), tensors


def _split_lists(
    operation: Operation, arguments: dict[str, Any]
) -> tuple[Request, list[Tensor]] | None:
    slots: list[Slot] = []
    tensors = []
    lists = {name: list(arguments[name]) for name in operation.arrays if name in arguments}
    for name, pieces in lists.items():
        for position in range(len(pieces)):
            if isinstance(pieces[position], Tensor):
                slots.append((name, position))
                tensors.append(pieces[position])
                pieces[position] = None
    if not any(name in operation.traits.data for name, _ in slots):
        return None
    return Request(operation, arguments | lists, slots), tensors
