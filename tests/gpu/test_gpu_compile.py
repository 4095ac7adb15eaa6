"""NVRTC compiles every specialisation of every kernel for real GPUs. It needs no driver.

Each specialisation is built for one architecture, in rotation. `FASTSEG_ARCHITECTURES=sm_90` builds
them all for that one.
"""

import importlib
import itertools
import os
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.nvrtc

ARCHITECTURES = os.environ.get("FASTSEG_ARCHITECTURES", "sm_80 sm_90").split()
REPORT = re.compile(
    r"Function properties for (\w+)\n.*?(\d+) bytes stack frame, "
    r"(\d+) bytes spill stores, (\d+) bytes spill loads"
)


class Build(NamedTuple):
    source: str
    ptx: str
    log: str


def jobs():
    """Yield each source that the package can launch, by module, variant and architecture."""
    package = importlib.import_module("fastseg._gpu")
    for module in pkgutil.iter_modules(package.__path__, "fastseg._gpu."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, package._launch.Program):
                turns = zip(itertools.cycle(value.sources), itertools.cycle(ARCHITECTURES))
                count = max(len(value.sources), len(ARCHITECTURES))
                for variant, architecture in itertools.islice(turns, count):
                    key = module.name.rpartition(".")[2], variant, architecture
                    yield key, value.sources[variant]


def build(source, architecture):
    nvrtc = importlib.import_module("cupy").cuda.nvrtc
    options = [
        *importlib.import_module("fastseg._gpu._launch").OPTIONS,
        *("-ftz=true", "--device-as-default-execution-space"),  # CuPy adds these two
        *(f"-arch={architecture}", "--ptxas-options=-v"),
        "--diag-suppress=177",  # each kernel uses only some of the shared constants
    ]
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
        assert nvrtc.getCUBIN(program)
        return Build(source, nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def local_memory_users(log):
    """Name the functions that spill registers, or keep an array on the stack."""
    return [name for name, *sizes in REPORT.findall(log) if any(map(int, sizes))]


@pytest.fixture(scope="module")
def builds():
    sources = dict(jobs())
    build("", ARCHITECTURES[0])  # NVRTC's first use loads its libraries, and is not thread-safe
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        done = pool.map(lambda key: build(sources[key], key[-1]), sources)
        return dict(zip(sources, done, strict=True))


def test_every_kernel_is_built_without_a_warning(builds):
    for key, (source, _, log) in builds.items():
        kernels = set(re.findall(r"^KERNEL (\w+)", source, re.MULTILINE))
        assert kernels and kernels <= {name for name, *_ in REPORT.findall(log)}, key
        assert "warning" not in log, (key, log)


def test_no_kernel_spills(builds):
    assert {key: names for key, b in builds.items() if (names := local_memory_users(b.log))} == {}


def test_streaming_kernels_load_sixteen_bytes_at_once(builds):
    wide_load = re.compile(r"ld(\.global)?(\.nc)?\.(v4\.[bfu]32|v2\.[bfu]64)")
    ptx = {key[:2]: built.ptx for key, built in builds.items()}
    for key, kernel in [
        (("_reduce", ("float sum", 2)), "reduce_wide"),
        (("_reduce", ("float sum", 4)), "reduce_wide"),
        (("_reduce", ("float extreme", 8)), "reduce_wide"),
        (("_reduce", ("integer sum", 1)), "reduce_narrow"),
        (("_spread", 4), "spread_across"),
        (("_spread", 4), "spread_down"),
        (("_cross_entropy", 2), "cross_entropy"),
        (("_place", 16), "take_rows"),
    ]:
        body = ptx[key].split(f".entry {kernel}(")[1].split(".entry")[0]
        assert wide_load.search(body), (key, kernel)


def test_a_planted_spill_is_noticed():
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
    assert local_memory_users(build(source, ARCHITECTURES[0]).log) == ["hoard"]
