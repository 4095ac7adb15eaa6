"""A call with its tensors taken out, so that it can be planned again on saved ones."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

import fastseg
from fastseg._backend.primitives import Array
from fastseg._dispatch import Call
from fastseg._inputs.devices import is_on_gpu
from fastseg._inputs.tensors import stream_scope, to_array, to_tensor
from fastseg._interop import ARRAY_NAMES, DATA_NAMES
from fastseg._vjp import differentiated_names

Slot: TypeAlias = tuple[str, int | None]
"""Where a tensor belongs: an argument's name and, if that is a list, the position in it."""

_LINEAR_NAMES = ("sum", "mean", "sqrt_n", "broadcast", "partition", "stitch")


class Operation(NamedTuple):
    """What torch needs to know of a public function or a `Segments` method."""

    name: str
    plan: Callable[..., Call[Any]]
    shortcut: Callable[[tuple[Any, ...], dict[str, Any]], Array | None] | None
    positional: tuple[str, ...]
    data: str
    data_position: int
    is_linear: bool
    """In its data, apart from empty values and `skipna`."""
    is_simple: bool
    """It takes no lists of arrays, and returns one array."""
    has_fill_value: bool
    pack: Callable[[Sequence[Tensor]], Any]
    """From the outputs to what the function returns."""


def _only(outputs: Sequence[Tensor]) -> Tensor:
    return outputs[0]


def _describe(function: Any) -> Operation:
    name = function.__name__
    parameters = inspect.signature(function).parameters
    data = next(key for key in DATA_NAMES if key in parameters)
    pack = list if name == "dynamic_partition" else tuple if name.endswith("_backprop") else _only
    return Operation(
        name,
        function.__wrapped__,
        getattr(function, "_shortcut", None),
        tuple(key for key, each in parameters.items() if each.kind is not each.KEYWORD_ONLY),
        data,
        list(parameters).index(data),
        name.removesuffix("_with_num_segments").endswith(_LINEAR_NAMES),
        pack is _only and name != "dynamic_stitch",
        "fill_value" in parameters,
        pack,
    )


OPERATIONS = {
    name: _describe(function)
    for name, function in {**vars(fastseg), **vars(fastseg.Segments)}.items()
    if inspect.isfunction(function) and hasattr(function, "__wrapped__")
}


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

    def is_linear_in(self, name: str) -> bool:
        operation = self.operation
        if not operation.is_linear or self.arguments.get("skipna"):
            return False
        if name == "weights":
            return operation.name == "sum"
        if operation.name == "dynamic_stitch":
            # A piece that is not a tensor is a constant term.
            return all(piece is None for piece in self.arguments["data"])
        return name == operation.data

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
        """Hold a forward call for the backward pass, if that would repeat work of it."""
        if not self.operation.is_linear:
            self.planned = Planned(call, tensors)

    def result(self, tensors: Sequence[Tensor], keep: bool = False) -> list[Tensor]:
        """Run the kernels."""
        with stream_scope(tensors):
            call = self.plan(tensors)
            result = call.result()
            if keep:
                self.keep(call, tensors)
            if self.operation.pack is _only:
                return [to_tensor(result)]
            return [to_tensor(array) for array in result]

    def gradient(
        self, name: str, tensors: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        """Run the kernels for the gradient of an argument: one tensor, or one a piece of a list."""
        with stream_scope([*tensors, *cotangents]):
            planned = self.planned() if isinstance(self.planned, weakref.ref) else None
            # Saved tensors can move, as to shared memory, and the old arrays would then dangle.
            if planned is not None and planned.addresses == _addresses(tensors):
                call = planned.call
            else:
                call = self.plan(tensors)
            differentiated_names(self.operation.name, call.inputs(), name)
            arrays = [to_array(cotangent) for cotangent in cotangents]
            gradient = call.gradient(name, arrays[0] if self.operation.pack is _only else arrays)
            pieces = gradient if isinstance(gradient, list) else [gradient]
            return [to_tensor(piece) for piece in pieces]


def split(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Request, list[Tensor]] | None:
    """Take the tensors out of a call, if its data is a tensor and its arguments fit."""
    operation = OPERATIONS[function.__name__]
    arguments = dict(zip(operation.positional, args))  # noqa: B905
    if kwargs:
        arguments.update(kwargs)
    if len(arguments) != len(args) + len(kwargs):
        return None
    if operation.name == "dynamic_stitch":
        return _split_lists(operation, arguments)
    if not isinstance(arguments.get(operation.data), Tensor):
        return None
    slots: list[Slot] = []
    tensors = []
    for name, value in list(arguments.items()):
        if not isinstance(value, Tensor):
            if name not in ARRAY_NAMES or not is_on_gpu(value):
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
    lists = {name: list(pieces) for name, pieces in arguments.items()}
    for name, pieces in lists.items():
        for position in range(len(pieces)):
            if isinstance(pieces[position], Tensor):
                slots.append((name, position))
                tensors.append(pieces[position])
                pieces[position] = None
    if not any(name == "data" for name, _ in slots):
        return None
    return Request(operation, lists, slots), tensors
