# The `take` and `stitch` primitives, which move rows without looking at them.

cdef enum:
    BYTES_PER_MOVE_TASK = 128 * 1024
    IDS_PER_STITCH_BATCH = 512
    ROWS_AHEAD = 16  # how far ahead rows are prefetched
    ITEMS_AHEAD = 64


cdef struct TakeJob:
    Block table
    Block out
    Ids ids
    bint has_id_per_element
    const char* fill  # one item, or null for zeros
    int64_t task_rows
    int64_t task_outers
    bint streams


cdef inline item_t item_or_fill(
    const char* column, int64_t row, int64_t rows, int64_t stride, const item_t* fill
) noexcept nogil:
    """With no branch, since rows to fill may come at random."""
    cdef uintptr_t mask = -<uintptr_t>is_within(row, rows)
    cdef uintptr_t address = (<uintptr_t>column + row * stride) & mask | <uintptr_t>fill & ~mask
    return (<const item_t*>address)[0]


cdef void take_items(
    const TakeJob* job, const char* table, item_t* out, int64_t first, int64_t stop
) noexcept nogil:
    cdef Ids ids = job.ids
    cdef int64_t rows = job.table.rows
    cdef int64_t stride = job.table.row_stride
    cdef bint is_far = rows * llabs(stride) > core_cache_bytes
    cdef item_t fill
    cdef int64_t member
    fill_items(job, <char*>&fill, job.out.width)
    for member in range(first, stop):
        if is_far:
            prefetch(beyond(table, id_at(&ids, min(member + ITEMS_AHEAD, stop - 1)) * stride))
        out[member] = item_or_fill(table, id_at(&ids, member), rows, stride, &fill)


cdef void fill_items(const TakeJob* job, char* out, int64_t count) noexcept nogil:
    cdef int64_t size = job.out.item_size
    cdef int64_t k
    if not job.fill:
        memset(out, 0, count * size)
        return
    for k in range(count):
        copy_bytes(out + k * size, job.fill, size)


cdef void take_aligned_elements(
    const TakeJob* job, int64_t outer, int64_t first, int64_t stop, item_t* out
) noexcept nogil:
    cdef Block table = job.table
    cdef int64_t width = job.out.width
    cdef const int64_t* ids = <const int64_t*>job.ids.data + outer * job.out.rows * width
    cdef int64_t rows_ahead = divide_up(2 * ITEMS_AHEAD, width)
    cdef const int64_t* later
    cdef const char* source
    cdef item_t fill
    cdef int64_t member, column, row
    fill_items(job, <char*>&fill, 1)
    for member in range(first, stop):
        later = ids + min(member + rows_ahead, stop - 1) * width
        for column in range(width):
            source = element(&table, outer, 0, column)
            prefetch(beyond(source, later[column] * table.row_stride))
            row = read_once(ids + member * width + column)
            out[member * width + column] = item_or_fill(
                source, row, table.rows, table.row_stride, &fill
            )


cdef void take_elements(
    const TakeJob* job, int64_t outer, int64_t first, int64_t stop
) noexcept nogil:
    cdef Block table = job.table
    cdef Block out = job.out
    cdef const int64_t* ids = <const int64_t*>job.ids.data + outer * out.rows * out.width
    cdef int64_t member, column, row
    cdef char* to
    for member in range(first, stop):
        for column in range(out.width):
            row = read_once(ids + member * out.width + column)
            to = element(&out, outer, member, column)
            if is_within(row, table.rows):
                copy_bytes(to, element(&table, outer, row, column), out.item_size)
            else:
                fill_items(job, to, 1)


cdef inline void take_rows_by(
    const TakeJob* job, const id_t* ids, const char* table, char* out, int64_t first, int64_t stop,
    int word,
) noexcept nogil:
    cdef int64_t rows = job.table.rows
    cdef int64_t stride = job.table.row_stride
    cdef int64_t out_stride = job.out.row_stride
    cdef int64_t row_bytes = job.out.width * job.out.item_size
    cdef bint streams = job.streams
    # Short rows from the core's cache overlap their loads well by themselves.
    cdef bint prefetches = not word or rows * llabs(stride) > core_cache_bytes
    cdef int64_t member, row
    for member in range(first, stop):
        if prefetches:
            row = read_once(ids + min(member + ROWS_AHEAD, stop - 1))
            if is_within(row, rows):
                prefetch_row(table + row * stride, row_bytes)
        row = read_once(ids + member)
        if not is_within(row, rows):
            fill_items(job, out + member * out_stride, job.out.width)
        elif word:
            copy_row(out + member * out_stride, table + row * stride, row_bytes, word)
        else:
            move_bytes(out + member * out_stride, table + row * stride, row_bytes, streams)


cdef void take_rows(
    const TakeJob* job, const id_t* ids, const char* table, char* out, int64_t first, int64_t stop
) noexcept nogil:
    """Short rows get copies of the loop whose moves need no branch."""
    cdef int64_t row_bytes = job.out.width * job.out.item_size
    if 8 <= row_bytes <= 16:
        take_rows_by(job, ids, table, out, first, stop, 8)
    elif 16 < row_bytes <= 32:
        take_rows_by(job, ids, table, out, first, stop, 16)
    elif 32 < row_bytes <= 64 and not (job.streams and row_bytes == 64):  # whole lines stream
        take_rows_by(job, ids, table, out, first, stop, 32)
    else:
        take_rows_by(job, ids, table, out, first, stop, 0)


cdef void take_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const TakeJob* job = <const TakeJob*>shared
    cdef int64_t row_tasks = divide_up(job.out.rows, job.task_rows)
    cdef int64_t first = task % row_tasks * job.task_rows
    cdef int64_t stop = min(first + job.task_rows, job.out.rows)
    cdef int64_t first_outer = task // row_tasks * job.task_outers
    cdef int64_t row_bytes = job.out.width * job.out.item_size
    cdef bint is_packed = job.out.row_stride == row_bytes
    cdef int64_t strides = job.table.row_stride | job.table.column_stride
    cdef const char* table
    cdef char* out
    cdef int64_t outer
    for outer in range(first_outer, min(first_outer + job.task_outers, job.out.outer)):
        table = element(&job.table, outer, 0, 0)
        out = element(&job.out, outer, 0, 0)
        if job.has_id_per_element:
            if is_packed and job.out.item_size == 4 and are_aligned(table, out, strides, 4):
                take_aligned_elements(job, outer, first, stop, <uint32_t*>out)
            elif is_packed and job.out.item_size == 8 and are_aligned(table, out, strides, 8):
                take_aligned_elements(job, outer, first, stop, <uint64_t*>out)
            else:
                take_elements(job, outer, first, stop)
        elif is_packed and row_bytes == 4 and are_aligned(table, out, job.table.row_stride, 4):
            take_items(job, table, <uint32_t*>out, first, stop)
        elif is_packed and row_bytes == 8 and are_aligned(table, out, job.table.row_stride, 8):
            take_items(job, table, <uint64_t*>out, first, stop)
        elif job.ids.is_wide:
            take_rows(job, <const int64_t*>job.ids.data, table, out, first, stop)
        else:
            take_rows(job, <const int32_t*>job.ids.data, table, out, first, stop)


cdef inline bint are_aligned(
    const void* source, const void* to, int64_t stride, int64_t size
) noexcept nogil:
    return (<uintptr_t>source | <uintptr_t>to | <uintptr_t>stride) % size == 0


cdef take_objects(table, ids, out, fill):
    by_element = ids if ids.ndim == 3 else ids[None, :, None]
    if table.shape[1] and ids.ndim == 1:
        table.take(ids, 1, out, "clip")
    elif table.shape[1]:
        out[...] = np.take_along_axis(table, ids, 1)
    np.copyto(out, fill, where=by_element < 0)


def take(cnp.ndarray table, cnp.ndarray ids, cnp.ndarray out, cnp.ndarray fill=None):
    cdef TakeJob job
    job.table = block_of(table)
    job.out = block_of(out)
    if not out.nbytes:
        return
    if table.dtype.hasobject:
        return take_objects(table, ids, out, fill)
    if not has_contiguous_rows(&job.out):
        packed = np.empty_like(out, order="C")
        take(table, ids, packed, fill)
        out[...] = packed
        return
    job.has_id_per_element = ids.ndim == 3 and ids.size > job.out.rows
    if not (job.has_id_per_element or has_contiguous_rows(&job.table)):
        table = np.ascontiguousarray(table)
        job.table = block_of(table)
    job.fill = cnp.PyArray_BYTES(fill) if fill is not None and any(fill.tobytes()) else NULL
    job.ids = ids_of(ids)
    job.streams = cnp.PyArray_NBYTES(out) > STREAMED_BYTES
    note_path("streamed", job.streams)
    cdef int64_t row_bytes = job.out.width * job.out.item_size
    job.task_rows = clamp(BYTES_PER_MOVE_TASK // row_bytes, 1, job.out.rows)
    job.task_outers = divide_up(BYTES_PER_MOVE_TASK, job.task_rows * row_bytes)
    cdef int64_t tasks = divide_up(job.out.rows, job.task_rows)
    tasks *= divide_up(job.out.outer, job.task_outers)
    run_tasks(take_task, &job, tasks, 2.0 * out.nbytes + id_bytes(&job.ids))


# In `stitch`, each task owns a range of the output's rows. It reads all the ids in order and copies
# only the rows that land in its range, so the last write wins, however many tasks there are.
#
#     ids       0 3 | 3 1      two inputs
#     data      a b | c d
#     task 0    owns rows 0 and 1, and writes a and d
#     task 1    owns rows 2 and 3, and writes b, then c over it
#     out       a d 0 c

cdef struct Source:
    Ids ids
    const char* rows


cdef struct StitchJob:
    const Source* sources
    int64_t source_count
    char* out
    int64_t size
    int64_t row_bytes
    int64_t tasks


cdef void stitch_source(
    const StitchJob* job, const Source* source, const id_t* ids, int64_t first_row, int64_t own_rows
) noexcept nogil:
    cdef int64_t members[IDS_PER_STITCH_BATCH]
    cdef int64_t targets[IDS_PER_STITCH_BATCH]
    cdef int64_t row_bytes = job.row_bytes
    cdef char* out = job.out + first_row * row_bytes
    cdef const char* rows = source.rows
    cdef int64_t first = 0
    cdef int64_t member, count, target, k
    while first < source.ids.size:
        count = 0
        for member in range(first, min(first + IDS_PER_STITCH_BATCH, source.ids.size)):
            target = read_once(ids + member) - first_row
            members[count] = member
            targets[count] = target
            count += is_within(target, own_rows)
        for k in range(count):
            prefetch(out + targets[min(k + ROWS_AHEAD, count - 1)] * row_bytes)
            copy_bytes(out + targets[k] * row_bytes, rows + members[k] * row_bytes, row_bytes)
        first += IDS_PER_STITCH_BATCH


cdef void stitch_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const StitchJob* job = <const StitchJob*>shared
    cdef int64_t first_row = split_at(job.size, job.tasks, task)
    cdef int64_t own_rows = split_at(job.size, job.tasks, task + 1) - first_row
    cdef const Source* source
    cdef int64_t index
    for index in range(job.source_count):
        source = job.sources + index
        if source.ids.is_wide:
            stitch_source(job, source, <const int64_t*>source.ids.data, first_row, own_rows)
        else:
            stitch_source(job, source, <const int32_t*>source.ids.data, first_row, own_rows)


def stitch(ids, data, int64_t size):
    cdef cnp.ndarray out = np.zeros((size, data[0].shape[1]), data[0].dtype)
    cdef cnp.ndarray memory = new_scratch(<double>len(ids) * sizeof(Source))
    cdef Source* sources = <Source*>aligned(memory)
    cdef double work = 0
    cdef StitchJob job
    cdef int64_t index
    job.row_bytes = cnp.PyArray_DIM(out, 1) * cnp.PyArray_ITEMSIZE(out)
    job.source_count = len(ids)
    for index in range(job.source_count):
        sources[index] = Source(ids_of(ids[index]), cnp.PyArray_BYTES(data[index]))
        work += 2.0 * sources[index].ids.size * job.row_bytes
    job.sources = sources
    job.out = cnp.PyArray_BYTES(out)
    job.size = size
    job.tasks = threads_for(work)
    run_tasks(stitch_task, &job, job.tasks, work)
    return out
