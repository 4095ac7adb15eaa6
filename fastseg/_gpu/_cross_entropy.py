"""Softmax cross-entropy and its derivative, for dense and sparse labels, in two reads of a row.

A team of threads takes a row: up to a warp for a short row, and otherwise a thread block. If there
are too few long rows to fill the GPU, each is split into pieces, with one thread block per piece.
The two reads are then two launches.

With COLUMNS, the logits are a block (outer, classes, inner), and each of its columns counts as a
row. If there are many, one thread takes each, so that a warp's loads are adjacent.
"""

from __future__ import annotations

import functools
import struct
from enum import IntEnum
from typing import NamedTuple

import cupy

from fastseg._backend.primitives import Array, Derivative, DType, Fault

from ._common import WIDEST_WORD, address_of, common_for, pack_length, type_code
from ._faults import NO_FAULT, Flag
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

THREADS = 256
CACHED_BYTES_PER_THREAD = 128
MOST_WARP_CLASSES = 2048
# Shorter rows are not split, as the second launch costs more than it saves.
FEWEST_SPLIT_CLASSES = 16384
FEWEST_WHOLE_ROWS = 512
BUSY_THREAD_BLOCKS = 1024
FEWEST_COLUMNS_FOR_THREADS = 16384
SUMMARY_BYTES = 32
# The most that a thread loads before it uses any.
BATCH_CLASSES = 16
BATCH_BYTES = 64
NO_DERIVATIVE = -1


class _Phase(IntEnum):
    """Which of the two reads a launch does."""

    BOTH = 0
    SUMMARISE = 1
    WRITE = 2


_SOURCE = r"""
constexpr double LOWEST = SIZE == 8 ? -0x1.fffffffffffffp1023 : -0x1.fffffep127;
constexpr int WORK_TYPE = FLOAT * SIZES_PER_KIND + sizeof(Work);

// Dense labels are a matrix at `base`. With ID_SIZE they are sparse, and `base` has one id per row:
// that class has the label `on`, and every other class has `off`.
struct Labels {
    const char* base;
    i64 row_step;
    i64 class_step;
    i64 inner_step;
    i64 has_ignored;
    i64 ignored;
    u64 on;  // both are of WORK_TYPE, or the compiler would convert one for each class
    u64 off;
    Fault fault;
};

// Totals over some classes of a row, relative to their highest logit, `peak`. Over a whole row, the
// loss is gap + mass * log(total).
struct Summary {
    double peak;
    double total;  // the sum of exp(logit - peak)
    double mass;   // the sum of the labels
    double gap;    // the sum of label * (peak - logit)

    // The peak starts finite, so that a logit of -inf lies infinitely far below it.
    static DEVICE Summary start() { return {LOWEST}; }

    DEVICE void raise(Work higher) {
        if (higher <= peak) return;
        total *= decay(Work(peak - higher));
        if (mass != 0) gap += mass * (higher - peak);
        peak = higher;
    }

    // A row's total is at least 1.
    DEVICE Work log_total() const { return log1p(Work(total - 1)); }
};
static_assert(sizeof(Summary) == SUMMARY_BYTES, "scratch memory is sized by SUMMARY_BYTES");

struct Arguments {
    const char* logits;
    i64 row_step;
    Labels labels;
    char* loss;
    char* gradient;
    const char* cotangent;
    char* logsumexp;
    const char* logsumexp_cotangent;
    Summary* carries;
    i64 rows;
    i64 classes;
    i64 piece_classes;
    Divisor pieces;
    Divisor inner;
};

// Dense labels that are laid out as the logits are. Others are loaded one at a time.
DEVICE bool has_packs_of_labels() { return !ID_SIZE && !COLUMNS && LABEL_TYPE == DATA_TYPE; }

// The mass and the gap of such labels need no sums.
DEVICE bool is_one_hot() { return ID_SIZE && !SMOOTHS; }

// A soft label may cancel its softmax, and leave only the exponentials' errors.
DEVICE Work share_at(Work depth) { return is_one_hot() ? exponential(-depth) : exp(-depth); }

// How far a round's pack number `i` lies from its first.
DEVICE int offset_of(int i) { return i * TEAM * PACK; }

// The packs that a thread loads at once, not yet decoded. Past the last class, logits are -inf and
// labels are 0.
struct Round {
    Index first;
    Index left;  // classes from `first` on
    Pack logits[MOST_BATCH];
    Pack labels[MOST_BATCH];

    DEVICE bool has(int i) const { return offset_of(i) < left; }

    DEVICE Work logit(int i, int k) const {
        return decode_float<Work>(logits[i].get(k), DATA_TYPE);
    }
};

// The classes that one thread walks: a round at a time, from `start` until `stop`.
struct Strip {
    const char* logits;
    const char* labels;
    i64 step;  // between classes
    i64 label_step;
    Index id;
    Work on;
    Work off;
    Index start;
    Index stop;

    DEVICE Round load(Index first) const {
        Pack absent = {};
        UNROLL for (int k = 0; k < PACK; ++k) absent.put(k, encode_float(-infinity(), DATA_TYPE));
        Round round = {first, stop - first};
        UNROLL for (int i = 0; i < MOST_BATCH; ++i) {
            round.logits[i] = absent;
            if (i >= BATCH || !round.has(i)) continue;
            const i64 byte = first * step + offset_of(i) * step;
            round.logits[i] = load_pack(logits + byte, step, PACK, PACKED);
            if (!has_packs_of_labels()) continue;
            round.labels[i] = load_pack(labels + byte, step, PACK, PACKED);
        }
        return round;
    }

    DEVICE Work label(const Round& round, int i, int k) const {
        if (has_packs_of_labels()) return decode_float<Work>(round.labels[i].get(k), DATA_TYPE);
        if (!round.has(i)) return 0;
        if (ID_SIZE) return id - round.first == offset_of(i) + k ? on : off;
        return load_float<Work>(labels + (round.first + offset_of(i) + k) * label_step, LABEL_TYPE);
    }
};

// A round is summed in the working type. Ties with the peak are counted apart, as their 1 would
// round small terms away.
DEVICE Summary summarise(const Strip& strip) {
    Summary summary = Summary::start();
    NO_UNROLL for (Index first = strip.start; first < strip.stop; first += offset_of(BATCH)) {
        const Round round = strip.load(first);
        Work peak = summary.peak;
        UNROLL for (int i = 0; i < MOST_BATCH; ++i) {
            if (i >= BATCH) break;
            UNROLL for (int k = 0; k < PACK; ++k) peak = fmax(peak, round.logit(i, k));
        }
        summary.raise(peak);
        int ties = 0;
        Work below = 0;
        Work mass = 0;
        Work gap = 0;
        UNROLL for (int i = 0; i < MOST_BATCH; ++i) {
            if (i >= BATCH) break;
            UNROLL for (int k = 0; k < PACK; ++k) {
                const Work depth = peak - round.logit(i, k);
                const Work share = share_at(depth);
                if (depth == 0) ++ties;
                else below += share;
                if (is_one_hot()) continue;
                const Work label = strip.label(round, i, k);
                mass += label;
                if (label != 0) gap = fma(label, depth, gap);
            }
        }
        summary.total += double(below) + ties;
        summary.mass += mass;
        summary.gap += gap;
    }
    return summary;
}

template <class T, class Join>
DEVICE T join_lanes(T value, int lanes, Join join) {
    UNROLL for (int distance = 1; distance < lanes; distance *= 2) {
        value = join(value, from_lane(value, lane_index() ^ distance));
    }
    return value;
}

// Gives every thread of a team the same result, as `join` is commutative.
template <class T, class Join>
DEVICE T join_team(T value, Join join) {
    value = join_lanes(value, lesser(TEAM, WARP), join);
    if (TEAM <= WARP) return value;
    __shared__ T of_warp[WARPS];
    if (lane_index() == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    return join_lanes(of_warp[lane_index() % WARPS], WARPS, join);
}

// Each lambda instantiates its own `join_team`, with its own shared memory, so the calls need no
// barrier between them.
DEVICE Summary merge_team(Summary summary) {
    summary.raise(join_team(Work(summary.peak), [](Work a, Work b) { return fmax(a, b); }));
    summary.total = join_team(summary.total, [](double a, double b) { return a + b; });
    if (is_one_hot()) return summary;
    summary.mass = join_team(summary.mass, [](double a, double b) { return a + b; });
    summary.gap = join_team(summary.gap, [](double a, double b) { return a + b; });
    return summary;
}

// Walks backwards, since the classes that were read last are the likeliest to be in the cache.
DEVICE void write_derivative(const Strip& strip, Summary summary, Work cotangent,
                             Work logsumexp_cotangent, char* out) {
    if (strip.start >= strip.stop) return;
    const Work peak = summary.peak;
    const Work total = summary.total;
    // A label near 1 may cancel its share, and its rounding leaves no room for that of the total.
    const double mass = DERIVATIVE == LOGITS ? summary.mass : 1;
    const Work scale = is_one_hot() ? 1 / total : Work(mass / summary.total);
    const Work through_logsumexp = logsumexp_cotangent / total;
    const Work log_total = DERIVATIVE == LABELS ? summary.log_total() : 0;
    const int stride = offset_of(BATCH);
    const Index last = strip.start + (strip.stop - 1 - strip.start) / stride * stride;
    NO_UNROLL for (Index first = last; first >= strip.start; first -= stride) {
        const Round round = strip.load(first);
        UNROLL for (int i = 0; i < MOST_BATCH; ++i) {
            if (i >= BATCH) break;
            Pack pack = {};
            UNROLL for (int k = 0; k < PACK; ++k) {
                const Work depth = peak - round.logit(i, k);
                const Work share = share_at(depth);
                Work value = depth + log_total;
                if (DERIVATIVE != LABELS) value = fma(share, scale, -strip.label(round, i, k));
                value *= cotangent;
                if (WITH_LOGSUMEXP) value = fma(share, through_logsumexp, value);
                pack.put(k, Raw(encode_float(value, DATA_TYPE)));
            }
            char* address = out + first * strip.step + offset_of(i) * strip.step;
            if (round.has(i)) store_pack(address, strip.step, PACK, PACKED, pack);
        }
    }
}

DEVICE void write_zeros(const Strip& strip, char* out) {
    NO_UNROLL for (Index first = strip.start; first < strip.stop; first += offset_of(1)) {
        store_pack(out + first * strip.step, strip.step, PACK, PACKED, Pack{});
    }
}

// A row has `pieces` pieces of `piece_classes` classes, with one team per piece. If it has several,
// the SUMMARISE launch stores each piece's summary in `carries`, and the WRITE launch merges them.
//
// Example: the logits 1 0 | 3 1 in two pieces, with the sparse label 0.
//
//                            peak   total                  mass   gap
//     carry of piece 0       1      1 + e^-1 = 1.368       1      0
//     carry of piece 1       3      1 + e^-2 = 1.135       0      0
//     piece 0, raised to 3   3      1.368 * e^-2 = 0.185   1      2
//     merged                 3      1.320                  1      2
//
// The loss is 2 + 1 * log(1.320) = 2.278.
KERNEL cross_entropy(Arguments args) {
    const Labels& labels = args.labels;
    const int rank = threadIdx.x % TEAM;
    const Index pieces = Index(args.pieces.value);
    // The second launch starts with the rows that the first left in the cache.
    const Index team = PHASE == WRITE ? gridDim.x - 1 - blockIdx.x : thread_index() / TEAM;
    const auto [row, piece] = args.pieces.divide_unless_one(PHASE == BOTH, team);
    const Index piece_start = piece * Index(args.piece_classes);
    const auto [outer, inner] = args.inner.divide_unless_one(!COLUMNS, row);
    Strip strip = {args.logits + outer * args.row_step + i64(inner) * SIZE,
                   labels.base + outer * labels.row_step + inner * labels.inner_step,
                   COLUMNS ? args.inner.value * SIZE : SIZE,
                   labels.class_step,
                   0,
                   is_one_hot() ? 1 : decode_float<Work>(labels.on, WORK_TYPE),
                   is_one_hot() ? 0 : decode_float<Work>(labels.off, WORK_TYPE),
                   piece_start + rank * PACK,
                   lesser(piece_start + Index(args.piece_classes), Index(args.classes))};

    // A team with nothing to read still takes part in its warp's exchanges.
    bool counts = row < args.rows;
    if (counts && ID_SIZE) {
        const i64 id = load_id(labels.base, row, ID_SIZE);
        const bool is_ignored = labels.has_ignored && id == labels.ignored;
        counts = !is_ignored && in_range(id, args.classes);
        if (!counts && !is_ignored) labels.fault.raise();
        strip.id = Index(id);
    }
    Work labelled = 0;
    if (counts && is_one_hot()) {
        labelled = load_float<Work>(strip.logits + strip.id * strip.step, DATA_TYPE);
    }
    Summary summary = Summary::start();
    if (counts && PHASE != WRITE) summary = summarise(strip);
    if (PHASE == WRITE && rank < pieces) summary = args.carries[row * pieces + rank];
    summary = merge_team(summary);
    if (PHASE == SUMMARISE) {
        if (rank == 0) args.carries[team] = summary;
        return;
    }
    if (row >= args.rows) return;

    if (summary.total == 0) summary.total = not_a_number();  // every logit is -inf
    if (is_one_hot()) summary = {summary.peak, summary.total, 1, summary.peak - labelled};
    const i64 place = i64(row) * size_of(LOSS_TYPE);
    if (piece == 0 && rank == 0) {
        const double log_total = summary.log_total();
        const double loss = counts ? summary.gap + summary.mass * log_total : 0;
        store_float(args.loss + place, LOSS_TYPE, loss);
        const double logsumexp = counts ? summary.peak + log_total : 0;
        if (WITH_LOGSUMEXP) store_float(args.logsumexp + place, LOSS_TYPE, logsumexp);
    }
    if (DERIVATIVE == NO_DERIVATIVE) return;
    char* out = args.gradient + outer * args.classes * strip.step + i64(inner) * SIZE;
    Work cotangent = 1;
    if (args.cotangent) cotangent = load_float<Work>(args.cotangent + place, LOSS_TYPE);
    Work logsumexp_cotangent = 0;
    if (WITH_LOGSUMEXP && args.logsumexp_cotangent) {
        logsumexp_cotangent = load_float<Work>(args.logsumexp_cotangent + place, LOSS_TYPE);
    }
    if (counts) write_derivative(strip, summary, cotangent, logsumexp_cotangent, out);
    else write_zeros(strip, out);
}
"""


def _most_batch(size: int, pack: int) -> int:
    return min(BATCH_CLASSES, BATCH_BYTES // size) // pack


def _source(size: int, pack: int) -> str:
    constants = {"SUMMARY_BYTES": SUMMARY_BYTES, "NO_DERIVATIVE": NO_DERIVATIVE}
    declared = declare(Derivative, _Phase, MOST_BATCH=_most_batch(size, pack), **constants)
    return common_for(size, has_packs=pack > 1) + declared + _SOURCE


CROSS_ENTROPY = {
    threads: Kernel("cross_entropy", _source, threads, max(512 // threads, 1))
    for threads in (THREADS, 512, 1024)
}


def _threads_to_reread(row_bytes: int, size: int) -> int:
    """Longer rows get more threads, so that fewer are under way and the cache can hold them."""
    most = 512 if size == 8 else 1024  # float64 needs twice the registers
    return min(max(next_power_of_two(row_bytes // CACHED_BYTES_PER_THREAD), THREADS), most)


class _Plan(NamedTuple):
    launches: list[Launcher]
    threads: int
    carry_bytes: int
    fields: Fields


@functools.lru_cache(PLANS_KEPT)
def _plan(
    shape: tuple[int, ...],
    dtype: DType,
    label_dtype: DType,
    loss_dtype: DType,
    derivative: int,
    with_logsumexp: bool,
    is_aligned: bool,
    smooths: bool,
) -> _Plan:
    has_columns = len(shape) == 3
    classes, inner = shape[1], shape[2] if has_columns else 1
    rows = shape[0] * inner
    is_sparse = label_dtype.kind == "i"
    size = dtype.itemsize
    # Rows that are not whole packs can't be aligned. Adjacent threads then take adjacent classes.
    pack = 1 if has_columns or classes % pack_length(size) else pack_length(size)
    team, pieces = THREADS, 1
    if has_columns and rows >= FEWEST_COLUMNS_FOR_THREADS:
        team = 1
    elif classes <= MOST_WARP_CLASSES:
        team = min(next_power_of_two(ceil_div(classes, 2 * pack_length(size))), WARP)
    elif classes >= FEWEST_SPLIT_CLASSES and rows < FEWEST_WHOLE_ROWS:
        # No more pieces than threads, because each carry is fetched by its own thread.
        pieces = min(ceil_div(BUSY_THREAD_BLOCKS, rows), team)
    elif derivative != NO_DERIVATIVE and not has_columns:
        team = _threads_to_reread(classes * size * (1 if is_sparse else 2), size)
    packs = ceil_div(classes, team * pack)
    # Strided classes take registers for their addresses.
    rounds = ceil_div(packs, _most_batch(size, pack) // (2 if has_columns else 1))
    batch = ceil_div(packs, rounds)
    round_classes = team * batch * pack
    piece_classes = ceil_div(classes, pieces * round_classes) * round_classes
    pieces = ceil_div(classes, piece_classes)
    threads = rows * pieces * team
    launches = [
        CROSS_ENTROPY[max(team, THREADS)].specialise(
            index_size(threads, classes),
            size,
            pack,
            DATA_TYPE=type_code(dtype),
            LABEL_TYPE=type_code(dtype if is_sparse else label_dtype),
            LOSS_TYPE=type_code(loss_dtype),
            ID_SIZE=label_dtype.itemsize if is_sparse else 0,
            COLUMNS=has_columns,
            WITH_LOGSUMEXP=with_logsumexp,
            DERIVATIVE=derivative,
            PHASE=phase,
            TEAM=team,
            BATCH=batch,
            SMOOTHS=smooths,
            PACKED=is_aligned and pack > 1,
        )
        for phase in ((_Phase.SUMMARISE, _Phase.WRITE) if pieces > 1 else (_Phase.BOTH,))
    ]
    carry_bytes = rows * pieces * SUMMARY_BYTES if pieces > 1 else 0
    fields = (rows, classes, piece_classes, *as_divisor(pieces), *as_divisor(inner))
    return _Plan(launches, threads, carry_bytes, fields)


def _run(
    logits: Array,
    labels: Fields,
    label_dtype: DType,
    smooths: bool,
    derivative: int,
    loss: Array,
    *more: Array,
) -> None:
    """`labels` are the fields of `Labels`, and `more` the arrays that follow `Arguments.loss`."""
    if not loss.size:
        return
    source, step = logits.data.ptr, logits.strides[0]
    gradient, cotangent, logsumexp, logsumexp_cotangent = map(address_of, more)
    addresses = source | step | gradient | (0 if label_dtype.kind == "i" else labels[0] | labels[1])
    plan = _plan(
        logits.shape,
        logits.dtype,
        label_dtype,
        loss.dtype,
        derivative if gradient else NO_DERIVATIVE,
        logsumexp != 0,
        addresses % WIDEST_WORD == 0,
        smooths,
    )
    carries = cupy.cuda.alloc(plan.carry_bytes)
    results = (loss.data.ptr, gradient, cotangent, logsumexp, logsumexp_cotangent, carries.ptr)
    for launch in plan.launches:
        launch(plan.threads, source, step, *labels, *results, *plan.fields)


def cross_entropy(
    logits: Array,
    labels: Array,
    loss: Array,
    gradient: Array | None = None,
    derivative: Derivative = Derivative.BACKPROP,
    cotangent: Array | None = None,
    logsumexp: Array | None = None,
    logsumexp_cotangent: Array | None = None,
) -> None:
    """Write each row's loss and, if asked, its `derivative` times its cotangent."""
    steps = (*labels.strides, 0)[:3]
    dense = (labels.data.ptr, *steps, 0, 0, 0, 0, *NO_FAULT)
    results = (loss, gradient, cotangent, logsumexp, logsumexp_cotangent)
    _run(logits, dense, labels.dtype, False, derivative, *results)


def sparse_cross_entropy(
    logits: Array,
    labels: Array,
    ignore_index: int | None,
    smoothing: float,
    loss: Array,
    gradient: Array | None = None,
    cotangent: Array | None = None,
    logsumexp: Array | None = None,
    logsumexp_cotangent: Array | None = None,
) -> Fault:
    """Like `cross_entropy`, with one class id per row. A label out of range is a fault."""
    fault = Flag()
    off = smoothing / logits.shape[1]
    working = "2d" if logits.itemsize == 8 else "f4xf4x"
    values = struct.unpack("2q", struct.pack(working, 1 - smoothing + off, off))
    sparse = (labels.data.ptr, 0, 0, 0, ignore_index is not None, ignore_index or 0, *values)
    results = (loss, gradient, cotangent, logsumexp, logsumexp_cotangent)
    _run(logits, sparse + fault.fields, labels.dtype, off > 0, Derivative.BACKPROP, *results)
    return fault.record()
