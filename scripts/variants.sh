# Sourced by the scripts that test fastseg as another compiler, flag or processor would have it.
# A variant is a copy of the package and its tests in build/NAME, with kernels of its own.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
python=${PYTHON:-python}
if [[ $python == */* ]]; then
    python=$(realpath --no-symlinks "$python")
fi

# build_variant NAME LEVEL, with setup.py's variables (CC, FASTSEG_BUILD_FLAGS...) exported.
# Variants share the C++ that Cython generates, and each keeps its objects for the next time.
build_variant() {
    local folder=build/$1 start=$SECONDS
    mkdir -p "$folder"
    tar --create --exclude='*.so' --exclude=__pycache__ fastseg tests pyproject.toml |
        tar --extract --directory "$folder"
    FASTSEG_BUILD_LEVELS=$2 "$python" setup.py --quiet build_ext --build-lib "$folder"
    echo "== built $1 ($2) in $((SECONDS - start)) s"
}

# in_variant NAME COMMAND...
in_variant() {
    (cd "build/$1" && PYTHONPATH=$PWD "${@:2}")
}

runnable_levels() {
    echo baseline
    grep --quiet --word-regexp avx2 /proc/cpuinfo && echo avx2
    grep --quiet --word-regexp avx512vl /proc/cpuinfo && echo avx512
    true
}

# pytest's arguments: one pass through each CPU kernel, more of them at threaded sizes, and all.
smoke_tests=(
    -q tests/kernels/test_kernel_shapes.py::test_{functions_in_every_dtype,methods_in_every_dtype}
    tests/kernels/test_kernel_shapes.py::test_large_skewed_graph
    tests/ops/test_partition.py::test_every_dtype
    tests/ops/test_cross_entropy.py::test_every_dtype_and_class_count
)
quick_tests=(
    -q tests/kernels/test_{fold,scatter,key,order}_paths.py
    tests/kernels/test_{kernel_shapes,panels,ranges,runs,swept,turned}.py
    tests/ops/test_{partition,cross_entropy,loss_terms,sparse_gradient}.py
    tests/segments/test_{dot,broadcast_weights}.py
)
kernel_tests=(
    "${quick_tests[@]}" tests/ops/test_{sorted,unsorted,sparse,axis,accuracy,inputs,gradients}.py
    tests/ops/test_{properties,range,quick}.py tests/segments/test_{segments_methods,order,covariance}.py
    tests/kernels/test_{apart,in_place,large_results,many_segments,races,sorted_scatter,walking}.py
    tests/kernels/test_sorted_reduce.py
)
