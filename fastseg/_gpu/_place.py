"""Move rows as bytes: take, partition and stitch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from fastseg._backend.primitives import Array

from ._common import WORD_SIZES, as_ids, common_for, steps_of
from ._ids import ID_VECTORS, as_id_vectors
from ._launch import Program, ceil_div, declare
from ._sort import sort_by_id

WORDS_PER_THREAD = 4

_SOURCE = r"""
struct Copy {
    const char* from;  // if null, zeros are written
    char* to;
};

// A thread finds all of its words, loads them all and stores them all, so that its loads overlap.
template <class Locate>
DEVICE void copy_words(i64 count, Locate locate) {
    const i64 first = i64(blockIdx.x) * THREADS * WORDS_PER_THREAD + threadIdx.x;
    Copy copies[WORDS_PER_THREAD];
    Raw words[WORDS_PER_THREAD];
    UNROLL for (int k = 0; k < WORDS_PER_THREAD; ++k) {
        const i64 index = first + k * THREADS;
        copies[k] = index < count ? locate(index) : Copy{};
    }
    UNROLL for (int k = 0; k < WORDS_PER_THREAD; ++k) {
        words[k] = copies[k].from ? load_raw(copies[k].from) : Raw{};
    }
    UNROLL for (int k = 0; k < WORDS_PER_THREAD; ++k) {
        if (copies[k].to) store_raw(copies[k].to, words[k]);
    }
}

// Each element of the two blocks is `words` words long.
KERNEL take_rows(Input table, i64 table_rows, Ids ids, Output out, i64 rows, i64 inner, i64 words,
                 i64 count) {
    copy_words(count, [&](i64 index) {
        const i64 byte = index % words * SIZE;
        const i64 element = index / words;
        const i64 column = element % inner;
        const i64 row = element / inner % rows;
        const i64 outer = element / inner / rows;
        const i64 id = ids[row];
        const char* from = in_range(id, table_rows) ? table.at(outer, id, column) + byte : nullptr;
        return Copy{from, out.at(outer, row, column) + byte};
    });
}

// Finds each row's last writer. `claims` starts as zeros, and ends with that position plus one.
KERNEL claim_rows(IdVectors vectors, i64 rows, u64* claims) {
    const i64 position = thread_index();
    if (position >= vectors.length) return;
    const i64 id = vectors.id(position);
    if (in_range(id, rows)) atomicMax(&claims[id], u64(position + 1));
}

KERNEL stitch_rows(IdVectors vectors, const u64* claims, char* out, i64 words, i64 count) {
    copy_words(count, [&](i64 index) {
        const i64 position = i64(claims[index / words]) - 1;
        Copy copy = {nullptr, out + index * SIZE};
        if (position >= 0) {
            const IdVector vector = vectors.holding(position);
            copy.from = vector.rows + ((position - vector.start) * words + index % words) * SIZE;
        }
        return copy;
    });
}
"""

_CONSTANTS = declare(WORDS_PER_THREAD=WORDS_PER_THREAD)
PROGRAM = Program(
    {size: common_for(size) + _CONSTANTS + ID_VECTORS + _SOURCE for size in WORD_SIZES}
)


def _widest_word(*lengths_and_addresses: int) -> int:
    return math.gcd(WORD_SIZES[-1], *lengths_and_addresses)


def _copy(name: str, word: int, count: int, *arguments: Any) -> None:
    thread_blocks = ceil_div(count, PROGRAM.threads * WORDS_PER_THREAD)
    PROGRAM.launch(name, thread_blocks * PROGRAM.threads, *arguments, count, variant=word)


def take(table: Array, ids: Array, out: Array) -> None:
    """Copy row `ids[j]` of the block `table` to row j of `out`, or zeros for a bad id."""
    if out.nbytes == 0:
        return
    _, rows, inner = out.shape
    size = out.dtype.itemsize
    table_steps, out_steps = steps_of(table), steps_of(out)
    if table_steps[2] == out_steps[2] == size:  # a whole row can be one element
        size, inner, table_steps[2], out_steps[2] = size * inner, 1, 0, 0
    word = _widest_word(size, table.data.ptr, out.data.ptr, *table_steps, *out_steps)
    source, target = (table, *table_steps, size, 0), (out, *out_steps, size, 0)
    arguments = (source, table.shape[1], as_ids(ids), target, rows, inner, size // word)
    _copy("take_rows", word, out.nbytes // word, *arguments)


def partition(data: Array, ids: Array, parts: int) -> tuple[Array, np.ndarray[Any, Any], bool]:
    """Order the rows of a C-contiguous matrix of any dtype by id, stably, with one wait."""
    row_bytes = data.shape[1] * data.dtype.itemsize
    if row_bytes == _widest_word(row_bytes, data.data.ptr):
        offsets, result = sort_by_id(ids, parts, data)
    else:
        offsets, order = sort_by_id(ids, parts)
        result = cupy.empty(data.shape, data.dtype)
        take(data[None], order, result[None])
    offsets = offsets.get()
    return result, offsets, bool(offsets[-1] != ids.size)


def stitch(ids: Sequence[Array], data: Sequence[Array], size: int) -> Array:
    """Build a matrix of `size` rows in which row `ids[i][j]` is `data[i][j]`."""
    out = cupy.empty((size, data[0].shape[1]), data[0].dtype)
    if out.nbytes == 0:
        return out
    row_bytes = out.nbytes // size
    word = _widest_word(row_bytes, *(matrix.data.ptr for matrix in data))
    vectors = as_id_vectors(ids, data)
    claims = cupy.zeros(size, cupy.uint64)
    positions = sum(vector.size for vector in ids)
    PROGRAM.launch("claim_rows", positions, vectors, size, claims, variant=word)
    _copy("stitch_rows", word, out.nbytes // word, vectors, claims, out, row_bytes // word)
    return out
