"""A public function plans a call; `operation` runs the plan, or hands it to another library."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import numpy as np

from fastseg import _interop
from fastseg._backend.cpu import kernels
from fastseg._backend.primitives import Array, DType, Recipe

if TYPE_CHECKING:
    from fastseg._plans.reductions import Reduction

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Plan = TypeVar("Plan", bound=Callable[..., Any])

_PLAIN_TYPES = frozenset({np.ndarray, int, float, bool, type(None)})


class Call(ABC, Generic[Result]):
    """An operation on NumPy or CuPy arrays whose shapes and dtypes have been checked."""

    __slots__ = ()

    @abstractmethod
    def result(self) -> Result:
        """Run the operation, checking the ids on the way."""

    def inputs(self) -> dict[str, Any]:
        """The differentiable arguments by name, with the default one first."""
        return {}

    def gradient(self, name: str, cotangent: Any) -> Array:
        """The gradient of one of `inputs`, for a cotangent of the result's shape and dtype.

        It does not need `result` to have run, but leaves the check of the ids to it.
        """
        raise KeyError(name)


def operation(plan: Callable[Arguments, Call[Result]]) -> Callable[Arguments, Result]:
    """Make a public function of `plan`, which stays at hand as its `__wrapped__`."""
    shortcut = getattr(plan, "_shortcut", None)

    @functools.wraps(plan)
    def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) not in _PLAIN_TYPES:
                return _interop.run(function, args, kwargs)
        result = None if shortcut is None else shortcut(args, kwargs)
        return plan(*args, **kwargs).result() if result is None else result

    signature = inspect.signature(plan)
    returns = signature.return_annotation.removeprefix("Call[").removesuffix("]")
    function.__annotations__ = plan.__annotations__ | {"return": returns}
    function.__signature__ = signature.replace(return_annotation=returns)  # type: ignore[attr-defined]
    return function


def with_shortcut(shortcut: Any) -> Callable[[Plan], Plan]:
    """Let clean NumPy arguments skip the plan, by one of the shortcuts of shortcut.pxi."""

    def attach(plan: Plan) -> Plan:
        plan._shortcut = shortcut.run  # type: ignore[attr-defined]
        return plan

    return attach


def segment_shortcut(
    recipe_for: Callable[[Reduction, DType], Recipe],
    reduction: Reduction,
    is_sorted: bool = True,
    gathers: bool = False,
) -> Callable[[Plan], Plan]:
    recipes = functools.partial(recipe_for, reduction)
    return with_shortcut(kernels.SegmentShortcut(recipes, is_sorted, gathers))
