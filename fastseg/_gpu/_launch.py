"""Specialise CUDA source, compile it on first use, and launch it.

A kernel's choices are made at compile time, in two ways:

- A *variant* changes the source: the element size, the fold, or the type of `Index`.
- A *switch* is an integer macro, such as `SKIPNA` or `ID_SIZE`. The source tests it with an
  ordinary `if`, and the compiler removes the other branch. A switch never names a type or sizes an
  array, so the emulator can treat it as a variable, and compile each variant only once.
"""

from __future__ import annotations

import contextlib
import functools
import struct
import threading
from collections.abc import Callable, Hashable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import cupy
import numpy as np

from fastseg._errors import InvalidArgumentError

WARP = 32
MOST_THREAD_BLOCKS_PER_GRID = 2**31 - 1
# Counts and strides below 2**INDEX_BITS use 32-bit arithmetic, in which two can safely be added.
INDEX_BITS = 30
# How many launch plans each primitive keeps, by the layouts of its arrays.
PLANS_KEPT = 1024

# No automatic fused multiply-adds: the compiler might fuse on one load path and not on another, and
# a result's bits would then depend on alignment.
OPTIONS = ("--std=c++17", "--fmad=false")

Fields = tuple[int, ...]
"""Some of a struct's fields, in order. Each takes 8 bytes: an integer, an address or `bits_of`."""


def ceil_div(count: int, size: int) -> int:
    """Return how many groups of `size` it takes to hold `count` things."""
    return -(-count // size)


def next_power_of_two(count: int) -> int:
    """Return the least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def index_size(*counts: int) -> int:
    """Return the size in bytes of an `Index` that can count up to all of these."""
    return 8 if max(counts) >> INDEX_BITS else 4


def bits_of(value: float) -> int:
    """Return the field for a `double`."""
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


def as_divisor(value: int) -> Fields:
    """Describe a positive number as a `Divisor`, which divides by multiplying and shifting."""
    shift = INDEX_BITS + (value - 1).bit_length()
    return value, ceil_div(1 << shift, value), shift


def declare(*enums: type[IntEnum], **constants: int) -> str:
    """Write Python's enums and integers as C++, so that the two sides can't disagree."""
    lines = [f"constexpr int {item.name} = {item.value};" for enum in enums for item in enum]
    lines += [f"constexpr int {name} = {value};" for name, value in constants.items()]
    return "\n".join(lines) + "\n"


class Kernel:
    """A kernel whose one parameter is a struct. `source` gives its text for a variant.

    `least_thread_blocks` is how many thread blocks must fit on one multiprocessor. At 0 the
    assembler decides, and may spill a large kernel's registers in order to fit one more.
    """

    def __init__(
        self,
        name: str,
        source: str | Callable[..., str],
        threads: int = 256,
        least_thread_blocks: int = 0,
    ) -> None:
        self.name = name
        self.source = source
        self.threads = threads
        self.least_thread_blocks = least_thread_blocks

    @functools.cache  # noqa: B019 (kernels last as long as their modules)
    def specialise(self, index_size: int, /, *variant: Hashable, **switches: int) -> Launcher:
        # Not -D options: for each new set of those CuPy runs NVRTC, even if the kernel is cached.
        source = (
            "".join(f"#define {name} {value:d}\n" for name, value in sorted(switches.items()))
            + declare(THREADS=self.threads, LEAST_THREAD_BLOCKS=self.least_thread_blocks)
            + f"using Index = {'int' if index_size == 4 else 'long long'};\n"
            + (self.source if isinstance(self.source, str) else self.source(*variant))
        )
        return Launcher(cupy.RawKernel(source, self.name, OPTIONS), self.threads)


class Launcher:
    """A specialised kernel."""

    __slots__ = ("raw", "thread_block")

    def __init__(self, raw: cupy.RawKernel, threads: int) -> None:
        self.raw = raw
        self.thread_block = (threads,)

    def __call__(self, threads: int, *fields: int) -> None:
        """Queue at least `threads` threads, in whole thread blocks, on the current stream."""
        if threads == 0:  # CuPy would run an empty grid as one thread block
            return
        thread_blocks = -(-threads // self.thread_block[0])
        if thread_blocks > MOST_THREAD_BLOCKS_PER_GRID:  # CuPy would keep only the low 32 bits
            raise InvalidArgumentError(
                f"the input is too large for a GPU: it needs {thread_blocks} thread blocks"
            )
        pack_into, buffer, arguments = _per_thread.struct(len(fields))
        pack_into(buffer, 0, *fields)
        self.raw((thread_blocks,), self.thread_block, arguments)
        if _per_thread.launches is not None:
            _per_thread.launches.append(Launch(self, thread_blocks, fields))

    def bind(self, thread_blocks: int, arguments: tuple[_Packed]) -> Callable[[], None]:
        """Return a function that launches with whatever the struct then holds."""
        return functools.partial(self.raw.kernel, (thread_blocks,), self.thread_block, arguments)


class Launch(NamedTuple):
    """A launch that was recorded."""

    launcher: Launcher
    thread_blocks: int
    fields: Fields


class _Packed(np.ndarray[Any, Any]):
    """A struct as CuPy passes it by value: an array of one element.

    A scalar would not do, as CuPy 14.0 refuses large ones.
    """

    @functools.cached_property
    def __array_interface__(self) -> dict[str, Any]:
        # CuPy reads the address from this, and making it anew would double a launch's host time.
        return super().__array_interface__


def new_struct(fields: int) -> tuple[Callable[..., None], bytearray, tuple[_Packed]]:
    """Return a function that packs so many fields, the buffer for them, and CuPy's arguments."""
    buffer = bytearray(8 * fields)
    packed = _Packed(1, (np.void, len(buffer)), buffer)
    return struct.Struct(f"{fields}q").pack_into, buffer, (packed,)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # One struct of each length. A launch copies it, so the next can reuse it.
        self.struct = functools.cache(new_struct)
        self.launches: list[Launch] | None = None


_per_thread = _PerThread()


@contextlib.contextmanager
def recording_launches() -> Iterator[list[Launch]]:
    """Give a list, to which this thread's launches are added."""
    _per_thread.launches = []
    try:
        yield _per_thread.launches
    finally:
        _per_thread.launches = None
