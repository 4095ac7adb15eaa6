"""The fold loops for float32, float64 and complex data."""

include "fold/loops/specialise.pxi"

ctypedef fused stored_float_t:
    float
    double

include "fold/loops/float_choice.pxi"


cdef Loops choose(Fold fold, const FoldJob* job, int64_t _members) noexcept nogil:
    if job.data.type == FLOAT32:
        return float_loops(<float*>NULL, fold, job)
    if job.data.type == FLOAT64:
        return float_loops(<double*>NULL, fold, job)
    if job.data.type == COMPLEX64 and fold == PROD:
        return loops_of(<Accumulator[FloatProduct[complex64]]*>NULL)
    if job.data.type == COMPLEX128 and fold == PROD:
        return loops_of(<Accumulator[FloatProduct[complex128]]*>NULL)
    return no_loops()


chooser = export_chooser(choose)
