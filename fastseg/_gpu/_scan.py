"""Running sums and products within runs: `cumsum` and `other_factors`.

A scan of more than one tile has three steps, so that even one long run is spread over the GPU:

1. Find each tile's carry, which is the total of its last piece.
2. Scan the carries, by the same method. This gives each tile's prefix: the total of its last run,
   from the start of that run.
3. Scan each tile, starting from the previous tile's prefix.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import cupy

from fastseg._backend.primitives import Array, DType, Runs

from ._common import COMMON, Kind, as_block, as_ids, kind_of
from ._launch import WARP, Program, Struct, ceil_div, declare
from ._runs import count_slots, label_slots

# Rounds per tile. In one round, each lane of the warp handles one element.
ROUNDS = 64


class _Yield(IntEnum):
    """What a scan writes for each slot."""

    NOTHING = 0
    RUNNING = 1  # the total up to and including it
    EARLIER = 2  # the total before it
    OTHERS = 3  # the total before it, joined with `later`, conjugated and scaled


_REAL = r"""
constexpr int PARTS = 1;
using Value = double;
DEVICE Value decode(const u64* bits, int size, int kind) {
    return decode_float<double>(*bits, size, kind);
}
DEVICE void store(char* address, int size, int kind, Value value) {
    store_bits(address, size, encode_float(value, size, kind));
}
DEVICE Value conjugate(Value value) { return value; }
"""

_INTEGER = r"""
constexpr int PARTS = 1;
using Value = u64;
DEVICE Value decode(const u64* bits, int size, int kind) {
    return decode_integer(*bits, size, kind);
}
DEVICE void store(char* address, int size, int, Value value) { store_bits(address, size, value); }
DEVICE Value conjugate(Value value) { return value; }
"""

_COMPLEX = r"""
constexpr int PARTS = 2;
using Value = Complex;
DEVICE Value decode(const u64* bits, int size, int) {
    const int part = size == 8 ? 4 : 8;
    return {decode_float<double>(bits[0], part, FLOAT), decode_float<double>(bits[1], part, FLOAT)};
}
DEVICE void store(char* address, int size, int, Value value) {
    const int part = size == 8 ? 4 : 8;
    store_bits(address, part, encode_float(value.real, part, FLOAT));
    store_bits(address + part, part, encode_float(value.imaginary, part, FLOAT));
}
DEVICE Value conjugate(Value value) { return {value.real, -value.imaginary}; }
"""

_SUM = r"""
DEVICE Value identity() { return Value{0}; }
DEVICE Value join(Value a, Value b) { return a + b; }
"""

_PRODUCT = r"""
DEVICE Value identity() { return Value{1}; }
DEVICE Value join(Value a, Value b) { return a * b; }
"""

_SOURCE = r"""
constexpr int BATCH = 4;

DEVICE Value load(const Input& block, i64 outer, i64 row, i64 column) {
    u64 bits[PARTS];
    const int size = block.size / PARTS;
    UNROLL for (int part = 0; part < PARTS; ++part) {
        bits[part] = load_bits(block.at(outer, row, column) + part * size, size);
    }
    return decode(bits, block.size, block.kind);
}

// Positions count slots in the order of the scan. `owners` has each slot's segment, or -1.
struct Source {
    Input data;
    Ids rows;
    Ids owners;
    i64 outer;
    i64 data_rows;
    i64 inner;
    i64 slots;
    i64 reverse;
    i64 skipna;

    DEVICE i64 slot(i64 position) const { return reverse ? slots - 1 - position : position; }

    DEVICE i64 owner(i64 position) const { return owners[slot(position)]; }
};

struct Target {
    i64 yield;
    Output out;
    Ids members;
    Input later;
    Input scale;
};

// What a lane knows of its slot in one round.
struct Step {
    i64 owner;
    bool begins;
    bool has_row;
    u64 bits[PARTS];
};

// Fetches a batch of steps, at positions `first`, `first + down`, ...
DEVICE void fetch_steps(Step (&steps)[BATCH], const Source& source, i64 outer, i64 column,
                        i64 first, int down) {
    const int size = source.data.size / PARTS;
    const char* addresses[BATCH * PARTS];
    UNROLL for (int k = 0; k < BATCH; ++k) {
        const i64 position = lesser(first + k * down, source.slots - 1);
        const i64 row = source.rows[source.slot(position)];
        steps[k].owner = source.owner(position);
        steps[k].begins = steps[k].owner != source.owner(greater<i64>(position - 1, 0));
        steps[k].has_row = in_range(row, source.data_rows);
        UNROLL for (int part = 0; part < PARTS; ++part) {
            const char* address = source.data.at(outer, row, column) + part * size;
            addresses[k * PARTS + part] = steps[k].has_row ? address : nullptr;
        }
    }
    u64 bits[BATCH * PARTS];
    load_bits(bits, addresses, size);
    UNROLL for (int k = 0; k < BATCH * PARTS; ++k) steps[k / PARTS].bits[k % PARTS] = bits[k];
}

// Scans one round, whose lanes cover `across` columns of WARP / across slots. Returns the total of
// the lane's run before its slot. `running` is the total of the run that enters the round, and is
// updated for the next round.
DEVICE Value scan_round(Value value, bool begins, Value& running, int across) {
    const int lane = lane_index();
    const int place = lane % across;
    const u32 beginners = __ballot_sync(ALL_LANES, begins && place == 0) << (WARP - 1 - lane);
    const int run_lane = beginners ? lane - __clz(beginners) : 0;
    const Value entering = begins ? identity() : running;
    if (lane < across && !begins) value = join(running, value);
    NO_UNROLL for (int distance = across; distance < WARP / across * across; distance *= 2) {
        const Value earlier = from_lane(value, lane - distance);
        if (lane - distance >= run_lane) value = join(earlier, value);
    }
    if (2 * across > WARP) {
        running = value;
        return entering;
    }
    running = from_lane(value, (WARP / across - 1) * across + place);
    const Value before = from_lane(value, lane - across);
    return lane < across || begins ? entering : before;
}

// A warp scans one tile of `across` columns. Given `prefixes`, it starts from the previous tile's.
// Given `carries`, it stores the total and the segment of its last piece.
//
// Example: a cumulative sum in tiles of 3 slots.
//
//     segments   a a b | b  b  b |  b c  c
//     values     1 2 3 | 4  5  6 |  7 8  9
//     carries        3 |      15 |      17    step 1
//     prefixes       3 |      18 |      17    step 2: a scan within the segments b, b, c
//     output     1 3 3 | 7 12 18 | 25 8 17    step 3
KERNEL scan_tiles(Source source, Target target, i64 across, i64 tiles, const Value* prefixes,
                  Value* carries, i64* last_owners) {
    const int down = WARP / across;
    const int row = lane_index() / across;
    const i64 tile = thread_index() / WARP % tiles;
    const i64 first_column = thread_index() / WARP / tiles * across;
    const i64 columns = source.outer * source.inner;
    if (first_column >= columns) return;  // the whole warp
    const i64 flat_column = lesser<i64>(first_column + lane_index() % across, columns - 1);
    const bool is_used = row < down && first_column + lane_index() % across < columns;
    const i64 outer = flat_column / source.inner;
    const i64 column = flat_column % source.inner;
    const i64 start = tile * ROUNDS * down;
    const i64 stop = lesser(start + ROUNDS * down, source.slots);
    const i64 entry = (outer * tiles + tile) * source.inner + column;

    Value running = prefixes && tile > 0 ? prefixes[entry - source.inner] : identity();
    NO_UNROLL for (i64 first = start; first < stop; first += BATCH * down) {
        Step steps[BATCH];
        fetch_steps(steps, source, outer, column, first + row, down);
        NO_UNROLL for (int k = 0; k < BATCH && first + k * down < stop; ++k) {
            // Shifting avoids a variable index, so `steps` stays in registers without unrolling.
            const Step step = steps[0];
            UNROLL for (int later = 1; later < BATCH; ++later) steps[later - 1] = steps[later];
            Value value = decode(step.bits, source.data.size, source.data.kind);
            const bool is_skipped = source.skipna && is_nan(value);
            if (is_skipped || !step.has_row) value = identity();
            Value result = scan_round(value, step.begins, running, across);
            const i64 position = first + k * down + row;
            if (target.yield == NOTHING || !is_used || position >= stop || step.owner < 0) continue;
            const i64 slot = source.slot(position);
            if (target.yield == RUNNING) result = join(result, value);
            if (target.yield == OTHERS) {
                result = conjugate(join(result, load(target.later, outer, slot, column)));
                result = join(load(target.scale, outer, step.owner, column), result);
                if (is_skipped) result = Value{0};
            }
            char* address = target.out.at(outer, target.members[slot], column);
            store(address, target.out.size, target.out.kind, result);
        }
    }
    // The last tile's carry may include lanes past the last slot, but no later tile uses it.
    if (!carries || !is_used || row > 0) return;
    carries[entry] = running;
    if (flat_column == 0) last_owners[tile] = source.owner(stop - 1);
}
"""

_OPERATIONS = {
    "real sum": _REAL + _SUM,
    "integer sum": _INTEGER + _SUM,
    "real product": _REAL + _PRODUCT,
    "complex product": _COMPLEX + _PRODUCT,
}
_PRELUDE = COMMON + declare(_Yield, ROUNDS=ROUNDS)
PROGRAM = Program({name: _PRELUDE + text + _SOURCE for name, text in _OPERATIONS.items()})


class _Source(NamedTuple):
    data: Array
    rows: Array | None
    owners: Array
    reverse: bool = False
    skipna: bool = False


def _target(
    what: _Yield,
    out: Array | None = None,
    members: Array | None = None,
    later: Array | None = None,
    scale: Array | None = None,
) -> Struct:
    return (what, as_block(out), as_ids(members), as_block(later), as_block(scale))


def _widest(dtype: DType) -> tuple[str, type]:
    kind = kind_of(dtype)
    if kind in (Kind.SIGNED, Kind.UNSIGNED):
        return "integer", cupy.uint64
    return ("complex", cupy.complex128) if kind is Kind.COMPLEX else ("real", cupy.float64)


def _scan(operation: str, source: _Source, target: Struct) -> None:
    data, rows, owners, reverse, skipna = source
    outer, _, inner = data.shape
    family, carry_dtype = _widest(data.dtype)
    # If the columns are too short to occupy every lane, give the warp more columns.
    across = min(max(inner, WARP // owners.size), outer * inner, WARP)
    tiles = ceil_div(owners.size, WARP // across * ROUNDS)
    threads = tiles * ceil_div(outer * inner, across) * WARP
    fields = (as_block(data), as_ids(rows), as_ids(owners), *data.shape, owners.size)

    def launch(target: Struct, *links: Array | None) -> None:
        arguments = ((*fields, reverse, bool(skipna)), target, across, tiles, *links)
        PROGRAM.launch("scan_tiles", threads, *arguments, variant=f"{family} {operation}")

    prefixes = None
    if tiles > 1:
        carries, prefixes = (cupy.empty((outer, tiles, inner), carry_dtype) for _ in range(2))
        last_owners = cupy.empty(tiles, cupy.int64)
        launch(_target(_Yield.NOTHING), None, carries, last_owners)
        _scan(operation, _Source(carries, None, last_owners), _target(_Yield.RUNNING, prefixes))
    launch(target, prefixes, None, None)


def _owners(data: Array, runs: Runs, out: Array) -> Array | None:
    """Return each slot's segment, or None if there is nothing to write."""
    segments = 1 if runs.offsets is None else runs.offsets.size - 1
    slots = count_slots(runs, data)
    return label_slots(runs, slots, segments) if out.size and slots and segments else None


def cumsum(data: Array, runs: Runs, out: Array, reverse: bool = False) -> None:
    """Write each member's running sum within its run to row `members[k]` of `out`."""
    if (owners := _owners(data, runs, out)) is not None:
        source = _Source(data, runs.rows, owners, reverse)
        _scan("sum", source, _target(_Yield.RUNNING, out, runs.members))


def other_factors(data: Array, runs: Runs, scale: Array, out: Array, skipna: bool = False) -> None:
    """Give each member `scale[s]` times the conjugate of the product of the rest of its run."""
    if (owners := _owners(data, runs, out)) is not None:
        source = _Source(data, runs.rows, owners, skipna=skipna)
        later = cupy.empty((data.shape[0], owners.size, data.shape[2]), _widest(data.dtype)[1])
        _scan("product", source._replace(reverse=True), _target(_Yield.EARLIER, later))
        _scan("product", source, _target(_Yield.OTHERS, out, runs.members, later, scale))
