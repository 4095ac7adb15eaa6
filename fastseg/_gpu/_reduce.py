"""Fold runs of rows, in fixed tiles of slots: one kernel for wide rows and one for narrow ones."""

from __future__ import annotations

from typing import NamedTuple

import cupy

from fastseg._backend.primitives import Array, Fault, Fold, Recipe, Runs

from ._carries import CARRIES, FAN, level_sizes
from ._common import new_fault, pack_length, steps_of
from ._folds import FOLDS, fold_name, fold_source
from ._job import as_job
from ._launch import WARP, Packed, Program, by_value, ceil_div, declare, next_power_of_two
from ._runs import RUNS, as_runs, check_rows, count_slots, survey_runs

# Memory is read in sectors. Rows at least this wide can be read directly with little waste.
SECTOR_BYTES = 32
# About as many threads as a large GPU keeps in flight. It is not read from the device, so that
# every GPU gets the same tiles, and therefore the same bits.
BUSY_THREADS = 2**17
FEWEST_WIDE_SLOTS = 16
MOST_WIDE_SLOTS = 256

_SOURCE = r"""
// How many rows a thread loads before it folds any.
constexpr int BATCH = 4;

// Sets the positions and weights of the batch at `slot`. A short batch repeats its last member.
DEVICE void describe_members(Member (&members)[BATCH], i64 outer, i64 slot, i64 stop,
                             const Job& job, const Runs& runs) {
    UNROLL for (int i = 0; i < BATCH; ++i) {
        members[i].position = runs.members[lesser(slot + i, stop - 1)];
        members[i].weight = 1;
    }
    if (!job.weights.base) return;
    UNROLL for (Member& member : members) {
        member.weight = *reinterpret_cast<const Work*>(job.weights.at(outer, member.position, 0));
    }
}

// Returns whether the row is in range, and sets the fault flag if it is not.
DEVICE bool check_row(i64 row, const Job& job) {
    if (in_range(row, job.data_rows)) return true;
    *job.fault = true;
    return false;
}

// ---- Wide rows: each thread folds its own strip of a tile, one pack of columns wide.

struct Columns {
    i64 outer;
    i64 first;
    int count;
};

DEVICE void add_rows(State (&states)[PACK], Columns columns, i64 slot, i64 stop, const Job& job,
                     const Runs& runs) {
    i64 rows[BATCH];
    UNROLL for (int i = 0; i < BATCH; ++i) rows[i] = runs.rows[lesser(slot + i, stop - 1)];
    Pack packs[BATCH] = {};
    UNROLL for (int i = 0; i < BATCH; ++i) {
        if (slot + i >= stop || !check_row(rows[i], job)) continue;
        const char* address = job.data.at(columns.outer, rows[i], columns.first);
        packs[i] = load_pack(address, job.data.inner_step, columns.count);
    }
    Member members[BATCH];
    describe_members(members, columns.outer, slot, stop, job, runs);
    UNROLL for (int k = 0; k < PACK; ++k) {
        UNROLL for (int i = 0; i < BATCH; ++i) {
            const auto value = Fold::decode(packs[i].get(k), SIZE, job.data.kind);
            set_value(members[i], value, slot + i < stop, job);
        }
        Fold::add(states[k], members, job);
    }
}

template <class Element = Raw>
DEVICE void write_row(const State (&states)[PACK], Columns columns, i64 segment, i64 count,
                      const Job& job) {
    const bool joins = SIZE < 16 && job.out.size == SIZE;
    Pack pack = {};
    UNROLL for (int k = 0; k < PACK; ++k) {
        if (k >= columns.count) break;
        const i64 column = columns.first + k;
        const Outcome outcome = Fold::finish(states[k], count, job);
        if (joins) {
            if constexpr (sizeof(Element) < 16) pack.put(k, Element(job.bits_of(outcome, column)));
            job.write_side(columns.outer, segment, column, outcome);
        } else {
            job.write(columns.outer, segment, column, outcome);
        }
    }
    char* address = job.out.at(columns.outer, segment, columns.first);
    if (joins) store_pack(address, job.out.inner_step, columns.count, pack);
}

// Example: a sum in tiles of 4 slots, showing one column. One thread walks down each tile.
//
//     segments   a a b b | b b b b | b c d d
//     values     1 2 3 4 | 5 6 7 8 | 9 1 2 3
//     written    a = 3   |         | c = 1, d = 5
//     b's carry  tail 7  | head 26 | head 9
//
// `finish_tails` later writes b = 7 + 26 + 9.
KERNEL reduce_wide(Job job, Runs runs, Tiles tiles) {
    const i64 packs = ceil_div(job.inner, PACK);
    const i64 first = thread_index() % packs * PACK;
    const i64 tile = thread_index() / packs % tiles.count;
    const i64 outer = thread_index() / packs / tiles.count;
    const Columns columns = {outer, first, int(lesser<i64>(PACK, job.inner - first))};
    i64 slot = tile * tiles.slots;
    const i64 tile_stop = lesser(slot + tiles.slots, runs.end());
    if (outer >= job.outer || slot >= tile_stop) return;

    i64 segment = tiles.first_segment(tile, runs);
    i64 run_start = runs.start(segment);
    while (true) {
        const i64 run_stop = runs.start(segment + 1);
        const i64 stop = lesser(run_stop, tile_stop);
        State states[PACK];
        UNROLL for (State& state : states) state = Fold::start();
        NO_UNROLL for (; slot < stop; slot += BATCH) {
            add_rows(states, columns, slot, stop, job, runs);
        }
        if (State* carry = tiles.carry(tile, run_start, run_stop, job)) {
            UNROLL for (int k = 0; k < PACK; ++k) {
                if (k < columns.count) carry[outer * job.inner + first + k] = states[k];
            }
        } else {
            write_row(states, columns, segment, run_stop - run_start, job);
        }
        if (stop == tile_stop) return;
        slot = run_start = run_stop;
        segment = runs.segment_after(segment, slot, tiles.bound(tile + 1));
    }
}

// ---- Narrow rows: a warp copies a tile of `across` columns to shared memory. Then each lane folds
// a strip of one column, and a scan over the lanes joins the runs that cross strips.

constexpr int STAGE_WORDS = (WARP * STRIP * SIZE + 15) / 16 + 1;

// Copies bytes to shared memory, and returns where they start. The copy keeps the source's offset
// from a 16-byte boundary, so that all but its two ends can move in 16-byte words.
DEVICE const Raw* stage_bytes(u128* stage, const char* source, int length) {
    constexpr int TURNS = (STAGE_WORDS + WARP - 1) / WARP;
    const int skew = u64(source) % 16;
    const int lead = lesser((16 - skew) % 16, length);
    const int words = (length - lead) / 16;
    char* target = reinterpret_cast<char*>(stage) + skew;
    u128 loaded[TURNS] = {};
    UNROLL for (int turn = 0; turn < TURNS; ++turn) {
        const int word = turn * WARP + lane_index();
        if (word < words) loaded[turn] = reinterpret_cast<const u128*>(source + lead)[word];
    }
    const int byte = lane_index() < lead ? lane_index() : lane_index() + 16 * words;
    if (byte < length) target[byte] = source[byte];
    UNROLL for (int turn = 0; turn < TURNS; ++turn) {
        const int word = turn * WARP + lane_index();
        if (word < words) reinterpret_cast<u128*>(target + lead)[word] = loaded[turn];
    }
    return reinterpret_cast<const Raw*>(target);
}

// Gathers one column of the tile's slots `first`, `first + down`, ... into shared memory.
DEVICE void stage_column(Raw* target, const char* source, i64 start, int first, int length,
                         int across, int down, const Job& job, const Runs& runs) {
    constexpr int STAGE_BATCH = 2 * BATCH;
    NO_UNROLL for (; first < length; first += STAGE_BATCH * down) {
        i64 rows[STAGE_BATCH];
        Raw loaded[STAGE_BATCH] = {};
        UNROLL for (int i = 0; i < STAGE_BATCH; ++i) {
            rows[i] = runs.rows[start + lesser(first + i * down, length - 1)];
        }
        UNROLL for (int i = 0; i < STAGE_BATCH; ++i) {
            if (first + i * down >= length || !check_row(rows[i], job)) continue;
            loaded[i] = load_raw(source + rows[i] * job.data.row_step);
        }
        UNROLL for (int i = 0; i < STAGE_BATCH; ++i) {
            if (first + i * down < length) target[(first + i * down) * across] = loaded[i];
        }
    }
}

// One lane's view of a staged tile.
struct Lane {
    const Raw* staged;
    int across;
    i64 tile;
    i64 tile_start;
    i64 outer;
    i64 column;

    DEVICE State fold(i64 slot, i64 stop, const Job& job, const Runs& runs) const {
        State state = Fold::start();
        NO_UNROLL for (; slot < stop; slot += BATCH) {
            Member members[BATCH];
            describe_members(members, outer, slot, stop, job, runs);
            const int row = int(slot - tile_start);
            const int count = int(stop - slot);
            UNROLL for (int i = 0; i < BATCH; ++i) {
                const Raw raw = staged[(row + lesser(i, count - 1)) * across];
                set_value(members[i], Fold::decode(raw, SIZE, job.data.kind), i < count, job);
            }
            Fold::add(state, members, job);
        }
        return state;
    }

    // Stores the tile's total for a run: as a carry if the run crosses tiles, or else as output.
    DEVICE void deliver(State state, i64 segment, const Job& job, const Runs& runs,
                        const Tiles& tiles) const {
        const i64 run_start = runs.start(segment);
        const i64 run_stop = runs.start(segment + 1);
        if (State* carry = tiles.carry(tile, run_start, run_stop, job)) {
            carry[outer * job.inner + column] = state;
        } else {
            job.write(outer, segment, column, Fold::finish(state, run_stop - run_start, job));
        }
    }
};

// A segmented scan over the lanes. `open` is the state of the run that continues past this lane's
// strip, and `begins` says whether any run begins in the strip. Returns the state that the earlier
// strips hold for the run that enters this one.
DEVICE State join_strips(State open, bool begins, int across, const Job& job) {
    const int lane = lane_index();
    NO_UNROLL for (int distance = across; distance < WARP; distance *= 2) {
        const State earlier = from_lane(open, lane - distance);
        const bool earlier_begins = from_lane(int(begins), lane - distance);
        if (lane < distance || begins) continue;
        open = Fold::merge(earlier, open, job);
        begins = earlier_begins;
    }
    const State entering = from_lane(open, lane - across);
    return lane < across ? Fold::start() : entering;
}

// `is_dense` says that a tile is one contiguous range of memory.
//
// Example: a sum of one column, with 4 lanes and strips of 3 slots.
//
//     segments    a a b | b b b | b c c | c d d
//     values      1 2 3 | 4 5 6 | 7 8 9 | 1 2 3
//     delivered   a = 3 |       |       | d = 5    runs within one strip
//     held              |       | 7     | 1        the end of a run from an earlier strip
//     open            3 |    15 |    17 |          a run that continues into the next strip
//     entering          | 3     | 18    | 17       from `join_strips`
//
// Lane 2 then delivers b = 18 + 7, and lane 3 delivers c = 17 + 1.
KERNEL reduce_narrow(Job job, Runs runs, Tiles tiles, i64 lanes_across, i64 is_dense) {
    __shared__ u128 stages[THREADS / WARP][STAGE_WORDS];
    const int across = int(lanes_across);
    const int strip = lane_index() / across;
    const int place = lane_index() % across;
    const i64 tile = thread_index() / WARP % tiles.count;
    const i64 first_column = thread_index() / WARP / tiles.count * across;
    const i64 tile_start = tile * tiles.slots;
    const i64 tile_stop = lesser(tile_start + tiles.slots, runs.end());
    if (first_column >= job.columns() || tile_start >= tile_stop) return;  // the whole warp

    const int length = int(tile_stop - tile_start);
    const i64 outer = (first_column + place) / job.inner;
    const i64 column = (first_column + place) % job.inner;
    const bool is_used = strip < WARP / across && outer < job.outer;
    u128* stage = stages[threadIdx.x / WARP];
    const Raw* staged = reinterpret_cast<Raw*>(stage);
    if (is_dense) {
        staged = stage_bytes(stage, job.data.at(outer, tile_start, 0), length * across * SIZE);
    } else if (is_used) {
        stage_column(reinterpret_cast<Raw*>(stage) + place, job.data.at(outer, 0, column),
                     tile_start, strip, length, across, WARP / across, job, runs);
    }
    __syncwarp();

    // A run that began before this strip and ends in it is held until the scan supplies the rest.
    const Lane lane = {staged + place, across, tile, tile_start, outer, column};
    const i64 strip_stop = lesser(tile_start + (strip + 1) * STRIP, tile_stop);
    i64 slot = tile_start + strip * STRIP;
    i64 held_segment = -1;
    State held = Fold::start();
    State open = Fold::start();
    bool begins = false;
    if (is_used && slot < strip_stop) {
        i64 segment = runs.segment_of(slot, tiles.bound(tile), tiles.bound(tile + 1));
        begins = runs.start(segment) == slot;
        while (true) {
            const i64 stop = lesser(runs.start(segment + 1), tile_stop);
            const State state = lane.fold(slot, lesser(stop, strip_stop), job, runs);
            if (stop > strip_stop) {
                open = state;
                break;
            }
            if (begins) {
                lane.deliver(state, segment, job, runs, tiles);
            } else {
                held = state;
                held_segment = segment;
            }
            begins = true;
            if (stop == strip_stop) break;
            slot = stop;
            segment = runs.segment_after(segment, slot, tiles.bound(tile + 1));
        }
    }
    const State entering = join_strips(open, begins, across, job);
    if (held_segment >= 0) {
        lane.deliver(Fold::merge(entering, held, job), held_segment, job, runs, tiles);
    }
}
"""


def _strip_length(size: int) -> int:
    """Return the slots per strip: just under 128 bytes, so that lanes start in different banks."""
    return (128 - max(size, 4)) // size


def _source(name: str, size: int) -> str:
    return fold_source(name, size) + declare(STRIP=_strip_length(size)) + RUNS + CARRIES + _SOURCE


PROGRAM = Program(
    {(name, size): _source(name, size) for name, fold in FOLDS.items() for size in fold.sizes},
    least_thread_blocks=3,
)


class _Plan(NamedTuple):
    kernel: str
    tile_slots: int
    threads_per_tile: int
    arguments: tuple[int, ...] = ()


def _plan(data: Array, slots: int, is_gathered: bool) -> _Plan:
    """Choose the kernel and its tiles, from shapes and strides alone."""
    outer, _, inner = data.shape
    _, row_step, inner_step = steps_of(data)
    size = data.dtype.itemsize
    runs_along_memory = 0 < abs(row_step) < abs(inner_step)
    if inner * size >= SECTOR_BYTES and not (runs_along_memory and slots * size >= SECTOR_BYTES):
        threads = outer * ceil_div(inner, pack_length(size))
        tile_slots = next_power_of_two(ceil_div(slots * threads, BUSY_THREADS))
        tile_slots = min(max(tile_slots, FEWEST_WIDE_SLOTS), MOST_WIDE_SLOTS)
        return _Plan("reduce_wide", tile_slots, threads)
    strip = _strip_length(size)
    across = 1 if runs_along_memory else inner
    # If the columns are too short to occupy every lane, give the warp more columns.
    across *= max(WARP // (across * max(ceil_div(slots, strip), 1)), 1)
    across = min(across, outer * inner)
    is_dense = not is_gathered and across == inner and _has_dense_rows(data)
    threads = ceil_div(outer * inner, across) * WARP
    return _Plan("reduce_narrow", WARP // across * strip, threads, (across, int(is_dense)))


def _has_dense_rows(data: Array) -> bool:
    _, row_step, inner_step = steps_of(data)
    inner, size = data.shape[2], data.dtype.itemsize
    return bool(row_step == inner * size and (inner == 1 or inner_step == size))


def _stacks(data: Array) -> bool:
    """Say whether a block is several narrow matrices, one after another in memory."""
    outer, _, inner = data.shape
    is_narrow = inner * data.dtype.itemsize < SECTOR_BYTES
    return bool(outer > 1 and is_narrow and data.flags.c_contiguous)


def _swap(block: Array | None, first: int, second: int) -> Array | None:
    return None if block is None else block.swapaxes(first, second)


def reduce(
    recipe: Recipe,
    data: Array,
    runs: Runs,
    out: Array,
    weights: Array | None = None,
    side: Array | None = None,
) -> Fault:
    """Fold each run of `data` into a row of the block `out`. A row out of range is a fault."""
    if out.size == 0:
        return check_rows(runs, data, out.shape[1])
    slots = count_slots(runs, data)
    reads_members = weights is not None or recipe.fold in (Fold.ARGMIN, Fold.ARGMAX)
    outer_step, row_step, _ = steps_of(data)
    if data.shape[2] == 1 and 0 < abs(outer_step) < abs(row_step):
        if weights is None or weights.shape[0] == 1:  # read along `outer`, the denser axis
            data, out, side = (_swap(block, 0, 2) for block in (data, out, side))
    elif runs.offsets is None and runs.rows is None and not reads_members and _stacks(data):
        slots *= data.shape[0]  # each matrix becomes a segment of one tall matrix
        data, out, side = data.reshape(1, slots, data.shape[2]), _swap(out, 0, 1), _swap(side, 0, 1)
    if not reads_members:
        runs = runs._replace(members=None)
    fault = None if runs.rows is None else new_fault()
    job = by_value(as_job(recipe, data, out, weights, side, fault))
    _fold_tiles(fold_name(recipe.fold, data.dtype), job, data, runs, slots, out)
    return False if fault is None else fault


def _fold_tiles(name: str, job: Packed, data: Array, runs: Runs, slots: int, out: Array) -> None:
    outer, segments, inner = out.shape
    columns = outer * inner
    variant = (name, data.dtype.itemsize)
    plan = _plan(data, slots, runs.rows is not None)
    count = ceil_div(slots, plan.tile_slots)
    device_runs = by_value(as_runs(runs, slots, segments))
    firsts = tails = heads = None
    if runs.offsets is not None or slots == 0:
        firsts = survey_runs(job, device_runs, out, plan.tile_slots, count)
    levels = level_sizes(count)
    if count > 1:
        node_bytes = columns * FOLDS[name].state_bytes
        tails = cupy.empty(count * node_bytes, cupy.uint8)
        heads = cupy.empty(sum(levels) * node_bytes, cupy.uint8)
    shared = (job, device_runs, by_value((plan.tile_slots, count, firsts, tails, heads)))
    threads = count * plan.threads_per_tile
    PROGRAM.launch(plan.kernel, threads, *shared, *plan.arguments, variant=variant)
    for level in range(1, len(levels)):
        span, below = FAN**level, sum(levels[: level - 1])
        threads = levels[level] * columns
        PROGRAM.launch("merge_heads", threads, *shared, span, below, variant=variant)
    PROGRAM.launch("finish_tails", max(count - 1, 0) * columns, *shared, variant=variant)
