"""The fold loops for integers, and for `any` and `all` of every dtype."""

include "fold/loops/specialise.pxi"

ctypedef fused stored_signed_t:
    int8_t
    int16_t
    int32_t
    int64_t

ctypedef fused stored_unsigned_t:
    uint8_t
    uint16_t
    uint32_t


cdef Loops signed_loops(stored_signed_t* _type, Fold fold) noexcept nogil:
    if fold == SUM:
        return loops_of(<Accumulator[IntegerSum[stored_signed_t]]*>NULL)
    if fold == PROD:
        return loops_of(<Accumulator[IntegerProduct[stored_signed_t]]*>NULL)
    if fold == MIN or fold == MAX:
        return loops_of(<Accumulator[Extreme[stored_signed_t]]*>NULL)
    if fold == ARGMIN or fold == ARGMAX:
        return loops_of(<Accumulator[ArgExtreme[stored_signed_t]]*>NULL)
    if fold == ANY or fold == ALL:
        return loops_of(<Accumulator[Truth[stored_signed_t]]*>NULL)
    return no_loops()


cdef Loops unsigned_loops(stored_unsigned_t* _type, Fold fold) noexcept nogil:
    if fold == SUM:
        return loops_of(<Accumulator[IntegerSum[stored_unsigned_t]]*>NULL)
    return loops_of(<Accumulator[IntegerProduct[stored_unsigned_t]]*>NULL)


cdef Loops choose(Fold fold, const FoldJob* job, int64_t members) noexcept nogil:
    cdef Type stored = job.data.type
    cdef int64_t size = job.data.item_size
    cdef bint divides = fold == SUM and (job.recipe.finish == MEAN or job.recipe.finish == SQRT_N)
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


chooser = export_chooser(choose)
