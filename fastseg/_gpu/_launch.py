"""Specialise CUDA source, compile it on first use, and launch it."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping
from enum import IntEnum
from typing import Any

import cupy
import numpy as np

WARP = 32

# Whether a multiply is fused with an add must not depend on the path that loaded its operands.
OPTIONS = ("--std=c++17", "--fmad=false")

Struct = tuple[Any, ...]
"""A struct's fields in order, each 8 bytes: ints, floats, arrays or None (pointers), structs."""


def ceil_div(count: int, size: int) -> int:
    """Return how many groups of `size` it takes to hold `count` things."""
    return -(-count // size)


def next_power_of_two(count: int) -> int:
    """Return the least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def declare(*enums: type[IntEnum], **constants: int) -> str:
    """Write Python's enums and integers as C++, so that the two sides can't disagree."""
    lines = [f"constexpr int {item.name} = {item.value};" for enum in enums for item in enum]
    lines += [f"constexpr int {name} = {value};" for name, value in constants.items()]
    return "\n".join(lines) + "\n"


class Program:
    """The kernels of one source, in each of the specialisations that may be launched.

    `least_blocks` is how many blocks a multiprocessor must fit. At 0 the assembler decides, and may
    spill a large kernel's registers in order to fit one more.
    """

    def __init__(
        self, sources: str | Mapping[Any, str], threads: int = 128, least_blocks: int = 0
    ) -> None:
        if isinstance(sources, str):
            sources = {None: sources}
        self.threads = threads
        bounds = declare(THREADS=threads, LEAST_BLOCKS=least_blocks)
        self.sources = {key: bounds + text for key, text in sources.items()}

    def launch(self, name: str, threads: int, *arguments: Any, variant: Hashable = None) -> None:
        """Queue at least `threads` threads, in whole blocks, on the current device and stream.

        An int arrives as `i64`, a float as `double` and a tuple as a `Struct`.
        """
        if threads == 0:  # CuPy would run an empty grid as one block
            return
        kernel = _kernel(self.sources[variant], name)
        values = tuple(_by_value(item) if isinstance(item, tuple) else item for item in arguments)
        kernel((ceil_div(threads, self.threads),), (self.threads,), values)


@functools.cache
def _kernel(source: str, name: str) -> Any:
    return cupy.RawKernel(source, name, options=OPTIONS)


@functools.cache
def _layout(types: tuple[type, ...]) -> np.dtype[Any]:
    return np.dtype([("", np.float64 if kind is float else np.int64) for kind in types])


def _scalars(struct: Struct) -> Iterator[int | float]:
    for field in struct:
        if isinstance(field, int | float):
            yield field
        elif isinstance(field, tuple):
            yield from _scalars(field)
        else:
            yield 0 if field is None else field.data.ptr


def _by_value(struct: Struct) -> np.ndarray[Any, Any]:
    scalars = tuple(_scalars(struct))
    return np.array([scalars], _layout(tuple(map(type, scalars))))
