# The loop, compiled like those of in_place.pxi, for whole short segments that come in order.
#
# It has no branch for a segment's end. Each member's *running* state is stored in its segment's
# row, where the last one stays. A mask restarts the state at a segment's first member:
#
#     segments    0    0      1    3    3
#     continues   0    -1     0    0    -1
#     stored      a    a+b    c    d    d+e
#
# A member waits for the one before it, so narrow rows go in two *streams*, which share no segment.

cdef enum:
    MOST_BYTES_IN_STREAMS = 64  # of a row; a longer one has enough work of its own


cdef struct RunningRows:
    char* out
    int64_t row_bytes
    uint8_t* marks
    int64_t lead  # how many bytes further on to prefetch


cdef inline void run_member(
    Lanes* lanes, int stream, const SortedBatch* batch, int64_t k, RunningRows rows, bint counts,
    int size, int64_t whole,
) noexcept nogil:
    cdef const char* row = batch.rows[k]
    cdef char* out = rows.out + batch.places[k]
    cdef int64_t last = rows.row_bytes - size if whole else 0
    prefetch_span(beyond(row, rows.lead), whole + size)
    if counts:
        rows.marks[batch.segments[k]] += ONE_MEMBER
    lanes.step_running(stream, batch.continues[k], out, row, size, whole, last)


cdef inline void run_members(
    Lanes* lanes, const SortedBatch* batch, RunningRows rows, bint counts, int size, int64_t whole
) noexcept nogil:
    """The last three are constants."""
    cdef int64_t middle = batch.middle if size + whole <= MOST_BYTES_IN_STREAMS else batch.count
    cdef int64_t paired = batch.count - middle
    cdef int64_t k
    for k in range(paired):
        run_member(lanes, 0, batch, k, rows, counts, size, whole)
        run_member(lanes, 1, batch, middle + k, rows, counts, size, whole)
    for k in range(paired, middle):
        run_member(lanes, 0, batch, k, rows, counts, size, whole)


cdef void scatter_running(
    Lanes* lanes, const FoldJob* job, const SortedBatch* batch, char* out, uint8_t* marks
) noexcept nogil:
    """A sum that is to be divided counts its members in the marks, for `finish_unpadded`."""
    # The processor does not follow two streams that are so close.
    cdef int64_t lead = 0 if job.runs.rows.data else SORTED_BATCH * job.data.row_stride
    cdef RunningRows rows = RunningRows(out, job.out.row_stride, marks, lead)
    lanes.tune(&job.recipe)
    lanes.start_running()
    if lanes.may_divide() and job.recipe.finish != TOTAL:
        with_row_size(run_members, lanes, rows.row_bytes, batch, rows, True)
    else:
        with_row_size(run_members, lanes, rows.row_bytes, batch, rows, False)
