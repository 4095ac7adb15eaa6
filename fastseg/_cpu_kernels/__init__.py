"""The compiled kernels: one module per family and SIMD level, such as `fold_avx2`."""
