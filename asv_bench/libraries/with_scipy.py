"""Sums as the product of a ready sparse matrix. Functions that take `sparse` serve CuPy too."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from ..inputs import Array
from .common import Idioms, offsets_of

VERSION = scipy.__version__


def _can_do(data: Array, reduction: str) -> bool:
    return reduction != "max" and data.dtype.name not in ("float16", "bfloat16")


def weighted_gather(
    data: Array,
    indices: Array,
    ids: Array,
    weights: Array,
    segments: int,
    xp: Any = np,
    sparse: Any = scipy.sparse,
) -> Idioms:
    contents = weights, indices.astype(np.int32), offsets_of(ids, segments, xp)
    matrix = sparse.csr_matrix(contents, shape=(segments, len(data)))
    yield "CSR product", lambda: matrix @ data


def sparse_segments(
    data: Array,
    indices: Array,
    ids: Array,
    segments: int,
    reduction: str,
    xp: Any = np,
    sparse: Any = scipy.sparse,
) -> Idioms:
    if _can_do(data, reduction):
        weights = xp.ones(len(ids), data.dtype)
        if reduction == "mean":
            weights /= xp.bincount(ids)[ids].astype(data.dtype)
        yield from weighted_gather(data, indices, ids, weights, segments, xp, sparse)


def sorted_segments(
    data: Array, ids: Array, segments: int, reduction: str, xp: Any = np, sparse: Any = scipy.sparse
) -> Idioms:
    return sparse_segments(data, xp.arange(len(ids)), ids, segments, reduction, xp, sparse)


def unsorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    if reduction == "sum" and _can_do(data, reduction):
        # With a column for each row of data, the ids are the matrix's indices as they stand.
        columns = np.arange(len(ids) + 1, dtype=np.int32)
        contents = np.ones(len(ids), data.dtype), ids.astype(np.int32), columns
        matrix = scipy.sparse.csc_array(contents, shape=(segments, len(ids)))
        yield "CSC product", lambda: matrix @ data
