"""Runs of slots on the device, and the passes over them that do not depend on the dtype."""

from __future__ import annotations

import cupy

from fastseg._backend.primitives import Array, Fault, Runs

from ._common import COMMON, address_of, id_size
from ._faults import Flag
from ._launch import Fields, Kernel, ceil_div, declare, index_size

SLOTS_PER_THREAD = 8

RUNS = r"""
// Without HAS_OFFSETS, there is one run of all the slots.
struct Runs {
    const i64* offsets;
    const char* members;
    const char* rows;
    i64 count;
    i64 slots;

    DEVICE Index start(Index run) const {
        return HAS_OFFSETS ? Index(offsets[run]) : run * Index(slots);
    }

    DEVICE Index member(Index slot) const { return load_index(members, slot, MEMBER_SIZE); }
    DEVICE Index row(Index slot) const { return load_index(rows, slot, ROW_SIZE); }

    // Returns the run that holds a slot, from run `low` on, or `count` if the slot is in no run.
    DEVICE Index holding(Index slot, Index low = 0) const {
        if (!HAS_OFFSETS) return 0;
        Index high = Index(count);
        while (low < high) {
            const Index middle = (low + high + 1) >> 1;
            if (start(middle) <= slot) low = middle;
            else high = middle - 1;
        }
        return low;
    }
};
"""

_CHECK_ROWS = r"""
struct Arguments {
    Runs runs;
    i64 data_rows;
    Fault fault;
};

KERNEL check_rows(Arguments args) {
    const Index slot = thread_index();
    if (slot >= args.runs.start(args.runs.count)) return;
    if (!in_range(args.runs.row(slot), args.data_rows)) args.fault.raise();
}
"""

_LABEL_SLOTS = r"""
struct Arguments {
    Runs runs;
    Index* owners;
};

KERNEL label_slots(Arguments args) {
    const Runs& runs = args.runs;
    const Index first = thread_index() * SLOTS_PER_THREAD;
    const Index stop = lesser(first + SLOTS_PER_THREAD, Index(runs.slots));
    Index run = -1;
    for (Index slot = first; slot < stop; ++slot) {
        if (run < runs.count && (slot == first || slot == runs.start(run + 1))) {
            const bool is_next = slot > first && run + 1 < runs.count && runs.start(run + 2) > slot;
            run = is_next ? run + 1 : runs.holding(slot, run + 1);
        }
        args.owners[slot] = run < runs.count ? run : -1;
    }
}
"""

CHECK_ROWS = Kernel("check_rows", COMMON + RUNS + _CHECK_ROWS)
LABEL_SLOTS = Kernel(
    "label_slots", COMMON + declare(SLOTS_PER_THREAD=SLOTS_PER_THREAD) + RUNS + _LABEL_SLOTS
)

RunsKind = tuple[bool, int, int]
"""Whether runs have offsets, and the sizes of their members and of their rows."""


def count_slots(runs: Runs, data: Array) -> int:
    """Return how many slots there are, in a run or not."""
    vector = runs.members if runs.rows is None else runs.rows
    slots: int = data.shape[1] if vector is None else vector.size
    return slots


def describe_runs(runs: Runs, count: int, slots: int) -> tuple[RunsKind, Fields]:
    """Return the kind of some runs, and their fields as `Runs`."""
    offsets, members, rows = runs
    kind = (offsets is not None, id_size(members), id_size(rows))
    return kind, (address_of(offsets), address_of(members), address_of(rows), count, slots)


def runs_switches(kind: RunsKind) -> dict[str, int]:
    """Return the switches of `Runs`."""
    return dict(zip(("HAS_OFFSETS", "MEMBER_SIZE", "ROW_SIZE"), kind, strict=True))


def check_rows(runs: Runs, data: Array, segments: int) -> Fault:
    """Report any row index out of range in a run. This is for calls that launch no fold."""
    if runs.rows is None or segments == 0:
        return False
    slots = runs.rows.size
    kind, fields = describe_runs(runs, segments, slots)
    fault = Flag()
    launch = CHECK_ROWS.specialise(
        index_size(slots, segments, data.shape[1]), **runs_switches(kind)
    )
    launch(slots, *fields, data.shape[1], *fault.fields)
    return fault.record()


def label_slots(offsets: Array | None, slots: int) -> Array:
    """Return the segment of each slot, or -1 for one that is in no run."""
    segments = 1 if offsets is None else offsets.size - 1
    size = index_size(slots, segments)
    owners = cupy.empty(slots, f"i{size}")
    kind, fields = describe_runs(Runs(offsets), segments, slots)
    launch = LABEL_SLOTS.specialise(size, **runs_switches(kind))
    launch(ceil_div(slots, SLOTS_PER_THREAD), *fields, owners.data.ptr)
    return owners
