"""Fold narrow rows by unsorted ids, with no full sort: each warp keeps a table in shared memory.

A table holds one column of up to 512 or 1024 segments. If there are more, the radix sort of the
ids' high bits first moves the rows into *buckets* of that many segments. A bucket is then a run,
and a long one is cut into pieces as `_carries` describes.

Float atomics would add in whatever order the threads ran. Instead, lanes that update the same cell
merge their values first, so the bits never vary.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import cupy

from fastseg._backend.primitives import Array, Fault, Fold, Recipe, Runs

from ._carries import CARRIES, Tiling, plan_tiles
from ._common import WIDEST_WORD
from ._faults import NO_FAULT, Flag
from ._folds import fold_name, fold_source
from ._job import JobKind, describe_job
from ._launch import (
    PLANS_KEPT,
    WARP,
    Fields,
    Kernel,
    Launcher,
    as_divisor,
    ceil_div,
    declare,
    index_size,
    next_power_of_two,
)
from ._runs import RUNS, RunsKind, describe_runs, runs_switches
from ._sort import sort_by_id

MOST_CELL_BITS = 10
MOST_CELLS = 1 << MOST_CELL_BITS
# Smaller tables let more warps run, which pays while the buckets are few enough to sort quickly.
MOST_BUCKETS_OF_HALF_TABLES = 127
BATCH = 8
# Each column reads the ids again, so wider rows are better sorted, unless launches cost more.
MOST_COLUMNS = 4
MOST_ELEMENTS_OF_A_SMALL_CALL = 2**18
# Smaller data stays in the cache, so it is cheap to gather in an order that a `Segments` can keep.
FEWEST_BYTES_FOR_BUCKETS = 2**24
BUSY_WARPS = 2**12
FEWEST_TILE_SLOTS = 1024
# A piece of a bucket leaves a whole table as its carry, so it should be several times as long.
FEWEST_BUCKET_TILE_SLOTS = 8 * MOST_CELLS
WHOLE_BUCKET_IN_TILES = 4

_SOURCE = r"""
struct Arguments {
    Job job;
    Runs runs;
    Tiles tiles;
    Divisor columns;
    Divisor inner;
    i64 span;
    const char* ids;
    Fault fault;
};

// A loaded member, not yet decoded.
struct Arrival {
    Index id;
    Raw raw;
    Work weight;
    Index position;

    DEVICE int segment() const { return int(id) & (CELLS / COPIES - 1); }
};

// Each segment has COPIES cells, and a lane always uses the same copy. That makes it rarer for two
// lanes to want one cell, and with WARP copies they never do.
struct Table {
    State cells[CELLS];
    Matcher<CELL_BITS - 2> matcher;

    DEVICE void add(int segment, const Member (&member)[1], bool is_kept) {
        const int cell = segment * COPIES + lane_index() % COPIES;
        if (COPIES == WARP) {
            if (is_kept) Fold::add(cells[cell], member);
            return;
        }
        const u32 kept = __ballot_sync(ALL_LANES, is_kept);
        const u32 same_cell = matcher.match(is_kept ? cell : lane_index(), CELL_BITS);
        const u32 peers = is_kept ? same_cell & kept : 0;
        const bool leads = is_kept && !(peers & lower_lanes());
        State state = Fold::start();
        if (leads) state = cells[cell];
        Fold::add(state, member);
        state = merge_peers(state, peers);
        if (leads) cells[cell] = state;
        __syncwarp();  // another lane may update the same cell next
    }

    // The lowest of the peers gets their merged state. Each lane points to its next peer, and each
    // step doubles how far the pointers reach.
    static DEVICE State merge_peers(State state, u32 peers) {
        int next = __ffs(peers & (~1u << lane_index())) - 1;
        NO_UNROLL while (__any_sync(ALL_LANES, next >= 0)) {
            const State later = from_lane(state, next);
            const int beyond = from_lane(next, next);
            if (next < 0) continue;
            state = Fold::merge(state, later);
            next = beyond;
        }
        return state;
    }

    // Returns the segment that most lanes have.
    DEVICE int commonest(int segment) {
        int vote = __popc(matcher.match(segment, CELL_BITS)) * CELLS + segment;
        __syncwarp();
        UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
            vote = greater(vote, from_lane(vote, lane_index() ^ distance));
        }
        return vote % CELLS;
    }

    DEVICE void merge_lanes(int segment, State state) {
        state = merge_peers(state, ALL_LANES);
        State& cell = cells[segment * COPIES];
        __syncwarp();
        if (lane_index() == 0) cell = Fold::merge(cell, state);
    }

    DEVICE State total(int segment) const {
        State state = cells[segment * COPIES];
        NO_UNROLL for (int copy = 1; copy < COPIES; ++copy) {
            state = Fold::merge(state, cells[segment * COPIES + copy]);
        }
        return state;
    }
};

// Loads this lane's members of the batch at slot `first`. Slots past `stop` repeat the last one.
DEVICE void fetch(Arrival (&arrivals)[BATCH], Index first, Index stop, Index outer, Index column,
                  const Arguments& args) {
    const Job& job = args.job;
    const auto data = job.data.column(outer, column);
    const auto weights = job.weights.column(outer, 0);
    Index rows[BATCH];
    UNROLL for (int k = 0; k < BATCH; ++k) {
        const Index slot = lesser(first + k * WARP + lane_index(), stop - 1);
        arrivals[k] = {load_index(args.ids, slot, ID_SIZE), Raw{}, 1, args.runs.member(slot)};
        rows[k] = args.runs.row(slot);
    }
    UNROLL for (int k = 0; k < BATCH; ++k) {
        Arrival& arrival = arrivals[k];
        if (!ROW_SIZE || in_range(rows[k], job.data_rows)) {
            arrival.raw = load_raw(data.at(rows[k]));
        } else if (arrival.id >= 0) {
            arrival.id = Index(job.segments);  // a fault, unless the member is dropped
        }
        arrival.weight = load_weight(weights, arrival.position);
    }
}

// Few warps fit beside their tables, so each loads its next batch before it folds this one. Lanes
// that want one cell are slow, so they keep the likeliest such segment in registers.
DEVICE void fill_table(Table& table, const Piece& piece, Index outer, Index column,
                       const Arguments& args) {
    bool has_bad_id = false;
    Arrival next[BATCH];
    fetch(next, piece.start, piece.stop, outer, column, args);
    const bool keeps_hot = COPIES <= 4;  // with more, few lanes can meet in a cell
    const int hot = keeps_hot ? table.commonest(next[0].segment()) : -1;
    State hot_state = Fold::start();
    NO_UNROLL for (Index first = piece.start; first < piece.stop; first += BATCH * WARP) {
        Arrival arrivals[BATCH];
        UNROLL for (int k = 0; k < BATCH; ++k) arrivals[k] = next[k];
        fetch(next, first + BATCH * WARP, piece.stop, outer, column, args);
        UNROLL for (int k = 0; k < BATCH; ++k) {
            const Arrival& arrival = arrivals[k];
            has_bad_id |= arrival.id >= Index(args.job.segments);
            const bool is_kept = first + k * WARP + lane_index() < piece.stop &&
                                 in_range(arrival.id, args.job.segments);
            Member member[1] = {{{}, arrival.weight, arrival.position}};
            set_value(member[0], arrival.raw, true);
            const bool is_hot = arrival.segment() == hot;
            if (is_kept && is_hot) Fold::add(hot_state, member);
            table.add(arrival.segment(), member, is_kept && !is_hot);
        }
    }
    if (keeps_hot) table.merge_lanes(hot, hot_state);
    if (has_bad_id) args.fault.raise();
}

DEVICE void fold_piece(Table& table, const Piece& piece, const Arguments& args) {
    const int span = int(args.span);
    const auto [outer, column] = args.inner.divide(piece.line);
    for (int cell = lane_index(); cell < span * COPIES; cell += WARP) {
        table.cells[cell] = Fold::start();
    }
    __syncwarp();
    if (piece.start < piece.stop) fill_table(table, piece, outer, column, args);
    __syncwarp();
    for (int within = lane_index(); within < span; within += WARP) {
        const State state = table.total(within);
        const Index segment = piece.run * span + within;
        if (piece.carry >= 0) {
            args.tiles.carry(piece.carry)[piece.line * span + within] = state;
        } else if (segment < args.job.segments) {
            args.job.write(outer, segment, column, Fold::finish(state, 1, args.job));
        }
    }
    __syncwarp();
}

// A thread block is one warp, which takes one column of a tile or of a whole bucket.
//
// Example: one step of a sum into 3 segments, with 4 lanes and one copy of each cell.
//
//     table                  10 20 30
//     ids                     0  2  0  0
//     values                  1  2  3  4
//     states                 11 32  3  4    the lowest peer starts from the table
//     after `merge_peers`    18 32  .  .
//     table                  18 20 32
KERNEL fold_into_tables(Arguments args) {
    __shared__ Table table;
    table.matcher.clear();
    const auto [unit, line] = args.columns.divide(blockIdx.x);
    Piece piece;
    bool offers;
    if (unit < args.tiles.count) {
        piece = args.tiles.probe(unit, line, args.runs);
        offers = piece.start < piece.stop;
    } else {
        const Index run = unit - Index(args.tiles.count);
        piece = {line, run, args.runs.start(run), args.runs.start(run + 1), -1};
        offers = lane_index() == 0 && piece.stop - piece.start <= args.tiles.longest_whole;
    }
    fold_offered_pieces(piece, offers, [&](const Piece& own) { fold_piece(table, own, args); });
}
"""


def _source(name: str, size: int, cell_bits: int) -> str:
    constants = declare(CELL_BITS=cell_bits, CELLS=1 << cell_bits, BATCH=BATCH)
    return fold_source(name, size) + constants + RUNS + CARRIES + _SOURCE


FOLD_INTO_TABLES = Kernel("fold_into_tables", _source, threads=WARP, least_thread_blocks=8)


class _Plan(NamedTuple):
    launch: Launcher
    threads: int
    fields: Fields
    tiling: Tiling


def _cell_bits(segments: int) -> int:
    halves = ceil_div(segments, MOST_CELLS // 2)
    is_halved = halves != 2 and halves <= MOST_BUCKETS_OF_HALF_TABLES  # 2 would need a sort
    return MOST_CELL_BITS - is_halved


@functools.lru_cache(PLANS_KEPT)
def _plan(job: JobKind, runs: RunsKind, slots: int, id_size: int) -> _Plan:
    outer, segments, inner = job.out.shape
    cell_bits = _cell_bits(segments)
    cells = 1 << cell_bits
    columns, span, buckets = outer * inner, min(segments, cells), ceil_div(segments, cells)
    tile_slots = ceil_div(slots * columns, BUSY_WARPS * BATCH * WARP) * BATCH * WARP
    if buckets == 1:
        longest_whole = tile_slots = max(tile_slots, FEWEST_TILE_SLOTS)
    else:
        tile_slots = max(tile_slots, FEWEST_BUCKET_TILE_SLOTS)
        longest_whole = max(tile_slots, WHOLE_BUCKET_IN_TILES * FEWEST_BUCKET_TILE_SLOTS)
    size = index_size(slots, job.data.shape[1], segments * columns, job.longest_step())
    variant = (size, fold_name(job.fold, job.data.dtype), job.data.dtype.itemsize)
    switches = job.switches(knows_lengths=False) | runs_switches(runs)
    copies = min(cells // next_power_of_two(span), WARP)
    tiling = plan_tiles(variant, switches, job.out.shape, slots, tile_slots, longest_whole, span)
    return _Plan(
        FOLD_INTO_TABLES.specialise(
            *variant, cell_bits, **switches, ID_SIZE=id_size, COPIES=copies
        ),
        (tiling.sizes[0] + buckets) * columns * WARP,
        (*as_divisor(columns), *as_divisor(inner), span),
        tiling,
    )


def prefers_scatter(
    recipe: Recipe,
    data: Array,
    members: int,
    segments: int,
    is_tallied: bool = False,
    is_simple: bool = False,
    keeps_order: bool = False,
) -> bool:
    """Say, from shapes and dtypes alone, whether to `scatter` rather than sort and `reduce`."""
    outer, rows, inner = data.shape
    columns: int = outer * inner
    if not (members and segments and columns):
        return False
    if segments <= MOST_CELLS:
        is_small = max(members, segments) * columns <= MOST_ELEMENTS_OF_A_SMALL_CALL
        return columns <= MOST_COLUMNS or is_small
    is_narrow = outer == 1 and inner <= MOST_COLUMNS and inner * data.itemsize <= WIDEST_WORD
    return bool(is_narrow and rows == members and data.nbytes >= FEWEST_BYTES_FOR_BUCKETS)


def scatter(
    recipe: Recipe,
    data: Array,
    ids: Array,
    rows: Array | None,
    out: Array,
    weights: Array | None = None,
    side: Array | None = None,
) -> Fault:
    """Like `reduce`, for ids in any order. Call it only if `prefers_scatter` returned true."""
    segments, slots = out.shape[1], ids.size
    runs, cell_bits = Runs(None, None, rows), _cell_bits(segments)
    fault: Fault = False
    if segments > MOST_CELLS:
        source = data if rows is None else rows.reshape(1, slots, 1)
        moved = cupy.empty((source.shape[2], slots, 1), source.dtype).T
        wants_members = weights is not None or recipe.fold in (Fold.ARGMIN, Fold.ARGMAX)
        order = sort_by_id(ids, segments, wants_members, (source, moved), cell_bits)
        ids, fault = order.keys, order.fault
        runs = Runs(order.offsets, order.members, None if rows is None else moved)
        data = moved if rows is None else data
    job, job_fields = describe_job(recipe, data, out, weights, side)
    kind, runs_fields = describe_runs(runs, ceil_div(segments, 1 << cell_bits), slots)
    launch, threads, fields, tiling = _plan(job, kind, slots, ids.itemsize)
    fields += (ids.data.ptr,)
    if segments > MOST_CELLS and rows is None:  # the sort has checked all that can be wrong
        tiling.run(launch, threads, job_fields + runs_fields, fields + NO_FAULT)
        return fault
    flag = Flag()
    tiling.run(launch, threads, job_fields + runs_fields, fields + flag.fields)
    return fault | flag.record()
