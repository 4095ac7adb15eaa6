# The loop that writes a `Group` of short segments, whose output is contiguous, slot by slot.
#
# A loop over each segment's rows would miss a branch for nearly every segment. This one has no such
# branch. It first notes the fold so far after every row. Each segment then takes the note of its
# last row or, if it has none, note 0.
#
#     offsets    0 2 2 3
#     rows              a     b     c
#     goes_on           0     -1    0     0 where a segment starts
#     notes      empty  a     a+b   c     of which the segments take 2, 0 and 3

cdef enum:
    NOTE_BYTES = 16 * 1024


cdef struct Noting:
    # Each is indexed by a slot's place in the window.
    const char* const* rows
    const char* weights
    int64_t weight_stride
    const int32_t* goes_on
    char* notes


cdef inline void note_slot(
    Lanes* lanes, int vectors, Strip strip, Noting noting, int64_t k
) noexcept nogil:
    cdef const char* weight = noting.weights + k * noting.weight_stride
    cdef const char* later = beyond(noting.rows[k + MOST_ROWS_AHEAD], strip.lead)
    if strip.rows_ahead or vectors > 1:
        lanes.prefetch_strip(vectors, strip.columns, later)
    lanes.start_strip_unless(vectors, noting.goes_on + k)
    lanes.step_strip(vectors, strip.columns, noting.rows[k], strip.limit, weight, 0)
    lanes.store_states(vectors, noting.notes + k * vectors * VECTOR_BYTES)


cdef inline void note_slots(
    Lanes* lanes, int vectors, const Window* window, int64_t first, int64_t stop,
    const int32_t* goes_on, char* notes,
) noexcept nogil:
    """A lone vector would wait for its last step, so it takes two halves by turns."""
    cdef Strip strip = whole_row(window)
    cdef char* origin = <char*>beyond(notes, (1 - first) * vectors * VECTOR_BYTES)
    cdef Noting noting = Noting(
        &window.rows[0], window.weights, window.weight_stride, goes_on, origin
    )
    cdef int64_t middle = (first + stop + 1) // 2 if vectors == 1 else stop
    cdef int64_t later
    if vectors == 1 and not window.job.runs.rows.data:
        # The processor cannot follow such short streams, so the next window's rows are fetched.
        strip.rows_ahead = bytes_of(&window.job.data, window.job.data.rows) > FAR_TABLE_BYTES
        strip.lead = WINDOW_SLOTS * window.row_stride
    while middle < stop and goes_on[middle]:
        middle += 1
    lanes.start_holding()
    for later in range(middle, stop):
        note_slot(lanes, vectors, strip, noting, first)
        lanes.swap_with_held(vectors)
        note_slot(lanes, vectors, strip, noting, later)
        lanes.swap_with_held(vectors)
        first += 1
    while first < middle:
        note_slot(lanes, vectors, strip, noting, first)
        first += 1


cdef inline void write_notes(
    Lanes* lanes, int vectors, int64_t width, Group* group, int64_t first, int64_t stop,
    const char* notes,
) noexcept nogil:
    """Write the segments that end by slot `stop`, and take them from the group."""
    # A whole vector may be stored if it only spills into segments that are still to be written.
    cdef int64_t last_ones = lanes.lanes() // width
    cdef int64_t members, note
    while group.segments and group.offsets[1] <= stop:
        members = group.offsets[1] - group.offsets[0]
        note = (group.offsets[1] - first) * (members > 0)
        prefetch_stream(group.out, vectors * lanes.lanes() * lanes.item_size())
        lanes.load_states(vectors, notes + note * vectors * VECTOR_BYTES)
        if vectors > 1 or is_rare(group.segments <= last_ones):
            lanes.write_strip(vectors, width, group.out, max(members, 1), False)
        else:
            lanes.write_strip(1, lanes.lanes(), group.out, max(members, 1), False)
        group.out += width * lanes.item_size()
        group.offsets += 1
        group.segments -= 1


cdef inline void write_slots(
    Lanes* lanes, int vectors, const Window* window, Group group, const int32_t* goes_on,
    char* notes,
) noexcept nogil:
    cdef int64_t most = NOTE_BYTES // (vectors * VECTOR_BYTES) - 1
    cdef int64_t base = window.first_slot
    cdef int64_t last = group.offsets[group.segments]
    cdef int64_t first = group.offsets[0]
    cdef int64_t stop
    lanes.start_strip_as_empty(window.job.empty)
    lanes.store_states(vectors, notes)
    while True:
        stop = min(first + most, last)
        note_slots(lanes, vectors, window, first - base, stop - base, goes_on, notes)
        write_notes(lanes, vectors, window.width, &group, first, stop, notes)
        if stop == last:
            return
        lanes.load_states(vectors, notes + most * vectors * VECTOR_BYTES)
        first = stop


cdef void mark_starts(const Window* window, Group group, int32_t* goes_on) noexcept nogil:
    cdef int64_t base = window.first_slot
    cdef const int64_t* offsets = group.offsets
    cdef int64_t starts[4]
    cdef int64_t _four
    cdef int k
    memset(goes_on + offsets[0] - base, -1, (offsets[group.segments] - offsets[0]) * 4)
    for _four in range(group.segments // 4):
        for k in range(4):
            starts[k] = read_once(offsets + k)
        for k in range(4):
            goes_on[unshared(starts[k]) - base] = 0  # or GCC uses a scatter, which is far slower
        offsets += 4
    for k in range(group.segments % 4):
        goes_on[read_once(offsets + k) - base] = 0


cdef inline bint can_note_empty(Lanes* lanes, const char* empty) noexcept nogil:
    """Whether the empty value keeps its bits as a note, which an unusual NaN may not."""
    cdef char written[EMPTY_BYTES]
    lanes.start_strip_as_empty(empty)
    lanes.write_strip(1, lanes.lanes(), written, unshared(1), False)  # so a mean does divide
    return not memcmp(written, empty, lanes.lanes() * lanes.item_size())


cdef void write_group_by_slots(Lanes* lanes, const Window* window, Group group) noexcept nogil:
    """For rows of up to four vectors, and segments of up to a batch."""
    # The bounds leave out the code for longer strips.
    cdef int vectors = clamp(vectors_for(lanes, window.width), 1, 4)
    cdef int32_t goes_on[WINDOW_SLOTS + 1]
    cdef Line notes[NOTE_BYTES >> 6]
    cdef int64_t k
    mark_starts(window, group, goes_on)
    lanes.tune(&window.job.recipe)
    with_constant(write_slots, lanes, vectors, window, group, &goes_on[0], <char*>notes)
    for k in range(0 if can_note_empty(lanes, window.job.empty) else group.segments):
        if group.offsets[k] == group.offsets[k + 1]:
            write_empty_row(window, group.out + k * window.job.out.row_stride)
