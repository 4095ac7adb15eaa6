# Every target makes what it needs, in a virtual environment of its own.

VENV ?= .venv
export PYTHON := $(abspath $(VENV))/bin/python
export PATH := $(abspath $(VENV))/bin:$(PATH)
PIP := $(PYTHON) -m pip --quiet
PYTEST := $(PYTHON) -m pytest -q
CYTHON_SOURCES := $(shell find fastseg -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
CPU_FLAGS := $(shell grep -sm1 '^flags' /proc/cpuinfo || \
	sysctl -n machdep.cpu.leaf7_features 2>/dev/null | tr A-Z a-z)
LEVEL ?= $(if $(filter avx512vl,$(CPU_FLAGS)),avx512,$(or $(filter avx2,$(CPU_FLAGS)),baseline))
KERNEL_TESTS := $(addprefix tests/kernels/test_,kernel_shapes.py fold_paths.py key_paths.py order_paths.py) \
	$(addprefix tests/kernels/test_,apart.py panels.py scatter_paths.py sorted_scatter.py swept.py) \
	$(addprefix tests/kernels/test_,sorted_reduce.py) \
	$(addprefix tests/ops/test_,accuracy.py cross_entropy.py loss_terms.py partition.py range.py) \
	$(addprefix tests/segments/test_,broadcast_weights.py covariance.py dot.py)
INSTALLED := $(VENV)/installed
BUILD := $(PYTHON) setup.py --quiet build_ext --inplace
group = $(addprefix $(VENV)/group-,$(1))

.PHONY: demo kernels all-kernels test test-gpu test-gpu-emulated test-frameworks test-long \
	test-sanitize test-sanitize-quick test-machines test-package test-package-quick lint docs \
	gpu-budget bench bench-groupby bench-training bench-dask sweep bench-check setup
.SECONDARY:

demo: all-kernels $(call group,demo)
	$(PYTHON) examples/flights.py

# The whole suite at the best SIMD level, and the kernels' tests at the lower ones.
test: all-kernels $(call group,test)
	$(PYTEST)
	for level in $$($(PYTHON) -c "from fastseg._backend.cpu import LEVELS, SIMD_LEVEL; \
		print(*LEVELS[:LEVELS.index(SIMD_LEVEL)])"); do \
		FASTSEG_SIMD=$$level $(PYTEST) $(KERNEL_TESTS) || exit; \
	done

# Needs a GPU, and CuPy installed in the environment.
test-gpu: all-kernels $(call group,test)
	$(PYTEST) --backend=gpu

# zarr's plugin would import CuPy before its driver calls are stubbed.
test-gpu-emulated: all-kernels $(call group,test nvrtc)
	$(PYTEST) -p no:zarr -m nvrtc tests/gpu/test_gpu_compile.py
	$(PYTEST) --backend=emulator

gpu-budget: all-kernels $(call group,test nvrtc)
	$(PYTHON) -m asv_bench.gpu_budget

test-frameworks: all-kernels $(call group,test tensorflow)
	$(PYTEST) -m frameworks

EXAMPLES ?= 1000000
test-long: all-kernels $(call group,test)
	FASTSEG_EXAMPLES=$(EXAMPLES) $(PYTEST) tests/ops/test_properties.py
	$(PYTEST) -m slow

test-sanitize: all-kernels $(call group,test)
	scripts/sanitize.sh

test-sanitize-quick: all-kernels $(call group,test)
	scripts/sanitize.sh quick

test-machines: all-kernels $(call group,test)
	scripts/other_machines.sh

test-package: $(call group,tools)
	scripts/check_package.sh

# The sdist and the wheel alone, from the objects that are already compiled.
test-package-quick: all-kernels $(call group,tools)
	scripts/check_package.sh quick

lint: all-kernels $(call group,test tools)
	ruff check .
	ruff format --check .
	cython-lint $(CYTHON_SOURCES)
	lint-imports
	mypy

docs: all-kernels $(call group,tools)
	mkdocs build --strict

bench: all-kernels $(call group,test bench)
	$(PYTHON) -m asv_bench.race $(ARGS)

bench-groupby: all-kernels $(call group,test bench)
	$(PYTHON) -m asv_bench.groupby_race $(ARGS)

bench-training: all-kernels $(call group,test)
	$(PYTHON) -m asv_bench.training_race $(ARGS)

bench-dask: all-kernels $(call group,test bench)
	$(PYTHON) -m asv_bench.dask_race $(ARGS)

sweep: all-kernels $(call group,test)
	$(PYTHON) -m asv_bench.sweep $(ARGS)

# asv loads every benchmark and runs the main ones once, on tiny inputs.
bench-check: all-kernels $(call group,test tools)
	asv machine --yes
	asv check --python=same
	FASTSEG_BENCH_SCALE=0.001 asv run --python=same --quick --dry-run --show-stderr \
		--launch-method=forkserver --bench 'Table|Corners'

# All that CI needs, so that its checks can then run side by side.
setup: all-kernels $(call group,test tools nvrtc tensorflow)

$(PYTHON):
	python3 -m venv $(VENV)
	$(PIP) install "pip>=25.1"

$(VENV)/group-%: pyproject.toml | $(PYTHON)
	$(PIP) install --group $*
	touch $@

# setup.py knows what is out of date, flags included, so these two always ask it.

# The edit loop: rebuild what has changed, at this machine's best SIMD level only.
kernels: $(INSTALLED)
	FASTSEG_BUILD_LEVELS=$(LEVEL) $(BUILD)

all-kernels: $(INSTALLED)
	$(BUILD)

$(INSTALLED): $(call group,build)
	@echo "Compiling the kernels, which takes a few minutes the first time"
	FASTSEG_BUILD_LEVELS=$(LEVEL) $(PIP) install --no-build-isolation --editable .
	touch $@
