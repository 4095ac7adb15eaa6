"""From arguments as users hold them to the arrays and integers that primitives take."""

from __future__ import annotations

import numbers
import operator
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Backend, DType, Fold
from fastseg._errors import InvalidArgumentError, warn

from .columns import column_data, column_ids, read_column
from .devices import CPU, backend_of, is_instance, is_on_gpu
from .dtypes import BOOL, INT32, INT64, UINT64

INT64_MAX = 2**63 - 1
_SHORT_LIST = 16


class Outline(np.ndarray[Any, Any]):
    """The shape and dtype of a lazy array, its `source`: enough to plan a call, not to run it."""

    source: Any


def argument_values(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments, with lists of arrays opened."""
    values: list[Any] = []
    for value in (*args, *kwargs.values()):
        if not isinstance(value, (list, tuple)):
            values.append(value)
        elif len(value) <= _SHORT_LIST or getattr(value[0], "ndim", None):
            values.extend(value)
        else:
            # These are most likely numbers, and there may be millions.
            values.append(value[0])
    return values


def as_array(value: Any, fold: Fold | None = None) -> Array:
    """A CuPy array, or else an aligned NumPy array in native byte order.

    What a column's nulls become depends on the `fold` that it is meant for.
    """
    if type(value) is not np.ndarray:
        if is_instance(value, "torch", "Tensor"):
            from .tensors import as_constant  # this imports torch

            return as_array(as_constant(value))
        if is_on_gpu(value) or type(value) is Outline:
            return value
        _refuse_masked(value)
        refuse_lazy(value, "this argument")
        _announce_computing(value)
        _refuse_sparse(value)
        value = column_data(value, fold)
    if not value.itemsize and value.dtype.kind in "SU":
        return np.zeros(value.shape, value.dtype)  # NumPy allocates no strings shorter than 1
    if value.dtype.isnative and value.flags.aligned:
        return value
    return value.astype(value.dtype.newbyteorder("="))


def _refuse_masked(value: Any) -> None:
    """Raise for a masked array, alone or in a list: NumPy would use the values under the mask."""
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    kinds = {type(value)}
    if isinstance(value, list | tuple | deque) and value:
        _refuse_masked(value[0])
        kinds.update(map(type, value))
    for kind in kinds:
        if issubclass(kind, masked):
            raise TypeError("masked arrays are not supported: use .filled() to choose the values")


def _refuse_sparse(value: Any) -> None:
    if any(is_instance(value, "scipy.sparse", kind) for kind in ("spmatrix", "sparray")):
        raise TypeError(
            f"fastseg takes dense arrays, not a sparse {type(value).__name__}: call .toarray(), "
            'or see "Sparse matrices" in the manual\'s recipes'
        )


def refuse_lazy(value: Any, name: str) -> None:
    """Raise for a value that NumPy would compute silently."""
    if isinstance(value, list | tuple) and value:
        if is_instance(value[0], "dask.array", "Array"):
            raise TypeError(f"{name} cannot be a list of Dask arrays: join them with da.stack")
    elif is_instance(value, "dask.array", "Array"):
        raise TypeError(f"{name} cannot be a Dask array: call .compute() on it first")
    elif any(is_instance(value, "dask.dataframe", kind) for kind in ("Series", "DataFrame")):
        raise TypeError(
            f"{name} cannot be a Dask frame: call .to_dask_array(lengths=True) or .compute() first"
        )
    elif is_instance(value, "jax.core", "Tracer"):
        raise TypeError(
            f"{name} cannot be traced by JAX: build a Segments outside jit, grad and vmap and "
            "close over it, or pass traced ids to a function such as unsorted_segment_sum"
        )


def _announce_computing(value: Any) -> None:
    """Warn of an xarray object over Dask, alone or in a list: NumPy is about to compute it all."""
    if "xarray" not in sys.modules:
        return
    for each in value[:1] if isinstance(value, list | tuple) else [value]:
        is_xarray = any(is_instance(each, "xarray", kind) for kind in ("DataArray", "Variable"))
        if is_xarray and each.chunks is not None:
            warn(
                f"this xarray.{type(each).__name__} is being computed whole: "
                "pass its .data to stay lazy, or call .compute() first"
            )


def to_host(array: Array) -> np.ndarray[Any, Any]:
    return backend_of(array).to_host(array)


def move(array: Array, backend: Backend) -> Array:
    """The array where `backend` can read it."""
    return to_host(array) if backend is CPU else backend.xp.asarray(array)


def cast(array: Array, dtype: DType) -> Array:
    """The array in another dtype. A float too large for it becomes inf, or the largest integer."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if dtype.kind in "iu" and array.dtype.kind == "f":
        largest = np.iinfo(dtype).max
        return backend_of(array).xp.where(array >= float(largest), dtype.type(largest), converted)
    return converted


def as_ids(value: Any, name: str, allow_bool: bool = False, droppable: Array = False) -> Array:
    """An array of integers with the values as given, for `kernel_ids` and for error messages.

    A column's null becomes -1 where it is `droppable`, which is a bool or one for each id.
    """
    is_array = type(value) is np.ndarray or is_instance(value, "torch", "Tensor")
    if not is_array and (column := read_column(value)):
        value = column_ids(column, name, droppable.get() if is_on_gpu(droppable) else droppable)
    ids = as_array(value)
    if ids.dtype.kind in "iu" or (allow_bool and ids.dtype == BOOL):
        return ids
    if (ids.dtype.kind == "O" and type(ids) is not Outline) or not hasattr(value, "dtype"):
        # NumPy makes floats of [] and of [-1, 2**63], and objects of larger integers.
        exact = np.array(value, dtype=object)
        if all(map(_is_integer_type, set(map(type, exact.ravel())))):
            return exact
    raise TypeError(
        f"{name} must be integers, not {ids.dtype}: cast them, as with .astype('int64')"
    )


def _is_integer_type(kind: type) -> bool:
    return issubclass(kind, int | np.integer) and not issubclass(kind, bool | np.timedelta64)


def kernel_ids(ids: Array, backend: Backend) -> Array:
    """A contiguous int32 or int64 vector. Ids past int64 saturate, so they stay out of range."""
    if type(ids) is Outline:
        return ids
    dtype = ids.dtype
    if dtype is not INT32 and dtype is not INT64:
        ids = ids.ravel()
        if dtype.kind == "O":
            ids = np.clip(ids, -INT64_MAX - 1, INT64_MAX)
        elif type(ids) is np.ndarray and dtype.kind == "u" and dtype.itemsize >= 4:
            signed = ids.view(INT32 if dtype.itemsize == 4 else INT64)
            if CPU.id_range([signed])[0] >= 0:
                return kernel_ids(signed, backend)  # with no copy
        if dtype == UINT64:
            ids = backend_of(ids).xp.minimum(ids, np.uint64(INT64_MAX))
        ids = ids.astype(INT32 if np.can_cast(dtype, INT32) else INT64, copy=False)
    if backend is CPU and type(ids) is np.ndarray:
        return ids.ravel()
    return backend.contiguous(move(ids, backend)).ravel()


def as_scalar(value: Any, name: str) -> Any:
    """The Python value in a NumPy scalar or a 0-d array. Anything else is left as it is."""
    if type(value) is int or type(value) is float:
        return value
    _refuse_masked(value)
    refuse_lazy(value, name)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def as_integer(value: Any, name: str) -> int:
    """A Python integer from one, a NumPy integer or a 0-d array."""
    if type(value) is int:
        return value
    number = as_scalar(value, name)
    if isinstance(number, bool) or not hasattr(number, "__index__") or np.ndim(number):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return operator.index(number)


def as_real(value: Any, name: str) -> float:
    """A Python float from a real number or a 0-d array."""
    number = as_scalar(value, name)
    if not isinstance(number, (float, int, numbers.Real)):  # the abstract class is slow to ask
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return float(number)


def as_count(value: Any, name: str) -> int:
    count = as_integer(value, name)
    if count < 0:
        raise InvalidArgumentError(f"Cannot specify a negative value for {name}: got {count}")
    return count


def as_axis(value: Any, rank: int) -> int:
    """An axis in [0, rank), from one that may count from the end."""
    axis = as_integer(value, "axis")
    if not -rank <= axis < rank:
        raise InvalidArgumentError(
            f"Invalid reduction dimension {axis} for input with {rank} dimensions"
        )
    return axis % rank


def as_axes(axis: Any, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    if getattr(axis, "ndim", 0):
        axis = axis.tolist()
    is_several = isinstance(axis, Sequence) and not isinstance(axis, str | bytes)
    axes = [as_axis(each, rank) for each in (axis if is_several else [axis])]
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"Invalid reduction arguments: duplicate dimension in {axis}")
    return axes


def require_rows(data: Array, name: str = "data") -> None:
    if not data.shape:
        raise InvalidArgumentError(f"Shape must be at least rank 1, but {name} is a scalar")


def require_vector(array: Array, name: str) -> None:
    if array.ndim != 1:
        raise InvalidArgumentError(f"{name} should be a vector, but has shape {array.shape}")
