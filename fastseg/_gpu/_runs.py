"""Runs of slots on the device, and the passes over them that do not depend on the dtype."""

from __future__ import annotations

import cupy

from fastseg._backend.primitives import Array, Fault, Runs

from ._common import COMMON, as_ids, empty_ids, new_fault
from ._job import JOB
from ._launch import Packed, Program, Struct, ceil_div, declare

SLOTS_PER_THREAD = 8

RUNS = r"""
// Without offsets, every segment has `length` slots.
struct Runs {
    const i64* offsets;
    i64 length;
    i64 segments;
    Ids members;
    Ids rows;

    DEVICE i64 start(i64 segment) const { return offsets ? offsets[segment] : segment * length; }
    DEVICE i64 end() const { return start(segments); }

    // Returns the last segment in [low, high] that starts at or before the slot, and so holds it.
    DEVICE i64 segment_of(i64 slot, i64 low, i64 high) const {
        if (!offsets) return slot / length;
        while (low < high) {
            const i64 middle = (low + high + 1) / 2;
            if (offsets[middle] <= slot) low = middle;
            else high = middle - 1;
        }
        return low;
    }

    // Returns the segment that holds `slot`, the first slot after `segment`. It skips empty ones.
    DEVICE i64 segment_after(i64 segment, i64 slot, i64 high) const {
        return start(segment + 2) > slot ? segment + 1 : segment_of(slot, segment + 2, high);
    }
};
"""

_SOURCE = r"""
// Does two things, to save a launch. Thread t finds the segment that holds the first slot of tile
// t. Also, `helpers` threads per segment fill its row of the output if the segment is empty.
KERNEL survey_runs(Job job, Runs runs, i64 helpers, i64 tile_slots, i64 tiles, i64* firsts) {
    const i64 index = thread_index();
    if (firsts && index <= tiles) {
        firsts[index] = runs.segment_of(index * tile_slots, 0, runs.segments - 1);
    }
    const i64 segment = index / helpers;
    if (segment >= runs.segments || runs.start(segment) < runs.start(segment + 1)) return;
    for (i64 column = index % helpers; column < job.columns(); column += helpers) {
        job.write(column / job.inner, segment, column % job.inner, Outcome{true});
    }
}

KERNEL check_rows(Runs runs, i64 data_rows, bool* fault) {
    const i64 slot = thread_index();
    if (slot < runs.end() && !in_range(runs.rows[slot], data_rows)) *fault = true;
}

KERNEL label_slots(Runs runs, i64 slots, char* owners, i64 size) {
    const i64 first = thread_index() * SLOTS_PER_THREAD;
    const i64 stop = lesser(first + SLOTS_PER_THREAD, slots);
    const i64 last_segment = runs.segments - 1;
    i64 segment = -1;
    for (i64 slot = first; slot < stop; ++slot) {
        if (slot >= runs.end()) segment = -1;
        else if (slot == first) segment = runs.segment_of(slot, 0, last_segment);
        else if (slot == runs.start(segment + 1)) {
            segment = runs.segment_after(segment, slot, last_segment);
        }
        store_bits(owners + slot * size, size, segment);
    }
}
"""

PROGRAM = Program(COMMON + declare(SLOTS_PER_THREAD=SLOTS_PER_THREAD) + JOB + RUNS + _SOURCE)


def count_slots(runs: Runs, data: Array) -> int:
    """Return how many slots there are, in a run or not."""
    vector = runs.members if runs.rows is None else runs.rows
    slots: int = data.shape[1] if vector is None else vector.size
    return slots


def as_runs(runs: Runs, slots: int, segments: int) -> Struct:
    """Describe runs to a kernel. Without offsets, the segments share the slots equally."""
    return (runs.offsets, slots // segments, segments, as_ids(runs.members), as_ids(runs.rows))


def survey_runs(job: Packed, runs: Packed, out: Array, tile_slots: int, tiles: int) -> Array:
    """Fill the rows of empty segments. Return each tile's first segment, plus a final bound."""
    outer, segments, inner = out.shape
    # Enough threads to write whole sectors, but few, since most segments are not empty.
    helpers = min(outer * inner, max(8, outer * inner // 32))
    firsts = cupy.empty(tiles + 1, cupy.int64) if tiles else None
    threads = max(segments * helpers, tiles + 1)
    PROGRAM.launch("survey_runs", threads, job, runs, helpers, tile_slots, tiles, firsts)
    return firsts


def check_rows(runs: Runs, data: Array, segments: int) -> Fault:
    """Report any row index out of range in a run. This is for calls that launch no fold."""
    if runs.rows is None or segments == 0:
        return False
    fault = new_fault()
    slots = runs.rows.size
    PROGRAM.launch("check_rows", slots, as_runs(runs, slots, segments), data.shape[1], fault)
    return fault


def label_slots(runs: Runs, slots: int, segments: int) -> Array:
    """Return the segment of each slot, or -1 for one that is in no run."""
    owners = empty_ids(slots, segments)
    threads = ceil_div(slots, SLOTS_PER_THREAD)
    PROGRAM.launch("label_slots", threads, as_runs(runs, slots, segments), slots, *as_ids(owners))
    return owners
