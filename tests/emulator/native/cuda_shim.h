// The CUDA language for g++. Every kernel parses this, so it includes no system header.
#pragma once

#include "runtime.h"

#define __CUDA_ARCH__ 800
#define __global__ __attribute__((used))  // compiler.py finds the kernels by this
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __constant__ const
#define __align__(bytes) __attribute__((aligned(bytes)))
#define alignas(...) __align__((__VA_ARGS__))  // the keyword may not follow `static`

// Blocks run one at a time, so one copy serves all. It lands in .bss, which the runtime poisons.
#define __shared__ static

using size_t = unsigned long;
using ptrdiff_t = long;
using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;
constexpr int warpSize = 32;

extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);
extern "C" int printf(const char*, ...);
inline void __trap() { __builtin_trap(); }
inline long long clock64() { return __builtin_ia32_rdtsc(); }

#define EMULATOR_VECTORS(name, T)                                            \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; };                     \
    struct __align__(sizeof(T) < 8 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }               \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

// Barriers and warp collectives. Each notes its caller's line, for the runtime's messages.

#define EMULATOR_LINE int line = __builtin_LINE()

inline void __syncthreads(EMULATOR_LINE) { emulator::meet_block(false, line); }
inline int __syncthreads_count(int vote, EMULATOR_LINE) { return emulator::meet_block(vote, line); }
inline int __syncthreads_or(int vote, EMULATOR_LINE) {
    return emulator::meet_block(vote, line) > 0;
}
inline int __syncthreads_and(int vote, EMULATOR_LINE) { return !emulator::meet_block(!vote, line); }
inline void __threadfence() {}
inline void __threadfence_block() {}

namespace emulator {

template <class T>
union Bits {
    Word word;
    T value;
};

template <class T>
T exchange(Collective operation, unsigned mask, T value, unsigned source, int line) {
    static_assert(sizeof(T) <= sizeof(Word), "a lane passes at most 8 bytes");
    Bits<T> bits = {0};
    bits.value = value;
    bits.word = meet_warp(operation, mask, bits.word, source, line);
    return bits.value;
}

}  // namespace emulator

// In `source`, `lane` is the caller and `first` starts its group of `width` lanes.
#define EMULATOR_SHUFFLE(name, source)                                                   \
    template <class T>                                                                   \
    T name(unsigned mask, T value, unsigned by, unsigned width = 32, EMULATOR_LINE) {    \
        unsigned lane = emulator::current_lane;                                          \
        unsigned first = lane & -width;                                                  \
        return emulator::exchange(emulator::Collective::shuffle, mask, value, source, line); \
    }
EMULATOR_SHUFFLE(__shfl_sync, first + by % width)
EMULATOR_SHUFFLE(__shfl_up_sync, lane >= first + by % 32 ? lane - by % 32 : lane)
EMULATOR_SHUFFLE(__shfl_down_sync, lane + by % 32 < first + width ? lane + by % 32 : lane)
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
inline int __all_sync(unsigned mask, int vote, EMULATOR_LINE) {
    return EMULATOR_MEET(ballot, vote == 0) == 0;
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value, EMULATOR_LINE) {
    emulator::Bits<T> bits = {0};
    bits.value = value;
    return EMULATOR_MEET(match, bits.word);
}

#define EMULATOR_WARP_REDUCTION(operation)                                \
    template <class T>                                                    \
    T __reduce_##operation##_sync(unsigned mask, T value, EMULATOR_LINE) { \
        return EMULATOR_MEET(operation, value);                           \
    }
EMULATOR_WARP_REDUCTION(add)
EMULATOR_WARP_REDUCTION(min)
EMULATOR_WARP_REDUCTION(max)

// CUDA promises no convergence, so each lane may find itself alone.
inline unsigned __activemask() { return 1u << emulator::current_lane; }

// Atomics, for the types that CUDA gives each. A fiber is never interrupted.

#define EMULATOR_ATOMIC(name, T, updated)  \
    inline T name(T* address, T value) {   \
        T old = *address;                  \
        *address = updated;                \
        return old;                        \
    }
#define EMULATOR_INTEGER_ATOMICS(T)                            \
    EMULATOR_ATOMIC(atomicMin, T, value < old ? value : old)   \
    EMULATOR_ATOMIC(atomicMax, T, value > old ? value : old)   \
    EMULATOR_ATOMIC(atomicAnd, T, old & value)                 \
    EMULATOR_ATOMIC(atomicOr, T, old | value)                  \
    EMULATOR_ATOMIC(atomicXor, T, old ^ value)
#define EMULATOR_COMPARE_AND_SWAP(T)                        \
    inline T atomicCAS(T* address, T expected, T value) {   \
        T old = *address;                                   \
        *address = old == expected ? value : old;           \
        return old;                                         \
    }
#define EMULATOR_WORD_ATOMICS(T)                \
    EMULATOR_INTEGER_ATOMICS(T)                 \
    EMULATOR_COMPARE_AND_SWAP(T)                \
    EMULATOR_ATOMIC(atomicAdd, T, old + value)  \
    EMULATOR_ATOMIC(atomicExch, T, value)
EMULATOR_WORD_ATOMICS(int)
EMULATOR_WORD_ATOMICS(unsigned)
EMULATOR_WORD_ATOMICS(unsigned long long)
EMULATOR_INTEGER_ATOMICS(long long)
EMULATOR_COMPARE_AND_SWAP(unsigned short)
EMULATOR_ATOMIC(atomicSub, int, old - value)
EMULATOR_ATOMIC(atomicSub, unsigned, old - value)
EMULATOR_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicExch, float, value)

// Loads and stores with cache hints.

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> void __stcs(T* address, T value) { *address = value; }
template <class T> void __stcg(T* address, T value) { *address = value; }

// Integer intrinsics.

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return emulator::Word(a) * b >> 32; }
inline emulator::Word __umul64hi(emulator::Word a, emulator::Word b) {
    return static_cast<unsigned __int128>(a) * b >> 64;
}

template <class A, class B>
auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) { return b > a || a != a ? b : a; }
template <class T>
T abs(T x) { return x <= 0 ? 0 - x : x; }

// Floating point.

#define EMULATOR_BIT_CAST(name, From, To) \
    inline To name(From x) { return __builtin_bit_cast(To, x); }
EMULATOR_BIT_CAST(__float_as_int, float, int)
EMULATOR_BIT_CAST(__float_as_uint, float, unsigned)
EMULATOR_BIT_CAST(__int_as_float, int, float)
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
#define EMULATOR_BINARY(name) EMULATOR_MATH(name, EMULATOR_TWO, (x, y))
EMULATOR_UNARY(exp)
EMULATOR_UNARY(exp2)
EMULATOR_UNARY(expm1)
EMULATOR_UNARY(log)
EMULATOR_UNARY(log2)
EMULATOR_UNARY(log1p)
EMULATOR_UNARY(sqrt)
EMULATOR_UNARY(fabs)
EMULATOR_UNARY(floor)
EMULATOR_UNARY(ceil)
EMULATOR_UNARY(trunc)
EMULATOR_UNARY(rint)
EMULATOR_BINARY(fmin)
EMULATOR_BINARY(fmax)
EMULATOR_BINARY(copysign)
EMULATOR_MATH(fma, EMULATOR_THREE, (x, y, z))

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

// The fast forms are exact here, so their error shows on hardware alone.
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

#define EMULATOR_ROUNDED(letter, T)                                  \
    inline T __##letter##add_rn(T a, T b) { return a + b; }          \
    inline T __##letter##sub_rn(T a, T b) { return a - b; }          \
    inline T __##letter##mul_rn(T a, T b) { return a * b; }          \
    inline T __##letter##div_rn(T a, T b) { return a / b; }
EMULATOR_ROUNDED(f, float)
EMULATOR_ROUNDED(d, double)

inline float __double2float_rn(double x) { return x; }
inline float __double2float_rz(double x) {
    float nearest = x;
    return fabs(nearest) > fabs(x) ? __int_as_float(__float_as_int(nearest) - 1) : nearest;
}
