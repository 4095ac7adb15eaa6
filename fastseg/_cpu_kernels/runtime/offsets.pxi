# From sorted ids to offsets.
#
# Only the positions where the id changes matter, and vector compares find those. Each change starts
# a segment, and any empty ones that it skips. With six segments:
#
#     position   0 1 2 3 | 4 5 6       two tasks
#     ids        0 0 1 1 | 1 4 4
#     changes    0   2   |   5
#     offsets    0 2 | 5 5 5 | 7 7     from task 0, from task 1, and after the last id
#
# A task writes only the offsets of the segments after the id before it, up to its own last id, so
# tasks can share one array of them, even if the ids are bad.
#
# If no change skips a segment, the changes are the offsets. Otherwise each notes where the segment
# before it ends, and an empty segment then ends where the one before it does:
#
#     ids        0 0 1 1 1 4 4
#     ends       2 5 . .       ->    2 5 5 5

cdef enum:
    IDS_PER_RUNS_BATCH = 1024
    SPARE_OFFSETS = 8
    MOST_NOTED_SEGMENTS = IDS_PER_RUNS_BATCH * 8  # that one batch spans; a power of two
    # With no more segments than this in a batch, most stretches of 64 ids have no change.
    MOST_LONG_SEGMENTS = IDS_PER_RUNS_BATCH // 200
    # With no more than these, few have over two, or over five.
    MOST_MIDDLING_SEGMENTS = IDS_PER_RUNS_BATCH // 45
    MOST_SPARSE_SEGMENTS = IDS_PER_RUNS_BATCH // 18
    BYTES_PER_OFFSET = 24  # that could be moved while one is found


cdef enum Order:
    # What the steps between a batch's ids show.
    CONSECUTIVE
    SKIPPING  # rising, by steps too small to wrap around
    UNKNOWN


cdef inline int64_t list_changes(
    const id_t* ids, int64_t size, int64_t spanned, int16_t* changed, Order* order
) noexcept nogil:
    """List where an id differs from the one before it, and return how many do."""
    cdef Steps[id_t] steps
    cdef uint64_t bits[IDS_PER_RUNS_BATCH >> 6]
    cdef int64_t words = size // 64
    cdef int64_t listed = 0
    cdef int64_t k
    # Comparing takes long, so no branch or address is to wait for it: the listing comes after.
    for k in range(words):
        prefetch_stream(ids + 64 * k, 64 * sizeof(id_t))
        if spanned <= MOST_LONG_SEGMENTS and steps.are_all_zero(ids + 64 * k):
            bits[k] = 0
        else:
            steps.find_changes(ids + 64 * k, bits + k)
    if spanned > MOST_SPARSE_SEGMENTS:
        listed = list_many_bits(bits, words, changed)
    elif spanned > MOST_MIDDLING_SEGMENTS:
        for k in range(words):
            listed += list_bits(bits[k], 64 * k, changed + listed, 5)
    else:
        for k in range(words):
            if spanned > MOST_LONG_SEGMENTS or bits[k]:
                listed += list_bits(bits[k], 64 * k, changed + listed, 2)
    for k in range(64 * words, size):
        changed[listed] = k
        listed += steps.is_change(ids + k)
    if steps.are_below(2):
        order[0] = CONSECUTIVE
    else:
        order[0] = SKIPPING if steps.are_below(MOST_NOTED_SEGMENTS) else UNKNOWN
    return listed


cdef inline bint continues_run(const id_t* ids) noexcept nogil:
    """Whether a whole batch equals the id before it, which is all that a long run needs."""
    cdef Steps[id_t] steps
    cdef bint are_equal = True
    cdef int64_t k
    for k in range(IDS_PER_RUNS_BATCH // 64):
        prefetch_stream(ids + 64 * k, 64 * sizeof(id_t))
        are_equal &= steps.are_all_zero(ids + 64 * k)
    return are_equal


cdef inline void start_all(
    int64_t* offsets, int64_t current, int64_t last, int64_t position
) noexcept nogil:
    cdef int64_t segment
    for segment in range(current + 1, last + 1):
        offsets[segment] = position


cdef inline bint mark_run(
    int64_t* offsets, int64_t current, int64_t found, int64_t last, int64_t position
) noexcept nogil:
    """Start the segments in (current, found] at `position`. Return False if `found` is bad."""
    cdef int64_t segment
    if is_rare(found < current or found > last - SPARE_OFFSETS):
        if found < current or found > last:
            return False
        start_all(offsets, current, found, position)
        return True
    # Writing spare offsets, which later runs overwrite, avoids most branches on the gap's size.
    while True:
        for segment in range(SPARE_OFFSETS):
            offsets[current + 1 + segment] = position
        current += SPARE_OFFSETS
        if current >= found:
            return True


cdef inline int64_t note_end(
    const id_t* ids, int64_t change, int64_t current, int16_t* ends
) noexcept nogil:
    # The mask is for ids that another thread has changed since they were compared.
    cdef int64_t place = (ids[change - 1] - current) & (MOST_NOTED_SEGMENTS - 1)
    ends[place] = change
    return place


cdef void note_ends(
    const id_t* ids, const int16_t* changed, int64_t count, int64_t current, int64_t spanned,
    int16_t* ends, const int64_t* offsets,
) noexcept nogil:
    """For the `spanned` segments from `current` on."""
    cdef const int16_t* stop = changed + count
    cdef int64_t place
    cdef int k
    memset(ends, 0, (spanned + 8) * sizeof(int16_t))
    while changed + BATCH <= stop:
        for k in range(BATCH):
            place = note_end(ids, changed[k], current, ends)
        prefetch_stream(beyond(offsets + current, 8 * place), 128, 0)
        changed += BATCH
    for k in range(stop - changed):
        note_end(ids, changed[k], current, ends)
    keep_running_largest(ends, spanned)


cdef bint mark_runs_of(
    const id_t* ids, int64_t first, int64_t stop, int64_t current, int64_t last, int64_t* offsets
) noexcept nogil:
    cdef int16_t changed[IDS_PER_RUNS_BATCH + 8]
    cdef int16_t ends[MOST_NOTED_SEGMENTS + 8]
    cdef int64_t size, spanned, count, found, k
    cdef Order order
    while first < stop:
        # A short first batch brings the others to the start of a cache line.
        size = -<uintptr_t>(ids + first) % 64 // sizeof(id_t)
        size = min(stop - first, size if size else IDS_PER_RUNS_BATCH)
        prefetch(beyond(ids + first, (2 * size - 1) * sizeof(id_t)))
        spanned = read_once(ids + first + size - 1) - current
        if not is_within(spanned, last - current + 1):
            return False
        if not spanned and size == IDS_PER_RUNS_BATCH and continues_run(ids + first):
            first += size
            continue
        count = list_changes(ids + first, size, spanned, changed, &order)
        if order == CONSECUTIVE and count == spanned:
            widen_and_add(changed, count, first, offsets + current + 1)
            current += spanned
        elif order != UNKNOWN and spanned <= MOST_NOTED_SEGMENTS:
            note_ends(ids + first, changed, count, current, spanned, ends, offsets)
            widen_and_add(ends, spanned, first, offsets + current + 1)
            current += spanned
        else:
            for k in range(count):
                found = read_once(ids + first + changed[k])
                prefetch(beyond(offsets, 8 * current + WRITTEN_BYTES_AHEAD))
                if not mark_run(offsets, current, found, last, first + changed[k]):
                    return False
                current = found
        first += size
    return current == last


cdef bint mark_runs(
    const Ids* ids, int64_t first, int64_t stop, int64_t current, int64_t last, int64_t* offsets
) noexcept nogil:
    """Write the offsets of the segments in (current, last]. Return whether the ids are in order."""
    if ids.is_wide:
        return mark_runs_of(<const int64_t*>ids.data, first, stop, current, last, offsets)
    return mark_runs_of(<const int32_t*>ids.data, first, stop, current, last, offsets)


cdef inline double work_of_offsets(const Ids* ids, int64_t segments) noexcept nogil:
    return id_bytes(ids) + BYTES_PER_OFFSET * min(segments, ids.size)


cdef inline bint is_before(
    const Ids* ids, int64_t slot, int64_t target, bint counts_slots
) noexcept nogil:
    return id_at(ids, slot) < target - (slot if counts_slots else 0)


cdef int64_t first_reaching(
    const Ids* ids, int64_t target, bint counts_slots, int64_t first, int64_t guess
) noexcept nogil:
    """The first slot from `first` on whose id is at least `target`.

    With `counts_slots`, each id has its slot added. The steps away from the guess grow, so it reads
    little if that is near.
    """
    cdef int64_t stop = ids.size
    cdef int64_t step = 8
    while first < stop:
        if not first <= guess < stop:
            guess = (first + stop) // 2
            step = ids.size
        if is_before(ids, guess, target, counts_slots):
            first = guess + 1
            guess += step
        else:
            stop = guess
            guess -= step
        step *= 2
    return first
