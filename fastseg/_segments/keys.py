"""From columns of keys to segment ids, in the order of pandas' ``groupby``.

Each column becomes a `Key`: integers in the order of its values, and a way back from those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastseg._backend.cpu import keys as kernels
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_array, require_vector, to_host
from fastseg._inputs.column import Column, Strings, Vector
from fastseg._inputs.columns import read_column
from fastseg._inputs.devices import is_instance
from fastseg._inputs.dtypes import BOOL, FLOAT64, INT32, INT64, KINDS, UINT64

from .numbering import Digit, Key, Numbered, dense, measured, number_combinations, undo_base
from .object_keys import number_list, number_objects

# To NumPy any byte but 0 is true.
_TRUTHS = np.minimum(np.arange(256, dtype=INT32), 1)


def factorize(keys: tuple[Any, ...]) -> Numbered:
    """Number the combinations that occur."""
    if not keys:
        raise TypeError("from_keys needs at least one key")
    return number_combinations(_read_keys(keys))


def _read_keys(columns: tuple[Any, ...]) -> Iterator[Key]:
    rows = None
    for position, column in enumerate(columns):
        key = _read_key(column, f"keys[{position}]")
        if rows not in (None, len(key.digit.values)):
            raise InvalidArgumentError(
                f"keys should have the same length, but keys[0] has {rows} values "
                f"and keys[{position}] has {len(key.digit.values)}"
            )
        rows = len(key.digit.values)
        yield key


def _read_key(key: Any, name: str) -> Key:
    if isinstance(key, list | tuple):
        return _of_codes(*number_list(key, name))
    if is_instance(key, "pandas", "MultiIndex"):
        raise TypeError(f"{name} is a MultiIndex: pass each of its levels as a key")
    if is_instance(key, "pandas", "Series") or is_instance(key, "pandas", "Index"):
        key = key.to_numpy() if isinstance(key.dtype, np.dtype) else key.array
    if is_instance(key, "pandas.api.extensions", "ExtensionArray"):
        return _of_pandas(key, name)
    if column := read_column(key):
        return _of_arrow(key, column, name)
    if is_instance(key, "torch", "Tensor"):
        key = key.detach().cpu()
    array = to_host(as_array(key))
    if isinstance(key, Sequence) and array.ndim == 1 and array.tolist() != list(key):
        return _read_key(list(key), name)  # NumPy changed a value of a range or a deque
    if array.dtype.kind == "f" and hasattr(key, "to_pylist") and np.isnan(array).any():
        return _read_key(key.to_pylist(), name)  # pyarrow rounds integers beside a null
    return _of_array(array, None, name)


def _of_pandas(array: Any, name: str) -> Key:
    """The keys have the dtype that pandas gives them in NumPy when none is missing."""
    if is_instance(array, "pandas", "Categorical"):
        categories = array.categories
        return _of_table(array.codes, len(categories), lambda used: np.asarray(categories[used]))
    if getattr(array.dtype, "storage", None) == "python":
        return _of_array(np.asarray(array), None, name)
    if column := read_column(array):
        values = (column.dictionary or column).values
        if column.is_ordered or isinstance(values, Strings) or values.dtype.kind in "biufm":
            return _of_column(column, name)
    # These may become Python objects, so let pandas find the distinct ones first.
    codes, distinct = array.factorize()
    return _through(codes, None, dense(_read_key(distinct.to_numpy(), name)))


def _of_arrow(given: Any, column: Column, name: str) -> Key:
    """The keys have the dtype that the library gives in NumPy, or else that of a list."""
    if str(getattr(given, "type", None)) == "null":
        return _of_array(np.asarray(given), None, name)
    key = _of_column(column, name)
    values = (column.dictionary or column).values
    has_nulls = any(each and each.nulls is not None for each in (column, column.dictionary))
    if isinstance(values, Strings):
        is_polars = is_instance(given, "polars", "Series")
        if is_polars and not (has_nulls or values.is_binary or column.dictionary):
            return _of_texts(values, None, _as_fixed_strings)
        return key
    kind = values.dtype.kind
    if kind == "f" and values.itemsize < 8:
        has_nulls = has_nulls or bool(np.isnan(values).any())
    if not has_nulls or kind not in "biuf":
        return key
    decode = key.decode
    return Key(key.digit, lambda digits: _widened(decode(digits)))


def _widened(values: Vector) -> Vector:
    if values.dtype == BOOL:
        return values.astype(object)
    if values.dtype.kind == "f" or not len(values):
        return values.astype(FLOAT64)
    return values.astype(
        INT64 if values.max() < 2**63 else object if values.min() < 2**63 else UINT64
    )


def _as_fixed_strings(objects: Vector) -> Vector:
    strings = objects.astype(str)
    # NumPy would drop a NUL from the end of a string.
    return strings if np.strings.str_len(strings).sum() == sum(map(len, objects)) else objects


def _of_column(column: Column, name: str) -> Key:
    if isinstance(column.values, Strings):
        return _of_texts(column.values, column.nulls)
    if column.dictionary is None:
        return _of_array(column.values, column.nulls, name)
    entries = dense(_of_column(column.dictionary, name))
    return _through(
        column.values, column.nulls, _as_declared(entries) if column.is_ordered else entries
    )


def _as_declared(entries: Key) -> Key:
    """Renumber a dictionary's `dense` entries in the order in which they first appear."""
    ranks, span = entries.digit.values, entries.digit.span
    firsts = np.full(span + 1, len(ranks))
    firsts[ranks[::-1]] = np.arange(len(ranks))[::-1]
    by_place = np.argsort(firsts[:-1], kind="stable")
    places = np.full(span + 1, -1, ranks.dtype)
    places[by_place] = np.arange(span)
    return Key(Digit(places[ranks], 0, span), lambda digits: entries.decode(by_place[digits]))


def _through(codes: Vector, nulls: Vector | None, entries: Key) -> Key:
    """The key whose rows name rows of a `dense` one."""
    ranks, span = entries.digit.values, entries.digit.span
    is_identity = np.array_equal(ranks, np.arange(span))
    table = None if is_identity else np.append(ranks, ranks.dtype.type(-1))
    return _of_table(codes, span, entries.decode, nulls, table)


def _of_table(
    codes: Vector,
    span: int,
    decode: Callable[[Vector], Vector],
    nulls: Vector | None = None,
    table: Vector | None = None,
) -> Key:
    """A key whose values are costly to make, so that none should be made many times."""

    def decode_once(digits: Vector) -> Any:
        if len(digits) <= span or not span:
            return decode(digits)
        return _take(decode(np.arange(span)), digits)

    return Key(Digit(codes, 0, span or 1, nulls, table), decode_once)


def _of_codes(ids: Vector, values: Vector) -> Key:
    return Key(Digit(ids, 0, len(values) or 1), functools.partial(_take, values))


def _take(values: Vector, digits: Vector) -> Any:
    return kernels.take_objects(values, digits) if values.dtype == object else values.take(digits)


def _of_texts(
    strings: Strings | Vector,
    nulls: Vector | None,
    convert: Callable[[Vector], Vector] | None = None,
) -> Key:
    """`convert` is given all of the distinct strings at once."""
    chunks = strings.chunks if isinstance(strings, Strings) else [(strings, [])]
    texts = kernels.TextColumn(chunks, nulls)
    if encoded := kernels.encode(texts):
        ids, codes, rows = encoded
        ranks, firsts = kernels.number_texts(texts, rows)
        rows = rows.view(INT64)[firsts]
        kernels.renumber(ids, codes, ranks, codes.max(initial=0) + 1)
    else:
        ids, rows = kernels.number_texts(texts, None)

    def decode(digits: Vector) -> Any:
        if isinstance(strings, Strings):
            return texts.decode(rows[digits], strings.is_binary)
        return strings[rows[digits]]

    if convert is None:
        key = _of_table(ids, len(rows), decode)
    else:
        key = _of_codes(ids, convert(decode(np.arange(len(rows)))))
    return Key(key.digit._replace(is_numbered=len(rows) > 0), key.decode)


def _of_array(array: Vector, nulls: Vector | None, name: str) -> Key:
    array = as_array(array)
    require_vector(array, name)
    kind = array.dtype.kind
    if kind in "SU":
        return _of_texts(array, nulls)
    if kind == "b":
        return Key(Digit(array.view(np.uint8), 0, 2, nulls, _TRUTHS), lambda d: d.astype(BOOL))
    if kind in "iumM":
        return _of_integers(array, nulls)
    if KINDS[array.dtype] == "f":
        return _of_floats(array, nulls)
    if kind in "OT":
        ids, values = number_objects(array, name)
    elif kind in "fc":
        values, ids = np.unique(array, return_inverse=True)
        ids[np.isnan(array)] = -1
        values = values[~np.isnan(values)]
    else:
        raise TypeError(f"{name} cannot have dtype {array.dtype}: pass each field as a key")
    return _of_codes(ids if nulls is None else np.where(nulls, -1, ids), values)


def _of_integers(array: Vector, nulls: Vector | None) -> Key:
    dtype = array.dtype
    is_time = dtype.kind in "mM"
    integers = array.view(INT64) if is_time else array
    limits = np.iinfo(integers.dtype)
    least = limits.min + is_time  # which leaves out NaT
    digit = measured(Digit(integers, least, limits.max - least + 1, nulls))
    base, stored = digit.base, integers.dtype
    return Key(digit, lambda digits: undo_base(digits, base, stored).view(dtype))


def _of_floats(array: Vector, nulls: Vector | None) -> Key:
    dtype, bits = array.dtype, np.dtype(f"u{array.itemsize}")
    infinity = np.array(np.inf, dtype).view(bits).item()

    def decode(digits: Vector) -> Vector:
        signed = undo_base(digits, -infinity, INT64)
        signs = (signed < 0).astype(bits) << (8 * bits.itemsize - 1)
        values: Vector = (abs(signed).astype(bits) | signs).view(dtype)
        return values

    return Key(Digit(array, -infinity, 2 * infinity + 1, nulls), decode)
