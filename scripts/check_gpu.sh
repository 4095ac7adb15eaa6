#!/usr/bin/env bash
# Build, test, time and sanitize fastseg on a GPU, offline. The most telling steps come first.
# With 16 cores and no kernels cached, expect about 15 minutes. The time limits allow twice that.
#
#     scripts/check_gpu.sh [LOG_FOLDER [STEP...]]      (default: build/gpu-check, and every step)
#
# It needs a C++ compiler and compute-sanitizer, and a Python ($PYTHON) that has fastseg's build and
# run-time dependencies, CuPy, pytest, pytest-xdist, hypothesis, pandas, matplotlib, Dask, torch and
# JAX. A step that fails or runs out of time fails the script, but only a failed build stops it.
set -u

root=$(dirname "$(realpath "$0")")/..
logs=$(realpath --canonicalize-missing "${1:-$root/build/gpu-check}")
steps=("${@:2}")
((${#steps[@]})) || steps=(build operations race suite sanitize orders)
python=${PYTHON:-python}
export PYTHONUNBUFFERED=1
mkdir -p "$logs" && cd "$root" || exit
: >"$logs/summary.txt"

# run NAME SECONDS COMMAND...: at the limit it is interrupted, so pytest reports what it has run.
run() {
    local name=$1 limit=$2 log=$logs/$1.log start=$SECONDS verdict
    shift 2
    timeout --signal=INT --kill-after=10 "$limit" "$@" >"$log" 2>&1
    case $? in
        0) verdict=passed ;;
        124 | 137) verdict="FAILED: out of time" ;;
        *) verdict=FAILED ;;
    esac
    echo "$name $verdict ($((SECONDS - start)) s): $(tail -n 1 "$log")" | tee -a "$logs/summary.txt"
    [[ $verdict == passed ]]
}

pytest=("$python" -m pytest --backend=gpu -q --tb=short -p no:cacheprovider)
every_operation=(tests/gpu/test_{every_operation,gpu_order}.py)

build() { run build 300 "$python" setup.py build_ext --inplace || exit; }

operations() { run operations 100 "${pytest[@]}" -n 15 "${every_operation[@]}"; }

timings=("$python" -m asv_bench.race --gpu --rounds 3 --output)

race() { run race 400 "${timings[@]}" "$logs/race" '^(?!order:|scan:)' --minutes 6; }

# Order statistics and scans have no GPU peers, so they are timed alone, at one size.
orders() { run orders 200 "${timings[@]}" "$logs/orders" '^(order|scan):.*(?<!\(x10\))$' --peers; }

# The files left out need packages beyond those above, and test nothing of the GPU.
suite() {
    run suite 400 "${pytest[@]}" -n 15 --continue-on-collection-errors \
        --ignore-glob={'tests/interop/test_dask*','tests/*/test_key*'} --ignore=tests/project \
        --ignore=tests/{interop/test_torch_geometric,ops/test_columns}.py \
        --ignore=tests/segments/test_{flights,lookup}.py
}

# compute-sanitizer hangs under pytest-xdist, so each process gets its own list of tests. They are
# shuffled, so that a run that is cut short has seen a fair sample.
sanitize() {
    local lists tool list
    lists=$(mktemp --directory)
    run collect 60 "${pytest[@]}" --collect-only -m "not slow and not gpu_only" \
        "${every_operation[@]}" tests/gpu/test_{gpu_kernels,replay}.py || return
    grep '^tests/.*::' "$logs/collect.log" >"$lists/all"
    for tool in memcheck racecheck synccheck; do
        shuf "$lists/all" | split --number=r/5 - "$lists/$tool-"
        for list in "$lists/$tool"-*; do
            run "${list##*/}" 300 compute-sanitizer --tool $tool --error-exitcode 1 \
                --report-api-errors no "${pytest[@]}" --unpooled "@$list" &
        done
    done
    wait
}

for step in "${steps[@]}"; do
    $step
done

echo "Logs and tables are in $logs"
! grep --quiet FAILED "$logs/summary.txt"
