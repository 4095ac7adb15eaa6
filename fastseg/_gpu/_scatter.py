"""Fold narrow rows into a few segments with no sort: each warp keeps a table in shared memory.

Float atomics would add in whatever order the threads ran. Instead, lanes that update the same cell
merge their values first, and the tables are merged in a fixed order, so the bits never vary.
"""

from __future__ import annotations

import cupy

from fastseg._backend.primitives import Array, Fault, Recipe

from ._common import as_ids, new_fault
from ._folds import FOLDS, fold_name, fold_source
from ._job import as_job
from ._launch import WARP, Program, by_value, ceil_div, declare

MOST_CELLS = 256
COLUMN_BITS = 2
MOST_THREAD_BLOCKS = 1024
FEWEST_ELEMENTS_PER_THREAD_BLOCK = 4096

_SOURCE = r"""
constexpr int WARPS = THREADS / WARP;
constexpr int BATCH = 4;

struct Cell {
    State state;
    i64 count;
};

DEVICE Cell merge_cells(Cell a, Cell b, const Job& job) {
    return {Fold::merge(a.state, b.state, job), a.count + b.count};
}

// `peers` is the mask of the lanes that update the same cell. The lowest of them gets their merged
// state. Each lane points to its next peer, and each step doubles how far the pointers reach.
DEVICE State merge_peers(State state, u32 peers, const Job& job) {
    int next = __ffs(peers & (~1u << lane_index())) - 1;
    while (__any_sync(ALL_LANES, next >= 0)) {
        const State later = from_lane(state, next);
        const int beyond = from_lane(next, next);
        if (next < 0) continue;
        state = Fold::merge(state, later, job);
        next = beyond;
    }
    return state;
}

// A loaded element, not yet decoded. Its id is negative if there is nothing to fold.
struct Arrival {
    i64 id;
    u64 bits;
    u64 weight_bits;
};

struct Members {
    Ids ids;
    Ids rows;
    i64 count;
    i64 segments;
    i64 id_bits;

    // The element is loaded even if its id is bad, so that the load need not wait for the id.
    DEVICE Arrival fetch(i64 member, int column, const Job& job) const {
        Arrival arrival = {ids[member]};
        const i64 row = rows[member];
        const bool has_row = in_range(row, job.data_rows);
        if (has_row) arrival.bits = load_bits(job.data.at(0, row, column), job.data.size);
        if (job.weights.base) {
            arrival.weight_bits = load_bits(job.weights.at(0, member, 0), job.weights.size);
        }
        if (!has_row && arrival.id >= 0) arrival.id = segments;
        return arrival;
    }
};

DEVICE State state_of(const Arrival& arrival, i64 position, const Job& job) {
    Member member[1];
    member[0].position = position;
    member[0].weight = 1;
    if (job.weights.base) {
        member[0].weight = decode_float<Work>(arrival.weight_bits, job.weights.size, FLOAT);
    }
    set_value(member[0], Fold::decode(arrival.bits, job.data.size, job.data.kind), true, job);
    State state = Fold::start();
    Fold::add(state, member, job);
    return state;
}

// A warp folds a tile of `tile_members` members into its own table, with one lane per element. The
// thread block then merges its warps' tables into one. In `tables`, all thread blocks' copies of a
// cell are adjacent.
//
// Example: a sum of one column into 3 segments, with 2 warps of 4 lanes.
//
//     ids                    0 2 0 0 |  2 1 -1 2
//     values                 1 2 3 4 |  5 6  7 8
//     after `merge_peers`    8 2 . . | 13 6  . .    only the lowest peer updates the table
//     warps' tables          8 0 2   |  0 6 13
//     thread block's table   8 6 15
KERNEL fill_tables(Job job, Members members, i64 tile_members, Cell* tables) {
    __shared__ Cell warp_tables[WARPS][MOST_CELLS];
    Cell* table = warp_tables[threadIdx.x / WARP];
    const int inner = int(job.inner);
    const int cells = int(members.segments) * inner;
    for (int cell = lane_index(); cell < cells; cell += WARP) table[cell] = {Fold::start(), 0};
    __syncwarp();

    const int down = WARP / inner;
    const int column = lane_index() % inner;
    const int row = lane_index() / inner;
    const u32 same_column = lanes_with_key(column, COLUMN_BITS, true);
    const i64 start = thread_index() / WARP * tile_members;
    const i64 stop = lesser(start + tile_members, members.count);
    for (i64 first = start; first < stop; first += BATCH * down) {
        Arrival arrivals[BATCH];
        UNROLL for (int k = 0; k < BATCH; ++k) {
            arrivals[k] = members.fetch(lesser(first + k * down + row, stop - 1), column, job);
        }
        UNROLL for (int k = 0; k < BATCH; ++k) {
            const i64 position = first + k * down + row;
            const i64 id = row < down && position < stop ? arrivals[k].id : -1;
            if (id >= members.segments) *job.fault = true;
            const bool is_kept = in_range(id, members.segments);
            const u32 same_id = lanes_with_key(u32(id), members.id_bits, is_kept);
            const u32 peers = is_kept ? same_id & same_column : 0;
            const State state = merge_peers(state_of(arrivals[k], position, job), peers, job);
            if (lane_index() == __ffs(peers) - 1) {
                Cell& cell = table[id * inner + column];
                cell = merge_cells(cell, {state, __popc(peers)}, job);
            }
            __syncwarp();  // another lane may update the same cell next
        }
    }
    __syncthreads();

    for (int cell = threadIdx.x; cell < cells; cell += THREADS) {
        Cell total = warp_tables[0][cell];
        for (int warp = 1; warp < WARPS; ++warp) {
            total = merge_cells(total, warp_tables[warp][cell], job);
        }
        tables[i64(cell) * gridDim.x + blockIdx.x] = total;
    }
}

// A warp merges all the copies of one cell.
KERNEL merge_tables(Job job, const Cell* tables, i64 cells, i64 copies) {
    const i64 cell = thread_index() / WARP;
    if (cell >= cells) return;
    Cell total = {Fold::start(), 0};
    for (i64 copy = lane_index(); copy < copies; copy += WARP) {
        total = merge_cells(total, tables[cell * copies + copy], job);
    }
    NO_UNROLL for (int distance = 1; distance < lesser<i64>(copies, WARP); distance *= 2) {
        total = merge_cells(total, from_lane(total, lane_index() ^ distance), job);
    }
    if (lane_index() != 0) return;
    Outcome outcome = {true};
    if (total.count > 0) outcome = Fold::finish(total.state, total.count, job);
    job.write(0, cell / job.inner, cell % job.inner, outcome);
}
"""

# Elements are loaded one at a time, so the fold of the widest dtype serves the narrower ones too.
PROGRAM = Program(
    {
        name: fold_source(name, 8)
        + declare(MOST_CELLS=MOST_CELLS, COLUMN_BITS=COLUMN_BITS)
        + _SOURCE
        for name in FOLDS
        if name.endswith(("sum", "extreme", "variance"))
    }
)


def prefers_scatter(
    recipe: Recipe, data: Array, members: int, segments: int, is_tallied: bool = False
) -> bool:
    """Say, from shapes and dtypes alone, whether to `scatter` rather than sort and `reduce`."""
    outer, _, inner = data.shape
    fits = outer == 1 and inner <= 1 << COLUMN_BITS and 0 < segments * inner <= MOST_CELLS
    return fits and members > 0 and fold_name(recipe.fold, data.dtype) in PROGRAM.sources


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
    _, segments, inner = out.shape
    name = fold_name(recipe.fold, data.dtype)
    thread_blocks = min(
        ceil_div(ids.size * inner, FEWEST_ELEMENTS_PER_THREAD_BLOCK), MOST_THREAD_BLOCKS
    )
    threads = thread_blocks * PROGRAM.threads
    tile_members = ceil_div(ids.size, threads) * WARP
    fault = new_fault()
    job = by_value(as_job(recipe, data, out, weights, side, fault))
    members = (as_ids(ids), as_ids(rows), ids.size, segments, (segments - 1).bit_length())
    tables = cupy.empty(out.size * thread_blocks * (FOLDS[name].state_bytes + 8), cupy.uint8)
    PROGRAM.launch("fill_tables", threads, job, members, tile_members, tables, variant=name)
    PROGRAM.launch(
        "merge_tables", out.size * WARP, job, tables, out.size, thread_blocks, variant=name
    )
    return fault
