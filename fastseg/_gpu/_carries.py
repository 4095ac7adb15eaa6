"""Join the pieces of the runs that cross from one tile of slots into the next.

All tiles have the same size, whatever the segments, so skew can't unbalance the work. A run that
lies within one tile is finished there. Otherwise each of its pieces leaves a carry: a *tail* in the
tile where the run begins, and a *head* in each later tile.

    segments   a a b b | b b b b | b c d d | d e
    head                 b         b         d
    tail             b                   d

A run's result is its tail merged with its heads. The heads of a long run are first merged into a
tree with FAN children per node, so no thread merges more than 2 * FAN states from one level. The
order of the merges depends only on the offsets and the tile size.
"""

from __future__ import annotations

from ._launch import declare

FAN = 32

CARRIES = (
    declare(FAN=FAN)
    + r"""
// `tails` and `heads` hold one state per tile and column. The tree's higher levels are stored after
// the heads. `firsts` holds the segment of each tile's first slot.
struct Tiles {
    i64 slots;
    i64 count;
    const i64* firsts;
    State* tails;
    State* heads;

    // A limit for the search for a segment. Runs without offsets need none: they use division.
    DEVICE i64 bound(i64 tile) const { return firsts ? firsts[tile] : 0; }

    DEVICE i64 first_segment(i64 tile, const Runs& runs) const {
        return firsts ? firsts[tile] : tile * slots / runs.length;
    }

    // Returns where to store the carry of this tile's piece, or null if the whole run is in the
    // tile.
    DEVICE State* carry(i64 tile, i64 run_start, i64 run_stop, const Job& job) const {
        if (run_start < tile * slots) return heads + tile * job.columns();
        if (run_stop > (tile + 1) * slots) return tails + tile * job.columns();
        return nullptr;
    }
};

DEVICE State merge_range(State state, const State* nodes, i64 low, i64 high, const Job& job) {
    constexpr int MERGE_BATCH = 4;
    NO_UNROLL for (; low < high; low += MERGE_BATCH) {
        State loaded[MERGE_BATCH];
        UNROLL for (int k = 0; k < MERGE_BATCH; ++k) {
            loaded[k] = nodes[lesser(low + k, high - 1) * job.columns()];
        }
        UNROLL for (int k = 0; k < MERGE_BATCH; ++k) {
            if (low + k < high) state = Fold::merge(state, loaded[k], job);
        }
    }
    return state;
}

// Builds one level of the tree. A thread computes one column of one node, which covers `span`
// tiles. It skips the node unless all those heads belong to one run. The level below starts at node
// `below` of `heads`.
//
// Example: a sum with FAN = 2, for a run that covers tiles 0 to 6.
//
//     tile       0   1   2   3   4   5   6
//     tail      10
//     heads          1   2   3   4   5   6
//     level 1              5       9
//
// `finish_tails` then adds the tail, the heads at the two ends, and the nodes between them:
// 10 + (1 + 6) + (5 + 9) = 31.
KERNEL merge_heads(Job job, Runs runs, Tiles tiles, i64 span, i64 below) {
    const i64 node = thread_index() / job.columns();
    const i64 column = thread_index() % job.columns();
    const i64 first_slot = node * span * tiles.slots;
    if (node >= tiles.count / span || first_slot >= runs.end()) return;
    const i64 segment = tiles.first_segment(node * span, runs);
    if (runs.start(segment) == first_slot) return;
    if (runs.start(segment + 1) <= first_slot + (span - 1) * tiles.slots) return;
    State* nodes = tiles.heads + below * job.columns() + column;
    const State state = merge_range(Fold::start(), nodes, node * FAN, (node + 1) * FAN, job);
    nodes[(tiles.count / (span / FAN) + node) * job.columns()] = state;
}

// A thread finishes one column of the run that left a tail in its tile, if there is one.
KERNEL finish_tails(Job job, Runs runs, Tiles tiles) {
    const i64 tile = thread_index() / job.columns();
    const i64 column = thread_index() % job.columns();
    if ((tile + 1) * tiles.slots >= runs.end()) return;
    const i64 segment = tiles.first_segment(tile + 1, runs);
    const i64 run_start = runs.start(segment);
    const i64 run_stop = runs.start(segment + 1);
    if (!in_range(run_start - tile * tiles.slots, tiles.slots)) return;

    State state = tiles.tails[tile * job.columns() + column];
    const State* nodes = tiles.heads + column;
    i64 level_nodes = tiles.count;
    i64 low = tile + 1;
    i64 high = ceil_div(run_stop, tiles.slots);
    while (low < high) {
        // Merge the nodes at both ends here. The next level covers the full groups between them.
        const bool climbs = high - low >= 2 * FAN;
        const i64 left = climbs ? ceil_div(low, FAN) * FAN : high;
        const i64 right = climbs ? high / FAN * FAN : high;
        NO_UNROLL for (int side = 0; side < 2; ++side) {
            state = merge_range(state, nodes, side ? right : low, side ? high : left, job);
        }
        nodes += level_nodes * job.columns();
        level_nodes /= FAN;
        low = left / FAN;
        high = right / FAN;
    }
    const Outcome outcome = Fold::finish(state, run_stop - run_start, job);
    job.write(column / job.inner, segment, column % job.inner, outcome);
}
"""
)


def level_sizes(tiles: int) -> list[int]:
    """Return how many nodes each level of heads has, starting with one per tile."""
    sizes = [tiles]
    while sizes[-1] >= 2 * FAN:
        sizes.append(sizes[-1] // FAN)
    return sizes
