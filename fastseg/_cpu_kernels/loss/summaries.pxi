# The *summary* of a tile of logits: all that a softmax and its loss need to know about it.
#
# Exponentials are taken relative to the tile's largest logit, its peak, so none overflows. To merge
# summaries, rescale each to the highest peak. With e(x) for exp(x):
#
#                  tile 0    tile 1    merged
#     logits       1 3       2 5
#     labels       0 1       0 0
#     peak         3         5         5
#     rest         e(-2)     e(-3)     e(-3) + (1 + e(-2)) * e(3 - 5)
#     label_sum    1         0         1
#     label_dot    0         0         0 + 1 * (3 - 5)
#
# The loss is label_sum * log1p(rest) - label_dot.

from libc.math cimport INFINITY, NAN, exp, log, log1p

cdef enum:
    VECTORS_PER_PARTIAL_SUM = 16


cdef struct Summary:
    double peak
    # The sum of exp(logit - peak), minus the peak's own 1, which would round small terms away.
    double rest
    double label_sum
    double label_dot  # the sum of label * (logit - peak)


cdef struct Upcoming:
    # What to fetch for the next tile while this one is computed.
    const char* logits
    const char* labels
    const char* gradient


cdef inline double center_of(double peak) noexcept nogil:
    """What to subtract from a tile's logits: the peak, unless it is -inf and would give NaN."""
    return 0 if peak == -INFINITY else peak


cdef inline Floats[real_t] share_of_peak(Floats[real_t] rest) noexcept nogil:
    """1 / (1 + rest). Newton's step undoes the sum's rounding, as a label may cancel the result."""
    cdef Floats[real_t] v, share
    share = v.all(1) / (v.all(1) + rest)
    return share.times_plus(v.all(1) - share - rest * share, share)


cdef inline real_t largest_of(const real_t* logits, int64_t count) noexcept nogil:
    cdef Floats[real_t] v, a, b, c, d
    cdef int64_t k = 0
    a = b = c = d = v.all(-INFINITY)
    while k + 4 * v.lanes() <= count:
        a = a.max(v.at(logits + k))
        b = b.max(v.at(logits + k + v.lanes()))
        c = c.max(v.at(logits + k + 2 * v.lanes()))
        d = d.max(v.at(logits + k + 3 * v.lanes()))
        k += 4 * v.lanes()
    while k < count:
        a = a.max(v.at_most(logits + k, count - k, -INFINITY))
        k += v.lanes()
    return a.max(b).max(c.max(d)).largest()


cdef inline Summary summarise(
    const real_t* logits, real_t peak, bint has_labels, const real_t* labels, real_t* exponentials,
    int64_t count, Upcoming ahead,
) noexcept nogil:
    """Summarise some logits, and write their exponentials. `has_labels` is a constant.

    The summary's `rest` has yet to go through `mended_rest`.
    """
    cdef Floats[real_t] v, center, a, b, c, d, dot, total, label, label_sum, label_dot
    cdef int64_t lanes = v.lanes()
    cdef int64_t k = 0
    center = v.all(center_of(peak))
    total = label_sum = label_dot = v.all(0)
    while k + 4 * lanes <= count:
        prefetch_stream(ahead.logits, 4 * VECTOR_BYTES, k * sizeof(real_t))
        prefetch_stream(ahead.gradient, 4 * VECTOR_BYTES, k * sizeof(real_t))
        a = v.at(logits + k) - center
        b = v.at(logits + k + lanes) - center
        c = v.at(logits + k + 2 * lanes) - center
        d = v.at(logits + k + 3 * lanes) - center
        if has_labels:
            prefetch_stream(ahead.labels, 4 * VECTOR_BYTES, k * sizeof(real_t))
            dot = a * v.at(labels + k)
            dot = b.times_plus(v.at(labels + k + lanes), dot)
            dot = c.times_plus(v.at(labels + k + 2 * lanes), dot)
            dot = d.times_plus(v.at(labels + k + 3 * lanes), dot)
            label_dot = label_dot + dot
            label = v.at(labels + k) + v.at(labels + k + lanes)
            label = label + (v.at(labels + k + 2 * lanes) + v.at(labels + k + 3 * lanes))
            label_sum = label_sum + label
        exponentiate_four(a, b, c, d)
        a.put(exponentials + k)
        b.put(exponentials + k + lanes)
        c.put(exponentials + k + 2 * lanes)
        d.put(exponentials + k + 3 * lanes)
        total = total + ((a + b) + (c + d))
        k += 4 * lanes
    while k < count:
        prefetch_stream(ahead.logits, 1, k * sizeof(real_t))
        prefetch_stream(ahead.gradient, 1, k * sizeof(real_t))
        a = v.at_most(logits + k, count - k, -INFINITY) - center
        if has_labels:
            prefetch_stream(ahead.labels, 1, k * sizeof(real_t))
            label = v.at_most(labels + k, count - k, 0)
            label_sum = label_sum + label
            label_dot = label.times_plus(a.where_unequal(label, v.all(0)), label_dot)
        a = a.exp()
        a.put_at_most(exponentials + k, count - k)
        total = total + a
        k += lanes
    cdef Summary summary = Summary(peak, total.sum() - 1.0, 0, 0)
    if has_labels:
        summary.label_sum = label_sum.sum()
        summary.label_dot = label_dot.sum()
    if summary.label_dot != summary.label_dot:
        summary.label_dot = dot_without_zeros(logits, labels, count, center_of(peak))
    return summary


cdef inline Floats[real_t] coarse_part(Floats[real_t] exponential) noexcept nogil:
    """The nearest multiple of 1 / TILE_ITEMS. A tile of those is summed exactly."""
    cdef Floats[real_t] v, rounder
    rounder = v.all(2.0 ** (13 if real_t is float else 42))
    return exponential + rounder - rounder


cdef inline double mended_rest(
    double rest, const real_t* exponentials, int64_t count
) noexcept nogil:
    """Each addition may lose 2**-24 of the total. That matters only if one class dominates.

    Then sum the terms' coarse parts and their remainders apart.
    """
    cdef Floats[real_t] v, term, coarse, all_coarse, all_fine
    cdef double fine = 0
    cdef int64_t k = 0
    cdef int64_t stop
    if not rest < 4 + count // (4 * v.lanes()):
        return rest
    all_coarse = v.all(0)
    while k < count:
        stop = min(count, k + VECTORS_PER_PARTIAL_SUM * v.lanes())
        all_fine = v.all(0)
        while k < stop:
            term = v.at_most(exponentials + k, count - k, 0)
            coarse = coarse_part(term)
            all_coarse = all_coarse + coarse
            all_fine = all_fine + (term - coarse)
            k += v.lanes()
        fine += all_fine.sum()
    return all_coarse.sum() - 1.0 + fine


cdef double dot_without_zeros(
    const real_t* logits, const real_t* labels, int64_t count, double center
) noexcept nogil:
    """Recompute `label_dot` so that a zero label adds nothing, even at a logit of -inf."""
    cdef Floats[real_t] v, below, label, dot
    cdef double whole = 0
    cdef int64_t k = 0
    cdef int64_t stop
    while k < count:
        stop = min(count, k + VECTORS_PER_PARTIAL_SUM * v.lanes())
        dot = v.all(0)
        while k < stop:
            below = v.at_most(logits + k, count - k, 0) - v.all(center)
            label = v.at_most(labels + k, count - k, 0)
            dot = dot + below.where_unequal(label, v.all(0)) * label
            k += v.lanes()
        whole += dot.sum()
    return whole


cdef Summary merge_summaries(const Summary* tiles, int64_t count) noexcept nogil:
    cdef const Summary* highest = tiles
    cdef const Summary* tile
    cdef int64_t k
    for k in range(count):
        if tiles[k].peak > highest.peak:
            highest = tiles + k
    cdef Summary whole = Summary(highest.peak, highest.rest, 0, 0)
    for k in range(count):
        tile = tiles + k
        if tile != highest:
            whole.rest += (1 + tile.rest) * exp(tile.peak - whole.peak)
        whole.label_sum += tile.label_sum
        whole.label_dot += tile.label_dot
        if tile.label_sum:
            whole.label_dot += tile.label_sum * (center_of(tile.peak) - whole.peak)
    if whole.peak == -INFINITY:
        whole.rest = NAN
    return whole
