# Cross-entropy for a tile of rows of several vectors each, four rows at a time.
#
# The exponentials are taken along the whole tile, so that no lane is wasted. In the other steps a
# row's first vector overlaps its second, and only its *own* lanes count in a sum. With four:
#
#     classes   0 1 2 3 4 5 6 7 8 9
#     vectors   a a . .
#                   b b b b c c c c

cdef extern from "simd/fours.h" namespace "fastseg" nogil:
    cppclass Fours[T]:
        int64_t lanes()
        Fours[T] all(T number)
        Fours[T] each(const T* numbers)
        Fours[T] at(const T* source, int64_t width)
        void put(T* to, int64_t width)
        void put_sums(T* to)
        void put_largest(T* to)
        Fours[T] operator+(Fours[T] other)
        Fours[T] operator-(Fours[T] other)
        Fours[T] operator*(Fours[T] other)
        Fours[T] max(Fours[T] other)
        Fours[T] times_plus(Fours[T] factor, Fours[T] term)
        Fours[T] where_unequal(Fours[T] a, Fours[T] b)
        Fours[T] first_or(int64_t count, Fours[T] rest)


cdef inline int64_t own_lanes(int64_t classes, int64_t lanes) noexcept nogil:
    return ((classes - 1) & (lanes - 1)) + 1


cdef inline void find_peaks(int64_t classes, const real_t* logits, real_t* peaks) noexcept nogil:
    cdef Fours[real_t] f, peak
    cdef int64_t k = own_lanes(classes, f.lanes())
    peak = f.at(logits, classes)
    while k < classes:
        peak = peak.max(f.at(logits + k, classes))
        k += f.lanes()
    peak.put_largest(peaks)


cdef inline void lower_rows(
    int64_t classes, const real_t* logits, const real_t* peaks, real_t* below
) noexcept nogil:
    """Write each logit less its row's peak."""
    cdef Fours[real_t] f, peak
    cdef int64_t k = own_lanes(classes, f.lanes())
    peak = f.each(peaks)
    (f.at(logits, classes) - peak).put(below, classes)
    while k < classes:
        (f.at(logits + k, classes) - peak).put(below + k, classes)
        k += f.lanes()


cdef inline void lower_labelled_rows(
    int64_t classes, const real_t* logits, const real_t* peaks, real_t* below, const real_t* labels,
    real_t* label_sums, real_t* label_dots,
) noexcept nogil:
    """A zero label adds nothing, even at a logit of -inf."""
    cdef Fours[real_t] f, zero, peak, value, label, part, total, dot
    cdef int64_t k = own_lanes(classes, f.lanes())
    cdef int64_t stop
    zero = f.all(0)
    peak = f.each(peaks)
    value = f.at(logits, classes) - peak
    value.put(below, classes)
    total = f.at(labels, classes).first_or(k, zero)
    dot = total * value.where_unequal(total, zero)
    while k < classes:
        # Partial sums keep the labels' total accurate, since a gradient may cancel it.
        stop = min(classes, k + 8 * f.lanes())
        part = zero
        while k < stop:
            value = f.at(logits + k, classes) - peak
            value.put(below + k, classes)
            label = f.at(labels + k, classes)
            part = part + label
            dot = label.times_plus(value.where_unequal(label, zero), dot)
            k += f.lanes()
        total = total + part
    total.put_sums(label_sums)
    dot.put_sums(label_dots)


cdef inline void sum_rows(
    int64_t classes, const real_t* exponentials, real_t* coarse_sums, real_t* fine_sums
) noexcept nogil:
    """A total that starts high keeps only a term's coarse part, and the rest is summed apart.

    From this start, the coarse parts of a whole row still add up exactly.
    """
    cdef Fours[real_t] f, start, value, coarse, fine, total
    cdef int64_t k = own_lanes(classes, f.lanes())
    start = f.all(MOST_SHORT_CLASSES // 2)
    value = f.at(exponentials, classes).first_or(k, f.all(0))
    coarse = start + value
    fine = value - (coarse - start)
    while k < classes:
        value = f.at(exponentials + k, classes)
        total = coarse + value
        fine = fine + (value - (total - coarse))
        coarse = total
        k += f.lanes()
    (coarse - start).put_sums(coarse_sums)
    fine.put_sums(fine_sums)


cdef inline void differentiate_rows(
    const ShortRows* rows, const real_t* logits, const real_t* labels, const real_t* exponentials,
    const real_t* peaks, const real_t* factors, const real_t* cotangents,
    const real_t* logsumexp_factors, real_t* gradients,
) noexcept nogil:
    """With integer labels, it leaves out the 1 at each true class."""
    cdef Fours[real_t] f, factor, cotangent, value
    cdef int64_t classes = rows.classes
    cdef int64_t following = own_lanes(classes, f.lanes())
    cdef int64_t k = 0
    factor = f.each(factors)
    cotangent = f.each(cotangents)
    while k < classes:
        if rows.true_classes:
            value = f.at(exponentials + k, classes) * factor
        elif rows.derivative == LABELS:
            value = factor - (f.at(logits + k, classes) - f.each(peaks))
        else:
            value = f.all(0) - f.at(labels + k, classes)
            value = f.at(exponentials + k, classes).times_plus(factor, value)
        value = value * cotangent
        if logsumexp_factors:
            value = f.at(exponentials + k, classes).times_plus(f.each(logsumexp_factors), value)
        value.put(gradients + k, classes)
        k = following
        following += f.lanes()


cdef inline void write_true_gradients(
    const ShortRows* rows, const int32_t* places, const real_t* exponentials, const real_t* rests,
    const real_t* factors, const real_t* cotangents, const real_t* logsumexp_factors,
    real_t* gradients,
) noexcept nogil:
    cdef real_t shares[MOST_TILE_MEMBERS]
    cdef Floats[real_t] v, exponential, share
    cdef int64_t row
    for row in range(rows.count):
        shares[row] = exponentials[places[row]]
    row = 0
    while row < rows.count:
        exponential = v.at(&shares[row])
        # In this order, a confident row's softmax - 1 does not cancel.
        share = (exponential - v.all(1) - v.at(rests + row)) * v.at(factors + row)
        share = share * v.at(cotangents + row)
        if logsumexp_factors:
            share = exponential.times_plus(v.at(logsumexp_factors + row), share)
        share.put(&shares[row])
        row += v.lanes()
    for row in range(rows.count):
        gradients[places[row]] = shares[row]


cdef void do_rows_by_fours(
    ShortRows rows, const real_t* logits, const real_t* labels, const real_t* cotangents,
    real_t* losses, real_t* gradients, real_t* logsumexps, real_t* logsumexp_factors,
) noexcept nogil:
    """Take all the rows through each step in turn. The last four may pass the tile's end.

    They do so only in the buffers: see `spills_within`.
    """
    cdef Line lines[BUFFER_ITEMS >> 3]
    cdef real_t* exponentials = <real_t*>lines
    cdef real_t peaks[MOST_TILE_MEMBERS]
    cdef real_t label_sums[MOST_TILE_MEMBERS]
    cdef real_t rests[MOST_TILE_MEMBERS]
    cdef real_t fine_sums[MOST_TILE_MEMBERS]
    cdef real_t factors[MOST_TILE_MEMBERS]
    cdef int32_t places[MOST_TILE_MEMBERS]  # of the true classes, in the tile
    cdef Floats[real_t] v
    cdef int64_t classes = rows.classes
    cdef int64_t row, at
    for row in range(0, rows.count, 4):
        find_peaks(classes, logits + row * classes, &peaks[row])
    for row in range(0, rows.count, 4):
        at = row * classes
        if rows.true_classes:
            lower_rows(classes, logits + at, &peaks[row], exponentials + at)
        else:
            lower_labelled_rows(
                classes, logits + at, &peaks[row], exponentials + at, labels + at, &label_sums[row],
                losses + row,
            )
    for row in range(rows.count if rows.true_classes else 0):
        places[row] = row * classes + max(rows.true_classes[row], 0)
        losses[row] = logits[places[row]] - peaks[row]
        label_sums[row] = 1
    exponentiate_all(exponentials, exponentials, rows.count * classes, rows.ahead)
    for row in range(0, rows.count, 4):
        sum_rows(classes, exponentials + row * classes, &rests[row], &fine_sums[row])
    row = 0
    while row < rows.count:
        (v.at(&rests[row]) - v.all(1) + v.at(&fine_sums[row])).put(&rests[row])
        v.at(&peaks[row]).put(logsumexps + row)
        row += v.lanes()
    take_logarithms(rows, rests, label_sums, losses, logsumexps, factors, logsumexp_factors)
    for row in range(0, rows.count if gradients else 0, 4):
        at = row * classes
        differentiate_rows(
            &rows, logits + at, labels + at, exponentials + at, &peaks[row], &factors[row],
            cotangents + row, logsumexp_factors + row if logsumexp_factors else NULL,
            gradients + at,
        )
    if gradients and rows.true_classes:
        write_true_gradients(
            &rows, places, exponentials, rests, factors, cotangents, logsumexp_factors, gradients
        )
