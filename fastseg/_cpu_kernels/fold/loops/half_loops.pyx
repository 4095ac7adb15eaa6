"""The fold loops for float16 and bfloat16 data."""

include "fold/loops/specialise.pxi"

ctypedef fused stored_float_t:
    float16
    bfloat16

include "fold/loops/float_choice.pxi"


cdef Loops choose(Fold fold, const FoldJob* job, int64_t _members) noexcept nogil:
    if job.data.type == FLOAT16:
        return float_loops(<float16*>NULL, fold, job)
    if job.data.type == BFLOAT16:
        return float_loops(<bfloat16*>NULL, fold, job)
    return no_loops()


chooser = export_chooser(choose)
