"""A stable radix sort of records of 32-bit words, with the kernels of `_sort.py`."""

from __future__ import annotations

from typing import NamedTuple

import cupy

from fastseg._backend.primitives import Array

from ._common import address_of
from ._faults import NO_FAULT
from ._launch import Fields, Launcher, ceil_div
from ._sort import (
    COUNT_DIGITS,
    FEW_TILES,
    MOST_DIGIT_BITS,
    MOVE_BY_DIGIT,
    SCAN_COUNTS,
    THREADS,
    items_per_thread,
)


class Records(NamedTuple):
    """A uint32 matrix with one column for each record, and perhaps the records' members."""

    words: Array
    members: Array | None


class _WordPass(NamedTuple):
    counter: Launcher
    mover: Launcher
    fields: Fields
    digits: int
    word: int


class WordSort(NamedTuple):
    """A plan to sort records stably, from the least significant digit of their first word on."""

    tiles: int
    histogram_bytes: int
    scan: Launcher
    passes: list[_WordPass]

    def run(self, records: Records, spare: Records, is_needed: Array) -> None:
        """Sort, unless the word `is_needed` is 0. An odd number of passes ends in `spare`."""
        threads, needed = self.tiles * THREADS, is_needed.data.ptr
        histogram = cupy.cuda.alloc(self.histogram_bytes)
        plane, step = records.words.strides
        for each in self.passes:
            ids = records.words.data.ptr + each.word * plane
            fields = (ids, histogram.ptr, *NO_FAULT, *each.fields, needed)
            if self.tiles > 1:
                each.counter(threads, *fields)
            if self.tiles > FEW_TILES:
                self.scan(each.digits * THREADS, histogram.ptr, self.tiles, needed)
            each.mover(
                threads,
                *(*fields, 0, address_of(records.members), address_of(spare.members)),
                *(records.words.data.ptr, 0, step, plane, spare.words.data.ptr, 0, step, plane, 0),
            )
            records, spare = spare, records


def plan_word_sort(count: int, word_bits: list[int], size: int, has_members: bool) -> WordSort:
    """Plan for words that use so many of their low bits, and an `Index` of `size` bytes."""
    items = items_per_thread(size, 4, is_crowded=True)
    tiles = ceil_div(count, items * THREADS)
    moves = {"MOVES_KEYS": False, "MOVES_MEMBERS": has_members, "WORDS_PER_ROW": len(word_bits)}
    passes = []
    for word, used in enumerate(word_bits):
        bits = ceil_div(used, ceil_div(used, MOST_DIGIT_BITS))
        digits, switches = 1 << bits, {"BITS": bits, "ID_SIZE": 4, "SORTS_WORDS": True}
        counter = COUNT_DIGITS.specialise(size, items, **switches)
        mover = MOVE_BY_DIGIT.specialise(size, items, 4, **switches, **moves)
        for shift in range(0, used, bits):
            fields = (count, digits, 0, shift, digits, tiles)
            passes.append(_WordPass(counter, mover, fields, digits, word))
    histogram_bytes = max(each.digits for each in passes) * (tiles + 1) * size
    return WordSort(tiles, histogram_bytes, SCAN_COUNTS.specialise(size), passes)
