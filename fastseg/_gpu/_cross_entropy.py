"""Softmax cross-entropy and its derivative, for dense and sparse labels, in two reads of a row.

A team of threads takes a row: up to a warp for a short row, and otherwise a thread block. If there
are too few long rows to fill the GPU, each is split into pieces, with one thread block per piece.
The two reads are then two launches.
"""

from __future__ import annotations

from enum import IntEnum

import cupy

from fastseg._backend.primitives import Array, Derivative, Fault

from ._common import FLOAT_SIZES, as_ids, common_for, kind_of, new_fault, pack_length
from ._launch import WARP, Program, Struct, ceil_div, declare, next_power_of_two

MOST_WARP_CLASSES = 2048
# Shorter rows are not split, as the second launch is expected to cost more than it saves.
FEWEST_SPLIT_CLASSES = 16384
BUSY_THREAD_BLOCKS = 1024
SUMMARY_BYTES = 32
# How many packs a thread loads before it uses any.
BATCH = 2


class _Phase(IntEnum):
    """Which of the two reads a launch does."""

    BOTH = 0
    SUMMARISE = 1
    WRITE = 2


_SOURCE = r"""
constexpr int WARPS = THREADS / WARP;
constexpr double LOWEST = SIZE == 8 ? -0x1.fffffffffffffp1023 : -0x1.fffffep127;

// Steps are in bytes.
struct Logits {
    const char* base;
    i64 row_step;
    i64 rows;
    i64 classes;
    i64 kind;
};

// Dense labels are at `base`. Sparse labels are `ids`: class `id` has the label `on`, and every
// other class has `off`.
struct Labels {
    const char* base;
    i64 row_step;
    Ids ids;
    i64 has_ignored;
    i64 ignored;
    double on;
    double off;
    bool* fault;
};

struct Results {
    char* loss;
    char* gradient;
    i64 derivative;
    const char* cotangent;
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

    DEVICE void raise(double higher) {
        if (higher <= peak) return;
        total *= decay(Work(peak - higher));
        if (mass != 0) gap += mass * (higher - peak);
        peak = higher;
    }
};
static_assert(sizeof(Summary) == SUMMARY_BYTES, "scratch memory is sized by SUMMARY_BYTES");

// The loaded logits and labels of one pack of classes, not yet decoded.
struct Classes {
    i64 first;
    int count;
    Pack logits;
    Pack labels;
};

// The classes that one thread walks: one pack per `stride` classes, from `start` until `stop`.
struct Strip {
    const char* logits;
    const char* labels;
    int kind;
    i64 id;
    Work on;
    Work off;
    i64 start;
    i64 stop;
    i64 stride;

    DEVICE void load(Classes (&loaded)[BATCH], i64 first) const {
        UNROLL for (Classes& classes : loaded) {
            classes = {first, int(greater<i64>(lesser<i64>(PACK, stop - first), 0))};
            classes.logits = load_pack(logits + first * SIZE, SIZE, classes.count);
            if (labels) classes.labels = load_pack(labels + first * SIZE, SIZE, classes.count);
            first += stride;
        }
    }

    DEVICE Work logit(const Classes& classes, int k) const {
        const Work value = decode_float<Work>(classes.logits.get(k), SIZE, kind);
        return k < classes.count ? value : -infinity();
    }

    DEVICE Work label(const Classes& classes, int k) const {
        if (labels) return decode_float<Work>(classes.labels.get(k), SIZE, kind);
        return k >= classes.count ? 0 : id - classes.first == k ? on : off;
    }
};

DEVICE Summary summarise(const Strip& strip) {
    Summary summary = Summary::start();
    for (i64 first = strip.start; first < strip.stop; first += BATCH * strip.stride) {
        Classes loaded[BATCH];
        strip.load(loaded, first);
        Work peak = summary.peak;
        UNROLL for (const Classes& classes : loaded) {
            UNROLL for (int k = 0; k < PACK; ++k) peak = fmax(peak, strip.logit(classes, k));
        }
        summary.raise(peak);
        Work gap = 0;
        UNROLL for (const Classes& classes : loaded) {
            UNROLL for (int k = 0; k < PACK; ++k) {
                const Work depth = peak - strip.logit(classes, k);
                const Work label = strip.label(classes, k);
                summary.total += exp(-depth);
                summary.mass += label;
                if (label != 0) gap = fma(label, depth, gap);
            }
        }
        summary.gap += gap;
    }
    return summary;
}

// Gives every thread of a team the same result, as `join` is commutative.
template <class Join>
DEVICE Summary join_team(Summary summary, int team, Join join) {
    for (int distance = 1; distance < lesser(team, WARP); distance *= 2) {
        summary = join(summary, from_lane(summary, lane_index() ^ distance));
    }
    if (team <= WARP) return summary;
    __shared__ Summary of_warp[WARPS];
    if (lane_index() == 0) of_warp[threadIdx.x / WARP] = summary;
    __syncthreads();
    summary = of_warp[0];
    for (int warp = 1; warp < WARPS; ++warp) summary = join(summary, of_warp[warp]);
    return summary;
}

// Each lambda instantiates its own `join_team`, with its own shared memory, so the two calls need
// no barrier between them.
DEVICE Summary merge_team(Summary summary, int team) {
    const auto highest = [](Summary a, Summary b) { return Summary{fmax(a.peak, b.peak)}; };
    summary.raise(join_team(summary, team, highest).peak);
    return join_team(summary, team, [](Summary a, Summary b) {
        return Summary{a.peak, a.total + b.total, a.mass + b.mass, a.gap + b.gap};
    });
}

DEVICE void write_derivative(const Strip& strip, Summary summary, int derivative, Work cotangent,
                             char* out) {
    const Work peak = summary.peak;
    const Work scale = (derivative == LOGITS ? summary.mass : 1) / summary.total;
    const Work log_total = derivative == LABELS ? log(summary.total) : 0;
    for (i64 first = strip.start; first < strip.stop; first += BATCH * strip.stride) {
        Classes loaded[BATCH];
        strip.load(loaded, first);
        UNROLL for (const Classes& classes : loaded) {
            Pack pack = {};
            UNROLL for (int k = 0; k < PACK; ++k) {
                const Work depth = peak - strip.logit(classes, k);
                const Work value = derivative == LABELS
                                       ? depth + log_total
                                       : fma(exp(-depth), scale, -strip.label(classes, k));
                pack.put(k, Raw(encode_float(value * cotangent, SIZE, strip.kind)));
            }
            store_pack(out + classes.first * SIZE, SIZE, classes.count, pack);
        }
    }
}

DEVICE void write_zeros(const Strip& strip, char* out) {
    for (i64 first = strip.start; first < strip.stop; first += strip.stride) {
        store_pack(out + first * SIZE, SIZE, int(lesser<i64>(PACK, strip.stop - first)), Pack{});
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
KERNEL cross_entropy(Logits logits, Labels labels, Results results, i64 team, i64 pieces,
                     i64 piece_classes, i64 phase, Summary* carries) {
    const int rank = threadIdx.x % team;
    const i64 piece = thread_index() / team % pieces;
    const i64 row = thread_index() / team / pieces;
    Strip strip = {logits.base + row * logits.row_step,
                   labels.base ? labels.base + row * labels.row_step : nullptr,
                   int(logits.kind),
                   0,
                   Work(labels.on),
                   Work(labels.off),
                   piece * piece_classes + rank * PACK,
                   lesser((piece + 1) * piece_classes, logits.classes),
                   team * PACK};

    // A team with nothing to read still takes part in its warp's exchanges.
    bool counts = row < logits.rows;
    if (counts && !labels.base) {
        strip.id = labels.ids[row];
        const bool is_ignored = labels.has_ignored && strip.id == labels.ignored;
        counts = !is_ignored && in_range(strip.id, logits.classes);
        if (!counts && !is_ignored) *labels.fault = true;
    }
    Summary summary = Summary::start();
    if (counts && phase != WRITE) summary = summarise(strip);
    if (phase == WRITE && rank < pieces) summary = carries[row * pieces + rank];
    summary = merge_team(summary, team);
    if (phase == SUMMARISE) {
        if (rank == 0) carries[row * pieces + piece] = summary;
        return;
    }
    if (row >= logits.rows) return;

    if (summary.total == 0) summary.total = not_a_number();  // every logit is -inf
    if (piece == 0 && rank == 0) {
        const double loss = counts ? summary.gap + summary.mass * log(summary.total) : 0;
        store_raw(results.loss + row * SIZE, Raw(encode_float(loss, SIZE, logits.kind)));
    }
    if (!results.gradient) return;
    char* out = results.gradient + row * logits.classes * SIZE;
    Work cotangent = 1;
    if (results.cotangent) {
        cotangent = decode_float<Work>(load_raw(results.cotangent + row * SIZE), SIZE, logits.kind);
    }
    if (counts) write_derivative(strip, summary, results.derivative, cotangent, out);
    else write_zeros(strip, out);
}
"""

_CONSTANTS = declare(Derivative, _Phase, BATCH=BATCH, SUMMARY_BYTES=SUMMARY_BYTES)
PROGRAM = Program(
    {size: common_for(size) + _CONSTANTS + _SOURCE for size in FLOAT_SIZES},
    threads=256,
    least_thread_blocks=2,
)


def _run(logits: Array, labels: Struct, results: Struct) -> None:
    rows, classes = logits.shape
    if rows == 0:
        return
    size = logits.dtype.itemsize
    batch_classes = BATCH * pack_length(size)
    team, pieces = PROGRAM.threads, 1
    if classes <= MOST_WARP_CLASSES:
        team = min(next_power_of_two(ceil_div(classes, batch_classes)), WARP)
    elif classes >= FEWEST_SPLIT_CLASSES:
        # No more pieces than threads, because each carry is fetched by its own thread.
        pieces = min(ceil_div(BUSY_THREAD_BLOCKS, rows), team)
    piece_classes = ceil_div(classes, pieces * team * batch_classes) * team * batch_classes
    pieces = ceil_div(classes, piece_classes)
    matrix = (logits, logits.strides[0], rows, classes, kind_of(logits.dtype))
    carries = cupy.empty(rows * pieces * SUMMARY_BYTES, cupy.uint8) if pieces > 1 else None
    for phase in (_Phase.SUMMARISE, _Phase.WRITE) if pieces > 1 else (_Phase.BOTH,):
        arguments = (matrix, labels, results, team, pieces, piece_classes, int(phase), carries)
        PROGRAM.launch("cross_entropy", rows * pieces * team, *arguments, variant=size)


def cross_entropy(
    logits: Array,
    labels: Array,
    loss: Array,
    gradient: Array | None = None,
    derivative: Derivative = Derivative.BACKPROP,
    cotangent: Array | None = None,
) -> None:
    """Write each row's loss and, if asked, its `derivative` times its cotangent."""
    dense = (labels, labels.strides[0], as_ids(None), False, 0, 0.0, 0.0, None)
    _run(logits, dense, (loss, gradient, derivative, cotangent))


def sparse_cross_entropy(
    logits: Array,
    labels: Array,
    ignore_index: int | None,
    smoothing: float,
    loss: Array,
    gradient: Array | None = None,
    cotangent: Array | None = None,
) -> Fault:
    """Like `cross_entropy`, with one class id per row. A label out of range is a fault."""
    fault = new_fault()
    off = float(smoothing) / logits.shape[1]
    on = 1 - float(smoothing) + off
    sparse = (None, 0, as_ids(labels), ignore_index is not None, ignore_index or 0, on, off, fault)
    _run(logits, sparse, (loss, gradient, Derivative.BACKPROP, cotangent))
    return fault
