"""Fold narrow rows into a few segments with no sort: each warp keeps a table in shared memory.

Float atomics would add in whatever order the threads ran. Here lanes that want the same cell first
merge among themselves, and the tables are merged in a fixed order, so the bits never vary.
"""

from __future__ import annotations

import cupy

from fastseg._backend.primitives import Array, Fault, Recipe

from ._common import as_ids, new_fault
from ._folds import FOLDS, fold_name, fold_source
from ._job import as_task
from ._launch import WARP, Program, by_value, ceil_div, declare

MOST_CELLS = 256
COLUMN_BITS = 2
MOST_BLOCKS = 1024
FEWEST_BLOCK_ELEMENTS = 4096

_SOURCE = r"""
constexpr int WARPS = THREADS / WARP;
constexpr int AHEAD = 4;

struct Cell {
    State state;
    i64 count;
};

DEVICE Cell merge_cells(Cell a, Cell b, const Task& task) {
    return {Fold::merge(a.state, b.state, task), a.count + b.count};
}

// The lowest of each set of `peers` gets the merged state of them all. Each lane points to its next
// peer, and every step doubles how far the pointers reach.
DEVICE State merge_peers(State state, u32 peers, const Task& task) {
    int next = __ffs(peers & (~1u << lane_index())) - 1;
    while (__any_sync(ALL_LANES, next >= 0)) {
        const State later = from_lane(state, next);
        const int beyond = from_lane(next, next);
        if (next < 0) continue;
        state = Fold::merge(state, later, task);
        next = beyond;
    }
    return state;
}

// An element on its way from memory. Its id is negative if there is nothing to fold.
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

    // Loads that don't depend on an id are issued whatever it turns out to be.
    DEVICE Arrival fetch(i64 member, int column, const Task& task) const {
        Arrival arrival = {ids[member]};
        const i64 row = rows[member];
        const bool has_row = in_range(row, task.data_rows);
        if (has_row) arrival.bits = load_bits(task.data.at(0, row, column), task.data.size);
        if (task.weights.base) {
            arrival.weight_bits = load_bits(task.weights.at(0, member, 0), task.weights.size);
        }
        if (!has_row && arrival.id >= 0) arrival.id = segments;
        return arrival;
    }
};

DEVICE State state_of(const Arrival& arrival, i64 position, const Task& task) {
    Member member[1];
    member[0].position = position;
    member[0].weight = 1;
    if (task.weights.base) {
        member[0].weight = decode_float<Work>(arrival.weight_bits, task.weights.size, FLOAT);
    }
    set_value(member[0], Fold::decode(arrival.bits, task.data.size, task.data.kind), true, task);
    State state = Fold::start();
    Fold::add(state, member, task);
    return state;
}

// A warp takes `share` consecutive members, as many at a time as it has lanes for their columns.
// The block leaves one table, and `tables` has all the blocks' copies of a cell side by side.
KERNEL fill_tables(Task task, Members members, i64 share, Cell* tables) {
    __shared__ Cell warp_tables[WARPS][MOST_CELLS];
    Cell* table = warp_tables[threadIdx.x / WARP];
    const int inner = int(task.inner);
    const int cells = int(members.segments) * inner;
    for (int cell = lane_index(); cell < cells; cell += WARP) table[cell] = {Fold::start(), 0};
    __syncwarp();

    const int down = WARP / inner;
    const int column = lane_index() % inner;
    const int row = lane_index() / inner;
    const u32 same_column = lanes_with_key(column, COLUMN_BITS, true);
    const i64 start = thread_index() / WARP * share;
    const i64 stop = lesser(start + share, members.count);
    for (i64 first = start; first < stop; first += AHEAD * down) {
        Arrival arrivals[AHEAD];
        UNROLL for (int k = 0; k < AHEAD; ++k) {
            arrivals[k] = members.fetch(lesser(first + k * down + row, stop - 1), column, task);
        }
        UNROLL for (int k = 0; k < AHEAD; ++k) {
            const i64 position = first + k * down + row;
            const i64 id = row < down && position < stop ? arrivals[k].id : -1;
            if (id >= members.segments) *task.fault = true;
            const bool is_kept = in_range(id, members.segments);
            const u32 same_id = lanes_with_key(u32(id), members.id_bits, is_kept);
            const u32 peers = is_kept ? same_id & same_column : 0;
            const State state = merge_peers(state_of(arrivals[k], position, task), peers, task);
            if (lane_index() == __ffs(peers) - 1) {
                Cell& cell = table[id * inner + column];
                cell = merge_cells(cell, {state, __popc(peers)}, task);
            }
            __syncwarp();  // another lane may update the same cell next
        }
    }
    __syncthreads();

    for (int cell = threadIdx.x; cell < cells; cell += THREADS) {
        Cell total = warp_tables[0][cell];
        for (int warp = 1; warp < WARPS; ++warp) {
            total = merge_cells(total, warp_tables[warp][cell], task);
        }
        tables[i64(cell) * gridDim.x + blockIdx.x] = total;
    }
}

// A warp merges all the copies of one cell.
KERNEL merge_tables(Task task, const Cell* tables, i64 cells, i64 copies) {
    const i64 cell = thread_index() / WARP;
    if (cell >= cells) return;
    Cell total = {Fold::start(), 0};
    for (i64 copy = lane_index(); copy < copies; copy += WARP) {
        total = merge_cells(total, tables[cell * copies + copy], task);
    }
    NO_UNROLL for (int distance = 1; distance < lesser<i64>(copies, WARP); distance *= 2) {
        total = merge_cells(total, from_lane(total, lane_index() ^ distance), task);
    }
    if (lane_index() != 0) return;
    Outcome outcome = {true};
    if (total.count > 0) outcome = Fold::finish(total.state, total.count, task);
    task.write(0, cell / task.inner, cell % task.inner, outcome);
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


def prefers_scatter(recipe: Recipe, data: Array, members: int, segments: int) -> bool:
    """Say, from shapes and dtypes alone, whether `scatter` beats sorting and `reduce`."""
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
    """Do as `reduce` does, from ids in any order; only asked where `prefers_scatter` agreed."""
    _, segments, inner = out.shape
    name = fold_name(recipe.fold, data.dtype)
    blocks = min(ceil_div(ids.size * inner, FEWEST_BLOCK_ELEMENTS), MOST_BLOCKS)
    threads = blocks * PROGRAM.threads
    share = ceil_div(ids.size, threads) * WARP
    fault = new_fault()
    task = by_value(as_task(recipe, data, out, weights, side, fault))
    members = (as_ids(ids), as_ids(rows), ids.size, segments, (segments - 1).bit_length())
    tables = cupy.empty(out.size * blocks * (FOLDS[name].state_bytes + 8), cupy.uint8)
    PROGRAM.launch("fill_tables", threads, task, members, share, tables, variant=name)
    PROGRAM.launch("merge_tables", out.size * WARP, task, tables, out.size, blocks, variant=name)
    return fault
