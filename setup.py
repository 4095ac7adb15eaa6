"""Builds the Cython modules, and redoes only the steps whose inputs or commands have changed.

Cython translates each module once. A family of kernels is then compiled once per SIMD level, into
a module such as `fastseg._cpu_kernels.fold_avx2`. The steps' results are kept in build/kernels.
"""

import filecmp
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import dropwhile
from pathlib import Path

import Cython
import numpy as np
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

# Modules that are built once, for any processor.
PLAIN_MODULES = ["fastseg._cpu", "fastseg._plans.quick"]

# Every .pyx file in this folder is built once per level. Includes are relative to the folder.
KERNELS = Path("fastseg/_cpu_kernels")
# The fold loops are the slowest to compile, so they start first, the largest leading.
FAMILIES = sorted(
    KERNELS.rglob("*.pyx"), key=lambda path: (path.parent.name != "loops", -path.stat().st_size)
)
CACHE = Path("build/kernels")

DIRECTIVES = "boundscheck=False,wraparound=False,cdivision=True,auto_pickle=False,binding=False"

AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
LEVELS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    LEVELS |= {"avx2": AVX2, "avx512": AVX512}
WANTED_LEVELS = (os.environ.get("FASTSEG_BUILD_LEVELS") or ",".join(LEVELS)).split(",")

FLAGS = [
    "-std=c++20",
    "-O2",
    "-ftree-vectorize",
    "-fpeel-loops",  # unrolls loops of a small constant count, as Clang does unasked
    "--param=ira-max-loops-num=10000",  # or, past 100 in a function, inner loops spill registers
    "-fno-align-jumps",  # the padding takes 1% of the wheel; loops are still aligned
    "-Wno-ignored-optimization-argument",
    "-Wno-unused-command-line-argument",
    "-g0",
    "-ffp-contract=off",  # a fused multiply-add must be the kernel's choice, not the compiler's
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-fvisibility=hidden",  # or the levels would share one level's copy of each template
    "-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION",
    "-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION",
    "-Wno-psabi",
    # Each module includes the shared helpers whole.
    "-Wno-unused-function",
    # Cython's constants are members of anonymous enums.
    "-Wno-deprecated-enum-enum-conversion",
    "-Wno-deprecated-enum-float-conversion",
    # Code for floats, such as `x != x`, is idle in the integer version of a fused function.
    "-Wno-tautological-compare",
    "-Wno-unused-but-set-variable",
]
EXTRA_FLAGS = shlex.split(os.environ.get("FASTSEG_BUILD_FLAGS", ""))


class Module(Extension):
    """An extension module from one Cython source. `level` is None for a plain module."""

    def __init__(self, cython_name: str, source: Path, level: str | None = None) -> None:
        super().__init__(f"{cython_name}_{level}" if level else cython_name, [], language="c++")
        self.sources = [str(source)]  # given to the constructor, .pyx might be renamed to .cpp
        self.cython_name = cython_name
        self.level = level


def levels_for(family: str) -> set[str]:
    """The AVX-512 level uses AVX2's `fold`, and often its float loops: see `prefers_avx2`."""
    levels = set(WANTED_LEVELS)
    if "avx512" in levels and family in ("fold", "float_loops"):
        levels.add("avx2")
    return levels - {"avx512"} if family == "fold" else levels


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def digest_of_file(path: str) -> str | None:
    return digest(Path(path).read_bytes()) if Path(path).is_file() else None


def run_if_stale(command: list[str], output: Path, *versions: object) -> str:
    """Run a command unless it has already made `output` from the same inputs. Return their digest.

    The inputs are `versions`, and the files that the command lists in OUTPUT.dep, in Make's
    syntax. They are compared by content, so a checkout or a copy of the tree rebuilds nothing.
    """
    stamp, rule = Path(f"{output}.stamp"), Path(f"{output}.dep")

    def digest_of_inputs() -> str:
        listed = rule.read_text().partition(":")[2] if rule.exists() else ""
        paths = [path.replace("\\ ", " ") for path in re.findall(r"(?:\\ |[^\s\\])+", listed)]
        # Installed packages are known by their versions: Cython lists them by relative paths.
        files = [digest_of_file(path) for path in paths if "-packages/" not in path]
        return digest(command, versions, files)

    if not (output.exists() and stamp.exists() and stamp.read_text() == digest_of_inputs()):
        print(f"making {output}\n", end="", flush=True)
        output.parent.mkdir(parents=True, exist_ok=True)
        stamp.unlink(missing_ok=True)
        if subprocess.run(command).returncode:
            raise CompileError(f"this command failed: {shlex.join(command)}")
        stamp.write_text(digest_of_inputs())
    return stamp.read_text()


def translate(name: str, source: str) -> Path:
    """Have Cython write a module's C++."""
    output = CACHE / "cython" / f"{name}.cpp"
    command = [sys.executable, "-m", "cython", "-3", "--cplus", "--depfile", "--module-name", name]
    command += ["-I", ".", "-I", str(KERNELS), "-X", DIRECTIVES + ",emit_code_comments=False"]
    run_if_stale([*command, source, "-o", str(output)], output, Cython.__version__, np.__version__)
    return output


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class BuildModules(build_ext):
    def build_extensions(self) -> None:
        compiler = self.compiler.compiler_so_cxx
        self.compiler_version = subprocess.run([*compiler, "--version"], capture_output=True).stdout
        self.openmp = self.openmp_flags()
        # One folder per environment, compiler and flags, so a sanitized build evicts nothing.
        self.folder = CACHE / digest(sys.prefix, compiler, EXTRA_FLAGS, self.openmp)
        sources = {module.cython_name: module.sources[0] for module in self.extensions}
        pool = ThreadPoolExecutor(self.parallel or usable_cores())
        try:
            generated = {name: pool.submit(translate, name, sources[name]) for name in sources}
            for job in [
                pool.submit(self.build_module, module, generated[module.cython_name])
                for module in self.extensions
            ]:
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def build_module(self, module: Module, generated: Future[Path]) -> None:
        source = generated.result()
        # Only the runtime module starts threads, so the kernels need no OpenMP.
        flags, link_flags = ([], []) if module.level else self.openmp
        if module.level:
            family = module.cython_name.rpartition(".")[2]
            flags = [
                *LEVELS[module.level],
                f'-DGENERATED_SOURCE="{source.name}"',
                f"-DGENERATED_INIT=PyInit_{family}",
                f"-DLEVEL_INIT=PyInit_{family}_{module.level}",
                f'-DLEVEL_NAME="{module.level}"',
                f"-DLEVEL_RANK={list(LEVELS).index(module.level)}",
                # The kernels throw nothing, and the tables would take room in the wheel.
                "-fno-exceptions",
                "-fno-asynchronous-unwind-tables",
            ]
            source = KERNELS / "runtime/module.cpp"
        folders = [KERNELS, CACHE / "cython", np.get_include(), *self.compiler.include_dirs]
        compiled, linked = self.folder / f"{module.name}.o", self.folder / f"{module.name}.so"

        command = [*self.compiler.compiler_so_cxx, *(f"-I{folder}" for folder in folders)]
        command += [*FLAGS, *flags, *EXTRA_FLAGS, "-MMD", "-MF", f"{compiled}.dep"]
        command += ["-c", str(source), "-o", str(compiled)]
        inputs = run_if_stale(command, compiled, self.compiler_version, np.__version__)
        # Python's own link command ignores CXX, and another compiler would link another OpenMP.
        options = dropwhile(lambda word: not word.startswith("-"), self.compiler.linker_so_cxx)
        command = [*self.compiler.compiler_cxx, *options, str(compiled), *link_flags, *EXTRA_FLAGS]
        if "bdist_wheel" in self.distribution.commands:
            # The symbols are for profilers, and fill a wheel.
            command.append("-Wl,-x" if sys.platform == "darwin" else "-s")
        run_if_stale([*command, "-o", str(linked)], linked, inputs)

        target = Path(self.get_ext_fullpath(module.name))
        if not (target.exists() and filecmp.cmp(linked, target, shallow=False)):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # a running process may have the old one mapped
            shutil.copy(linked, target)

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
        *(
            Module(f"fastseg._cpu_kernels.{source.stem}", source, level)
            for source in FAMILIES
            for level in sorted(levels_for(source.stem))
        ),
        *(Module(name, Path(name.replace(".", "/") + ".pyx")) for name in PLAIN_MODULES),
    ],
    cmdclass={"build_ext": BuildModules},
)
