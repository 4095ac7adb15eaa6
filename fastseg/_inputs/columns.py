"""The one reader of columns and frames, and what their nulls become in data and in ids."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fastseg._backend.primitives import Fold
from fastseg._errors import InvalidArgumentError, warn

from .column import Column, Strings, Vector, as_frame
from .devices import is_instance
from .dtypes import FLOAT64, INT32, INT64, UINT64
from .explain import first_true, spell_place

_COMPARING = frozenset({Fold.MIN, Fold.MAX, Fold.ARGMIN, Fold.ARGMAX})
_LARGEST_EXACT_FLOAT = 2**53


def read_column(value: Any) -> Column | None:
    """None stands for anything that `numpy.asarray` reads correctly, or that is no column."""
    pandas = sys.modules.get("pandas")
    if is_instance(value, "pandas", "DataFrame"):
        if len(set(value.dtypes)) == 1 and isinstance(value.dtypes.iloc[0], np.dtype):
            return None
        return as_frame([_read_or_convert(column) for _, column in value.items()])
    if is_instance(value, "pandas", "Series") or is_instance(value, "pandas", "Index"):
        if isinstance(value.dtype, np.dtype):
            return None
        value = value.array
    if is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        return _read_pandas(pandas, value)
    if is_instance(value, "xarray", "DataArray"):
        return None  # to Arrow, it is a table that has its coordinates too
    if is_instance(value, "polars", "Series") and (column := _read_polars_categories(value)):
        return column
    if isinstance(value, list | tuple):
        return _read_rows(value)
    kind = type(value)
    is_arrow = hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")
    # A stream with no length could be read only once.
    return _read_arrow(value) if is_arrow and hasattr(kind, "__len__") else None


def _read_arrow(value: Any) -> Column | None:
    from .arrow import read_arrow  # this imports nanoarrow

    return read_arrow(value)


def _read_or_convert(value: Any) -> Column:
    return read_column(value) or Column(np.asarray(value))


def _read_rows(rows: list[Any] | tuple[Any, ...]) -> Column | None:
    """A list of columns is a matrix, in which `numpy.asarray` would misread the nulls."""
    if not (rows and hasattr(rows[0], "__array__") and hasattr(rows[0], "__len__")):
        return None
    if all(type(row) is np.ndarray or read_column(row) is None for row in rows):
        return None
    frame = as_frame(list(map(_read_or_convert, rows)))
    if frame is None:
        return None
    matrix, nulls = frame.decoded()
    return frame._replace(values=matrix.T, nulls=None if nulls is None else nulls.T)


def _read_polars_categories(series: Any) -> Column | None:
    """For Arrow, polars hashes a Categorical's rows, and copies an Enum's names for each chunk."""
    polars, dtype = sys.modules["polars"], series.dtype
    is_enum = isinstance(dtype, polars.Enum)
    if not (is_enum or (isinstance(dtype, polars.Categorical) and hasattr(series.cat, "to"))):
        return None
    codes = series.to_physical()
    if is_enum:
        names = dtype.categories
    elif (span := (codes.max() or 0) + 1) <= len(codes):
        every_code = polars.Series(np.arange(span)).cast(codes.dtype)
        names = every_code.cat.to(dtype, strict=False).cast(polars.String)
    else:
        return None  # columns share their categories, and most of these belong to others
    column = _read_arrow(codes)
    return column and column._replace(dictionary=_read_arrow(names), is_ordered=is_enum)


def _read_pandas(pandas: Any, array: Any) -> Column | None:
    """pandas has the Arrow interface only beside pyarrow, and would copy its own arrays."""
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _read_arrow(array.__arrow_array__())
    if isinstance(array, pandas.arrays.SparseArray):
        return None
    if type(array) is pandas.arrays.NumpyExtensionArray or isinstance(array.dtype, np.dtype):
        return Column(np.asarray(array))  # its NaN is no null
    nulls = np.asarray(array.isna())
    found = nulls if nulls.any() else None
    if isinstance(array, pandas.Categorical):
        return Column(array.codes, found, _read_or_convert(array.categories), bool(array.ordered))
    if isinstance(array.dtype, pandas.DatetimeTZDtype):
        return Column(array.to_numpy(array.dtype.base), found)
    if (dtype := getattr(array.dtype, "numpy_dtype", None)) is not None:
        return Column(array.to_numpy(dtype, na_value=dtype.type(0)), found)
    return None if found is None else Column(np.asarray(array), found)


def column_data(value: Any, fold: Fold | None) -> Vector:
    """Any value but a tensor as a NumPy array. `fold` is the one that it is meant for, if any."""
    column = read_column(value)
    if column is None or (isinstance(column.values, Strings) and column.nulls is None):
        return np.asarray(value)
    if fold in _COMPARING and any(map(_declares_another_order, (column, *column.fields))):
        warn(
            "this column declares an order of its categories, but they are compared by value: "
            "pass its codes to use the declared order"
        )
    values, nulls = column.decoded()
    if nulls is None:
        return values
    if fold in (Fold.ANY, Fold.ALL):
        truths = np.full(values.shape, fold is Fold.ALL)
        np.copyto(truths, values, "unsafe", where=~nulls)
        return truths
    kind = values.dtype.kind
    if kind in "iu" and values.itemsize == 8:
        _warn_of_rounding(values, nulls)
    filled = values.astype(FLOAT64 if kind in "biu" else object if kind in "SU" else values.dtype)
    np.copyto(filled, np.array(np.nan if kind in "biufc" else None, filled.dtype), where=nulls)
    return filled


def _declares_another_order(column: Column) -> bool:
    if not (column.is_ordered and column.dictionary):
        return False
    entries, nulls = column.dictionary.decoded()
    if entries.dtype.kind not in "biufmM":
        return False
    firsts = np.unique(entries if nulls is None else entries[~nulls], return_index=True)[1]
    return bool((firsts[1:] < firsts[:-1]).any())


def _warn_of_rounding(values: Vector, nulls: Vector) -> None:
    if int(values.min()) >= -_LARGEST_EXACT_FLOAT and int(values.max()) <= _LARGEST_EXACT_FLOAT:
        return
    kept = values[~nulls]
    with np.errstate(invalid="ignore"):
        rounded = kept.astype(FLOAT64)
        limit = float(np.iinfo(values.dtype).max)
        changed = first_true((rounded.astype(values.dtype) != kept) | (rounded == limit))
    if changed is not None:
        warn(
            f"the null at {spell_place(nulls, int(nulls.argmax()))} makes these integers float64, "
            f"which rounds {kept[changed]}: fill or drop the nulls first, to keep them exact"
        )


def column_ids(column: Column, name: str, droppable: Vector | bool) -> Vector:
    """Its values, with -1 for a null. That is an error except at the positions `droppable`."""
    values, nulls = column.decoded()
    if nulls is None:
        return values if values.size else np.empty(values.shape, INT32)
    if np.shape(droppable) not in ((), nulls.shape):
        droppable = True  # and the caller will refuse the shapes
    refused = first_true(nulls & ~np.asarray(droppable))
    if refused is not None:
        raise InvalidArgumentError(
            f"{name}{spell_place(nulls, refused)} is null: fill the nulls, or drop their rows"
        )
    if nulls.all():
        return np.full(nulls.shape, -1, INT32)
    if values.dtype.kind not in "iu":
        return values
    signed = np.promote_types(values.dtype, INT32)
    if values.dtype == UINT64:
        signed = INT64 if values.max() < 2**63 else np.dtype(object)
    ids = values.astype(signed)
    ids[nulls] = -1
    return ids
