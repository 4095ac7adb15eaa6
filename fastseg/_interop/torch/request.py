"""A call with its tensors taken out, so that it can be planned again on saved ones."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from fastseg._backend.primitives import Array
from fastseg._inputs.devices import is_on_gpu
from fastseg._inputs.tensors import stream_scope, to_array, to_tensor
from fastseg._plans.call import Call, RowSparse
from fastseg._registry import Operation

from .tensors import as_tensor, ids_as_tensor, is_bare, is_inexact, layout_of

Slot: TypeAlias = tuple[str, int | None]
"""Where a tensor belongs: an argument's name and, if that is a list, the position in it."""


class Request:
    """An operation and its arguments by name, of which those in `slots` are still to be given."""

    __slots__ = ("arguments", "operation", "slots")

    def __init__(self, operation: Operation, arguments: dict[str, Any], slots: list[Slot]) -> None:
        self.operation = operation
        self.arguments = arguments
        self.slots = slots

    def linear_part(self, name: str) -> Request | None:
        """This request without its constant terms, if the result is then linear in `name`."""
        operation = self.operation
        arguments = operation.linear_part(name, self.arguments)
        if arguments is None:
            return None
        if operation.traits.takes_lists:
            # A piece that is not a tensor is a constant term.
            arguments[name] = [
                each if each is None or is_bare(each) else np.zeros(*layout_of(each))
                for each in arguments[name]
            ]
        return Request(operation, arguments, self.slots)

    def snapshot(self) -> None:
        """Copy the lists and NumPy arrays, since autograd would not notice a change to those."""
        copied = copy.deepcopy if self.operation.traits.takes_lists else copy.copy
        for name in self.operation.arrays:
            if self.arguments.get(name) is not None:
                self.arguments[name] = copied(self.arguments[name])

    def with_dense_gradient(self) -> Request:
        kept = {name: each for name, each in self.arguments.items() if name != "sparse_gradient"}
        return Request(self.operation, kept, self.slots)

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

    def result(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Run the kernels."""
        with stream_scope(tensors):
            result = self.plan(tensors).result()
            return [to_tensor(array) for array in self.operation.unpack(result)]

    def by_formula(self, *tensors: Tensor) -> Sequence[Tensor]:
        """Tensors that have the derivatives of the float outputs: see `Traits.formula`."""
        operation, traits = self.operation, self.operation.traits
        if traits.formula is None:
            raise NotImplementedError(
                f"{operation.name} has only a first derivative in reverse mode"
            )
        arguments = operation.defaults | self.fill(tensors)
        devices = [each.device for each in tensors if not each.is_cpu]
        device = devices[0] if devices else torch.device("cpu")
        for name in traits.ids:
            arguments[name] = ids_as_tensor(arguments[name], name, droppable=True).to(device)
        for name in (*traits.data, *traits.weights):
            if arguments[name] is not None:
                given = as_tensor(arguments[name])
                least = torch.float32 if is_inexact(given) else torch.float64
                arguments[name] = given.to(device, torch.promote_types(given.dtype, least))
        outputs = traits.formula(torch, **arguments)
        return [outputs] if isinstance(outputs, Tensor) else list(outputs)

    def gradients(
        self, names: Sequence[str], tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> dict[str, Sequence[Tensor]]:
        """Run the kernels for some arguments' gradients: one tensor, or one per piece of a list."""
        operation = self.operation
        with stream_scope([*tensors, *cotangents]):
            call = self.plan(tensors)
            inputs = call.inputs()
            operation.differentiated(names, inputs)
            arrays = [to_array(cotangent) for cotangent in cotangents]
            is_one = operation.has_one_cotangent(len(arrays))
            return {
                name: [
                    gradient_as_tensor(each, inputs[name]) for each in operation.pieces(gradient)
                ]
                for name, gradient in call.gradients(names, arrays[0] if is_one else arrays).items()
            }


def gradient_as_tensor(gradient: Array | RowSparse, argument: Array) -> Tensor:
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
