"""A stable radix sort by id: for each digit a histogram, a scan and a ranked move.

Unlike `cupy.argsort`, it sorts only as many bits as the number of segments has: up to 1023 segments
take one pass, and a million take two or three. `_word_sort.py` uses the same kernels.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import cupy

from fastseg._backend.primitives import Array, Fault

from ._common import COMMON, Layout, address_of, as_block, common_for, layout_of, longest_step
from ._faults import NO_FAULT, Flag
from ._ids import find_runs
from ._launch import PLANS_KEPT, Fields, Kernel, Launcher, ceil_div, declare, index_size

MOST_DIGIT_BITS = 10
# The widest digit cuts a tile into such short pieces that, with keys to move as well, writing them
# takes longer than one more pass does. Only a small sort gains more by saving the launches.
FEWEST_IDS_FOR_NARROW_DIGITS = 2**22
THREADS = 512
# A tile is put in order in this much shared memory, one key or word per slot at a time.
STAGE_BYTES = 2**15
# With so few tiles, each thread block adds up the histogram for itself, which saves a launch.
FEW_TILES = 16

_PASS = r"""
constexpr int MOST_DIGITS = 1 << MOST_DIGIT_BITS;

// One pass of the sort, on a digit of BITS bits. A thread block takes one tile of ids. Every id
// outside [0, limit) gets `dropped_key`, and so sorts last.
//
// With SORTS_WORDS, the ids are words of any bits, and a key is only their digit.
//
// Example: limit = 3, which takes one pass, with tiles of 4 ids.
//
//     ids            2 0 2 1 | 0 -1 2 0
//     digits         2 0 2 1 | 0  3 2 0
//     counts         1 2, 1 0, 2 1, 0 1    for digits 0 to 3, in tile 0 and tile 1
//     starts         0 1, 3 4, 4 6, 7 7    the sum of the earlier counts
//     ranks          0 0 1 0 | 0  0 0 1    earlier ids in the tile with the same digit
//     destinations   4 0 5 3 | 1  7 6 2    start + rank
struct Pass {
    const char* ids;
    Index* histogram;
    Fault fault;
    i64 count;
    i64 limit;
    i64 dropped_key;
    i64 shift;
    i64 digits;
    i64 tiles;
    const u32* is_needed;  // only with SORTS_WORDS

    DEVICE bool is_skipped() const { return SORTS_WORDS && !*is_needed; }

    DEVICE int digit(Index key) const {
        return int(SORTS_WORDS ? key : key >> int(shift)) & ((1 << BITS) - 1);
    }

    // One count per tile, and a place for their total.
    DEVICE Index* counts_of(int digit) const { return histogram + digit * (tiles + 1); }

    // Loads the keys at `first`, `first + stride`, ... Those past the end are -1.
    template <int N>
    DEVICE void load_keys(Index (&keys)[N], Index first, int stride) const {
        const Index last = Index(count) - 1;
        UNROLL for (int k = 0; k < N; ++k) {
            keys[k] = load_index(ids, lesser(first + k * stride, last), ID_SIZE);
        }
        bool has_bad_id = false;
        UNROLL for (int k = 0; k < N; ++k) {
            if (SORTS_WORDS) keys[k] = digit(u32(keys[k]) >> int(shift));
            has_bad_id |= keys[k] >= Index(limit);
            if (!in_range(keys[k], limit)) keys[k] = Index(dropped_key);
            if (k * stride > last - first) keys[k] = -1;
        }
        if (has_bad_id) fault.raise();
    }
};
"""

_SUM = r"""
// Returns the sum of the earlier threads' values, and sets `total` to that of all of them. The
// thread block must synchronise between two calls.
DEVICE i64 sum_of_earlier_threads(i64 value, i64& total) {
    __shared__ i64 warp_totals[WARPS];
    i64 running = value;
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
        const i64 other = from_lane(running, lane_index() - distance);
        if (lane_index() >= distance) running += other;
    }
    if (lane_index() == WARP - 1) warp_totals[threadIdx.x / WARP] = running;
    __syncthreads();
    total = 0;
    UNROLL for (int warp = 0; warp < WARPS; ++warp) {
        if (warp == threadIdx.x / WARP) running += total;
        total += warp_totals[warp];
    }
    return running - value;
}
"""

_COUNT = r"""
KERNEL count_digits(Pass pass) {
    __shared__ u32 counts[MOST_DIGITS];
    if (pass.is_skipped()) return;
    for (int digit = threadIdx.x; digit < pass.digits; digit += THREADS) counts[digit] = 0;
    Index keys[ITEMS];
    pass.load_keys(keys, Index(blockIdx.x) * ITEMS * THREADS + threadIdx.x, THREADS);
    __syncthreads();
    UNROLL for (const Index key : keys) {
        if (key >= 0) atomicAdd(&counts[pass.digit(key)], 1u);
    }
    __syncthreads();
    for (int digit = threadIdx.x; digit < pass.digits; digit += THREADS) {
        pass.counts_of(digit)[blockIdx.x] = counts[digit];
    }
}
"""

_SCAN = r"""
struct Arguments {
    Index* histogram;
    i64 tiles;
    const u32* is_needed;  // or null
};

// A thread block replaces each of one digit's counts by the sum of the earlier ones.
KERNEL scan_counts(Arguments args) {
    constexpr int BATCH = 8;
    if (args.is_needed && !*args.is_needed) return;
    Index* counts = args.histogram + blockIdx.x * (args.tiles + 1);
    const Index tiles = Index(args.tiles);
    i64 done = 0;
    for (Index start = 0; start < tiles; start += BATCH * THREADS) {
        const Index first = start + threadIdx.x * BATCH;
        Index own[BATCH];
        Index own_total = 0;
        UNROLL for (int k = 0; k < BATCH; ++k) {
            own[k] = first + k < tiles ? counts[first + k] : 0;
            own_total += own[k];
        }
        i64 total;
        Index running = Index(done + sum_of_earlier_threads(own_total, total));
        UNROLL for (int k = 0; k < BATCH; ++k) {
            if (first + k < tiles) counts[first + k] = running;
            running += own[k];
        }
        done += total;
        __syncthreads();
    }
    if (threadIdx.x == 0) counts[tiles] = Index(done);
}
"""

_MOVE = r"""
constexpr int TILE = ITEMS * THREADS;
constexpr int DIGITS_PER_THREAD = MOST_DIGITS / THREADS;

// What is moved. A null target is left out, and null `members` are the ids' positions.
struct Arguments {
    Pass pass;
    Index* moved_keys;
    const Index* members;
    Index* moved_members;
    Input words;
    Output moved_words;
    i64* offsets;  // of the digits, if this is the only pass
};

// Each union's first member is used up before the others are written.
struct Shared {
    union {
        u16 places[WARPS][MOST_DIGITS];  // a warp's count of a digit, then where those items go
        Index keys[TILE];
        Raw words[TILE];
    };
    union {
        Matcher<7> matchers[WARPS];
        Index shifts[MOST_DIGITS];  // from a place in the tile to one in the output
    };
};

// Where a thread's items go in the tile. Two share a register, to keep them from spilling.
struct Places {
    u32 pairs[ITEMS / 2];

    DEVICE int get(int k) const { return pairs[k / 2] >> (k % 2 * 16) & 0xffff; }
    DEVICE void add(int k, int amount) { pairs[k / 2] += amount << (k % 2 * 16); }
};

// Ranks each of a warp's items among those with the same digit, and counts the digits.
DEVICE Places rank_in_warp(const Index (&keys)[ITEMS], const Pass& pass, Shared& shared) {
    Places ranks = {};
    u16* counts = shared.places[threadIdx.x / WARP];
    auto& matcher = shared.matchers[threadIdx.x / WARP];
    UNROLL for (int pair = lane_index(); pair < (1 << BITS) / 2; pair += WARP) {
        reinterpret_cast<u32*>(counts)[pair] = 0;
    }
    matcher.clear();
    __syncwarp();
    UNROLL for (int k = 0; k < ITEMS; ++k) {
        const int digit = pass.digit(keys[k]);
        const u32 peers = matcher.match(digit, BITS);
        const int rank = counts[digit] + __popc(peers & lower_lanes());
        ranks.add(k, rank);
        __syncwarp();  // all peers have read the count before the last one raises it
        if (peers >> lane_index() == 1) counts[digit] = rank + 1;
        __syncwarp();
    }
    return ranks;
}

// Returns how many ids have a digit in all the tiles, and sets `earlier` to those in earlier tiles.
DEVICE Index count_in_all_tiles(int digit, int own_count, Index& earlier, const Pass& pass) {
    earlier = 0;
    if (pass.tiles == 1 || digit >= pass.digits) return own_count;
    const Index* counts = pass.counts_of(digit);
    if (pass.tiles > FEW_TILES) {
        earlier = counts[blockIdx.x];
        return counts[pass.tiles];
    }
    Index total = 0;
    for (int tile = 0; tile < pass.tiles; ++tile) {
        if (tile == blockIdx.x) earlier = total;
        total += counts[tile];
    }
    return total;
}

// Turns the warps' counts into places in the tile, and finds each digit's shift. One scan serves
// both: its high bits add up the counts of all the tiles, and its low 16 bits those of this one.
DEVICE void place_digits(const Arguments& args, Shared& shared) {
    const int first = threadIdx.x * DIGITS_PER_THREAD;
    const bool has_digits = first < 1 << BITS;
    i64 counts[DIGITS_PER_THREAD] = {};
    Index earlier[DIGITS_PER_THREAD];
    i64 own_total = 0;
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; ++k) {
        if (!has_digits) break;
        int count = 0;
        UNROLL for (int warp = 0; warp < WARPS; ++warp) count += shared.places[warp][first + k];
        counts[k] = i64(count_in_all_tiles(first + k, count, earlier[k], args.pass)) << 16 | count;
        own_total += counts[k];
    }
    i64 total;
    i64 starts = sum_of_earlier_threads(own_total, total);
    UNROLL for (int k = 0; k < DIGITS_PER_THREAD; ++k) {
        if (!has_digits) break;
        const int digit = first + k;
        const Index start = Index(starts >> 16);
        int place = starts & 0xffff;
        shared.shifts[digit] = start + earlier[k] - place;
        const bool writes_offsets = args.offsets && blockIdx.x == 0;
        if (writes_offsets && digit < args.pass.digits) args.offsets[digit] = start;
        UNROLL for (int warp = 0; warp < WARPS; ++warp) {
            const int count = shared.places[warp][digit];
            shared.places[warp][digit] = place;
            place += count;
        }
        starts += counts[k];
    }
}

// Puts a thread block's values in order in shared memory.
template <class T>
DEVICE void stage(T* staged, const T (&values)[ITEMS], const Places& places) {
    __syncthreads();
    UNROLL for (int k = 0; k < ITEMS; ++k) staged[places.get(k)] = values[k];
    __syncthreads();
}

// The tile is first put in order in shared memory, so that neighbouring threads write to
// neighbouring places. Keys of -1, past the end, have the highest digit and so come last.
KERNEL move_by_digit(Arguments args) {
    __shared__ Shared shared;
    const Pass& pass = args.pass;
    if (pass.is_skipped()) return;
    const int warp = threadIdx.x / WARP;
    const Index count = Index(pass.count);
    const Index first = Index(blockIdx.x) * TILE + warp * ITEMS * WARP + lane_index();

    Index keys[ITEMS];
    pass.load_keys(keys, first, WARP);
    Places places = rank_in_warp(keys, pass, shared);
    __syncthreads();
    place_digits(args, shared);
    __syncthreads();
    UNROLL for (int k = 0; k < ITEMS; ++k) places.add(k, shared.places[warp][pass.digit(keys[k])]);
    stage(shared.keys, keys, places);

    Index destinations[ITEMS];
    UNROLL for (int k = 0; k < ITEMS; ++k) {
        const int place = k * THREADS + threadIdx.x;
        const Index key = shared.keys[place];
        const Index destination = shared.shifts[pass.digit(key)] + place;
        // It can be out of range only if the ids were modified after they were counted.
        destinations[k] = key >= 0 && in_range(destination, count) ? destination : -1;
        if (MOVES_KEYS && destinations[k] >= 0) args.moved_keys[destination] = key;
    }
    if (MOVES_MEMBERS) {
        Index members[ITEMS];
        UNROLL for (int k = 0; k < ITEMS; ++k) {
            const Index position = first + k * WARP;
            members[k] = args.members && position < count ? args.members[position] : position;
        }
        stage(shared.keys, members, places);
        UNROLL for (int k = 0; k < ITEMS; ++k) {
            const Index member = shared.keys[k * THREADS + threadIdx.x];
            if (destinations[k] >= 0) args.moved_members[destinations[k]] = member;
        }
    }
    NO_UNROLL for (int column = 0; column < WORDS_PER_ROW; ++column) {
        Raw words[ITEMS];
        const auto source = args.words.column(0, column);
        UNROLL for (int k = 0; k < ITEMS; ++k) {
            words[k] = load_raw(source.at(lesser(first + k * WARP, count - 1)));
        }
        stage(shared.words, words, places);
        Raw* target = reinterpret_cast<Raw*>(args.moved_words.at(0, 0, column));
        UNROLL for (int k = 0; k < ITEMS; ++k) {
            const Raw word = shared.words[k * THREADS + threadIdx.x];
            if (destinations[k] >= 0) target[destinations[k]] = word;
        }
    }
}
"""


def _pass_source(items: int) -> str:
    return declare(MOST_DIGIT_BITS=MOST_DIGIT_BITS, FEW_TILES=FEW_TILES, ITEMS=items) + _PASS


COUNT_DIGITS = Kernel("count_digits", lambda items: COMMON + _pass_source(items) + _COUNT, THREADS)
SCAN_COUNTS = Kernel("scan_counts", COMMON + _SUM + _SCAN, THREADS)
MOVE_BY_DIGIT = Kernel(
    "move_by_digit",
    lambda items, word: common_for(word) + _pass_source(items) + _SUM + _MOVE,
    THREADS,
    least_thread_blocks=2,
)


class Order(NamedTuple):
    """Sorted ids. Those outside [0, limit) come after the last offset."""

    offsets: Array
    keys: Array
    """The ids, if only their high bits were sorted."""
    members: Array
    fault: Fault
    """Whether an id was `limit` or more."""


class _Pass(NamedTuple):
    counter: Launcher
    mover: Launcher
    fields: Fields
    digits: int
    moves_keys: bool


class _Plan(NamedTuple):
    index_dtype: str
    tiles: int
    histogram_bytes: int
    scan: Launcher
    passes: list[_Pass]


def items_per_thread(size: int, word: int, is_crowded: bool) -> int:
    """Several words per row, or a digit that is matched by ballots alone, crowd the registers."""
    return STAGE_BYTES // (THREADS * max(2 * size if is_crowded else size, word))


@functools.lru_cache(PLANS_KEPT)
def _plan(
    count: int, id_size: int, limit: int, low_bits: int, members: bool, words: Layout | None
) -> _Plan:
    buckets = ceil_div(limit, 1 << low_bits)
    word, columns = (words.dtype.itemsize, words.shape[2]) if words else (4, 0)
    column_bytes = count * word if columns > 1 else 0
    size = index_size(count, buckets << low_bits, longest_step(words), column_bytes)
    key_bits = max(buckets.bit_length(), 1)
    moves_keys = key_bits > MOST_DIGIT_BITS or low_bits > 0
    is_narrow = moves_keys and count >= FEWEST_IDS_FOR_NARROW_DIGITS
    pass_count = ceil_div(key_bits, MOST_DIGIT_BITS - is_narrow)
    bits = ceil_div(key_bits, pass_count)
    items = items_per_thread(size, word, is_crowded=columns > 1 or bits <= 3)
    tiles = ceil_div(count, items * THREADS)
    passes = []
    for shift in range(0, pass_count * bits, bits):
        digits = min((buckets >> shift) + 1, 1 << bits)
        switches = {"BITS": bits, "ID_SIZE": size if shift else id_size, "SORTS_WORDS": False}
        moves = {"MOVES_KEYS": moves_keys, "MOVES_MEMBERS": members, "WORDS_PER_ROW": columns}
        counter = COUNT_DIGITS.specialise(size, items, **switches)
        mover = MOVE_BY_DIGIT.specialise(size, items, word, **switches, **moves)
        fields = (count, limit, buckets << low_bits, low_bits + shift, digits, tiles, 0)
        passes.append(_Pass(counter, mover, fields, digits, moves_keys))
    histogram_bytes = passes[0].digits * (tiles + 1) * size
    return _Plan(f"i{size}", tiles, histogram_bytes, SCAN_COUNTS.specialise(size), passes)


def sort_by_id(
    ids: Array,
    limit: int,
    wants_members: bool,
    cargo: tuple[Array, Array] | None = None,
    low_bits: int = 0,
) -> Order:
    """Sort ids stably, ignoring their `low_bits`. The offsets are those of the other bits' values.

    `cargo` is a block of one row per id, and a block with contiguous columns that receives those
    rows in sorted order.
    """
    buckets = ceil_div(limit, 1 << low_bits)
    if ids.size == 0:
        return Order(cupy.zeros(buckets + 1, cupy.int64), ids, cupy.empty(0, cupy.int32), False)
    words, last_words = cargo or (None, None)
    layout = None if words is None else layout_of(words)
    plan = _plan(ids.size, ids.itemsize, limit, low_bits, wants_members, layout)
    threads = plan.tiles * THREADS
    histogram = cupy.cuda.alloc(plan.histogram_bytes)
    offsets = cupy.empty(buckets + 1, cupy.int64) if len(plan.passes) == 1 else None
    fault = Flag()
    members = None
    for each in plan.passes:
        is_first, is_last = each is plan.passes[0], each is plan.passes[-1]
        checking = fault.fields if is_first else NO_FAULT
        if plan.tiles > 1:
            each.counter(threads, ids.data.ptr, histogram.ptr, *checking, *each.fields)
            if is_first:
                fault.record()
            checking = NO_FAULT
        if plan.tiles > FEW_TILES:
            plan.scan(each.digits * THREADS, histogram.ptr, plan.tiles, 0)
        keys = cupy.empty(ids.size, plan.index_dtype) if each.moves_keys else None
        moved_members = cupy.empty(ids.size, plan.index_dtype) if wants_members else None
        moved_words = last_words
        if words is not None and not is_last:
            moved_words = cupy.empty((words.shape[2], ids.size, 1), words.dtype).T
        each.mover(
            threads,
            *(ids.data.ptr, histogram.ptr, *checking, *each.fields),
            *(address_of(keys), address_of(members), address_of(moved_members)),
            *(*as_block(words), *as_block(moved_words), address_of(offsets)),
        )
        if checking is not NO_FAULT:
            fault.record()
        ids, members, words = keys, moved_members, moved_words
    if offsets is None:
        offsets = find_runs(ids, buckets + 1, low_bits, is_trusted=True)[0][:-1]
    return Order(offsets, ids, members, fault)


def sort_members(ids: Array, num_segments: int) -> tuple[Array, Array, Fault]:
    """Return offsets and the members in stable order of id, one slot per id."""
    offsets, _, members, fault = sort_by_id(ids, num_segments, wants_members=True)
    return offsets, members, fault
