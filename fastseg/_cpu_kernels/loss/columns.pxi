# Cross-entropy down the columns of a block, (outer, classes, inner), with one column per lane.
#
# A task takes some adjacent columns, and reads all their classes two or three times, a tile at a
# time: for the peaks, for the sums, and for the gradient. A tile's rows are packed, so a row's last
# vector may spill into the next row, in lanes that are never used.

cdef enum:
    TILE_COLUMNS = 128
    MOST_TILE_CLASSES = 32
    # float32 holds every integer below this.
    EXACT_INTEGERS = 1 << 24

# What is known of each column. Each sum is followed by its rounding error.
cdef enum:
    TRUE_PLACE, IS_COUNTED, HIGHEST, TIES, COTANGENT, FACTOR
    REST, REST_ERROR, LABEL_SUM, LABEL_SUM_ERROR, LABEL_DOT, LABEL_DOT_ERROR
    COLUMN_FACTS


cdef struct Columns:
    Tile tile
    int64_t first_class
    int64_t tile_classes  # a power of two
    int64_t first_row  # of the loss
    int64_t true_classes[TILE_COLUMNS]
    double on  # what the true class has beyond the others
    double off
    Buffers buffers


cdef inline real_t* fact(real_t* facts, int name, int64_t column) noexcept nogil:
    return facts + name * TILE_COLUMNS + column


cdef inline void clear_facts(real_t* facts, int64_t width) noexcept nogil:
    cdef Floats[real_t] v
    cdef int64_t k = 0
    cdef int name
    while k < width:
        for name in range(COLUMN_FACTS):
            v.all(0).put(fact(facts, name, k))
        v.all(-INFINITY).put(fact(facts, HIGHEST, k))
        v.all(1).put(fact(facts, IS_COUNTED, k))
        v.all(1).put(fact(facts, COTANGENT, k))
        k += v.lanes()


cdef inline void add_compensated(real_t* total, const real_t* term) noexcept nogil:
    """Kahan's sum of a vector. An infinite total has no error."""
    cdef Floats[real_t] v, corrected, updated, error
    corrected = v.at(term) - v.at(total + TILE_COLUMNS)
    updated = v.at(total) + corrected
    error = updated - v.at(total) - corrected
    error.where_equal(error - error, v.all(0)).put(total + TILE_COLUMNS)
    updated.put(total)


cdef bint next_classes(const EntropyJob* job, Columns* columns, real_t* logits) noexcept nogil:
    """Read the next tile of logits. After the last, return False and start again."""
    cdef Tile* tile = &columns.tile
    cdef int64_t classes = job.logits.rows
    cdef int64_t row
    columns.first_class += tile.count
    tile.count = min(classes - columns.first_class, columns.tile_classes)
    if not tile.count:
        columns.first_class = 0
        return False
    cdef int64_t upcoming_class = columns.first_class + tile.count
    for row in range(upcoming_class, min(upcoming_class + tile.count, classes)):
        prefetch_row(
            element(&job.logits, tile.outer, row, tile.first_column),
            tile.width * job.logits.item_size,
        )
    read_tile(&job.logits, tile, TileRows(columns.first_class, NULL), logits)
    return True


cdef void prepare_labels(
    const EntropyJob* job, const Columns* columns, real_t* facts, real_t* labels
) noexcept nogil:
    """Read a tile of dense labels, or keep each true class where a float can hold it."""
    cdef int64_t k
    if job.labels.data:
        read_tile(&job.labels, &columns.tile, TileRows(columns.first_class, NULL), labels)
    elif job.class_count > EXACT_INTEGERS and columns.first_class % EXACT_INTEGERS == 0:
        for k in range(columns.tile.width):
            fact(facts, TRUE_PLACE, k)[0] = columns.true_classes[k] - columns.first_class


cdef void raise_peaks(const Tile* tile, const real_t* logits, real_t* facts) noexcept nogil:
    cdef Floats[real_t] v, peak
    cdef int64_t k = 0
    cdef int64_t row
    while k < tile.width:
        peak = v.at(fact(facts, HIGHEST, k))
        for row in range(tile.count):
            peak = peak.max(v.at(logits + row * tile.width + k))
        peak.put(fact(facts, HIGHEST, k))
        k += v.lanes()


cdef void add_to_sums(
    const Columns* columns, const real_t* logits, const real_t* labels, real_t* facts
) noexcept nogil:
    cdef Floats[real_t] v, zero, peak, peaks, rest, label_sum, label_dot, below, exponential, label
    cdef Floats[real_t] on, off, place
    cdef Tile tile = columns.tile
    cdef real_t terms[3][16]
    cdef int64_t k = 0
    cdef int64_t row
    zero = v.all(0)
    on = v.all(columns.on)
    off = v.all(columns.off)
    while k < tile.width:
        place = v.at(fact(facts, TRUE_PLACE, k)) - v.all(columns.first_class % EXACT_INTEGERS)
        peak = v.at(fact(facts, HIGHEST, k))
        peaks = v.at(fact(facts, TIES, k))
        rest = label_sum = label_dot = zero
        for row in range(tile.count):
            below = v.at(logits + row * tile.width + k) - peak
            exponential = below.exp()
            peaks = peaks + exponential.where_equal(below, zero)
            rest = rest + exponential.where_unequal(below, zero)
            if labels:
                label = v.at(labels + row * tile.width + k)
            else:
                label = off + on.where_equal(place, zero)
                place = place - v.all(1)
            label_sum = label_sum + label
            label_dot = label.times_plus(below.where_unequal(label, zero), label_dot)
        peaks.put(fact(facts, TIES, k))
        rest.put(terms[0])
        label_sum.put(terms[1])
        label_dot.put(terms[2])
        add_compensated(fact(facts, REST, k), terms[0])
        add_compensated(fact(facts, LABEL_SUM, k), terms[1])
        add_compensated(fact(facts, LABEL_DOT, k), terms[2])
        k += v.lanes()


cdef void finish_columns(
    const EntropyJob* job, const Columns* columns, real_t* facts
) noexcept nogil:
    """Write the results, and work out each gradient's factor for its exponentials."""
    cdef Tile column = Tile(0, 0, 1, columns.tile.width)
    cdef TileRows rows = TileRows(columns.first_row, NULL)
    cdef real_t losses[TILE_COLUMNS]
    cdef real_t logsumexps[TILE_COLUMNS]
    cdef Floats[real_t] v, zero, is_counted, rest, log_sum, label_sum, value
    cdef int64_t k = 0
    if job.cotangent.data:
        read_tile(&job.cotangent, &column, rows, fact(facts, COTANGENT, 0))
    if job.logsumexp_cotangent.data:
        read_tile(&job.logsumexp_cotangent, &column, rows, fact(facts, FACTOR, 0))
    zero = v.all(0)
    while k < column.count:
        is_counted = v.at(fact(facts, IS_COUNTED, k))
        rest = v.at(fact(facts, TIES, k)) - v.all(1) + v.at(fact(facts, REST, k))
        log_sum = rest.log1p()
        label_sum = v.at(fact(facts, LABEL_SUM, k))
        value = label_sum * log_sum - v.at(fact(facts, LABEL_DOT, k))
        value.where_unequal(is_counted, zero).put(losses + k)
        value = v.at(fact(facts, HIGHEST, k)) + log_sum
        value.where_unequal(is_counted, zero).put(logsumexps + k)
        value = label_sum if job.derivative == LOGITS else v.all(1)
        value = value.times_plus(v.at(fact(facts, COTANGENT, k)), v.at(fact(facts, FACTOR, k)))
        (value * share_of_peak(rest)).put(fact(facts, FACTOR, k))
        k += v.lanes()
    write_tile(&job.loss, &column, rows, losses, False)
    if job.logsumexp.data:
        write_tile(&job.logsumexp, &column, rows, logsumexps, False)


cdef void differentiate_columns(
    const Columns* columns, const real_t* logits, const real_t* labels, real_t* facts,
    real_t* gradient,
) noexcept nogil:
    cdef Floats[real_t] v, on, off, place, label, exponential, value
    cdef Tile tile = columns.tile
    cdef int64_t row, k, at
    on = v.all(columns.on)
    off = v.all(columns.off)
    for row in range(tile.count):
        place = v.all(columns.first_class % EXACT_INTEGERS + row)
        k = 0
        while k < tile.width:
            at = row * tile.width + k
            exponential = (v.at(logits + at) - v.at(fact(facts, HIGHEST, k))).exp()
            if labels:
                label = v.at(labels + at)
            else:
                label = off + on.where_equal(v.at(fact(facts, TRUE_PLACE, k)), place)
            value = v.all(0) - label * v.at(fact(facts, COTANGENT, k))
            value = exponential.times_plus(v.at(fact(facts, FACTOR, k)), value)
            value.where_unequal(v.at(fact(facts, IS_COUNTED, k)), v.all(0)).put(gradient + at)
            k += v.lanes()


cdef void do_columns(EntropyJob* job, int64_t task, real_t* _type) noexcept nogil:
    cdef Columns columns
    cdef real_t facts[COLUMN_FACTS * TILE_COLUMNS]
    cdef real_t* logits = <real_t*>columns.buffers.logits
    cdef real_t* labels = <real_t*>columns.buffers.labels if job.labels.data else NULL
    cdef real_t* gradient = <real_t*>columns.buffers.gradient
    cdef Tile* tile = &columns.tile
    cdef int64_t inner = job.logits.width
    cdef int64_t first = task % job.tiles * TILE_COLUMNS
    cdef int64_t k, label
    tile[0] = Tile(task // job.tiles, first, min(inner - first, TILE_COLUMNS), 0)
    columns.first_class = 0
    columns.tile_classes = MOST_TILE_CLASSES
    while columns.tile_classes * tile.width > TILE_ITEMS:
        columns.tile_classes //= 2
    columns.first_row = tile.outer * inner + first
    columns.on = 1 - job.smoothing
    columns.off = job.smoothing / job.class_count
    clear_facts(facts, tile.width)
    for k in range(0 if labels else tile.width):
        columns.true_classes[k] = label = true_class(job, columns.first_row + k)
        fact(facts, TRUE_PLACE, k)[0] = label
        if label < 0:
            fact(facts, IS_COUNTED, k)[0] = 0
    while next_classes(job, &columns, logits):
        raise_peaks(tile, logits, facts)
    while next_classes(job, &columns, logits):
        prepare_labels(job, &columns, facts, labels)
        add_to_sums(&columns, logits, labels, facts)
    finish_columns(job, &columns, facts)
    while job.gradient.data and next_classes(job, &columns, logits):
        prepare_labels(job, &columns, facts, labels)
        differentiate_columns(&columns, logits, labels, facts, gradient)
        write_tile(&job.gradient, tile, TileRows(columns.first_class, NULL), gradient, False)


cdef void columns_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef EntropyJob* job = <EntropyJob*>shared
    if job.logits.type == FLOAT64:
        do_columns(job, task, <double*>NULL)
    else:
        do_columns(job, task, <float*>NULL)


cdef int run_columns(EntropyJob* job) except -1:
    if job.derivative == LABELS:
        raise ValueError("the labels' derivative needs the classes last")
    note_path("columns of classes", True)
    job.tiles = divide_up(job.logits.width, TILE_COLUMNS)
    cdef double work = 16.0 * job.logits.outer * job.logits.rows * job.logits.width
    return run_tasks(columns_task, job, job.logits.outer * job.tiles, work)
