# Cross-entropy for a tile of rows of a few classes, with one row per vector lane.
#
# Merging the lanes of so short a row would cost more than its classes do. So each *block*, of as
# many rows as a vector has lanes, is transposed on the way in, and its gradient on the way out.

cdef extern from "simd/squares.h" namespace "fastseg" nogil:
    void rows_to_lanes[T](const T* rows, int64_t width, T* columns)
    void lanes_to_rows[T](const T* columns, int64_t width, T* rows)

cdef enum:
    SPILLED_ITEMS = 3 * 16  # a transposition may touch three more columns, of up to 16 lanes


cdef inline Floats[real_t] peak_of(int64_t classes, const real_t* logits) noexcept nogil:
    """It goes from both ends, which halves the wait."""
    cdef Floats[real_t] v, peak, mirrored
    cdef int64_t k
    peak = v.all(-INFINITY)
    for k in range((classes + 1) // 2):
        mirrored = v.at(logits + (classes - 1 - k) * v.lanes())
        peak = peak.max(mirrored.max(v.at(logits + k * v.lanes())))
    return peak


cdef inline void lower_block(
    int64_t classes, real_t* logits, Floats[real_t] peak, const real_t* labels, real_t* label_sums,
    real_t* label_dots,
) noexcept nogil:
    """`lower_row` for each lane, in place."""
    cdef Floats[real_t] v, zero, total, dot, value, label
    cdef int64_t k
    zero = total = dot = v.all(0)
    for k in range(classes):
        value = v.at(logits + k * v.lanes()) - peak
        value.put(logits + k * v.lanes())
        label = v.at(labels + k * v.lanes())
        total = total + label
        dot = label.times_plus(value.where_unequal(label, zero), dot)
    total.put(label_sums)
    dot.put(label_dots)


cdef inline void lower_sparse_block(
    int64_t classes, real_t* logits, Floats[real_t] peak, const int32_t* true_classes,
    real_t* labels, real_t* label_sums, real_t* label_dots,
) noexcept nogil:
    """The same for labels of a single 1, which it writes out unless `labels` is null."""
    cdef Floats[real_t] v, zero, one, dot, value, offset
    cdef int64_t k
    zero = dot = v.all(0)
    one = v.all(1)
    offset = v.whole_numbers(true_classes)
    for k in range(classes):
        value = v.at(logits + k * v.lanes()) - peak
        value.put(logits + k * v.lanes())
        dot = dot + value.where_equal(offset, zero)
        if labels:
            one.where_equal(offset, zero).put(labels + k * v.lanes())
        offset = offset - one
    one.put(label_sums)
    dot.put(label_dots)


cdef inline void sum_rests(
    int64_t classes, const real_t* exponentials, real_t* rests
) noexcept nogil:
    """`rest_of_row` for each lane."""
    cdef Floats[real_t] v, value, coarse, all_coarse, all_fine
    cdef int64_t k
    all_coarse = v.all(-1)
    all_fine = v.all(0)
    for k in range(classes):
        value = v.at(exponentials + k * v.lanes())
        coarse = coarse_part(value)
        all_coarse = all_coarse + coarse
        all_fine = all_fine + (value - coarse)
    (all_coarse + all_fine).put(rests)


cdef inline void differentiate_block(
    ShortRows rows, const real_t* below, const real_t* exponentials, Floats[real_t] rest,
    Floats[real_t] factor, Floats[real_t] cotangent, real_t* labels,
) noexcept nogil:
    """The gradient replaces the labels."""
    cdef Floats[real_t] v, value
    cdef int64_t k, at
    for k in range(rows.classes):
        at = k * v.lanes()
        if rows.derivative == LABELS:
            value = factor - v.at(below + at)
        elif rows.true_classes:
            # In this order, a confident row's softmax - 1 does not cancel.
            value = v.at(exponentials + at) - v.at(labels + at)
            value = v.at(labels + at).times_plus(v.all(0) - rest, value) * factor
        else:
            value = v.at(exponentials + at).times_plus(factor, v.all(0) - v.at(labels + at))
        (value * cotangent).put(labels + at)


cdef inline void add_block_multiple(
    int64_t classes, const real_t* values, Floats[real_t] factor, real_t* totals
) noexcept nogil:
    cdef Floats[real_t] v
    cdef int64_t k, at
    for k in range(classes):
        at = k * v.lanes()
        v.at(values + at).times_plus(factor, v.at(totals + at)).put(totals + at)


cdef void do_rows_in_lanes(
    ShortRows rows, const real_t* logits, const real_t* labels, const real_t* cotangents,
    real_t* losses, real_t* gradients, real_t* logsumexps, real_t* logsumexp_factors,
) noexcept nogil:
    """Take all the blocks through each step in turn. The last one may run past the tile's end."""
    cdef Line lines[3][(TILE_ITEMS + SPILLED_ITEMS) >> 3]
    cdef real_t* below = <real_t*>lines[0]
    cdef real_t* exponentials = <real_t*>lines[1]
    cdef real_t* shares = <real_t*>lines[2]  # of the labels, and then of the gradient
    cdef real_t label_sums[MOST_TILE_MEMBERS]
    cdef real_t rests[MOST_TILE_MEMBERS]
    cdef real_t factors[MOST_TILE_MEMBERS]
    cdef Floats[real_t] v, peak, factor
    cdef int64_t classes = rows.classes
    cdef int64_t blocks = divide_up(rows.count, v.lanes())
    cdef int64_t block, row, at
    for block in range(blocks):
        row = block * v.lanes()
        at = row * classes
        rows_to_lanes(logits + at, classes, below + at)
        peak = peak_of(classes, <const real_t*>below + at)
        peak.put(logsumexps + row)
        if rows.true_classes:
            lower_sparse_block(
                classes, below + at, peak, rows.true_classes + row,
                shares + at if gradients else NULL, label_sums + row, losses + row,
            )
        else:
            rows_to_lanes(labels + at, classes, shares + at)
            lower_block(classes, below + at, peak, shares + at, label_sums + row, losses + row)
    exponentiate_all(below, exponentials, blocks * v.lanes() * classes, rows.ahead)
    for block in range(blocks):
        row = block * v.lanes()
        at = row * classes
        sum_rests(classes, exponentials + at, rests + row)
    take_logarithms(rows, rests, label_sums, losses, logsumexps, factors, logsumexp_factors)
    for block in range(blocks if gradients else 0):
        row = block * v.lanes()
        at = row * classes
        differentiate_block(
            rows, below + at, exponentials + at, v.at(rests + row), v.at(factors + row),
            v.at(cotangents + row), shares + at,
        )
        if logsumexp_factors:
            factor = v.at(logsumexp_factors + row)
            add_block_multiple(classes, exponentials + at, factor, shares + at)
        lanes_to_rows(<const real_t*>shares + at, classes, gradients + at)
