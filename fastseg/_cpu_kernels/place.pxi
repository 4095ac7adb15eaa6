# The `take`, `partition` and `stitch` primitives, which move rows without looking at them.

cdef enum:
    BYTES_A_MOVE_TASK = 128 * 1024
    # Up to this many parts, neighbouring ids are counted in separate tables, so that one increment
    # need not wait for the last.
    FEW_PARTS = 256


cdef struct TakeJob:
    Block table
    Block out
    Ids ids
    int64_t task_rows
    int64_t task_outers


cdef void take_items(
    const TakeJob* job, const char* table, item_t* out, int64_t first, int64_t stop
) noexcept nogil:
    cdef Ids ids = job.ids
    cdef int64_t rows = job.table.rows
    cdef int64_t stride = job.table.row_stride
    cdef int64_t member, row
    for member in range(first, stop):
        row = id_at(&ids, member)
        out[member] = (<const item_t*>(table + row * stride))[0] if is_within(row, rows) else 0


cdef void take_rows(
    const TakeJob* job, const char* table, char* out, int64_t first, int64_t stop
) noexcept nogil:
    cdef Ids ids = job.ids
    cdef int64_t rows = job.table.rows
    cdef int64_t stride = job.table.row_stride
    cdef int64_t out_stride = job.out.row_stride
    cdef int64_t row_bytes = job.out.width * job.out.item_size
    cdef int64_t member, row
    for member in range(first, stop):
        row = id_at(&ids, min(member + STAGED_ROWS_AHEAD, stop - 1))
        if is_within(row, rows):
            prefetch_row(table + row * stride, row_bytes)
        row = id_at(&ids, member)
        if is_within(row, rows):
            copy_bytes(out + member * out_stride, table + row * stride, row_bytes)
        else:
            memset(out + member * out_stride, 0, row_bytes)


cdef void take_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const TakeJob* job = <const TakeJob*>shared
    cdef int64_t row_tasks = divide_up(job.out.rows, job.task_rows)
    cdef int64_t first = task % row_tasks * job.task_rows
    cdef int64_t stop = min(first + job.task_rows, job.out.rows)
    cdef int64_t first_outer = task // row_tasks * job.task_outers
    cdef int64_t row_bytes = job.out.width * job.out.item_size
    cdef bint is_packed = job.out.row_stride == row_bytes
    cdef const char* table
    cdef char* out
    cdef int64_t outer
    for outer in range(first_outer, min(first_outer + job.task_outers, job.out.outer)):
        table = element(&job.table, outer, 0, 0)
        out = element(&job.out, outer, 0, 0)
        if is_packed and row_bytes == 4 and are_aligned(table, out, job.table.row_stride, 4):
            take_items(job, table, <uint32_t*>out, first, stop)
        elif is_packed and row_bytes == 8 and are_aligned(table, out, job.table.row_stride, 8):
            take_items(job, table, <uint64_t*>out, first, stop)
        else:
            take_rows(job, table, out, first, stop)


cdef inline bint are_aligned(
    const void* source, const void* to, int64_t stride, int64_t size
) noexcept nogil:
    return (<uintptr_t>source | <uintptr_t>to | <uintptr_t>stride) % size == 0


def take(cnp.ndarray table, cnp.ndarray ids, cnp.ndarray out):
    cdef TakeJob job
    job.table = block_of(table)
    job.out = block_of(out)
    if not out.nbytes:
        return
    if not has_contiguous_rows(&job.out):
        packed = np.empty_like(out, order="C")
        take(table, ids, packed)
        out[...] = packed
        return
    if not has_contiguous_rows(&job.table):
        table = np.ascontiguousarray(table)
        job.table = block_of(table)
    job.ids = ids_of(ids)
    cdef int64_t row_bytes = job.out.width * job.out.item_size
    job.task_rows = clamp(BYTES_A_MOVE_TASK // row_bytes, 1, job.out.rows)
    job.task_outers = divide_up(BYTES_A_MOVE_TASK, job.task_rows * row_bytes)
    cdef int64_t tasks = divide_up(job.out.rows, job.task_rows)
    tasks *= divide_up(job.out.outer, job.task_outers)
    run_tasks(take_task, &job, tasks, 2.0 * out.nbytes + id_bytes(&job.ids))


# Partition is the counting sort of group.pxi, with rows in place of positions.

cdef struct PartitionJob:
    const char* data
    char* out
    int64_t row_bytes
    Ids ids
    int64_t parts
    int64_t shares
    int64_t share_stride  # of the cursors, in items
    int64_t* cursors
    int64_t* ends  # where each cursor must stop; it does unless the ids change meanwhile
    bint is_placing
    int fault


cdef bint count_parts(const id_t* ids, int64_t size, int64_t parts, int64_t* counts) noexcept nogil:
    """Count the ids of each part, and say whether all are in range."""
    cdef int64_t tables[4][FEW_PARTS]
    cdef int64_t member = 0
    cdef int64_t part, table
    if parts == 2:
        return count_two_parts(ids, size, counts)
    memset(counts, 0, parts * sizeof(int64_t))
    if parts <= FEW_PARTS and size >= 16 * FEW_PARTS:
        memset(tables, 0, sizeof(tables))
        while member + 4 <= size:
            prefetch(beyond(ids + member, 1024))
            for table in range(4):
                part = read_once(ids + member + table)
                if not is_within(part, parts):
                    return False
                tables[table][part] += 1
            member += 4
        for part in range(parts):
            counts[part] = tables[0][part] + tables[1][part] + tables[2][part] + tables[3][part]
    while member < size:
        part = read_once(ids + member)
        if not is_within(part, parts):
            return False
        counts[part] += 1
        member += 1
    return True


cdef bint count_two_parts(const id_t* ids, int64_t size, int64_t* counts) noexcept nogil:
    cdef id_t all_bits = 0
    cdef id_t ones
    cdef int64_t first = 0
    cdef int64_t member
    counts[1] = 0
    while first < size:
        ones = 0
        for member in range(first, min(first + IDS_A_PASS, size)):
            all_bits |= ids[member]
            ones += ids[member] & 1
        counts[1] += ones
        first += IDS_A_PASS
    counts[0] = size - counts[1]
    return is_within(all_bits, 2)


cdef int64_t split_items(
    const item_t* items, const id_t* ids, int64_t size, item_t* out, int64_t* cursors,
    const int64_t* ends,
) noexcept nogil:
    """Place items in two parts, a vector at a time, and return how many were placed."""
    cdef Splitter[item_t, id_t] splitter
    cdef int64_t lanes = splitter.lanes()
    cdef int64_t zeros = cursors[0]
    cdef int64_t ones = cursors[1]
    cdef int64_t member = 0
    cdef uint32_t chosen
    cdef int64_t count
    while lanes and member + lanes <= size:
        prefetch(beyond(ids + member, 1024))
        prefetch(beyond(items + member, 1024))
        chosen = splitter.nonzero(ids + member)
        count = count_bits(chosen)
        # A whole vector is stored, so near a part's end only one that it has no share in will do.
        if ones + lanes <= ends[1]:
            splitter.compress(items + member, chosen, out + ones)
        elif count:
            break
        if zeros + lanes <= ends[0]:
            splitter.compress(items + member, chosen ^ ((1U << lanes) - 1), out + zeros)
        elif count < lanes:
            break
        ones += count
        zeros += lanes - count
        member += lanes
    cursors[0] = zeros
    cursors[1] = ones
    return member


cdef void place_items(
    const PartitionJob* job, const item_t* items, const id_t* ids, int64_t size, int64_t* cursors,
    const int64_t* ends,
) noexcept nogil:
    cdef item_t* out = <item_t*>job.out
    cdef int64_t parts = job.parts
    cdef int64_t rows = job.ids.size
    cdef int64_t member = 0
    cdef int64_t stop = size
    cdef int64_t part, slot
    while member < size:
        if parts == 2:
            member += split_items(items + member, ids + member, size - member, out, cursors, ends)
            stop = min(member + 64, size)
        while member < stop:
            part = read_once(ids + member)
            if not is_within(part, parts) or cursors[part] >= rows:
                return
            slot = cursors[part]
            cursors[part] = slot + 1
            prefetch(beyond(out + slot, 64))
            out[slot] = items[member]
            member += 1


cdef void place_rows(
    const PartitionJob* job, const char* rows, const id_t* ids, int64_t size, int64_t* cursors
) noexcept nogil:
    cdef int64_t row_bytes = job.row_bytes
    cdef int64_t member, part
    cdef char* to
    for member in range(size):
        part = read_once(ids + member)
        if not is_within(part, job.parts) or cursors[part] >= job.ids.size:
            return
        to = job.out + cursors[part] * row_bytes
        cursors[part] += 1
        prefetch(beyond(to, row_bytes + 63))
        copy_bytes(to, rows + member * row_bytes, row_bytes)


cdef void partition_share(PartitionJob* job, int64_t share, const id_t* ids) noexcept nogil:
    cdef int64_t first = share_start(job.ids.size, job.shares, share)
    cdef int64_t size = share_start(job.ids.size, job.shares, share + 1) - first
    cdef int64_t* cursors = job.cursors + share * job.share_stride
    cdef const int64_t* ends = job.ends + share * job.share_stride
    cdef const char* rows = job.data + first * job.row_bytes
    cdef int64_t item_size = job.row_bytes
    ids += first
    if not job.is_placing:
        if not count_parts(ids, size, job.parts, cursors):
            raise_flag(&job.fault)
        return
    if item_size and not are_aligned(rows, job.out, 0, item_size):
        item_size = 0
    if item_size == 4:
        place_items(job, <const uint32_t*>rows, ids, size, cursors, ends)
    elif item_size == 8:
        place_items(job, <const uint64_t*>rows, ids, size, cursors, ends)
    elif item_size == 2:
        place_items(job, <const uint16_t*>rows, ids, size, cursors, ends)
    elif item_size == 1:
        place_items(job, <const uint8_t*>rows, ids, size, cursors, ends)
    else:
        place_rows(job, rows, ids, size, cursors)
    if memcmp(cursors, ends, job.parts * sizeof(int64_t)):
        raise_flag(&job.fault)


cdef void partition_task(void* shared, int64_t share, int _thread) noexcept nogil:
    cdef PartitionJob* job = <PartitionJob*>shared
    if job.ids.is_wide:
        partition_share(job, share, <const int64_t*>job.ids.data)
    else:
        partition_share(job, share, <const int32_t*>job.ids.data)


def partition(cnp.ndarray data, cnp.ndarray ids, int64_t parts):
    cdef cnp.ndarray out = np.empty_like(data)
    cdef cnp.ndarray offsets = new_vector(parts + 1.0, cnp.NPY_INT64)
    cdef int64_t* bounds = <int64_t*>cnp.PyArray_DATA(offsets)
    cdef PartitionJob job
    job.data = cnp.PyArray_BYTES(data)
    job.out = cnp.PyArray_BYTES(out)
    job.row_bytes = cnp.PyArray_DIM(data, 1) * cnp.PyArray_ITEMSIZE(data)
    job.ids = ids_of(ids)
    job.parts = parts
    cdef double work = 2.0 * data.nbytes + id_bytes(&job.ids)
    job.shares = clamp(job.ids.size // parts, 1, threads_for(work))
    job.share_stride = divide_up(parts, 16) * 16
    cdef int64_t table_items = job.shares * job.share_stride
    cdef cnp.ndarray memory = new_scratch(16.0 * table_items)
    job.cursors = <int64_t*>aligned(memory)
    job.ends = job.cursors + table_items
    job.fault = False
    job.is_placing = False
    run_tasks(partition_task, &job, job.shares, 2 * id_bytes(&job.ids))
    if job.fault:
        return out, offsets, True

    # A share's part ends where the next share's starts, and the last one's where the next part does.
    start_cursors(job.cursors, job.shares, job.share_stride * sizeof(int64_t), parts, bounds)
    cdef int64_t last_share = table_items - job.share_stride
    memcpy(job.ends, job.cursors + job.share_stride, last_share * sizeof(int64_t))
    memcpy(job.ends + last_share, bounds + 1, parts * sizeof(int64_t))
    job.is_placing = True
    run_tasks(partition_task, &job, job.shares, work)
    return out, offsets, job.fault != 0


# In stitch each thread owns a range of the output and reads all the ids, so the last write wins.

cdef struct Piece:
    Ids ids
    const char* rows


cdef struct StitchJob:
    const Piece* pieces
    int64_t piece_count
    char* out
    int64_t size
    int64_t row_bytes
    int64_t shares


cdef void stitch_piece(
    const StitchJob* job, const Piece* piece, const id_t* ids, int64_t first_row, int64_t own_rows
) noexcept nogil:
    cdef int64_t members[WINDOW_SLOTS]
    cdef int64_t targets[WINDOW_SLOTS]
    cdef int64_t row_bytes = job.row_bytes
    cdef char* out = job.out + first_row * row_bytes
    cdef const char* rows = piece.rows
    cdef int64_t first = 0
    cdef int64_t member, count, target, k
    while first < piece.ids.size:
        count = 0
        for member in range(first, min(first + WINDOW_SLOTS, piece.ids.size)):
            target = read_once(ids + member) - first_row
            members[count] = member
            targets[count] = target
            count += is_within(target, own_rows)
        for k in range(count):
            prefetch(out + targets[min(k + STAGED_ROWS_AHEAD, count - 1)] * row_bytes)
            copy_bytes(out + targets[k] * row_bytes, rows + members[k] * row_bytes, row_bytes)
        first += WINDOW_SLOTS


cdef void stitch_task(void* shared, int64_t share, int _thread) noexcept nogil:
    cdef const StitchJob* job = <const StitchJob*>shared
    cdef int64_t first_row = share_start(job.size, job.shares, share)
    cdef int64_t own_rows = share_start(job.size, job.shares, share + 1) - first_row
    cdef const Piece* piece
    cdef int64_t index
    for index in range(job.piece_count):
        piece = job.pieces + index
        if piece.ids.is_wide:
            stitch_piece(job, piece, <const int64_t*>piece.ids.data, first_row, own_rows)
        else:
            stitch_piece(job, piece, <const int32_t*>piece.ids.data, first_row, own_rows)


def stitch(ids, data, int64_t size):
    cdef cnp.ndarray out = np.zeros((size, data[0].shape[1]), data[0].dtype)
    cdef cnp.ndarray memory = new_scratch(<double>len(ids) * sizeof(Piece))
    cdef Piece* pieces = <Piece*>aligned(memory)
    cdef double work = 0
    cdef StitchJob job
    cdef int64_t index
    job.row_bytes = cnp.PyArray_DIM(out, 1) * cnp.PyArray_ITEMSIZE(out)
    job.piece_count = len(ids)
    for index in range(job.piece_count):
        pieces[index] = Piece(ids_of(ids[index]), cnp.PyArray_BYTES(data[index]))
        work += 2.0 * pieces[index].ids.size * job.row_bytes
    job.pieces = pieces
    job.out = cnp.PyArray_BYTES(out)
    job.size = size
    job.shares = threads_for(work)
    run_tasks(stitch_task, &job, job.shares, work)
    return out
