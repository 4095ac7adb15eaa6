# The commonest `spread`, for the gradient of a mean or a weighted sum: each member gets its
# segment's row times one factor. With nothing staged, it writes one row while it fetches the next.

cdef enum:
    SCALED_ROWS_AHEAD = 16


cdef struct ScalingJob:
    Block scale
    Block factor
    Block out
    Ids ids
    int64_t task_members
    bint streams
    double dropped


cdef void scale_members(
    const ScalingJob* job, const real_t* _type, int64_t first, int64_t stop
) noexcept nogil:
    cdef Block scale = job.scale
    cdef Ids ids = job.ids
    cdef int64_t width = job.out.width
    cdef bint streams = job.streams
    cdef Floats[real_t] v, factor
    cdef const real_t* row
    cdef real_t* out
    cdef int64_t member, segment, column
    for member in range(first, stop):
        segment = id_at(&ids, min(member + SCALED_ROWS_AHEAD, stop - 1))
        if is_within(segment, scale.rows):
            prefetch_row(scale.data + segment * scale.row_stride, width * sizeof(real_t))
        segment = id_at(&ids, member)
        out = <real_t*>element(&job.out, 0, member, 0)
        if is_rare(not is_within(segment, scale.rows)):
            fill(out, width, <real_t>job.dropped)
            continue
        row = <const real_t*>(scale.data + segment * scale.row_stride)
        factor = v.all((<const real_t*>element(&job.factor, 0, member, 0))[0])
        column = 0
        while streams and column < width:
            (v.at(row + column) * factor).stream(out + column)
            column += v.lanes()
        while column < width:
            column = min(column, width - v.lanes())  # the last vector may overlap another
            (v.at(row + column) * factor).put(out + column)
            column += v.lanes()


cdef void scaling_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const ScalingJob* job = <const ScalingJob*>shared
    cdef int64_t first = task * job.task_members
    cdef int64_t stop = min(first + job.task_members, job.out.rows)
    if job.out.type == FLOAT64:
        scale_members(job, <const double*>NULL, first, stop)
    else:
        scale_members(job, <const float*>NULL, first, stop)


cdef bint scale_rows(
    cnp.ndarray scale, cnp.ndarray factor, cnp.ndarray ids, cnp.ndarray out, double dropped
) except -1:
    """Return whether it was done. The rows must be contiguous, and at least a vector long."""
    cdef ScalingJob job
    job.scale = block_of(scale)
    job.factor = block_of(factor)
    job.out = block_of(out)
    cdef int64_t row_bytes = job.out.width * job.out.item_size
    if not (ids is not None and job.scale.data and job.factor.data and job.out.outer == 1):
        return False
    if not (job.out.type == job.scale.type == job.factor.type and job.out.item_size >= 4):
        return False
    if not (job.out.column_stride == job.scale.column_stride == job.out.item_size):
        return False
    if job.factor.column_stride or row_bytes < VECTOR_BYTES:
        return False
    job.ids = ids_of(ids)
    job.dropped = dropped
    job.task_members = divide_up(4 * ITEMS_PER_TASK, job.out.width)
    job.streams = (
        cnp.PyArray_NBYTES(out) > STREAMED_BYTES
        and (<int64_t>job.out.data | job.out.row_stride | row_bytes) % 64 == 0
    )
    note_path("scaled rows", True)
    note_path("streamed", job.streams)
    cdef int64_t tasks = divide_up(job.out.rows, job.task_members)
    run_tasks(scaling_task, &job, tasks, 2.0 * cnp.PyArray_NBYTES(out))
    return True
