# Cross-entropy for long rows, each of which is read once, in tiles that fit the first-level cache.
#
# Each tile is summarised (see summaries.pxi), and its exponentials are stored, or *parked*. Once
# the summaries are merged, a second pass rescales the exponentials into the gradient.

cdef inline const real_t* view_labels(
    const EntropyJob* job, const Tile* tile, int64_t row, real_t* buffer
) noexcept nogil:
    cdef TileRows rows = TileRows(row, NULL)
    return view_tile(&job.labels, tile, rows, True, buffer) if job.labels.data else buffer


cdef inline Tile tile_at(const EntropyJob* job, int64_t index) noexcept nogil:
    cdef int64_t first = index * TILE_ITEMS
    return Tile(0, first, min(job.logits.width - first, TILE_ITEMS), 1)


cdef inline const char* upcoming(const Block* block, int64_t row, const Tile* tile) noexcept nogil:
    cdef int64_t bytes_ahead = max(tile.width * block.item_size, BYTES_AHEAD)
    return beyond(element(block, 0, row, tile.first_column), bytes_ahead)


cdef Summary summarise_tile(
    const EntropyJob* job, int64_t row, int64_t index, Buffers* buffers, real_t* _type
) noexcept nogil:
    cdef Tile tile = tile_at(job, index)
    cdef TileRows rows = TileRows(row, NULL)
    cdef real_t* exponentials = <real_t*>buffers.gradient
    cdef const real_t* logits = view_tile(&job.logits, &tile, rows, True, <real_t*>buffers.logits)
    cdef const real_t* labels = view_labels(job, &tile, row, <real_t*>buffers.labels)
    if job.parking == IN_SCRATCH:
        exponentials = <real_t*>buffers.scratch + tile.first_column
    elif job.parking == IN_GRADIENT:
        exponentials = tile_in_place(&job.gradient, &tile, rows, True, exponentials)
    cdef Upcoming ahead
    ahead.logits = upcoming(&job.logits, row, &tile)
    ahead.labels = upcoming(&job.labels, row, &tile) if job.labels.data else <const char*>labels
    ahead.gradient = upcoming(&job.gradient, row, &tile) if job.gradient.data else ahead.logits
    cdef real_t peak = largest_of(logits, tile.width)
    cdef Summary summary
    if job.labels.data or job.smoothing:
        summary = summarise(logits, peak, True, labels, exponentials, tile.width, ahead)
    else:
        summary = summarise(logits, peak, False, labels, exponentials, tile.width, ahead)
    summary.rest = mended_rest(summary.rest, exponentials, tile.width)
    if job.parking == IN_GRADIENT and exponentials == <real_t*>buffers.gradient:
        write_tile(&job.gradient, &tile, rows, exponentials, False)
    return summary


cdef inline Floats[real_t] softmax_less_labels(
    Floats[real_t] exponential, Floats[real_t] scale, const real_t* labels, int64_t count
) noexcept nogil:
    cdef Floats[real_t] v
    return exponential.times_plus(scale, v.all(0) - v.at_most(labels, count, 0))


cdef inline void scale_some(
    const real_t* exponentials, Floats[real_t] scale, const real_t* labels, Floats[real_t] term,
    Floats[real_t] cotangent, int64_t k, int64_t count, real_t* gradient,
) noexcept nogil:
    cdef Floats[real_t] v, exponential, share
    exponential = v.at_most(exponentials + k, count, 0)
    if labels:
        share = softmax_less_labels(exponential, scale, labels + k, count)
    else:
        share = exponential.times_plus(scale, term)
    (share * cotangent).put_at_most(gradient + k, count)


cdef inline void scale_exponentials(
    const real_t* exponentials, Floats[real_t] scale, const real_t* labels, bint are_equal,
    Floats[real_t] cotangent, int64_t count, real_t* gradient,
) noexcept nogil:
    """The usual gradient. If `are_equal`, a constant, only the first label is read.

    A short first step keeps each later store within one cache line.
    """
    cdef Floats[real_t] v, term
    cdef int64_t k = min(<int64_t>(-<uintptr_t>gradient % VECTOR_BYTES // sizeof(real_t)), count)
    cdef int _step
    term = v.all(0) - v.all(labels[0])
    if are_equal:
        labels = NULL
    scale_some(exponentials, scale, labels, term, cotangent, 0, k, gradient)
    while k + 4 * v.lanes() <= count:
        for _step in range(4):
            scale_some(exponentials, scale, labels, term, cotangent, k, v.lanes(), gradient)
            k += v.lanes()
    while k < count:
        scale_some(exponentials, scale, labels, term, cotangent, k, count - k, gradient)
        k += v.lanes()


cdef void differentiate_tile(
    const EntropyJob* job, int64_t row, int64_t index, double tile_peak, const Summary* whole,
    Buffers* buffers, real_t* _type,
) noexcept nogil:
    cdef Tile tile = tile_at(job, index)
    cdef TileRows rows = TileRows(row, NULL)
    cdef real_t* buffer = <real_t*>buffers.gradient
    cdef real_t* gradient = tile_in_place(&job.gradient, &tile, rows, True, buffer)
    cdef const real_t* sources
    if job.parking == IN_SCRATCH:
        sources = <real_t*>buffers.scratch + tile.first_column
    else:
        sources = view_tile(
            &job.gradient if job.parking else &job.logits, &tile, rows, True, buffer
        )
    cdef bint is_parked = job.parking != NOWHERE
    cdef const real_t* labels = view_labels(job, &tile, row, <real_t*>buffers.labels)
    cdef double to_softmax = 1 / (1 + whole.rest)
    if tile_peak != whole.peak:
        to_softmax *= exp(tile_peak - whole.peak)
    cdef real_t through_logsumexp = to_softmax * logsumexp_cotangent_of(job, row)
    if job.derivative == LOGITS:
        to_softmax *= whole.label_sum
    cdef Floats[real_t] v, center, scale, cotangent, value, share
    cdef int64_t k = 0
    cdef int64_t left
    cotangent = v.all(cotangent_of(job, row))
    if job.derivative == LABELS:
        center = v.all(whole.peak)
        scale = v.all(log1p(whole.rest))
    else:
        center = v.all(center_of(tile_peak))
        scale = v.all(to_softmax)
    if is_parked and not through_logsumexp:
        if job.labels.data:
            scale_exponentials(sources, scale, labels, False, cotangent, tile.width, gradient)
        else:
            scale_exponentials(sources, scale, labels, True, cotangent, tile.width, gradient)
    else:
        while k < tile.width:
            left = tile.width - k
            value = v.at_most(sources + k, left, 0)
            if job.derivative == LABELS:
                share = (center - value + scale) * cotangent
            else:
                if not is_parked:
                    value = (value - center).exp()
                share = softmax_less_labels(value, scale, labels + k, left) * cotangent
                if through_logsumexp:
                    share = value.times_plus(v.all(through_logsumexp), share)
            share.put_at_most(gradient + k, left)
            k += v.lanes()
    if gradient == buffer:
        write_tile(&job.gradient, &tile, rows, buffer, False)


cdef void finish_row(EntropyJob* job, int64_t row, const Summary* whole) noexcept nogil:
    """Write the loss and, for an integer label, correct the gradient at the true class."""
    # `log` is quicker, and as accurate where the sum rounds away little of the rest.
    cdef double log_sum = log(1 + whole.rest) if whole.rest > 2 else log1p(whole.rest)
    cdef double loss = whole.label_sum * log_sum - whole.label_dot
    cdef double below, softmax, share
    cdef int64_t label
    if not job.labels.data:
        label = true_class(job, row)
        if label < 0:
            clear_row(job, row)
            return
        below = read_one(&job.logits, row, label) - whole.peak
        if job.smoothing < 1:
            loss += (1 - job.smoothing) * (log_sum - below)
        if job.gradient.data:
            softmax = exp(below) / (1 + whole.rest)
            share = softmax - (1 - job.smoothing + job.smoothing / job.logits.width)
            if not (below or job.smoothing):
                share = -whole.rest * softmax  # the same, but a confident row's does not cancel
            share *= cotangent_of(job, row)
            if job.logsumexp_cotangent.data:
                share += softmax * logsumexp_cotangent_of(job, row)
            write_one(&job.gradient, row, label, share)
    write_one(&job.loss, row, 0, loss)
    if job.logsumexp.data:
        write_one(&job.logsumexp, row, 0, whole.peak + log_sum)


cdef void do_long_rows(
    EntropyJob* job, int64_t first, int64_t stop, Buffers* buffers, real_t* kind
) noexcept nogil:
    cdef Summary tiles[MOST_TILES_PER_THREAD]
    cdef Summary whole
    cdef int64_t row, index
    for row in range(first, stop):
        if not job.labels.data and true_class(job, row) < 0:
            clear_row(job, row)
            continue
        for index in range(job.tiles):
            tiles[index] = summarise_tile(job, row, index, buffers, kind)
        whole = merge_summaries(tiles, job.tiles)
        # Backwards, since the last tiles are the likeliest to be in the cache still.
        for index in range(job.tiles - 1 if job.gradient.data else -1, -1, -1):
            differentiate_tile(job, row, index, tiles[index].peak, &whole, buffers, kind)
        finish_row(job, row, &whole)


cdef void do_tiles(EntropyJob* job, int64_t task, Buffers* buffers, real_t* kind) noexcept nogil:
    """Summarise or differentiate some tiles of a split row."""
    cdef int64_t row_tasks = divide_up(job.tiles, TILES_PER_TASK)
    cdef int64_t row = task // row_tasks
    cdef int64_t first = task % row_tasks * TILES_PER_TASK
    cdef Summary* tiles = job.summaries + row * (job.tiles + 1)
    cdef int64_t index
    for index in range(first, min(first + TILES_PER_TASK, job.tiles)):
        if job.is_differentiating:
            differentiate_tile(
                job, row, index, tiles[index].peak, tiles + job.tiles, buffers, kind
            )
        else:
            tiles[index] = summarise_tile(job, row, index, buffers, kind)
