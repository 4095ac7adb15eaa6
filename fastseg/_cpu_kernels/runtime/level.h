// Which SIMD level this processor can run.
#pragma once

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

}  // namespace fastseg
