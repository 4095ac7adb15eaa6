"""RawKernel: compile, check a launch, and run it."""

import ctypes
import functools
import math
import re
import threading

import numpy as np

from .. import compiler, memory, signature, timeline
from ..errors import KernelError
from ._array import ndarray

MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_ARGUMENT_BYTES = 4096
SWITCH = re.compile(r"^#define (\w+) (-?\d+)\n", re.MULTILINE)

_switching = threading.Lock()  # kernels of one source share the variables of their switches


def _three_extents(extents, limits):
    if not isinstance(extents, tuple):
        raise TypeError(f"expected tuple, got {type(extents).__name__}")
    extents = (*extents, 1, 1)[:3]
    if min(extents) < 1:
        raise KernelError(f"an empty launch {extents}, which CuPy would run as if its 0 were 1")
    if any(extent > limit for extent, limit in zip(extents, limits, strict=True)):
        raise KernelError(f"the launch {extents} exceeds CUDA's limits {limits}")
    return extents


def _by_value(argument):
    """Return the NumPy value whose bytes CuPy passes for an argument."""
    if argument is None:
        return np.uint64(0)
    if isinstance(argument, ndarray):
        return np.uint64(argument.data.ptr)
    if isinstance(argument, np.ndarray) and argument.size != 1:
        raise TypeError("Only numpy.ndarrays of size one can be passed by value.")
    if isinstance(argument, np.generic | np.ndarray):
        return argument
    if type(argument) not in (bool, int, float, complex):
        raise TypeError(f"Unsupported type {type(argument)}")
    return np.dtype(type(argument)).type(argument)


class RawKernel:
    """A CUDA kernel, run on the CPU."""

    def __init__(self, code, name, options=()):
        if not isinstance(options, tuple):
            raise TypeError(f"expected tuple, got {type(options).__name__}")
        self.code = code
        self.name = name
        self.options = options
        self._switches = {name: int(value) for name, value in SWITCH.findall(code)}
        self._pointers = {}  # by position and dtype, once checked

    def _library(self):
        return compiler.load_kernels(SWITCH.sub("", self.code), tuple(self._switches))

    @functools.cached_property
    def _parameters(self):
        return signature.read_signature(self._library()[f"describe_{self.name}"])

    @property
    def kernel(self):
        """CuPy's compiled function, which is called in the same way."""
        return self

    def compile(self):
        self._library()

    def __call__(self, grid, block, args):
        try:
            shape = _three_extents(grid, MAX_GRID), _three_extents(block, MAX_BLOCK)
            if math.prod(block) > MAX_THREADS:
                raise KernelError(f"the block {block} exceeds CUDA's {MAX_THREADS} threads")
            values, reads, writes = self._check_arguments(args)
            memory.enqueue(timeline.current_queue(timeline.current.device_id), reads, writes)
            self._run(shape, values)
            if not all(allocation.margins_are_intact() for allocation in reads | writes):
                raise KernelError("illegal memory access: a write just outside an array")
        except KernelError as error:
            raise KernelError(f"{self.name}: {error}") from None

    def _check_arguments(self, args):
        if len(args) != len(self._parameters):
            raise KernelError(f"expected {len(self._parameters)} arguments, got {len(args)}")
        values, reads, writes = [], set(), set()
        for position, argument in enumerate(args):
            try:
                value, allocations = self._check_argument(position, argument)
            except KernelError as error:
                raise KernelError(f"argument {position}: {error}") from None
            values.append(value)
            for allocation, is_const in allocations:
                (reads if is_const else writes).add(allocation)
        if sum(map(len, values)) > MAX_ARGUMENT_BYTES:
            raise KernelError(f"the arguments exceed CUDA's {MAX_ARGUMENT_BYTES} bytes")
        return values, reads, writes

    def _check_argument(self, position, argument):
        parameter = self._parameters[position]
        if isinstance(argument, ndarray):
            signature.check_elements(parameter, argument.dtype)
        elif argument is None and not parameter.is_pointer:
            raise KernelError(f"expected {parameter}, got None")
        value = _by_value(argument)
        if isinstance(value, np.ndarray) and parameter.is_pointer:
            raise KernelError(f"expected {parameter}, got a host array")
        key = position, value.dtype
        if key not in self._pointers:
            self._pointers[key] = signature.pointer_offsets(parameter, value.dtype)
        value = value.tobytes()
        found = signature.allocations_in(value, self._pointers[key])
        allocations = [pair for pair in found if not pair[0].is_pinned]
        for allocation, _ in allocations:
            if allocation.device_id != timeline.current.device_id:
                raise KernelError(f"memory of device {allocation.device_id}, which is not current")
        return value, allocations

    def _run(self, shape, values):
        library = self._library()
        order = list(range(math.prod(shape[0])))
        memory.chance.shuffle(order)
        with _switching:
            for name, value in self._switches.items():
                ctypes.c_int.in_dll(library, name).value = value
            failure = compiler.runtime().launch(
                getattr(library, f"call_{self.name}"),
                (ctypes.c_char_p * len(values))(*values),
                library.emulator_shared_bounds,
                np.array(shape, np.uint32).tobytes(),
                np.array(order, np.int64).tobytes(),
                memory.chance.getrandbits(64),
            )
        if failure:
            raise KernelError(failure.decode())
