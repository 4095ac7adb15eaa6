"""The loops of `bare.cpp`, on one thread and on all. They are a limit, not a peer."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..inputs import Array
from .common import Idioms, aligned_copy, offsets_of

VERSION = "g++ " + subprocess.check_output(["g++", "-dumpversion"], text=True).strip()

_CORES = len(os.sched_getaffinity(0))
_TYPES = {"float32": "float", "float64": "double"}
_PADDING = 32  # rows between the tables of two threads, so that they share no cache line


@functools.cache
def _compiled(dtype: str, width: int, reduction: str) -> ctypes.CDLL:
    source = Path(__file__).with_name("bare.cpp")
    constants = f"-DT={_TYPES[dtype]}", f"-DWIDTH={width}", f"-DREDUCTION={reduction.upper()}"
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(subprocess.run, cwd=folder, check=True)
        flags = "-std=c++17", "-Ofast", "-march=native", "-funroll-loops", "-fopenmp", "-fPIC"
        run(["g++", *flags, *constants, f"-DPADDING={_PADDING}", "-c", source])
        # Linked without -Ofast, which would set flush-to-zero for the process.
        run(["g++", "-shared", "-fopenmp", "bare.o", "-lmvec", "-o", "bare.so"])
        return ctypes.CDLL(f"{folder}/bare.so")


def _empty(shape: tuple[int, ...], dtype: object) -> Array:
    return aligned_copy(np.empty(shape, dtype))


def _loop(name: str, width: int, reduction: str, *arguments: object) -> Callable[[int], object]:
    """Bind all but the number of threads. The data comes first, and 0 stands for no array."""
    function = getattr(_compiled(arguments[0].dtype.name, width, reduction), name)
    bound = [
        each.ctypes.data_as(ctypes.c_void_p) if hasattr(each, "ctypes") else ctypes.c_int64(each)
        for each in arguments
    ]
    return lambda threads: function(ctypes.c_int64(threads), *bound)


def _idioms(result: Callable[[], object], *loops: Callable[[int], object]) -> Idioms:
    def call(threads: int) -> object:
        for loop in loops:
            loop(threads)
        return result()

    for threads in {1, _CORES}:
        yield f"{threads} threads", functools.partial(call, threads)


def sparse_segments(
    data: Array, indices: Array, ids: Array, segments: int, reduction: str
) -> Idioms:
    out = _empty((segments, *data.shape[1:]), data.dtype)
    arguments = data, indices, ids, offsets_of(ids, segments), segments, out
    return _idioms(lambda: out, _loop("sorted", data[0].size, reduction, *arguments))


def sorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    return sparse_segments(data, 0, ids, segments, reduction)


def unsorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    tables = _empty((_CORES, segments + _PADDING, *data.shape[1:]), data.dtype)
    counts = np.empty((_CORES, segments + _PADDING), np.int32)
    arguments = data, ids, len(ids), segments, tables, counts
    out = tables[0, :segments]
    return _idioms(lambda: out, _loop("unsorted", data[0].size, reduction, *arguments))


def partition(data: Array, ids: Array, segments: int) -> Idioms:
    if data.dtype.kind == "c":
        return iter(())
    out = _empty(data.shape, data.dtype)
    counts = np.empty((_CORES, segments + _PADDING), np.int64)
    bounds = np.zeros(segments + 1, np.int64)
    arguments = data, ids, len(ids), segments, out, counts, bounds[1:]
    return _idioms(
        lambda: [out[start:stop] for start, stop in itertools.pairwise(bounds.tolist())],
        _loop("partition", data[0].nbytes // data.itemsize, "sum", *arguments),
    )


def reduce_axes(data: Array, reduction: str, axis: int | tuple[int, ...]) -> Idioms:
    """Each run of adjacent axes is one pass, the longest first."""
    axes = np.atleast_1d(axis)
    spans = np.split(axes, np.flatnonzero(np.diff(axes) > 1) + 1)
    shape, loops = np.array(data.shape), []
    result_shape = np.delete(shape, axes)
    for span in sorted(spans, key=lambda span: -shape[span].prod()):
        outer, rows, width = map(math.prod, np.split(shape, [span[0], span[-1] + 1]))
        out = _empty((outer, width), data.dtype)
        loops.append(_loop("axis", int(width), reduction, data, outer, rows, out))
        data, shape[span] = out, 1
    result = data.reshape(result_shape)
    return _idioms(lambda: result, *loops)


def _cross_entropy(logits: Array, labels: Array, classes: Array) -> Idioms:
    outputs = _empty(logits.shape[:1], logits.dtype), _empty(logits.shape, logits.dtype)
    arguments = logits, labels, classes, len(logits), *outputs
    return _idioms(lambda: outputs, _loop("cross_entropy", logits.shape[1], "sum", *arguments))


def cross_entropy(logits: Array, labels: Array) -> Idioms:
    return _cross_entropy(logits, labels, 0)


def sparse_cross_entropy(logits: Array, labels: Array) -> Idioms:
    return _cross_entropy(logits, 0, labels)
