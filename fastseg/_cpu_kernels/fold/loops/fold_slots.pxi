# The loop that writes a `Group` of very short segments, whose output is contiguous, slot by slot.
#
# A loop over each segment's rows would miss a branch for nearly every segment. This one has no such
# branch: it writes the fold so far after every row, and a segment's last write stands.
#
#     offsets    0 2 2 3           the output starts as empty values
#     rows       a     b     c
#     starting   1     0     3     1 more than the segment that starts at this slot
#     writes     a     a+b   c     to segments 0, 0 and 2

cdef inline void write_slots(
    Lanes* lanes, int vectors, const Window* window, Group group, const int32_t* starting
) noexcept nogil:
    cdef Strip strip = whole_row(window)
    cdef int64_t out_stride = strip.columns * lanes.item_size()
    cdef int64_t first = group.offsets[0] - window.first_slot
    cdef const char* const* rows = &window.rows[first]
    cdef const char* weight = window.weights + first * window.weight_stride
    cdef const char* before_out = beyond(group.out, -out_stride)
    cdef int64_t next_segment = 0
    cdef int64_t k, members
    lanes.start_strip()
    for k in range(group.offsets[group.segments] - group.offsets[0]):
        next_segment = max(next_segment, starting[k])
        members = group.offsets[next_segment] - group.offsets[next_segment - 1]
        lanes.prefetch_strip(vectors, strip.columns, rows[k + MOST_ROWS_AHEAD])
        lanes.start_strip_if(vectors, starting[k])
        lanes.step_strip(vectors, strip.columns, rows[k], strip.limit, weight, 0)
        lanes.write_strip(
            vectors, strip.columns, <char*>before_out + next_segment * out_stride, members, False
        )
        if lanes.is_weighted():
            weight += window.weight_stride


cdef void write_group_by_slots(Lanes* lanes, const Window* window, Group group) noexcept nogil:
    """For rows of up to four vectors, and segments of up to a batch."""
    cdef int vectors = vectors_for(lanes, window.width)
    cdef int32_t starting[WINDOW_SLOTS + 1]
    cdef int64_t first = group.offsets[0]
    cdef int64_t k
    memset(starting, 0, (group.offsets[group.segments] - first) * sizeof(int32_t))
    for k in range(group.segments):
        starting[group.offsets[k] - first] = k + 1
    fill_bytes(group.out, window.job.empty, group.segments * window.job.out.row_stride, False)
    lanes.tune(&window.job.recipe)
    with_constant(write_slots, lanes, min(vectors, 4), window, group, <const int32_t*>starting)
