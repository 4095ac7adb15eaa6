"""Send segments' values to their members by a rule, or dot them with the members' rows."""

from __future__ import annotations

from fastseg._backend.primitives import Array, Rule, Terms

from ._common import FLOAT_SIZES, as_block, as_ids, common_for, pack_length, steps_of
from ._launch import WARP, Program, Struct, ceil_div, declare, next_power_of_two

_SOURCE = r"""
struct Operands {
    Input center;
    Input shift;
    Input scale;
    Input factor;
    Input data;
    Ids ids;
    Ids rows;
    i64 segments;
    i64 data_rows;
    i64 outer;
    i64 members;
    i64 inner;
    i64 skipna;
};

struct Values {
    Work at[PACK];
};

// Not inlined, because this path is rare and has a case for every float type.
__device__ __noinline__ Work load_any_float(const char* address, int size, int kind) {
    return decode_float<Work>(load_bits(address, size), size, kind);
}

// The elements that a thread handles together: `count` adjacent columns of one member or, if DOWN,
// one column of as many adjacent members.
template <bool DOWN>
struct Strip {
    static constexpr int MEMBERS = DOWN ? PACK : 1;
    i64 outer;
    i64 column;
    int count;
    i64 member[MEMBERS];
    i64 segment[MEMBERS];  // -1 for a dropped member
    i64 row[MEMBERS];      // -1 if out of range

    DEVICE void look_up(i64 first_member, const Operands& operands) {
        UNROLL for (int k = 0; k < MEMBERS; ++k) {
            member[k] = lesser(first_member + k, operands.members - 1);
            segment[k] = operands.ids.base ? operands.ids[member[k]] : 0;
            row[k] = operands.rows[member[k]];
        }
        UNROLL for (int k = 0; k < MEMBERS; ++k) {
            if (!in_range(row[k], operands.data_rows)) row[k] = segment[k] = -1;
            if (!in_range(segment[k], operands.segments)) segment[k] = -1;
        }
    }

    DEVICE bool is_kept(int k) const { return k < count && segment[k % MEMBERS] >= 0; }

    // `in_order` says that `rows` are consecutive, so that a strip down a column can load as a
    // pack.
    DEVICE Values fetch(const Input& block, const i64 (&rows)[MEMBERS], bool in_order,
                        Work missing) const {
        Values values;
        UNROLL for (Work& value : values.at) value = missing;
        if (!block.base) return values;
        if (block.size == SIZE && (in_order || !DOWN)) {
            const i64 step = DOWN ? block.row_step : block.inner_step;
            const char* address = block.at(outer, rows[0], column);
            const Pack pack = load_pack(address, step, rows[0] < 0 ? 0 : count);
            UNROLL for (int k = 0; k < PACK; ++k) {
                values.at[k] = decode_float<Work>(pack.get(k), SIZE, block.kind);
            }
            return values;
        }
        UNROLL for (int k = 0; k < PACK; ++k) {
            if (!is_kept(k)) continue;
            const char* address = block.at(outer, rows[k % MEMBERS], column + (DOWN ? 0 : k));
            if (block.size == sizeof(Work)) values.at[k] = *reinterpret_cast<const Work*>(address);
            else values.at[k] = load_any_float(address, block.size, block.kind);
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

template <bool DOWN>
DEVICE Terms fetch_terms(const Strip<DOWN>& strip, const Operands& operands) {
    const bool has_own_rows = !operands.rows.base && operands.data_rows >= operands.members;
    return {strip.fetch(operands.data, strip.row, has_own_rows, 0),
            strip.fetch(operands.factor, strip.member, true, 1),
            strip.fetch(operands.center, strip.segment, false, 0),
            strip.fetch(operands.shift, strip.segment, false, 0),
            strip.fetch(operands.scale, strip.segment, false, 1)};
}

DEVICE Work apply(int rule, Work x, Work center, Work shift, Work scale, Work factor) {
    if (rule == SCALE) return scale * factor;
    if (rule == MATCH) return is_nan(center) ? center : x == center ? scale : 0;
    if (rule == DEVIATION) return ((x - center) - shift) * scale;
    const Work share = exp(x - center) * scale;
    return rule == SOFTMAX ? share * (factor - shift) : factor - share;
}

template <bool DOWN>
DEVICE void spread_strip(const Operands& operands, const Output& out, int rule, Work dropped) {
    const i64 length = DOWN ? operands.members : operands.inner;
    const i64 lines = DOWN ? operands.inner : operands.members;
    const i64 packs = ceil_div(length, PACK);
    const i64 first = thread_index() % packs * PACK;
    const i64 line = thread_index() / packs % lines;
    const i64 outer = thread_index() / packs / lines;
    if (outer >= operands.outer) return;
    Strip<DOWN> strip = {outer, DOWN ? line : first, int(lesser<i64>(PACK, length - first))};
    strip.look_up(DOWN ? first : line, operands);
    const Terms terms = fetch_terms(strip, operands);
    Pack pack = {};
    UNROLL for (int k = 0; k < PACK; ++k) {
        Work value = apply(rule, terms.x.at[k], terms.center.at[k], terms.shift.at[k],
                           terms.scale.at[k], terms.factor.at[k]);
        if (operands.skipna && is_nan(terms.x.at[k])) value = 0;
        pack.put(k, Raw(encode_float(strip.is_kept(k) ? value : dropped, SIZE, out.kind)));
    }
    const i64 step = DOWN ? out.row_step : out.inner_step;
    store_pack(out.at(outer, strip.member[0], strip.column), step, strip.count, pack);
}

KERNEL spread_across(Operands operands, Output out, i64 rule, double dropped) {
    spread_strip<false>(operands, out, rule, dropped);
}

KERNEL spread_down(Operands operands, Output out, i64 rule, double dropped) {
    spread_strip<true>(operands, out, rule, dropped);
}

// A team of lanes takes one member's row, pack by pack. `team` is a power of two.
KERNEL dot_rows(Operands operands, Output out, i64 team) {
    const int rank = lane_index() % team;
    const i64 member = thread_index() / team % operands.members;
    const i64 outer = thread_index() / team / operands.members;
    Strip<false> strip = {outer};
    strip.look_up(member, operands);
    const i64 inner = outer < operands.outer && strip.segment[0] >= 0 ? operands.inner : 0;
    double total = 0;
    for (strip.column = rank * PACK; strip.column < inner; strip.column += team * PACK) {
        strip.count = int(lesser<i64>(PACK, inner - strip.column));
        const Terms terms = fetch_terms(strip, operands);
        Work part = 0;
        UNROLL for (int k = 0; k < PACK; ++k) {
            const Work x = terms.x.at[k];
            if (k >= strip.count || (operands.skipna && is_nan(x))) continue;
            part = fma(x - terms.center.at[k] * terms.factor.at[k], terms.scale.at[k], part);
        }
        total += part;
    }
    for (int distance = 1; distance < team; distance *= 2) {
        total += from_lane(total, lane_index() ^ distance);
    }
    if (rank == 0 && outer < operands.outer) store_float(out, outer, member, 0, total);
}
"""

PROGRAM = Program({size: common_for(size) + declare(Rule) + _SOURCE for size in FLOAT_SIZES})

_NO_LIMIT = 2**63 - 1


def _as_operands(
    terms: Terms,
    data: Array | None,
    ids: Array | None,
    rows: Array | None,
    shape: tuple[int, ...],
    skipna: bool,
) -> Struct:
    by_segment = (terms.center, terms.shift, terms.scale)
    segments = min((term.shape[1] for term in by_segment if term is not None), default=_NO_LIMIT)
    data_rows = _NO_LIMIT if data is None else data.shape[1]
    blocks = map(as_block, (*terms, data))
    return (*blocks, as_ids(ids), as_ids(rows), segments, data_rows, *shape, bool(skipna))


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
    outer, members, inner = out.shape
    size = out.dtype.itemsize
    _, row_step, inner_step = steps_of(out)
    if inner == 1 or 0 < abs(row_step) < abs(inner_step):
        name, threads = "spread_down", outer * inner * ceil_div(members, pack_length(size))
    else:
        name, threads = "spread_across", outer * members * ceil_div(inner, pack_length(size))
    operands = _as_operands(terms, data, ids, rows, out.shape, skipna)
    PROGRAM.launch(name, threads, operands, as_block(out), int(rule), float(dropped), variant=size)


def dot(
    terms: Terms, data: Array, ids: Array, rows: Array | None, out: Array, skipna: bool = False
) -> None:
    """Sum `(x - center * factor) * scale` along `inner`, into `out` of (outer, members, 1)."""
    outer, members, _ = out.shape
    inner = data.shape[2]
    size = 8 if out.dtype.itemsize == 8 else data.dtype.itemsize
    team = min(next_power_of_two(ceil_div(inner, pack_length(size))), WARP)
    operands = _as_operands(terms, data, ids, rows, (outer, members, inner), skipna)
    PROGRAM.launch("dot_rows", out.size * team, operands, as_block(out), team, variant=size)
