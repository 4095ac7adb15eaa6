"""What every plan offers: a checked call that gives its result and its gradients."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, Generic, NamedTuple, TypeVar

from fastseg._backend.primitives import Array, DType

Result = TypeVar("Result")


class Layout(NamedTuple):
    """An array's shape and dtype. An extent may be symbolic, or None if values decide it."""

    shape: tuple[Any, ...]
    dtype: DType


class RowSparse(NamedTuple):
    """A gradient that is zero but for some `rows` of axis 0: int64, sorted and distinct."""

    rows: Array
    values: Array


def with_rows(shape: tuple[Any, ...], start: int, stop: int, rows: Any) -> tuple[Any, ...]:
    """The shape with one axis of `rows` in place of its axes `start:stop`."""
    return (*shape[:start], rows, *shape[stop:])


class Call(ABC, Generic[Result]):
    """An operation on NumPy or CuPy arrays whose shapes and dtypes have been checked."""

    __slots__ = ()

    @abstractmethod
    def result(self) -> Result:
        """Run the operation, checking the ids on the way."""

    def inputs(self) -> dict[str, Any]:
        """The arrays, or lists of them, that may have gradients, by their arguments' names."""
        return {}

    def without_data(self, data: Array, zeros: Array) -> Call[Result] | None:
        """This call, now with `zeros` for `data`, which no gradient will read. Or else None."""
        return None

    def gradients(self, names: Collection[str], cotangent: Any) -> dict[str, Any]:
        """The gradients of some `inputs`, for a cotangent of the result's shape and dtype.

        Of several outputs, only the float and complex ones have a cotangent. `result` need not have
        run, but only it checks the ids. A gradient's bits do not depend on which others are named.
        """
        raise NotImplementedError
