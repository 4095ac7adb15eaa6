"""Move rows as bytes: take, partition and stitch."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from fastseg._backend.primitives import Array

from ._common import COMMON, WIDEST_WORD, Layout, common_for, layout_of, longest_step
from ._ids import ID_VECTORS, upload_id_vectors
from ._launch import (
    PLANS_KEPT,
    Fields,
    Kernel,
    Launcher,
    as_divisor,
    ceil_div,
    declare,
    index_size,
)
from ._sort import sort_by_id

THREADS = 256
WORDS_PER_THREAD = 4

_COPY = r"""
struct Copy {
    const char* from;  // if null, `fill` is written
    char* to;
    Raw fill;
};

// A thread finds all of its words, loads them all and stores them all, so that its loads overlap.
template <class Locate>
DEVICE void copy_words(Index count, Locate locate) {
    const Index first = Index(blockIdx.x) * THREADS * WORDS_PER_THREAD + threadIdx.x;
    Copy copies[WORDS_PER_THREAD];
    Raw words[WORDS_PER_THREAD];
    UNROLL for (int k = 0; k < WORDS_PER_THREAD; ++k) {
        copies[k] = locate(lesser(first + k * THREADS, count - 1));
    }
    UNROLL for (int k = 0; k < WORDS_PER_THREAD; ++k) {
        words[k] = copies[k].from ? load_raw(copies[k].from) : copies[k].fill;
    }
    UNROLL for (int k = 0; k < WORDS_PER_THREAD; ++k) {
        if (first + k * THREADS < count) store_raw(copies[k].to, words[k]);
    }
}
"""

_TAKE = r"""
// Each element of the two blocks is `words` words long. With IS_MATRIX, a row is one element.
struct Arguments {
    const char* ids;
    Input table;
    Output out;
    i64 table_rows;
    Divisor words;
    Divisor inner;
    Divisor rows;
    i64 count;
    u64 fill_low;  // 16 bytes, which repeat along an element
    u64 fill_high;
};

DEVICE Raw fill_at(i64 byte, const Arguments& args) {
    const u64 half = byte & 8 ? args.fill_high : args.fill_low;
    const u128 bytes = {half >> 8 * (byte & 7), args.fill_high};
    Raw word;
    memcpy(&word, &bytes, SIZE);
    return word;
}

KERNEL take_rows(Arguments args) {
    copy_words(Index(args.count), [&](Index index) {
        const auto [element, word] = args.words.divide(index);
        const auto [line, column] = args.inner.divide_unless_one(IS_MATRIX, element);
        const auto [outer, row] = args.rows.divide_unless_greater(IS_MATRIX, line);
        const Index id = load_index(args.ids, HAS_ID_PER_ELEMENT ? element : row, ID_SIZE);
        const i64 byte = i64(word) * SIZE;
        const char* from = args.table.at(outer, id, column) + byte;
        char* to = args.out.at(outer, row, column) + byte;
        const Raw fill = HAS_FILL ? fill_at(byte, args) : Raw{};
        return Copy{in_range(id, args.table_rows) ? from : nullptr, to, fill};
    });
}
"""

_CLAIM = r"""
struct Arguments {
    IdVectors vectors;
    i64 rows;
    u64* claims;
};

// Finds each row's last writer. `claims` starts as zeros, and ends with that position plus one.
KERNEL claim_rows(Arguments args) {
    const Index position = thread_index();
    if (position >= args.vectors.length) return;
    const i64 id = args.vectors.id(position);
    if (in_range(id, args.rows)) atomicMax(&args.claims[id], u64(position + 1));
}
"""

_STITCH = r"""
struct Arguments {
    IdVectors vectors;
    const u64* claims;
    char* out;
    Divisor words;
    i64 count;
};

KERNEL stitch_rows(Arguments args) {
    copy_words(Index(args.count), [&](Index index) {
        const auto [row, word] = args.words.divide(index);
        const Index position = Index(args.claims[row]) - 1;
        Copy copy = {nullptr, args.out + i64(index) * SIZE};
        if (position >= 0) {
            const IdVector vector = args.vectors.holding(position);
            copy.from = vector.rows + ((position - vector.start) * args.words.value + word) * SIZE;
        }
        return copy;
    });
}
"""


def _copying(word: int) -> str:
    return common_for(word) + declare(WORDS_PER_THREAD=WORDS_PER_THREAD) + _COPY


TAKE_ROWS = Kernel("take_rows", lambda word: _copying(word) + _TAKE, THREADS)
CLAIM_ROWS = Kernel("claim_rows", COMMON + ID_VECTORS + _CLAIM, THREADS)
STITCH_ROWS = Kernel("stitch_rows", lambda word: _copying(word) + ID_VECTORS + _STITCH, THREADS)


def _widest_word(*lengths_and_addresses: int) -> int:
    return math.gcd(WIDEST_WORD, *lengths_and_addresses)


def _threads_for(words: int) -> int:
    return ceil_div(words, THREADS * WORDS_PER_THREAD) * THREADS


@functools.lru_cache(PLANS_KEPT)
def _plan_take(
    table: Layout, out: Layout, size: int, id_size: int, has_id_per_element: bool, has_fill: bool
) -> tuple[Launcher, int, Fields]:
    """Plan to copy `size` bytes of each element."""
    outer, rows, inner = out.shape
    table_steps, out_steps = list(table.steps()), list(out.steps())
    is_alike_along_row = not has_id_per_element and not (has_fill and WIDEST_WORD % size)
    if is_alike_along_row and table_steps[2] == out_steps[2] == size:  # a row can be one element
        size, inner, table_steps[2], out_steps[2] = size * inner, 1, 0, 0
    word = _widest_word(size, table.misalignment, out.misalignment, *table_steps, *out_steps)
    count = outer * rows * inner * size // word
    launch = TAKE_ROWS.specialise(
        index_size(count, table.shape[1], longest_step(table, out)),
        word,
        ID_SIZE=id_size,
        IS_MATRIX=outer == inner == 1,
        HAS_ID_PER_ELEMENT=has_id_per_element,
        HAS_FILL=has_fill,
    )
    divisors = (*as_divisor(size // word), *as_divisor(inner), *as_divisor(rows))
    return launch, _threads_for(count), (table.shape[1], *divisors, count)


def take(table: Array, ids: Array, out: Array, fill: np.ndarray[Any, Any] | None = None) -> None:
    """Copy row `ids[j]` of the block `table` to row j of `out`, or `fill` for a bad id."""
    if not out.nbytes:
        return
    stored = b"" if fill is None else fill.tobytes()
    has_fill = any(stored)
    # The fill is an argument, since an upload can't be captured in a graph. So a longer record than
    # that argument holds is copied in slices.
    step = WIDEST_WORD if has_fill else out.itemsize
    for start in range(0, out.itemsize, step):
        size = min(step, out.itemsize - start)
        launch, threads, fields = _plan_take(
            layout_of(table), layout_of(out), size, ids.itemsize, ids.ndim > 1, has_fill
        )
        pattern = stored[start : start + size] * WIDEST_WORD
        fills = struct.unpack_from("2q", pattern) if has_fill else (0, 0)
        source = table.data.ptr + start if table.size else 0
        blocks = (source, *table.strides, out.data.ptr + start, *out.strides)
        launch(threads, ids.data.ptr, *blocks, *fields, *fills)


def partition(data: Array, ids: Array, parts: int) -> tuple[Array, np.ndarray[Any, Any], bool]:
    """Order the rows of a C-contiguous matrix of any dtype by id, stably, with one wait."""
    rows, row_bytes = len(data), data.shape[1] * data.itemsize
    result = cupy.empty(data.shape, data.dtype)
    if row_bytes == _widest_word(row_bytes, data.data.ptr):
        word = np.complex128 if row_bytes == WIDEST_WORD else f"u{row_bytes}"
        source, target = (cupy.ndarray((1, rows, 1), word, each.data) for each in (data, result))
        offsets = sort_by_id(ids, parts, False, (source, target)).offsets.get()
    else:
        order = sort_by_id(ids, parts, True)
        offsets = order.offsets.get()  # first, so that the host need not wait for the copy
        take(data.reshape(1, *data.shape), order.members, result.reshape(1, *data.shape))
    return result, offsets, bool(offsets[-1] != rows)


def stitch(ids: Sequence[Array], data: Sequence[Array], size: int) -> Array:
    """Build a matrix of `size` rows in which row `ids[i][j]` is `data[i][j]`."""
    out = cupy.empty((size, data[0].shape[1]), data[0].dtype)
    if out.nbytes == 0:
        return out
    row_bytes = out.nbytes // size
    word = _widest_word(row_bytes, *(matrix.data.ptr for matrix in data))
    table, positions = upload_id_vectors(ids, data)
    vectors = (table.data.ptr, len(table), positions)
    claims = cupy.zeros(size, cupy.uint64)
    count = out.nbytes // word
    index = index_size(count, positions)
    CLAIM_ROWS.specialise(index)(positions, *vectors, size, claims.data.ptr)
    fields = (*vectors, claims.data.ptr, out.data.ptr, *as_divisor(row_bytes // word), count)
    STITCH_ROWS.specialise(index, word)(_threads_for(count), *fields)
    return out
