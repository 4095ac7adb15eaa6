# Cross-entropy for a tile of rows of a few classes, with one row per vector lane.
#
# Merging the lanes of so short a row would cost more than its classes do. So each *block*, of as
# many rows as a vector has lanes, is transposed on the way in, and its gradient on the way out.

cdef extern from "simd/squares.h" namespace "fastseg" nogil:
    void rows_to_lanes[T](const T* rows, int64_t width, T* columns)
    void lanes_to_rows[T](const T* columns, int64_t width, T* rows)

cdef enum:
    SPILLED_ITEMS = 3 * 16  # by those two


cdef inline void lower_block(
    int64_t classes, const real_t* logits, real_t* below, real_t* peaks
) noexcept nogil:
    """Write each row's peak, and each logit less that."""
    cdef Floats[real_t] v, peak
    cdef int64_t k
    rows_to_lanes(logits, classes, below)
    peak = v.all(-INFINITY)
    for k in range(classes):
        peak = peak.max(v.at(below + k * v.lanes()))
    for k in range(classes):
        (v.at(below + k * v.lanes()) - peak).put(below + k * v.lanes())
    peak.put(peaks)


cdef inline void make_one_hot(
    int64_t classes, const int32_t* true_classes, real_t* labels
) noexcept nogil:
    cdef Floats[real_t] v, offset
    cdef int64_t k
    offset = v.whole_numbers(true_classes)
    for k in range(classes):
        v.all(1).where_equal(offset, v.all(0)).put(labels + k * v.lanes())
        offset = offset - v.all(1)


cdef inline void sum_block(
    int64_t classes, const real_t* below, const real_t* exponentials, const real_t* labels,
    real_t* rests, real_t* label_sums, real_t* label_dots,
) noexcept nogil:
    """As in `rest_of_row`, the peaks' ones are counted apart."""
    cdef Floats[real_t] v, zero, ones, others, label_sum, label_dot, value, label
    cdef int64_t k, at
    zero = ones = others = label_sum = label_dot = v.all(0)
    for k in range(classes):
        at = k * v.lanes()
        value = v.at(below + at)
        label = v.at(labels + at)
        ones = ones + v.at(exponentials + at).where_equal(value, zero)
        others = others + v.at(exponentials + at).where_unequal(value, zero)
        label_sum = label_sum + label
        label_dot = label.times_plus(value.where_unequal(label, zero), label_dot)
    (ones - v.all(1) + others).put(rests)
    label_sum.put(label_sums)
    label_dot.put(label_dots)


cdef inline void differentiate_block(
    Derivative derivative, int64_t classes, const real_t* below, const real_t* exponentials,
    Floats[real_t] factor, Floats[real_t] cotangent, real_t* labels,
) noexcept nogil:
    """The gradient replaces the labels."""
    cdef Floats[real_t] v, value
    cdef int64_t k, at
    for k in range(classes):
        at = k * v.lanes()
        if derivative == LABELS:
            value = factor - v.at(below + at)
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
    real_t* losses, real_t* gradients, real_t* logsumexps, const real_t* logsumexp_cotangents,
) noexcept nogil:
    """Take all the blocks through each step in turn. The last one may run past the tile's end."""
    cdef Line lines[3][(TILE_ITEMS + SPILLED_ITEMS) >> 3]
    cdef real_t* below = <real_t*>lines[0]
    cdef real_t* exponentials = <real_t*>lines[1]
    cdef real_t* shares = <real_t*>lines[2]  # of the labels, and then of the gradient
    cdef real_t label_sums[MOST_TILE_MEMBERS]
    cdef real_t rests[MOST_TILE_MEMBERS]
    cdef real_t factors[MOST_TILE_MEMBERS]
    cdef Floats[real_t] v, factor
    cdef int64_t classes = rows.classes
    cdef int64_t blocks = divide_up(rows.count, v.lanes())
    cdef int64_t block, row, at
    for block in range(blocks):
        row = block * v.lanes()
        at = row * classes
        prefetch_items(rows.ahead.logits, at, v.lanes() * classes, logits)
        lower_block(classes, logits + at, below + at, logsumexps + row)
        if rows.true_classes:
            make_one_hot(classes, rows.true_classes + row, shares + at)
        else:
            rows_to_lanes(labels + at, classes, shares + at)
    exponentiate_all(below, exponentials, blocks * v.lanes() * classes, rows.ahead.gradient)
    for block in range(blocks):
        row = block * v.lanes()
        at = row * classes
        if not rows.true_classes:
            prefetch_items(rows.ahead.labels, at, v.lanes() * classes, labels)
        sum_block(
            classes, below + at, exponentials + at, shares + at, rests + row, label_sums + row,
            losses + row,
        )
    take_logarithms(rows, rests, label_sums, losses, logsumexps, factors)
    for block in range(blocks if gradients else 0):
        row = block * v.lanes()
        at = row * classes
        differentiate_block(
            rows.derivative, classes, below + at, exponentials + at, v.at(factors + row),
            v.at(cotangents + row), shares + at,
        )
        if logsumexp_cotangents:
            factor = v.at(logsumexp_cotangents + row) / (v.all(1) + v.at(rests + row))
            add_block_multiple(classes, exponentials + at, factor, shares + at)
        lanes_to_rows(<const real_t*>shares + at, classes, gradients + at)
