# Folding several heads of a row in one pass, for a sum with a weight per head.
#
# Heads arrive as outer slices, and to fold those one by one would gather each row many times. So
# they are joined into one row again, as many as a vector has lanes. A member's weights are then one
# vector, which `HeadSum` shuffles by a table of each column's head. For 3 heads of 2 columns:
#
#     table       0 0 1 1 2 2
#     weights     a b c    ->    a a b b c c

cdef inline bint has_heads(const Block* block) noexcept nogil:
    """Whether the outer slices lie side by side within each row."""
    if block.outer == 1 or block.width == 1 or block.column_stride != block.item_size:
        return False
    return block.outer_stride == block.width * block.item_size


cdef void join_heads(FoldJob* job) noexcept nogil:
    """For a plain sum: join the heads, if that can be done, and set `job.heads`."""
    cdef int64_t heads = job.data.outer
    if not (has_heads(&job.data) and has_heads(&job.out)):
        return
    if job.weights.outer != heads or job.weights.outer_stride != job.weights.item_size:
        return
    if widest_bytes == 16 and job.data.outer_stride >= 64:
        return  # SSE2 has no such shuffle, and its stand-in pays only for narrow heads
    cdef int64_t together = min(heads, widest_bytes // job.weights.item_size)
    while heads % together:
        together -= 1
    job.heads = together
    job.data.width *= together
    job.out.width *= together
    group_outers(&job.data, together)
    group_outers(&job.out, together)
    group_outers(&job.weights, together)


cdef inline void group_outers(Block* block, int64_t together) noexcept nogil:
    block.outer //= together
    block.outer_stride *= together if block.outer > 1 else 0


cdef cnp.ndarray number_heads(FoldJob* job):
    """Make the table, of integers as large as the data's items. The caller keeps it alive."""
    cdef const Block* data = &job.data
    cdef int64_t columns = data.outer * data.width
    # With room for a whole vector from the last column.
    cdef cnp.ndarray table = np.arange(columns + widest_bytes) // (data.width // job.heads)
    table = (table % job.heads).astype(f"i{data.item_size}")
    job.column_heads = cnp.PyArray_BYTES(table)
    return table
