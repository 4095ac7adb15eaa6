// The enums that both C++ and Cython use. _cpu.pxd declares them for Cython.
#pragma once

namespace fastseg {

enum Type { INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64,
            FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 };

enum Finish { TOTAL, MEAN, SQRT_N, COUNT, ROOT, PEAK };

}  // namespace fastseg
