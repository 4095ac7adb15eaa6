"""Series of workloads that differ in one trait, for finding the shapes where speed falls off."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .workloads import (
    MEBIBYTE,
    K,
    Workload,
    axes,
    cross_entropy,
    partition,
    segment,
    sparse,
    sparse_cross_entropy,
)

ELEMENTS = 2**22  # of each point: 16 MB of float32
FAMILIES = ("sorted", "unsorted")


class Series(NamedTuple):
    """Labelled points. If they have no order, each is compared with all the others."""

    name: str
    points: dict[str, Workload]
    is_ordered: bool


def _series(
    name: str, values: Iterable[Any], build: Callable[[Any], Workload], is_ordered: bool = True
) -> Series:
    return Series(name, {str(value): build(value) for value in values}, is_ordered)


def _segment(
    family: str, width: int, length: int = 16, elements: int = ELEMENTS, **traits: Any
) -> Workload:
    rows = elements // width
    return segment(family, rows, width, max(1, rows // length), **traits)


def _sparse(width: int, elements: int = ELEMENTS, **traits: Any) -> Workload:
    rows = elements // width
    return sparse(rows, width, rows, max(1, rows // 16), **traits)


def _matrix(axis: int, width: int, elements: int = ELEMENTS, **traits: Any) -> Workload:
    return axes("sum", (elements // width, width), axis, **traits)


def _partition(parts: int, width: int, elements: int = ELEMENTS, **traits: Any) -> Workload:
    dtype = traits.pop("dtype", "float32")
    return partition(parts, width, dtype, size=elements * np.dtype(dtype).itemsize, **traits)


_WITH_IDS = {
    "sorted": partial(_segment, "sorted"),
    "unsorted": partial(_segment, "unsorted"),
    "sparse": _sparse,
    "partition": partial(_partition, 10),
}
_KERNELS = _WITH_IDS | {"axis 0": partial(_matrix, 0), "axis 1": partial(_matrix, 1)}


def _widths() -> Iterator[Series]:
    for kernel, build in _KERNELS.items():
        yield _series(f"width/{kernel}", range(1, 131), build)
    yield _series("width/sorted max", range(1, 131), partial(_segment, "sorted", reduction="max"))


def _segment_lengths() -> Iterator[Series]:
    for family in FAMILIES:
        for width in (1, 8, 64):
            rows = ELEMENTS // width
            longer = [4**power for power in range(3, 11) if 4**power < rows]
            lengths = [1, 2, 3, 4, 8, 16, 32, *longer, rows]
            for spread in ("even", "skew", "mostly empty"):
                build = partial(_segment, family, width, spread=spread)
                yield _series(f"length/{family}, width {width}, {spread}", lengths, build)


def _counts() -> Iterator[Series]:
    parts = [2, 3, 4, 8, 16, 32, 100, 256, 257, K, 3 * K, 10 * K, 30 * K, 100 * K]
    for width in (1, 4, 64):
        yield _series(f"parts/width {width}", parts, partial(_partition, width=width))
    classes = [2, 3, 4, 7, 8, 10, 16, 17, 32, 100, 300, K, 3 * K, 10 * K, 50_257, 100 * K, 250 * K]
    for labels, build in (("dense", cross_entropy), ("sparse", sparse_cross_entropy)):
        points = {str(count): build(ELEMENTS // count, count) for count in classes}
        yield Series(f"classes/{labels}", points, is_ordered=True)


def _axis_subsets() -> Iterator[Series]:
    subsets = [subset for size in (1, 2, 3) for subset in combinations(range(3), size)]
    for shape in ((160, 161, 162), (4, 1024, 1024), (1024, 4, 1024), (1024, 1024, 4)):
        for reduction, order in (("sum", "C"), ("sum", "F"), ("max", "C")):
            build = partial(axes, reduction, shape, order=order)
            yield _series(f"axes/{reduction}, {shape}, {order}", subsets, build, is_ordered=False)


def _types_and_layouts() -> Iterator[Series]:
    floats = ["float16", "bfloat16", "float32", "float64"]
    dtypes = [*floats, "complex64", "int8", "uint8", "int16", "int32", "int64"]
    traits = (
        ("dtype", dtypes, _KERNELS, (1, 64)),
        ("id_dtype", ["int32", "int64", "uint32", "uint64"], _WITH_IDS, (1, 64)),
        ("order", ["C", "F"], (*FAMILIES, "axis 0", "axis 1"), (4, 64, 1024)),
    )
    for trait, values, kernels, widths in traits:
        for kernel in kernels:
            for width in widths:
                if width == 1 and kernel.startswith("axis"):
                    continue
                points = {each: _KERNELS[kernel](width, **{trait: each}) for each in values}
                yield Series(f"{trait}/{kernel}, width {width}", points, is_ordered=False)
    points = {each: cross_entropy(ELEMENTS // K, K, dtype=each) for each in floats}
    yield Series("dtype/cross-entropy", points, is_ordered=False)


SERIES = [*_widths(), *_segment_lengths(), *_counts(), *_axis_subsets(), *_types_and_layouts()]


def _each_kernel(elements: int) -> list[Workload]:
    narrow_and_wide = [
        build(width, elements=elements) for build in _WITH_IDS.values() for width in (1, 64)
    ]
    matrices = [_matrix(axis, 64, elements) for axis in (0, 1)]
    return [*narrow_and_wide, *matrices, cross_entropy(elements // 256, 256)]


_OUT_OF_CACHE = 8 * MEBIBYTE

LARGE_CALLS = _each_kernel(_OUT_OF_CACHE)
GIANT_SEGMENTS = [
    *(
        segment(family, _OUT_OF_CACHE // width, width, 1)
        for family in FAMILIES
        for width in (1, 64)
    ),
    axes("sum", (_OUT_OF_CACHE,), 0),
    cross_entropy(1, _OUT_OF_CACHE),
]
SMALL_CALLS = {
    elements: _each_kernel(elements) for elements in (2**power for power in range(10, 21, 2))
}
