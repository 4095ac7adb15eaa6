# Cross-entropy for short rows, a tile of them at a time.
#
# A row's logarithm and division would cost as much as dozens of its classes, so they are taken for
# a vector of rows at once. The shorter rows' exponentials are taken along the whole tile, so that
# no lane is wasted. The longer ones are summarised as tiles of their own.

cdef struct ShortRows:
    Derivative derivative
    int64_t classes
    int64_t count
    bint has_gradient
    Upcoming ahead
    const int32_t* true_classes  # if the labels are a 1 for these, and have not been written out


cdef inline void prefetch_items(
    const char* tile, int64_t first, int64_t count, const real_t* _type
) noexcept nogil:
    """Each step fetches one array, as all three would stall a single step."""
    prefetch_span(beyond(tile, first * sizeof(real_t)), count * sizeof(real_t))


cdef inline real_t lower_row(
    int64_t classes, const real_t* logits, bint has_labels, const real_t* labels,
    real_t* label_sum, real_t* label_dot, real_t* below,
) noexcept nogil:
    """Return the row's peak, and write each logit less that. This may spill into the next row."""
    cdef Floats[real_t] v, zero, peak, value, label, sums, dots
    cdef int64_t last = (classes - 1) // v.lanes() * v.lanes()
    cdef int64_t k = 0
    zero = v.all(0)
    peak = v.at(logits + last).first_or(classes - last, v.all(-INFINITY))
    while k < last:
        peak = peak.max(v.at(logits + k))
        k += v.lanes()
    cdef real_t largest = peak.largest()
    peak = v.all(largest)
    value = (v.at(logits + last) - peak).first_or(classes - last, zero)
    value.put(below + last)
    k = 0
    if not has_labels:
        while k < last:
            (v.at(logits + k) - peak).put(below + k)
            k += v.lanes()
        return largest
    sums = v.at(labels + last).first_or(classes - last, zero)
    dots = sums * value.where_unequal(sums, zero)
    while k < last:
        value = v.at(logits + k) - peak
        value.put(below + k)
        label = v.at(labels + k)
        sums = sums + label
        dots = label.times_plus(value.where_unequal(label, zero), dots)
        k += v.lanes()
    label_sum[0] = sums.sum()
    label_dot[0] = dots.sum()
    return largest


cdef inline void exponentiate_all(
    const real_t* below, real_t* exponentials, int64_t count, const char* ahead
) noexcept nogil:
    cdef Floats[real_t] v, a, b, c, d
    cdef int64_t lanes = v.lanes()
    cdef int64_t k = 0
    while k + 4 * lanes <= count:
        prefetch_stream(ahead, 4 * VECTOR_BYTES, k * sizeof(real_t))
        a = v.at(below + k)
        b = v.at(below + k + lanes)
        c = v.at(below + k + 2 * lanes)
        d = v.at(below + k + 3 * lanes)
        exponentiate_four(a, b, c, d)
        a.put(exponentials + k)
        b.put(exponentials + k + lanes)
        c.put(exponentials + k + 2 * lanes)
        d.put(exponentials + k + 3 * lanes)
        k += 4 * lanes
    while k < count:
        v.at(below + k).exp().put(exponentials + k)
        k += lanes


cdef inline real_t rest_of_row(int64_t classes, const real_t* exponentials) noexcept nogil:
    """The sum of the exponentials less 1. Coarse parts go apart, or they would swamp the others."""
    cdef Floats[real_t] v, value, coarse, all_coarse, all_fine
    cdef int64_t k = (classes - 1) // v.lanes() * v.lanes()
    value = v.at(exponentials + k).first_or(classes - k, v.all(0))
    all_coarse = coarse_part(value)
    all_fine = value - all_coarse
    while k:
        k -= v.lanes()
        value = v.at(exponentials + k)
        coarse = coarse_part(value)
        all_coarse = all_coarse + coarse
        all_fine = all_fine + (value - coarse)
    # A literal 1 would be a double.
    return all_coarse.sum() - v.all(1).first() + all_fine.sum()


cdef inline void take_logarithms(
    ShortRows rows, const real_t* rests, const real_t* label_sums, real_t* losses,
    real_t* logsumexps, real_t* factors,
) noexcept nogil:
    """`losses` holds the labels' dots at first, and `logsumexps` the peaks."""
    cdef Floats[real_t] v, log_sum, factor
    cdef int64_t row = 0
    while row < rows.count:
        log_sum = v.at(rests + row).log1p()
        (v.at(label_sums + row) * log_sum - v.at(losses + row)).put(losses + row)
        (v.at(logsumexps + row) + log_sum).put(logsumexps + row)
        factor = v.at(label_sums + row) if rows.derivative == LOGITS else v.all(1)
        factor = factor * share_of_peak(v.at(rests + row))
        (log_sum if rows.derivative == LABELS else factor).put(factors + row)
        row += v.lanes()


cdef inline void add_multiple(
    const real_t* values, real_t factor, int64_t count, real_t* totals
) noexcept nogil:
    """Its last vector may spill into the next row."""
    cdef Floats[real_t] v
    cdef int64_t k = 0
    while k < count:
        v.at(values + k).times_plus(v.all(factor), v.at(totals + k)).put(totals + k)
        k += v.lanes()


cdef inline bint goes_by_row(int64_t classes, const real_t* _type) noexcept nogil:
    """For shorter rows it is no quicker, once `mended_rest` has work to do."""
    return classes * <int64_t>sizeof(real_t) >= 512


cdef inline void summarise_by_tile(
    ShortRows rows, const real_t* logits, const real_t* labels, real_t* exponentials, real_t* peaks,
    real_t* rests, real_t* label_sums, real_t* label_dots,
) noexcept nogil:
    cdef int64_t classes = rows.classes
    cdef int64_t row, at
    for row in range(rows.count):
        at = row * classes
        if rows.has_gradient:
            prefetch_items(rows.ahead.gradient, at, classes, logits)
        peaks[row] = lower_row(
            classes, logits + at, not rows.true_classes, labels + at, label_sums + row,
            label_dots + row, exponentials + at,
        )
    exponentiate_all(exponentials, exponentials, rows.count * classes, rows.ahead.logits)
    for row in range(rows.count):
        if not rows.true_classes:
            prefetch_items(rows.ahead.labels, row * classes, classes, labels)
        rests[row] = rest_of_row(classes, exponentials + row * classes)


cdef inline void summarise_by_row(
    ShortRows rows, const real_t* logits, const real_t* labels, real_t* exponentials, real_t* peaks,
    real_t* rests, real_t* label_sums, real_t* label_dots,
) noexcept nogil:
    """Each step takes all the rows, so that none waits for its own last step."""
    cdef int64_t classes = rows.classes
    cdef Upcoming ahead = rows.ahead
    cdef Summary summary
    cdef real_t* own
    cdef int64_t row
    for row in range(rows.count):
        peaks[row] = largest_of(logits + row * classes, classes)
    for row in range(rows.count):
        own = exponentials + row * classes
        if rows.true_classes:
            summary = summarise(logits, peaks[row], False, labels, own, classes, ahead)
        else:
            summary = summarise(logits, peaks[row], True, labels, own, classes, ahead)
        rests[row] = NAN if summary.peak == -INFINITY else summary.rest
        label_sums[row] = summary.label_sum
        label_dots[row] = summary.label_dot
        logits += classes
        labels += classes
        ahead.logits = beyond(ahead.logits, classes * sizeof(real_t))
        ahead.labels = beyond(ahead.labels, classes * sizeof(real_t))
        ahead.gradient = beyond(ahead.gradient, classes * sizeof(real_t))
    for row in range(rows.count):
        rests[row] = mended_rest(rests[row], exponentials + row * classes, classes)


cdef void do_rows_in_steps(
    ShortRows rows, const real_t* logits, const real_t* labels, const real_t* cotangents,
    real_t* losses, real_t* gradients, real_t* logsumexps, const real_t* logsumexp_cotangents,
) noexcept nogil:
    """Take all the rows through each step in turn."""
    cdef Line lines[BUFFER_ITEMS >> 3]
    cdef real_t* exponentials = <real_t*>lines
    cdef real_t peaks[MOST_TILE_MEMBERS]
    cdef real_t label_sums[MOST_TILE_MEMBERS]
    cdef real_t rests[MOST_TILE_MEMBERS]
    cdef real_t factors[MOST_TILE_MEMBERS]
    cdef Floats[real_t] v, factor, cotangent, value
    cdef int64_t classes = rows.classes
    cdef int64_t row, at
    if goes_by_row(classes, logits):
        summarise_by_row(rows, logits, labels, exponentials, peaks, rests, label_sums, losses)
    else:
        summarise_by_tile(rows, logits, labels, exponentials, peaks, rests, label_sums, losses)
    for row in range(rows.count):
        logsumexps[row] = peaks[row]
        if rows.true_classes:
            label_sums[row] = 1
            losses[row] = logits[row * classes + max(rows.true_classes[row], 0)] - peaks[row]
    take_logarithms(rows, rests, label_sums, losses, logsumexps, factors)
    for row in range(rows.count if gradients else 0):
        factor = v.all(factors[row])
        cotangent = v.all(cotangents[row])
        at = row * classes
        while at < (row + 1) * classes:
            if rows.derivative == LABELS:
                value = factor - (v.at(logits + at) - v.all(peaks[row]))
            elif rows.true_classes:
                value = v.at(exponentials + at) * factor
            else:
                value = v.at(exponentials + at).times_plus(factor, v.all(0) - v.at(labels + at))
            (value * cotangent).put(gradients + at)
            at += v.lanes()
        if rows.true_classes:
            at = row * classes + max(rows.true_classes[row], 0)
            # This is softmax - 1, in an order that does not cancel for a confident row.
            value = v.all(exponentials[at]) - v.all(1) - v.all(rests[row])
            gradients[at] = (value * factor * cotangent).first()
        if logsumexp_cotangents and logsumexp_cotangents[row]:
            at = row * classes
            add_multiple(
                exponentials + at, logsumexp_cotangents[row] / (1 + rests[row]), classes,
                gradients + at,
            )


cdef inline bint has_few_classes(int64_t classes, const real_t* _type) noexcept nogil:
    """Whether a lane per row is quicker."""
    return classes * <int64_t>sizeof(real_t) <= min(5 * VECTOR_BYTES // 2, 112)


cdef bint read_true_classes(
    EntropyJob* job, int64_t first, int64_t count, int32_t* true_classes
) noexcept nogil:
    """`true_class` for several rows. Return whether any is -1."""
    cdef int32_t outside = job.class_count
    cdef int32_t ignored = job.ignored if job.ignores and is_within(job.ignored, outside) else -1
    cdef int32_t missing = 0
    cdef int64_t row
    clean_ids(&job.classes, first, count, outside, true_classes)
    for row in range(count):
        missing |= (true_classes[row] == outside) | (true_classes[row] == ignored)
    for row in range(count if missing else 0):
        true_classes[row] = true_class(job, first + row)
    return missing


cdef void make_labels(
    EntropyJob* job, const Tile* tile, const int32_t* true_classes, real_t* labels
) noexcept nogil:
    cdef int64_t row
    fill(labels, tile.count * tile.width, <real_t>(job.smoothing / tile.width))
    for row in range(tile.count):
        labels[row * tile.width + max(true_classes[row], 0)] += 1 - job.smoothing


cdef void do_short_rows(
    EntropyJob* job, int64_t first, int64_t stop, Buffers* buffers, real_t* kind
) noexcept nogil:
    cdef Floats[real_t] v
    cdef int64_t classes = job.logits.width
    cdef int64_t most_rows = min(TILE_ITEMS // classes, MOST_TILE_MEMBERS)
    cdef real_t losses[MOST_TILE_MEMBERS]
    cdef real_t cotangents[MOST_TILE_MEMBERS]
    cdef real_t logsumexps[MOST_TILE_MEMBERS]
    cdef real_t logsumexp_buffer[MOST_TILE_MEMBERS]
    cdef real_t* logsumexp_cotangents = NULL
    cdef int32_t true_classes[MOST_TILE_MEMBERS]
    cdef const real_t* logits
    cdef const real_t* labels = <real_t*>buffers.labels
    cdef real_t* gradients = NULL
    cdef ShortRows rows
    cdef Tile tile, column
    cdef TileRows own
    cdef bint lacks_labels = False
    cdef bint may_spill
    cdef int64_t row
    rows.derivative = job.derivative
    rows.classes = classes
    rows.has_gradient = job.gradient.data != NULL
    rows.true_classes = NULL
    if has_few_classes(classes, kind):
        most_rows -= most_rows % v.lanes()
    elif goes_by_row(classes, kind) and real_t is float:
        most_rows = 2 * TILE_ITEMS // classes  # the buffers are of float64
    if not (job.labels.data or job.smoothing):
        rows.true_classes = true_classes
    fill(cotangents, min(stop - first + 16, most_rows), 1)
    while first < stop:
        rows.count = min(stop - first, most_rows)
        if 1 < rows.count == stop - first and goes_by_row(classes, kind):
            rows.count -= 1  # so that only the task's last row goes through the buffers
        tile = Tile(0, 0, classes, rows.count)
        column = Tile(0, 0, 1, rows.count)
        own = TileRows(first, NULL)
        may_spill = (stop - first - rows.count) * classes >= v.lanes()
        logits = view_tile(&job.logits, &tile, own, may_spill, <real_t*>buffers.logits)
        if job.labels.data:
            labels = view_tile(&job.labels, &tile, own, may_spill, <real_t*>buffers.labels)
        else:
            lacks_labels = read_true_classes(job, first, rows.count, true_classes)
            if not rows.true_classes:
                make_labels(job, &tile, true_classes, <real_t*>buffers.labels)
        if job.cotangent.data:
            read_tile(&job.cotangent, &column, own, cotangents)
        if job.logsumexp_cotangent.data:
            logsumexp_cotangents = logsumexp_buffer
            read_tile(&job.logsumexp_cotangent, &column, own, logsumexp_buffer)
        if job.gradient.data:
            gradients = tile_in_place(
                &job.gradient, &tile, own, may_spill, <real_t*>buffers.gradient
            )
        rows.ahead.logits = element(&job.logits, 0, first + rows.count, 0)
        rows.ahead.labels = <const char*>labels
        if job.labels.data:
            rows.ahead.labels = element(&job.labels, 0, first + rows.count, 0)
        rows.ahead.gradient = rows.ahead.logits
        if job.gradient.data:
            rows.ahead.gradient = element(&job.gradient, 0, first, 0)
        if has_few_classes(classes, kind):
            do_rows_in_lanes(
                rows, logits, labels, cotangents, losses, gradients, logsumexps,
                logsumexp_cotangents,
            )
        else:
            do_rows_in_steps(
                rows, logits, labels, cotangents, losses, gradients, logsumexps,
                logsumexp_cotangents,
            )
        write_tile(&job.loss, &column, own, losses, False)
        if job.logsumexp.data:
            write_tile(&job.logsumexp, &column, own, logsumexps, False)
        if gradients == <real_t*>buffers.gradient:
            write_tile(&job.gradient, &tile, own, gradients, False)
        for row in range(rows.count if lacks_labels else 0):
            if true_classes[row] < 0:
                clear_row(job, first + row)
        first += rows.count
