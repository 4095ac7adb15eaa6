"""Finding the segments of other rows, by their keys."""

from __future__ import annotations

import datetime
import itertools
from typing import Any

import numpy as np

from fastseg._errors import InvalidArgumentError
from fastseg._inputs.column import Vector
from fastseg._inputs.dtypes import INT64, as_time

from .keys import factorize


def look_up(known: tuple[Vector, ...] | None, keys: tuple[Any, ...]) -> Vector:
    """Number the rows' distinct keys together with the `known` ones, which are distinct too."""
    if known is None:
        raise InvalidArgumentError("lookup needs a Segments that was built by from_keys")
    if len(keys) != len(known):
        raise InvalidArgumentError(
            f"lookup needs as many keys as from_keys had, {len(known)}, but has {len(keys)}"
        )
    ids, distinct, _ = factorize(keys)
    joint, (some_key, *_), _ = factorize(tuple(map(_joined, known, distinct)))
    count = len(known[0])
    segments = np.full(len(some_key) + 1, -1, INT64)
    segments[joint[:count]] = np.arange(count)
    segments[-1] = -1
    return np.append(segments[joint[count:]], -1)[ids]


def _joined(known: Vector, given: Vector) -> Vector:
    """Both in one vector, in which two keys are equal just if they were before."""
    if _are_unlike_dates(known, given):
        known = _as_times(known, "M")
    kinds = {known.dtype.kind, given.dtype.kind}
    if len(kinds & set("mM")) == 1 and kinds <= set("mMO"):
        kind = (kinds - {"O"}).pop()
        known, given = _as_times(known, kind), _as_times(given, kind)
        converted = given.astype(known.dtype, casting="unsafe")
        converted[converted.astype(given.dtype, casting="unsafe") != given] = "NaT"
        return np.concatenate([known, converted])
    if known.dtype == given.dtype != object or (len(kinds) == 1 and kinds <= set("iufSU")):
        return np.concatenate([known, given])
    # Times equal nothing else, but `tolist` would make integers of some.
    return _by_dict(known, np.full(len(given), None) if kinds & set("mM") else given)


def _are_unlike_dates(known: Vector, given: Vector) -> bool:
    """In Python, a date equals no datetime, and one with a time zone equals none without."""
    firsts = *known[:1], *given[:1]
    if len({(type(each), getattr(each, "tzinfo", None) is None) for each in firsts}) < 2:
        return False
    return all(isinstance(each, datetime.date) for each in itertools.chain(known, given))


def _by_dict(known: Vector, given: Vector) -> Vector:
    """Python compares numbers of any types exactly, and these need not be sortable together."""
    values = known.tolist()
    places = dict(zip(values, itertools.count()))
    found = map(places.get, itertools.chain(values, given.tolist()), itertools.repeat(np.nan))
    return np.fromiter(found, float, len(known) + len(given))


def _as_times(keys: Vector, kind: str) -> Vector:
    if keys.dtype.kind == kind:
        return keys
    return np.array([as_time(each, kind) for each in (None, *keys)])[1:]  # None gives [] a dtype
