// Half precision as a storage format: conversions, and no arithmetic.
#pragma once

struct __half {
    unsigned short bits;

    __half() = default;
    __half(double value) : bits(emulator::double_to_half_bits(value)) {}
    operator float() const { return emulator::half_bits_to_float(bits); }
};

using half = __half;

inline float __half2float(__half value) { return value; }
inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline __half __double2half(double value) { return value; }
EMULATOR_BIT_CAST(__half_as_ushort, __half, unsigned short)
EMULATOR_BIT_CAST(__ushort_as_half, unsigned short, __half)
