# From a recipe and a dtype to the loops that compute it.

# As in _primitives.py.
cdef enum Fold:
    SUM, PROD, MIN, MAX, ARGMIN, ARGMAX, ANY, ALL, VARIANCE, LOGSUMEXP

ctypedef void (*Accumulate)(Window*, int64_t, int64_t, char*) noexcept nogil
ctypedef int64_t (*WriteShort)(Window*, int64_t, int64_t) noexcept nogil
ctypedef void (*Start)(char*, int64_t) noexcept nogil
ctypedef void (*Merge)(char*, const char*, int64_t) noexcept nogil
ctypedef void (*Write)(const Window*, const char*, const int64_t*, int64_t, int64_t) noexcept nogil
ctypedef void (*Scatter)(const Window*, const int32_t*, int64_t, char*) noexcept nogil
ctypedef void (*ScatterColumn)(const Recipe*, const Column*, char*, int64_t*) noexcept nogil

cdef extern from "fold/loops/accumulator.h" nogil:
    Accumulate as_accumulate "SPECIALISED"(Lanes* kind, ...)
    WriteShort as_write_short "SPECIALISED"(Lanes* kind, ...)
    Start as_start "SPECIALISED"(Lanes* kind, ...)
    Merge as_merge "SPECIALISED"(Lanes* kind, ...)
    Write as_write "SPECIALISED"(Lanes* kind, ...)
    Scatter as_scatter "SPECIALISED"(Lanes* kind, ...)
    ScatterColumn as_scatter_column "SPECIALISED"(Lanes* kind, ...)

ctypedef fused stored_float_t:
    float16
    bfloat16
    float
    double

ctypedef fused stored_signed_t:
    int8_t
    int16_t
    int32_t
    int64_t

ctypedef fused stored_unsigned_t:
    uint8_t
    uint16_t
    uint32_t


cdef struct Loops:
    int64_t lanes
    int64_t strip_lanes
    int64_t neighbours
    int64_t total_size
    bint has_plain_result
    bint counts_members
    Accumulate accumulate_rows
    Accumulate accumulate_column
    Accumulate accumulate_members
    WriteShort write_short_rows
    WriteShort write_short_vectors
    WriteShort write_short_neighbours
    WriteShort write_short_columns
    WriteShort write_short_even_columns
    WriteShort write_short_members
    Start start
    Merge merge
    Write finish
    Scatter scatter_window
    ScatterColumn scatter_column


cdef Loops loops_of(Lanes* kind) noexcept nogil:
    """The loops for an accumulator's type. The pointer is null: only static words are used."""
    cdef Loops loops
    loops.lanes = kind.lanes()
    loops.strip_lanes = kind.strip_lanes()
    loops.neighbours = kind.neighbours()
    loops.total_size = kind.total_size()
    loops.has_plain_result = kind.has_plain_result()
    loops.counts_members = kind.counts_members()
    loops.accumulate_rows = as_accumulate(kind, accumulate_rows)
    loops.accumulate_column = as_accumulate(kind, accumulate_column)
    loops.accumulate_members = as_accumulate(kind, accumulate_members)
    loops.write_short_rows = as_write_short(kind, write_short_rows)
    loops.write_short_vectors = as_write_short(kind, write_short_vectors)
    loops.write_short_neighbours = as_write_short(kind, write_short_neighbours)
    loops.write_short_columns = as_write_short(kind, write_short_columns)
    loops.write_short_even_columns = as_write_short(kind, write_short_even_columns)
    loops.write_short_members = as_write_short(kind, write_short_members)
    loops.start = as_start(kind, start_totals)
    loops.merge = as_merge(kind, merge_totals)
    loops.finish = as_write(kind, finish_totals)
    loops.scatter_window = as_scatter(kind, scatter_window)
    loops.scatter_column = as_scatter_column(kind, scatter_column)
    return loops


cdef Loops float_loops(stored_float_t* _type, Fold fold, const FoldJob* job) noexcept nogil:
    cdef bint counts_members = job.recipe.skipna or job.side.data or job.recipe.finish == COUNT
    if fold == SUM:
        if counts_members or (job.weights.data and job.recipe.finish != TOTAL):
            return loops_of(<Accumulator[Tally[stored_float_t]]*>NULL)
        if job.weights.data:
            return loops_of(<Accumulator[WeightedSum[stored_float_t]]*>NULL)
        return loops_of(<Accumulator[FloatSum[stored_float_t]]*>NULL)
    if fold == PROD:
        return loops_of(<Accumulator[FloatProduct[stored_float_t]]*>NULL)
    if fold == MIN or fold == MAX:
        if counts_members:
            return loops_of(<Accumulator[TiedExtreme[stored_float_t]]*>NULL)
        return loops_of(<Accumulator[Extreme[stored_float_t]]*>NULL)
    if fold == ARGMIN or fold == ARGMAX:
        return loops_of(<Accumulator[ArgExtreme[stored_float_t]]*>NULL)
    if fold == VARIANCE:
        return loops_of(<Accumulator[Variance[stored_float_t]]*>NULL)
    return loops_of(<Accumulator[LogSumExp[stored_float_t]]*>NULL)


cdef Loops signed_loops(stored_signed_t* _type, Fold fold) noexcept nogil:
    if fold == SUM:
        return loops_of(<Accumulator[IntegerSum[stored_signed_t]]*>NULL)
    if fold == PROD:
        return loops_of(<Accumulator[IntegerProduct[stored_signed_t]]*>NULL)
    if fold == MIN or fold == MAX:
        return loops_of(<Accumulator[Extreme[stored_signed_t]]*>NULL)
    if fold == ARGMIN or fold == ARGMAX:
        return loops_of(<Accumulator[ArgExtreme[stored_signed_t]]*>NULL)
    return loops_of(<Accumulator[Truth[stored_signed_t]]*>NULL)


cdef Loops unsigned_loops(stored_unsigned_t* _type, Fold fold) noexcept nogil:
    if fold == SUM:
        return loops_of(<Accumulator[IntegerSum[stored_unsigned_t]]*>NULL)
    return loops_of(<Accumulator[IntegerProduct[stored_unsigned_t]]*>NULL)


cdef Loops integer_loops(Fold fold, const FoldJob* job, int64_t members) noexcept nogil:
    """For integers, and for the truth of any dtype."""
    cdef Type stored = job.data.type
    cdef int64_t size = job.data.item_size
    cdef bint divides = job.recipe.finish == MEAN or job.recipe.finish == SQRT_N
    if divides and stored == INT64:
        return loops_of(<Accumulator[ExactSum[int64_t]]*>NULL)
    if divides and stored == UINT64:
        return loops_of(<Accumulator[ExactSum[uint64_t]]*>NULL)
    if divides and members > INT32_MAX and stored == INT32:
        return loops_of(<Accumulator[ExactSum[int32_t]]*>NULL)
    if divides and members > INT32_MAX and stored == UINT32:
        return loops_of(<Accumulator[ExactSum[uint32_t]]*>NULL)
    if fold == SUM and job.recipe.finish == TOTAL and job.out.item_size == size:
        if size == 2:
            return loops_of(<Accumulator[WrappingSum[int16_t]]*>NULL)
        if size == 4:
            return loops_of(<Accumulator[WrappingSum[int32_t]]*>NULL)
    if fold == SUM or fold == PROD:
        if stored == UINT8:
            return unsigned_loops(<uint8_t*>NULL, fold)
        if stored == UINT16:
            return unsigned_loops(<uint16_t*>NULL, fold)
        if stored == UINT32:
            return unsigned_loops(<uint32_t*>NULL, fold)
    if size == 1:
        return signed_loops(<int8_t*>NULL, fold)
    if size == 2:
        return signed_loops(<int16_t*>NULL, fold)
    if size == 4:
        return signed_loops(<int32_t*>NULL, fold)
    if size == 8:
        return signed_loops(<int64_t*>NULL, fold)
    return loops_of(<Accumulator[Truth[int128]]*>NULL)


cdef Loops choose_loops(Fold fold, const FoldJob* job, int64_t members) noexcept nogil:
    cdef Type stored = job.data.type
    if is_integer(stored) or fold == ANY or fold == ALL:
        return integer_loops(fold, job, members)
    if stored == FLOAT32:
        return float_loops(<float*>NULL, fold, job)
    if stored == FLOAT64:
        return float_loops(<double*>NULL, fold, job)
    if stored == FLOAT16:
        return float_loops(<float16*>NULL, fold, job)
    if stored == BFLOAT16:
        return float_loops(<bfloat16*>NULL, fold, job)
    if stored == COMPLEX64:
        return loops_of(<Accumulator[FloatProduct[complex64]]*>NULL)
    return loops_of(<Accumulator[FloatProduct[complex128]]*>NULL)


cdef int64_t sign_bits_of(const Block* data) noexcept nogil:
    if is_integer(data.type):
        return 0
    if data.type == COMPLEX64:
        return <int64_t>0x8000000080000000ULL
    return <int64_t>(<uint64_t>1 << (8 * min(data.item_size, 8) - 1))


cdef int range_flags_for(Fold fold, const FoldJob* job) noexcept nogil:
    if fold != SUM or is_integer(job.data.type) or job.data.item_size > 4:
        return 0
    # Only a product can underflow, and a float16 total is too coarse to show that.
    if job.weights.data and (job.out.type != FLOAT16 or job.recipe.finish != TOTAL):
        return OVERFLOWED | UNDERFLOWED
    return OVERFLOWED


cdef inline bint is_column_major(const Block* data) noexcept nogil:
    """Whether to take the columns one by one, as outer slices, rather than copy the data."""
    return data.outer == 1 and not has_contiguous_rows(data)


cdef cnp.ndarray prepare_fold(
    FoldJob* job, Loops* loops, tuple recipe, cnp.ndarray data, cnp.ndarray out,
    cnp.ndarray weights, cnp.ndarray side, int64_t members,
):
    """Fill in all of `job` but its runs, and choose the loops. Return the data that it reads."""
    cdef Fold fold = <Fold><int>recipe[0]
    cdef cnp.ndarray empty = recipe[2]
    cdef int64_t pattern = cnp.PyArray_NBYTES(empty)
    cdef int64_t offset = 0
    job.data = block_of(data)
    job.out = block_of(out)
    job.side = block_of(side)
    job.weights = block_of(weights)
    if is_column_major(&job.data) and cnp.PyArray_SIZE(empty) == 1:
        swap_outer_and_inner(&job.data)
        swap_outer_and_inner(&job.out)
        swap_outer_and_inner(&job.side)
    elif not has_contiguous_rows(&job.data):
        data = np.ascontiguousarray(data)
        job.data = block_of(data)
    job.data_end = end_of(&job.data)
    job.fault = False
    job.needs_positions = fold == ARGMIN or fold == ARGMAX
    while offset < EMPTY_BYTES:
        copy_bytes(job.empty + offset, cnp.PyArray_BYTES(empty), pattern)
        offset += pattern

    job.recipe.finish = <Finish><int>recipe[1]
    job.recipe.skipna = recipe[3]
    job.recipe.ddof = recipe[4]
    job.recipe.reversed = fold == MIN or fold == ARGMIN or fold == ALL
    job.recipe.is_unsigned = is_unsigned(job.data.type)
    job.recipe.sign_bits = sign_bits_of(&job.data)
    job.recipe.out_type = job.out.type
    job.recipe.out_size = job.out.item_size

    job.range_flags = range_flags_for(fold, job)
    loops[0] = choose_loops(fold, job, members)
    job.is_plain = (
        loops.has_plain_result
        and job.out.type == job.data.type
        and has_contiguous_rows(&job.out)
        and (job.recipe.finish == TOTAL or not is_integer(job.data.type))
    )
    cdef int64_t extents = job.out.outer_stride | job.out.row_stride
    extents |= job.out.width * job.out.item_size
    job.streams = (
        bytes_of(&job.out, job.out.rows) > STREAMED_BYTES
        and (<uintptr_t>job.out.data | extents) % 64 == 0
    )
    note_path("streamed", job.streams)
    return data
