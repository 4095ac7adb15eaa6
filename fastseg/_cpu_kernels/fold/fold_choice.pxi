# From a recipe and a dtype to the loops that compute it.

from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer

cdef int FOLD_COUNT = len(import_module("fastseg._cpu").Fold.__members__)
cdef bint CAN_FLAG_NAN = VECTOR_BYTES > 16 and larger_flags_nan()
cdef char ZEROS[EMPTY_BYTES]

cdef enum:
    LEAST_ROWS_FOR_WIDE_VECTORS = 8  # per segment
    MOST_MEAN_TURNED_ROWS = 256  # longer segments are often cut, and a piece's rows are not turned


cdef Chooser float_loops, half_loops, integer_loops, avx2_float_loops
cdef int64_t widest_bytes  # of the loops' vectors


cdef Chooser load_chooser(str name, str level) except NULL:
    capsule = import_module(f"fastseg._cpu_kernels.{name}_{level}").chooser
    return <Chooser>PyCapsule_GetPointer(capsule, "fastseg.Chooser")


def load_loops(str level):
    """Import the modules of loops/, before any other call. They may be a level above this one."""
    global float_loops, half_loops, integer_loops, avx2_float_loops, widest_bytes
    float_loops = load_chooser("float_loops", level)
    half_loops = load_chooser("half_loops", level)
    integer_loops = load_chooser("integer_loops", level)
    avx2_float_loops = load_chooser("float_loops", "avx2") if level == "avx512" else NULL
    widest_bytes = 64 if level == "avx512" else VECTOR_BYTES


cdef Loops choose_loops(Fold fold, const FoldJob* job, int64_t members) noexcept nogil:
    cdef Type stored = job.data.type
    if is_integer(stored) or fold == ANY or fold == ALL:
        return integer_loops(fold, job, members)
    if stored == FLOAT16 or stored == BFLOAT16:
        return half_loops(fold, job, members)
    if job.vector_bytes < widest_bytes:
        return avx2_float_loops(fold, job, members)
    return float_loops(fold, job, members)


cdef bint gathers_whole_lines(const FoldJob* job, int64_t slots) noexcept nogil:
    """Whether 64-byte loads of such rows would be aligned, once they are turned.

    The address must not decide, since the loops of each level give other bits.
    """
    cdef int64_t row_bytes = job.data.width * job.data.item_size
    if not job.runs.rows.data or (row_bytes | job.data.row_stride) % 64:
        return False
    if row_bytes < 128:
        return False
    # Weighted rows are never turned. From a large table they gain by wide loads all the same.
    if job.weights.data and job.data.rows * row_bytes <= FAR_TABLE_BYTES:
        return False
    return 3 * job.runs.segments <= slots <= MOST_MEAN_TURNED_ROWS * job.runs.segments


cdef bint is_narrow_for_other_folds(
    Fold fold, const FoldJob* job, const Loops* loops, int64_t slots, bint has_runs
) noexcept nogil:
    """Whether rows are too narrow to gain by 64-byte vectors, in a fold with no plain result."""
    # On average, `write_short_outcomes` would take them: see MOST_SHORT_BATCHES.
    cdef bint are_short = has_runs and slots <= 2 * ROWS_PER_BATCH * job.runs.segments
    cdef bint writes_outcomes = are_short and loops.write_short_outcomes != NULL
    # Two vectors of a variance start from an anchor, which makes them quicker than a single one.
    cdef int vectors = 2 if fold == VARIANCE and writes_outcomes and not job.recipe.skipna else 1
    # Elsewhere several packed rows share a vector: see `rows_as_one`.
    if is_packed(job) and not (writes_outcomes or job.needs_positions):
        return False
    return 1 < job.data.width <= vectors * loops.lanes


cdef bint prefers_avx2(
    Fold fold, const FoldJob* job, const Loops* loops, int64_t slots, bint has_runs
) noexcept nogil:
    """Plain folds of floats do little but load, and a 64-byte load nearly always spans two lines.

    Such loads pay only for long runs from memory, of which they keep more lines under way, for
    sums of gathered rows of whole lines, and for gathered or cached rows of several AVX2 strips.
    The other folds gain by wide vectors, unless their rows are narrow.
    The 64-byte loops that this rules out are not compiled: see `borrows_loops`.
    """
    if not loops.has_plain_result:
        return is_narrow_for_other_folds(fold, job, loops, slots, has_runs)
    if has_runs and job.data.width > loops.most_lanes:
        if job.runs.rows.data or not is_beyond_cache(&job.data):
            return False
    if fold == SUM and has_runs and gathers_whole_lines(job, slots):
        return False
    cdef bint is_far = has_runs and is_packed(job) and is_beyond_cache(&job.data)
    return not is_far or slots < LEAST_ROWS_FOR_WIDE_VECTORS * job.runs.segments


cdef Loops choose_vectors_and_loops(
    Fold fold, FoldJob* job, int64_t members, bint has_runs
) noexcept nogil:
    """AVX2's come first, since to list the others runs AVX-512 code."""
    cdef Loops loops
    if avx2_float_loops and job.data.type in (FLOAT32, FLOAT64) and job.heads == 1:
        job.vector_bytes = 32
        loops = choose_loops(fold, job, members)
        if prefers_avx2(fold, job, &loops, members, has_runs):
            return loops
    job.vector_bytes = widest_bytes
    return choose_loops(fold, job, members)


cdef Loops loops_that_keep_nan(const FoldJob* job) noexcept nogil:
    """For a job that `flags_nan`. Without NaN, they give the same bits as its own."""
    cdef FoldJob keeping = job[0]
    keeping.flags_nan = False
    return choose_loops(MAX, &keeping, 0)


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


cdef inline bint is_transposed(const Block* data) noexcept nogil:
    """Whether to swap the outer slices with the columns, to read along memory with no copy."""
    if data.width == 1:
        return data.outer >= 8 and data.outer_stride == data.item_size
    return data.outer == 1 and not has_contiguous_rows(data)


cdef bint weighs_channels(const FoldJob* job) noexcept nogil:
    """Whether there is a contiguous row of weights like each row of the data."""
    return job.weights.type == job.data.type and job.weights.outer_stride == job.data.item_size


cdef Fold fold_of(tuple recipe) except *:
    cdef int fold = recipe[0]
    if not is_within(fold, FOLD_COUNT):
        raise ValueError(f"the CPU kernels have no fold {fold}")
    return <Fold>fold


cdef cnp.ndarray prepare_fold(
    FoldJob* job, Loops* loops, tuple recipe, cnp.ndarray data, cnp.ndarray out,
    cnp.ndarray weights, cnp.ndarray side, int64_t members, bint has_runs,
):
    """Fill in `job`, except its runs, and choose the loops. Return `data`, or a copy to keep."""
    cdef Fold fold = fold_of(recipe)
    cdef int finish = recipe[1]
    cdef cnp.ndarray empty = recipe[2]
    cdef int64_t pattern = cnp.PyArray_NBYTES(empty)
    cdef int64_t offset = 0
    if finish not in (TOTAL, MEAN, SQRT_N, COUNT, ROOT, PEAK):
        raise ValueError(f"the CPU kernels have no finish {finish}")
    job.data = block_of(data)
    job.out = block_of(out)
    job.side = block_of(side)
    job.weights = block_of(weights)
    cdef bint is_plain_sum = fold == SUM and finish == TOTAL and not recipe[3] and side is None
    cdef bint may_swap = job.weights.outer <= 1 or (is_plain_sum and weighs_channels(job))
    if may_swap and is_transposed(&job.data) and cnp.PyArray_SIZE(empty) == 1:
        swap_outer_and_inner(&job.data)
        swap_outer_and_inner(&job.out)
        swap_outer_and_inner(&job.side)
        swap_outer_and_inner(&job.weights)
    elif not has_contiguous_rows(&job.data):
        data = np.ascontiguousarray(data)
        job.data = block_of(data)
    job.heads = 1
    if has_runs and is_plain_sum:
        join_heads(job)
    note_path("joined heads", job.heads > 1)
    job.data_end = end_of(&job.data)
    job.fault = job.sweeps = False
    job.needs_positions = fold == ARGMIN or fold == ARGMAX
    while offset < EMPTY_BYTES:
        copy_bytes(job.empty + offset, cnp.PyArray_BYTES(empty), pattern)
        offset += pattern
    job.is_zero_if_empty = not memcmp(job.empty, ZEROS, EMPTY_BYTES)
    job.is_bare_sum = fold == SUM and finish == TOTAL and job.is_zero_if_empty

    job.recipe.finish = <Finish>finish
    job.recipe.skipna = recipe[3]
    job.recipe.ddof = recipe[4]
    job.recipe.reversed = fold == MIN or fold == ARGMIN or fold == ALL
    job.recipe.is_unsigned = is_unsigned(job.data.type)
    job.recipe.sign_bits = sign_bits_of(&job.data)
    job.recipe.out_type = job.out.type
    job.recipe.out_size = job.out.item_size

    job.range_flags = range_flags_for(fold, job)
    job.flags_nan = CAN_FLAG_NAN and fold in (MIN, MAX) and job.data.type in (FLOAT32, FLOAT64)
    loops[0] = choose_vectors_and_loops(fold, job, members, has_runs)
    note_path("64-byte vectors", job.vector_bytes == 64)
    job.flags_nan &= loops.has_plain_result
    if not loops.lanes:
        raise ValueError(f"the CPU kernels have no fold {<int>fold} for {data.dtype}")
    job.strip_bytes = loops.most_lanes * job.data.item_size
    job.is_plain = (
        loops.has_plain_result
        and job.out.type == job.data.type
        and has_contiguous_rows(&job.out)
        and (job.recipe.finish == TOTAL or not is_integer(job.data.type))
    )
    job.writes_totals = has_contiguous_rows(&job.out) and (
        job.out.type in (INT64, UINT64) and job.recipe.finish == TOTAL
        if is_integer(job.data.type) else job.out.type == FLOAT64
    )
    cdef int64_t extents = job.out.outer_stride | job.out.row_stride
    extents |= job.out.width * job.out.item_size
    job.streams = (
        bytes_of(&job.out, job.out.rows) > STREAMED_BYTES
        and (<uintptr_t>job.out.data | extents) % 64 == 0
    )
    note_path("streamed", job.streams)
    return data
