"""One record per operation. The adapters, `vjp` and the tests read these, and know no names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from fastseg._errors import InvalidArgumentError
from fastseg._inputs.dtypes import require_kind
from fastseg._plans.call import Call, Layout

Arguments: TypeAlias = Mapping[str, Any]
Formula: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Traits:
    """What an operation says of itself. Strings other than the first two name its arguments."""

    family: str
    """Operations of one family take the same sort of arguments."""
    kinds: str
    """The kinds of number that its data may be: see `KINDS`."""
    outputs: Callable[[Arguments], Sequence[Layout]]
    """The results' layouts, from arguments whose arrays may show only a `shape` and a `dtype`."""
    data: tuple[str, ...] = ("data",)
    """The arrays that decide the kind of the result: NumPy, CuPy, torch or Dask."""
    ids: tuple[str, ...] = ()
    """The arrays of integers. Like `weights`, they may be of another kind than the data."""
    weights: tuple[str, ...] = ()
    takes_lists: bool = False
    """Whether each of its arrays is a list of arrays."""
    pack: type[tuple[Any, ...]] | type[list[Any]] | None = None
    """What holds its outputs, if it has several."""
    size: str | None = None
    """The number of output rows, which may change from one run of a compiled graph to the next."""
    size_from: str | None = None
    """The ids that decide that number when it is not given."""
    differentiable: tuple[str, ...] = ()
    """The arrays that have gradients, with the default one first."""
    is_stepwise: bool = False
    """Whether its floats are constant between jumps, so that autograd treats them as integers."""
    linear_in: tuple[str, ...] = ()
    """The arrays in which, one at a time, the result is linear: see `Operation.linear_part`."""
    formula: Formula | None = None
    """Its float outputs again, in calls that torch can differentiate to any order.

    Only their derivatives are used, and only where it is not linear. It takes the `torch` module
    and then the call's arguments by name. Arrays are tensors on one device, and the data and the
    weights are floats of at least 32 bits, or complex.
    """
    quick: Callable[[tuple[Any, ...], dict[str, Any]], Any] | None = None
    """Computes the result of clean NumPy or CuPy arguments with no plan, or returns None."""
    quick_gradient: Callable[[Arguments, Any], Any] | None = None
    """Likewise the data's gradient, from checked arguments and a cotangent. It reads no data."""


class Operation:
    """A registered function or `Segments` method. One whose name starts with `_` is private."""

    function: Callable[..., Any]
    """What users call."""

    def __init__(self, plan: Callable[..., Call[Any]], traits: Traits) -> None:
        self.signature = inspect.signature(plan)
        parameters = self.signature.parameters
        self.name = plan.__name__
        self.plan = plan
        self.traits = traits
        self.parameters = tuple(parameters)
        self.positional = tuple(
            name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY
        )
        self.defaults = {
            name: each.default
            for name, each in parameters.items()
            if each.default is not each.empty
        }
        self.arrays = (*traits.data, *traits.ids, *traits.weights)
        self.is_method = self.parameters[0] == "self"

    def compute(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result for NumPy or CuPy arrays: the quick way if that takes them, else by a plan."""
        quick = self.traits.quick
        result = None if quick is None else quick(args, kwargs)
        return self.plan(*args, **kwargs).result() if result is None else result

    def layouts(self, arguments: Arguments) -> Sequence[Layout]:
        return self.traits.outputs({**self.defaults, **arguments})

    def unpack(self, result: Any) -> list[Any]:
        return [result] if self.traits.pack is None else list(result)

    def pack(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if self.traits.pack is None else self.traits.pack(outputs)

    def pieces(self, argument: Any) -> list[Any]:
        """The arrays in one of its array arguments, or in that argument's gradient."""
        return list(argument) if self.traits.takes_lists else [argument]

    def has_one_cotangent(self, count: int) -> bool:
        """Whether a result with `count` float or complex outputs has a bare array as cotangent."""
        return count == 1 and self.traits.pack is not list

    def unread(self, wanted: Collection[str], arguments: Arguments) -> str | None:
        """The data whose values the `wanted` arguments' gradients do not depend on, if any."""
        traits = self.traits
        name = next(iter(wanted), traits.data[0])
        is_alone = len(wanted) <= 1 and name in traits.data
        return name if is_alone and self.is_linear(name, arguments) else None

    def is_row_sparse(self, name: str, arguments: Arguments) -> bool:
        """Whether the gradient of this argument is a `RowSparse`."""
        return name in self.traits.data and bool(arguments.get("sparse_gradient"))

    def is_linear(self, name: str, arguments: Arguments) -> bool:
        return name in self.traits.linear_in and not arguments.get("skipna")

    def linear_part(self, name: str, arguments: Arguments) -> dict[str, Any] | None:
        """The arguments without the result's constant terms, if it is then linear in `name`."""
        if not self.is_linear(name, arguments):
            return None
        return {**arguments, "fill_value": 0} if "fill_value" in self.defaults else {**arguments}

    def differentiated(self, wrt: Any, inputs: Arguments) -> list[str]:
        """The names that `wrt` asks for, each that of a float or complex array among `inputs`."""
        choices = [name for name in self.traits.differentiable if inputs.get(name) is not None]
        if not choices:
            raise TypeError(f"{self.name} is not differentiable")
        wrt = choices[0] if wrt is None else wrt
        names = [wrt] if isinstance(wrt, str) or not isinstance(wrt, Iterable) else list(wrt)
        for name in names:
            if name not in choices:
                raise InvalidArgumentError(
                    f"wrt={name!r} is not a differentiable argument of this call to {self.name}; "
                    f"choose from {', '.join(choices)}"
                )
            for array in self.pieces(inputs[name]):
                require_kind(array.dtype, "fc", f"the gradient of {name}")
        return names


OPERATIONS: dict[str, Operation] = {}
"""By name, which exported torch programs store: so none may be renamed."""
