"""NumPy's idioms. Those that take `xp` serve CuPy too."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from ..inputs import Array
from .common import Idioms, narrowest_id_dtype, offsets_of

VERSION = np.__version__

_UFUNCS = {"sum": np.add, "mean": np.add, "max": np.maximum}


def sorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    offsets = offsets_of(ids, segments)
    occupied = np.flatnonzero(np.diff(offsets))
    starts = offsets[occupied].astype(np.intp)

    def reduceat() -> Array:
        totals = _UFUNCS[reduction].reduceat(data, starts, dtype=data.dtype)
        if len(occupied) == segments:
            return totals
        result = np.zeros((segments, *data.shape[1:]), data.dtype)
        result[occupied] = totals
        return result

    if reduction != "mean":
        yield "reduceat", reduceat


def unsorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    if data.ndim > 1:  # ufunc.at has a fast loop for vectors only
        return
    ids = ids.astype(np.intp)

    def finish(totals: Array) -> Array:
        if reduction != "mean":
            return totals
        return totals / np.maximum(np.bincount(ids, minlength=segments), 1)

    def at() -> Array:
        totals = np.full(segments, -np.inf if reduction == "max" else 0, data.dtype)
        _UFUNCS[reduction].at(totals, ids, data)
        return finish(totals)

    if data.dtype.itemsize > 2 or data.dtype.kind in "iu":  # a 16-bit float sum is too inexact
        yield "ufunc.at", at
    if reduction != "max" and data.dtype.kind == "f":
        yield "bincount", lambda: finish(np.bincount(ids, data, segments))


def partition(data: Array, ids: Array, segments: int, xp: Any = np) -> Idioms:
    stable = "stable" if xp is np else None  # CuPy's only sort is stable

    def by_sorting() -> list[Array]:
        order = xp.argsort(ids.astype(narrowest_id_dtype(segments)), kind=stable)
        ends = xp.bincount(ids.astype(np.intp, copy=False), minlength=segments).cumsum()
        return xp.split(data.take(order, axis=0), ends[:-1].tolist())

    def by_masks() -> list[Array]:
        return [data.take(xp.flatnonzero(ids == part), axis=0) for part in range(segments)]

    if segments > 2 or data.ndim > 1:
        yield "argsort, take", by_sorting
    if segments <= 16 or (data.ndim > 1 and segments <= 256):
        yield "flatnonzero, take", by_masks


def reduce_axes(data: Array, reduction: str, axis: int | tuple[int, ...]) -> Idioms:
    if reduction == "sum" and data.dtype.kind in "iu":
        yield "sum", partial(data.sum, axis, dtype=data.dtype)
    elif data.dtype.itemsize == 2:  # a 16-bit float sum is too inexact
        yield "sum", partial(data.sum, axis, dtype=np.float32)
    else:
        yield reduction, partial(getattr(data, reduction), axis)


def _softmax_parts(logits: Array, xp: Any) -> tuple[Array, Array, Array]:
    """Return the logits less their maximum, the softmax, and the logarithm of its divisor."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    softmax = xp.exp(shifted)
    total = softmax.sum(axis=1, keepdims=True)
    softmax *= 1 / total
    return shifted, softmax, xp.log(total)


def cross_entropy(logits: Array, labels: Array, xp: Any = np) -> Idioms:
    def call() -> tuple[Array, Array]:
        shifted, backprop, log_total = _softmax_parts(logits, xp)
        shifted -= log_total
        backprop -= labels
        return -xp.einsum("ij,ij->i", labels, shifted), backprop

    if logits.dtype.itemsize > 2:
        yield "exp, einsum", call


def sparse_cross_entropy(logits: Array, labels: Array) -> Idioms:
    rows = np.arange(len(labels))

    def call() -> tuple[Array, Array]:
        shifted, backprop, log_total = _softmax_parts(logits, np)
        backprop[rows, labels] -= 1
        return log_total[:, 0] - shifted[rows, labels], backprop

    yield "exp", call


_CORES = os.cpu_count() or 1
_POOL = ThreadPoolExecutor(_CORES)


def read_all(data: Array) -> Idioms:
    tasks = np.array_split(data.view(np.int32), _CORES)
    yield "max on threads", lambda: np.array(list(_POOL.map(np.max, tasks)))


def copy_all(data: Array) -> Idioms:
    target = np.empty_like(data)
    tasks = np.array_split(target, _CORES), np.array_split(data, _CORES)

    def call() -> Array:
        list(_POOL.map(np.copyto, *tasks))
        return target

    yield "copyto on threads", call
