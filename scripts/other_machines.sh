#!/usr/bin/env bash
# Test fastseg on other processors, under qemu-user, and from other toolchains.
#
#     scripts/other_machines.sh [nehalem] [haswell] [clang] [no-openmp] [aarch64]    (default: all)
#
# It needs x86-64 Debian with qemu-user, clang, libomp-dev and g++-aarch64-linux-gnu, and a Python
# ($PYTHON) with fastseg's build and test dependencies. The first two use the kernels that are built
# in place. The last downloads Debian's arm64 Python, and wheels for it, into build/arm64-root.
source "$(dirname "$0")/variants.sh"

# expect_level LEVEL PYTHON...
expect_level() {
    "${@:2}" -c 'import fastseg; fastseg.show_config()' | grep --line-regexp "SIMD: $1"
}

# on_processor MODEL LEVEL
on_processor() {
    local executable
    executable=$("$python" -c 'import sys; print(sys.executable)')
    # NumPy's own AVX2 argsort, which the reference uses, is wrong under qemu 7.2.
    local emulated=(env NPY_DISABLE_CPU_FEATURES=X86_V3 qemu-x86_64 -cpu "$1,check=off" "$executable")
    expect_level "$2" "${emulated[@]}"
    "${emulated[@]}" -m pytest "${smoke_tests[@]}"
}

with_clang() {
    local level
    for level in baseline avx2 avx512; do
        CC=clang CXX=clang++ build_variant clang "$level"
    done
    for level in $(runnable_levels); do
        FASTSEG_SIMD=$level in_variant clang "$python" -m pytest "${kernel_tests[@]}"
    done
    in_variant clang "$python" -m pytest -q tests/kernels/test_{threads,processes}.py
}

without_openmp() {
    export FASTSEG_SIMD=baseline
    FASTSEG_OPENMP=0 FASTSEG_BUILD_FLAGS=-O0 build_variant no-openmp baseline
    in_variant no-openmp "$python" -c 'import fastseg; fastseg.show_config()' | grep 'OpenMP: no'
    in_variant no-openmp "$python" -m pytest "${smoke_tests[@]}"
}

# fetch_arm64_python ROOT: unpack it there, leaving the system's packages alone.
fetch_arm64_python() {
    local root=$1 apt=$1/apt package version
    mkdir -p "$apt/lists/partial" "$apt/archives/partial"
    local apt_get=(
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$apt" -o Dir::State::status=/dev/null -o Dir::Cache="$apt"
    )
    "${apt_get[@]}" update
    "${apt_get[@]}" install --download-only --no-install-recommends \
        python3-minimal libpython3-stdlib libpython3-dev libgomp1 libstdc++6
    for package in "$apt"/archives/*.deb; do
        dpkg-deb --extract "$package" "$root"
    done
    version=$(readlink "$root/usr/bin/python3")
    "$python" -m pip install --quiet --no-compile --target "$root/wheels" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --python-version "${version#python}" \
        numpy ml_dtypes joblib pytest
}

on_aarch64() {
    local root=$PWD/build/arm64-root
    [[ -d $root/wheels ]] || fetch_arm64_python "$root"
    local headers="-I$root/usr/include/$(readlink "$root/usr/bin/python3")"
    headers+=" -idirafter $root/usr/include"
    CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ SETUPTOOLS_EXT_SUFFIX=.so \
        CPPFLAGS="$headers -I$root/wheels/numpy/_core/include" build_variant aarch64 baseline
    local emulated=(qemu-aarch64 -L "$root" -E PYTHONPATH="$root/wheels" "$root/usr/bin/python3")
    in_variant aarch64 expect_level baseline "${emulated[@]}"
    in_variant aarch64 "${emulated[@]}" -m pytest "${smoke_tests[@]}"
}

for machine in ${*:-nehalem haswell clang no-openmp aarch64}; do
    echo "== $machine"
    case $machine in
        nehalem) on_processor Nehalem baseline ;;
        haswell) on_processor Haswell avx2 ;;
        clang) with_clang ;;
        no-openmp) (without_openmp) ;;
        aarch64) on_aarch64 ;;
        *) echo "unknown machine: $machine" >&2 && exit 2 ;;
    esac
done
