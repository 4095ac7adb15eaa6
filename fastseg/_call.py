"""A public function plans a call; `operation` runs the plan, or hands it to another library."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from . import _interop
from ._primitives import Array

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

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

    @functools.wraps(plan)
    def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) not in _PLAIN_TYPES:
                result: Result = _interop.run(function, args, kwargs)
                return result
        return plan(*args, **kwargs).result()

    signature = inspect.signature(plan)
    returns = signature.return_annotation.removeprefix("Call[").removesuffix("]")
    function.__signature__ = signature.replace(return_annotation=returns)  # type: ignore[attr-defined]
    return function
