"""A column of any library, in the one form that the rest of fastseg knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastseg._backend.cpu import keys as kernels

from .dtypes import BOOL, FLOAT64, common_dtype

Vector: TypeAlias = np.ndarray[Any, Any]


class Strings(NamedTuple):
    """Arrow's strings where they lie: each chunk's offsets or views, and its buffers of bytes."""

    chunks: list[tuple[Vector, list[Vector]]]
    is_binary: bool


class Column(NamedTuple):
    """Values, which are anything where they are null. A frame's are a matrix."""

    values: Vector | Strings
    nulls: Vector | None = None
    dictionary: Column | None = None
    """If there is one, the values are positions in it. It may have nulls and repeats."""
    is_ordered: bool = False
    """Whether the dictionary declares an order."""
    fields: Sequence[Column] = ()
    """The columns that a frame was made from."""

    @property
    def ndim(self) -> int:
        return 1 if isinstance(self.values, Strings) else self.values.ndim

    def decoded(self) -> tuple[Vector, Vector | None]:
        """Its values as a NumPy array, and its nulls if it has any."""
        values, nulls = self.values, self.nulls
        if isinstance(values, Strings):
            texts = kernels.TextColumn(values.chunks, nulls)
            return texts.decode(np.arange(len(texts)), values.is_binary), nulls
        if self.dictionary is None:
            return values, nulls
        table, null_entries = self.dictionary.decoded()
        if not len(table):
            return np.zeros(len(values), table.dtype), nulls
        codes = values.astype(np.intp, copy=False)
        if null_entries is not None and (taken := null_entries.take(codes, mode="clip")).any():
            nulls = taken if nulls is None else taken | nulls
        return table.take(codes, mode="clip"), nulls


def as_frame(fields: Sequence[Column | None], null_rows: Vector | None = None) -> Column | None:
    """A matrix of the fields' common dtype, or None if they have none."""
    known = [field for field in fields if field and not isinstance(field.values, Strings)]
    if not known or len(known) < len(fields) or any(field.ndim != 1 for field in known):
        return None
    columns, masks = zip(*(field.decoded() for field in known), strict=True)
    kinds = {column.dtype.kind for column in columns}
    if not (kinds <= set("biufc") or kinds in ({"M"}, {"m"})):
        return None
    has_nulls = null_rows is not None or any(mask is not None for mask in masks)
    dtypes = [column.dtype for column in columns]
    if not kinds.isdisjoint("fc"):
        pairs = zip(dtypes, masks, strict=True)
        dtypes += [FLOAT64 for dtype, mask in pairs if mask is not None and dtype.kind in "biu"]
    matrix = np.array(columns, common_dtype(dtypes)).T
    if not has_nulls:
        return Column(matrix, fields=known)
    nulls = np.zeros_like(matrix, BOOL)
    for number, mask in enumerate(masks):
        if mask is not None:
            nulls[:, number] = mask
    return Column(matrix, nulls if null_rows is None else nulls | null_rows[:, None], fields=known)
