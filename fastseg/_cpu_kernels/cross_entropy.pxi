# The cross-entropy primitives.
#
# A long row is read once, in chunks that fit the first-level cache. Each chunk is summarised about
# its own largest logit, and its exponentials are parked in the gradient; once the summaries are
# merged, a second pass rescales them. few_classes.pxi has the loops for short rows.
#
# Integer labels are a constant label (the smoothing) plus a correction at the true class.

# As in _primitives.py.
cdef enum Derivative:
    BACKPROP, LOGITS, LABELS

cdef enum:
    FEW_CLASSES = 24
    # Rows with more chunks than this, and rows too few to share out, are split among threads.
    MOST_CHUNKS_A_THREAD = 256
    CHUNKS_A_TASK = 16
    VECTORS_A_PARTIAL_SUM = 16


cdef struct Summary:
    double peak
    double peaks  # how many logits equal it
    # The sum of exp(logit - peak) over the others, kept apart so that a softmax near 1 is exact.
    double rest
    double label_sum
    double label_dot  # of the labels with logit - peak


cdef struct EntropyJob:
    Block logits
    Block labels
    Block loss
    Block gradient
    Block cotangent
    Derivative derivative
    Ids classes
    bint ignores
    int64_t ignored
    double smoothing
    int64_t chunks  # in a row
    int64_t task_rows
    Summary* summaries  # for split rows: each one's chunks, and then their merger
    bint is_differentiating
    int fault


cdef struct Buffers:
    double logits[BUFFER_ITEMS]
    double labels[BUFFER_ITEMS]
    double gradient[BUFFER_ITEMS]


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


cdef inline const real_t* view_labels(
    const EntropyJob* job, const Tile* tile, int64_t row, real_t* buffer
) noexcept nogil:
    return view_tile(&job.labels, tile, TileRows(row, NULL), buffer) if job.labels.data else buffer


cdef inline Tile chunk_tile(const EntropyJob* job, int64_t chunk) noexcept nogil:
    cdef int64_t first = chunk * TILE_ITEMS
    return Tile(0, first, min(job.logits.width - first, TILE_ITEMS), 1)


cdef inline bint parks_exponentials(const EntropyJob* job) noexcept nogil:
    return job.gradient.data and job.gradient.item_size > 2 and job.derivative != LABELS


cdef inline double center_of(double peak) noexcept nogil:
    """What to subtract from a chunk's logits. Were it -inf, they would turn to NaN."""
    return 0 if peak == -INFINITY else peak


cdef inline real_t largest_of(const real_t* logits, int64_t count) noexcept nogil:
    cdef Floats[real_t] v, even, odd
    cdef int64_t k = 0
    even = odd = v.all(-INFINITY)
    while k + 2 * v.lanes() <= count:
        even = even.max(v.at(logits + k))
        odd = odd.max(v.at(logits + k + v.lanes()))
        k += 2 * v.lanes()
    if k < count:
        even = even.max(v.at(logits + k))
    return even.max(odd).largest()


cdef Summary summarise(
    const real_t* logits, const real_t* labels, real_t* exponentials, int64_t count,
    const char* next_logits, const char* next_labels,
) noexcept nogil:
    """Summarise whole vectors of logits, while the next chunk is fetched."""
    cdef Floats[real_t] v, center, below, label, at_peak
    cdef real_t centers[16]
    cdef Floats[real_t] peaks, rest, label_sum, label_dot, all_rest, all_label_sum, all_label_dot
    cdef real_t peak = largest_of(logits, count)
    cdef int64_t k = 0
    cdef int64_t stop
    center = v.all(center_of(peak))
    center.put(centers)
    exponentiate(logits, centers, 0, exponentials, count, next_logits)
    peaks = all_rest = all_label_sum = all_label_dot = v.all(0)
    while k < count:
        stop = min(count, k + VECTORS_A_PARTIAL_SUM * v.lanes())
        rest = label_sum = label_dot = v.all(0)
        while k < stop:
            prefetch(beyond(next_labels, k * sizeof(real_t)))
            below = v.at(logits + k) - center
            at_peak = v.all(1).where_equal(below, v.all(0))
            peaks = peaks + at_peak
            rest = rest + (v.at(exponentials + k) - at_peak)
            label = v.at(labels + k)
            label_sum = label_sum + label
            label_dot = label.times_plus(below.where_unequal(label, v.all(0)), label_dot)
            k += v.lanes()
        all_rest = all_rest + rest
        all_label_sum = all_label_sum + label_sum
        all_label_dot = all_label_dot + label_dot
    return Summary(peak, peaks.sum(), all_rest.sum(), all_label_sum.sum(), all_label_dot.sum())


cdef Summary summarise_chunk(
    const EntropyJob* job, int64_t row, int64_t chunk, Buffers* buffers, real_t* _type
) noexcept nogil:
    cdef Floats[real_t] v
    cdef Tile tile = chunk_tile(job, chunk)
    cdef TileRows rows = TileRows(row, NULL)
    cdef real_t* logit_buffer = <real_t*>buffers.logits
    cdef real_t* label_buffer = <real_t*>buffers.labels
    cdef real_t* exponentials = <real_t*>buffers.gradient
    cdef const real_t* logits = view_tile(&job.logits, &tile, rows, logit_buffer)
    cdef const real_t* labels = view_labels(job, &tile, row, label_buffer)
    cdef bint is_ragged = tile.width % v.lanes()
    cdef Floats[real_t] spare_labels = v.at(label_buffer + tile.width)
    if is_ragged:
        v.all(-INFINITY).put(logit_buffer + tile.width)
        v.all(0).put(label_buffer + tile.width)
    if parks_exponentials(job):
        exponentials = tile_in_place(&job.gradient, &tile, rows, exponentials)
    cdef int64_t chunk_bytes = max(tile.width * job.logits.item_size, 2048)
    cdef const char* stored_logits = element(&job.logits, 0, row, tile.first_column)
    cdef const char* next_logits = beyond(stored_logits, chunk_bytes)
    cdef const char* next_labels = <const char*>labels
    if job.labels.data:
        next_labels = beyond(element(&job.labels, 0, row, tile.first_column), chunk_bytes)
    cdef int64_t count = divide_up(tile.width, v.lanes()) * v.lanes()
    cdef Summary summary = summarise(logits, labels, exponentials, count, next_logits, next_labels)
    spare_labels.put(label_buffer + tile.width)
    if parks_exponentials(job) and exponentials == <real_t*>buffers.gradient:
        write_tile(&job.gradient, &tile, rows, exponentials, False)
    return summary


cdef Summary merge_summaries(const Summary* chunks, int64_t count) noexcept nogil:
    cdef Summary whole = Summary(-INFINITY, 0, 0, 0, 0)
    cdef const Summary* chunk
    cdef int64_t k
    for k in range(count):
        whole.peak = max(whole.peak, chunks[k].peak)
    for k in range(count):
        chunk = chunks + k
        if chunk.peak == whole.peak:
            whole.peaks += chunk.peaks
            whole.rest += chunk.rest
        else:
            whole.rest += (chunk.peaks + chunk.rest) * exp(chunk.peak - whole.peak)
        whole.label_sum += chunk.label_sum
        whole.label_dot += chunk.label_dot
        if chunk.label_sum:
            whole.label_dot += chunk.label_sum * (center_of(chunk.peak) - whole.peak)
    if not whole.peaks:
        whole.rest = NAN
    return whole


cdef inline double log_of_sum(const Summary* whole) noexcept nogil:
    return log1p(whole.peaks - 1 + whole.rest)


cdef void differentiate_chunk(
    const EntropyJob* job, int64_t row, int64_t chunk, double chunk_peak, const Summary* whole,
    Buffers* buffers, real_t* _type,
) noexcept nogil:
    cdef Tile tile = chunk_tile(job, chunk)
    cdef TileRows rows = TileRows(row, NULL)
    cdef real_t* buffer = <real_t*>buffers.gradient
    cdef real_t* gradient = tile_in_place(&job.gradient, &tile, rows, buffer)
    cdef bint is_parked = parks_exponentials(job)
    cdef const real_t* sources = view_tile(
        &job.gradient if is_parked else &job.logits, &tile, rows, buffer
    )
    cdef const real_t* labels = view_labels(job, &tile, row, <real_t*>buffers.labels)
    cdef double to_softmax = 1 / (whole.peaks + whole.rest)
    if chunk_peak != whole.peak:
        to_softmax *= exp(chunk_peak - whole.peak)
    if job.derivative == LOGITS:
        to_softmax *= whole.label_sum
    cdef Floats[real_t] v, center, scale, cotangent, value
    cdef int64_t k = 0
    cotangent = v.all(cotangent_of(job, row))
    if job.derivative == LABELS:
        center = v.all(whole.peak)
        scale = v.all(log_of_sum(whole))
        while k < tile.width:
            ((center - v.at(sources + k) + scale) * cotangent).put(gradient + k)
            k += v.lanes()
    else:
        center = v.all(center_of(chunk_peak))
        scale = v.all(to_softmax)
        while k < tile.width:
            value = v.at(sources + k)
            if not is_parked:
                value = (value - center).exp()
            (value.times_plus(scale, v.all(0) - v.at(labels + k)) * cotangent).put(gradient + k)
            k += v.lanes()
    if gradient == buffer:
        write_tile(&job.gradient, &tile, rows, buffer, False)


cdef inline int64_t true_class(EntropyJob* job, int64_t row) noexcept nogil:
    """A row's integer label, or -1 if the row is ignored or the label is bad."""
    cdef int64_t label = id_at(&job.classes, row)
    if job.ignores and label == job.ignored:
        return -1
    if is_within(label, job.logits.width):
        return label
    raise_flag(&job.fault)
    return -1


cdef void clear_row(const EntropyJob* job, int64_t row) noexcept nogil:
    write_one(&job.loss, row, 0, 0)
    if job.gradient.data:
        memset(element(&job.gradient, 0, row, 0), 0, job.gradient.width * job.gradient.item_size)


cdef void finish_row(EntropyJob* job, int64_t row, const Summary* whole) noexcept nogil:
    """Write the loss and, for an integer label, correct the gradient at the true class."""
    cdef double log_sum = log_of_sum(whole)
    cdef double loss = whole.label_sum * log_sum - whole.label_dot
    cdef double below, softmax, target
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
            softmax = exp(below) / (whole.peaks + whole.rest)
            target = 1 - job.smoothing + job.smoothing / job.logits.width
            write_one(&job.gradient, row, label, (softmax - target) * cotangent_of(job, row))
    write_one(&job.loss, row, 0, loss)


cdef void do_long_rows(
    EntropyJob* job, int64_t first, int64_t stop, Buffers* buffers, real_t* kind
) noexcept nogil:
    cdef Summary chunks[MOST_CHUNKS_A_THREAD]
    cdef Summary whole
    cdef int64_t row, chunk
    for row in range(first, stop):
        if not job.labels.data and true_class(job, row) < 0:
            clear_row(job, row)
            continue
        for chunk in range(job.chunks):
            chunks[chunk] = summarise_chunk(job, row, chunk, buffers, kind)
        whole = merge_summaries(chunks, job.chunks)
        # Backwards, since the last chunks are the likeliest to be in the cache still.
        for chunk in range(job.chunks - 1 if job.gradient.data else -1, -1, -1):
            differentiate_chunk(job, row, chunk, chunks[chunk].peak, &whole, buffers, kind)
        finish_row(job, row, &whole)


cdef void do_chunks(EntropyJob* job, int64_t task, Buffers* buffers, real_t* kind) noexcept nogil:
    """One pass over some chunks of a split row."""
    cdef int64_t row_tasks = divide_up(job.chunks, CHUNKS_A_TASK)
    cdef int64_t row = task // row_tasks
    cdef int64_t first = task % row_tasks * CHUNKS_A_TASK
    cdef Summary* chunks = job.summaries + row * (job.chunks + 1)
    cdef int64_t chunk
    for chunk in range(first, min(first + CHUNKS_A_TASK, job.chunks)):
        if job.is_differentiating:
            differentiate_chunk(
                job, row, chunk, chunks[chunk].peak, chunks + job.chunks, buffers, kind
            )
        else:
            chunks[chunk] = summarise_chunk(job, row, chunk, buffers, kind)


cdef void do_share(EntropyJob* job, int64_t task, real_t* kind) noexcept nogil:
    cdef Buffers buffers
    cdef int64_t first = task * job.task_rows
    cdef int64_t stop = min(first + job.task_rows, job.logits.rows)
    if job.logits.width <= FEW_CLASSES:
        do_short_rows(job, first, stop, &buffers, kind)
        return
    fill(<real_t*>buffers.labels, BUFFER_ITEMS, <real_t>(job.smoothing / job.logits.width))
    if job.summaries:
        do_chunks(job, task, &buffers, kind)
    else:
        do_long_rows(job, first, stop, &buffers, kind)


cdef void entropy_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef EntropyJob* job = <EntropyJob*>shared
    if job.logits.type == FLOAT64:
        do_share(job, task, <double*>NULL)
    else:
        do_share(job, task, <float*>NULL)


cdef void split_row_task(void* shared, int64_t row, int _thread) noexcept nogil:
    """What comes after each pass over a split row."""
    cdef EntropyJob* job = <EntropyJob*>shared
    cdef Summary* chunks = job.summaries + row * (job.chunks + 1)
    if job.is_differentiating:
        finish_row(job, row, chunks + job.chunks)
    else:
        chunks[job.chunks] = merge_summaries(chunks, job.chunks)


cdef run_cross_entropy(EntropyJob* job, logits, loss, gradient, cotangent):
    job.logits = block_of(logits[None])
    job.loss = block_of(loss[None, :, None])
    job.gradient = block_of(None if gradient is None else gradient[None])
    job.cotangent = block_of(None if cotangent is None else cotangent[None, :, None])
    job.chunks = divide_up(job.logits.width, TILE_ITEMS)
    job.task_rows = divide_up(ITEMS_A_TASK // 2, job.logits.width)
    cdef int64_t rows = job.logits.rows
    cdef double work = 16.0 * rows * job.logits.width
    # The chunks and their order are the same either way, so this choice may follow the threads.
    cdef int threads = threads_for(work)
    cdef bint are_few = threads > 1 and rows < 4 * threads and job.chunks > CHUNKS_A_TASK
    if job.chunks <= MOST_CHUNKS_A_THREAD and not are_few:
        run_on_threads(entropy_task, job, divide_up(rows, job.task_rows), threads, work)
        return
    cdef cnp.ndarray summaries = new_scratch(rows * (job.chunks + 1.0) * sizeof(Summary))
    cdef int64_t tasks = rows * divide_up(job.chunks, CHUNKS_A_TASK)
    job.summaries = <Summary*>aligned(summaries)
    run_on_threads(entropy_task, job, tasks, threads, work)
    run_tasks(split_row_task, job, rows, summaries.nbytes)
    job.is_differentiating = True
    if gradient is not None:
        run_on_threads(entropy_task, job, tasks, threads, work)
    run_tasks(split_row_task, job, rows, 0)


def cross_entropy(logits, labels, loss, gradient=None, derivative=BACKPROP, cotangent=None):
    cdef EntropyJob job
    memset(&job, 0, sizeof(job))
    job.labels = block_of(labels[None])
    job.derivative = <Derivative><int>derivative
    run_cross_entropy(&job, logits, loss, gradient, cotangent)


def sparse_cross_entropy(
    logits, labels, ignore_index, double smoothing, loss, gradient=None, cotangent=None
):
    cdef EntropyJob job
    memset(&job, 0, sizeof(job))
    job.classes = ids_of(labels)
    job.ignores = ignore_index is not None
    job.ignored = ignore_index or 0
    job.smoothing = smoothing
    run_cross_entropy(&job, logits, loss, gradient, cotangent)
    return job.fault != 0
