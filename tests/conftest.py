"""The `--backend` option, its fixtures and the markers that depend on it."""

import collections
import gc
import importlib
import sys
import zlib

import numpy as np
import pytest

from tests.support.backends import Device, DeviceApi, Host

pytest.register_assert_rewrite("tests.support.checks")

BACKENDS_OF_MARKER = {
    "cpu_only": {"cpu"},
    "device_only": {"emulator", "gpu"},
    "gpu_only": {"gpu"},
}
EMULATED_CASES_PER_TEST = 10


def pytest_addoption(parser):
    parser.addoption("--backend", choices=["cpu", "emulator", "gpu"], default="cpu")
    parser.addoption(
        "--unpooled",
        action="store_true",
        help="turn off CuPy's memory pool, which hides overruns from compute-sanitizer",
    )


def pytest_configure(config):
    name = config.getoption("--backend")
    if name == "emulator":
        importlib.import_module("tests.emulator").install()
        # If a plugin imported the real CuPy, its lazy cupyx would later load against the stand-in.
        sys.modules.pop("cupyx", None)
    elif name == "gpu":
        try:
            importlib.import_module("cupy").zeros(1).get()
        except Exception as error:
            raise pytest.UsageError(f"--backend=gpu needs CuPy and a GPU: {error}") from error
        if config.getoption("--unpooled"):
            sys.modules["cupy"].cuda.set_allocator(None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the million lasting objects of torch, Dask and the tests."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def seed_of(item):
    return zlib.crc32(item.nodeid.encode())


def mark_surplus_cases_slow(items):
    """Keep the emulator to a fixed sample of each shared test's cases; `-m ""` runs them all.

    The tests that take every operation through every dtype stay whole.
    """
    cases = collections.defaultdict(list)
    for item in items:
        shared = "fs" in getattr(item, "fixturenames", ()) and not item.get_closest_marker(
            "device_only"
        )
        if shared and "every_dtype" not in item.originalname:
            cases[item.function].append(item)
    for siblings in cases.values():
        for item in sorted(siblings, key=seed_of)[EMULATED_CASES_PER_TEST:]:
            item.add_marker("slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Leave out the tests of other backends."""
    name = config.getoption("--backend")
    unwanted = {marker for marker, names in BACKENDS_OF_MARKER.items() if name not in names}
    kept, left_out = [], []
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        (left_out if markers & unwanted else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
    if name == "emulator":
        mark_surplus_cases_slow(items)


@pytest.fixture(scope="session")
def backend(pytestconfig):
    name = pytestconfig.getoption("--backend")
    return Host() if name == "cpu" else Device(name)


@pytest.fixture(scope="session")
def fs(backend):
    """The fastseg API on the chosen backend, taking and returning NumPy arrays."""
    fastseg = importlib.import_module("fastseg")
    return fastseg if backend.name == "cpu" else DeviceApi(fastseg, backend)


@pytest.fixture(scope="session")
def check(fs):
    """`check(name, *args)` calls fastseg, compares with the reference and returns the result."""
    return importlib.import_module("tests.support.checks").Checker(fs)


@pytest.fixture(scope="session", autouse=True)
def same_paths_on_any_machine():
    """Neither the load nor the processor's cache may change which loops a test reaches."""
    kernels = importlib.import_module("fastseg._backend.cpu").kernels
    kernels.guard_against_stalls(None)
    kernels.assume_core_cache(512 * 1024)


@pytest.fixture(autouse=True)
def repeatable_thread_order(request):
    """Let an emulated failure repeat when its test runs alone."""
    if request.config.getoption("--backend") == "emulator":
        importlib.import_module("tests.emulator").reseed(seed_of(request.node))


@pytest.fixture
def paths(backend, monkeypatch):
    """The set of the ways that the kernels take: see `note_path`. On a GPU, the kernels' names."""
    taken = set()
    if backend.name == "cpu":
        kernels = importlib.import_module("fastseg._backend.cpu").kernels
        kernels.record_paths(taken)
        yield taken
        kernels.record_paths(None)
        return
    importlib.import_module("fastseg._gpu._replay")._plan.cache_clear()  # replays are not seen
    launcher = importlib.import_module("fastseg._gpu._launch").Launcher
    launch = launcher.__call__

    def noting(self, threads, *fields):
        if threads:
            taken.add(self.raw.name)
        launch(self, threads, *fields)

    monkeypatch.setattr(launcher, "__call__", noting)
    yield taken


@pytest.fixture(autouse=True)
def reaches_its_paths(request):
    """Fail a test marked `reaches` whose sizes no longer lead where they were chosen to."""
    wanted = {name for marker in request.node.iter_markers("reaches") for name in marker.args}
    taken = request.getfixturevalue("paths") if wanted else set()
    yield
    assert wanted <= taken, f"the kernels did not take {wanted - taken}"


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def set_threads(fs):
    """`set_num_threads`, undone after the test."""
    before = fs.get_num_threads()
    yield fs.set_num_threads
    fs.set_num_threads(before)
