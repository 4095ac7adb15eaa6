#!/usr/bin/env bash
# Build, test, sanitize and time fastseg on a GPU, offline. Its time limits total under 8
# minutes, and assume 16 cores.
#
#     scripts/check_gpu.sh [LOG_FOLDER]      (default: build/gpu-check)
#
# It needs a C++ compiler and compute-sanitizer, and a Python ($PYTHON) that has fastseg's build and
# run-time dependencies, CuPy, pytest, pytest-xdist, hypothesis, pandas, matplotlib, torch and JAX.
# A step that fails or runs out of time fails the script, but only a failed build stops it.
set -u

root=$(dirname "$(realpath "$0")")/..
logs=$(realpath --canonicalize-missing "${1:-$root/build/gpu-check}")
python=${PYTHON:-python}
export PYTHONUNBUFFERED=1
mkdir -p "$logs" && cd "$root" || exit
: >"$logs/summary.txt"

# step NAME SECONDS COMMAND...
step() {
    local name=$1 limit=$2 start=$SECONDS verdict
    shift 2
    timeout --kill-after=5 "$limit" "$@" >"$logs/$name.log" 2>&1
    case $? in
        0) verdict=passed ;;
        124 | 137) verdict="FAILED: out of time" ;;
        *) verdict=FAILED ;;
    esac
    [[ $verdict == passed ]] || tail -n 25 "$logs/$name.log"
    echo "$name $verdict ($((SECONDS - start)) s)" | tee -a "$logs/summary.txt"
    [[ $verdict == passed ]]
}

# CuPy's memory pool would hide an overrun inside one of its own allocations.
unpooled_pytest='import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main())'

# sanitize NAME TOOL PYTEST_ARGUMENTS...
sanitize() {
    local name=$1 tool=$2
    shift 2
    step "$name" "$test_seconds" \
        compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
        "$python" -c "$unpooled_pytest" --backend=gpu -q -p no:cacheprovider "$@"
}

build_seconds=150
test_seconds=170
total_seconds=465

step build "$build_seconds" "$python" setup.py build_ext --inplace || exit

# These time nothing, so they share the GPU. The files left out need packages beyond those above.
step suite "$test_seconds" "$python" -m pytest --backend=gpu -q -n 10 \
    --ignore-glob 'tests/interop/test_dask*' --ignore=tests/{project,segments/test_flights.py} &
sanitize memcheck-kernels memcheck tests/gpu/test_gpu_kernels.py &
sanitize memcheck-segments memcheck tests/ops/test_{sorted,unsorted,sparse}.py &
sanitize memcheck-others memcheck tests/ops/test_{partition,cross_entropy}.py &
sanitize racecheck racecheck tests/gpu/test_gpu_contract.py -k "waits_of_a_call or never_wait" &
wait

# The race gets what time is left, less 45 s to finish its last workload and draw the chart.
left=$((total_seconds - SECONDS))
step race "$left" "$python" -m asv_bench.race --gpu --output "$logs/race" \
    --minutes "$(((left - 45) * 100 / 60))e-2" && tail -n 20 "$logs/race.log"

echo "Logs and the race's table are in $logs"
! grep --quiet FAILED "$logs/summary.txt"
