#!/usr/bin/env bash
# Builds the sdist and a wheel from it, installs the wheel in a clean environment, and uses it from
# outside the checkout.
#
#     scripts/check_package.sh [quick]
#
# The full check compiles the committed tree afresh, and also installs it by its git URL.
# `quick` takes the working tree, and compiles nothing that $PYTHON has already built in place.
#
# PYTHON is the interpreter, with `build` installed. NUMPY may pin a version: NUMPY=numpy==2.0.0.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

install_and_use() {
    "$PYTHON" -m venv --clear environment
    environment/bin/python -m pip --quiet install "$1" "${NUMPY:-numpy}"
    environment/bin/python -I "$root/scripts/check_install.py"
}

build() {
    "$PYTHON" -m build --outdir dist "$@" >build.log 2>&1 || { cat build.log; exit 1; }
}

if [[ ${1:-} == quick ]]; then
    mkdir source unpacked
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar --create --directory "$root" --null --ignore-failed-read --files-from - |
        tar --extract --directory source
    build --no-isolation --sdist source
    tar --extract --file dist/*.tar.gz --directory unpacked --strip-components 1
    # setup.py reuses an object only if all its sources are there, so a gap in the sdist fails.
    mkdir unpacked/build
    cp -R "$root/build/kernels" unpacked/build
    build --no-isolation --wheel unpacked
    echo "$(grep -c '^making ' build.log) build steps were repeated"
else
    git clone --quiet "$root" source
    build source
fi
wheel=$(echo dist/*.whl)
bytes=$(wc -c <"$wheel")
echo "$wheel has $bytes bytes"
test "$bytes" -lt 5000000
install_and_use "$wheel"

if [[ ${1:-} != quick ]]; then
    # The wheel has shown that every level builds, so one will do here.
    export FASTSEG_BUILD_LEVELS=baseline FASTSEG_SIMD=baseline
    install_and_use "git+file://$root"
fi
