"""The `order` primitive: sort the lists (see `_records`), and read the answers from them.

What depends on all of a list's ties is left to `reduce` and `scan`, which share out a long run:

    keys           3 5 5 5 8 8
    tie begins     1 1 0 0 1 0    their sum is DISTINCT, and their running sum the DENSE rank
    tie lengths    1 3 0 0 2 0    their argmax is the slot of the MODE
"""

from __future__ import annotations

from enum import IntEnum

import cupy
import numpy as np

from fastseg._backend.primitives import (
    Array,
    Finish,
    Fold,
    Method,
    Question,
    Recipe,
    Runs,
    Scan,
    Statistic,
)

from ._common import as_block, type_code
from ._launch import Kernel, as_divisor, bits_of, declare
from ._place import take
from ._records import RECORDS, Sorted, sort_lists
from ._reduce import reduce
from ._runs import count_slots
from ._scan import scan

# They are passed as arguments, since an upload can't be captured in a graph.
QUANTILES_PER_LAUNCH = 32

_ZERO, _NONE = np.array([0], np.int64), np.array([-1], np.int64)


class _Answer(IntEnum):
    """What is written for each record, in the row of its sorted slot unless this says otherwise."""

    POSITION = 0  # its member, or -1 if it is skipped
    RANK = 1  # in its member's row
    BEGINS_TIE = 2  # 1 or 0
    TIE_LENGTH = 3  # in a tie's first record; 0 in the others


_PER_RECORD = r"""
struct Arguments {
    Lists lists;
    SortedRecords records;
    Output out;
    Input dense_ranks;
};

// Counts the records that tie with one, of the `room` that are after it (direction 1) or before it
// (-1). The step doubles and then halves, so the time is logarithmic in the length of the tie.
DEVICE Index count_ties(const SortedRecords& records, Index record, int direction, Index room) {
    const u64 key = records.key(record);
    Index ties = 0;
    const auto reaches = [&](Index step) {
        return step <= room - ties && records.key(record + direction * (ties + step)) == key;
    };
    Index step = 1;
    for (; reaches(step); step *= 2) ties += step;
    for (step /= 2; step > 0; step /= 2) {
        if (reaches(step)) ties += step;
    }
    return ties;
}

DEVICE double rank_of(Index record, const List& list, const Arguments& args) {
    const SortedRecords& records = args.records;
    const Index place = record - list.first_record;
    if (is_missing(records.key(record))) return not_a_number();
    if (METHOD == ORDINAL) return place + 1;
    if (METHOD == DENSE) {
        const char* rank = args.dense_ranks.at(list.outer, list.first_slot + place, list.inner);
        return *reinterpret_cast<const Index*>(rank);
    }
    const Index before = METHOD == HIGHER ? 0 : count_ties(records, record, -1, place);
    const Index room = list.length - 1 - place;
    const Index after = METHOD == LOWER ? 0 : count_ties(records, record, 1, room);
    return place + 1 + (after - before) * (METHOD == MIDPOINT ? 0.5 : 1.0);
}

DEVICE i64 answer_of(Index record, const List& list, const SortedRecords& records) {
    const Index place = record - list.first_record;
    const u64 key = records.key(record);
    const bool is_skipped = SKIPNA && is_missing(key);
    if (ANSWER == POSITION) return is_skipped ? -1 : records.members[record];
    if (is_skipped || (place > 0 && records.key(record - 1) == key)) return 0;
    return ANSWER == BEGINS_TIE ? 1 : 1 + count_ties(records, record, 1, list.length - 1 - place);
}

KERNEL answer_records(Arguments args) {
    const Index record = thread_index();
    if (record >= args.lists.records()) return;
    const List list = args.lists.holding(record);
    const auto out = args.out.column(list.outer, list.inner);
    if (ANSWER == RANK) {
        store_float(out.at(args.records.members[record]), OUT_TYPE, rank_of(record, list, args));
    } else {
        const Index slot = list.first_slot + (record - list.first_record);
        store_bits(out.at(slot), size_of(OUT_TYPE), answer_of(record, list, args.records));
    }
}
"""

_TOP = r"""
struct Arguments {
    Lists lists;
    SortedRecords records;
    Output out;
    Divisor k;
};

KERNEL answer_top(Arguments args) {
    const auto [row, column] = args.lists.columns.divide(thread_index());
    const auto [run, place] = args.k.divide(row);
    if (run >= args.lists.runs.count) return;
    const List list = args.lists.of(run, column);
    const Index record = list.first_record + place;
    const bool is_kept = place < list.length && !(SKIPNA && is_missing(args.records.key(record)));
    const i64 member = is_kept ? args.records.members[record] : -1;
    store_bits(args.out.at(list.outer, row, list.inner), 8, member);
}
"""

_QUANTILES = r"""
struct Arguments {
    Lists lists;
    SortedRecords records;
    Output out;
    u64 empty_bits;
    i64 outer;
    i64 count;
    double q[QUANTILES_PER_LAUNCH];
};

// The missing are last.
DEVICE Index count_present(const SortedRecords& records, const List& list) {
    const Index first = list.first_record;
    if (!list.length || !is_missing(records.key(first + list.length - 1))) return list.length;
    Index low = 0;
    Index high = list.length - 1;
    while (low < high) {
        const Index middle = (low + high) >> 1;
        if (is_missing(records.key(first + middle))) high = middle;
        else low = middle + 1;
    }
    return low;
}

// Returns the bits of the value that lies a share of the way between two keys, as `Question` says.
DEVICE u64 between(u64 lower, u64 upper, double share) {
    if (kind_of(OUT_TYPE) == SIGNED || kind_of(OUT_TYPE) == UNSIGNED) return bits_of(lower);
    if (!has_floats()) {
        const u64 integer = decode_integer(bits_of(lower), DATA_TYPE);
        const double a = kind_of(DATA_TYPE) == SIGNED ? double(i64(integer)) : double(integer);
        return encode_float(a + double(upper - lower) * share, OUT_TYPE);
    }
    if (lower == upper) return bits_of(lower);
    const double a = decode_float<double>(bits_of(lower), DATA_TYPE);
    const double b = decode_float<double>(bits_of(upper), DATA_TYPE);
    double value = share < 0.5 ? a + (b - a) * share : b - (b - a) * (1 - share);
    if (share == 0.5 || !isfinite(b - a)) value = a * (1 - share) + b * share;
    return encode_float(value, OUT_TYPE);
}

DEVICE u64 quantile(const SortedRecords& records, Index first, Index count, double q) {
    double place = q * (count - 1);
    if (METHOD == HIGHER) place = ceil(place);
    if (METHOD == NEAREST) place = rint(place);
    const Index lower = Index(place);
    double share = METHOD == LOWER ? 0 : place - lower;
    if (METHOD == MIDPOINT && share > 0) share = 0.5;
    return between(records.key(first + lower), records.key(first + lower + (share > 0)), share);
}

KERNEL answer_quantiles(Arguments args) {
    if (thread_index() >= args.lists.count()) return;
    const auto [run, column] = args.lists.columns.divide(thread_index());
    const List list = args.lists.of(run, column);
    const Index present = count_present(args.records, list);
    NO_UNROLL for (int number = 0; number < args.count; ++number) {
        double q = 0;
        // An index that is not constant would copy the arguments to local memory.
        UNROLL for (int k = 0; k < QUANTILES_PER_LAUNCH; ++k) q = k == number ? args.q[k] : q;
        u64 bits = args.empty_bits;
        if (!SKIPNA && present < list.length) bits = encode_float(not_a_number(), OUT_TYPE);
        else if (present) bits = quantile(args.records, list.first_record, present, q);
        char* address = args.out.at(number * Index(args.outer) + list.outer, run, list.inner);
        store_bits(address, size_of(OUT_TYPE), bits);
    }
}
"""

_PRELUDE = RECORDS + declare(_Answer, Method, QUANTILES_PER_LAUNCH=QUANTILES_PER_LAUNCH)
ANSWER_RECORDS = Kernel("answer_records", _PRELUDE + _PER_RECORD)
ANSWER_TOP = Kernel("answer_top", _PRELUDE + _TOP)
ANSWER_QUANTILES = Kernel("answer_quantiles", _PRELUDE + _QUANTILES)


def _write(
    answer: _Answer,
    question: Question,
    lists: Sorted,
    out: Array,
    dense_ranks: Array | None = None,
) -> None:
    lists.launch(
        ANSWER_RECORDS,
        lists.records.words.shape[1],
        *(*as_block(out), *as_block(dense_ranks)),
        ANSWER=answer,
        METHOD=question.method,
        SKIPNA=question.skipna,
        OUT_TYPE=type_code(out.dtype),
    )


def _write_quantiles(question: Question, lists: Sorted, out: Array) -> None:
    empty: Array = question.empty
    outer = len(out) // len(question.q)
    for first in range(0, len(question.q), QUANTILES_PER_LAUNCH):
        some = question.q[first : first + QUANTILES_PER_LAUNCH]
        lists.launch(
            ANSWER_QUANTILES,
            out.size // len(question.q),
            *as_block(out[first * outer :]),
            *(int.from_bytes(empty.tobytes(), "little", signed=True), outer, len(some)),
            *(*map(bits_of, some), *[0] * (QUANTILES_PER_LAUNCH - len(some))),
            METHOD=question.method,
            SKIPNA=question.skipna,
            OUT_TYPE=type_code(out.dtype),
        )


def order(question: Question, data: Array, runs: Runs, out: Array) -> None:
    """Answer a question about the order of integers or floats within runs."""
    offsets: Array = runs.offsets
    if not out.size or offsets.size == 1:
        return
    statistic, (outer, _, inner) = question.statistic, data.shape
    lists = sort_lists(question, data, runs, out)
    index_dtype = f"i{lists.index_size}"

    def new_block(dtype: str) -> Array:
        """One row per slot. As among the records, a column's slots are adjacent."""
        return cupy.empty((outer, inner, count_slots(runs, data)), dtype).transpose(0, 2, 1)

    def by_slot(answer: _Answer, dtype: str) -> Array:
        block = new_block(dtype)
        _write(answer, question, lists, block)
        return block

    if statistic is Statistic.QUANTILE:
        _write_quantiles(question, lists, out)
    elif statistic is Statistic.TOP:
        k = out.shape[1] // (offsets.size - 1)
        lists.launch(ANSWER_TOP, out.size, *as_block(out), *as_divisor(k), SKIPNA=question.skipna)
    elif statistic is Statistic.SORT:
        _write(_Answer.POSITION, question, lists, out)
    elif statistic is Statistic.DISTINCT:
        begins = by_slot(_Answer.BEGINS_TIE, "int8")
        reduce(Recipe(Fold.SUM, Finish.TOTAL, _ZERO), begins, Runs(offsets), out)
    elif statistic is Statistic.MODE:
        lengths = by_slot(_Answer.TIE_LENGTH, index_dtype)
        longest = cupy.empty(out.shape, out.dtype)
        reduce(Recipe(Fold.ARGMAX, Finish.TOTAL, _NONE), lengths, Runs(offsets), longest)
        take(by_slot(_Answer.POSITION, "int64"), longest, out, _NONE)
    elif question.method is Method.DENSE:
        begins = by_slot(_Answer.BEGINS_TIE, "int8")
        ranks = new_block(index_dtype)
        scan(Scan.ADD, begins, Runs(offsets), ranks)
        _write(_Answer.RANK, question, lists, out, ranks)
    else:
        _write(_Answer.RANK, question, lists, out)
