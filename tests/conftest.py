"""The `--backend` option, its fixtures and the markers that depend on it."""

import importlib
import zlib

import numpy as np
import pytest

from tests.backends import Device, DeviceApi, Host

pytest.register_assert_rewrite("tests.checks")

BACKENDS_OF_MARKER = {
    "cpu_only": {"cpu"},
    "device_only": {"emulator", "gpu"},
    "gpu_only": {"gpu"},
}


def pytest_addoption(parser):
    parser.addoption("--backend", choices=["cpu", "emulator", "gpu"], default="cpu")


def pytest_configure(config):
    name = config.getoption("--backend")
    if name == "emulator":
        importlib.import_module("tests.emulator").install()
    elif name == "gpu":
        try:
            importlib.import_module("cupy").zeros(1).get()
        except Exception as error:
            raise pytest.UsageError(f"--backend=gpu needs CuPy and a GPU: {error}") from error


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
    return importlib.import_module("tests.checks").Checker(fs)


@pytest.fixture(autouse=True)
def repeatable_thread_order(request):
    """Let an emulated failure repeat when its test runs alone."""
    if request.config.getoption("--backend") == "emulator":
        importlib.import_module("tests.emulator").reseed(zlib.crc32(request.node.nodeid.encode()))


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
