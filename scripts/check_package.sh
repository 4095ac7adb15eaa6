#!/usr/bin/env bash
# Builds the sdist and a wheel from it. Then installs that wheel, and the committed tree by its git
# URL, each in a clean environment, and uses them from outside the checkout.
#
# PYTHON is the interpreter, with `build` installed. NUMPY may pin a version, as in NUMPY=numpy==2.0.0.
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

git clone --quiet "$root" source
"$PYTHON" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
wheel=$(echo dist/*.whl)
bytes=$(wc -c <"$wheel")
echo "$wheel has $bytes bytes"
test "$bytes" -lt 5000000
install_and_use "$wheel"

# The wheel has shown that every level builds, so one will do here.
export FASTSEG_BUILD_LEVELS=baseline FASTSEG_SIMD=baseline
install_and_use "git+file://$root"
