# Which fold of folds.h computes a job on floats. The including module defines `stored_float_t`.

cdef Loops float_loops(stored_float_t* _type, Fold fold, const FoldJob* job) noexcept nogil:
    cdef bint counts_members = job.recipe.skipna or job.side.data or job.recipe.finish == COUNT
    if fold == SUM:
        if counts_members or (job.weights.data and job.recipe.finish != TOTAL):
            return loops_of(<Accumulator[Tally[stored_float_t]]*>NULL)
        if stored_float_t is float or stored_float_t is double:
            if job.weights.width > 1:
                return loops_of(<Accumulator[ChannelSum[stored_float_t]]*>NULL)
        if job.heads > 1:
            return loops_of(<Accumulator[HeadSum[stored_float_t]]*>NULL)
        if job.weights.data:
            return loops_of(<Accumulator[WeightedSum[stored_float_t]]*>NULL)
        return loops_of(<Accumulator[FloatSum[stored_float_t]]*>NULL)
    if fold == PROD:
        return loops_of(<Accumulator[FloatProduct[stored_float_t]]*>NULL)
    if fold == MIN or fold == MAX:
        if counts_members:
            return loops_of(<Accumulator[TiedExtreme[stored_float_t]]*>NULL)
        if stored_float_t is float or stored_float_t is double:
            if VECTOR_BYTES > 16 and job.flags_nan:
                return loops_of(<Accumulator[FlaggingExtreme[stored_float_t]]*>NULL)
        return loops_of(<Accumulator[Extreme[stored_float_t]]*>NULL)
    if fold == ARGMIN or fold == ARGMAX:
        return loops_of(<Accumulator[ArgExtreme[stored_float_t]]*>NULL)
    if fold == VARIANCE:
        return loops_of(<Accumulator[Variance[stored_float_t]]*>NULL)
    if fold == LOGSUMEXP:
        return loops_of(<Accumulator[LogSumExp[stored_float_t]]*>NULL)
    if fold == SQUARES:
        return loops_of(<Accumulator[SumOfSquares[stored_float_t]]*>NULL)
    return no_loops()
