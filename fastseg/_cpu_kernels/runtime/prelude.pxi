# What every family's module starts with.

import numpy as np

cimport numpy as cnp
from libc.stdint cimport (
    INT32_MAX, INT64_MAX, INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t,
    uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport llabs
from libc.string cimport memcmp, memcpy, memmove, memset

from fastseg._cpu cimport *

cnp.import_array()

cdef extern from "runtime/flags.h" namespace "fastseg" nogil:
    const int OVERFLOWED
    const int UNDERFLOWED
    const int INVALID
    bint larger_flags_nan()
    bint take_flags(int flags)
    void raise_flag(int* flag)

include "simd/vectors.pxi"
include "runtime/arithmetic.pxi"
include "runtime/arrays.pxi"
