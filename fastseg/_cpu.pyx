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
include "_cpu_kernels/words.pxi"
include "_cpu_kernels/paths.pxi"
include "_cpu_kernels/threads.pxi"
include "_cpu_kernels/arrays.pxi"
include "_cpu_kernels/memory.pxi"
include "_cpu_kernels/ids.pxi"
include "_cpu_kernels/runs.pxi"
include "_cpu_kernels/buckets.pxi"
include "_cpu_kernels/sort.pxi"
include "_cpu_kernels/far_sort.pxi"
include "_cpu_kernels/cuts.pxi"

# Folds, which are compiled for each dtype.
include "_cpu_kernels/window.pxi"
include "_cpu_kernels/fold_rows.pxi"
include "_cpu_kernels/fold_columns.pxi"
include "_cpu_kernels/fold_totals.pxi"
include "_cpu_kernels/scatter_loops.pxi"
include "_cpu_kernels/fold_choice.pxi"
include "_cpu_kernels/reduce.pxi"
include "_cpu_kernels/scatter.pxi"
include "_cpu_kernels/far_scatter.pxi"

# Kernels that work on staged tiles, or on bytes.
include "_cpu_kernels/staging.pxi"
include "_cpu_kernels/spread.pxi"
include "_cpu_kernels/scan.pxi"
include "_cpu_kernels/place.pxi"
include "_cpu_kernels/partition.pxi"
include "_cpu_kernels/summaries.pxi"
include "_cpu_kernels/cross_entropy.pxi"
include "_cpu_kernels/few_classes.pxi"
