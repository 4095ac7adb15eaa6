"""Running totals within runs: `scan` and `other_factors`.

A scan of more than one tile has three steps, so that even one long run is spread over the GPU:

1. Find each tile's carry, which is the total of its last piece.
2. Scan the carries, by the same method. This gives each tile's prefix: the total of its last run,
   from the start of that run.
3. Scan each tile, starting from the previous tile's prefix.
"""

from __future__ import annotations

import functools
from enum import IntEnum
from typing import NamedTuple

import cupy

from fastseg._backend.primitives import Array, DType, Runs, Scan

from ._common import (
    COMMON,
    Kind,
    address_of,
    as_block,
    id_size,
    kind_of,
    layout_of,
    longest_step,
    type_code,
)
from ._launch import WARP, Kernel, as_divisor, ceil_div, declare, index_size, next_power_of_two
from ._runs import count_slots, label_slots

# In one round, each lane of the warp handles a strip of this many slots of one column.
STRIP = 8
ROUNDS_PER_TILE = 8


class _Yield(IntEnum):
    """What a scan writes for each slot."""

    NOTHING = 0
    RUNNING = 1  # the total up to and including it
    EARLIER = 2  # the total before it
    OTHERS = 3  # the total before it, joined with `later`, conjugated and scaled


_REAL = r"""
using Value = double;
DEVICE Value load(const char* address, int type) { return load_float<double>(address, type); }
DEVICE void store(char* address, int type, Value value) { store_float(address, type, value); }
DEVICE Value conjugate(Value value) { return value; }

DEVICE Value identity() {
    if (STEP == ADD || STEP == MULTIPLY) return STEP == MULTIPLY;
    if (STEP == LATEST) return not_a_number();
    return STEP == LEAST ? infinity() : -infinity();
}

DEVICE Value join(Value a, Value b) {
    if (STEP == ADD) return a + b;
    if (STEP == MULTIPLY) return a * b;
    if (is_nan(b)) return STEP == LATEST ? a : b;
    if (STEP == LATEST) return b;
    return STEP == LEAST ? lesser(a, b) : greater(a, b);
}
"""

_INTEGER = r"""
using Value = u64;
DEVICE Value load(const char* address, int type) {
    return decode_integer(load_bits(address, size_of(type)), type);
}
DEVICE void store(char* address, int type, Value value) {
    store_bits(address, size_of(type), value);
}
DEVICE Value conjugate(Value value) { return value; }

// With this bit flipped, values compare as unsigned numbers.
DEVICE Value sign_bit() { return kind_of(DATA_TYPE) == SIGNED ? TOP_BIT : 0; }

DEVICE Value identity() {
    if (STEP == LEAST) return ~sign_bit();
    return STEP == GREATEST ? sign_bit() : STEP == MULTIPLY;
}

DEVICE Value join(Value a, Value b) {
    if (STEP == ADD) return a + b;
    if (STEP == MULTIPLY) return a * b;
    if (STEP == LATEST) return b;
    const bool is_less = (b ^ sign_bit()) < (a ^ sign_bit());
    return is_less == (STEP == LEAST) ? b : a;
}
"""

_COMPLEX = r"""
using Value = Complex;
DEVICE Value load(const char* address, int type) {
    const int part = part_type(type);
    return {load_float<double>(address, part), load_float<double>(address + size_of(part), part)};
}
DEVICE void store(char* address, int type, Value value) {
    const int part = part_type(type);
    store_float(address, part, value.real);
    store_float(address + size_of(part), part, value.imaginary);
}
DEVICE Value conjugate(Value value) { return {value.real, -value.imaginary}; }

// The only step is MULTIPLY.
DEVICE Value identity() { return Value{1}; }
DEVICE Value join(Value a, Value b) { return a * b; }
"""

_SOURCE = r"""
// Positions count slots in the order of the scan. `begins` says of each slot whether it is the
// first of a run in that order, and is null for one run of all the slots.
struct Source {
    Input data;
    const char* rows;
    const u8* begins;
    const i64* end;  // of the last run, or null if every slot is in a run
    i64 data_rows;
    i64 slots;

    DEVICE Index slot(Index position) const {
        return REVERSE ? Index(slots) - 1 - position : position;
    }
};

struct Target {
    Output out;
    const char* members;
    Input later;
    Input scale;
    const char* owners;
};

// Given `prefixes`, a tile starts from the previous tile's. Given `carries`, it stores the total of
// its last piece, and whether any run begins in it.
struct Arguments {
    Source source;
    Target target;
    const Value* prefixes;
    Value* carries;
    u8* carries_begin;
    Divisor tiles;
    Divisor inner;
    i64 columns;
};

// A segmented scan over the lanes' strips. `total` is that of a strip's last piece. Returns the
// total of the run that enters the strip, and updates `running`, which enters the round.
DEVICE Value join_strips(Value total, bool begins, Value& running) {
    const int lane = lane_index();
    const u32 beginners = __ballot_sync(ALL_LANES, begins) << (WARP - 1 - lane);
    const int run_lane = beginners ? (lane - __clz(beginners)) / ACROSS * ACROSS : 0;
    const Value entering = running;
    if (lane < ACROSS && !begins) total = join(running, total);
    UNROLL for (int distance = ACROSS; distance < WARP; distance *= 2) {
        const Value earlier = from_lane(total, lane - distance);
        if (lane - distance >= run_lane) total = join(earlier, total);
    }
    running = ACROSS == WARP ? total : from_lane(total, WARP - ACROSS + lane % ACROSS);
    if (ACROSS == WARP) return entering;
    const Value before = from_lane(total, lane - ACROSS);
    return lane < ACROSS ? entering : before;
}

// Memory is read and written with adjacent lanes on adjacent slots, but a lane scans consecutive
// ones. Values change hands through shared memory, where a gap after each strip spreads the banks.
struct Exchange {
    Value cells[(STRIP + 1) * WARP];

    DEVICE Value& at(int slot) {
        return cells[(slot + slot / STRIP) * ACROSS + lane_index() % ACROSS];
    }

    DEVICE void swap(Value (&values)[STRIP], bool to_strips) {
        if (ACROSS == WARP) return;
        const int row = lane_index() / ACROSS;
        UNROLL for (int k = 0; k < STRIP; ++k) {
            at(to_strips ? k * (WARP / ACROSS) + row : row * STRIP + k) = values[k];
        }
        __syncwarp();
        UNROLL for (int k = 0; k < STRIP; ++k) {
            values[k] = at(to_strips ? row * STRIP + k : k * (WARP / ACROSS) + row);
        }
        __syncwarp();
    }
};

DEVICE void write(const Target& target, Index outer, Index slot, Index column, Value result,
                  bool is_skipped) {
    if (YIELD == OTHERS) {
        const Value later = *reinterpret_cast<const Value*>(target.later.at(outer, slot, column));
        const Index owner = load_index(target.owners, slot, OWNER_SIZE);
        const Value scale = load(target.scale.at(outer, owner, column), OUT_TYPE);
        result = is_skipped ? Value{} : join(scale, conjugate(join(result, later)));
    }
    const Index member = load_index(target.members, slot, MEMBER_SIZE);
    store(target.out.at(outer, member, column), OUT_TYPE, result);
}

// A warp scans one tile of ACROSS columns.
//
// Example: a cumulative sum in tiles of 3 slots.
//
//     segments   a a b | b  b  b |  b c  c
//     values     1 2 3 | 4  5  6 |  7 8  9
//     carries        3 |      15 |      17    step 1
//     prefixes       3 |      18 |      17    step 2: a scan within the segments b, b, c
//     output     1 3 3 | 7 12 18 | 25 8 17    step 3
KERNEL scan_tiles(Arguments args) {
    __shared__ Exchange exchanges[WARPS];
    const Source& source = args.source;
    const int down = WARP / ACROSS;
    const int row = lane_index() / ACROSS;
    const auto [group, tile] = args.tiles.divide(thread_index() / WARP);
    if (group * ACROSS >= args.columns) return;  // the whole warp
    const Index own_column = group * ACROSS + lane_index() % ACROSS;
    const bool is_used = own_column < args.columns;
    const auto [outer, column] = args.inner.divide(lesser(own_column, Index(args.columns) - 1));
    const Index start = tile * ROUNDS_PER_TILE * STRIP * down;
    const Index stop = lesser(start + ROUNDS_PER_TILE * STRIP * down, Index(source.slots));
    const Index end = Index(source.end ? *source.end : source.slots);
    const i64 entry = (outer * args.tiles.value + tile) * args.inner.value + column;

    Value running = identity();
    if (args.prefixes && tile > 0) running = args.prefixes[entry - args.inner.value];
    const auto data = source.data.column(outer, column);
    bool has_beginning = false;
    NO_UNROLL for (Index first = start; first < stop; first += STRIP * down) {
        Index rows[STRIP];
        bool begins[STRIP];
        UNROLL for (int k = 0; k < STRIP; ++k) {
            const Index slot = source.slot(lesser(first + k * down + row, stop - 1));
            const Index position = first + row * STRIP + k;
            rows[k] = load_index(source.rows, slot, ROW_SIZE);
            begins[k] = source.begins && position < stop && source.begins[source.slot(position)];
        }
        Value values[STRIP];
        bool is_skipped[STRIP];
        UNROLL for (int k = 0; k < STRIP; ++k) {
            const bool has_row = !ROW_SIZE || in_range(rows[k], source.data_rows);
            values[k] = identity();
            if (has_row) values[k] = load(data.at(rows[k]), DATA_TYPE);
            is_skipped[k] = SKIPNA && is_nan(values[k]);
            if (is_skipped[k]) values[k] = identity();
        }

        Exchange& exchange = exchanges[threadIdx.x / WARP];
        exchange.swap(values, true);
        Value total = identity();
        bool any_begins = false;
        UNROLL for (int k = 0; k < STRIP; ++k) {
            total = begins[k] ? values[k] : join(total, values[k]);
            any_begins |= begins[k];
        }
        has_beginning |= any_begins;
        total = join_strips(total, any_begins, running);
        if (YIELD == NOTHING) continue;
        UNROLL for (int k = 0; k < STRIP; ++k) {
            const Value before = begins[k] ? identity() : total;
            total = join(before, values[k]);
            values[k] = YIELD == RUNNING ? total : before;
        }
        exchange.swap(values, false);

        UNROLL for (int k = 0; k < STRIP; ++k) {
            const Index position = first + k * down + row;
            const Index slot = source.slot(position);
            if (!is_used || position >= stop || slot >= end) continue;
            if (YIELD == RUNNING && is_skipped[k]) {
                values[k] = load(data.at(load_index(source.rows, slot, ROW_SIZE)), DATA_TYPE);
            }
            write(args.target, outer, slot, column, values[k], is_skipped[k]);
        }
    }
    if (YIELD != NOTHING) return;
    // The last tile's carry may include repeats of the last slot, but no later tile uses it.
    has_beginning = __any_sync(ALL_LANES, has_beginning);
    if (is_used && row == 0) args.carries[entry] = running;
    if (own_column == 0 && row == 0) args.carries_begin[tile] = has_beginning;
}
"""

_MARK = r"""
struct Arguments {
    const i64* offsets;
    i64 count;
    u8* marks;
};

KERNEL mark_offsets(Arguments args) {
    if (thread_index() < args.count) args.marks[args.offsets[thread_index()]] = true;
}
"""

_FAMILIES = {"real": _REAL, "integer": _INTEGER, "complex": _COMPLEX}
_PRELUDE = COMMON + declare(Scan, _Yield, STRIP=STRIP, ROUNDS_PER_TILE=ROUNDS_PER_TILE)
SCAN_TILES = Kernel("scan_tiles", lambda name: _PRELUDE + _FAMILIES[name] + _SOURCE, 128, 3)
MARK_OFFSETS = Kernel("mark_offsets", COMMON + _MARK)


class _Source(NamedTuple):
    data: Array
    slots: int
    marks: Array | None
    """True at each run's offset, which is the slot after the last of the run before."""
    runs: Runs = Runs()
    reverse: bool = False
    skipna: bool = False


class _Target(NamedTuple):
    what: _Yield
    out: Array | None = None
    members: Array | None = None
    later: Array | None = None
    scale: Array | None = None
    owners: Array | None = None


@functools.cache
def _widest(dtype: DType) -> tuple[str, type]:
    kind = kind_of(dtype)
    if kind in (Kind.SIGNED, Kind.UNSIGNED):
        return "integer", cupy.int64 if kind is Kind.SIGNED else cupy.uint64
    return ("complex", cupy.complex128) if kind is Kind.COMPLEX else ("real", cupy.float64)


def _scan(kind: Scan, source: _Source, target: _Target) -> None:
    data, slots, marks, (offsets, _, rows), reverse, skipna = source
    outer, data_rows, inner = data.shape
    family, carry_dtype = _widest(data.dtype)
    # If the columns are too short to occupy every lane, give the warp more columns.
    across = max(inner, WARP // next_power_of_two(ceil_div(slots, STRIP)))
    across = min(next_power_of_two(min(across, outer * inner)), WARP)
    tiles = ceil_div(slots, WARP // across * STRIP * ROUNDS_PER_TILE)
    threads = tiles * ceil_div(outer * inner, across) * WARP
    blocks = (data, target.out, target.later, target.scale)
    step = longest_step(*(layout_of(block) for block in blocks if block is not None))
    size = index_size(threads, slots, data_rows, step, 0 if offsets is None else offsets.size)
    begins = 0 if marks is None else marks.data.ptr + reverse
    end = 0 if offsets is None else offsets.data.ptr + offsets.nbytes - offsets.itemsize

    def launch(target: _Target, *links: Array | None) -> None:
        what, out, members, later, scale, owners = target
        SCAN_TILES.specialise(
            size,
            family,
            STEP=kind,
            ACROSS=across,
            REVERSE=reverse,
            SKIPNA=bool(skipna),
            YIELD=what,
            DATA_TYPE=type_code(data.dtype),
            OUT_TYPE=type_code(None if out is None else out.dtype),
            ROW_SIZE=id_size(rows),
            MEMBER_SIZE=id_size(members),
            OWNER_SIZE=id_size(owners),
        )(
            threads,
            *(*as_block(data), address_of(rows), begins, end, data_rows, slots),
            *(*as_block(out), address_of(members), *as_block(later), *as_block(scale)),
            *map(address_of, (owners, *links)),
            *(*as_divisor(tiles), *as_divisor(inner), outer * inner),
        )

    prefixes = None
    if tiles > 1:
        carries, prefixes = (cupy.empty((outer, tiles, inner), carry_dtype) for _ in range(2))
        carries_begin = cupy.empty(tiles, cupy.uint8)
        launch(_Target(_Yield.NOTHING), None, carries, carries_begin)
        _scan(kind, _Source(carries, tiles, carries_begin), _Target(_Yield.RUNNING, prefixes))
    launch(target, prefixes, None, None)


def _source(data: Array, runs: Runs, out: Array) -> _Source | None:
    """Mark where the runs begin, or return None if there is nothing to write."""
    offsets, slots = runs.offsets, count_slots(runs, data)
    if not (out.size and slots) or (offsets is not None and offsets.size == 1):
        return None
    if offsets is None:
        return _Source(data, slots, None, runs)
    marks = cupy.zeros(slots + 1, cupy.uint8)
    launch = MARK_OFFSETS.specialise(index_size(offsets.size))
    launch(offsets.size, offsets.data.ptr, offsets.size, marks.data.ptr)
    return _Source(data, slots, marks, runs)


def scan(
    kind: Scan, data: Array, runs: Runs, out: Array, reverse: bool = False, skipna: bool = False
) -> None:
    """Write each member's running total within its run to row `members[k]` of `out`."""
    if (source := _source(data, runs, out)) is not None:
        source = source._replace(reverse=reverse, skipna=skipna and kind is not Scan.LATEST)
        _scan(kind, source, _Target(_Yield.RUNNING, out, runs.members))


def other_factors(data: Array, runs: Runs, scale: Array, out: Array, skipna: bool = False) -> None:
    """Give each member `scale[s]` times the conjugate of the product of the rest of its run."""
    if (source := _source(data, runs, out)) is not None:
        source = source._replace(skipna=skipna)
        later = cupy.empty((data.shape[0], source.slots, data.shape[2]), _widest(data.dtype)[1])
        owners = label_slots(runs.offsets, source.slots)
        _scan(Scan.MULTIPLY, source._replace(reverse=True), _Target(_Yield.EARLIER, later))
        target = _Target(_Yield.OTHERS, out, runs.members, later, scale, owners)
        _scan(Scan.MULTIPLY, source, target)
