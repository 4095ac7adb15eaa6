"""Fold runs of rows. A team of lanes takes each short run, and a warp each piece of the rest."""

from __future__ import annotations

import functools
from typing import NamedTuple

from fastseg._backend.primitives import Array, Fault, Recipe, Runs

from ._carries import CARRIES, PROBE_GAPS, Tiling, plan_tiles
from ._common import pack_length
from ._faults import NO_FAULT, Flag
from ._folds import FOLDS, fold_name, fold_source
from ._job import JobKind, describe_job
from ._launch import (
    PLANS_KEPT,
    WARP,
    Fields,
    Kernel,
    Launcher,
    as_divisor,
    ceil_div,
    declare,
    index_size,
    next_power_of_two,
)
from ._runs import RUNS, RunsKind, check_rows, count_slots, describe_runs, runs_switches

THREADS = 64
# In one *round*, each lane loads a batch of packs and then folds them.
MOST_BATCH_ACROSS = 8
MOST_BATCH_ALONG = 4
# A team is sized to take this many rounds over a run of the mean length.
ROUNDS_PER_MEAN_RUN = 4
MOST_TEAM_ROUNDS = 8
MOST_WARP_ROUNDS = 16
FEWEST_TILE_ROUNDS = 8
# About twice as many warps as a large GPU keeps in flight. It is not read from the device, so that
# every GPU gets the same tiles, and therefore the same bits.
BUSY_WARPS = 2**13

_SOURCE = r"""
// A team is ACROSS lanes wide and some lanes deep, and each lane keeps WIDTH columns. A *line* is
// the columns of one team: a group of ACROSS * WIDTH, in one outer slice. With ALONG, a line is one
// column, and a pack holds consecutive rows.
struct Teams {
    Divisor groups;  // per outer slice
    Divisor near;    // how many lines lie closer in memory than the next run does
    Divisor runs;
    Divisor tiles;
    i64 lines;
    i64 count;
    i64 down_bits;
    i64 longest_run;

    // Splits a task's number into its line and its run or tile, so that adjacent tasks read
    // adjacent memory.
    DEVICE Division locate(Index task, const Divisor& units) const {
        if (ONE_LINE) return {0, task};
        const auto [rest, low] = near.divide(task);
        const auto [high, unit] = units.divide(rest);
        return {high * Index(near.value) + low, unit};
    }
};

struct Arguments {
    Job job;
    Runs runs;
    Tiles tiles;
    Teams teams;
    Fault fault;
};

// A lane's columns. If they can't be loaded as a pack, adjacent lanes take adjacent columns.
struct Columns {
    Index outer;
    Index first;

    DEVICE Index at(int k) const { return first + k * (PACKED ? 1 : ACROSS); }
};

DEVICE Columns columns_of(Index line, const Teams& teams) {
    const auto [outer, group] = ONE_LINE ? Division{} : teams.groups.divide(line);
    return {outer, group * ACROSS * WIDTH + lane_index() % ACROSS * (PACKED ? WIDTH : 1)};
}

// Where a lane's columns lie. Those past the last one repeat it, and are never written.
struct RowReader {
    Column<const char> data[PACK];

    DEVICE RowReader(const Job& job, Columns columns) {
        UNROLL for (int k = 0; k < PACK; ++k) {
            data[k] = job.data.column(columns.outer, lesser(columns.at(k), Index(job.inner) - 1));
        }
    }

    DEVICE Pack load(Index row) const {
        if (PACKED) return *reinterpret_cast<const Pack*>(data[0].at(row));
        Pack pack = {};
        UNROLL for (int k = 0; k < PACK; ++k) {
            if (k < WIDTH) pack.put(k, load_raw(data[k].at(row)));
        }
        return pack;
    }
};

// Folds the slots `slot`, `slot + down`, ... below `stop`.
DEVICE void fold_across(State (&states)[PACK], Columns columns, Index slot, Index stop, int down,
                        int batch, const Arguments& args) {
    const Job& job = args.job;
    const RowReader reader(job, columns);
    const auto weights = job.weights.column(columns.outer, 0);
    bool has_bad_row = false;
    NO_UNROLL for (; slot < stop; slot += batch * down) {
        Member members[MOST_BATCH_ACROSS] = {};
        Index rows[MOST_BATCH_ACROSS] = {};
        UNROLL for (int i = 0; i < MOST_BATCH_ACROSS; ++i) {
            if (i >= batch) break;
            const bool has_lookups = ROW_SIZE || MEMBER_SIZE || WEIGHTED;
            const Index own = has_lookups ? lesser(slot + i * down, stop - 1) : slot + i * down;
            rows[i] = args.runs.row(own);
            members[i].position = args.runs.member(own);
        }
        Pack packs[MOST_BATCH_ACROSS] = {};
        UNROLL for (int i = 0; i < MOST_BATCH_ACROSS; ++i) {
            if (i >= batch) break;
            const bool has_row = !ROW_SIZE || in_range(rows[i], job.data_rows);
            has_bad_row |= !has_row;
            if (has_row && slot + i * down < stop) packs[i] = reader.load(rows[i]);
            members[i].weight = load_weight(weights, members[i].position);
        }
        UNROLL for (int k = 0; k < PACK; ++k) {
            if (k >= WIDTH) break;
            UNROLL for (int i = 0; i < MOST_BATCH_ACROSS; ++i) {
                set_value(members[i], packs[i].get(k), i < batch && slot + i * down < stop);
            }
            Fold::add(states[k], members);
        }
    }
    if (has_bad_row) args.fault.raise();
}

// Folds packs `rank`, `rank + down`, ... of those that overlap the slots `start` to `stop`. Packs
// begin at multiples of PACK, so the first and the last may hold slots of other runs too.
DEVICE void fold_along(State& state, Columns columns, Index start, Index stop, int rank, int down,
                       int batch, const Job& job) {
    const auto weights = job.weights.column(columns.outer, 0);
    const auto column = job.data.column(columns.outer, columns.first);
    const int stride = down * PACK;
    Index slot = (start & -PACK) + rank * PACK;
    NO_UNROLL for (; slot < stop; slot += batch * stride) {
        Pack packs[MOST_BATCH_ALONG] = {};
        UNROLL for (int i = 0; i < MOST_BATCH_ALONG; ++i) {
            const Index first = slot + i * stride;
            if (i >= batch || first >= stop) continue;
            const int count = RAGGED ? lesser<Index>(Index(job.data_rows) - first, PACK) : PACK;
            const char* address = PACKED ? column.top + i64(first) * SIZE : column.at(first);
            packs[i] = load_pack(address, column.step, count, PACKED);
        }
        Member members[MOST_BATCH_ALONG * PACK] = {};
        UNROLL for (int i = 0; i < MOST_BATCH_ALONG; ++i) {
            const Index first = slot + i * stride;
            UNROLL for (int k = 0; k < PACK; ++k) {
                Member& member = members[i * PACK + k];
                const bool has_begun = i > 0 || !HAS_OFFSETS || k >= start - first;
                const bool present = i < batch && has_begun && k < stop - first;
                member.position = first + k;
                if (present) member.weight = load_weight(weights, first + k);
                set_value(member, packs[i].get(k), present);
            }
        }
        Fold::add(state, members);
    }
}

template <class Element = Raw>
DEVICE void write_row(const State (&states)[PACK], Columns columns, Index segment, Index length,
                      const Job& job) {
    Pack pack = {};
    UNROLL for (int k = 0; k < PACK; ++k) {
        const Index column = columns.at(k);
        if (k >= WIDTH || (!PACKED && column >= job.inner)) break;
        Outcome outcome = {true};
        if (length > 0) outcome = Fold::finish(states[k], length, job);
        if (PACKED_OUT) {
            if constexpr (sizeof(Element) < 16) pack.put(k, Element(job.bits_of(outcome, column)));
            job.write_side(columns.outer, segment, column, outcome);
        } else {
            job.write(columns.outer, segment, column, outcome);
        }
    }
    char* address = job.out.at(columns.outer, segment, columns.first);
    if (PACKED_OUT) *reinterpret_cast<Pack*>(address) = pack;
}

// Every lane of the warp must call this, with the same `down`.
DEVICE void fold_piece(const Piece& piece, bool is_wanted, int down, int batch,
                       const Arguments& args) {
    const Job& job = args.job;
    const Columns columns = columns_of(piece.line, args.teams);
    const int rank = lane_index() / ACROSS & (down - 1);
    is_wanted = is_wanted && columns.first < job.inner;
    const Index start = is_wanted ? piece.start : 0;
    const Index stop = is_wanted ? piece.stop : 0;

    State states[PACK];
    UNROLL for (State& state : states) state = Fold::start();
    if (ALONG) fold_along(states[0], columns, start, stop, rank, down, batch, job);
    else fold_across(states, columns, start + rank, stop, down, batch, args);
    NO_UNROLL for (int distance = ACROSS; distance < ACROSS * down; distance *= 2) {
        UNROLL for (int k = 0; k < PACK; ++k) {
            if (k >= WIDTH) break;
            states[k] = Fold::merge(states[k], from_lane(states[k], lane_index() + distance));
        }
    }

    if (!is_wanted || rank > 0) return;
    if (piece.carry < 0) return write_row(states, columns, piece.run, stop - start, job);
    State* carry = args.tiles.carry(piece.carry) + columns.outer * job.inner;
    UNROLL for (int k = 0; k < PACK; ++k) {
        if (k < WIDTH && columns.at(k) < job.inner) carry[columns.at(k)] = states[k];
    }
}

// The first warps take one tile and line each, and fold the pieces of long runs there. The other
// warps are split into teams, which take one run and line each.
//
// Example: a warp of 8 lanes in 4 teams, which fold up to 4 slots. `longest_whole` is 16.
//
//     run's length    3       0           9       100
//     folded by       team    team        warp    the warps of its tiles
//     writes          total   the empty   total   carries, for `join_pieces`
//                             value
KERNEL fold_runs(Arguments args) {
    const Teams& teams = args.teams;
    const Index tile_threads = HAS_LONG_RUNS ? Index(args.tiles.count * teams.lines) * WARP : 0;
    Piece piece = {};
    bool offers = false;
    if (thread_index() < tile_threads) {
        const auto [line, tile] = teams.locate(thread_index() / WARP, teams.tiles);
        piece = args.tiles.probe(tile, line, args.runs);
        offers = piece.start < piece.stop;
    } else if (HAS_OFFSETS || !HAS_LONG_RUNS) {
        const int down = 1 << teams.down_bits;
        const Index team = (thread_index() - tile_threads) / ACROSS >> teams.down_bits;
        const bool exists = team < teams.count;
        const auto [line, run] = teams.locate(exists ? team : 0, teams.runs);
        piece = {line, run, args.runs.start(run), args.runs.start(run + 1), -1};
        const Index length = piece.stop - piece.start;
        const bool is_short = length <= teams.longest_run;
        fold_piece(piece, exists && is_short, down, TEAM_BATCH, args);
        const bool leads = (lane_index() & (ACROSS * down - 1)) == 0;
        offers = exists && leads && !is_short && length <= args.tiles.longest_whole;
    }
    if (!HAS_LONG_RUNS) return;
    fold_offered_pieces(piece, offers, [&](const Piece& offered) {
        fold_piece(offered, true, WARP / ACROSS, WARP_BATCH, args);
    });
}
"""


def _source(name: str, size: int) -> str:
    batches = declare(MOST_BATCH_ACROSS=MOST_BATCH_ACROSS, MOST_BATCH_ALONG=MOST_BATCH_ALONG)
    return fold_source(name, size) + batches + RUNS + CARRIES + _SOURCE


# By the most registers that a thread may have. A light fold waits for memory, and gains more from
# extra warps than it loses by spilling a few values.
FOLD_RUNS = {
    registers: Kernel("fold_runs", _source, THREADS, 2**16 // (THREADS * registers))
    for registers in (64, 80, 168)
}


class _Lanes(NamedTuple):
    """How a team's lanes cover a block: see `Teams` in the source."""

    is_along: bool
    across: int
    width: int
    groups: int
    near: int
    is_packed: bool
    is_out_packed: bool
    batch: int
    slots_per_pack: int


class _Plan(NamedTuple):
    launch: Launcher
    threads: int
    teams: Fields
    tiling: Tiling


def _plan_lanes(job: JobKind, is_indexed: bool) -> _Lanes:
    """Alignment decides only how a lane loads its elements, and not the order of a column's."""
    data, out = job.data, job.out
    outer, _, inner = data.shape
    outer_step, row_step, inner_step = map(abs, data.steps())
    pack = pack_length(data.dtype.itemsize)
    if not is_indexed and (inner == 1 or 0 < row_step < inner_step):
        return _Lanes(True, 1, 1, inner, 1, data.is_packed(1, pack), False, MOST_BATCH_ALONG, pack)
    across = min(next_power_of_two(ceil_div(inner, pack)), WARP)
    width = min(ceil_div(inner, across), pack)
    groups = ceil_div(inner, across * width)
    near = groups * outer if outer_step < row_step else groups
    is_packed = inner % pack == 0 and data.is_packed(2, pack)
    is_out_packed = is_packed and out.dtype.itemsize == data.dtype.itemsize < 16
    is_out_packed = is_out_packed and out.is_packed(2, pack)
    # Registers hold fewer rows beside large states, or many.
    is_costly = FOLDS[fold_name(job.fold, data.dtype)].is_costly or width > 4
    batch = MOST_BATCH_ACROSS // 2 if is_costly else MOST_BATCH_ACROSS
    width = pack if is_packed else width
    return _Lanes(False, across, width, groups, near, is_packed, is_out_packed, batch, 1)


@functools.lru_cache(PLANS_KEPT)
def _plan(job: JobKind, runs: RunsKind, slots: int) -> _Plan:
    """Choose the teams and the tiles, from shapes and strides alone."""
    has_offsets, member_size, row_size = runs
    outer, segments, inner = job.out.shape
    data_rows = job.data.shape[1]
    lanes = _plan_lanes(job, is_indexed=bool(member_size or row_size))
    lines = outer * lanes.groups
    lane_round = lanes.batch * lanes.slots_per_pack
    most_down = WARP // lanes.across
    warp_round = lane_round * most_down

    mean_length = ceil_div(slots, segments)
    down = next_power_of_two(ceil_div(mean_length, lane_round * ROUNDS_PER_MEAN_RUN))
    down = min(down, most_down)
    mean_packs = ceil_div(mean_length, down * lanes.slots_per_pack)
    team_batch = min(next_power_of_two(mean_packs * (2 if has_offsets else 1)), lanes.batch)

    longest_whole = MOST_WARP_ROUNDS * warp_round
    longest_for_team = MOST_TEAM_ROUNDS * team_batch * lanes.slots_per_pack * down
    if down == most_down and team_batch == lanes.batch:
        longest_for_team = longest_whole
    tile_rounds = max(ceil_div(slots * lines, BUSY_WARPS * warp_round), FEWEST_TILE_ROUNDS)
    tile_slots = min(tile_rounds * warp_round, PROBE_GAPS * longest_whole)
    tiles = ceil_div(slots, tile_slots) if slots > longest_whole else 0
    teams = segments * lines if has_offsets or not tiles else 0
    threads = tiles * lines * WARP + teams * lanes.across * down

    size = index_size(threads, slots, data_rows, outer * inner, job.longest_step())
    variant = (size, fold_name(job.fold, job.data.dtype), job.data.dtype.itemsize)
    switches = job.switches(knows_lengths=True) | runs_switches(runs)
    is_light = FOLDS[variant[1]].is_light and not switches["TALLIES"] and size == 4
    registers = 168 if not is_light else 64 if lanes.is_packed else 80
    launch = FOLD_RUNS[registers].specialise(
        *variant,
        **switches,
        ALONG=lanes.is_along,
        ACROSS=lanes.across,
        WIDTH=lanes.width,
        PACKED=lanes.is_packed,
        PACKED_OUT=lanes.is_out_packed,
        RAGGED=data_rows % lanes.slots_per_pack > 0,
        ONE_LINE=lines == 1,
        TEAM_BATCH=team_batch,
        WARP_BATCH=lanes.batch,
        HAS_LONG_RUNS=slots > longest_for_team,
    )
    divisors = (lanes.groups, lanes.near, segments, max(tiles, 1))
    fields = [field for value in divisors for field in as_divisor(value)]
    fields += [lines, teams, down.bit_length() - 1, longest_for_team]
    tiling = plan_tiles(variant, switches, job.out.shape, slots, tile_slots, longest_whole)
    return _Plan(launch, threads, tuple(fields), tiling)


def reduce(
    recipe: Recipe,
    data: Array,
    runs: Runs,
    out: Array,
    weights: Array | None = None,
    side: Array | None = None,
    reports_faults: bool = True,
) -> Fault:
    """Fold each run of `data` into a row of the block `out`. A row out of range is a fault."""
    outer, segments, inner = out.shape
    if not (outer and segments and inner):
        return check_rows(runs, data, segments)
    if inner == 1 < outer and (weights is None or weights.shape[0] == 1):
        outer_step, row_step, _ = data.strides
        if 0 < abs(outer_step) < abs(row_step):  # read along `outer`, the denser axis
            data, out, side = data.T, out.T, None if side is None else side.T
    job, job_fields = describe_job(recipe, data, out, weights, side)
    # Members come from the sort, so they are in range, and nobody need wait for this kernel.
    can_fault = reports_faults and runs.rows is not None and runs.rows is not runs.members
    if runs.members is not None and not job.reads_positions():
        runs = Runs(runs.offsets, None, runs.rows)
    slots = count_slots(runs, data)
    kind, runs_fields = describe_runs(runs, segments, slots)
    launch, threads, teams, tiling = _plan(job, kind, slots)
    if not can_fault:
        tiling.run(launch, threads, job_fields + runs_fields, teams + NO_FAULT)
        return False
    fault = Flag()
    tiling.run(launch, threads, job_fields + runs_fields, teams + fault.fields)
    return fault.record()
