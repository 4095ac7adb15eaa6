# The `transpose` primitive: copy a matrix with contiguous columns to one with contiguous rows.
#
# A task takes a patch that fits the first cache, and goes down a few of its columns at a time,
# while it fetches the patch below. Threads share the tasks by rows, as a fold of the copy will.

cdef extern from "move/transpose.h" namespace "fastseg" nogil:
    void transpose_square[T](const T* source, int64_t source_stride, T* to, int64_t to_stride)

cdef enum:
    PATCH_BYTES = 16 * 1024
    PATCH_ROW_BYTES = 256  # or a multiple, if the columns are short


cdef struct TransposeJob:
    Block source
    Block out
    int64_t patch_rows
    int64_t patch_width
    int64_t patches_across


cdef inline void transpose_patch(
    const item_t* source, int64_t column_stride, item_t* to, int64_t row_stride, int64_t rows,
    int64_t width,
) noexcept nogil:
    cdef int64_t side = 16 // sizeof(item_t)
    cdef int64_t square_rows = rows - rows % side if width >= side else 0
    cdef int64_t column = 0
    cdef int64_t row, k
    cdef const item_t* values
    cdef char* place
    while column < width and square_rows:
        column = min(column, width - side)  # the last squares may overlap those before
        values = <const item_t*>beyond(source, column * column_stride)
        place = <char*>(to + column)
        for k in range(side):
            prefetch_span(beyond(values + rows, k * column_stride), rows * sizeof(item_t))
        for row in range(square_rows // side):
            transpose_square(values + row * side, column_stride, <item_t*>place, row_stride)
            place += side * row_stride
        column += side
    for column in range(width):
        values = <const item_t*>beyond(source, column * column_stride)
        for row in range(square_rows, rows):
            (<item_t*>beyond(to + column, row * row_stride))[0] = values[row]


cdef void transpose_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const TransposeJob* job = <const TransposeJob*>shared
    cdef int64_t row = task // job.patches_across * job.patch_rows
    cdef int64_t column = task % job.patches_across * job.patch_width
    cdef int64_t rows = min(job.patch_rows, job.out.rows - row)
    cdef int64_t width = min(job.patch_width, job.out.width - column)
    cdef const char* source = element(&job.source, 0, row, column)
    cdef char* to = element(&job.out, 0, row, column)
    cdef int64_t across = job.source.column_stride
    cdef int64_t down = job.out.row_stride
    if job.out.item_size == 1:
        transpose_patch(<const uint8_t*>source, across, <uint8_t*>to, down, rows, width)
    elif job.out.item_size == 2:
        transpose_patch(<const uint16_t*>source, across, <uint16_t*>to, down, rows, width)
    elif job.out.item_size == 4:
        transpose_patch(<const uint32_t*>source, across, <uint32_t*>to, down, rows, width)
    else:
        transpose_patch(<const uint64_t*>source, across, <uint64_t*>to, down, rows, width)


def transpose(cnp.ndarray source, cnp.ndarray out):
    """`source` has contiguous columns, and `out` contiguous rows.

    Both have the same shape, which is not empty, and aligned items of up to 8 bytes.
    """
    cdef TransposeJob job
    job.source = block_of(source)
    job.out = block_of(out)
    cdef int64_t items = PATCH_BYTES // job.out.item_size
    cdef int64_t columns = PATCH_ROW_BYTES // job.out.item_size
    job.patch_rows = min(items // columns, job.out.rows)
    job.patch_width = items // (job.patch_rows * columns) * columns
    job.patches_across = divide_up(job.out.width, job.patch_width)
    cdef int64_t patches = job.patches_across * divide_up(job.out.rows, job.patch_rows)
    note_path("panels", True)
    run_tasks(transpose_task, &job, patches, 2 * bytes_of(&job.out, job.out.rows))
