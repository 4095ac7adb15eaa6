"""What all kernels build on: blocks, ids, stored numbers, 16-byte packs and warp exchanges.

The functions here take sizes and types as arguments. Kernels pass switches (see `_launch`), so that
only one branch of each is compiled.

Never write `Type{first}` in a branch of `?:`. There NVRTC (12.9 to 13.5, at least) leaves the other
members undefined, where g++ and the standard zero them. A test looks for such lists.
"""

from __future__ import annotations

import functools
import math
from enum import IntEnum
from typing import NamedTuple

from fastseg._backend.primitives import Array, DType

from ._faults import FAULT
from ._launch import WARP, Fields, declare

WIDEST_WORD = 16
# A type's code is its kind times this, plus its size. The code 0 says that there is no array.
SIZES_PER_KIND = 32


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
constexpr int WARPS = THREADS / WARP;

template <class T> DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T greater(T a, T b) { return b > a ? b : a; }
DEVICE Index ceil_div(Index count, Index size) { return (count + size - 1) / size; }
DEVICE Index thread_index() { return Index(blockIdx.x) * THREADS + threadIdx.x; }
DEVICE int lane_index() { return threadIdx.x % WARP; }
DEVICE int size_of(int type) { return type % SIZES_PER_KIND; }
DEVICE int kind_of(int type) { return type / SIZES_PER_KIND; }

template <class Id>
DEVICE bool in_range(Id id, Index limit) {
    return sizeof(Id) == 4 && sizeof(Index) == 4 ? u32(id) < u32(limit) : u64(id) < u64(limit);
}

// Returns `count` steps past an address. Left to itself, the compiler takes five instructions.
template <class Byte>
DEVICE Byte* advance(Byte* address, Index count, Index step) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Index) == 4) {
        i64 bytes;
        asm("mul.wide.s32 %0, %1, %2;" : "=l"(bytes) : "r"(int(count)), "r"(int(step)));
        return address + bytes;
    }
#endif
    return address + i64(count) * step;
}

struct Division {
    Index quotient;
    Index remainder;
};

struct Divisor {
    i64 value;
    i64 multiplier;
    i64 shift;

    DEVICE Division divide(Index number) const {
        const Index quotient = sizeof(Index) == 4
                                   ? Index(u64(u32(number)) * u32(multiplier) >> u32(shift))
                                   : Index(number / value);
        return {quotient, number - quotient * Index(value)};
    }

    // These skip the work if a switch says that the divisor is 1, or that it exceeds the number.
    DEVICE Division divide_unless_one(bool is_one, Index number) const {
        if (is_one) return {number, 0};
        return divide(number);
    }

    DEVICE Division divide_unless_greater(bool is_greater, Index number) const {
        if (is_greater) return {0, number};
        return divide(number);
    }
};

// One column of a block.
template <class Byte>
struct Column {
    Byte* top;
    Index step;

    DEVICE Byte* at(Index row) const { return advance(top, row, step); }
};

// An (outer, rows, inner) array. Steps are in bytes, and fit in an `Index`.
template <class Byte>
struct Block {
    Byte* base;
    i64 outer_step;
    i64 row_step;
    i64 inner_step;

    DEVICE Column<Byte> column(Index outer, Index inner) const {
        Byte* slice = advance(base, outer, Index(outer_step));
        return {advance(slice, inner, Index(inner_step)), Index(row_step)};
    }

    DEVICE Byte* at(Index outer, Index row, Index inner) const {
        return column(outer, inner).at(row);
    }
};
using Input = Block<const char>;
using Output = Block<char>;

// Reads a vector of int32 or int64. With a size of 0, there is none: it reads as 0, 1, 2, ...
DEVICE i64 load_id(const char* ids, Index position, int size) {
    if (size == 4) return reinterpret_cast<const int*>(ids)[position];
    if (size == 8) return reinterpret_cast<const i64*>(ids)[position];
    return position;
}

// As `load_id`. An id that does not fit saturates, and so stays out of range.
DEVICE Index load_index(const char* ids, Index position, int size) {
    if (size == 0) return position;
    if (size == 4) return reinterpret_cast<const int*>(ids)[position];
    const i64 id = reinterpret_cast<const i64*>(ids)[position];
    if (id == Index(id)) return Index(id);
    return id < 0 ? -1 : 0x7fffffff;
}

DEVICE u64 load_bits(const char* address, int size) {
    if (size == 4) return *reinterpret_cast<const u32*>(address);
    if (size == 8) return *reinterpret_cast<const u64*>(address);
    if (size == 2) return *reinterpret_cast<const u16*>(address);
    return *reinterpret_cast<const u8*>(address);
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

// Finds the lanes that have equal keys. Each warp has one of these in shared memory. On an H100 it
// is four times as fast as `__match_any_sync`, and twice as fast as a ballot for every bit.
template <int MASK_BITS>
struct Matcher {
    static constexpr int MOST_BITS_BY_BALLOT = 3;
    u32 masks[1 << MASK_BITS];

    // The warp must synchronise after this, and after each `match`.
    DEVICE void clear() {
        UNROLL for (int k = 0; k < 1 << MASK_BITS; k += WARP) masks[k + lane_index()] = 0;
    }

    // Returns the mask of the lanes whose key, of `bits` bits, equals this lane's.
    DEVICE u32 match(u32 key, int bits) {
        const bool uses_masks = bits > MOST_BITS_BY_BALLOT;
        u32 lanes = ALL_LANES;
        if (uses_masks) {
            u32& mask = masks[key % (1 << MASK_BITS)];
            atomicOr(&mask, 1u << lane_index());
            __syncwarp();
            lanes = mask;
            __syncwarp();
            if (lanes >> lane_index() == 1) mask = 0;
        }
        UNROLL for (int bit = uses_masks ? MASK_BITS : 0; bit < bits; ++bit) {
            const int own = int(key << (31 - bit)) >> 31;  // the bit, repeated
            lanes &= ~(__ballot_sync(ALL_LANES, own) ^ own);
        }
        return lanes;
    }
};

DEVICE u32 lower_lanes() { return (1u << lane_index()) - 1; }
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

// These need no CUDA header, and they keep subnormals. The emulator has its own.
#ifdef __CUDA_ARCH__
DEVICE double widen_float(float narrow) {
    double value;
    asm("cvt.f64.f32 %0, %1;" : "=d"(value) : "f"(narrow));
    return value;
}

DEVICE float round_to_float(double value) {
    float narrow;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(value));
    return narrow;
}

DEVICE float truncate_to_float(double value) {
    float narrow;
    asm("cvt.rz.f32.f64 %0, %1;" : "=f"(narrow) : "d"(value));
    return narrow;
}

DEVICE float widen_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE u16 round_to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

DEVICE u16 round_to_bfloat(float value) {
#if __CUDA_ARCH__ >= 800
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    const u32 bits = __float_as_uint(value);
    return is_nan(value) ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
#endif
}

template <class Real>
DEVICE Real decode_float(u64 bits, int type) {
    if (size_of(type) == 8) return Real(__longlong_as_double(i64(bits)));
    float value = __uint_as_float(u32(bits));
    if (kind_of(type) == BFLOAT) value = __uint_as_float(u32(bits) << 16);
    else if (size_of(type) == 2) value = widen_half(u16(bits));
    if constexpr (sizeof(Real) == 8) return widen_float(value);
    else return value;
}

DEVICE u64 encode_float(float value, int type) {
    if (size_of(type) == 4) return __float_as_uint(value);
    if (size_of(type) == 8) return __double_as_longlong(value);
    return kind_of(type) == BFLOAT ? round_to_bfloat(value) : round_to_half(value);
}

DEVICE u64 encode_float(double value, int type) {
    if (size_of(type) == 4) return __float_as_uint(round_to_float(value));
    if (size_of(type) == 8) return __double_as_longlong(value);
    // Rounding twice could give the wrong neighbour. So truncate to float32 and set the last bit if
    // anything was lost ("round to odd"), which gives the same result as rounding once.
    const float cut = truncate_to_float(value);
    return encode_float(__uint_as_float(__float_as_uint(cut) | (widen_float(cut) != value)), type);
}

DEVICE u64 decode_integer(u64 bits, int type) {
    if (kind_of(type) != SIGNED) return bits;
    if (size_of(type) == 4) return i64(int(bits));
    if (size_of(type) == 2) return i64(short(bits));
    return size_of(type) == 1 ? i64((signed char)bits) : bits;
}

template <class Real>
DEVICE Real load_float(const char* address, int type) {
    return decode_float<Real>(load_bits(address, size_of(type)), type);
}

template <class Real>
DEVICE void store_float(char* address, int type, Real value) {
    store_bits(address, size_of(type), encode_float(value, type));
}

// The type of the real part of a complex type.
DEVICE int part_type(int type) { return FLOAT * SIZES_PER_KIND + size_of(type) / 2; }

// This takes 2 instructions, where `expf` takes 8. Rounding the product costs about as much
// accuracy as rounding the difference `x` did: under 1e-5 in all, for any result of float32.
DEVICE float exponential(float x) { return exp2f(x * 1.44269504f); }
DEVICE double exponential(double x) { return exp(x); }

// Returns exp(fall) for fall <= 0, to rescale a running sum. Near 0, the series keeps the error in
// proportion to the fall, so many small rescalings are as accurate as one large one.
DEVICE double decay(float fall) {
    float series = 1.0f / 720;
    series = fma(series, fall, 1.0f / 120);
    series = fma(series, fall, 1.0f / 24);
    series = fma(series, fall, 1.0f / 6);
    series = fma(series, fall, 1.0f / 2);
    series = fma(series, fall, 1.0f);
    return fall > -0.25f ? 1.0 + series * fall : expf(fall);
}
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

// `is_packed` says that a whole pack would be contiguous and aligned. Both paths move the same
// elements, so alignment can't change a result's bits.
DEVICE Pack load_pack(const char* address, i64 step, int count, bool is_packed) {
    if (is_packed && count == PACK) return *reinterpret_cast<const Pack*>(address);
    Pack pack = {};
    UNROLL for (int k = 0; k < PACK; ++k) {
        if (k < count) pack.put(k, load_raw(address + k * step));
    }
    return pack;
}

DEVICE void store_pack(char* address, i64 step, int count, bool is_packed, const Pack& pack) {
    if (is_packed && count == PACK) {
        *reinterpret_cast<Pack*>(address) = pack;
        return;
    }
    UNROLL for (int k = 0; k < PACK; ++k) {
        if (k < count) store_raw(address + k * step, pack.get(k));
    }
}
"""

COMMON = declare(Kind, WARP=WARP, SIZES_PER_KIND=SIZES_PER_KIND) + _WORDS + FAULT + _NUMBERS

NO_BLOCK: Fields = (0, 0, 0, 0)

_KINDS = {"i": Kind.SIGNED, "f": Kind.FLOAT, "c": Kind.COMPLEX}


def pack_length(size: int) -> int:
    """Return how many elements a thread moves at once: 16 bytes, if registers allow."""
    return min(WIDEST_WORD // size, 8)


def common_for(size: int, has_packs: bool = True) -> str:
    """Return `COMMON` with the types and packs of elements of `size` bytes."""
    pack, word = (pack_length(size), max(size, 4)) if has_packs else (1, size)
    types = (
        f"using Raw = u{8 * size};\n"
        f"using PackWord = u{8 * word};\n"
        f"using Work = {'double' if size >= 8 else 'float'};\n"
    )
    return COMMON + declare(SIZE=size, PACK=pack) + types + _PACKS


@functools.cache
def kind_of(dtype: DType) -> Kind:
    """Classify a dtype. One that is not a number is only ever copied, and counts as unsigned."""
    if dtype.type.__name__ == "bfloat16":
        return Kind.BFLOAT
    return _KINDS.get(dtype.kind, Kind.UNSIGNED)


def type_code(dtype: DType | None) -> int:
    """Return a dtype as a switch."""
    return 0 if dtype is None else kind_of(dtype) * SIZES_PER_KIND + dtype.itemsize


def address_of(array: Array | None) -> int:
    """Return a field that points to an array, which must live until the kernel is queued."""
    return 0 if array is None else array.data.ptr


def id_size(ids: Array | None) -> int:
    """Return the switch that `load_id` takes for a vector."""
    return 0 if ids is None else ids.itemsize


class Layout(NamedTuple):
    """All of a block that decides how a kernel is launched. Plans are cached by it."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int

    def steps(self) -> Fields:
        """Return the strides, with 0 for each axis of length 1 so that it broadcasts."""
        pairs = zip(self.strides, self.shape, strict=True)
        return tuple(step * (extent > 1) for step, extent in pairs)

    def is_packed(self, axis: int, length: int) -> bool:
        """Say whether packs of `length` elements along an axis are contiguous and aligned."""
        steps = list(self.steps())
        size = self.dtype.itemsize
        is_contiguous = steps.pop(axis) == size
        word = min(length * size, WIDEST_WORD)
        return is_contiguous and math.gcd(word, self.misalignment, *steps) == word


def longest_step(*layouts: Layout | None) -> int:
    """Return the longest step of some blocks, which `index_size` must be told."""
    return max((abs(step) for each in layouts if each for step in each.steps()), default=0)


def layout_of(array: Array) -> Layout:
    """Return an array's layout, in half the time that the class's constructor takes."""
    fields = (array.dtype, array.shape, array.strides, array.data.ptr % WIDEST_WORD)
    return tuple.__new__(Layout, fields)


def as_block(array: Array | None) -> Fields:
    """Describe a 3-D array that does not broadcast as an `Input` or an `Output`."""
    return NO_BLOCK if array is None else (array.data.ptr, *array.strides)
