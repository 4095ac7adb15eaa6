// What a fold is asked to compute, and the functions that write its results.
#pragma once

#include "runtime/enums.h"
#include "simd/shuffles.h"

namespace fastseg {

struct Recipe {
    Finish finish;
    bool skipna;
    bool reversed;  // a minimum is a maximum in reversed order, and `all` is `any` of the false
    bool is_unsigned;
    int64_t sign_bits;  // for the truth of floats: the bits that tell -0.0 from 0.0
    double ddof;
    Type out_type;
    int64_t out_size;
};

// Where a result goes, with what to write if it is empty.
struct Destination {
    char* out;
    char* side;  // or null
    bool side_is_double;
    const char* empty;
};

template <class Real>
struct Complex {
    Real real;
    Real imag;

    Complex() = default;
    template <class Number>
    WORD Complex(Number value) : real(value), imag(0) {}
    template <class Other>
    WORD Complex(Complex<Other> other) : real(other.real), imag(other.imag) {}

    WORD bool operator==(Complex other) const { return real == other.real && imag == other.imag; }
    WORD bool operator!=(Complex other) const { return !(*this == other); }
    WORD Complex operator*(Complex other) const {
        Complex product;
        product.real = real * other.real - imag * other.imag;
        product.imag = real * other.imag + imag * other.real;
        return product;
    }
};

using complex64 = Complex<float>;
using complex128 = Complex<double>;

inline __attribute__((noinline)) void write_half(Type type, char* out, double value) {
    type == FLOAT16 ? store_as<float16>(out, value) : store_as<bfloat16>(out, value);
}

inline __attribute__((noinline)) void write_empty(const Recipe& recipe, char* out,
                                                  const char* empty) {
    copy_bytes(out, empty, recipe.out_size);
}

WORD void write_real(const Recipe& recipe, char* out, double value) {
    if (recipe.out_type == FLOAT32) {
        store_as<float>(out, value);
    } else if (recipe.out_type == FLOAT64) {
        store(out, value);
    } else {
        write_half(recipe.out_type, out, value);
    }
}

WORD void write_integer(const Recipe& recipe, char* out, int64_t value) {
    if (recipe.out_size == 8) {
        store(out, value);
    } else if (recipe.out_size == 4) {
        store_as<int32_t>(out, value);
    } else if (recipe.out_size == 2) {
        store_as<int16_t>(out, value);
    } else {
        store_as<int8_t>(out, value);
    }
}

// For a finish that divides: MEAN or SQRT_N.
template <class Real>
WORD Real divisor_for(Finish finish, int64_t count) {
    return is_rare(finish == SQRT_N) ? Real(__builtin_sqrt(count)) : Real(count);
}

}  // namespace fastseg
