// The part of CUDA that the kernels and their tests use, for g++. Every kernel parses this, so it
// includes no system header.
#pragma once

#include "runtime.h"

#define __global__ __attribute__((used))  // compiler.py finds the kernels by this
#define EMULATOR_SWITCH __attribute__((visibility("default")))
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define alignas(...) __align__((__VA_ARGS__))  // the keyword may not follow `static`

// Thread blocks run one at a time, so one copy serves all. The runtime poisons it, in .bss.
#define __shared__ static

using size_t = unsigned long;
using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;

extern "C" void* memcpy(void*, const void*, size_t);
extern "C" int printf(const char*, ...);
inline long long clock64() { return __builtin_ia32_rdtsc(); }

// Barriers and warp collectives. Each notes its caller's line, for the runtime's messages.

#define EMULATOR_LINE int line = __builtin_LINE()

inline void __syncthreads(EMULATOR_LINE) { emulator::meet_block(line); }

namespace emulator {

template <class T>
union Bits {
    Word word;
    T value;
};

template <class T>
T shuffle(unsigned mask, T value, unsigned source, int line) {
    static_assert(sizeof(T) <= sizeof(Word), "a lane passes at most 8 bytes");
    Bits<T> bits = {0};
    bits.value = value;
    bits.word = meet_warp(Collective::shuffle, mask, bits.word, source, line);
    return bits.value;
}

}  // namespace emulator

// In `source`, `lane` is the caller and `first` starts its group of `width` lanes.
#define EMULATOR_SHUFFLE(name, source)                                                   \
    template <class T>                                                                   \
    T name(unsigned mask, T value, unsigned by, unsigned width = 32, EMULATOR_LINE) {    \
        unsigned lane = emulator::current_lane;                                          \
        unsigned first = lane & -width;                                                  \
        return emulator::shuffle(mask, value, source, line);                             \
    }
EMULATOR_SHUFFLE(__shfl_sync, first + by % width)
EMULATOR_SHUFFLE(__shfl_up_sync, lane >= first + by % 32 ? lane - by % 32 : lane)
EMULATOR_SHUFFLE(__shfl_xor_sync, (lane ^ by % 32) < first + width ? lane ^ by % 32 : lane)

#define EMULATOR_MEET(operation, value) \
    emulator::meet_warp(emulator::Collective::operation, mask, value, 0, line)

inline void __syncwarp(unsigned mask = ~0u, EMULATOR_LINE) { EMULATOR_MEET(sync, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote, EMULATOR_LINE) {
    return EMULATOR_MEET(ballot, vote != 0);
}
inline int __any_sync(unsigned mask, int vote, EMULATOR_LINE) {
    return EMULATOR_MEET(ballot, vote != 0) != 0;
}

// Atomics. A fiber is never interrupted.

#define EMULATOR_ATOMIC(name, T, updated)  \
    inline T name(T* address, T value) {   \
        T old = *address;                  \
        *address = updated;                \
        return old;                        \
    }
EMULATOR_ATOMIC(atomicAdd, int, old + value)
EMULATOR_ATOMIC(atomicAdd, unsigned, old + value)
EMULATOR_ATOMIC(atomicOr, unsigned, old | value)
EMULATOR_ATOMIC(atomicMax, unsigned long long, value > old ? value : old)
EMULATOR_ATOMIC(atomicMax, long long, value > old ? value : old)
EMULATOR_ATOMIC(atomicMin, unsigned long long, value < old ? value : old)

// Integer intrinsics.

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }

// Floating point.

#define EMULATOR_BIT_CAST(name, From, To) \
    inline To name(From x) { return __builtin_bit_cast(To, x); }
EMULATOR_BIT_CAST(__float_as_uint, float, unsigned)
EMULATOR_BIT_CAST(__uint_as_float, unsigned, float)
EMULATOR_BIT_CAST(__double_as_longlong, double, long long)
EMULATOR_BIT_CAST(__longlong_as_double, long long, double)

#define EMULATOR_MATH(name, parameters, arguments)    \
    extern "C" double name parameters(double);        \
    extern "C" float name##f parameters(float);       \
    inline float name parameters(float) { return name##f arguments; }
#define EMULATOR_ONE(T) (T x)
#define EMULATOR_TWO(T) (T x, T y)
#define EMULATOR_THREE(T) (T x, T y, T z)
#define EMULATOR_UNARY(name) EMULATOR_MATH(name, EMULATOR_ONE, (x))
EMULATOR_UNARY(exp)
EMULATOR_UNARY(exp2)
EMULATOR_UNARY(log1p)
EMULATOR_UNARY(log)
EMULATOR_UNARY(sqrt)
EMULATOR_UNARY(fabs)
EMULATOR_UNARY(ceil)
EMULATOR_UNARY(rint)
EMULATOR_MATH(fmax, EMULATOR_TWO, (x, y))
EMULATOR_MATH(fma, EMULATOR_THREE, (x, y, z))

template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }

// On a GPU, each of these conversions is one line of PTX.

inline double widen_float(float x) { return x; }
inline float round_to_float(double x) { return x; }

inline float truncate_to_float(double x) {
    float nearest = x;
    return fabs(nearest) > fabs(x) ? __uint_as_float(__float_as_uint(nearest) - 1) : nearest;
}

inline float widen_half(unsigned short bits) {
    const unsigned exponent = bits >> 10 & 0x1f;
    const unsigned fraction = bits & 0x3ff;
    const unsigned rebiased = exponent == 0x1f ? 0xff : exponent + 127 - 15;
    const float normal = __uint_as_float(rebiased << 23 | fraction << 13);
    const float size = exponent ? normal : fraction * 0x1p-24f;
    return bits & 0x8000 ? -size : size;
}

inline unsigned short round_to_half(float value) {
    if (value != value) return 0x7fff;
    const unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
    const float size = fabs(value);
    if (size >= 0x1p16f) return sign | 0x7c00;
    // Floats just above 0.5 are spaced like subnormal float16s, so adding 0.5 does the rounding.
    if (size < 0x1p-14f) return sign | (__float_as_uint(size + 0.5f) - __float_as_uint(0.5f));
    const unsigned bits = __float_as_uint(size) - ((127 - 15) << 23);
    return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}
