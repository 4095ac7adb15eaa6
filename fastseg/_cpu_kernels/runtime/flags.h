// The flags by which a task reports a bad id, or a float that left its range.
#pragma once

#include <cfenv>

#include "simd/lanes.h"

// Kernels pass constants to their `inline` functions, and count on their being folded.
#undef CYTHON_INLINE
#define CYTHON_INLINE WORD

namespace fastseg {

// Any thread may raise a job's fault flag.
inline void raise_flag(int* flag) { __atomic_store_n(flag, 1, __ATOMIC_RELAXED); }

// The processor's sticky flags for a result that left its type's range, and for comparing NaN.
#if defined(__SSE2__)
constexpr int OVERFLOWED = _MM_EXCEPT_OVERFLOW;
constexpr int UNDERFLOWED = _MM_EXCEPT_UNDERFLOW;
constexpr int INVALID = _MM_EXCEPT_INVALID;
#else
constexpr int OVERFLOWED = FE_OVERFLOW;
constexpr int UNDERFLOWED = FE_UNDERFLOW;
constexpr int INVALID = FE_INVALID;
#endif

// Return whether this thread has raised any of these flags, and clear them.
inline bool take_flags(int flags) {
#if defined(__SSE2__)
    bool is_raised = flags && (_mm_getcsr() & flags);
    if (is_raised) {
        _mm_setcsr(_mm_getcsr() & ~flags);
    }
#else
    bool is_raised = flags && std::fetestexcept(flags);
    if (is_raised) {
        std::feclearexcept(flags);
    }
#endif
    return is_raised;
}

// Whether `larger` raises the INVALID flag here. An emulator of x86 may keep no flags.
inline bool larger_flags_nan() {
    bool is_raised = false;
#if defined(__SSE2__)
    const uint32_t saved = _mm_getcsr();
    volatile Vector<float> value = splat<Vector<float>>(__builtin_nanf(""));
    _mm_setcsr(_MM_MASK_MASK);
    value = larger(Vector<float>(value), Vector<float>{});
    is_raised = take_flags(INVALID);
    _mm_setcsr(saved);
#endif
    return is_raised;
}

}  // namespace fastseg
