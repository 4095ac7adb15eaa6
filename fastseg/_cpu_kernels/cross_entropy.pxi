# The cross-entropy primitives.
#
# A long row is read once, in chunks that fit the first-level cache. Each chunk is summarised about
# its own largest logit, and its exponentials are parked; once the summaries are
# merged, a second pass rescales them. few_classes.pxi has the loops for short rows.
#
# Integer labels are a constant label (the smoothing) plus a correction at the true class.

# As in _primitives.py.
cdef enum Derivative:
    BACKPROP, LOGITS, LABELS

# Where the exponentials wait between the passes.
cdef enum Parking:
    NOWHERE, IN_GRADIENT, IN_SCRATCH

cdef enum:
    FEW_CLASSES = 24
    # Rows with more chunks than this, and rows too few to share out, are split among threads.
    MOST_CHUNKS_A_THREAD = 256
    CHUNKS_A_TASK = 16
    VECTORS_A_PARTIAL_SUM = 16


cdef struct Summary:
    double peak
    # The sum of exp(logit - peak), less the peak's own 1, so that a softmax near 1 is exact.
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
    Parking parking
    char* scratch  # a row for each thread
    int64_t scratch_bytes
    int fault


cdef struct Buffers:
    double logits[BUFFER_ITEMS]
    double labels[BUFFER_ITEMS]
    double gradient[BUFFER_ITEMS]
    char* scratch


cdef struct Upcoming:
    # What to fetch for the next chunk while this one is computed.
    const char* logits
    const char* labels
    const char* gradient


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


cdef inline const char* upcoming(const Block* block, int64_t row, const Tile* tile) noexcept nogil:
    cdef int64_t bytes_ahead = max(tile.width * block.item_size, 2 * BYTES_AHEAD)
    return beyond(element(block, 0, row, tile.first_column), bytes_ahead)


cdef inline double center_of(double peak) noexcept nogil:
    """What to subtract from a chunk's logits. Were it -inf, they would turn to NaN."""
    return 0 if peak == -INFINITY else peak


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
        a = a.max(v.at(logits + k))
        k += v.lanes()
    return a.max(b).max(c.max(d)).largest()


cdef Summary summarise(
    const real_t* logits, const real_t* labels, real_t* exponentials, int64_t count, Upcoming ahead
) noexcept nogil:
    """Summarise logits that are padded to whole vectors, and write their exponentials."""
    cdef Floats[real_t] v, center, a, b, c, d, dot, total, label, label_sum, label_dot
    cdef int64_t lanes = v.lanes()
    cdef real_t peak = largest_of(logits, count)
    cdef int64_t k = 0
    center = v.all(center_of(peak))
    total = label_sum = label_dot = v.all(0)
    while k + 4 * lanes <= count:
        prefetch_stream(ahead.logits, 4 * VECTOR_BYTES, k * sizeof(real_t))
        prefetch_stream(ahead.labels, 4 * VECTOR_BYTES, k * sizeof(real_t))
        prefetch_stream(ahead.gradient, 4 * VECTOR_BYTES, k * sizeof(real_t))
        a = v.at(logits + k) - center
        b = v.at(logits + k + lanes) - center
        c = v.at(logits + k + 2 * lanes) - center
        d = v.at(logits + k + 3 * lanes) - center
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
        a = v.at(logits + k) - center
        label = v.at(labels + k)
        label_sum = label_sum + label
        label_dot = label.times_plus(a.where_unequal(label, v.all(0)), label_dot)
        a = a.exp()
        a.put(exponentials + k)
        total = total + a
        k += lanes
    cdef Summary summary = Summary(peak, total.sum() - 1.0, label_sum.sum(), label_dot.sum())
    # Each addition may lose 2**-24 of the total, which only shows in a large softmax.
    if summary.rest < 4 + count // (4 * lanes):
        summary.rest = exact_rest(exponentials, count)
    if summary.label_dot != summary.label_dot:
        summary.label_dot = dot_without_zeros(logits, labels, count, center_of(peak))
    return summary


cdef double exact_rest(const real_t* exponentials, int64_t count) noexcept nogil:
    """Sum again: in coarse parts, which add up exactly, and the small remainders."""
    cdef Floats[real_t] v, rounder, coarse, all_coarse, all_fine
    cdef double fine = 0
    cdef int64_t k = 0
    cdef int64_t stop
    rounder = v.all(2.0 ** (13 if real_t is float else 42))  # to multiples of 1 / TILE_ITEMS
    all_coarse = v.all(0)
    while k < count:
        stop = min(count, k + VECTORS_A_PARTIAL_SUM * v.lanes())
        all_fine = v.all(0)
        while k < stop:
            coarse = v.at(exponentials + k) + rounder - rounder
            all_coarse = all_coarse + coarse
            all_fine = all_fine + (v.at(exponentials + k) - coarse)
            k += v.lanes()
        fine += all_fine.sum()
    return all_coarse.sum() - 1.0 + fine


cdef double dot_without_zeros(
    const real_t* logits, const real_t* labels, int64_t count, double center
) noexcept nogil:
    """The labels' dot product again, in which a zero label adds nothing even at -inf."""
    cdef Floats[real_t] v, below, dot
    cdef double whole = 0
    cdef int64_t k = 0
    cdef int64_t stop
    while k < count:
        stop = min(count, k + VECTORS_A_PARTIAL_SUM * v.lanes())
        dot = v.all(0)
        while k < stop:
            below = (v.at(logits + k) - v.all(center)).where_unequal(v.at(labels + k), v.all(0))
            dot = dot + below * v.at(labels + k)
            k += v.lanes()
        whole += dot.sum()
    return whole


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
    if job.parking == IN_SCRATCH:
        exponentials = <real_t*>buffers.scratch + tile.first_column
    elif job.parking == IN_GRADIENT:
        exponentials = tile_in_place(&job.gradient, &tile, rows, exponentials)
    cdef Upcoming ahead
    ahead.logits = upcoming(&job.logits, row, &tile)
    ahead.labels = upcoming(&job.labels, row, &tile) if job.labels.data else <const char*>labels
    ahead.gradient = upcoming(&job.gradient, row, &tile) if job.gradient.data else ahead.logits
    cdef Summary summary = summarise(logits, labels, exponentials, tile.width, ahead)
    spare_labels.put(label_buffer + tile.width)
    if job.parking == IN_GRADIENT and exponentials == <real_t*>buffers.gradient:
        write_tile(&job.gradient, &tile, rows, exponentials, False)
    return summary


cdef Summary merge_summaries(const Summary* chunks, int64_t count) noexcept nogil:
    cdef const Summary* highest = chunks
    cdef const Summary* chunk
    cdef int64_t k
    for k in range(count):
        if chunks[k].peak > highest.peak:
            highest = chunks + k
    cdef Summary whole = Summary(highest.peak, highest.rest, 0, 0)
    for k in range(count):
        chunk = chunks + k
        if chunk != highest:
            whole.rest += (1 + chunk.rest) * exp(chunk.peak - whole.peak)
        whole.label_sum += chunk.label_sum
        whole.label_dot += chunk.label_dot
        if chunk.label_sum:
            whole.label_dot += chunk.label_sum * (center_of(chunk.peak) - whole.peak)
    if whole.peak == -INFINITY:
        whole.rest = NAN
    return whole


cdef void differentiate_chunk(
    const EntropyJob* job, int64_t row, int64_t chunk, double chunk_peak, const Summary* whole,
    Buffers* buffers, real_t* _type,
) noexcept nogil:
    cdef Tile tile = chunk_tile(job, chunk)
    cdef TileRows rows = TileRows(row, NULL)
    cdef real_t* buffer = <real_t*>buffers.gradient
    cdef real_t* gradient = tile_in_place(&job.gradient, &tile, rows, buffer)
    cdef const real_t* sources
    if job.parking == IN_SCRATCH:
        sources = <real_t*>buffers.scratch + tile.first_column
    else:
        sources = view_tile(&job.gradient if job.parking else &job.logits, &tile, rows, buffer)
    cdef bint is_parked = job.parking != NOWHERE
    cdef const real_t* labels = view_labels(job, &tile, row, <real_t*>buffers.labels)
    cdef double to_softmax = 1 / (1 + whole.rest)
    if chunk_peak != whole.peak:
        to_softmax *= exp(chunk_peak - whole.peak)
    if job.derivative == LOGITS:
        to_softmax *= whole.label_sum
    cdef Floats[real_t] v, center, scale, cotangent, value
    cdef int64_t k = 0
    cotangent = v.all(cotangent_of(job, row))
    if job.derivative == LABELS:
        center = v.all(whole.peak)
        scale = v.all(log1p(whole.rest))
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
    cdef double log_sum = log1p(whole.rest)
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
            softmax = exp(below) / (1 + whole.rest)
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


cdef void do_share(EntropyJob* job, int64_t task, int thread, real_t* kind) noexcept nogil:
    cdef Buffers buffers
    cdef int64_t first = task * job.task_rows
    cdef int64_t stop = min(first + job.task_rows, job.logits.rows)
    if job.logits.width <= FEW_CLASSES:
        do_short_rows(job, first, stop, &buffers, kind)
        return
    if not job.labels.data:
        fill(<real_t*>buffers.labels, BUFFER_ITEMS, <real_t>(job.smoothing / job.logits.width))
    buffers.scratch = job.scratch + thread * job.scratch_bytes
    if job.summaries:
        do_chunks(job, task, &buffers, kind)
    else:
        do_long_rows(job, first, stop, &buffers, kind)


cdef void entropy_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef EntropyJob* job = <EntropyJob*>shared
    if job.logits.type == FLOAT64:
        do_share(job, task, thread, <double*>NULL)
    else:
        do_share(job, task, thread, <float*>NULL)


cdef void split_row_task(void* shared, int64_t row, int _thread) noexcept nogil:
    """What comes after each pass over a split row."""
    cdef EntropyJob* job = <EntropyJob*>shared
    cdef Summary* chunks = job.summaries + row * (job.chunks + 1)
    if job.is_differentiating:
        finish_row(job, row, chunks + job.chunks)
    else:
        chunks[job.chunks] = merge_summaries(chunks, job.chunks)


cdef Parking choose_parking(const EntropyJob* job, bint splits_rows) noexcept nogil:
    if not job.gradient.data or job.derivative == LABELS:
        return NOWHERE
    if job.gradient.item_size > 2 and job.chunks > 1:
        return IN_GRADIENT
    # A half would round them, and a short row that ends inside a vector would be copied twice.
    return NOWHERE if splits_rows else IN_SCRATCH


cdef int run_whole_rows(EntropyJob* job, int threads, double work) except -1:
    cdef int64_t tasks = divide_up(job.logits.rows, job.task_rows)
    threads = min(threads, tasks)
    if job.parking == IN_SCRATCH:
        job.scratch_bytes = job.chunks * TILE_ITEMS * max(job.logits.item_size, sizeof(float))
    cdef cnp.ndarray scratch = new_scratch(threads * job.scratch_bytes)
    job.scratch = aligned(scratch)
    return run_on_threads(entropy_task, job, tasks, threads, work)


cdef int run_split_rows(EntropyJob* job, int threads, double work) except -1:
    cdef int64_t rows = job.logits.rows
    cdef cnp.ndarray summaries = new_scratch(rows * (job.chunks + 1.0) * sizeof(Summary))
    cdef int64_t tasks = rows * divide_up(job.chunks, CHUNKS_A_TASK)
    job.summaries = <Summary*>aligned(summaries)
    run_on_threads(entropy_task, job, tasks, threads, work)
    run_tasks(split_row_task, job, rows, summaries.nbytes)
    job.is_differentiating = True
    if job.gradient.data:
        run_on_threads(entropy_task, job, tasks, threads, work)
    return run_tasks(split_row_task, job, rows, 0)


cdef int run_cross_entropy(EntropyJob* job, logits, loss, gradient, cotangent) except -1:
    job.logits = block_of(logits)
    job.loss = block_of(loss)
    job.gradient = block_of(gradient)
    job.cotangent = block_of(cotangent)
    job.chunks = divide_up(job.logits.width, TILE_ITEMS)
    job.task_rows = divide_up(ITEMS_A_TASK // 2, job.logits.width)
    cdef double work = 16.0 * job.logits.rows * job.logits.width
    # The chunks and their order are the same either way, so this choice may follow the threads.
    cdef int threads = threads_for(work)
    cdef bint are_few = threads > 1 and job.logits.rows < 4 * threads and job.chunks > CHUNKS_A_TASK
    cdef bint splits_rows = are_few or job.chunks > MOST_CHUNKS_A_THREAD
    job.parking = choose_parking(job, splits_rows)
    if splits_rows:
        return run_split_rows(job, threads, work)
    return run_whole_rows(job, threads, work)


cpdef cross_entropy(logits, labels, loss, gradient=None, int derivative=BACKPROP, cotangent=None):
    cdef EntropyJob job
    memset(&job, 0, sizeof(job))
    job.labels = block_of(labels)
    job.derivative = <Derivative>derivative
    run_cross_entropy(&job, logits, loss, gradient, cotangent)


cpdef bint sparse_cross_entropy(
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
