"""Compiles CUDA source to shared libraries, which are kept on disk under a hash of their inputs."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from .errors import CompileException

NATIVE = Path(__file__).parent / "native"
CACHE = Path(__file__).parents[2] / "build" / "emulator"
COMMON_FLAGS = ("-std=c++17", "-pipe", "-fPIC", "-shared", "-fvisibility=hidden", f"-I{NATIVE}")
RUNTIME_FLAGS = ("-O2", "-fcf-protection=none", "-U_FORTIFY_SOURCE", "-Wl,--no-as-needed", "-lm")
KERNEL_FLAGS = (
    "-O1",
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
KERNEL_NAME = re.compile(r"__attribute__\(\(used\)\)[^(]*\b(\w+)\s*\(")
EXPORTS = """
#pragma GCC visibility push(default)
extern "C" void describe_{name}(emulator::Note note) {{ emulator::Entry<{name}>::describe(note); }}
extern "C" void call_{name}(void** arguments) {{ emulator::Entry<{name}>::call(arguments); }}
#pragma GCC visibility pop
"""


@functools.cache
def _native_sources():
    return b"".join(path.read_bytes() for path in sorted(NATIVE.iterdir()))


def _compile(source, *flags):
    command = ["g++", *COMMON_FLAGS, "-xc++", "-", "-xnone", *flags]
    process = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if process.returncode:
        raise CompileException(process.stderr)
    return process.stdout


def _export_kernels(source, flags):
    """Expand the macros, which may hide a `__global__`, and export every kernel in the result."""
    source = _compile(source, "-E", *(flag for flag in flags if flag.startswith("-")))
    return source + "".join(EXPORTS.format(name=name) for name in KERNEL_NAME.findall(source))


def _build(source, flags, prepare=lambda source, flags: source):
    digest = hashlib.sha256(_native_sources() + repr((source, flags)).encode()).hexdigest()
    library = CACHE / f"{digest[:32]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Another process may be building the same library, so the file must appear atomically.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            output = Path(scratch) / library.name
            _compile(prepare(source, flags), *flags, "-o", output)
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
def load_kernels(source, switches):
    """Load all the kernels of a source. Each switch becomes a variable, to be set before a launch.

    A variable that starts as 1 is not in .bss, which the runtime poisons as shared memory.
    """
    variables = "".join(f"EMULATOR_SWITCH int {name} = 1;\n" for name in switches)
    headers = '#include "cuda_shim.h"\n#include "entry.h"\n'
    unit = f'{headers}{variables}#line 1 "kernel.cu"\n{source}\n'
    return ctypes.PyDLL(_build(unit, (*KERNEL_FLAGS, runtime()._name), _export_kernels))
