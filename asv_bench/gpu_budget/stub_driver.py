"""Let the real CuPy wheel run with no GPU, by replacing its calls into the CUDA driver.

CuPy's Cython modules reach the driver through function pointers that two of them export. These are
swapped before the rest of CuPy is imported. Everything else is real: arrays, the memory pool, NVRTC
and the packing of arguments. No kernel runs, so results are garbage.
"""

from __future__ import annotations

import ctypes
import importlib
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

_STUBS = {
    "do_nothing": """
        _ensure_context setDevice deviceSynchronize free freeHost eventDestroy eventRecord
        eventSynchronize streamDestroy streamSynchronize streamWaitEvent moduleUnload
    """,
    "return_success": "eventQuery streamQuery",
    "return_zero": "getDevice streamIsCapturing pointerGetMemoryType",
    "return_one": "getDeviceCount",
    "new_handle": """
        eventCreate eventCreateWithFlags streamCreate streamCreateWithFlags
        streamCreateWithPriority ctxGetCurrent
    """,
    "allocate": "malloc hostAlloc",
    "copy": "memcpy memcpyAsync",
    "fill": "memset memsetAsync",
    "launch": "launchKernel",
}
_MAJOR, _MINOR = 75, 76  # the numbers of CUDA's attributes for the compute capability


class StubDriver:
    """`cubins` has the machine code of the latest kernel that was loaded under each name."""

    def __init__(self, architecture: int = 90) -> None:
        assert "cupy" not in sys.modules, "the driver must be stubbed before CuPy is imported"
        self.cubins: dict[str, bytes] = {}
        self._loaded: list[bytes] = []
        self._attributes = dict(zip((_MAJOR, _MINOR), divmod(architecture, 10), strict=True))
        self._callbacks: list[Any] = []
        self._library = _build()
        self._modules = [
            importlib.import_module(f"cupy_backends.cuda.api.{name}")
            for name in ("runtime", "driver")
        ]
        for stub, names in _STUBS.items():
            for name in names.split():
                self._replace(name, self._library[stub])
        number, handle, python = ctypes.c_int, ctypes.c_ssize_t, ctypes.py_object
        self._answer("deviceGetAttribute", self._attribute, number, number, number)
        self._answer("driverGetVersion", lambda: 13000, number)
        self._answer("runtimeGetVersion", lambda: 13000, number)
        self._answer("moduleLoadData", self._load, handle, python)
        self._answer("moduleGetFunction", self._find, handle, handle, python)
        self._modules[0].getDevice = int  # Python code calls it by name, and int() is 0

    @property
    def launches(self) -> int:
        """How many kernels and memsets have been queued."""
        return ctypes.c_long.in_dll(self._library, "launches").value

    @property
    def uploaded_bytes(self) -> int:
        return ctypes.c_long.in_dll(self._library, "uploaded_bytes").value

    @property
    def downloaded_bytes(self) -> int:
        return ctypes.c_long.in_dll(self._library, "downloaded_bytes").value

    def _attribute(self, attribute: int, _device: int) -> int:
        return self._attributes.get(attribute, 1024)

    def _load(self, cubin: bytes) -> int:
        self._loaded.append(cubin)
        return len(self._loaded)

    def _find(self, module: int, name: str) -> int:
        self.cubins[name] = self._loaded[module - 1]
        return module

    def _answer(self, name: str, function: Any, *types: Any) -> None:
        self._callbacks.append(ctypes.PYFUNCTYPE(*types)(function))
        setattr(self._replace(name, self._callbacks[-1]), name, function)

    def _replace(self, name: str, function: Any) -> Any:
        (module,) = (each for each in self._modules if name in each.__pyx_capi__)
        capsule = ctypes.py_object(module.__pyx_capi__[name])
        ctypes.pythonapi.PyCapsule_SetPointer(capsule, ctypes.cast(function, ctypes.c_void_p))
        return module


def _build() -> ctypes.PyDLL:
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "stub_driver.so")
        include = f"-I{sysconfig.get_path('include')}"
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", include, source, "-o", library], check=True
        )
        return ctypes.PyDLL(str(library))
