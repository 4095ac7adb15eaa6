# `dot` for two tables of one dtype with contiguous rows, and no other terms. Nothing is staged.
#
# Each member and head first gets one vector of partial sums. Those are then added up a vector's
# worth at a time, which shares the shuffles: a head may be only one vector wide.

cdef enum:
    DOTS_PER_TILE = 128
    MOST_HEADS_PER_TASK = 16
    MOST_MEMBERS_AHEAD = 32
    DOT_BYTES_AHEAD = 4096  # in each table
    # Going by runs reads the segments' table once, but scatters the results. It pays from here on.
    FAR_SEGMENTS_BYTES = 16 * 1024 * 1024
    FAR_ROW_BYTES = 256


cdef struct DotJob:
    Block left
    Block right
    Block out  # with its heads as columns
    Ids ids
    Ids rows
    Ids places  # of the results, if those are not in order
    int64_t task_heads
    int64_t task_members


cdef struct Pairs:
    # The two rows of each member of a tile, and of some later ones to prefetch.
    const char* lefts[DOTS_PER_TILE + MOST_MEMBERS_AHEAD]
    const char* rights[DOTS_PER_TILE + MOST_MEMBERS_AHEAD]


cdef bint find_operands(
    const Block* table, int64_t head, const Ids* ids, int64_t first, int64_t count,
    const char** rows,
) noexcept nogil:
    """Return whether all the rows exist. Row 0 stands in for one that does not."""
    cdef const char* start = element(table, head, 0, 0)
    return list_addresses(ids, first, count, table.rows, start, table.row_stride, rows)


cdef inline Floats[real_t] partial_sums(
    Reader[stored_float_t, real_t]* readers, const char* left, const char* right, int64_t column,
    int64_t stop, const real_t* _working,
) noexcept nogil:
    cdef Floats[real_t] v
    cdef Floats[real_t] total = v.all(0)
    cdef int64_t lanes = v.lanes()
    while column + lanes <= stop:
        v = readers[0].at(left, column, lanes)
        total = v.times_plus(readers[1].at(right, column, lanes), total)
        column += lanes
    if column < stop:
        v = readers[0].at(left, column, stop - column)
        total = v.times_plus(readers[1].at(right, column, stop - column), total)
    return total


cdef inline void write_partial_sums(
    const DotJob* job, const Tile* tile, const Pairs* pairs, int64_t width,
    const stored_float_t* _stored, real_t* to,
) noexcept nogil:
    cdef Reader[stored_float_t, real_t] readers[2]
    cdef Floats[real_t] v
    cdef int64_t heads = tile.width
    cdef int64_t left_stride = job.left.outer_stride
    cdef int64_t right_stride = job.right.outer_stride
    cdef int64_t batch = VECTORS_PER_BATCH * v.lanes()
    # A load waits even for a line that only its masked lanes lie in.
    cdef int64_t masked = divide_up(width, v.lanes()) * v.lanes() - width
    cdef int64_t row_bytes = (heads * width + masked) * sizeof(stored_float_t)
    cdef int64_t ahead = clamp(DOT_BYTES_AHEAD // row_bytes, 2, MOST_MEMBERS_AHEAD)
    cdef const char* left
    cdef const char* right
    cdef int64_t k, _head, column, stop
    cdef double total
    readers[0].limit = end_of(&job.left)
    readers[1].limit = end_of(&job.right)
    for k in range(tile.count):
        prefetch_two_rows(pairs.lefts[k + ahead], pairs.rights[k + ahead], row_bytes)
        left = pairs.lefts[k]
        right = pairs.rights[k]
        for _head in range(heads):
            if is_rare(width > batch):
                total = 0
                column = 0
                while column < width:
                    stop = min(column + batch, width)
                    total += partial_sums(&readers[0], left, right, column, stop, to).sum()
                    column = stop
                v.all(total).first_or(1, v.all(0)).put(to)
            else:
                partial_sums(&readers[0], left, right, 0, width, to).put(to)
            left = beyond(left, left_stride)
            right = beyond(right, right_stride)
            to += v.lanes()


cdef void dot_tile(
    const DotJob* job, const Tile* tile, const Pairs* pairs, const stored_float_t* stored,
    real_t* sums,
) noexcept nogil:
    cdef Floats[real_t] v
    cdef int64_t width = job.right.width
    cdef int64_t k = 0
    # A narrow head's loop costs more than its products, so those widths are made constants.
    if width == v.lanes():
        write_partial_sums(job, tile, pairs, v.lanes(), stored, sums)
    elif width == 2 * v.lanes():
        write_partial_sums(job, tile, pairs, 2 * v.lanes(), stored, sums)
    else:
        write_partial_sums(job, tile, pairs, width, stored, sums)
    while k < tile.count * tile.width:
        add_up_vectors(sums + k * v.lanes(), sums + k)
        k += v.lanes()


cdef void clear_dropped(
    const DotJob* job, const Tile* tile, int64_t first, real_t* sums
) noexcept nogil:
    cdef int64_t k
    for k in range(tile.count):
        if not is_within(id_at(&job.ids, first + k), job.left.rows):
            fill(sums + k * tile.width, tile.width, 0)
        elif not is_within(id_at(&job.rows, first + k), job.right.rows):
            fill(sums + k * tile.width, tile.width, 0)


cdef void run_dot_task(
    const DotJob* job, int64_t task, const stored_float_t* stored, real_t* sums
) noexcept nogil:
    cdef int64_t head_tasks = divide_up(job.out.width, job.task_heads)
    cdef int64_t head = task % head_tasks * job.task_heads
    cdef int64_t first = task // head_tasks * job.task_members
    cdef int64_t stop = min(first + job.task_members, job.ids.size)
    cdef Tile tile = Tile(0, head, min(job.task_heads, job.out.width - head), 0)
    cdef Pairs pairs
    cdef int64_t listed[DOTS_PER_TILE]
    cdef TileRows places
    cdef bint are_kept
    cdef int64_t known
    memset(&pairs, 0, sizeof(pairs))
    while first < stop:
        tile.count = min(DOTS_PER_TILE // tile.width, stop - first)
        known = min(tile.count + MOST_MEMBERS_AHEAD, stop - first)
        are_kept = find_operands(&job.left, head, &job.ids, first, known, pairs.lefts)
        are_kept &= find_operands(&job.right, head, &job.rows, first, known, pairs.rights)
        dot_tile(job, &tile, &pairs, stored, sums)
        if not are_kept:
            clear_dropped(job, &tile, first, sums)
        places = list_rows(&job.places, first, tile.count, job.out.rows, listed)
        write_tile(&job.out, &tile, places, sums, False)
        first += tile.count


cdef void dot_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const DotJob* job = <const DotJob*>shared
    cdef double sums[8 * DOTS_PER_TILE]  # a vector for each
    memset(sums, 0, DOTS_PER_TILE * VECTOR_BYTES)
    if job.right.type == FLOAT64:
        run_dot_task(job, task, <const double*>NULL, &sums[0])
    elif job.right.type == FLOAT32:
        run_dot_task(job, task, <const float*>NULL, <float*>sums)
    elif job.right.type == FLOAT16:
        run_dot_task(job, task, <const float16*>NULL, <float*>sums)
    else:
        run_dot_task(job, task, <const bfloat16*>NULL, <float*>sums)


cdef bint is_plain_dot(terms, cnp.ndarray data, cnp.ndarray out, bint skipna) except -1:
    cdef cnp.ndarray scale = terms.scale
    cdef Block left = block_of(scale)
    cdef Block right = block_of(data)
    if skipna or terms.center is not None or scale is None:
        return False
    if not (scale.size and data.size and out.size):
        return False
    if left.type != right.type or (right.type == FLOAT64) != (type_of(out) == FLOAT64):
        return False
    return left.column_stride == right.column_stride == right.item_size


def prefers_dot_by_runs(terms, data, out, bint skipna):
    """Whether to call `plain_dot` with the members in order of segment. It changes no bits."""
    if not is_plain_dot(terms, data, out, skipna):
        return False
    cdef Block left = block_of(terms.scale)
    cdef bint is_far = bytes_of(&left, left.rows) > FAR_SEGMENTS_BYTES
    return is_far and bytes_of(&left, 1) >= FAR_ROW_BYTES and out.shape[1] >= 2 * left.rows


def plain_dot(scale, data, ids, rows, cnp.ndarray out, places=None):
    """Member k's result goes to row `places[k]` of `out`, whose other rows are left as they are."""
    cdef DotJob job
    job.left = block_of(scale)
    job.right = block_of(data)
    job.out = block_of(out)
    job.ids = ids_of(ids)
    job.rows = ids_of(rows)
    job.places = ids_of(places)
    swap_outer_and_inner(&job.out)
    cdef bint are_interleaved = llabs(job.right.outer_stride) < llabs(job.right.row_stride)
    cdef bint are_few = job.out.rows < DOTS_PER_TILE
    job.task_heads = min(job.out.width, MOST_HEADS_PER_TASK if are_interleaved or are_few else 1)
    job.task_members = divide_up(4 * ITEMS_PER_TASK, job.task_heads * job.right.width)
    cdef int64_t tasks = divide_up(job.ids.size, job.task_members)
    tasks *= divide_up(job.out.width, job.task_heads)
    note_path("plain dot", True)
    note_path("dot by runs", places is not None)
    run_tasks(dot_task, &job, tasks, 2.0 * out.size * job.right.width * job.right.item_size)
