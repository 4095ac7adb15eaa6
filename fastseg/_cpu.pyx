"""The state that all CPU kernels share: threads, the memory pool and the record of paths.

It is built once. The kernels, in `_cpu_kernels/`, are built once per SIMD level, and call this
module through `_cpu.pxd`.
"""

import os
import sys

cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from cython.parallel cimport parallel, threadid
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset, strcpy

cnp.import_array()

include "_cpu_kernels/runtime/arithmetic.pxi"
include "_cpu_kernels/runtime/cache.pxi"
include "_cpu_kernels/runtime/paths.pxi"
include "_cpu_kernels/runtime/stalls.pxi"
include "_cpu_kernels/runtime/threads.pxi"
include "_cpu_kernels/runtime/memory.pxi"
