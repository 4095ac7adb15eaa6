// Loads, branches and values that the compiler must leave as they are written.
#pragma once

#include "lanes.h"

namespace fastseg {

// Another thread may be changing the ids, so the value that is checked must be the one used.
// A volatile load would do, but GCC gives its address instructions of its own. The value is widened
// as it is loaded, for the same reason.
template <class T>
WORD auto read_once(const T* address) {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8);
    std::conditional_t<sizeof(T) == 8, T, int64_t> value = *address;
    asm volatile("" : "+r"(value));
    return value;
}

template <class T, int N>
WORD Vector<T, N> read_lanes_once(const void* from) {
    typedef T Unaligned __attribute__((vector_size(N * sizeof(T)), aligned(1)));
    return Vector<T, N>(*static_cast<const volatile Unaligned*>(from));
}

// The empty statement keeps this a branch, which the compiler might turn into selects.
WORD bool is_rare(bool condition) {
    if (__builtin_expect(condition, 0)) {
        asm volatile("");
        return true;
    }
    return false;
}

// The same value. The compiler can't reuse its multiples from earlier code, so needn't spill them.
WORD int64_t unshared(int64_t value) {
    asm("" : "+r"(value));
    return value;
}

// `inside` if `place` is less than `count`, and otherwise `outside`; with no branch on that.
WORD const char* if_before(int64_t place, int64_t count, const char* inside, const char* outside) {
#if defined(__x86_64__)
    // From a run of plain conditions on one count, GCC makes branches.
    asm("cmp %2, %1; cmovle %3, %0" : "+r"(inside) : "r"(count), "re"(place), "r"(outside) : "cc");
    return inside;
#else
    return place < count ? inside : outside;
#endif
}

}  // namespace fastseg
