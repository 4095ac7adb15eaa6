"""Check ids, measure and copy them, and find the runs of sorted ones."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cupy
import numpy as np

from fastseg._backend.primitives import Array, Fault

from ._common import COMMON
from ._faults import NO_FAULT, Flag
from ._launch import PLANS_KEPT, WARP, Kernel, Launcher, ceil_div, declare, index_size

IDS_PER_THREAD = 8
# Up to this many segments, it is quicker to search for each offset than to launch a second kernel.
MOST_SEARCHED_SEGMENTS = 2**17
MARKED_GAP = 32
VOIDING_THREADS = 2**12

ID_VECTORS = r"""
// One of several id vectors that are laid end to end, with the rows that belong to it.
struct IdVector {
    i64 start;
    const char* ids;
    i64 id_size;
    const char* rows;
};

struct IdVectors {
    const IdVector* table;
    i64 count;
    i64 length;

    DEVICE IdVector holding(Index position) const {
        Index low = 0;
        Index high = Index(count) - 1;
        while (low < high) {
            const Index middle = (low + high + 1) >> 1;
            if (table[middle].start <= position) low = middle;
            else high = middle - 1;
        }
        return table[low];
    }

    DEVICE i64 id(Index position) const {
        const IdVector vector = holding(position);
        return load_id(vector.ids, position - Index(vector.start), int(vector.id_size));
    }
};
"""

_WALK = r"""
// A warp takes a tile of consecutive ids. On each turn, adjacent lanes read adjacent ids.
DEVICE Index position_at(Index thread, int turn) {
    return (thread - lane_index()) * IDS_PER_THREAD + turn * WARP + lane_index();
}
"""

_BOUNDS = r"""
// Flipping an id's top bit gives a key that sorts as an unsigned number. With the least key
// complemented, both bounds start at zero and only rise.
struct Bounds {
    u64 complement;
    u64 greatest;

    DEVICE void add(i64 id) {
        complement = greater(complement, ~(u64(id) ^ TOP_BIT));
        greatest = greater(greatest, u64(id) ^ TOP_BIT);
    }

    // Most warps change nothing, and a read is far cheaper than an atomic on one address.
    DEVICE void publish(u64* results) {
        UNROLL for (int distance = WARP / 2; distance > 0; distance /= 2) {
            const Bounds other = from_lane(*this, lane_index() ^ distance);
            complement = greater(complement, other.complement);
            greatest = greater(greatest, other.greatest);
        }
        if (lane_index() != 0) return;
        if (complement > results[0]) atomicMax(&results[0], complement);
        if (greatest > results[1]) atomicMax(&results[1], greatest);
    }
};
"""

_MEASURE = r"""
struct Arguments {
    IdVectors vectors;
    u64* results;
};

KERNEL measure_ids(Arguments args) {
    Bounds bounds = {};
    for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        const Index position = position_at(thread_index(), turn);
        if (position < args.vectors.length) bounds.add(args.vectors.id(position));
    }
    bounds.publish(args.results);
}
"""

_COPY = r"""
struct Arguments {
    const char* ids;
    i64 count;
    int* copy;
    u64* results;  // the bounds, and whether any id is less than the one before
};

KERNEL copy_ids(Arguments args) {
    Bounds bounds = {};
    bool falls = false;
    i64 ids[IDS_PER_THREAD];
    UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        const Index position = lesser(position_at(thread_index(), turn), Index(args.count) - 1);
        ids[turn] = load_id(args.ids, position, ID_SIZE);
        bounds.add(ids[turn]);
        falls |= ids[turn] < load_id(args.ids, greater<Index>(position - 1, 0), ID_SIZE);
    }
    UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        const Index position = position_at(thread_index(), turn);
        if (position < args.count) args.copy[position] = int(ids[turn]);
    }
    if (falls && !args.results[2]) args.results[2] = 1;
    bounds.publish(args.results);
}
"""

_CHECK = r"""
struct Arguments {
    const char* ids;
    i64 count;
    i64 limit;
    Fault fault;
};

KERNEL check_ids(Arguments args) {
    bool is_bad = false;
    UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        const Index position = lesser(position_at(thread_index(), turn), Index(args.count) - 1);
        is_bad |= !in_range(load_id(args.ids, position, ID_SIZE), args.limit);
    }
    if (is_bad) args.fault.raise();
}
"""

_SORTED = r"""
struct SortedIds {
    const char* ids;
    i64 count;
    i64 shift;
    i64 segments;
    i64* offsets;
    Fault fault;
    i64 searching_threads;
};
"""

_FIND = r"""
DEVICE Index shifted(const SortedIds& sorted, Index id) {
    return SHIFTS ? id >> int(sorted.shift) : id;
}

DEVICE Index id_at(const SortedIds& sorted, Index position) {
    return shifted(sorted, load_index(sorted.ids, position, ID_SIZE));
}

// Returns the first position whose id is at least `segment`. Even on ids that are not sorted, the
// result never falls as `segment` rises, so the offsets are safe to use.
DEVICE Index search(const SortedIds& sorted, Index segment) {
    Index low = 0;
    Index high = segment > 0 ? Index(sorted.count) : 0;
    while (low < high) {
        const Index middle = (low + high) >> 1;
        if (id_at(sorted, middle) < segment) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Writes the offsets of the segments after `previous` up to `id`, but for the middle of a long gap.
DEVICE void mark(const SortedIds& sorted, Index previous, Index id, Index position) {
    sorted.offsets[id] = position;
    NO_UNROLL for (Index step = 1; step < lesser<Index>(id - previous, MARKED_GAP + 1); ++step) {
        sorted.offsets[previous + step] = position;
        sorted.offsets[id - step] = position;
    }
}

// Writes the offsets of a group of MARKED_GAP segments if they are all empty. Otherwise each of
// them is near enough to an id to be marked.
DEVICE void close_gap(const SortedIds& sorted, Index first) {
    const Index stop = first + MARKED_GAP;
    if (stop > sorted.segments) return;
    const Index position = search(sorted, first);
    if (position < sorted.count && id_at(sorted, position) < stop) return;
    for (Index segment = first; segment < stop; ++segment) sorted.offsets[segment] = position;
}

// Loads a thread's ids, and those before them. There is -1 before the first, and the number of
// segments after the last.
DEVICE void load_pairs(Index (&ids)[IDS_PER_THREAD], Index (&previous)[IDS_PER_THREAD],
                       Index first, const SortedIds& sorted) {
    const Index count = Index(sorted.count);
    const Index segments = Index(sorted.segments);
    if (first > 0 && first + IDS_PER_THREAD * WARP <= count) {
        const char* own = sorted.ids + i64(first) * ID_SIZE;
        UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
            ids[turn] = shifted(sorted, load_index(own, turn * WARP, ID_SIZE));
            previous[turn] = shifted(sorted, load_index(own, turn * WARP - 1, ID_SIZE));
        }
        return;
    }
    UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        const Index position = first + turn * WARP;
        ids[turn] = position < count ? id_at(sorted, position) : segments;
        previous[turn] = position > 0 ? segments : -1;
        if (position > 0 && position <= count) previous[turn] = id_at(sorted, position - 1);
        if (position < count && !in_range(ids[turn], segments)) sorted.fault.raise();
    }
}

// The first threads search for offsets: all of them or, with MARKS, only those in long gaps. The
// others check the ids and, with MARKS, write an offset wherever the id changes. Ids that never
// fall are all in range if those at the ends are.
KERNEL find_runs(SortedIds sorted) {
    const Index thread = thread_index() - Index(sorted.searching_threads);
    if (thread < 0) {
        const Index number = thread_index();
        if (MARKS) close_gap(sorted, number * MARKED_GAP);
        else if (number <= sorted.segments) sorted.offsets[number] = search(sorted, number);
        return;
    }
    const Index first = position_at(thread, 0);
    Index ids[IDS_PER_THREAD];
    Index previous[IDS_PER_THREAD];
    load_pairs(ids, previous, first, sorted);
    bool falls = false;
    UNROLL for (int turn = 0; turn < IDS_PER_THREAD; ++turn) {
        falls |= ids[turn] < previous[turn];
        if (!MARKS || ids[turn] <= previous[turn]) continue;
        if (!in_range(ids[turn], Index(sorted.segments) + 1)) continue;
        mark(sorted, greater<Index>(previous[turn], -1), ids[turn], first + turn * WARP);
    }
    if (falls) sorted.fault.raise();
}
"""

_VOID = r"""
// Bad ids may leave offsets unmarked or out of order. Empty segments keep later kernels in bounds.
KERNEL void_runs(SortedIds sorted) {
    __shared__ bool is_raised;
    if (threadIdx.x == 0) is_raised = sorted.fault.is_raised();  // a slow read, of host memory
    __syncthreads();
    if (!is_raised) return;
    for (Index segment = thread_index(); segment <= sorted.segments; segment += VOIDING_THREADS) {
        sorted.offsets[segment] = 0;
    }
}
"""

_PRELUDE = (
    COMMON
    + declare(IDS_PER_THREAD=IDS_PER_THREAD, MARKED_GAP=MARKED_GAP, VOIDING_THREADS=VOIDING_THREADS)
    + _WALK
)
MEASURE_IDS = Kernel("measure_ids", _PRELUDE + ID_VECTORS + _BOUNDS + _MEASURE)
COPY_IDS = Kernel("copy_ids", _PRELUDE + _BOUNDS + _COPY)
CHECK_IDS = Kernel("check_ids", _PRELUDE + _CHECK)
FIND_RUNS = Kernel("find_runs", _PRELUDE + _SORTED + _FIND)
VOID_RUNS = Kernel("void_runs", _PRELUDE + _SORTED + _VOID)


def upload_id_vectors(ids: Sequence[Array], rows: Sequence[Array]) -> tuple[Array, int]:
    """Return the table of `IdVectors` and their total length. One launch then serves them all."""
    *starts, length = itertools.accumulate((vector.size for vector in ids), initial=0)
    table = [
        (start, vector.data.ptr, vector.itemsize, matrix.data.ptr)
        for start, vector, matrix in zip(starts, ids, rows, strict=True)
    ]
    return cupy.asarray(np.array(table, np.int64)), length


def _threads_for(count: int) -> int:
    return ceil_div(count, WARP * IDS_PER_THREAD) * WARP


def _read_bounds(results: Array) -> list[int]:
    complement, greatest, *rest = results.get().tolist()
    return [2**63 - 1 - complement, greatest - 2**63, *rest]


def id_range(ids: Sequence[Array]) -> tuple[int, int]:
    """Return the least and greatest of all the ids, or (0, -1) for none, with one wait."""
    table, count = upload_id_vectors(ids, ids)
    if count == 0:
        return 0, -1
    results = cupy.zeros(2, cupy.uint64)
    launch = MEASURE_IDS.specialise(index_size(count))
    launch(_threads_for(count), table.data.ptr, len(table), count, results.data.ptr)
    least, greatest = _read_bounds(results)
    return least, greatest


def copy_ids(ids: Array) -> tuple[Array, int, int, bool]:
    """Return a copy, in int32 if that fits, its least and greatest id, and whether it is sorted."""
    copy = cupy.empty(ids.size, cupy.int32)
    if ids.size == 0:
        return copy, 0, -1, True
    results = cupy.zeros(3, cupy.uint64)
    launch = COPY_IDS.specialise(index_size(ids.size), ID_SIZE=ids.itemsize)
    launch(_threads_for(ids.size), ids.data.ptr, ids.size, copy.data.ptr, results.data.ptr)
    least, greatest, falls = _read_bounds(results)
    fits = least >= -(2**31) and greatest < 2**31
    return copy if fits else ids.copy(), least, greatest, not falls


def check_range(ids: Array, limit: int) -> Fault:
    """Report any id outside [0, limit)."""
    fault = Flag()
    launch = CHECK_IDS.specialise(index_size(ids.size, limit), ID_SIZE=ids.itemsize)
    launch(_threads_for(ids.size), ids.data.ptr, ids.size, limit, *fault.fields)
    return fault.record()


class _RunsPlan(NamedTuple):
    find: Launcher
    void: Launcher | None
    """None if all the offsets are searched for."""
    searching_threads: int
    threads: int


@functools.lru_cache(PLANS_KEPT)
def _plan_runs(count: int, id_size: int, segments: int, shift: int) -> _RunsPlan:
    marks = segments > MOST_SEARCHED_SEGMENTS
    searching = ceil_div(segments // MARKED_GAP if marks else segments + 1, WARP) * WARP
    size = index_size(count, segments << shift)
    return _RunsPlan(
        FIND_RUNS.specialise(size, ID_SIZE=id_size, MARKS=marks, SHIFTS=shift > 0),
        VOID_RUNS.specialise(size) if marks else None,
        searching,
        searching + _threads_for(count + 1),
    )


def find_runs(
    ids: Array, num_segments: int, shift: int = 0, is_trusted: bool = False
) -> tuple[Array, Fault]:
    """Return the offsets of sorted `ids >> shift`. Disorder, or an id out of range, is a fault.

    Trusted ids may go unchecked.
    """
    offsets = cupy.ndarray((num_segments + 1,), np.int64)
    find, void, searching, threads = _plan_runs(ids.size, ids.itemsize, num_segments, shift)
    fields = (ids.data.ptr, ids.size, shift, num_segments, offsets.data.ptr)
    if is_trusted and void is None:
        find(searching, *fields, *NO_FAULT, searching)
        return offsets, False
    fault = Flag()
    find(threads, *fields, *fault.fields, searching)
    fault.record()
    if void is not None:
        void(VOIDING_THREADS, *fields, *fault.fields, searching)
    return offsets, fault
