"""From columns of keys to segment ids, in the order of pandas' ``groupby``.

Every step gives a `Coded` pair: an id for each row, -1 where its key is missing, and the distinct
values that occur, in order.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import INT64_MAX, as_array, require_vector, to_host
from fastseg._inputs.devices import is_instance
from fastseg._inputs.dtypes import FLOAT32, INT32, INT64, UINT64, is_bfloat16

Vector: TypeAlias = np.ndarray[Any, Any]
Coded: TypeAlias = tuple[Vector, Vector]

_ROWS_PER_BATCH = 1 << 16
"""Rows handled at a time, so that temporaries stay in the cache."""
_SLOTS_PER_VALUE = 8
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def factorize(keys: tuple[Any, ...]) -> tuple[Vector, tuple[Vector, ...]]:
    """Number the combinations that occur. Return each row's number, and one new vector per key."""
    if not keys:
        raise TypeError("from_keys needs at least one key")
    ids, first = _code_column(keys[0], "keys[0]")
    combinations = [first]
    for position, key in enumerate(keys[1:], 1):
        codes, values = _code_column(key, f"keys[{position}]")
        if len(codes) != len(ids):
            raise InvalidArgumentError(
                f"keys should have the same length, but keys[0] has {len(ids)} values "
                f"and keys[{position}] has {len(codes)}"
            )
        # Renumbering after each key keeps the product below rows**2, however many keys there are.
        if len(combinations[0]) * len(values) > INT64_MAX:
            raise InvalidArgumentError("Encountered overflow when multiplying the keys' counts")
        pairs = ids.astype(INT64)
        pairs *= len(values)
        pairs += codes
        ids, pairs = _code_present(pairs, (ids | codes) < 0, _code_integers)
        earlier, latest = np.divmod(pairs, len(values))
        combinations = [*(each[earlier] for each in combinations), values[latest]]
    return ids, tuple(each.copy() for each in combinations)


def _code_column(key: Any, name: str) -> Coded:
    if isinstance(key, list | tuple):
        return _code_list(key, name)
    if is_instance(key, "pandas", "MultiIndex"):
        raise TypeError(f"{name} is a MultiIndex: pass each of its levels as a key")
    if is_instance(key, "pandas", "Series") or is_instance(key, "pandas", "Index"):
        key = key.to_numpy() if isinstance(key.dtype, np.dtype) else key.array
    if is_instance(key, "pandas.api.extensions", "ExtensionArray"):
        return _code_pandas(key, name)
    if is_instance(key, "torch", "Tensor"):
        key = key.detach().cpu()
    if is_instance(getattr(key, "type", None), "pyarrow", "DictionaryType"):
        key = key.cast(key.type.value_type)  # else NumPy gets some value in place of each null
    array = to_host(as_array(key))
    if isinstance(key, Sequence) and array.ndim == 1 and array.tolist() != list(key):
        return _code_list(list(key), name)  # NumPy changed a value of a range or a deque
    if array.dtype.kind == "f" and hasattr(key, "null_count") and np.isnan(array).any():
        # Arrow and Polars round integers to floats when some are null.
        return _code_list(key.to_pylist() if hasattr(key, "to_pylist") else list(key), name)
    return _code_array(array, name)


def _code_pandas(column: Any, name: str) -> Coded:
    if is_instance(column, "pandas", "Categorical"):
        codes = column.codes.copy()
        ids, used = _code_present(codes, codes < 0, _code_integers)
        return ids, np.asarray(column.categories[used])
    if getattr(column.dtype, "storage", None) == "python":
        # pandas hashes such strings only as far as their first NUL.
        return _code_objects(np.asarray(column), name)
    # With the missing values out, NumPy can hold the rest as they are. Coding those again sorts
    # them, and settles what Arrow keeps apart: NaN from null, and -0.0 from 0.0.
    codes, distinct = column.factorize()
    ranks, values = _code_column(distinct.to_numpy(), name)
    return _renumber(codes, ranks), values


def _code_list(key: list[Any] | tuple[Any, ...], name: str) -> Coded:
    """NumPy would make floats of [None, 2**62 + 1] or [-1, 2**63], and strings of [1, "a"]."""
    if any(isinstance(first, list) or getattr(first, "ndim", 0) for first in key[:1]):
        raise InvalidArgumentError(
            f"{name} should be a vector, but is nested: pass several keys as from_keys(a, b)"
        )
    ids, values = _code_objects(np.fromiter(key, object, len(key)), name)
    types = set(map(type, values))
    if types <= {bool, int, float} or types in ({str}, {bytes}, {np.datetime64}, {np.timedelta64}):
        plain = np.array(values.tolist())
        became_floats = plain.dtype.kind == "f" and types and float not in types
        exact = [each.item() if isinstance(each, np.generic) else each for each in values]
        if not became_floats and plain.tolist() == exact:
            return ids, plain
    return ids, values


def _code_array(array: Vector, name: str) -> Coded:
    require_vector(array, name)
    kind = array.dtype.kind
    if kind not in "OT":
        # Values are checked and then used as indices, so another thread must not change them.
        array = array.copy()
    if kind in "SU":
        return _code_fixed_strings(array) or _code_objects(array, name)
    if kind in "OT":
        return _code_objects(array, name)
    if kind in "biu":
        ids, values = _code_integers(array)
    elif kind in "mM":
        ids, values = _code_present(array.view(INT64), np.isnat(array), _code_integers)
    elif kind in "fc" or is_bfloat16(array.dtype):
        wide = array.astype(FLOAT32) if array.itemsize == 2 else array
        ids, values = _code_present(wide, np.isnan(wide), _code_floats)
    else:
        raise TypeError(f"{name} cannot have dtype {array.dtype}: pass each field as a key")
    return ids, values.astype(array.dtype, copy=False)


def _code_present(array: Vector, missing: Vector, code: Callable[[Vector], Coded]) -> Coded:
    if not missing.any():
        return code(array)
    present = ~missing
    codes, values = code(array[present])
    ids = np.full(len(array), -1, codes.dtype)
    ids[present] = codes
    return ids, values


def _code_integers(array: Vector) -> Coded:
    """Through a table with a place for every value in range, unless that outgrows the input."""
    low, high = (int(array.min()), int(array.max())) if len(array) else (0, 0)
    if high - low > 2 * len(array):
        return _code_by_hash(array)
    wide = UINT64 if array.dtype == UINT64 else INT64
    places = (np.subtract(array, low, dtype=wide) if low else array).astype(np.intp, copy=False)
    occurs = np.zeros(high - low + 1, bool)
    occurs[places] = True
    ranks = np.cumsum(occurs, dtype=_id_dtype(len(array)))
    ranks -= 1
    return ranks.take(places), np.flatnonzero(occurs).astype(wide) + low


def _code_floats(array: Vector) -> Coded:
    if array.dtype.kind == "c" or array.itemsize > 8:
        return _code_by_sort(array)
    return _code_by_hash(array + 0.0)  # Gives -0.0 the bits of 0.0.


def _code_by_sort(array: Vector) -> Coded:
    values, ids = np.unique(array, return_inverse=True)
    return ids, values


def _code_by_hash(array: Vector) -> Coded:
    """Sorting values is several times faster than sorting positions, so look the ranks up.

    Each slot of the table holds one rank. The few rows whose value lost its slot are searched for.
    """
    ordered = np.sort(array)
    values = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    del ordered
    if len(values) * _SLOTS_PER_VALUE >= len(array):
        return _code_by_sort(array)
    bits = (len(values) * _SLOTS_PER_VALUE).bit_length()
    table = np.zeros(1 << bits, _id_dtype(len(values)))
    table[_slots(values, bits)] = np.arange(len(values))
    ids = np.empty(len(array), table.dtype)
    for start in range(0, len(array), _ROWS_PER_BATCH):
        batch = array[start : start + _ROWS_PER_BATCH]
        ranks = table.take(_slots(batch, bits))
        lost = np.flatnonzero(values.take(ranks) != batch)
        ranks[lost] = np.searchsorted(values, batch[lost])
        ids[start : start + _ROWS_PER_BATCH] = ranks
    return ids, values


def _slots(array: Vector, bits: int) -> Vector:
    mixed: Vector = array.view(f"u{array.itemsize}") * _GOLDEN_RATIO
    mixed ^= mixed >> 32
    mixed *= _GOLDEN_RATIO
    mixed >>= 64 - bits
    return mixed.view(INT64)


def _code_fixed_strings(array: Vector) -> Coded | None:
    """By a 64-bit hash of the characters, or None if two strings share one."""
    characters: Vector = array[:, None].view(np.uint32 if array.dtype.kind == "U" else np.uint8)
    powers = np.full(characters.shape[1], _GOLDEN_RATIO).cumprod()
    codes, hashes = _code_by_hash(np.einsum("rc,c->r", characters, powers))
    sample_rows = np.empty(len(hashes), np.intp)
    sample_rows[codes] = np.arange(len(array))
    distinct = array[sample_rows]
    for start in range(0, len(array), _ROWS_PER_BATCH):
        batch = slice(start, start + _ROWS_PER_BATCH)
        if (distinct.take(codes[batch]) != array[batch]).any():
            return None
    ranks, values = _code_by_sort(distinct)
    return ranks.take(codes), values


def _code_objects(array: Vector, name: str) -> Coded:
    """Number values as a dict first sees them, so that only the distinct ones are sorted."""
    seen: dict[Any, int] = defaultdict(itertools.count().__next__)
    codes = np.empty(len(array), _id_dtype(len(array)))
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
    return _renumber(codes, ranks), values.astype(array.dtype, copy=False)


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


def _renumber(codes: Vector, ranks: Vector) -> Vector:
    """`ranks[codes]`, where a code of -1 stays -1."""
    return np.append(ranks, ranks.dtype.type(-1)).take(codes)


def _id_dtype(count: int) -> np.dtype[Any]:
    return INT32 if count < 2**31 else INT64
