"""The real CuPy wheel takes every operation, and NVRTC compiles each kernel that it launches.

Only CuPy's driver calls are stubbed, so this needs no GPU, and it checks no values. It must have a
process of its own. `FASTSEG_ARCHITECTURE=90` compiles for another architecture than sm_80.
"""

import importlib
import io
import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastseg
from asv_bench.gpu_budget.stub_driver import StubDriver
from fastseg._plans.loss_terms import DenseTerms, SparseTerms
from tests.reference.accuracy import BFLOAT16, kind
from tests.support import every_call, operations

pytestmark = pytest.mark.nvrtc

STACK_FRAME = re.compile(r"(\d+) bytes stack frame")
# Light folds trade a few spilled values for more warps.
ALLOWED_STACK_BYTES = {"fold_runs": 96}
DTYPES = [
    "int8",
    "uint16",
    "int32",
    "int64",
    "float16",
    BFLOAT16,
    "float32",
    "float64",
    "complex128",
]
ONE_PER_FOLD = ["mean", "prod", "argmax", "var", "logsumexp", "any", "cumsum"]
ORDERS_AND_SCANS = ["median", "topk", "nunique", "rank", "cummax", "cumprod"]


@pytest.fixture(scope="module")
def driver():
    driver = StubDriver(int(os.environ.get("FASTSEG_ARCHITECTURE", "80")))
    yield driver
    assert driver.launches


@pytest.fixture(scope="module")
def cupy(driver):
    return importlib.import_module("cupy")


@pytest.fixture
def launched(cupy, monkeypatch):
    """Collects the kernels that are launched. All of them are then compiled, side by side."""
    launch = importlib.import_module("fastseg._gpu._launch")
    run, waiting = launch.Launcher.__call__, {}
    monkeypatch.setattr(
        launch.Launcher, "__call__", lambda self, *args: waiting.update({self: args})
    )
    yield waiting
    assert waiting
    logs = compile_all(cupy, [launcher.raw for launcher in waiting])
    flawed = [log for log in logs if "warning" in log or spills(log)]
    assert not flawed, "\n".join(flawed)
    launcher, args = waiting.popitem()
    run(launcher, *args)


def spills(log):
    return max(map(int, STACK_FRAME.findall(log))) > ALLOWED_STACK_BYTES.get(log.split()[0], 0)


def compile_all(cupy, kernels):
    """Return the compiler's log for each kernel, after its name and switches."""

    def compile_one(kernel):
        # A switch leaves constants unused (177), and code unreachable (111, 128).
        options = (*kernel.options, "--ptxas-options=-v", "--diag-suppress=111,128,177")
        log = io.StringIO()
        cupy.RawKernel(kernel.code, kernel.name, options).compile(log_stream=log)
        assert "registers" in log.getvalue()
        switches = kernel.code.partition("constexpr")[0]
        return f"{kernel.name}\n{switches}{log.getvalue()}"

    first = compile_one(kernels[0])  # NVRTC's first use is not thread-safe
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [first, *pool.map(compile_one, kernels[1:])]


@pytest.fixture(autouse=True)
def no_kernel_cache(monkeypatch):
    """A kernel that comes from the cache has no log."""
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")


def assert_is_like(cupy, result, expected, name):
    on_device, on_host = every_call.flatten(result, lambda a: a), every_call.flatten(expected)
    assert all(isinstance(each, cupy.ndarray) for each in on_device), name
    assert [(a.shape, a.dtype) for a in on_device] == [(a.shape, a.dtype) for a in on_host], name


def is_sized_by_kernels(traits):
    return traits.pack is list or traits.takes_lists or traits.family == "per slot"


def test_every_operation_runs_on_real_cupy(cupy, launched):
    inputs = every_call.Inputs(3000, 12)
    for name in every_call.NAMES:
        call = inputs.call(name)
        if not is_sized_by_kernels(call.traits()):
            result = call.converted(cupy.asarray).with_gradients()
            assert_is_like(cupy, result, call.with_gradients(), name)


@pytest.mark.parametrize("dtype", ["uint64", "float16", BFLOAT16, "complex64"])
def test_methods_copy_nothing_between_host_and_device(cupy, driver, monkeypatch, dtype):
    """A graph can't capture such a copy. Only CuPy's own kernels are compiled here."""
    monkeypatch.setattr("fastseg._gpu._launch.Launcher.__call__", lambda *args: None)
    inputs = every_call.Inputs(300, 3)
    for name in every_call.METHODS:
        call = inputs.call(name)
        traits = call.traits()
        if is_sized_by_kernels(traits) or kind(dtype) not in traits.kinds:
            continue
        call.arguments.update(
            {key: np.ones_like(call.arguments[key], dtype) for key in traits.data}
        )
        if operations.takes(call.function.__name__, "skipna"):
            call.arguments["skipna"] = True
        run = every_call.Call.with_gradients if kind(dtype) in "fc" else every_call.Call.result
        on_device = call.converted(cupy.asarray)
        on_device.result()  # which uploads the ids
        before = driver.uploaded_bytes, driver.downloaded_bytes
        assert_is_like(cupy, run(on_device), run(call), name)
        assert (driver.uploaded_bytes, driver.downloaded_bytes) == before, name


@pytest.mark.parametrize("turn", range(len(DTYPES)))
def test_every_fold_of_every_size(cupy, launched, turn):
    """The folds and the dtypes take the layouts in rotation: along, across, gathered, tables."""
    rising, rows = np.arange(30_000) // 100, np.arange(30_000)[::-1]
    layouts = [
        (fastseg.Segments.from_ids(rising), 1),
        (fastseg.Segments.from_ids(rising), 64),
        (fastseg.Segments.from_ids(rising, indices=rows), 67),
        (fastseg.Segments.from_ids(rising[::-1]), 2),
    ]
    for place, name in enumerate(ONE_PER_FOLD, turn):
        groups, width = layouts[place % len(layouts)]
        if kind(DTYPES[turn]) in operations.TRAITS[name].kinds:
            getattr(groups, name)(cupy.empty((30_000, width), DTYPES[turn]))


@pytest.mark.parametrize("turn", range(len(DTYPES) - 1))
def test_orders_and_scans_of_every_real_dtype(cupy, launched, turn):
    """The methods take turns. The number of lists sets the width of the sort's last digit."""
    groups = fastseg.Segments.from_ids(np.arange(30_000) % 3**turn)
    data = cupy.empty((30_000, 1 + turn % 2), DTYPES[turn])
    for name in ORDERS_AND_SCANS[turn % 3 :: 3]:
        getattr(groups, name)(data, **operations.required(name))


@pytest.mark.parametrize("row_bytes", [1, 2, 4, 8, 16, 48])
def test_rows_move_in_every_word(cupy, launched, row_bytes):
    gpu = importlib.import_module("fastseg._gpu")
    data, ids = cupy.empty((200_000, row_bytes), np.uint8), cupy.empty(200_000, np.int64)
    gpu.partition(data, ids, 300 * row_bytes)
    gpu.stitch([ids], [data], 9)
    gpu.id_range([ids])
    gpu.copy_ids(ids)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float64"])
def test_losses_of_every_length(cupy, launched, dtype):
    for classes in (27, 4096, 50_257):
        logits, labels = cupy.empty((8, classes), dtype), cupy.empty(8, np.int64)
        fastseg.softmax_cross_entropy_with_backprop(labels=logits, logits=logits)
        fastseg.sparse_softmax_cross_entropy_with_logits(labels, logits)
        logits, labels = cupy.empty((600, classes), dtype), cupy.empty(600, np.int64)
        fastseg.softmax_cross_entropy_with_backprop(labels=logits, logits=logits)
        fastseg.sparse_softmax_cross_entropy_with_backprop(labels=labels, logits=logits)
    for shape in [(8, 50_264), (8, 21, 4096), (2, 4096, 16)]:
        logits, rows = cupy.empty(shape, dtype), (shape[0], *shape[2:])
        for call in (
            SparseTerms(cupy.empty(rows, np.int64), logits, 1, -100, 0.1),
            DenseTerms(cupy.empty(shape, np.float32), logits, 1),
        ):
            call.gradients(["logits"], call.result())


def test_indices_of_64_bits(cupy, launched):
    data, ids = cupy.empty(2**31, np.float32), cupy.empty(2**31, np.int64)
    fastseg.segment_sum(data, ids, 2**20)
    fastseg.unsorted_segment_sum(data, ids, 2**21)
    fastseg.Segments.from_lengths([2, 1022]).rank(data.reshape(1024, -1))


def test_a_planted_spill_is_noticed(cupy):
    source = """
    extern "C" __global__ void __launch_bounds__(1024, 2) hoard(double* values, int turns) {
        double held[40];
        for (int k = 0; k < 40; ++k) held[k] = values[k];
        for (int turn = 0; turn < turns; ++turn) {
            for (int k = 0; k < 40; ++k) held[k] *= held[(k + 1) % 40];
        }
        for (int k = 0; k < 40; ++k) values[k] = held[k];
    }
    """
    assert spills(*compile_all(cupy, [cupy.RawKernel(source, "hoard")]))
