// What the runtime module asks of the processor, the operating system and OpenMP.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <climits>
#include <cstdint>

#ifdef _OPENMP
#include <omp.h>
#endif

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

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

// Tasks run in IEEE's default mode, even if the caller has set flush-to-zero or another rounding.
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
inline int openmp_team() { return omp_get_num_threads(); }
inline bool openmp_binds_threads() { return omp_get_proc_bind() != omp_proc_bind_false; }
inline void wait_for_team() { _Pragma("omp barrier") }
#else
constexpr int OPENMP_VERSION = 0;
inline int openmp_threads() { return 1; }
inline int openmp_team() { return 1; }
inline bool openmp_binds_threads() { return false; }
inline void wait_for_team() {}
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

inline int current_core() {
#ifdef __linux__
    return sched_getcpu();
#else
    return -1;
#endif
}

// A thread may be put on its team's busy core while another is idle. OpenMP's threads spin, so the
// two would then wait milliseconds for each other. This moves it, and then restores its affinity.
inline void leave_core(int core, int team) {
#ifdef __linux__
    cpu_set_t cores;
    if (core >= 0 && sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) >= team) {
        cpu_set_t others = cores;
        CPU_CLR(core, &others);
        sched_setaffinity(0, sizeof others, &others);
        cpu_set_t now;  // which differs if someone else has just set it
        if (sched_getaffinity(0, sizeof now, &now) == 0 && CPU_EQUAL(&now, &others)) {
            sched_setaffinity(0, sizeof cores, &cores);
        }
    }
#endif
}

// 0 where the C library does not know.
inline int64_t level_2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
    return std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L);
#else
    return 0;
#endif
}

inline double seconds_now() {
    using namespace std::chrono;
    return duration<double>(steady_clock::now().time_since_epoch()).count();
}

// The same as of at most a millisecond ago, since asking takes as long as a small call.
inline int recent_cores_in_affinity() {
    static thread_local double expires = 0;
    static thread_local int cores = 0;
    if (double now = seconds_now(); now >= expires) {
        cores = cores_in_affinity();
        expires = now + 1e-3;
    }
    return cores;
}

inline int* single_threaded_depth() {
    static thread_local int depth = 0;
    return &depth;
}

inline int64_t read_atomically(const int64_t* counter) {
    return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

// Return the counter's value before the addition.
inline int64_t add_atomically(int64_t* counter, int64_t amount) {
    return __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}

}  // namespace fastseg
