// A vector of float32 or float64 as a value that Cython can compute with.
#pragma once

#include "exponential.h"

namespace fastseg {

template <class T>
struct Floats {
    using V = Vector<T>;
    V value;

    static WORD int64_t lanes() { return lanes_of<V>; }
    static WORD Floats all(T number) { return {splat<V>(number)}; }
    static WORD Floats at(const T* from) { return {load<V>(from)}; }
    // The first `count` values if those are fewer than the lanes, and then `padding`.
    static WORD Floats at_most(const T* from, int64_t count, T padding) {
        if (__builtin_expect(count >= lanes(), 1)) {
            return at(from);
        }
        auto first = reinterpret_cast<const char*>(from);
        Floats some = {load_first<T, V>(first, count, first + count * sizeof(T))};
        return some.first_or(count, all(padding));
    }
    static WORD Floats whole_numbers(const int32_t* from) { return {load_as<int32_t, V>(from)}; }

    WORD void put(T* to) const { store(to, value); }
    WORD void stream(T* to) const { fastseg::stream(to, value); }
    WORD void put_at_most(T* to, int64_t count) const {
        store_first(reinterpret_cast<char*>(to), value, count);
    }

    WORD Floats operator+(Floats other) const { return {value + other.value}; }
    WORD Floats operator-(Floats other) const { return {value - other.value}; }
    WORD Floats operator*(Floats other) const { return {value * other.value}; }
    WORD Floats operator/(Floats other) const { return {value / other.value}; }
    WORD Floats times_plus(Floats factor, Floats term) const {
        return {multiply_add(value, factor.value, term.value)};
    }
    WORD Floats exp() const { return {exp_of_negative(value)}; }
    WORD Floats log1p() const { return {log_of_one_plus(value)}; }

    // NaN in `other` is ignored.
    WORD Floats max(Floats other) const { return {larger(other.value, value)}; }
    WORD T largest() const { return largest_lane(value); }
    WORD T first() const { return value[0]; }
    WORD T sum() const { return sum_of_lanes(value); }

    // These keep the lanes where the condition holds, and give 0 in the others.
    WORD Floats where_equal(Floats a, Floats b) const { return {a.value == b.value ? value : V{}}; }
    WORD Floats where_unequal(Floats a, Floats b) const {
        return {a.value != b.value ? value : V{}};
    }

    WORD Floats nan_where_nan(Floats a) const { return {a.value != a.value ? a.value : value}; }
    WORD Floats first_or(int64_t count, Floats rest) const {
        return {first_lanes_or(count, value, rest.value)};
    }
};

// exp of four vectors at once, which takes little longer than that of one.
template <class T>
WORD __attribute__((flatten)) void exponentiate_four(Floats<T>& a, Floats<T>& b, Floats<T>& c,
                                                       Floats<T>& d) {
    Vector<T> values[] = {a.value, b.value, c.value, d.value};
    exponentiate(values);
    a.value = values[0];
    b.value = values[1];
    c.value = values[2];
    d.value = values[3];
}

}  // namespace fastseg
