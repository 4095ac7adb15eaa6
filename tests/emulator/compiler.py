"""Compiles CUDA source to shared libraries, which are kept on disk under a hash of their inputs."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from .errors import CompileException

NATIVE = Path(__file__).parent / "native"
CACHE = Path(__file__).parents[2] / "build" / "emulator"
COMMON_FLAGS = ("-std=c++17", "-pipe", "-fPIC", "-shared", "-fvisibility=hidden", f"-I{NATIVE}")
RUNTIME_FLAGS = ("-O2", "-fcf-protection=none", "-U_FORTIFY_SOURCE", "-Wl,--no-as-needed", "-lm")
KERNEL_FLAGS = (
    "-w",
    "-nostdinc",
    "-nostdlib",
    "-fno-exceptions",
    "-fno-asynchronous-unwind-tables",
    "-fno-threadsafe-statics",
    "-fno-gnu-unique",
    "-fno-strict-aliasing",
    "-fno-stack-protector",
    "-fno-math-errno",
    "-ffp-contract=off",
    "-fwrapv",
    "-fsanitize=alignment,bounds,shift-exponent",  # runtime.cpp has the handlers
)


@functools.cache
def _native_sources():
    return b"".join(path.read_bytes() for path in sorted(NATIVE.iterdir()))


def _build(source, flags):
    digest = hashlib.sha256(_native_sources() + repr((source, flags)).encode()).hexdigest()
    library = CACHE / f"{digest[:32]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Another process may be building the same library, so it appears whole or not at all.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            output = Path(scratch) / library.name
            command = ["g++", *COMMON_FLAGS, "-xc++", "-", "-xnone", *flags, "-o", output]
            process = subprocess.run(
                command, input=source, capture_output=True, text=True, check=False
            )
            if process.returncode:
                raise CompileException(process.stderr)
            os.replace(output, library)
    return str(library)


@functools.cache
def runtime():
    """Load the scheduler. PyDLL keeps the GIL, so that one launch runs at a time."""
    library = ctypes.PyDLL(_build('#include "runtime.cpp"', RUNTIME_FLAGS))
    library.launch.argtypes = [*[ctypes.c_void_p] * 5, ctypes.c_uint64]
    library.launch.restype = ctypes.c_char_p
    return library


@functools.cache
def load_kernel(source, name, options, optimise):
    """Load the library of one kernel. Of NVRTC's options, only macros mean anything here."""
    unit = f'#include "cuda_shim.h"\n#line 1 "{name}.cu"\n{source}\n#include "entry.h"\n'
    macros = [option for option in options if option.startswith("-D")]
    level = "-O1" if optimise else "-O0"
    flags = (level, *KERNEL_FLAGS, *macros, f"-DEMULATOR_KERNEL={name}", runtime()._name)
    return ctypes.PyDLL(_build(unit, flags))
