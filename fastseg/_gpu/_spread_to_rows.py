"""Add up the shares of each table row's members, without storing them."""

from __future__ import annotations

import functools

import numpy as np

from fastseg._backend.primitives import Array, Rule, Runs

from ._common import Layout, common_for, layout_of, longest_step, type_code
from ._device import empty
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
from ._runs import RUNS, RunsKind, count_slots, describe_runs, runs_switches

TILE_SLOTS = 256
BATCH = 4

_SOURCE = r"""
struct Arguments {
    Input center;
    Input scale;
    Input data;
    Output out;
    Runs runs;
    double* carries;  // (outer, tiles, inner)
    i64 outer;
    i64 segments;
    i64 tiles;
    Divisor inner;
    Divisor units;  // tiles if CARRIES, and else rows
};

// The sum of the shares that one element of the data has in the slots `slot` to `stop`.
DEVICE double total_shares(Index outer, Index row, Index column, Index slot, Index stop,
                           const Arguments& args) {
    const auto centers = args.center.column(outer, column);
    const auto scales = args.scale.column(outer, column);
    const Work x = load_float<Work>(args.data.at(outer, row, column), DATA_TYPE);
    if (SKIPNA && is_nan(x)) return 0;
    double total = 0;
    NO_UNROLL for (; slot < stop; slot += BATCH) {
        Index segments[BATCH];
        UNROLL for (int i = 0; i < BATCH; ++i) {
            const Index id = args.runs.row(lesser(slot + i, stop - 1));
            segments[i] = in_range(id, Index(args.segments)) ? id : 0;
        }
        Work sum = 0;
        UNROLL for (int i = 0; i < BATCH; ++i) {
            const char* address = centers.at(segments[i]);
            const Work center = load_float<Work>(address, CENTER_TYPE);
            Work share = load_float<Work>(scales.at(segments[i]), SCALE_TYPE);
            if (RULE == MATCH) share = is_nan(center) ? center : x == center ? share : 0;
            else if (RULE == DEVIATION) share *= Work(x - load_float<double>(address, CENTER_TYPE));
            else share *= exponential(x - center);
            sum += slot + i < stop ? share : 0;
        }
        total += sum;
    }
    return total;
}

// A thread takes one column. With CARRIES, it sums the slots of a tile that belong to a run from an
// earlier tile. Without, it sums those of a run's first tile, and adds the carries of the others.
KERNEL spread_to_rows(Arguments args) {
    const Runs& runs = args.runs;
    const auto [rest, column] = args.inner.divide(thread_index());
    const auto [outer, unit] = args.units.divide(rest);
    if (outer >= args.outer) return;
    double* carries = args.carries + outer * args.tiles * args.inner.value + column;
    const Index row = CARRIES ? runs.holding(unit * TILE_SLOTS) : unit;
    if (row >= runs.count) return;
    const Index slot = CARRIES ? unit * TILE_SLOTS : runs.start(row);
    if (CARRIES && slot == runs.start(row)) return;
    const Index stop = runs.start(row + 1);
    Index tile = slot / TILE_SLOTS + 1;
    double total = total_shares(outer, row, column, slot, lesser(stop, tile * TILE_SLOTS), args);
    if (CARRIES) {
        carries[unit * args.inner.value] = total;
        return;
    }
    for (; tile * TILE_SLOTS < stop; ++tile) total += carries[tile * args.inner.value];
    store_float(args.out.at(outer, row, column), OUT_TYPE, total);
}
"""


def _source(size: int) -> str:
    constants = declare(Rule, TILE_SLOTS=TILE_SLOTS, BATCH=BATCH)
    return common_for(size) + constants + RUNS + _SOURCE


SPREAD_TO_ROWS = Kernel("spread_to_rows", _source)

_BLOCK_NAMES = ("CENTER", "SCALE", "DATA", "OUT")


@functools.lru_cache(PLANS_KEPT)
def _plan(
    rule: Rule, blocks: tuple[Layout, ...], runs: RunsKind, slots: int, skipna: bool
) -> list[tuple[Launcher, int, Fields]]:
    """The launch for the carries, and that for the rows."""
    (outer, rows, inner), segments = blocks[-1].shape, blocks[0].shape[1]
    tiles = ceil_div(slots, TILE_SLOTS)
    size = index_size(outer * max(rows, tiles) * inner, slots, segments, longest_step(*blocks))
    pairs = zip(_BLOCK_NAMES, blocks, strict=True)
    switches = {f"{name}_TYPE": type_code(block.dtype) for name, block in pairs}
    switches |= runs_switches(runs) | {"RULE": rule, "SKIPNA": skipna}
    working_size = max(blocks[-1].dtype.itemsize, 4)
    return [
        (
            SPREAD_TO_ROWS.specialise(size, working_size, **switches, CARRIES=carries),
            outer * units * inner,
            (outer, segments, tiles, *as_divisor(inner), *as_divisor(units)),
        )
        for carries, units in ((True, tiles), (False, rows))
    ]


def spread_to_rows(
    rule: Rule,
    center: Array,
    scale: Array,
    data: Array,
    runs: Runs,
    out: Array,
    skipna: bool = False,
) -> None:
    """Write to each row of `out` the sum of `rule`'s values for the members in its run."""
    outer, rows, inner = out.shape
    slots = count_slots(runs, data)
    if not (out.size and scale.size and slots):
        out.fill(0)
        return
    blocks = (center, scale, data, out)
    layouts = tuple(map(layout_of, blocks))
    kind, runs_fields = describe_runs(Runs(runs.offsets, None, runs.rows), rows, slots)
    carries = empty((outer, ceil_div(slots, TILE_SLOTS), inner), np.dtype(np.float64))
    pairs = zip(blocks, layouts, strict=True)
    fields = [field for block, layout in pairs for field in (block.data.ptr, *layout.steps())]
    for launch, threads, sizes in _plan(rule, layouts, kind, slots, bool(skipna)):
        launch(threads, *fields, *runs_fields, carries.data.ptr, *sizes)
