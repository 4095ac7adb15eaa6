"""Send segments' values to their members by a rule, or dot them with the members' rows."""

from __future__ import annotations

import functools
from enum import IntEnum
from typing import NamedTuple

from fastseg._backend.primitives import Array, Rule, Terms

from ._common import (
    NO_BLOCK,
    Layout,
    address_of,
    common_for,
    id_size,
    layout_of,
    longest_step,
    pack_length,
    type_code,
)
from ._launch import (
    PLANS_KEPT,
    WARP,
    Fields,
    Kernel,
    Launcher,
    as_divisor,
    bits_of,
    ceil_div,
    declare,
    index_size,
    next_power_of_two,
)

MOST_STRIPS = 4
# How many packs a thread should load before it uses any. More would take too many registers.
PACKS_IN_FLIGHT = 16
# A smaller call needs all the threads that it can get.
FEWEST_STRIPS_FOR_TWO_BATCHES = 2**21


class _Access(IntEnum):
    """How the elements of a strip lie in a block."""

    STRIDED = 0
    PACKED = 1
    REPEATED = 2


_STRIPS = r"""
// Each block has two switches, such as CENTER_TYPE and CENTER_ACCESS.
struct Operands {
    Input center;
    Input shift;
    Input scale;
    Input factor;
    Input data;
    Output out;
    const char* ids;
    const char* rows;
    i64 segments;
    i64 data_rows;
    i64 outer;
    i64 members;
    i64 inner;
};

struct Values {
    Work at[PACK];
};

template <class Word>
DEVICE void load_packed(Values& values, const char* address, int type) {
    struct alignas(PACK * sizeof(Word) < 16 ? PACK * sizeof(Word) : 16) Words {
        Word at[PACK];
    };
    const Words words = *reinterpret_cast<const Words*>(address);
    UNROLL for (int k = 0; k < PACK; ++k) values.at[k] = decode_float<Work>(words.at[k], type);
}

// The elements that a thread handles together: `count` adjacent columns of one member or, if DOWN,
// one column of as many adjacent members. Arrays have one entry per member.
struct Strip {
    Index outer;
    Index column;
    int count;
    Index member[PACK];
    Index segment[PACK];
    Index row[PACK];
    bool kept[PACK];

    // Members past the last one repeat it. Dropped ones read row 0, so that no load is conditional.
    DEVICE void look_up(Index first, const Operands& operands) {
        const bool has_table = CENTER_TYPE || SHIFT_TYPE || SCALE_TYPE;
        UNROLL for (int k = 0; k < PACK; ++k) {
            if (k > 0 && !DOWN) break;
            member[k] = lesser(first + k, Index(operands.members) - 1);
            const Index id = ID_SIZE ? load_index(operands.ids, member[k], ID_SIZE) : 0;
            const Index index = load_index(operands.rows, member[k], ROW_SIZE);
            const bool has_segment = has_table ? in_range(id, operands.segments) : id >= 0;
            const bool is_in_data = DATA_TYPE ? in_range(index, operands.data_rows) : index >= 0;
            const bool has_row = HAS_OWN_ROWS || is_in_data;
            segment[k] = has_segment ? id : 0;
            row[k] = has_row ? index : 0;
            kept[k] = has_segment && has_row;
        }
    }

    DEVICE bool is_kept(int k) const { return kept[DOWN ? k : 0]; }

    DEVICE Values fetch(const Input& block, const Index (&rows)[PACK], int type, int access,
                        Work missing) const {
        Values values;
        UNROLL for (Work& value : values.at) value = missing;
        if (!type) return values;
        const auto own = block.column(outer, column);
        if (access == PACKED && count == PACK) {
            if (size_of(type) == 2) load_packed<u16>(values, own.at(rows[0]), type);
            else if (size_of(type) == 4) load_packed<u32>(values, own.at(rows[0]), type);
            else load_packed<u64>(values, own.at(rows[0]), type);
            return values;
        }
        UNROLL for (int k = 0; k < PACK; ++k) {
            const int across = DOWN || access == REPEATED ? 0 : lesser(k, count - 1);
            const char* address = own.at(rows[DOWN ? k : 0]);
            if (across > 0) address = advance(address, across, Index(block.inner_step));
            values.at[k] = load_float<Work>(address, type);
        }
        return values;
    }
};

struct Terms {
    Values x;
    Values factor;
    Values center;
    Values shift;
    Values scale;
};

DEVICE Terms fetch_terms(const Strip& strip, const Operands& operands) {
    return {strip.fetch(operands.data, strip.row, DATA_TYPE, DATA_ACCESS, 0),
            strip.fetch(operands.factor, strip.member, FACTOR_TYPE, FACTOR_ACCESS, 1),
            strip.fetch(operands.center, strip.segment, CENTER_TYPE, CENTER_ACCESS, 0),
            strip.fetch(operands.shift, strip.segment, SHIFT_TYPE, SHIFT_ACCESS, 0),
            strip.fetch(operands.scale, strip.segment, SCALE_TYPE, SCALE_ACCESS, 1)};
}
"""

_SPREAD = r"""
struct Arguments {
    Operands operands;
    Divisor across;  // strips side by side: packs of columns or, if DOWN, columns
    Divisor down;    // threads along the members
    double dropped;
};

// Under `-ftz=true` the compiler can't drop `a - 0` or `a * 1`, so missing terms are left out here.
DEVICE Work minus(Work a, Work b, bool is_given) { return is_given ? a - b : a; }
DEVICE Work times(Work a, Work b, bool is_given) { return is_given ? a * b : a; }

DEVICE Work apply(const Terms& terms, int k) {
    const Work x = terms.x.at[k];
    const Work center = terms.center.at[k];
    const Work shift = terms.shift.at[k];
    const Work scale = terms.scale.at[k];
    const Work factor = terms.factor.at[k];
    if (SKIPNA && is_nan(x)) return 0;
    if (RULE == SCALE) return times(scale, factor, FACTOR_TYPE);
    if (RULE == MATCH) return is_nan(center) ? center : x == center ? scale : 0;
    const Work deviation = minus(x, center, CENTER_TYPE);
    if (RULE == DEVIATION) return times(minus(deviation, shift, SHIFT_TYPE), scale, SCALE_TYPE);
    const Work share = exponential(deviation) * scale;
    if (RULE == RESIDUAL) return factor - share;
    return times(share, minus(factor, shift, SHIFT_TYPE), FACTOR_TYPE || SHIFT_TYPE);
}

// Handles STRIPS strips of the same columns, from member `first` on, which lie WARP strips apart.
DEVICE void spread_batch(Index outer, Index first, Index column, const Arguments& args) {
    const Operands& operands = args.operands;
    const Index members = Index(operands.members);
    const Work dropped = Work(args.dropped);
    const int members_per_strip = DOWN ? PACK : 1;
    Strip strips[MOST_STRIPS];
    Terms terms[MOST_STRIPS];
    UNROLL for (int i = 0; i < MOST_STRIPS; ++i) {
        if (i >= STRIPS) break;
        strips[i] = {outer, column, PACK};
        strips[i].look_up(first + i * WARP * members_per_strip, operands);
        const Index left = DOWN ? members - strips[i].member[0] : Index(operands.inner) - column;
        if (DOWN || RAGGED) strips[i].count = int(lesser<Index>(left, PACK));
    }
    UNROLL for (int i = 0; i < MOST_STRIPS; ++i) {
        if (i < STRIPS) terms[i] = fetch_terms(strips[i], operands);
    }
    UNROLL for (int i = 0; i < MOST_STRIPS; ++i) {
        if (i >= STRIPS || first + i * WARP * members_per_strip >= members) break;
        const Strip& strip = strips[i];
        Pack pack = {};
        UNROLL for (int k = 0; k < PACK; ++k) {
            const Work value = apply(terms[i], k);
            pack.put(k, Raw(encode_float(strip.is_kept(k) ? value : dropped, OUT_TYPE)));
        }
        const Output& out = operands.out;
        store_pack(out.at(outer, strip.member[0], column), DOWN ? out.row_step : out.inner_step,
                   strip.count, OUT_ACCESS == PACKED, pack);
    }
}

// A thread takes BATCHES batches, which share the work of finding its columns.
KERNEL spread(Arguments args) {
    const auto [rest, low] = (DOWN ? args.down : args.across).divide(thread_index());
    const auto [outer, high] = (DOWN ? args.across : args.down).divide(rest);
    if (outer >= Index(args.operands.outer)) return;
    const Index place = DOWN ? low : high;
    const Index first = (place & -WARP) * STRIPS * BATCHES + (place & (WARP - 1));
    UNROLL for (int batch = 0; batch < BATCHES; ++batch) {
        const Index strip = first + batch * STRIPS * WARP;
        spread_batch(outer, DOWN ? strip * PACK : strip, DOWN ? high : low * PACK, args);
    }
}
"""

_DOT = r"""
struct Arguments {
    Operands operands;
    Divisor members;
    double dropped;
};

// A team of TEAM lanes takes one member's row, pack by pack.
KERNEL dot_rows(Arguments args) {
    const Operands& operands = args.operands;
    const int rank = lane_index() % TEAM;
    const auto [outer, member] = args.members.divide(thread_index() / TEAM);
    Strip strip = {outer, 0, PACK};
    strip.look_up(member, operands);
    const Index inner = outer < operands.outer && strip.kept[0] ? Index(operands.inner) : 0;
    double total = 0;
    for (strip.column = rank * PACK; strip.column < inner; strip.column += TEAM * PACK) {
        if (RAGGED) strip.count = int(lesser<Index>(PACK, inner - strip.column));
        const Terms terms = fetch_terms(strip, operands);
        Work part = 0;
        UNROLL for (int k = 0; k < PACK; ++k) {
            const Work x = terms.x.at[k];
            if (k >= strip.count || (SKIPNA && is_nan(x))) continue;
            part = fma(x - terms.center.at[k] * terms.factor.at[k], terms.scale.at[k], part);
        }
        total += part;
    }
    UNROLL for (int distance = 1; distance < TEAM; distance *= 2) {
        total += from_lane(total, lane_index() ^ distance);
    }
    if (rank > 0 || outer >= operands.outer) return;
    store_float(operands.out.at(outer, member, 0), OUT_TYPE, strip.kept[0] ? total : args.dropped);
}
"""

_CONSTANTS = declare(Rule, _Access, MOST_STRIPS=MOST_STRIPS)
SPREAD = Kernel("spread", lambda size: common_for(size) + _CONSTANTS + _STRIPS + _SPREAD, 128, 3)
DOT_ROWS = Kernel("dot_rows", lambda size: common_for(size) + _CONSTANTS + _STRIPS + _DOT)

_BLOCK_NAMES = ("CENTER", "SHIFT", "SCALE", "FACTOR", "DATA", "OUT")


class _Operands(NamedTuple):
    """All of a call's arguments that its plan depends on. The blocks are as in `_BLOCK_NAMES`."""

    blocks: tuple[Layout | None, ...]
    id_size: int
    row_size: int
    skipna: bool

    def limits(self) -> tuple[int, int]:
        """Return how many segments, and how many rows of data, exist; or 1 if no block says."""
        *by_segment, _, data, _ = self.blocks
        segments = min((each.shape[1] for each in by_segment if each), default=1)
        return segments, data.shape[1] if data else 1

    def switches(self, pack: int, members: int, is_down: bool) -> dict[str, int]:
        """Return the switches of `Operands` and `Strip`."""
        *_, data, _ = self.blocks
        has_own_rows = not self.row_size and (data is None or data.shape[1] >= members)
        in_order = {"FACTOR", "OUT", *(["DATA"] if has_own_rows else [])}
        switches = {
            "ID_SIZE": self.id_size,
            "ROW_SIZE": self.row_size,
            "HAS_OWN_ROWS": has_own_rows,
        }
        for name, block in zip(_BLOCK_NAMES, self.blocks, strict=True):
            access = _Access.STRIDED
            if block and (name in in_order or not is_down):
                if block.is_packed(1 if is_down else 2, pack):
                    access = _Access.PACKED
                elif not is_down and block.steps()[2] == 0:
                    access = _Access.REPEATED
            switches[f"{name}_TYPE"] = type_code(block.dtype if block else None)
            switches[f"{name}_ACCESS"] = access
        return switches | {"SKIPNA": self.skipna, "DOWN": is_down}


class _Plan(NamedTuple):
    launch: Launcher
    threads: int
    steps: list[Fields]
    fields: Fields
    drops_all: bool

    def run(self, blocks: tuple[Array, ...], ids: Array, rows: Array, dropped: float) -> None:
        if self.drops_all:  # there is no row 0 to read
            blocks[-1].fill(dropped)
            return
        fields: list[int] = []
        for block, steps in zip(blocks, self.steps, strict=True):
            fields += NO_BLOCK if block is None else (block.data.ptr, *steps)
        self.launch(
            self.threads, *fields, address_of(ids), address_of(rows), *self.fields, bits_of(dropped)
        )


def _plan(
    kernel: Kernel,
    operands: _Operands,
    size: int,
    shape: tuple[int, ...],
    threads: int,
    divisors: tuple[int, ...],
    is_down: bool = False,
    **switches: int,
) -> _Plan:
    pack = pack_length(size)
    switches |= operands.switches(pack, shape[1], is_down)
    limits = operands.limits()
    index = index_size(threads, *shape, *limits, longest_step(*operands.blocks))
    launch = kernel.specialise(index, size, **switches, RAGGED=shape[2] % pack > 0)
    steps = [block.steps() if block else () for block in operands.blocks]
    fields = (*limits, *shape, *(field for value in divisors for field in as_divisor(value)))
    return _Plan(launch, threads, steps, fields, 0 in limits)


@functools.lru_cache(PLANS_KEPT)
def _plan_spread(rule: Rule, operands: _Operands) -> _Plan:
    *inputs, out = operands.blocks
    assert out is not None
    outer, members, inner = out.shape
    size = out.dtype.itemsize
    pack = pack_length(size)
    _, row_step, inner_step = out.steps()
    is_down = inner == 1 or 0 < abs(row_step) < abs(inner_step)
    # Halves are unpacked as they arrive, and strips down a column hold an id per element.
    packs = sum(map(bool, inputs)) * max(pack // 4, 1) * (2 if is_down else 1)
    strips = min(max(PACKS_IN_FLIGHT // max(packs, 1), 1), MOST_STRIPS)
    across = inner if is_down else ceil_div(inner, pack)
    down = ceil_div(members, pack) if is_down else members
    if down <= WARP:
        strips = batches = 1
    else:
        batches = (
            2
            if outer * across * down >= FEWEST_STRIPS_FOR_TWO_BATCHES and down > WARP * strips
            else 1
        )
        down = ceil_div(down, WARP * strips * batches) * WARP
    threads, divisors = outer * across * down, (across, down)
    switches = {"RULE": rule, "STRIPS": strips, "BATCHES": batches}
    return _plan(SPREAD, operands, size, out.shape, threads, divisors, is_down, **switches)


@functools.lru_cache(PLANS_KEPT)
def _plan_dot(operands: _Operands) -> _Plan:
    *_, data, out = operands.blocks
    assert data is not None and out is not None
    (outer, members, _), inner = out.shape, data.shape[2]
    size = 8 if out.dtype.itemsize == 8 else data.dtype.itemsize
    team = min(next_power_of_two(ceil_div(inner, pack_length(size))), WARP)
    shape, threads = (outer, members, inner), outer * members * team
    return _plan(DOT_ROWS, operands, size, shape, threads, (members,), False, TEAM=team)


def _describe(
    blocks: tuple[Array | None, ...], ids: Array | None, rows: Array | None, skipna: bool
) -> _Operands:
    layouts = tuple([None if block is None else layout_of(block) for block in blocks])
    return _Operands(layouts, id_size(ids), id_size(rows), bool(skipna))


def spread(
    rule: Rule,
    terms: Terms,
    data: Array | None,
    ids: Array | None,
    rows: Array | None,
    out: Array,
    skipna: bool = False,
    dropped: float = 0.0,
) -> None:
    """Write `rule`'s value for member j to row j of the float block `out`."""
    if out.size:
        blocks = (*terms, data, out)
        _plan_spread(rule, _describe(blocks, ids, rows, skipna)).run(blocks, ids, rows, dropped)


def dot(
    terms: Terms, data: Array, ids: Array, rows: Array | None, out: Array, skipna: bool = False
) -> None:
    """Sum `(x - center * factor) * scale` along `inner`, into `out` of (outer, members, 1)."""
    if out.size:
        blocks = (*terms, data, out)
        _plan_dot(_describe(blocks, ids, rows, skipna)).run(blocks, ids, rows, 0.0)
