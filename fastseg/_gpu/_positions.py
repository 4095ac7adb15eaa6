"""Name members by their positions: `find_ends` and `shift_members`."""

from __future__ import annotations

import functools

import cupy

from fastseg._backend.primitives import Array, Runs

from ._common import (
    COMMON,
    Layout,
    address_of,
    as_block,
    id_size,
    layout_of,
    longest_step,
    type_code,
)
from ._launch import PLANS_KEPT, Fields, Kernel, Launcher, as_divisor, index_size
from ._runs import RUNS, describe_runs, runs_switches

_FIND_ENDS = r"""
struct Arguments {
    Input data;
    const char* ids;
    const char* rows;
    Output out;
    i64 segments;
    Divisor inner;
    Divisor members;
    i64 count;
};

// A thread offers one member to one column of its segment. The output starts as -1, which is below
// any position as a signed number, and above any as an unsigned one.
KERNEL find_ends(Arguments args) {
    if (thread_index() >= args.count) return;
    const auto [line, column] = args.inner.divide(thread_index());
    const auto [outer, turn] = args.members.divide(line);
    // The likely winners go first, so that most threads need neither the data nor an atomic.
    const Index member = IS_LAST ? Index(args.members.value) - 1 - turn : turn;
    const Index segment = load_index(args.ids, member, ID_SIZE);
    if (!in_range(segment, args.segments)) return;
    char* end = args.out.at(outer, segment, column);
    const i64 so_far = *reinterpret_cast<volatile i64*>(end);
    if (IS_LAST ? so_far > member : u64(so_far) < u64(member)) return;
    if (DATA_TYPE) {
        const char* value = args.data.at(outer, load_index(args.rows, member, ROW_SIZE), column);
        if (is_nan(load_float<double>(value, DATA_TYPE))) return;
    }
    if (IS_LAST) atomicMax(reinterpret_cast<i64*>(end), i64(member));
    else atomicMin(reinterpret_cast<u64*>(end), u64(member));
}
"""

_SHIFT = r"""
struct Arguments {
    Runs runs;
    i64 periods;
    Index* sources;
};

KERNEL shift_members(Arguments args) {
    const Runs& runs = args.runs;
    const Index slot = thread_index();
    if (slot >= runs.start(runs.count)) return;
    const Index run = runs.holding(slot);
    const Index source = slot - Index(args.periods);
    if (source < runs.start(run) || source >= runs.start(run + 1)) return;
    args.sources[runs.member(slot)] = runs.member(source);
}
"""

FIND_ENDS = Kernel("find_ends", COMMON + _FIND_ENDS)
SHIFT_MEMBERS = Kernel("shift_members", COMMON + RUNS + _SHIFT)


@functools.lru_cache(PLANS_KEPT)
def _plan_ends(
    data: Layout | None, out: Layout, members: int, id_size: int, row_size: int, last: bool
) -> tuple[Launcher, int, Fields]:
    outer, segments, inner = out.shape
    count = outer * members * inner
    launch = FIND_ENDS.specialise(
        index_size(count, segments, data.shape[1] if data else 0, longest_step(data, out)),
        DATA_TYPE=type_code(data.dtype if data else None),
        ID_SIZE=id_size,
        ROW_SIZE=row_size,
        IS_LAST=last,
    )
    return launch, count, (segments, *as_divisor(inner), *as_divisor(members), count)


def find_ends(data: Array | None, ids: Array, rows: Array | None, out: Array, last: bool) -> None:
    """Write the position of each segment's first or last member that is not NaN, or -1."""
    out.fill(-1)
    if not (out.size and ids.size):
        return
    layout = None if data is None else layout_of(data)
    launch, threads, fields = _plan_ends(
        layout, layout_of(out), ids.size, id_size(ids), id_size(rows), last
    )
    launch(threads, *as_block(data), address_of(ids), address_of(rows), *as_block(out), *fields)


def shift_members(runs: Runs, periods: int, members: int) -> Array:
    """Return, as ids, the member `periods` slots before each in its run, or -1 if none is."""
    offsets: Array = runs.offsets
    size = index_size(members, offsets.size)
    sources = cupy.full(members, -1, f"i{size}")
    kind, fields = describe_runs(runs, offsets.size - 1, members)
    launch = SHIFT_MEMBERS.specialise(size, **runs_switches(kind))
    launch(members, *fields, periods, sources.data.ptr)
    return sources
