# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False, binding=False
"""The CPU primitives of `_primitives.Backend`. setup.py builds this once for each SIMD level."""

import os
import sys

import ml_dtypes
import numpy as np

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from cython.parallel cimport prange
from libc.math cimport INFINITY, NAN, exp, log1p
from libc.stdint cimport (
    INT32_MAX, INT64_MAX, INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t,
    uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport llabs
from libc.string cimport memcmp, memcpy, memmove, memset, strcpy

cnp.import_array()

# What every kernel stands on.
include "_cpu_kernels/simd/words.pxi"
include "_cpu_kernels/runtime/paths.pxi"
include "_cpu_kernels/runtime/threads.pxi"
include "_cpu_kernels/runtime/arrays.pxi"
include "_cpu_kernels/runtime/memory.pxi"
include "_cpu_kernels/runtime/ids.pxi"
include "_cpu_kernels/group/runs.pxi"
include "_cpu_kernels/runtime/buckets.pxi"
include "_cpu_kernels/group/sort.pxi"
include "_cpu_kernels/group/far_sort.pxi"
include "_cpu_kernels/runtime/cuts.pxi"

# Folds, which are compiled for each dtype.
include "_cpu_kernels/fold/loops/window.pxi"
include "_cpu_kernels/fold/loops/fold_rows.pxi"
include "_cpu_kernels/fold/loops/fold_columns.pxi"
include "_cpu_kernels/fold/loops/fold_totals.pxi"
include "_cpu_kernels/fold/loops/scatter_loops.pxi"
include "_cpu_kernels/fold/fold_choice.pxi"
include "_cpu_kernels/fold/reduce.pxi"
include "_cpu_kernels/fold/scatter.pxi"
include "_cpu_kernels/fold/far_scatter.pxi"

# Kernels that work on staged tiles, or on bytes.
include "_cpu_kernels/runtime/staging.pxi"
include "_cpu_kernels/members/spread.pxi"
include "_cpu_kernels/members/scan.pxi"
include "_cpu_kernels/move/place.pxi"
include "_cpu_kernels/move/partition.pxi"
include "_cpu_kernels/loss/summaries.pxi"
include "_cpu_kernels/loss/cross_entropy.pxi"
include "_cpu_kernels/loss/few_classes.pxi"
