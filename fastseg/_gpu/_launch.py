"""Specialise CUDA source, compile it on first use, and launch it."""

from __future__ import annotations

import functools
import struct
from collections.abc import Hashable, Mapping
from enum import IntEnum
from typing import Any

import cupy
import numpy as np

from fastseg._errors import InvalidArgumentError

WARP = 32
MOST_THREAD_BLOCKS_PER_GRID = 2**31 - 1

# No automatic fused multiply-adds: the compiler might fuse on one load path and not on another, and
# a result's bits would then depend on alignment.
OPTIONS = ("--std=c++17", "--fmad=false")

Struct = tuple[Any, ...]
"""A struct's fields in order, each 8 bytes: ints, floats, arrays or None (pointers), structs."""


class Packed(np.ndarray[Any, Any]):
    """A struct as CuPy passes it by value: an array of one element.

    A structured scalar would not do, as CuPy 14.0 refuses large ones.
    """

    @functools.cached_property
    def __array_interface__(self) -> dict[str, Any]:
        # CuPy needs only the address, so skip NumPy's slow description of each field.
        return np.ndarray(1, (np.void, self.itemsize), self.base).__array_interface__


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

    `least_thread_blocks` is how many thread blocks must fit on one multiprocessor. At 0 the
    assembler decides, and may spill a large kernel's registers in order to fit one more.
    """

    def __init__(
        self, sources: str | Mapping[Any, str], threads: int = 128, least_thread_blocks: int = 0
    ) -> None:
        if isinstance(sources, str):
            sources = {None: sources}
        self.threads = threads
        bounds = declare(THREADS=threads, LEAST_THREAD_BLOCKS=least_thread_blocks)
        self.sources = {key: bounds + text for key, text in sources.items()}

    def launch(self, name: str, threads: int, *arguments: Any, variant: Hashable = None) -> None:
        """Queue at least `threads` threads, in whole thread blocks, on the current stream.

        An int arrives as `i64`, a float as `double` and a tuple as a `Struct`.
        """
        if threads == 0:  # CuPy would run an empty grid as one thread block
            return
        thread_blocks = ceil_div(threads, self.threads)
        if thread_blocks > MOST_THREAD_BLOCKS_PER_GRID:  # CuPy would keep only the low 32 bits
            raise InvalidArgumentError(
                f"the input is too large for a GPU: it needs {thread_blocks} thread blocks"
            )
        kernel = _kernel(self.sources[variant], name)
        values = tuple([by_value(item) if type(item) is tuple else item for item in arguments])
        kernel((thread_blocks,), (self.threads,), values)


@functools.cache
def _kernel(source: str, name: str) -> Any:
    return cupy.RawKernel(source, name, options=OPTIONS)


@functools.cache
def _layout(codes: str) -> np.dtype[Any]:
    return np.dtype([("", code) for code in codes])


def _flatten(fields: Struct, scalars: list[Any]) -> None:
    for field in fields:
        if type(field) is int:
            scalars.append(field)
        elif type(field) is tuple:
            _flatten(field, scalars)
        elif isinstance(field, cupy.ndarray):
            scalars.append(field.data.ptr)
        else:
            scalars.append(0 if field is None else field)


def by_value(fields: Struct) -> Packed:
    """Pack a struct, as `launch` would. Its arrays must be kept alive until the last launch."""
    scalars: list[Any] = []
    _flatten(fields, scalars)
    codes = "".join(["d" if type(scalar) is float else "q" for scalar in scalars])
    return Packed(1, _layout(codes), struct.pack(codes, *scalars))
