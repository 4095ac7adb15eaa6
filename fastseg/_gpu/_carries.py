"""Cut long runs into pieces, so that skew can't unbalance the work, and join the pieces' states.

The slots are cut into equal tiles. A run that is not longer than `longest_whole` is folded whole,
and ignores the tiles. Each longer run is folded tile by tile, and each piece leaves a carry: a
*tail* in the tile where the run begins, and a *head* in each later tile.

    runs     a a b b | b b b b | b c d d | d d d e        longest_whole = 2
    head               b         b         d
    tail         b                   d

A second kernel merges each tail with its heads. The order of the merges depends only on the offsets
and the size of a tile.
"""

from __future__ import annotations

from typing import NamedTuple

import cupy

from ._folds import FOLDS, fold_source
from ._launch import WARP, Fields, Kernel, Launcher, as_divisor, ceil_div, next_power_of_two
from ._runs import RUNS

# A warp looks for long runs at one slot per lane, so a tile can be this many times `longest_whole`.
PROBE_GAPS = WARP - 1
MOST_CELLS_ACROSS = 16

CARRIES = r"""
// Some slots of one run, for the columns of one *line*. `carry` says where its state goes: it is
// twice the tile for a head, one more for a tail, and -1 for a whole run.
struct Piece {
    Index line;
    Index run;
    Index start;
    Index stop;
    Index carry;
};

// A carry has one state per cell. A cell is a column or, if a run is a bucket of `span` segments,
// one segment of a column.
struct Tiles {
    State* carries;
    i64* tail_runs;  // for each tile, the run that left a tail there, or -1
    i64 count;
    i64 slots;
    i64 longest_whole;
    i64 cells;

    DEVICE State* carry(Index number) const { return carries + number * cells; }

    // The warp finds the pieces of long runs in a tile, and returns each in one lane. The other
    // lanes get a piece of no slots. The lanes' probes are so close that no long run fits between
    // them, and the first and the last are at the tile's ends.
    DEVICE Piece probe(Index tile, Index line, const Runs& runs) const {
        const Index start = tile * Index(slots);
        const Index stop = lesser(start + Index(slots), Index(runs.slots));
        const Index gap = ceil_div(Index(slots), WARP - 1);
        const Index run = runs.holding(lesser(start + lane_index() * gap, stop - 1));
        const Index run_start = runs.start(run);
        const Index run_stop = runs.start(lesser(run + 1, Index(runs.count)));
        const bool is_long = run_stop - run_start > longest_whole;
        const bool is_head = run_start < start;
        const bool is_tail = !is_head && run_stop > stop;
        if (line == 0 && lane_index() == WARP - 1) tail_runs[tile] = is_long && is_tail ? run : -1;
        const bool is_repeat = from_lane(run, lane_index() - 1) == run && lane_index() > 0;
        if (!is_long || is_repeat) return {};
        const Index carry = is_head || is_tail ? 2 * tile + is_tail : -1;
        return {line, run, greater(start, run_start), lesser(stop, run_stop), carry};
    }
};

// Calls `fold` in the whole warp for the piece of each lane that offers one.
template <class FoldPiece>
DEVICE void fold_offered_pieces(const Piece& piece, bool offers, FoldPiece fold) {
    NO_UNROLL for (u32 lanes = __ballot_sync(ALL_LANES, offers); lanes; lanes &= lanes - 1) {
        fold(from_lane(piece, __ffs(lanes) - 1));
    }
}
"""

_SOURCE = r"""
struct Arguments {
    Job job;
    Runs runs;
    Tiles tiles;
    Divisor cell_groups;
    Divisor span;
    Divisor inner;
};

// A run that leaves a tail in `tile`, and heads until `stop_tile`.
struct Chain {
    Index run;
    Index length;
    Index tile;
    Index stop_tile;
};

// Merges one cell of a chain's heads number `rank`, `rank + stride`, ...
DEVICE State merge_heads(const Chain& chain, int rank, int stride, Index cell, const Tiles& tiles) {
    constexpr int BATCH = sizeof(State) > 16 ? 4 : 8;
    const Index stop = chain.stop_tile;
    State state = Fold::start();
    NO_UNROLL for (Index first = chain.tile + 1 + rank; first < stop; first += BATCH * stride) {
        State heads[BATCH];
        UNROLL for (int k = 0; k < BATCH; ++k) {
            heads[k] = tiles.carry(2 * lesser(first + k * stride, stop - 1))[cell];
        }
        UNROLL for (int k = 0; k < BATCH; ++k) {
            if (first + k * stride < stop) state = Fold::merge(state, heads[k]);
        }
    }
    return state;
}

// Merges the states of all the threads that have one cell. Only the first of them gets the result.
DEVICE State merge_thread_block(State state) {
    __shared__ State of_warp[WARPS][MOST_CELLS_ACROSS];
    NO_UNROLL for (int distance = ACROSS; distance < WARP; distance *= 2) {
        state = Fold::merge(state, from_lane(state, lane_index() + distance));
    }
    __syncthreads();  // an earlier call may still be reading `of_warp`
    if (lane_index() < ACROSS) of_warp[threadIdx.x / WARP][lane_index()] = state;
    __syncthreads();
    if (threadIdx.x >= ACROSS) return state;
    NO_UNROLL for (int warp = 1; warp < WARPS; ++warp) {
        state = Fold::merge(state, of_warp[warp][threadIdx.x]);
    }
    return state;
}

DEVICE void finish_chain(const Chain& chain, State heads, Index cell, const Arguments& args) {
    const auto [column, within] = args.span.divide(cell);
    const Index segment = chain.run * Index(args.span.value) + within;
    if (segment >= args.job.segments) return;
    const State state = Fold::merge(args.tiles.carry(2 * chain.tile + 1)[cell], heads);
    const auto [outer, inner] = args.inner.divide(column);
    args.job.write(outer, segment, inner, Fold::finish(state, chain.length, args.job));
}

// A thread block takes ACROSS cells of some consecutive tiles, with one thread for each. A thread
// finishes the run of its tile's tail alone, unless that has more than FEW heads. All the threads
// share each of those runs, of which at most one begins in any FEW tiles.
KERNEL join_pieces(Arguments args) {
    constexpr int FEW = 32;
    __shared__ Chain long_chains[THREADS / FEW];
    const Tiles& tiles = args.tiles;
    const int down = THREADS / ACROSS;
    const int row = threadIdx.x / ACROSS;
    const auto [tile_group, cell_group] = args.cell_groups.divide(blockIdx.x);
    const Index own_cell = cell_group * ACROSS + threadIdx.x % ACROSS;
    const Index cell = lesser(own_cell, Index(tiles.cells) - 1);
    if (threadIdx.x < down / FEW) long_chains[threadIdx.x].run = -1;
    __syncthreads();

    const Index tile = tile_group * down + row;
    const Index run = tile < tiles.count ? Index(tiles.tail_runs[tile]) : -1;
    if (run >= 0 && cell == own_cell) {
        const Index stop = args.runs.start(run + 1);
        const Chain chain = {run, stop - args.runs.start(run), tile, ceil_div(stop, tiles.slots)};
        if (chain.stop_tile - tile - 1 <= FEW) {
            finish_chain(chain, merge_heads(chain, 0, 1, cell, tiles), cell, args);
        } else if (threadIdx.x % ACROSS == 0) {
            long_chains[row / FEW] = chain;
        }
    }
    __syncthreads();

    NO_UNROLL for (int k = 0; k < down / FEW; ++k) {
        if (long_chains[k].run < 0) continue;
        const Chain chain = long_chains[k];
        const State heads = merge_thread_block(merge_heads(chain, row, down, cell, tiles));
        if (row == 0 && cell == own_cell) finish_chain(chain, heads, cell, args);
    }
}
"""

JOIN_PIECES = Kernel(
    "join_pieces",
    lambda name, size: (
        f"constexpr int MOST_CELLS_ACROSS = {MOST_CELLS_ACROSS};\n"
        + fold_source(name, size)
        + RUNS
        + CARRIES
        + _SOURCE
    ),
    threads=512,
    least_thread_blocks=1,
)


class Tiling(NamedTuple):
    """The tiles of one kind of call, and the launch that joins their pieces."""

    sizes: Fields
    carry_bytes: int
    join: Launcher
    join_threads: int
    join_fields: Fields

    def run(self, fold: Launcher, threads: int, shared: Fields, own: Fields) -> None:
        """Launch a kernel of a `Job` and `Runs` (`shared`), `Tiles` and its `own` fields."""
        if not self.carry_bytes:
            fold(threads, *shared, 0, 0, *self.sizes, *own)
            return
        scratch = cupy.cuda.alloc(self.carry_bytes + 8 * self.sizes[0])
        fields = (*shared, scratch.ptr, scratch.ptr + self.carry_bytes, *self.sizes)
        fold(threads, *fields, *own)
        self.join(self.join_threads, *fields, *self.join_fields)


def plan_tiles(
    variant: tuple[int, str, int],
    switches: dict[str, int],
    shape: tuple[int, ...],
    slots: int,
    tile_slots: int,
    longest_whole: int,
    span: int = 1,
) -> Tiling:
    """Plan for an output of this shape. There are no tiles if no run can be long."""
    outer, _, inner = shape
    count = ceil_div(slots, tile_slots) if slots > longest_whole else 0
    cells = outer * inner * span
    tails, across = count, MOST_CELLS_ACROSS
    if not switches["HAS_OFFSETS"]:  # one run, whose cells must make work for many thread blocks
        tails, across = 1, min(max(next_power_of_two(cells) // 64, 4), across)
    across = min(across, next_power_of_two(cells))
    cell_groups = ceil_div(cells, across)
    thread_blocks = ceil_div(tails * across, JOIN_PIECES.threads) * cell_groups
    # Leave out the switches that only the first kernel reads, so that this one compiles less often.
    unread = dict.fromkeys(("SKIPNA", "MEMBER_SIZE", "ROW_SIZE"), 0)
    return Tiling(
        (count, tile_slots, longest_whole, cells),
        2 * count * cells * FOLDS[variant[1]].state_bytes,
        JOIN_PIECES.specialise(*variant, **(switches | unread), ACROSS=across),
        thread_blocks * JOIN_PIECES.threads,
        (*as_divisor(cell_groups), *as_divisor(span), *as_divisor(inner)),
    )
