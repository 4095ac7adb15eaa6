"""A call with its tracers taken out: planned now on outlines, and run later on values."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct

from fastseg._dispatch import holds_tracers
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import Outline, argument_values, as_array, cast, to_host
from fastseg._inputs.devices import is_on_gpu
from fastseg._inputs.dtypes import KINDS
from fastseg._plans.call import Layout
from fastseg._registry import Operation

Slot = tuple[str, int | None]
"""Where an operand belongs: an argument's name and, if that is a list, the position in it."""


class Request:
    """An operation and its arguments by name, with an outline in each of the `slots`."""

    def __init__(self, operation: Operation, arguments: dict[str, Any], slots: list[Slot]) -> None:
        self.operation = operation
        self.arguments = arguments
        self.slots = slots
        # Planning raises now, as an eager call would, for all but the values of the operands.
        self.inputs = operation.plan(**arguments).inputs()
        self.layouts = _layouts(operation, arguments)

    def fill(self, values: Iterable[Any]) -> dict[str, Any]:
        """The arguments, with a value in each slot. None stands for one that is not read."""
        arguments = dict(self.arguments)
        for (name, position), value in zip(self.slots, values, strict=True):
            pieces, at = self.operation.pieces(arguments[name]), position or 0
            pieces[at] = zeros_like(pieces[at]) if value is None else value
            arguments[name] = pieces[0] if position is None else pieces
        return arguments

    def differentiated(self, wrt: Any) -> list[str]:
        names = self.operation.differentiated(wrt, self.inputs)
        if any(self.operation.is_row_sparse(name, self.arguments) for name in names):
            raise TypeError("JAX has no row-sparse gradients: leave out sparse_gradient")
        return names

    def by_name(self, names: Iterable[str], gradients: Iterable[Any]) -> dict[str, Any]:
        """Each argument's gradient, from the pieces of all of them in turn."""
        remaining = iter(gradients)
        if self.operation.traits.takes_lists:
            return {name: [next(remaining) for _ in self.inputs[name]] for name in names}
        return dict(zip(names, remaining, strict=True))

    def result_types(self) -> list[ShapeDtypeStruct]:
        return [_jax_type(each) for each in self.layouts]

    def gradient_types(self, names: Sequence[str]) -> list[ShapeDtypeStruct]:
        pieces = self.operation.pieces
        return [_jax_type(piece) for name in names for piece in pieces(self.inputs[name])]

    def result(self, operands: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        """Run the kernels, straight into the `targets` if the operation can."""
        operation, arguments = self.operation, self.fill(operands)
        dtypes = [each.dtype for each in self.layouts]
        if "out" in operation.defaults and [each.dtype for each in targets] == dtypes:
            arguments["out"] = operation.pack(targets)
        return operation.unpack(operation.compute((), arguments))

    def gradients(
        self, names: Sequence[str], operands: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        """Run the kernels for some arguments' gradients, with each piece of a list in turn."""
        operation = self.operation
        dtypes = [each.dtype for each in self.layouts if is_inexact(each)]
        ready = [cast(*pair) for pair in zip(cotangents, dtypes, strict=True)]
        call = operation.plan(**self.fill(operands))
        found = call.gradients(
            names, ready[0] if operation.has_one_cotangent(len(ready)) else ready
        )
        return [piece for name in names for piece in operation.pieces(found[name])]


def is_inexact(layout: Any) -> bool:
    return KINDS[layout.dtype] in "fc"


def zeros_like(layout: Any) -> np.ndarray[Any, Any]:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), layout.dtype), layout.shape)


def split(
    operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Request, list[Array]]:
    """Take the tracers out of a call. All else becomes a constant, as JAX's own constants do."""
    traits = operation.traits
    arguments = inspect.signature(operation.function).bind(*args, **kwargs).arguments
    if arguments.get("out") is not None:
        raise TypeError("a call that JAX traces cannot write to out: use its result instead")
    slots: list[Slot] = []
    operands = []

    def stand_in(name: str, position: int | None, value: Any) -> Any:
        if not holds_tracers(argument_values((value,), {})):
            return _constant(value)
        operand = jax.numpy.asarray(value)
        if name not in operation.arrays and not is_inexact(operand):
            raise TypeError(
                f"{name} is traced by JAX, but an integer or bool option must be known when "
                f"{operation.name} is traced: close over it, or name it in jit's static_argnames"
            )
        slots.append((name, position))
        operands.append(operand)
        return zeros_like(operand).view(Outline)

    for name, value in arguments.items():
        if traits.takes_lists and name in operation.arrays:
            arguments[name] = [stand_in(name, *pair) for pair in enumerate(value)]
        elif name != "self":
            arguments[name] = stand_in(name, None, value)
    return Request(operation, arguments, slots), operands


def _constant(value: Any) -> Any:
    if isinstance(value, Array):
        return np.asarray(value)
    return to_host(value) if is_on_gpu(value) else copy.copy(value)


def _jax_type(layout: Any) -> ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(layout.dtype)
    return ShapeDtypeStruct(layout.shape, dtype)  # type: ignore[no-untyped-call]


def _layouts(operation: Operation, arguments: dict[str, Any]) -> Sequence[Layout]:
    traits = operation.traits
    layouts = operation.layouts(_mapped(operation, arguments, operation.arrays, as_array))
    if not any(None in each.shape for each in layouts):
        return layouts
    deciding = traits.size_from or traits.ids[0]
    if any(type(each) is Outline for each in operation.pieces(arguments[deciding])):
        remedy = f"pass {traits.size}" if traits.size else f"close over concrete {deciding}"
        raise InvalidArgumentError(
            f"JAX must know the size of the result of {operation.name}, which depends on the "
            f"traced {deciding}: {remedy}"
        )
    # The same call on rows of a single zero shows how many rows each result has.
    row_rank = len(layouts[0].shape) - 1

    def single_zeros(data: Any) -> Any:
        array = as_array(data)
        return np.zeros(array.shape[: array.ndim - row_rank], array.dtype)

    probe = _mapped(operation, arguments, traits.data, single_zeros)
    probe |= {name: np.asarray(each) for name, each in probe.items() if type(each) is Outline}
    found = operation.unpack(operation.compute((), probe))
    return [
        Layout((len(rows), *shape[1:]), dtype)
        for rows, (shape, dtype) in zip(found, layouts, strict=True)
    ]


def _mapped(
    operation: Operation,
    arguments: dict[str, Any],
    names: Sequence[str],
    change: Callable[..., Any],
) -> dict[str, Any]:
    """The arguments with some of their arrays changed. A bare [] of data stays as it is."""
    changed = dict(arguments)
    for name in names:
        if (value := arguments.get(name)) is None:
            continue
        if not operation.traits.takes_lists:
            changed[name] = change(value)
            continue
        may_be_bare = name in operation.traits.data
        changed[name] = [
            each if may_be_bare and isinstance(each, list | tuple) and not each else change(each)
            for each in value
        ]
    return changed
