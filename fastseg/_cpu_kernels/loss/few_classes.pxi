# Cross-entropy for rows of a few classes, with one row per vector lane.

cdef void do_lanes_of_rows(
    Derivative derivative, int64_t classes, const real_t* logits, const real_t* labels,
    const real_t* cotangents, real_t* losses, real_t* gradients,
) noexcept nogil:
    """Compute as many contiguous rows as a vector has lanes."""
    cdef Floats[real_t] below[FEW_CLASSES]
    cdef Floats[real_t] label[FEW_CLASSES]
    cdef Floats[real_t] exponential[FEW_CLASSES]
    cdef Floats[real_t] v, zero, peak, peaks, rest, label_sum, label_dot, log_sum, scale, value
    cdef int64_t k
    zero = peaks = rest = label_sum = label_dot = v.all(0)
    peak = v.all(-INFINITY)
    for k in range(classes):
        below[k] = v.every(logits + k, classes)
        peak = peak.max(below[k])
    for k in range(classes):
        below[k] = below[k] - peak
        exponential[k] = below[k].exp()
        peaks = peaks + exponential[k].where_equal(below[k], zero)
        rest = rest + exponential[k].where_unequal(below[k], zero)
        label[k] = v.every(labels + k, classes)
        label_sum = label_sum + label[k]
        label_dot = label[k].times_plus(below[k].where_unequal(label[k], zero), label_dot)
    log_sum = (peaks - v.all(1) + rest).log1p()
    (label_sum * log_sum - label_dot).put(losses)
    if not gradients:
        return
    scale = (label_sum if derivative == LOGITS else v.all(1)) / (peaks + rest)
    for k in range(classes):
        if derivative == LABELS:
            value = log_sum - below[k]
        else:
            value = exponential[k].times_plus(scale, zero - label[k])
        (value * v.at(cotangents)).put_every(gradients + k, classes)


cdef void do_short_rows(
    EntropyJob* job, int64_t first, int64_t stop, Buffers* buffers, real_t* _type
) noexcept nogil:
    cdef Floats[real_t] v
    cdef int64_t classes = job.logits.width
    cdef int64_t most_rows = min(TILE_ITEMS // classes // 16 * 16, MOST_TILE_MEMBERS)
    cdef real_t losses[MOST_TILE_MEMBERS]
    cdef real_t cotangents[MOST_TILE_MEMBERS]
    cdef int64_t true_classes[MOST_TILE_MEMBERS]
    cdef real_t* logits = <real_t*>buffers.logits
    cdef real_t* labels = <real_t*>buffers.labels
    cdef real_t* gradients = <real_t*>buffers.gradient
    cdef real_t spread_label = job.smoothing / classes
    cdef Tile tile, column
    cdef TileRows rows
    cdef int64_t k
    fill(cotangents, min(stop - first + 16, most_rows), 1)
    while first < stop:
        tile = Tile(0, 0, classes, min(stop - first, most_rows))
        column = Tile(0, 0, 1, tile.count)
        rows = TileRows(first, NULL)
        read_tile(&job.logits, &tile, rows, logits)
        if job.cotangent.data:
            read_tile(&job.cotangent, &column, rows, cotangents)
        if job.labels.data:
            read_tile(&job.labels, &tile, rows, labels)
        else:
            fill(labels, tile.count * classes, spread_label)
            for k in range(tile.count):
                true_classes[k] = true_class(job, first + k)
                labels[k * classes + max(true_classes[k], 0)] += 1 - job.smoothing
        k = 0
        while k < tile.count:
            do_lanes_of_rows(
                job.derivative,
                classes,
                logits + k * classes,
                labels + k * classes,
                cotangents + k,
                losses + k,
                gradients + k * classes if job.gradient.data else NULL,
            )
            k += v.lanes()
        write_tile(&job.loss, &column, rows, losses, False)
        if job.gradient.data:
            write_tile(&job.gradient, &tile, rows, gradients, False)
        for k in range(0 if job.labels.data else tile.count):
            if true_classes[k] < 0:
                clear_row(job, first + k)
        first += tile.count
