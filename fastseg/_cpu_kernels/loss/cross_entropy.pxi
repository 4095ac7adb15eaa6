# The cross-entropy primitives.
#
# A long row is read once, in tiles that fit the first-level cache. Each tile is summarised (see
# summaries.pxi), and its exponentials are stored, or *parked*. Once the summaries are merged, a
# second pass rescales the exponentials into the gradient. Short rows go to short_rows.pxi, and
# classes that are not last to columns.pxi.
#
# An integer label is treated as the same small label for every class (the smoothing), plus a
# correction at the true class.

# Where the exponentials are kept between the passes. NOWHERE recomputes them if they are needed.
cdef enum Parking:
    NOWHERE, IN_GRADIENT, IN_SCRATCH

cdef enum:
    # A row with more tiles than this is split into tasks, as are rows too few for the threads.
    MOST_TILES_PER_THREAD = 256
    TILES_PER_TASK = 16


cdef struct EntropyJob:
    Block logits
    Block labels
    Block loss
    Block gradient
    Block cotangent
    Block logsumexp
    Block logsumexp_cotangent
    Derivative derivative
    Ids classes
    int64_t class_count
    bint ignores
    int64_t ignored
    double smoothing
    int64_t tiles  # per row
    int64_t task_rows
    Summary* summaries  # per split row: one per tile, and then the merged one
    bint is_differentiating
    Parking parking
    char* scratch  # one row per thread
    int64_t scratch_bytes
    int fault


cdef struct Buffers:
    double logits[BUFFER_ITEMS]
    double labels[BUFFER_ITEMS]
    double gradient[BUFFER_ITEMS]
    char* scratch


cdef inline bint has_short_rows(const EntropyJob* job) noexcept nogil:
    """Whether to take several rows at once. Finishing one alone costs more with integer labels."""
    return job.logits.width < (128 if job.labels.data else 256)


cdef inline double read_one(const Block* block, int64_t row, int64_t column) noexcept nogil:
    cdef const char* address = element(block, 0, row, column)
    cdef double value
    if block.type == FLOAT32:
        return (<const float*>address)[0]
    widen(address, block.type, &value, 1)
    return value


cdef inline void write_one(
    const Block* block, int64_t row, int64_t column, double value
) noexcept nogil:
    cdef char* address = element(block, 0, row, column)
    if block.type == FLOAT32:
        (<float*>address)[0] = value
    else:
        narrow(&value, address, block.type, 1)


cdef inline double cotangent_of(const EntropyJob* job, int64_t row) noexcept nogil:
    return read_one(&job.cotangent, row, 0) if job.cotangent.data else 1


cdef inline double logsumexp_cotangent_of(const EntropyJob* job, int64_t row) noexcept nogil:
    return read_one(&job.logsumexp_cotangent, row, 0) if job.logsumexp_cotangent.data else 0


cdef inline const real_t* view_labels(
    const EntropyJob* job, const Tile* tile, int64_t row, real_t* buffer
) noexcept nogil:
    cdef TileRows rows = TileRows(row, NULL)
    return view_tile(&job.labels, tile, rows, True, buffer) if job.labels.data else buffer


cdef inline Tile tile_at(const EntropyJob* job, int64_t index) noexcept nogil:
    cdef int64_t first = index * TILE_ITEMS
    return Tile(0, first, min(job.logits.width - first, TILE_ITEMS), 1)


cdef inline const char* upcoming(const Block* block, int64_t row, const Tile* tile) noexcept nogil:
    cdef int64_t bytes_ahead = max(tile.width * block.item_size, 2 * BYTES_AHEAD)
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
    cdef Summary summary = summarise(logits, labels, exponentials, tile.width, ahead)
    if job.parking == IN_GRADIENT and exponentials == <real_t*>buffers.gradient:
        write_tile(&job.gradient, &tile, rows, exponentials, False)
    return summary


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
    if is_parked and not through_logsumexp:  # the usual case, in a loop with no tests
        while k + v.lanes() <= tile.width:
            share = v.at(sources + k).times_plus(scale, v.all(0) - v.at(labels + k))
            (share * cotangent).put(gradient + k)
            k += v.lanes()
    while k < tile.width:
        left = tile.width - k
        value = v.at_most(sources + k, left, 0)
        if job.derivative == LABELS:
            share = (center - value + scale) * cotangent
        else:
            if not is_parked:
                value = (value - center).exp()
            share = value.times_plus(scale, v.all(0) - v.at_most(labels + k, left, 0)) * cotangent
            if through_logsumexp:
                share = value.times_plus(v.all(through_logsumexp), share)
        share.put_at_most(gradient + k, left)
        k += v.lanes()
    if gradient == buffer:
        write_tile(&job.gradient, &tile, rows, buffer, False)


cdef inline int64_t true_class(EntropyJob* job, int64_t row) noexcept nogil:
    """A row's integer label, or -1 if the row is ignored or the label is bad."""
    cdef int64_t label = id_at(&job.classes, row)
    if job.ignores and label == job.ignored:
        return -1
    if is_within(label, job.class_count):
        return label
    raise_flag(&job.fault)
    return -1


cdef void clear_row(const EntropyJob* job, int64_t row) noexcept nogil:
    write_one(&job.loss, row, 0, 0)
    if job.logsumexp.data:
        write_one(&job.logsumexp, row, 0, 0)
    if job.gradient.data:
        memset(element(&job.gradient, 0, row, 0), 0, job.gradient.width * job.gradient.item_size)


cdef void finish_row(EntropyJob* job, int64_t row, const Summary* whole) noexcept nogil:
    """Write the loss and, for an integer label, correct the gradient at the true class."""
    cdef double log_sum = log1p(whole.rest)
    cdef double loss = whole.label_sum * log_sum - whole.label_dot
    cdef double below, softmax, target, share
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
            target = 1 - job.smoothing + job.smoothing / job.logits.width
            share = (softmax - target) * cotangent_of(job, row)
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


cdef void run_entropy_task(EntropyJob* job, int64_t task, int thread, real_t* kind) noexcept nogil:
    cdef Buffers buffers
    cdef int64_t first = task * job.task_rows
    cdef int64_t stop = min(first + job.task_rows, job.logits.rows)
    if has_short_rows(job):
        do_short_rows(job, first, stop, &buffers, kind)
        return
    if not job.labels.data:
        fill(<real_t*>buffers.labels, BUFFER_ITEMS, <real_t>(job.smoothing / job.logits.width))
    buffers.scratch = job.scratch + thread * job.scratch_bytes
    if job.summaries:
        do_tiles(job, task, &buffers, kind)
    else:
        do_long_rows(job, first, stop, &buffers, kind)


cdef void entropy_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef EntropyJob* job = <EntropyJob*>shared
    if job.logits.type == FLOAT64:
        run_entropy_task(job, task, thread, <double*>NULL)
    else:
        run_entropy_task(job, task, thread, <float*>NULL)


cdef void split_row_task(void* shared, int64_t row, int _thread) noexcept nogil:
    """Merge a split row's summaries after the first pass, or finish it after the second."""
    cdef EntropyJob* job = <EntropyJob*>shared
    cdef Summary* tiles = job.summaries + row * (job.tiles + 1)
    if job.is_differentiating:
        finish_row(job, row, tiles + job.tiles)
    else:
        tiles[job.tiles] = merge_summaries(tiles, job.tiles)


cdef Parking choose_parking(const EntropyJob* job, bint splits_rows) noexcept nogil:
    if not job.gradient.data or job.derivative == LABELS:
        return NOWHERE
    if job.gradient.item_size > 2:
        return IN_GRADIENT
    # A 16-bit gradient would round the exponentials.
    return NOWHERE if splits_rows else IN_SCRATCH


cdef int run_whole_rows(EntropyJob* job, int threads, double work) except -1:
    cdef int64_t tasks = divide_up(job.logits.rows, job.task_rows)
    threads = min(threads, tasks)
    if job.parking == IN_SCRATCH:
        job.scratch_bytes = job.tiles * TILE_ITEMS * max(job.logits.item_size, 4)
    cdef cnp.ndarray scratch = new_scratch(threads * job.scratch_bytes)
    job.scratch = aligned(scratch)
    return run_on_threads(entropy_task, job, tasks, threads, work)


cdef int run_split_rows(EntropyJob* job, int threads, double work) except -1:
    cdef int64_t rows = job.logits.rows
    cdef cnp.ndarray summaries = new_scratch(rows * (job.tiles + 1.0) * sizeof(Summary))
    cdef int64_t tasks = rows * divide_up(job.tiles, TILES_PER_TASK)
    job.summaries = <Summary*>aligned(summaries)
    run_on_threads(entropy_task, job, tasks, threads, work)
    run_tasks(split_row_task, job, rows, summaries.nbytes)
    job.is_differentiating = True
    if job.gradient.data:
        run_on_threads(entropy_task, job, tasks, threads, work)
    return run_tasks(split_row_task, job, rows, 0)


cdef int run_cross_entropy(
    EntropyJob* job, cnp.ndarray logits, loss, gradient, cotangent, logsumexp, logsumexp_cotangent
) except -1:
    job.logits = block_of(logits)
    job.loss = block_of(loss)
    job.gradient = block_of(gradient)
    job.cotangent = block_of(cotangent)
    job.logsumexp = block_of(logsumexp)
    job.logsumexp_cotangent = block_of(logsumexp_cotangent)
    job.class_count = cnp.PyArray_DIM(logits, 1)
    if cnp.PyArray_NDIM(logits) == 3:
        return run_columns(job)
    job.tiles = divide_up(job.logits.width, TILE_ITEMS)
    job.task_rows = divide_up(ITEMS_PER_TASK // 2, job.logits.width)
    cdef double work = 16.0 * job.logits.rows * job.logits.width
    # The tiles and their order are the same either way, so this may depend on the threads.
    cdef int threads = threads_for(work)
    cdef bint are_few = threads > 1 and job.logits.rows < 4 * threads and job.tiles > TILES_PER_TASK
    cdef bint splits_rows = are_few or job.tiles > MOST_TILES_PER_THREAD
    job.parking = choose_parking(job, splits_rows)
    note_path("short rows", has_short_rows(job))
    note_path("chunks of classes", job.tiles > 1)
    note_path("split rows", splits_rows)
    if splits_rows:
        return run_split_rows(job, threads, work)
    return run_whole_rows(job, threads, work)


cpdef cross_entropy(
    logits, labels, loss, gradient=None, int derivative=BACKPROP, cotangent=None, logsumexp=None,
    logsumexp_cotangent=None,
):
    cdef EntropyJob job
    if derivative not in (BACKPROP, LOGITS, LABELS):
        raise ValueError(f"the CPU kernels have no derivative {derivative}")
    memset(&job, 0, sizeof(job))
    job.labels = block_of(labels)
    job.derivative = <Derivative>derivative
    run_cross_entropy(&job, logits, loss, gradient, cotangent, logsumexp, logsumexp_cotangent)


cpdef bint sparse_cross_entropy(
    logits, labels, ignore_index, double smoothing, loss, gradient=None, cotangent=None,
    logsumexp=None, logsumexp_cotangent=None,
):
    cdef EntropyJob job
    memset(&job, 0, sizeof(job))
    job.classes = ids_of(labels)
    job.ignores = ignore_index is not None
    job.ignored = ignore_index or 0
    job.smoothing = smoothing
    run_cross_entropy(&job, logits, loss, gradient, cotangent, logsumexp, logsumexp_cotangent)
    return job.fault != 0
