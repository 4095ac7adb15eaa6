# Every target makes what it needs, in a virtual environment of its own.

VENV ?= .venv
export PYTHON := $(abspath $(VENV))/bin/python
export PATH := $(abspath $(VENV))/bin:$(PATH)
PIP := $(PYTHON) -m pip --quiet
PYTEST := $(PYTHON) -m pytest -q
KERNELS := fastseg/_cpu.pyx $(shell find fastseg/_cpu_kernels -type f)
KERNEL_TESTS := tests/kernels/test_kernel_shapes.py \
	$(addprefix tests/ops/test_,accuracy.py cross_entropy.py partition.py range.py)
BUILT := $(VENV)/built
group = $(addprefix $(VENV)/group-,$(1))

.PHONY: demo test test-gpu test-gpu-emulated test-frameworks test-long test-sanitize \
	test-sanitize-quick test-machines test-package test-package-quick lint docs bench bench-dask sweep bench-check setup
.SECONDARY:

demo: $(BUILT) $(call group,demo)
	$(PYTHON) examples/flights.py

# The whole suite at the best SIMD level, and the kernels' tests at the lower ones.
test: $(BUILT) $(call group,test)
	$(PYTEST)
	for level in $$($(PYTHON) -c "from fastseg._backend.cpu import LEVELS, SIMD_LEVEL; \
		print(*LEVELS[:LEVELS.index(SIMD_LEVEL)])"); do \
		FASTSEG_SIMD=$$level $(PYTEST) $(KERNEL_TESTS) || exit; \
	done

# Needs a GPU, and CuPy installed in the environment.
test-gpu: $(BUILT) $(call group,test)
	$(PYTEST) --backend=gpu

test-gpu-emulated: $(BUILT) $(call group,test nvrtc)
	$(PYTEST) -m nvrtc tests/gpu/test_gpu_compile.py
	$(PYTEST) --backend=emulator

test-frameworks: $(BUILT) $(call group,test tensorflow)
	$(PYTEST) -m frameworks

EXAMPLES ?= 1000000
test-long: $(BUILT) $(call group,test)
	FASTSEG_EXAMPLES=$(EXAMPLES) $(PYTEST) tests/ops/test_properties.py
	$(PYTEST) -m slow

test-sanitize: $(BUILT) $(call group,test)
	scripts/sanitize.sh

test-sanitize-quick: $(BUILT) $(call group,test)
	scripts/sanitize.sh quick

test-machines: $(BUILT) $(call group,test)
	scripts/other_machines.sh

test-package: $(call group,tools)
	scripts/check_package.sh

# The same without optimisation, which takes less than half as long.
test-package-quick: $(call group,tools)
	FASTSEG_BUILD_FLAGS="-O0 -s" scripts/check_package.sh

lint: $(BUILT) $(call group,test tools)
	ruff check .
	ruff format --check .
	cython-lint $(filter %.pyx %.pxi,$(KERNELS))
	mypy

docs: $(BUILT) $(call group,tools)
	mkdocs build --strict

bench: $(BUILT) $(call group,test bench)
	$(PYTHON) -m asv_bench.race $(ARGS)

bench-dask: $(BUILT) $(call group,test bench)
	$(PYTHON) -m asv_bench.dask_race $(ARGS)

sweep: $(BUILT) $(call group,test)
	$(PYTHON) -m asv_bench.sweep $(ARGS)

# asv loads every benchmark and runs the main ones once, on tiny inputs.
bench-check: $(BUILT) $(call group,test tools)
	asv machine --yes
	asv check --python=same
	FASTSEG_BENCH_SCALE=0.001 asv run --python=same --quick --dry-run --show-stderr \
		--launch-method=forkserver --bench 'Table|Corners'

# All that CI needs, so that its checks can then run side by side.
setup: $(BUILT) $(call group,test tools nvrtc tensorflow)

$(PYTHON):
	python3 -m venv $(VENV)
	$(PIP) install "pip>=25.1"

$(VENV)/group-%: pyproject.toml | $(PYTHON)
	$(PIP) install --group $*
	touch $@

$(BUILT): setup.py $(KERNELS) $(call group,build)
	@echo "Compiling the kernels, which takes a few minutes"
	$(PIP) install --no-build-isolation --editable .
	touch $@
