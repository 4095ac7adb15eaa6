"""Columns from polars, pyarrow and any other library that has the Arrow C interface."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import nanoarrow
import numpy as np

from fastseg._backend import cpu
from fastseg._backend.primitives import DType

from .column import Column, Strings, Vector, as_frame
from .dtypes import BOOL, FLOAT32, INT32, INT64

_NUMBERS = dict(zip("cCsSiIlLefg", map(np.dtype, "bBhHiIlLefd"), strict=True))
_UNITS = {"s": "s", "m": "ms", "u": "us", "n": "ns"}
# By the first three letters of Arrow's format: a time zone may follow, and the values are in UTC.
_DTYPES: dict[str, DType] = {
    **_NUMBERS,
    **{f"ts{letter}": np.dtype(f"M8[{unit}]") for letter, unit in _UNITS.items()},
    **{f"tD{letter}": np.dtype(f"m8[{unit}]") for letter, unit in _UNITS.items()},
    "tdD": np.dtype("M8[D]"),
    "tdm": np.dtype("M8[ms]"),
    "b": BOOL,
}
_VIEW = np.dtype("V16")
_STRING_INDEXES: dict[str, DType] = {
    "u": INT32,
    "z": INT32,
    "U": INT64,
    "Z": INT64,
    "vu": _VIEW,
    "vz": _VIEW,
}
_IS_ORDERED = 1  # a flag of a schema


class _Rows(NamedTuple):
    """Some rows of one of a column's chunks."""

    array: Any
    start: int
    stop: int

    @staticmethod
    def of(array: Any) -> _Rows:
        return _Rows(array, array.offset, array.offset + len(array))

    def child(self, number: int) -> _Rows:
        child = self.array.child(number)
        return _Rows(child, child.offset + self.start, child.offset + self.stop)

    def vector(self, dtype: DType, buffer: int = 1, extra: int = 0) -> Vector:
        raw = np.frombuffer(self.array.view().buffer(buffer), np.uint8)
        if dtype == BOOL:
            bits = np.unpackbits(raw[self.start // 8 : (self.stop + 7) // 8], bitorder="little")
            return bits[self.start % 8 :][: self.stop - self.start].view(BOOL)
        rows = raw[self.start * dtype.itemsize : (self.stop + extra) * dtype.itemsize]
        return np.require(rows.view(dtype), requirements="A")

    def may_have_nulls(self) -> bool:
        return bool(self.array.null_count and self.array.n_buffers and self.array.buffers[0])


def read_arrow(value: Any) -> Column | None:
    """A column or a frame, or None if `numpy.asarray` knows better what it is."""
    if hasattr(value, "__arrow_c_stream__"):
        arrays = nanoarrow.c_array_stream(value)
        schema = arrays.get_schema()
    else:  # nanoarrow 0.9 crashes if it makes a stream of an array of string views
        arrays = [nanoarrow.c_array(value)]
        schema = arrays[0].schema
    chunks = [_Rows.of(array) for array in arrays if len(array)]
    if hasattr(value, "__array__") and _converts_itself(schema, chunks):
        return None
    column = _read(schema, chunks)
    if column is None and schema.format != "+s" and any(map(_Rows.may_have_nulls, chunks)):
        values = np.asarray(value)  # first, since its library explains a type that NumPy lacks
        return Column(values, _nulls(chunks)) if values.ndim == 1 else None
    return column


def _converts_itself(schema: Any, chunks: list[_Rows]) -> bool:
    """With no nulls, a library knows its own extension types, and may view a uniform frame."""
    if schema.format == "+s":
        forms = {field.format if field.dictionary is None else None for field in schema.children}
        chunks = chunks + [each.child(n) for each in chunks for n in range(schema.n_children)]
        is_its_own = len(forms) == 1 and forms <= _NUMBERS.keys()
    else:
        is_its_own = b"ARROW:extension:name" in list((schema.metadata or {}).keys())
    return is_its_own and not any(chunk.may_have_nulls() for chunk in chunks)


def _read(schema: Any, chunks: list[_Rows]) -> Column | None:
    form = schema.format
    if form == "n":
        rows = sum(chunk.stop - chunk.start for chunk in chunks)
        return Column(np.zeros(rows, FLOAT32), np.ones(rows, BOOL) if rows else None)
    if form == "+s":
        fields = [
            _read(field, [chunk.child(number) for chunk in chunks])
            for number, field in enumerate(schema.children)
        ]
        return as_frame(fields, _nulls(chunks))
    if schema.dictionary is not None:
        return _read_dictionary(schema, chunks)
    if form in _STRING_INDEXES:
        pieces = [_string_chunk(chunk, _STRING_INDEXES[form]) for chunk in chunks]
        return Column(Strings(pieces, is_binary=form[-1] in "zZ"), _nulls(chunks))
    dtype = _DTYPES.get(form[:3])
    if dtype is None:
        return None
    stored = INT32 if form == "tdD" else dtype
    values = _joined([chunk.vector(stored) for chunk in chunks], stored)
    if stored != dtype:
        days = cpu.empty(values.shape, INT64)
        days[:] = values
        values = days.view(dtype)
    return Column(values, _nulls(chunks))


def _read_dictionary(schema: Any, chunks: list[_Rows]) -> Column:
    """Each chunk may have a dictionary of its own. Those that differ are put end to end."""
    own = [chunk.array.dictionary for chunk in chunks]
    names = [(each.buffers[:3], each.offset, len(each)) for each in own]
    distinct = dict(zip(names, own, strict=True))
    dictionary = _read_entries(schema.dictionary, [each for each in distinct.values() if len(each)])
    dtype = _NUMBERS[schema.format]
    codes = [chunk.vector(dtype) for chunk in chunks]
    if len(distinct) > 1:
        ends = list(itertools.accumulate(map(len, distinct.values())))
        starts = dict(zip(distinct, [0, *ends], strict=False))
        dtype = INT32 if ends[-1] < 2**31 else INT64
        codes = [each.astype(dtype) + starts[name] for each, name in zip(codes, names, strict=True)]
    is_ordered = bool(schema.flags & _IS_ORDERED)
    return Column(_joined(codes, dtype), _nulls(chunks), dictionary, is_ordered)


def _read_entries(schema: Any, arrays: list[Any]) -> Column:
    """pyarrow converts the rarer types, since nanoarrow 0.9 misreads a negative decimal."""
    if not schema.n_children:
        chunks = list(map(_Rows.of, arrays))
        if entries := _read(schema, chunks):
            return entries
        if pyarrow := sys.modules.get("pyarrow"):
            objects = [np.asarray(pyarrow.array(each)) for each in arrays]
            return Column(_joined(objects, np.dtype(object)), _nulls(chunks))
    raise TypeError(f"a dictionary of Arrow's type {schema.format!r} must be decoded first")


def _string_chunk(chunk: _Rows, index: DType) -> tuple[Vector, list[Vector]]:
    view = chunk.array.view()
    has_views = index == _VIEW  # whose last buffer lists the sizes of the others
    buffers = [
        np.frombuffer(view.buffer(n), np.uint8) for n in range(2, view.n_buffers - has_views)
    ]
    return chunk.vector(index, extra=not has_views), buffers


def _nulls(chunks: list[_Rows]) -> Vector | None:
    if not any(chunk.may_have_nulls() for chunk in chunks):
        return None
    valid = [
        chunk.vector(BOOL, 0) if chunk.may_have_nulls() else np.ones(chunk.stop - chunk.start, BOOL)
        for chunk in chunks
    ]
    nulls = ~_joined(valid, BOOL)
    return nulls if nulls.any() else None


def _joined(vectors: Sequence[Vector], dtype: DType) -> Vector:
    return vectors[0] if len(vectors) == 1 else np.concatenate([np.empty(0, dtype), *vectors])
