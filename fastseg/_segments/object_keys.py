"""Numbering keys that are Python objects: through a dict, under the GIL."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from fastseg._errors import InvalidArgumentError
from fastseg._inputs.column import Vector
from fastseg._inputs.devices import is_instance
from fastseg._inputs.dtypes import INT32, INT64

_ROWS_PER_BATCH = 1 << 16


def number_list(key: list[Any] | tuple[Any, ...], name: str) -> tuple[Vector, Vector]:
    """NumPy would make floats of [None, 2**62 + 1] or [-1, 2**63], and strings of [1, "a"]."""
    if any(isinstance(first, list) or getattr(first, "ndim", 0) for first in key[:1]):
        raise InvalidArgumentError(
            f"{name} should be a vector, but is nested: pass several keys as from_keys(a, b)"
        )
    ids, values = number_objects(np.fromiter(key, object, len(key)), name)
    types = set(map(type, values))
    if types <= {bool, int, float} or types in ({str}, {bytes}, {np.datetime64}, {np.timedelta64}):
        plain = np.array(values.tolist())
        became_floats = plain.dtype.kind == "f" and types and float not in types
        exact = [each.item() if isinstance(each, np.generic) else each for each in values]
        if not became_floats and plain.tolist() == exact:
            return ids, plain
    return ids, values


def number_objects(array: Vector, name: str) -> tuple[Vector, Vector]:
    """Each row's id, or -1 if it is missing, and the distinct values, which alone are sorted."""
    seen: dict[Any, int] = defaultdict(itertools.count().__next__)
    codes = np.empty(len(array), INT32 if len(array) < 2**31 else INT64)
    try:
        for start in range(0, len(array), _ROWS_PER_BATCH):
            batch = array[start : start + _ROWS_PER_BATCH].tolist()
            codes[start : start + len(batch)] = np.fromiter(map(seen.__getitem__, batch), INT64)
        distinct = list(map(_comparable, seen))
        order = [code for code, value in enumerate(distinct) if value is not None]
        # As in pandas, strings come after numbers.
        strings = [code for code in order if isinstance(distinct[code], str)]
        others = [code for code in order if not isinstance(distinct[code], str)]
        order = sorted(others, key=distinct.__getitem__) + sorted(strings, key=distinct.__getitem__)
    except TypeError as error:
        raise TypeError(f"{name} must hold values that can be hashed and sorted: {error}") from None
    ranks = np.full(len(distinct), -1, codes.dtype)
    ranks[order] = np.arange(len(order))
    values = np.fromiter(map(distinct.__getitem__, order), object, len(order))
    return ranks.take(codes), values.astype(array.dtype, copy=False)


def _comparable(value: Any) -> Any:
    """None if missing. NumPy's numbers become Python's, which compare without rounding."""
    if type(value) is str:
        return value
    if is_instance(value, "pandas.api.typing", "NAType") or value != value:
        return None
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        return value.item()
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):
        raise TypeError(f"it holds a 0-d {type(value).__name__}; pass the whole vector")
    return value
