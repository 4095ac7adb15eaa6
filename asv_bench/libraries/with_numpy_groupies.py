"""numpy_groupies, through its Numba implementation."""

from __future__ import annotations

from functools import partial

import numpy_groupies

from ..inputs import Array
from .common import Idioms

VERSION = numpy_groupies.__version__


def unsorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    if data.ndim == 1:  # it would build an index for every element of a matrix
        call = partial(numpy_groupies.aggregate_nb, ids, data, reduction, size=segments)
        yield "aggregate", call


sorted_segments = unsorted_segments


def group_once(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    return unsorted_segments(data, ids, segments, f"nan{reduction}")


def in_groups(data: Array, ids: Array, segments: int, method: str) -> Idioms:
    if method == "first":
        yield from unsorted_segments(data, ids, segments, "nanfirst")
    elif method in ("cumsum", "cummax"):
        yield from unsorted_segments(data, ids, segments, method)
