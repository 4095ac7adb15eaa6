"""Builds the CPU kernels: one Cython source, compiled into one module for each SIMD level."""

import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
LEVELS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    LEVELS |= {"avx2": AVX2, "avx512": AVX512}
ALL_LEVELS = list(LEVELS)
if os.environ.get("FASTSEG_BUILD_LEVELS"):
    LEVELS = {level: LEVELS[level] for level in os.environ["FASTSEG_BUILD_LEVELS"].split(",")}

FLAGS = [
    "-std=c++20",
    "-O2",
    "-ftree-vectorize",
    "-fpeel-loops",  # unrolls loops of a small constant count, as Clang does unasked
    "-Wno-ignored-optimization-argument",
    "-g0",
    "-ffp-contract=off",  # a fused multiply-add must be the kernel's choice, not the compiler's
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-fvisibility=hidden",  # or the levels would share one level's copy of each template
    "-Wno-psabi",
    "-Wno-unused-function",
]
EXTRA_FLAGS = shlex.split(os.environ.get("FASTSEG_BUILD_FLAGS", ""))

KERNELS = sorted(map(str, Path("fastseg/_cpu_kernels").rglob("*.*")))

# Tools that import every module of a package must get an error, not an illegal instruction.
MODULE_SOURCE = """\
#include "_cpu.cpp"

PyMODINIT_FUNC PyInit__cpu_{level}() {{
    if (fastseg::supported_simd_level() < {rank}) {{
        return PyErr_Format(PyExc_ImportError, "this processor cannot run {level} code");
    }}
    return PyInit__cpu();
}}
"""


class BuildLevels(build_ext):
    def build_extensions(self) -> None:
        (generated,) = cythonize(
            Extension("fastseg._cpu", ["fastseg/_cpu.pyx"], language="c++"),
            build_dir=self.build_temp,
            compiler_directives={"emit_code_comments": False},
        )[0].sources
        # Cython copies the headers that it sees there, without those that they include.
        shutil.rmtree(Path(generated).with_name("_cpu_kernels"), ignore_errors=True)
        compile_openmp, link_openmp = self.openmp_flags()
        for extension in self.extensions:
            # Each level needs a source file, and so an object file, of its own.
            module = extension.name.rpartition(".")[2]
            source = Path(generated).with_name(f"{module}.cpp")
            level = module.removeprefix("_cpu_")
            if not source.exists():
                source.write_text(MODULE_SOURCE.format(level=level, rank=ALL_LEVELS.index(level)))
            extension.sources = [str(source)]
            extension.extra_compile_args += compile_openmp
            extension.extra_link_args += link_openmp
        self.parallel = self.parallel or len(self.extensions)
        super().build_extensions()

    def openmp_flags(self) -> tuple[list[str], list[str]]:
        """The flags for OpenMP, or none if it is turned off or the compiler lacks it."""
        if os.environ.get("FASTSEG_OPENMP") == "0":
            return [], []
        flags = (["-fopenmp"], ["-fopenmp"])
        if sys.platform == "darwin":
            flags = (["-Xpreprocessor", "-fopenmp"], ["-lomp"])
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.cpp")
            probe.write_text("#include <omp.h>\nint probe() { return omp_get_max_threads(); }\n")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=flags[0])
                library = str(Path(folder, "probe.so"))
                self.compiler.link_shared_object(objects, library, extra_postargs=flags[1])
            except (CompileError, LinkError):
                self.warn("this compiler has no OpenMP, so fastseg will use one thread")
                return [], []
        return flags


setup(
    ext_modules=[
        Extension(
            f"fastseg._cpu_{level}",
            ["fastseg/_cpu.pyx"],
            depends=["setup.py", "fastseg/_cpu.pyx", *KERNELS],
            include_dirs=["fastseg/_cpu_kernels", np.get_include()],
            define_macros=[
                ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
                ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ],
            extra_compile_args=FLAGS + flags + EXTRA_FLAGS,
            extra_link_args=list(EXTRA_FLAGS),
            language="c++",
        )
        for level, flags in LEVELS.items()
    ],
    cmdclass={"build_ext": BuildLevels},
)
