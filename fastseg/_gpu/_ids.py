"""Check ids, measure their range, and find the runs of sorted ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import cupy
import numpy as np

from fastseg._backend.primitives import Array, Fault

from ._common import COMMON, as_ids, new_fault
from ._launch import WARP, Program, Struct, ceil_div, declare

IDS_PER_THREAD = 8

ID_VECTORS = r"""
// One of several id vectors that are laid end to end, with the rows that belong to it.
struct IdVector {
    i64 start;
    Ids ids;
    const char* rows;
};

struct IdVectors {
    const IdVector* table;
    i64 count;
    i64 length;

    DEVICE IdVector holding(i64 position) const {
        i64 low = 0;
        i64 high = count - 1;
        while (low < high) {
            const i64 middle = (low + high + 1) / 2;
            if (table[middle].start <= position) low = middle;
            else high = middle - 1;
        }
        return table[low];
    }

    DEVICE i64 id(i64 position) const {
        const IdVector vector = holding(position);
        return vector.ids[position - vector.start];
    }
};
"""

_SOURCE = r"""
// A warp takes a tile of consecutive ids. On each turn, adjacent lanes read adjacent ids.
DEVICE i64 position_at(int turn) {
    return (thread_index() - lane_index()) * IDS_PER_THREAD + turn * WARP + lane_index();
}

// Flipping an id's top bit gives a key that sorts as an unsigned number. `bounds` receives the
// complement of the least key, and the greatest key, so both can start at zero and use atomicMax.
KERNEL measure_ids(IdVectors vectors, u64* bounds) {
    u64 least = ~0ULL;
    u64 greatest = 0;
    for (int turn = 0; turn < IDS_PER_THREAD && position_at(turn) < vectors.length; ++turn) {
        const u64 key = u64(vectors.id(position_at(turn))) ^ TOP_BIT;
        least = lesser(least, key);
        greatest = greater(greatest, key);
    }
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        least = lesser(least, from_lane(least, lane_index() ^ distance));
        greatest = greater(greatest, from_lane(greatest, lane_index() ^ distance));
    }
    if (lane_index() != 0) return;
    atomicMax(&bounds[0], ~least);
    atomicMax(&bounds[1], greatest);
}

KERNEL check_ids(Ids ids, i64 count, i64 limit, bool* fault) {
    bool is_bad = false;
    UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        is_bad |= !in_range(ids[lesser(position_at(turn), count - 1)], limit);
    }
    if (is_bad) *fault = true;
}

// Writes the offset of each segment that has members. A bad or unsorted id is a fault.
KERNEL mark_runs(Ids ids, i64 count, i64 segments, i64* offsets, bool* fault) {
    i64 current[IDS_PER_THREAD];
    i64 previous[IDS_PER_THREAD];
    UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        const i64 position = lesser(position_at(turn), count - 1);
        current[turn] = ids[position];
        previous[turn] = position > 0 ? ids[position - 1] : -1;
    }
    UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        if (position_at(turn) >= count) return;
        const i64 id = current[turn];
        if (!in_range(id, segments) || id < previous[turn]) *fault = true;
        else if (id > previous[turn]) offsets[id] = position_at(turn);
    }
}

// Fills in the offsets that `mark_runs` left negative, with one binary search per thread, so that
// no thread walks a long gap. After a fault it makes all segments empty, to keep later kernels
// safe.
KERNEL close_gaps(Ids ids, i64 count, i64 segments, i64* offsets, const bool* fault) {
    const i64 segment = thread_index();
    if (segment > segments) return;
    if (*fault) {
        offsets[segment] = 0;
        return;
    }
    if (offsets[segment] >= 0) return;
    i64 low = segment == segments ? count : 0;
    i64 high = count;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (ids[middle] < segment) low = middle + 1;
        else high = middle;
    }
    offsets[segment] = low;
}
"""

PROGRAM = Program(COMMON + declare(IDS_PER_THREAD=IDS_PER_THREAD) + ID_VECTORS + _SOURCE)


def as_id_vectors(ids: Sequence[Array], rows: Sequence[Array]) -> Struct:
    """Upload a table of `IdVectors`, so that one launch serves any number of vectors."""
    *starts, length = itertools.accumulate((vector.size for vector in ids), initial=0)
    table = [
        (start, vector.data.ptr, vector.dtype.itemsize, matrix.data.ptr)
        for start, vector, matrix in zip(starts, ids, rows, strict=True)
    ]
    return (cupy.asarray(np.array(table, np.int64)), len(table), length)


def _threads_for(count: int) -> int:
    return ceil_div(count, WARP * IDS_PER_THREAD) * WARP


def id_range(ids: Sequence[Array]) -> tuple[int, int]:
    """Return the least and greatest of all the ids, or (0, -1) for none, with one wait."""
    count = sum(vector.size for vector in ids)
    if count == 0:
        return 0, -1
    bounds = cupy.zeros(2, cupy.uint64)
    PROGRAM.launch("measure_ids", _threads_for(count), as_id_vectors(ids, ids), bounds)
    complement, greatest = bounds.get().tolist()
    return 2**63 - 1 - complement, greatest - 2**63


def check_range(ids: Array, limit: int) -> Fault:
    """Report any id outside [0, limit)."""
    fault = new_fault()
    PROGRAM.launch("check_ids", _threads_for(ids.size), as_ids(ids), ids.size, limit, fault)
    return fault


def find_runs(ids: Array, num_segments: int) -> tuple[Array, Fault]:
    """Return the offsets of sorted ids. Disorder, or an id out of range, is a fault."""
    offsets = cupy.full(num_segments + 1, -1, cupy.int64)
    fault = new_fault()
    arguments = (as_ids(ids), ids.size, num_segments, offsets, fault)
    PROGRAM.launch("mark_runs", _threads_for(ids.size), *arguments)
    PROGRAM.launch("close_gaps", num_segments + 1, *arguments)
    return offsets, fault
