"""What all kernels build on: blocks, ids, stored numbers, 16-byte packs and warp exchanges.

Only an element's size is fixed at compile time. Its kind, the output's dtype and the width of ids
are run-time arguments. They are the same for every thread, so branches on them never diverge.
"""

from __future__ import annotations

import functools
from enum import IntEnum

import cupy

from fastseg._backend.primitives import Array, DType

from ._launch import WARP, Struct, declare

FLOAT_SIZES = (2, 4, 8)
INTEGER_SIZES = (1, 2, 4, 8)
WORD_SIZES = (1, 2, 4, 8, 16)


class Kind(IntEnum):
    """What an element's bits mean."""

    SIGNED = 0
    UNSIGNED = 1
    FLOAT = 2
    BFLOAT = 3
    COMPLEX = 4


_WORDS = r"""
#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, LEAST_THREAD_BLOCKS)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

using i64 = long long;
using u64 = unsigned long long;
using u32 = unsigned int;
using u16 = unsigned short;
using u8 = unsigned char;

struct alignas(16) u128 {
    u64 low;
    u64 high;
};

constexpr u32 ALL_LANES = ~0u;
constexpr i64 I64_MAX = 0x7fffffffffffffffLL;
constexpr u64 TOP_BIT = 1ULL << 63;

template <class T> DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T greater(T a, T b) { return b > a ? b : a; }
DEVICE bool in_range(i64 id, i64 limit) { return u64(id) < u64(limit); }
DEVICE i64 ceil_div(i64 count, i64 size) { return (count + size - 1) / size; }
DEVICE i64 thread_index() { return i64(blockIdx.x) * THREADS + threadIdx.x; }
DEVICE int lane_index() { return threadIdx.x % WARP; }

// An (outer, rows, inner) array. Steps are in bytes. `base` is null if the block was not given.
template <class Byte>
struct Block {
    Byte* base;
    i64 outer_step;
    i64 row_step;
    i64 inner_step;
    i64 size;
    i64 kind;

    DEVICE Byte* at(i64 outer, i64 row, i64 inner) const {
        return base + outer * outer_step + row * row_step + inner * inner_step;
    }
};
using Input = Block<const char>;
using Output = Block<char>;

// A vector of int32 or int64. If `base` is null, it reads as 0, 1, 2, ...
struct Ids {
    const char* base;
    i64 size;

    // Always loads two words (for an int32, the same one twice), because a branch on the size would
    // keep loads from overlapping.
    DEVICE i64 operator[](i64 position) const {
        if (!base) return position;
        const char* address = base + position * size;
        const int low = *reinterpret_cast<const int*>(address);
        const int last = *reinterpret_cast<const int*>(address + size - 4);
        const u32 high = size == 8 ? last : low >> 31;
        return i64(u64(high) << 32 | u32(low));
    }
};

DEVICE u64 load_bits(const char* address, int size) {
    if (size == 4) return *reinterpret_cast<const u32*>(address);
    if (size == 8) return *reinterpret_cast<const u64*>(address);
    if (size == 2) return *reinterpret_cast<const u16*>(address);
    return *reinterpret_cast<const u8*>(address);
}

template <class Word, int N>
DEVICE void load_words(u64 (&bits)[N], const char* const (&addresses)[N]) {
    UNROLL for (int k = 0; k < N; ++k) {
        bits[k] = addresses[k] ? *reinterpret_cast<const Word*>(addresses[k]) : 0;
    }
}

// Branches on the size once for all N loads, so that they can overlap. A null address gives 0.
template <int N>
DEVICE void load_bits(u64 (&bits)[N], const char* const (&addresses)[N], int size) {
    if (size == 4) load_words<u32>(bits, addresses);
    else if (size == 8) load_words<u64>(bits, addresses);
    else if (size == 2) load_words<u16>(bits, addresses);
    else load_words<u8>(bits, addresses);
}

DEVICE void store_bits(char* address, int size, u64 bits) {
    if (size == 4) *reinterpret_cast<u32*>(address) = u32(bits);
    else if (size == 8) *reinterpret_cast<u64*>(address) = bits;
    else if (size == 2) *reinterpret_cast<u16*>(address) = u16(bits);
    else *reinterpret_cast<u8*>(address) = u8(bits);
}

// Every lane of the warp must take part in each of these exchanges.

template <class T>
DEVICE T from_lane(T value, int source) {
    static_assert(sizeof(T) % 4 == 0, "a value crosses in 32-bit words");
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    UNROLL for (u32& word : words) word = __shfl_sync(ALL_LANES, word, source & (WARP - 1));
    memcpy(&value, words, sizeof(T));
    return value;
}

// Returns a mask of the `present` lanes whose keys equal this lane's in their lowest `bits` bits.
DEVICE u32 lanes_with_key(u32 key, int bits, bool present) {
    u32 lanes = __ballot_sync(ALL_LANES, present);
    for (int bit = 0; bit < bits; ++bit) {
        const bool is_set = key >> bit & 1;
        const u32 voters = __ballot_sync(ALL_LANES, is_set);
        lanes &= is_set ? voters : ~voters;
    }
    return lanes;
}
"""

_NUMBERS = r"""
struct Complex {
    double real;
    double imaginary;
};

DEVICE Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imaginary * b.imaginary,
            a.real * b.imaginary + a.imaginary * b.real};
}

template <class T> DEVICE bool is_nan(T value) { return value != value; }
DEVICE bool is_nan(Complex value) { return is_nan(value.real) || is_nan(value.imaginary); }
DEVICE float infinity() { return __uint_as_float(0x7f800000u); }
DEVICE float not_a_number() { return __uint_as_float(0x7fc00000u); }

// float16 and bfloat16 are converted with bit operations, which need no CUDA header. No float16
// conversion forms a subnormal float32, because CuPy compiles kernels to flush those to zero.
constexpr u32 HALF_REBIAS = (127 - 15) << 23;
constexpr u32 SMALLEST_NORMAL_HALF = (127 - 14) << 23;
constexpr u32 BEYOND_HALF = (127 + 16) << 23;

DEVICE float widen_half(u32 bits) {
    u32 magnitude = ((bits & 0x7fffu) << 13) + HALF_REBIAS;
    if (magnitude >= BEYOND_HALF) magnitude += HALF_REBIAS;
    float value = __uint_as_float(magnitude);
    // A subnormal was decoded above as if it were normal, which added a leading 1 and halved its
    // scale. Undo both.
    if (magnitude < SMALLEST_NORMAL_HALF) value = 2 * value - __uint_as_float(SMALLEST_NORMAL_HALF);
    return __uint_as_float(__float_as_uint(value) | (bits & 0x8000u) << 16);
}

DEVICE u32 drop_bits_to_even(u32 bits, int count) {
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

DEVICE u32 round_to_half(float value, int kind) {
    const u32 bits = __float_as_uint(value);
    if (is_nan(value)) return 0x7fffu;
    if (kind == BFLOAT) return drop_bits_to_even(bits, 16);
    const u32 sign = bits >> 16 & 0x8000u;
    const u32 magnitude = bits & 0x7fffffffu;
    if (magnitude >= BEYOND_HALF) return sign | 0x7c00u;
    if (magnitude >= SMALLEST_NORMAL_HALF) {
        return sign | drop_bits_to_even(magnitude - HALF_REBIAS, 13);
    }
    // Floats just above 0.5 are spaced like subnormal float16s, so adding 0.5 does the rounding.
    return sign | (__float_as_uint(fabsf(value) + 0.5f) - __float_as_uint(0.5f));
}

template <class Real>
DEVICE Real decode_float(u64 bits, int size, int kind) {
    if (size == 4) return __uint_as_float(u32(bits));
    if (size == 8) return Real(__longlong_as_double(i64(bits)));
    return kind == BFLOAT ? __uint_as_float(u32(bits) << 16) : widen_half(u32(bits));
}

DEVICE u64 encode_float(float value, int size, int kind) {
    if (size == 4) return __float_as_uint(value);
    if (size == 8) return __double_as_longlong(value);
    return round_to_half(value, kind);
}

DEVICE u64 encode_float(double value, int size, int kind) {
    if (size == 4) return __float_as_uint(float(value));
    if (size == 8) return __double_as_longlong(value);
    // Rounding twice could give the wrong neighbour. So truncate to float32 and set the last bit if
    // anything was lost ("round to odd"), which gives the same result as rounding once.
    const float cut = __double2float_rz(value);
    return round_to_half(__uint_as_float(__float_as_uint(cut) | (cut != value)), kind);
}

DEVICE u64 decode_integer(u64 bits, int size, int kind) {
    const u64 sign = u64(kind == SIGNED) << (8 * size - 1);
    return (bits ^ sign) - sign;
}

template <class Real>
DEVICE void store_float(const Output& block, i64 outer, i64 row, i64 inner, Real value) {
    const u64 bits = encode_float(value, block.size, block.kind);
    store_bits(block.at(outer, row, inner), block.size, bits);
}

// Returns exp(fall) for fall <= 0, to rescale a running sum. Near 0, expm1 keeps the error in
// proportion to the fall, so many small rescalings are as accurate as one large one.
DEVICE double decay(float fall) { return fall > -1 ? 1.0 + expm1f(fall) : expf(fall); }
DEVICE double decay(double fall) { return exp(fall); }
"""

_PACKS = r"""
DEVICE Raw load_raw(const char* address) { return *reinterpret_cast<const Raw*>(address); }
DEVICE void store_raw(char* address, Raw raw) { *reinterpret_cast<Raw*>(address) = raw; }

// Adjacent elements that one instruction can move. Elements of 1 or 2 bytes stay packed in words
// until they are used, because unpacking would wait for one load before the next is issued.
template <class Element, class Word>
struct alignas(PACK * SIZE) PackOf {
    static constexpr int PER_WORD = sizeof(Word) / SIZE;
    Word words[PACK / PER_WORD];

    DEVICE Element get(int k) const {
        if constexpr (PER_WORD == 1) return words[k];
        else return Element(words[k / PER_WORD] >> (k % PER_WORD * 8 * SIZE));
    }

    // The pack must have started as zeros.
    DEVICE void put(int k, Element element) {
        if constexpr (PER_WORD == 1) words[k] = element;
        else words[k / PER_WORD] |= Word(element) << (k % PER_WORD * 8 * SIZE);
    }
};
using Pack = PackOf<Raw, PackWord>;

DEVICE bool is_whole_pack(const char* address, i64 step, int count) {
    return step == SIZE && count == PACK && u64(address) % sizeof(Pack) == 0;
}

// Both paths load the same elements, so alignment can't change a result's bits.
DEVICE Pack load_pack(const char* address, i64 step, int count) {
    if (is_whole_pack(address, step, count)) return *reinterpret_cast<const Pack*>(address);
    Pack pack = {};
    UNROLL for (int k = 0; k < PACK; ++k) {
        if (k < count) pack.put(k, load_raw(address + k * step));
    }
    return pack;
}

DEVICE void store_pack(char* address, i64 step, int count, const Pack& pack) {
    if (is_whole_pack(address, step, count)) {
        *reinterpret_cast<Pack*>(address) = pack;
        return;
    }
    UNROLL for (int k = 0; k < PACK; ++k) {
        if (k < count) store_raw(address + k * step, pack.get(k));
    }
}
"""

COMMON = declare(Kind, WARP=WARP) + _WORDS + _NUMBERS

_KINDS = {"i": Kind.SIGNED, "f": Kind.FLOAT, "c": Kind.COMPLEX}


def pack_length(size: int) -> int:
    """Return how many elements a thread moves at once: 16 bytes, if registers allow."""
    return min(16 // size, 8)


def common_for(size: int) -> str:
    """Return `COMMON` with the types and packs of elements of `size` bytes."""
    types = (
        f"using Raw = u{8 * size};\n"
        f"using PackWord = u{8 * max(size, 4)};\n"
        f"using Work = {'double' if size >= 8 else 'float'};\n"
    )
    return COMMON + declare(SIZE=size, PACK=pack_length(size)) + types + _PACKS


@functools.cache
def kind_of(dtype: DType) -> Kind:
    """Classify a dtype. One that is not a number is only ever copied, and counts as unsigned."""
    if dtype.type.__name__ == "bfloat16":
        return Kind.BFLOAT
    return _KINDS.get(dtype.kind, Kind.UNSIGNED)


def steps_of(array: Array) -> list[int]:
    """Return the strides, with 0 for each axis of length 1 so that it broadcasts."""
    return [step * (extent > 1) for step, extent in zip(array.strides, array.shape, strict=True)]


def as_block(array: Array | None) -> Struct:
    """Describe a 3-D array as an `Input` or an `Output`."""
    if array is None:
        return (None, 0, 0, 0, 0, 0)
    return (array, *steps_of(array), array.dtype.itemsize, kind_of(array.dtype))


def as_ids(array: Array | None) -> Struct:
    """Describe a contiguous vector as `Ids`."""
    return (array, 0 if array is None else array.dtype.itemsize)


def empty_ids(count: int, largest: int) -> Array:
    """Allocate a vector of the narrower id dtype that can hold `largest`."""
    return cupy.empty(count, cupy.int32 if largest < 2**31 else cupy.int64)


def new_fault() -> Array:
    """Return a cleared flag on the device."""
    return cupy.zeros((), cupy.bool_)
