# `reduce` by sorted ids, in which each task finds its own offsets just before it uses them.
#
# After `find_runs`, the threads would have to start twice, and each would wait for offsets that
# another had written. Here the cuts come from searches in the ids. They are those that the offsets
# would give, and so are the bits. The work before a member is its slot plus its id:
#
#     ids      0 0 1 3 3 3 3 4
#     work     0 1 3 6 7 8 9 11
#     cuts     for 4, before the empty segment 2; for 8, at slot 5, within segment 3
#
# Bad ids still give cuts that are in order. A task that meets a bad id folds nothing.


cdef Cut cut_by_ids(const void* source, int64_t work, const Cut* last) noexcept nogil:
    cdef const ReduceJob* job = <const ReduceJob*>source
    cdef const Ids* ids = &job.finder.ids
    cdef int64_t segments = job.fold.runs.segments
    if not last:
        return Cut(0, 0, 0, first_reaching(ids, 1, False, 0, ids.size // segments), 0)
    cdef double slots_left = ids.size - last.slot
    cdef double slots_per_work = slots_left / (slots_left + segments - last.segment)
    cdef int64_t guess = last.slot + <int64_t>(slots_per_work * (work - last.slot - last.segment))
    cdef int64_t slot = first_reaching(ids, work, True, last.slot, guess)
    # Unless a member is right there, the cut follows the end of a segment.
    cdef bint is_at_member = slot < ids.size and id_at(ids, slot) == work - slot
    cdef int64_t segment = work - slot + (not is_at_member)
    cdef Cut cut = last[0]
    if segment > last.segment:
        cut.segment = segment
        cut.run_start = first_reaching(ids, segment, False, last.run_stop, slot)
        cut.run_stop = first_reaching(ids, segment + 1, False, cut.run_start, slot)
    cut.slot = clamp(slot, cut.run_start, cut.run_stop)
    return cut


cdef cnp.ndarray allot_offsets(OffsetFinder* finder, const Cuts* plan, int threads):
    cdef int64_t segments = 0
    cdef int64_t task
    for task in range(plan.row_tasks):
        segments = max(segments, plan.cuts[task + 1].segment - plan.cuts[task].segment)
    finder.buffer_items = divide_up(segments + 1, 16) * 16 + BYTES_BETWEEN_THREADS // 8
    cdef cnp.ndarray memory = new_scratch(8.0 * threads * finder.buffer_items)
    finder.buffers = <int64_t*>aligned(memory)
    return memory


cdef bint find_offsets(const ReduceJob* job, const Cut* cut, int64_t* offsets) noexcept nogil:
    """Write the offsets from this cut's segment to the next's. Return whether the ids are good."""
    cdef const Ids* ids = &job.finder.ids
    cdef int64_t last_segment = min(cut[1].segment, job.fold.runs.segments - 1)
    cdef int64_t first = cut[0].slot
    cdef int64_t stop = cut[1].slot
    cdef int64_t greatest = cut.segment
    cdef int64_t least
    offsets[cut.segment] = first
    if first < stop:
        least = id_at(ids, first)
        greatest = id_at(ids, stop - 1)
        if not cut[0].segment <= least <= greatest <= last_segment:
            return False
        start_all(offsets, cut.segment, least, first)
        if not mark_runs(ids, first + 1, stop, least, greatest, offsets):
            return False
    start_all(offsets, greatest, cut[1].segment, stop)
    # Bad ids of another task may have misled the searches.
    return cut[0].segment == cut[1].segment or (
        offsets[cut[0].segment + 1] == cut[0].run_stop
        and offsets[cut[1].segment] == cut[1].run_start
    )


cdef void finding_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef ReduceJob* job = <ReduceJob*>shared
    cdef ReduceJob own = job[0]
    cdef const Cut* cut = own.plan.cuts + assignment_of(&own.plan, &own.fold.data, task).index
    cdef int64_t* buffer = own.finder.buffers + thread * own.finder.buffer_items
    # Shifted, so that the loops can index it by segment.
    cdef int64_t* offsets = <int64_t*>beyond(buffer, -8 * cut.segment)
    own.fold.runs.offsets = offsets
    if find_offsets(&own, cut, offsets):
        flagging_task(&own, task, thread)
    else:
        own.fold.fault = True
    if own.has_met_nan:
        raise_flag(&job.has_met_nan)
    if own.fold.fault:
        raise_flag(&job.fold.fault)


def reduce_sorted(recipe, cnp.ndarray data, cnp.ndarray ids, cnp.ndarray rows, cnp.ndarray out):
    """As `scatter_sorted`, for any fold, but with the bits of `reduce`."""
    cdef ReduceJob job
    cdef int64_t first_offset = 0  # the plan takes null offsets for runs of equal length
    cdef Block block = block_of(data)
    cdef int64_t segments = block_of(out).rows
    job.finder.ids = ids_of(ids)
    if not (cnp.PyArray_SIZE(out) and prefers_finding_by_task(&block, &job.finder.ids, segments)):
        return False
    job.fold.runs = Runs(&first_offset, 0, segments, ids_of(None), ids_of(rows))
    cdef bint is_done = not reduce_runs(&job, recipe, data, out, None, None)
    note_path("offsets by task", is_done)
    return is_done
