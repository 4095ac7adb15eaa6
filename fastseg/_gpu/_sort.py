"""A stable radix sort by id: for each digit a histogram, a scan and a ranked scatter.

Unlike `cupy.argsort`, it sorts only as many bits as the number of segments has: up to 255 segments
take one pass, and a million take three.
"""

from __future__ import annotations

import cupy

from fastseg._backend.primitives import Array, Fault

from ._common import COMMON, as_ids, empty_ids, new_fault
from ._ids import find_runs
from ._launch import Program, ceil_div, declare

DIGIT_BITS = 8
TILE = 4096

_SOURCE = r"""
constexpr int DIGITS = 1 << DIGIT_BITS;
constexpr int WARPS = THREADS / WARP;
constexpr int PER_WARP = TILE / WARPS;
static_assert(THREADS == DIGITS, "each thread looks after one digit");

// One pass of the sort. A thread block takes one tile of ids. Every id outside [0, limit) gets the
// key `limit`, and so sorts last.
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
    Ids ids;
    i64 count;
    i64 limit;
    i64 shift;
    i64 bits;
    i64 digits;

    DEVICE i64 tile_start() const { return i64(blockIdx.x) * TILE; }
    DEVICE int tile_length() const { return int(lesser<i64>(TILE, count - tile_start())); }
    DEVICE i64 key(i64 id) const { return in_range(id, limit) ? id : limit; }
    DEVICE int digit(i64 id) const { return int(key(id) >> shift) & ((1 << bits) - 1); }

    // The histogram is ordered by digit, then by tile, so its running sum gives destinations.
    DEVICE i64 cell(int digit) const { return i64(digit) * gridDim.x + blockIdx.x; }

    DEVICE void read_digits(u8* tile, bool* fault) const {
        constexpr int BATCH = 4;
        const int length = tile_length();
        for (int first = threadIdx.x; first < length; first += BATCH * THREADS) {
            i64 loaded[BATCH];
            UNROLL for (int k = 0; k < BATCH; ++k) {
                loaded[k] = ids[tile_start() + lesser(first + k * THREADS, length - 1)];
            }
            UNROLL for (int k = 0; k < BATCH; ++k) {
                tile[first + k * THREADS] = digit(loaded[k]);
                if (fault && loaded[k] >= limit) *fault = true;
            }
        }
    }
};

// What is moved with the ids: items of 1 to 16 bytes or, if `source` is null, the ids' positions.
struct Cargo {
    const char* source;
    char* target;
    i64 size;

    DEVICE void move(i64 from, i64 to) const {
        if (size == 16) {
            reinterpret_cast<u128*>(target)[to] = reinterpret_cast<const u128*>(source)[from];
            return;
        }
        store_bits(target + to * size, size, source ? load_bits(source + from * size, size) : from);
    }
};

// The histogram starts with an extra zero, so that its running sum is exclusive.
KERNEL count_digits(Pass pass, i64* histogram, bool* fault) {
    __shared__ u8 digits[TILE];
    __shared__ u32 counts[DIGITS];
    counts[threadIdx.x] = 0;
    pass.read_digits(digits, fault);
    __syncthreads();
    for (int item = threadIdx.x; item < pass.tile_length(); item += THREADS) {
        atomicAdd(&counts[digits[item]], 1u);
    }
    __syncthreads();
    if (threadIdx.x < pass.digits) histogram[pass.cell(threadIdx.x) + 1] = counts[threadIdx.x];
    if (thread_index() == 0) histogram[0] = 0;
}

// For this warp's part of the tile, counts each digit and ranks the items that have the same one.
DEVICE void rank_in_warp(const Pass& pass, const u8* digits, u16* ranks, u16* counts) {
    const int start = threadIdx.x / WARP * PER_WARP;
    const int stop = lesser(start + PER_WARP, pass.tile_length());
    for (int first = start; first < stop; first += WARP) {
        const int item = first + lane_index();
        const bool present = item < stop;
        const int digit = present ? digits[item] : 0;
        const u32 peers = lanes_with_key(digit, pass.bits, present);
        const int earlier = __popc(peers & ((1u << lane_index()) - 1));
        if (present) ranks[item] = counts[digit] + earlier;
        __syncwarp();  // all peers have read the count before the first one raises it
        if (present && earlier == 0) counts[digit] += __popc(peers);
        __syncwarp();
    }
}

DEVICE int sum_of_earlier_threads(int value) {
    __shared__ int warp_totals[WARPS];
    int running = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int other = __shfl_up_sync(ALL_LANES, running, distance);
        if (lane_index() >= distance) running += other;
    }
    if (lane_index() == WARP - 1) warp_totals[threadIdx.x / WARP] = running;
    __syncthreads();
    for (int warp = 0; warp < threadIdx.x / WARP; ++warp) running += warp_totals[warp];
    return running - value;
}

// The tile is first put in order in shared memory, so that neighbouring threads write to
// neighbouring places.
KERNEL move_by_digit(Pass pass, const i64* starts, Cargo cargo, char* keys, i64 key_size) {
    __shared__ u8 digits[TILE];
    __shared__ u16 ranks[TILE];
    __shared__ u16 order[TILE];
    __shared__ u16 places[WARPS][DIGITS];  // a warp's count of a digit, then where those items go
    __shared__ i64 shifts[DIGITS];         // from a place in the tile to one in the output
    const int length = pass.tile_length();
    const int own_digit = threadIdx.x;

    for (int warp = 0; warp < WARPS; ++warp) places[warp][own_digit] = 0;
    pass.read_digits(digits, nullptr);
    __syncthreads();
    rank_in_warp(pass, digits, ranks, places[threadIdx.x / WARP]);
    __syncthreads();

    int total = 0;
    for (int warp = 0; warp < WARPS; ++warp) total += places[warp][own_digit];
    int place = sum_of_earlier_threads(total);
    if (own_digit < pass.digits) shifts[own_digit] = starts[pass.cell(own_digit)] - place;
    for (int warp = 0; warp < WARPS; ++warp) {
        const int count = places[warp][own_digit];
        places[warp][own_digit] = place;
        place += count;
    }
    __syncthreads();

    for (int item = threadIdx.x; item < length; item += THREADS) {
        order[places[item / PER_WARP][digits[item]] + ranks[item]] = item;
    }
    __syncthreads();

    for (int sorted = threadIdx.x; sorted < length; sorted += THREADS) {
        const int item = order[sorted];
        const i64 from = pass.tile_start() + item;
        const i64 to = shifts[digits[item]] + sorted;
        // This can fail only if the ids were modified after they were counted.
        if (!in_range(to, pass.count)) continue;
        cargo.move(from, to);
        if (keys) store_bits(keys + to * key_size, key_size, pass.key(pass.ids[from]));
    }
}
"""

PROGRAM = Program(
    COMMON + declare(DIGIT_BITS=DIGIT_BITS, TILE=TILE) + _SOURCE, threads=1 << DIGIT_BITS
)


def sort_by_id(
    ids: Array, limit: int, items: Array | None = None, fault: Array | None = None
) -> tuple[Array, Array]:
    """Return the offsets of ids 0 to `limit`, and `items` (None: positions) in stable order of id.

    There is one item per id: an aligned row of up to 16 bytes. Items whose id is outside
    [0, limit) come after the last offset, and an id of `limit` or more sets `fault`.
    """
    count = ids.size
    if count == 0:
        return cupy.zeros(limit + 1, cupy.int64), _empty_like(items, count)
    tiles = ceil_div(count, TILE)
    threads = tiles * PROGRAM.threads
    key_bits = max(limit.bit_length(), 1)
    passes = ceil_div(key_bits, DIGIT_BITS)
    bits = ceil_div(key_bits, passes)
    for shift in range(0, passes * bits, bits):
        digits = min((limit >> shift) + 1, 1 << bits)
        sort_pass = (as_ids(ids), count, limit, shift, bits, digits)
        histogram = cupy.empty(digits * tiles + 1, cupy.int64)
        PROGRAM.launch("count_digits", threads, sort_pass, histogram, None if shift else fault)
        starts = histogram.cumsum()
        moved = _empty_like(items, count)
        keys = empty_ids(count, limit) if passes > 1 else None
        cargo = (items, moved, moved.nbytes // count)
        PROGRAM.launch("move_by_digit", threads, sort_pass, starts, cargo, *as_ids(keys))
        ids, items = keys, moved
    if passes == 1:
        return starts[:-1:tiles].copy(), items
    offsets, _ = find_runs(ids, limit + 1)
    return offsets[:-1], items


def _empty_like(items: Array | None, count: int) -> Array:
    return empty_ids(count, count) if items is None else cupy.empty(items.shape, items.dtype)


def sort_members(ids: Array, num_segments: int) -> tuple[Array, Array, Fault]:
    """Return offsets and the members in stable order of id, one slot per id."""
    fault = new_fault()
    offsets, members = sort_by_id(ids, num_segments, fault=fault)
    return offsets, members, fault
