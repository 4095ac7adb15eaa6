# Cross-entropy for rows of a few classes, with one row per vector lane.

cdef void do_lanes_of_rows(
    Derivative derivative, int64_t classes, const real_t* logits, const real_t* labels,
    const real_t* cotangents, real_t* losses, real_t* gradients, real_t* logsumexps,
    const real_t* logsumexp_cotangents,
) noexcept nogil:
    """Compute as many contiguous rows as a vector has lanes."""
    cdef Floats[real_t] below[FEW_CLASSES]
    cdef Floats[real_t] label[FEW_CLASSES]
    cdef Floats[real_t] exponential[FEW_CLASSES]
    cdef Floats[real_t] v, zero, peak, peaks, rest, label_sum, label_dot, log_sum, scale, value
    cdef int64_t k
    zero = peaks = rest = label_sum = label_dot = v.all(0)
    peak = v.all(-INFINITY)
    for k in range(classes):
        below[k] = v.every(logits + k, classes)
        peak = peak.max(below[k])
    for k in range(classes):
        below[k] = below[k] - peak
        exponential[k] = below[k].exp()
        peaks = peaks + exponential[k].where_equal(below[k], zero)
        rest = rest + exponential[k].where_unequal(below[k], zero)
        label[k] = v.every(labels + k, classes)
        label_sum = label_sum + label[k]
        label_dot = label[k].times_plus(below[k].where_unequal(label[k], zero), label_dot)
    log_sum = (peaks - v.all(1) + rest).log1p()
    (label_sum * log_sum - label_dot).put(losses)
    (peak + log_sum).put(logsumexps)
    if not gradients:
        return
    scale = label_sum if derivative == LOGITS else v.all(1)
    if logsumexp_cotangents:
        scale = scale.times_plus(v.at(cotangents), v.at(logsumexp_cotangents)) / (peaks + rest)
        for k in range(classes):
            value = exponential[k].times_plus(scale, zero - label[k] * v.at(cotangents))
            value.put_every(gradients + k, classes)
        return
    scale = scale / (peaks + rest)
    for k in range(classes):
        if derivative == LABELS:
            value = log_sum - below[k]
        else:
            value = exponential[k].times_plus(scale, zero - label[k])
        (value * v.at(cotangents)).put_every(gradients + k, classes)
