// exp and log for vectors and scalars, on the ranges that a softmax needs.
#pragma once

#include "convert.h"

namespace fastseg {

constexpr double LN2 = 0.6931471805599453;

template <class T>
struct Exponential;

template <>
struct Exponential<float> {
    static constexpr int mantissa_bits = 23;
    static constexpr int bias = 127;
    static constexpr float ln2_high = 0x1.62e4p-1f;
    static constexpr float ln2_low = 0x1.7f7d1cp-20f;
    // A minimax fit on |r| <= ln(2) / 2 that keeps exp(0) = 1; relative error 1e-7.
    static constexpr float series[] = {
        1.f, 0.99999970f, 0.49999148f, 0.16667637f, 0.041898098f, 0.0082902834f};
    static constexpr int log_terms = 5;
};

template <>
struct Exponential<double> {
    static constexpr int mantissa_bits = 52;
    static constexpr int bias = 1023;
    static constexpr double ln2_high = 0x1.62e42fefa38p-1;
    static constexpr double ln2_low = 0x1.ef35793c7673p-45;
    // On the same range, interpolated at Chebyshev's nodes; relative error 2e-17.
    static constexpr double series[] = {
        1., 1., 0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062,
        0.0013888888917213717, 0.00019841269863053618, 2.4801521295954376e-05,
        2.7557268459997064e-06, 2.7620088445409746e-07, 2.510038549551032e-08};
    static constexpr int log_terms = 11;
};

// Replace each x <= 0 or NaN by exp(x) * 2**Shift. Results well below the normal range are 0.
// Several vectors are interleaved, since each one is a long chain of dependent instructions.
template <int Shift = 0, class V, int Count>
WORD void exponentiate(V (&x)[Count]) {
    using T = Element<V>;
    using Facts = Exponential<T>;
    using Unsigned = Like<std::make_unsigned_t<Signed<sizeof(T)>>, V>;
    constexpr int degree = sizeof Facts::series / sizeof(T) - 1;
    constexpr int bias = Facts::bias + Shift;
    // Adding this rounds to an integer, and leaves that, with the exponent's bias, in the low bits.
    constexpr T rounder = T(3LL << (Facts::mantissa_bits - 1)) + bias;

    V power_of_two[Count];
    V sum[Count];
    repeat<Count>([&](int k) {
        // At the floor the power's exponent field is 0, and so is the result.
        x[k] = larger(splat<V>(-bias * LN2), x[k]);
        V biased = multiply_add(x[k], splat<V>(1 / LN2), splat<V>(rounder));
        V power = biased - rounder;
        power_of_two[k] = bit_cast<V>(bit_cast<Unsigned>(biased) << Facts::mantissa_bits);
        if constexpr (HAS_FUSED_MULTIPLY_ADD && std::is_same_v<V, Vector<float>>) {
            x[k] = multiply_add(power, splat<V>(-LN2), x[k]);
        } else {
            x[k] = multiply_add(power, splat<V>(-Facts::ln2_high), x[k]);
            x[k] = multiply_add(power, splat<V>(-Facts::ln2_low), x[k]);
        }
        sum[k] = splat<V>(Facts::series[degree]);
    });
    repeat<degree>([&](int step) {
        V term = splat<V>(Facts::series[degree - 1 - step]);
        repeat<Count>([&](int k) { sum[k] = multiply_add(sum[k], x[k], term); });
    });
    repeat<Count>([&](int k) { x[k] = sum[k] * power_of_two[k]; });
}

template <int Shift = 0, class V>
WORD V exp_of_negative(V x) {
    V one[] = {x};
    exponentiate<Shift>(one);
    return one[0];
}

// log(1 + x) for finite x >= 0 or NaN.
template <class V>
WORD V log_of_one_plus(V x) {
    using T = Element<V>;
    using Facts = Exponential<T>;
    // 1 + x = 2**power * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    Bits<V> bits = bit_cast<Bits<V>>(x + T(1));
    Bits<V> root_of_half = bit_cast<Bits<V>>(splat<V>(0.7071067811865476));
    Bits<V> power = (bits - root_of_half) >> Facts::mantissa_bits;
    V mantissa = bit_cast<V>(bits - (power << Facts::mantissa_bits));
    V above_one = power == 0 ? x : mantissa - T(1);
    V ratio = above_one / (above_one + T(2));
    V sum = V{};
#pragma GCC unroll 16
    for (int term = Facts::log_terms - 1; term >= 0; term--) {
        sum = multiply_add(sum, ratio * ratio, splat<V>(2. / (2 * term + 1)));
    }
    V powers;
    if constexpr (sizeof(T) == 8 && lanes_of<V> > 1) {
        powers = to_double(power);
    } else {
        powers = convert<T>(power);
    }
    return x != x ? x : multiply_add(powers, splat<V>(LN2), ratio * sum);
}

}  // namespace fastseg
