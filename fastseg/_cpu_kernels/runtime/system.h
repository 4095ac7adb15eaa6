// What the kernels ask of the processor, the operating system and OpenMP.
#pragma once

#include <sched.h>

#include <cfenv>
#include <climits>
#include <cstdint>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "simd/lanes.h"

// Kernels pass constants to their `inline` functions, and count on their being folded.
#undef CYTHON_INLINE
#define CYTHON_INLINE WORD

namespace fastseg {

// 0 for baseline, 1 for AVX2 and 2 for AVX-512; the features are those that setup.py builds with.
inline int supported_simd_level() {
#if defined(__x86_64__)
    // Every processor with these four has F16C too, which clang cannot ask about.
    if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
          __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2"))) {
        return 0;
    }
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? 2 : 1;
#else
    return 0;
#endif
}

// The processor's sticky flags for a result that left its type's range.
#if defined(__SSE2__)
constexpr int OVERFLOWED = _MM_EXCEPT_OVERFLOW;
constexpr int UNDERFLOWED = _MM_EXCEPT_UNDERFLOW;
#else
constexpr int OVERFLOWED = FE_OVERFLOW;
constexpr int UNDERFLOWED = FE_UNDERFLOW;
#endif

// Return whether this thread has raised any of these flags, and lower them.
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

// Every thread computes in IEEE's default mode, whatever flush-to-zero or rounding its owner set.
struct FloatMode {
#if defined(__SSE2__)
    uint32_t saved;

    void enter() {
        saved = _mm_getcsr();
        _mm_setcsr(0x1f80);
    }
    void leave() {
        _mm_setcsr(saved);
        _mm_sfence();  // other threads must see the task's streamed stores
    }
#else
    std::fenv_t saved;

    void enter() {
        std::fegetenv(&saved);
        std::fesetenv(FE_DFL_ENV);
    }
    void leave() { std::fesetenv(&saved); }
#endif
};

#ifdef _OPENMP
constexpr int OPENMP_VERSION = _OPENMP;
inline int openmp_threads() { return omp_get_max_threads(); }
inline bool openmp_binds_threads() { return omp_get_proc_bind() != omp_proc_bind_false; }
#else
constexpr int OPENMP_VERSION = 0;
inline int openmp_threads() { return 1; }
inline bool openmp_binds_threads() { return false; }
#endif

// The cores that this thread may run on now. LLVM's OpenMP would answer from when it started.
inline int cores_in_affinity() {
#ifdef __linux__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) {
        return CPU_COUNT(&cores);
    }
#endif
    return INT_MAX;
}

inline int* single_threaded_depth() {
    static thread_local int depth = 0;
    return &depth;
}

// Any thread may raise a job's fault flag.
inline void raise_flag(int* flag) { __atomic_store_n(flag, 1, __ATOMIC_RELAXED); }

inline int64_t read_atomically(const int64_t* counter) {
    return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

// Return the counter's value before the addition.
inline int64_t add_atomically(int64_t* counter, int64_t amount) {
    return __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}

}  // namespace fastseg
