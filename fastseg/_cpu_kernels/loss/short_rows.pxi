# Cross-entropy for short rows, a tile of them at a time.
#
# A row's logarithm and division would cost as much as dozens of its classes, so they are taken for
# a vector of rows at once. The other steps are in few_classes.pxi and four_rows.pxi.

cdef struct ShortRows:
    Derivative derivative
    int64_t classes
    int64_t count
    Upcoming ahead
    const int32_t* true_classes  # if the labels are a 1 for these, and have not been written out


cdef inline void exponentiate_all(
    const real_t* below, real_t* exponentials, int64_t count, Upcoming ahead
) noexcept nogil:
    """As the longest step, it does all the prefetching, which would stall a shorter one."""
    cdef Floats[real_t] v, a, b, c, d
    cdef int64_t lanes = v.lanes()
    cdef int64_t k = 0
    while k + 4 * lanes <= count:
        prefetch_stream(ahead.logits, 4 * VECTOR_BYTES, k * sizeof(real_t))
        prefetch_stream(ahead.labels, 4 * VECTOR_BYTES, k * sizeof(real_t))
        prefetch_stream(ahead.gradient, 4 * VECTOR_BYTES, k * sizeof(real_t))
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


cdef inline void take_logarithms(
    ShortRows rows, const real_t* rests, const real_t* label_sums, real_t* losses,
    real_t* logsumexps, real_t* factors, real_t* logsumexp_factors,
) noexcept nogil:
    """A row's *factor* turns its exponentials into its softmax, or a multiple of that.

    At first, `losses` holds the labels' dots, `logsumexps` the peaks, and `logsumexp_factors`,
    unless it is null, the cotangents of the logsumexps.
    """
    cdef Floats[real_t] v, log_sum, share, factor
    cdef int64_t row = 0
    while row < rows.count:
        log_sum = v.at(rests + row).log1p()
        (v.at(label_sums + row) * log_sum - v.at(losses + row)).put(losses + row)
        (v.at(logsumexps + row) + log_sum).put(logsumexps + row)
        share = share_of_peak(v.at(rests + row))
        factor = share * v.at(label_sums + row) if rows.derivative == LOGITS else share
        (log_sum if rows.derivative == LABELS else factor).put(factors + row)
        if logsumexp_factors:
            (share * v.at(logsumexp_factors + row)).put(logsumexp_factors + row)
        row += v.lanes()


cdef inline bint has_few_classes(int64_t classes, const real_t* _type) noexcept nogil:
    """Whether a lane per row is quicker."""
    return classes * <int64_t>sizeof(real_t) <= min(2 * VECTOR_BYTES + 8, 112)


cdef inline int64_t rows_per_tile(const EntropyJob* job, const real_t* kind) noexcept nogil:
    """A multiple of the rows that the loops take at a time."""
    cdef Floats[real_t] v
    cdef int64_t classes = job.logits.width
    if has_few_classes(classes, kind):
        return min(TILE_ITEMS // classes, MOST_TILE_MEMBERS) & -v.lanes()
    # Dense labels are a third stream, and the first-level cache must hold two tiles of each.
    cdef int64_t items = (TILE_BYTES // 2 if job.labels.data else TILE_BYTES) // sizeof(real_t)
    return clamp(items // classes, 4, MOST_TILE_MEMBERS) & -4


cdef inline bint spills_within(
    int64_t classes, int64_t rows, int64_t later_rows, const real_t* kind
) noexcept nogil:
    """Whether the loops of a tile touch nothing but its rows and the later ones of its task."""
    cdef Floats[real_t] v
    if has_few_classes(classes, kind):
        return later_rows * classes >= v.lanes()
    return rows % 4 == 0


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
    cdef int64_t classes = job.logits.width
    cdef int64_t most_rows = rows_per_tile(job, kind)
    cdef real_t losses[MOST_TILE_MEMBERS]
    cdef real_t cotangents[MOST_TILE_MEMBERS]
    cdef real_t logsumexps[MOST_TILE_MEMBERS]
    cdef real_t logsumexp_buffer[MOST_TILE_MEMBERS]
    cdef real_t* logsumexp_factors = NULL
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
    rows.true_classes = NULL
    if not (job.labels.data or job.smoothing):
        rows.true_classes = true_classes
    fill(cotangents, min(stop - first + 16, most_rows), 1)
    while first < stop:
        rows.count = min(stop - first, most_rows)
        tile = Tile(0, 0, classes, rows.count)
        column = Tile(0, 0, 1, rows.count)
        own = TileRows(first, NULL)
        may_spill = spills_within(classes, rows.count, stop - first - rows.count, kind)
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
            logsumexp_factors = logsumexp_buffer
            read_tile(&job.logsumexp_cotangent, &column, own, logsumexp_buffer)
        if job.gradient.data:
            gradients = tile_in_place(
                &job.gradient, &tile, own, may_spill, <real_t*>buffers.gradient
            )
        rows.ahead.logits = element(&job.logits, 0, first + rows.count, 0)
        rows.ahead.labels = rows.ahead.logits
        if job.labels.data:
            rows.ahead.labels = element(&job.labels, 0, first + rows.count, 0)
        rows.ahead.gradient = rows.ahead.logits
        if job.gradient.data:
            rows.ahead.gradient = element(&job.gradient, 0, first, 0)
        if has_few_classes(classes, kind):
            do_rows_in_lanes(
                rows, logits, labels, cotangents, losses, gradients, logsumexps,
                logsumexp_factors,
            )
        else:
            do_rows_by_fours(
                rows, logits, labels, cotangents, losses, gradients, logsumexps,
                logsumexp_factors,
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
