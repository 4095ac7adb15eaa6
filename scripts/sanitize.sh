#!/usr/bin/env bash
# Run the kernels' tests under AddressSanitizer and UBSan, at each SIMD level.
#
#     scripts/sanitize.sh [quick]
#
# Without an AVX-512 processor, that level is compiled against tests/support/avx512_shim.h.
# `quick` takes fewer tests and that level alone: its vectors, the widest, overrun a buffer first.
# It needs GCC, a processor with AVX2, and $PYTHON with fastseg's build and test dependencies.
source "$(dirname "$0")/variants.sh"

sanitizers=(
    -O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
    # Inline checks, and those of scopes, are slow to compile.
    -fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0
)
shim=(-mavx2 -mfma -mf16c -include tests/support/avx512_shim.h)

# test_under_sanitizers VARIANT LEVEL
# Python frees little at exit, so leaks are left to tests/ops/test_leaks.py.
test_under_sanitizers() {
    in_variant "$1" env FASTSEG_SIMD="$2" FASTSEG_POOL_MB=0 PYTHONMALLOC=malloc \
        LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 \
        UBSAN_OPTIONS=print_stacktrace=1 \
        "$python" -m pytest --capture=sys "${tests[@]}"
}

if [[ ${1:-} == quick ]]; then
    tests=("${quick_tests[@]}" -k "not (large_sums or large_unsorted or cancelling)")
else
    tests=("${kernel_tests[@]}")
    for level in $(runnable_levels); do
        FASTSEG_BUILD_FLAGS="${sanitizers[*]}" build_variant sanitize "$level"
        test_under_sanitizers sanitize "$level"
    done
fi

# The shim's build stands in for the baseline modules, which every processor may load.
if [[ ${1:-} == quick || $(runnable_levels) != *avx512* ]]; then
    FASTSEG_BUILD_FLAGS="${sanitizers[*]} ${shim[*]}" build_variant sanitize-avx512-shim baseline
    FASTSEG_TEST_SHIM=1 test_under_sanitizers sanitize-avx512-shim baseline
fi
