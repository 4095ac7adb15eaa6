"""Sort each column of each run, for `order`.

A *list* is one column of one run. Each of its elements becomes a *record*: a key whose bits are in
the order that is asked for, the number of the list, and perhaps the member. Records lie list by
list, with a run's lists together, so the offsets say where each list is before and after the sort.

    offsets    0 2 3, with two columns
    data       7 4 | 5 6 | 9 8        row by row
    lists      0 0 | 1 1 | 2 | 3
    keys       7 5 | 4 6 | 9 | 8
    sorted     5 7 | 4 6 | 9 | 8

The kernel that makes the records also sorts the short lists. If it meets a long one, one radix sort
of all the records follows, by list and key. The host can't know that without a wait, so it queues
the sort anyway, and a word in device memory tells those kernels whether to run.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import cupy

from fastseg._backend.primitives import Array, Question, Runs, Statistic

from ._common import COMMON, Layout, address_of, as_block, layout_of, longest_step, type_code
from ._launch import (
    PLANS_KEPT,
    Fields,
    Kernel,
    Launcher,
    as_divisor,
    ceil_div,
    declare,
    index_size,
)
from ._runs import RUNS, RunsKind, count_slots, describe_runs, runs_switches
from ._word_sort import Records, WordSort, plan_word_sort

THREADS = 512
WORD_BITS = 32
# Counting the lesser keys in a list this long takes about as many instructions as the radix sort.
LONGEST_SHORT_LIST = 128

_KEYS = r"""
DEVICE u64 sign_bit() { return 1ULL << (8 * size_of(DATA_TYPE) - 1); }
DEVICE u64 greatest_key() { return sign_bit() | (sign_bit() - 1); }
DEVICE int key_words() { return size_of(DATA_TYPE) == 8 ? 2 : 1; }
DEVICE bool has_floats() { return kind_of(DATA_TYPE) == FLOAT || kind_of(DATA_TYPE) == BFLOAT; }

// No other float has this key.
DEVICE u64 missing_key() { return IS_MISSING_FIRST ? 0 : greatest_key(); }
DEVICE bool is_missing(u64 key) { return has_floats() && key == missing_key(); }

// A float's key is the middle key plus or minus its magnitude's bits, so -0.0 has that of 0.0.
// There is no float arithmetic here, which would take subnormals for zero.
DEVICE u64 key_of(u64 bits) {
    u64 key = kind_of(DATA_TYPE) == SIGNED ? bits ^ sign_bit() : bits;
    if (has_floats()) {
        const u64 magnitude = bits & (sign_bit() - 1);
        if (magnitude > encode_float(infinity(), DATA_TYPE)) return missing_key();
        key = bits & sign_bit() ? sign_bit() - magnitude : sign_bit() + magnitude;
    }
    return IS_DESCENDING ? greatest_key() - key : key;
}

// Undoes `key_of`, for a rising order.
DEVICE u64 bits_of(u64 key) {
    if (!has_floats()) return kind_of(DATA_TYPE) == SIGNED ? key ^ sign_bit() : key;
    return key < sign_bit() ? (sign_bit() - key) | sign_bit() : key - sign_bit();
}
"""

_LISTS = r"""
struct List {
    Index number;
    Index outer;
    Index inner;
    Index first_slot;
    Index first_record;
    Index length;
};

struct Lists {
    Runs runs;
    Divisor columns;
    Divisor inner;

    DEVICE Index count() const { return Index(runs.count * columns.value); }
    DEVICE Index records() const { return runs.start(runs.count) * Index(columns.value); }

    DEVICE List of(Index run, Index column) const {
        const Index width = Index(columns.value);
        const Index start = runs.start(run);
        const Index length = runs.start(run + 1) - start;
        const auto [slice, within] = inner.divide(column);
        const Index first_record = start * width + column * length;
        return {run * width + column, slice, within, start, first_record, length};
    }

    DEVICE List holding(Index record) const {
        const Index run = runs.holding(columns.divide(record).quotient);
        const List first = of(run, 0);
        return columns.value == 1 ? first : of(run, (record - first.first_record) / first.length);
    }
};

// Each of a record's 32-bit words is in a plane of its own: first the key's, then the list's.
template <class Word, class Position>
struct RecordsOf {
    Word* words;
    Position* members;  // or null
    i64 count;

    DEVICE u64 key(Index record) const {
        const u64 high = key_words() == 2 ? words[count + record] : 0;
        return high << 32 | words[record];
    }
};
using SortedRecords = RecordsOf<const u32, const Index>;
"""

_MAKE = r"""
using Records = RecordsOf<u32, Index>;

struct Arguments {
    Lists lists;
    Input data;
    Records records;
    Records sorted;  // where the radix sort would leave them, which may be the same place
    u32* has_long_list;
};

DEVICE void put(const Records& records, Index record, u64 key, u64 list, Index member) {
    u32* words = records.words + record;
    UNROLL for (int k = 0; k < key_words(); ++k) words[k * records.count] = u32(key >> 32 * k);
    words += key_words() * records.count;
    UNROLL for (int k = 0; k < LIST_WORDS; ++k) words[k * records.count] = u32(list >> 32 * k);
    if (records.members) records.members[record] = member;
}

// Returns how many of a list's keys come before the one at `place`, in a stable order.
template <class Key>
DEVICE int count_earlier(const Key* keys, int length, int place) {
    const Key own = keys[place];
    int earlier = 0;
    for (int k = 0; k < length; ++k) earlier += k < place ? keys[k] <= own : keys[k] < own;
    return earlier;
}

// A thread block makes the records of one tile, except that a short list belongs wholly to the tile
// that it begins in. So it has threads for more records than a tile holds.
KERNEL make_records(Arguments args) {
    __shared__ u64 wide_keys[THREADS];
    __shared__ u32 narrow_keys[THREADS];
    const Lists& lists = args.lists;
    const Index tile_start = Index(blockIdx.x) * TILE;
    const Index record = tile_start + threadIdx.x;
    const bool is_in_list = record < lists.records();
    const List list = is_in_list ? lists.holding(record) : List{};
    const bool is_short = is_in_list && list.length <= LONGEST_SHORT_LIST;
    const bool is_own = in_range((is_short ? list.first_record : record) - tile_start, TILE);
    const Index place = record - list.first_record;
    u64 key = 0;
    Index member = 0;
    if (is_in_list && is_own) {
        const Index slot = list.first_slot + place;
        const char* value = args.data.at(list.outer, lists.runs.row(slot), list.inner);
        key = key_of(load_bits(value, size_of(DATA_TYPE)));
        if (args.records.members) member = lists.runs.member(slot);
    }
    if (key_words() == 2) wide_keys[threadIdx.x] = key;
    else narrow_keys[threadIdx.x] = u32(key);
    __syncthreads();

    if (!is_own || record >= args.records.count) return;
    if (!is_in_list) {  // its slot is in no run, and a stable sort leaves it last
        put(args.records, record, greatest_key(), lists.count() - 1, -1);
    } else if (!is_short) {
        put(args.records, record, key, list.number, member);
        if (place == 0) *args.has_long_list = true;
    } else {
        const int first = int(list.first_record - tile_start);
        const int rank = key_words() == 2 ? count_earlier(wide_keys + first, list.length, place)
                                          : count_earlier(narrow_keys + first, list.length, place);
        put(args.records, list.first_record + rank, key, list.number, member);
        if (args.sorted.words == args.records.words) return;
        put(args.sorted, list.first_record + rank, key, list.number, member);
    }
}
"""

TILE = THREADS - LONGEST_SHORT_LIST
RECORDS = COMMON + RUNS + _KEYS + _LISTS
MAKE_RECORDS = Kernel(
    "make_records",
    RECORDS + declare(TILE=TILE, LONGEST_SHORT_LIST=LONGEST_SHORT_LIST) + _MAKE,
    THREADS,
)


class _Plan(NamedTuple):
    index_size: int
    shape: tuple[int, int]
    switches: dict[str, int]
    divisors: Fields
    make: Launcher
    sort: WordSort | None
    """None if there are too few slots for a long list."""


class Sorted(NamedTuple):
    """Sorted records, for the kernels that are built on `RECORDS`."""

    records: Records
    index_size: int
    switches: dict[str, int]
    lists: Fields

    def launch(self, kernel: Kernel, threads: int, *fields: int, **switches: int) -> None:
        """Launch a kernel whose first arguments are the `Lists` and the `SortedRecords`."""
        launch = kernel.specialise(self.index_size, **self.switches, **switches)
        launch(threads, *self.lists, *_as_fields(self.records), *fields)


def _as_fields(records: Records) -> Fields:
    return records.words.data.ptr, address_of(records.members), records.words.shape[1]


def _split(bits: int) -> list[int]:
    """Return how many of a number's bits are in each of its words."""
    return [min(bits - start, WORD_BITS) for start in range(0, bits, WORD_BITS)]


@functools.lru_cache(PLANS_KEPT)
def _plan(
    data: Layout,
    out: Layout,
    kind: RunsKind,
    segments: int,
    slots: int,
    has_members: bool,
    is_descending: bool,
    is_missing_first: bool,
) -> _Plan:
    outer, data_rows, inner = data.shape
    columns = outer * inner
    count, lists = slots * columns, segments * columns
    list_bits = _split((lists - 1).bit_length())
    word_bits = _split(8 * data.dtype.itemsize) + list_bits
    # No step in the records, or in a block of one int64 for each, is longer than 8 * count.
    size = index_size(lists, data_rows, math.prod(out.shape), 8 * count, longest_step(data, out))
    switches = runs_switches(kind) | {
        "DATA_TYPE": type_code(data.dtype),
        "IS_DESCENDING": is_descending,
        "IS_MISSING_FIRST": is_missing_first,
    }
    return _Plan(
        size,
        (len(word_bits), count),
        switches,
        (*as_divisor(columns), *as_divisor(inner)),
        MAKE_RECORDS.specialise(size, **switches, LIST_WORDS=len(list_bits)),
        plan_word_sort(count, word_bits, size, has_members) if slots > LONGEST_SHORT_LIST else None,
    )


def sort_lists(question: Question, data: Array, runs: Runs, out: Array) -> Sorted:
    """Sort the columns of one or more runs. The result's `Index` can also address `out`."""
    offsets: Array = runs.offsets
    segments, slots = offsets.size - 1, count_slots(runs, data)
    kind, runs_fields = describe_runs(runs, segments, slots)
    has_members = question.statistic not in (Statistic.QUANTILE, Statistic.DISTINCT)
    is_missing_first = question.statistic is Statistic.TOP and not question.skipna
    choices = has_members, question.descending, is_missing_first
    plan = _plan(layout_of(data), layout_of(out), kind, segments, slots, *choices)
    lists, count = (*runs_fields, *plan.divisors), plan.shape[1]

    def new_records() -> Records:
        members = cupy.empty(count, f"i{plan.index_size}") if has_members else None
        return Records(cupy.empty(plan.shape, cupy.uint32), members)

    records = spare = result = new_records()
    has_long_list = None
    if plan.sort is not None:
        spare, has_long_list = new_records(), cupy.zeros(1, cupy.uint32)
        result = spare if len(plan.sort.passes) % 2 else records
    plan.make(
        ceil_div(count, TILE) * THREADS,
        *(*lists, *as_block(data), *_as_fields(records), *_as_fields(result)),
        address_of(has_long_list),
    )
    if plan.sort is not None:
        plan.sort.run(records, spare, has_long_list)
    return Sorted(result, plan.index_size, plan.switches, lists)
