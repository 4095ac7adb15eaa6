"""The quick way in: clean arguments go straight to a `Grouping` or a primitive.

Planning a call in Python takes longer than reducing a small array. Each entry here takes only
arguments that a kernel can read as they are, and gives the bits that the plan would. It returns
None for all others, and after a fault, which leaves every check and error to the plan.
"""

import math
import sys
import weakref

import numpy as np

from fastseg._backend import cpu
from fastseg._backend.primitives import FLOAT_FOLDS, Fold, Runs
from fastseg._inputs.devices import backend_of
from fastseg._inputs.dtypes import KINDS
from fastseg._plans.axis import LONG_ROW_BYTES
from fastseg._plans.grouping import Grouping

cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastseg._cpu cimport new_array

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject* kind, cnp.dtype dtype, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides,
        void* data, int flags, void* model,
    )

cnp.import_array()

cdef object ALL_ROWS = Runs()
cdef object SOME_FLOAT64 = np.zeros(1)
cdef tuple TWICE_FOLDED = (Fold.SUM, Fold.MIN, Fold.MAX)

include "quick_gpu.pxi"


cdef bint is_ready(object value) noexcept:
    return (
        type(value) is cnp.ndarray
        and cnp.PyArray_ISCARRAY_RO(value)
        and cnp.PyArray_NDIM(value) > 0
        and cnp.PyArray_SIZE(value) > 0
    )


cdef bint are_ready_ids(object value) noexcept:
    return (
        is_ready(value)
        and cnp.PyArray_NDIM(value) == 1
        and cnp.PyArray_ISSIGNED(value)
        and cnp.PyArray_ITEMSIZE(value) >= 4
    )


cdef int64_t last_id(cnp.ndarray ids) noexcept:
    cdef const void* last = cnp.PyArray_GETPTR1(ids, cnp.PyArray_SIZE(ids) - 1)
    return (<int64_t*>last)[0] if cnp.PyArray_ITEMSIZE(ids) == 8 else (<int32_t*>last)[0]


cdef cnp.ndarray as_block(cnp.ndarray array, int64_t outer, int64_t rows):
    cdef cnp.npy_intp shape[3]
    cdef cnp.PyArray_Dims dims
    shape[0] = outer
    shape[1] = rows
    shape[2] = cnp.PyArray_SIZE(array) // (outer * rows)
    dims.ptr = shape
    dims.len = 3
    return cnp.PyArray_Newshape(array, &dims, cnp.NPY_CORDER)


cdef inline cnp.dtype dtype_of_result(recipe):
    return (<cnp.ndarray>(<tuple>recipe)[2]).descr


cdef class Reducer:
    """Holds a reduction's recipe for each dtype, or None where the plan must convert the data."""

    cdef object recipe_for
    cdef dict recipes

    def __init__(self, recipe_for):
        self.recipe_for = recipe_for
        self.recipes = {}

    cdef recipe(self, data):
        number = cnp.PyArray_TYPE(data) if type(data) is cnp.ndarray else data.dtype.num
        if number not in self.recipes:
            try:
                recipe = self.recipe_for(data.dtype)
            except TypeError:
                return None
            kinds = "f" if recipe.fold in FLOAT_FOLDS else "iuf"
            self.recipes[number] = recipe if KINDS[data.dtype] in kinds else None
        return self.recipes[number]

    cdef fold_rows(self, cnp.ndarray data, grouping, segments):
        cdef cnp.npy_intp shape[64]
        cdef int rank = cnp.PyArray_NDIM(data)
        cdef int64_t rows = cnp.PyArray_DIM(data, 0)
        recipe = self.recipe(data)
        if recipe is None or not 0 < segments < 2**31:
            return None
        memcpy(shape, cnp.PyArray_DIMS(data), rank * sizeof(cnp.npy_intp))
        shape[0] = segments
        if <double>shape[0] * cnp.PyArray_NBYTES(data) / rows >= 2.0 ** 59:
            return None
        result = new_array(rank, shape, dtype_of_result(recipe))
        # The CPU's primitives take a matrix or a vector as a block of one outer slice.
        block = as_block(data, 1, rows) if rank > 2 else data
        out = as_block(result, 1, shape[0]) if rank > 2 else result
        return None if grouping.fold(recipe, block, out) else result


cdef class OneFold:
    """A `Grouping` for one fold on the CPU, which has nothing to keep. Only sorted ids gather."""

    cdef object ids, indices, segments
    cdef bint is_sorted

    def __cinit__(self, ids, indices, segments, bint is_sorted):
        self.ids, self.indices, self.segments, self.is_sorted = ids, indices, segments, is_sorted

    def fold(self, recipe, data, out):
        if self.is_sorted:
            if cpu.scatter_sorted(recipe, data, self.ids, self.indices, out):
                return False
            if cpu.reduce_sorted(recipe, data, self.ids, self.indices, out):
                return False
            offsets, fault = cpu.find_runs(self.ids, self.segments)
            return fault or cpu.reduce(recipe, data, (offsets, None, self.indices), out)
        offsets = cpu.runs_if_sorted(self.ids, self.segments)
        if offsets is not None:
            return cpu.reduce(recipe, data, (offsets, None, None), out)
        if cpu.prefers_scatter(recipe, data, len(self.ids), self.segments, False, True, False):
            return cpu.scatter(recipe, data, self.ids, None, out)
        offsets, members, fault = cpu.sort_members(self.ids, self.segments)
        return fault or cpu.reduce(recipe, data, (offsets, members, members), out)


cdef class ByIds(Reducer):
    """For a segment function whose arrays are the data, perhaps the indices, and the ids."""

    cdef bint is_sorted
    cdef int arrays

    def __init__(self, recipe_for, bint is_sorted, bint gathers=False):
        super().__init__(recipe_for)
        self.is_sorted = is_sorted
        self.arrays = 3 if gathers else 2

    def run(self, tuple args, dict kwargs):
        if len(args) == self.arrays + 1 and not kwargs:
            segments = args[self.arrays]
        elif len(args) == self.arrays and len(kwargs) == ("num_segments" in kwargs):
            segments = kwargs.get("num_segments")
        else:
            return None
        data, ids = args[0], args[self.arrays - 1]
        indices = args[1] if self.arrays == 3 else None
        if type(data) is not cnp.ndarray:
            return self.try_on_gpu(data, indices, ids, segments)
        if not (is_ready(data) and are_ready_ids(args[1]) and are_ready_ids(ids)):
            return None
        if len(ids) != len(data if indices is None else indices):
            return None
        if segments is None and self.is_sorted:
            segments = <object>last_id(ids) + 1
        if type(segments) is not int or (self.is_sorted and last_id(ids) >= segments):
            return None
        return self.fold_rows(data, OneFold(ids, indices, segments, self.is_sorted), segments)

    cdef try_on_gpu(self, data, indices, ids, segments):
        if not (type(segments) is int and is_ready_on_gpu(data) and are_ready_ids_on_gpu(ids)):
            return None
        if self.arrays == 3 and not are_ready_ids_on_gpu(indices):
            return None
        if len(ids) != len(data if indices is None else indices):
            return None
        if not can_fold_on_gpu(self, data, segments):
            return None
        inputs = (data, ids) if indices is None else (data, ids, indices)
        return run_on_gpu(fold_by_ids, inputs, (self, segments))


def grouping_of(given, segments):
    """For `Segments.from_ids` without indices. The grouping has its own copy of the ids."""
    if not (are_ready_ids(given) and type(segments) is int and 0 <= segments < 2**31):
        return None
    ids, least, greatest, rising = cpu.copy_ids(given)
    if greatest >= segments:
        return None
    return Grouping(cpu, len(ids), segments, ids, None, rising and least >= 0)


cdef class BySegments(Reducer):
    """For a `Segments` method that is given nothing but its data."""

    def run(self, tuple args, dict kwargs):
        if kwargs or len(args) != 2:
            return None
        data = args[1]
        cdef bint is_on_host = type(data) is cnp.ndarray
        if not (is_ready(data) if is_on_host else is_ready_on_gpu(data)):
            return None
        membership = args[0]._membership
        grouping = membership.host if is_on_host else membership.on(gpu)
        if grouping.indices is None:
            fits = len(data) == grouping.size
        else:
            fits = len(data) >= membership.table_rows
        if not fits:
            return None
        if is_on_host:
            return self.fold_rows(data, grouping, grouping.num_segments)
        if not can_fold_on_gpu(self, data, grouping.num_segments):
            return None
        return run_on_gpu(fold_by_grouping, (data,), (self, weakref.ref(grouping)))


cdef struct Span:
    int start
    int stop


cdef int find_spans(axis, int rank, Span* spans) except -1:
    """Return how many runs of adjacent axes are named, if valid, in order and at most 2; or 0."""
    cdef int count = 0
    cdef int own
    for each in axis if type(axis) in (tuple, list) else (axis,):
        if type(each) is not int or not -rank <= each < rank:
            return 0
        own = each % rank
        if not count or own > spans[count - 1].stop:
            if count == 2:
                return 0
            spans[count] = Span(own, own)
            count += 1
        if own != spans[count - 1].stop:
            return 0
        spans[count - 1].stop += 1
    return count


cdef inline int64_t size_of(cnp.ndarray array, Span span) noexcept:
    return cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(array) + span.start, span.stop - span.start)


cdef cnp.ndarray as_float32(cnp.ndarray wide):
    """As `astype` under `errstate`, which takes as long as a small reduction."""
    cdef cnp.dtype dtype = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT)
    cdef cnp.ndarray narrow = new_array(cnp.PyArray_NDIM(wide), cnp.PyArray_DIMS(wide), dtype)
    cdef const double* values = <const double*>cnp.PyArray_DATA(wide)
    cdef float* rounded = <float*>cnp.PyArray_DATA(narrow)
    cdef int64_t k
    for k in range(cnp.PyArray_SIZE(wide)):
        rounded[k] = <float>values[k]
    return narrow


cdef class ByAxes(Reducer):
    """For a reduction of adjacent axes in C or Fortran order, or of two runs of them in C order."""

    def run(self, tuple args, dict kwargs):
        if len(args) == 2 and not kwargs:
            axis = args[1]
        elif len(args) == 1 and len(kwargs) == ("axis" in kwargs):
            axis = kwargs.get("axis")
        else:
            return None
        if type(args[0]) is not cnp.ndarray:
            return self.try_on_gpu(args[0], axis) if is_ready_on_gpu(args[0]) else None
        cdef bint is_reversed = not is_ready(args[0])
        cdef cnp.ndarray data = args[0].T if is_reversed else args[0]
        recipe = self.recipe(data) if is_ready(data) else None
        if recipe is None:
            return None
        cdef int rank = cnp.PyArray_NDIM(data)
        cdef Span spans[2]
        spans[0] = Span(0, rank)
        cdef int count = 1 if axis is None else find_spans(axis, rank, spans)
        cdef Span span = spans[0]
        if count != 1:
            return None if is_reversed or not count else self.fold_twice(recipe, data, spans)
        if is_reversed:
            return self.fold_axes(recipe, data, rank - span.stop, rank - span.start).T
        return self.fold_axes(recipe, data, span.start, span.stop)

    cdef try_on_gpu(self, data, axis):
        cdef Span spans[2]
        spans[0] = Span(0, data.ndim)
        if axis is not None and find_spans(axis, data.ndim, spans) != 1:
            return None
        if self.recipe(data) is None:
            return None
        return run_on_gpu(fold_adjacent_axes, (data,), (self, spans[0].start, spans[0].stop))

    cdef fold_twice(self, recipe, cnp.ndarray data, const Span* spans):
        """As `AxisReduce._in_passes` does, with its `_first_span`, into wide partial results."""
        if data.dtype.char not in "fd" or recipe.fold not in TWICE_FOLDED:
            return None
        if 1 in (<object>data).shape:
            return None  # the plan joins spans across such an axis
        wide = self.recipe(SOME_FLOAT64) if recipe.fold is Fold.SUM else recipe
        cdef int64_t later = size_of(data, spans[1])
        cdef bint is_later_first = later > size_of(data, spans[0]) or (
            spans[1].stop == cnp.PyArray_NDIM(data)
            and later * cnp.PyArray_ITEMSIZE(data) >= LONG_ROW_BYTES
        )
        cdef Span first = spans[is_later_first]
        cdef Span second = spans[not is_later_first]
        cdef int removed = 0 if is_later_first else first.stop - first.start
        partial = self.fold_axes(wide, data, first.start, first.stop)
        result = self.fold_axes(wide, partial, second.start - removed, second.stop - removed)
        return result if wide is recipe else as_float32(result)

    cdef fold_axes(self, recipe, cnp.ndarray data, int start, int stop):
        cdef cnp.npy_intp shape[64]
        cdef cnp.npy_intp* extents = cnp.PyArray_DIMS(data)
        cdef int after = cnp.PyArray_NDIM(data) - stop
        cdef int64_t outer = cnp.PyArray_MultiplyList(extents, start)
        cdef int64_t rows = cnp.PyArray_MultiplyList(extents + start, stop - start)
        memcpy(shape, extents, start * sizeof(cnp.npy_intp))
        memcpy(shape + start, extents + stop, after * sizeof(cnp.npy_intp))
        result = new_array(start + after, shape, dtype_of_result(recipe))
        cpu.reduce(recipe, as_block(data, outer, rows), ALL_ROWS, as_block(result, outer, 1))
        return result if start + after else result[()]


def partition(tuple args, dict kwargs):
    """For one id per row, and few enough parts that their list is sure to fit."""
    if len(args) + len(kwargs) != 3 or len(args) < 2:
        return None
    data, ids = args[0], args[1]
    parts = kwargs.get("num_partitions") if kwargs else args[2]
    if not (is_ready(data) and are_ready_ids(ids) and type(parts) is int and 0 < parts < 2**16):
        return None
    if len(ids) != len(data) or data.dtype.kind not in "biufc":
        return None
    rows, offsets, fault = cpu.partition(data.reshape(len(data), -1), ids, parts)
    return None if fault else slices_of(rows, data, offsets)


cdef list slices_of(cnp.ndarray rows, cnp.ndarray like, cnp.ndarray offsets):
    """The rows between each two offsets, shaped `like`. Indexing would take three times as long."""
    cdef const int64_t* bounds = <const int64_t*>cnp.PyArray_DATA(offsets)
    cdef int64_t row_bytes = cnp.PyArray_NBYTES(rows) // len(rows)
    cdef int rank = cnp.PyArray_NDIM(like)
    cdef cnp.npy_intp shape[64]
    cdef list slices = []
    cdef int64_t k
    memcpy(shape, cnp.PyArray_DIMS(like), rank * sizeof(cnp.npy_intp))
    for k in range(len(offsets) - 1):
        shape[0] = bounds[k + 1] - bounds[k]
        start = cnp.PyArray_BYTES(rows) + bounds[k] * row_bytes
        Py_INCREF(rows.descr)  # PyArray_NewFromDescr takes a reference
        view = PyArray_NewFromDescr(
            &PyArray_Type, rows.descr, rank, shape, NULL, start, cnp.NPY_ARRAY_CARRAY, NULL
        )
        cnp.set_array_base(view, rows)
        slices.append(view)
    return slices


cdef class Loss:
    """For a matrix of float logits, with labels like it or one class per row."""

    cdef bint is_sparse
    cdef bint is_fused

    def __init__(self, bint is_sparse, bint is_fused):
        self.is_sparse = is_sparse
        self.is_fused = is_fused

    def run(self, tuple args, dict kwargs):
        if len(args) == 2 and not (kwargs or self.is_fused):
            labels, logits = args
        elif len(kwargs) == 2 and not args:
            labels, logits = kwargs.get("labels"), kwargs.get("logits")
        else:
            return None
        if type(logits) is cnp.ndarray:
            if not (is_ready(logits) and is_ready(labels) and self.takes(labels, logits)):
                return None
            loss, backprop, fault = self.compute(cpu, labels, logits)
            return None if fault else (loss, backprop) if self.is_fused else loss
        if not (is_ready_on_gpu(logits) and self.takes_on_gpu(labels, logits)):
            return None
        return run_on_gpu(find_loss, (labels, logits), (self,))

    cdef bint takes_on_gpu(self, labels, logits) except -1:
        if logits.ndim != 2 or KINDS[logits.dtype] != "f":
            return False
        if self.is_sparse:
            return are_ready_ids_on_gpu(labels) and len(labels) == len(logits)
        is_alike = is_ready_on_gpu(labels) and labels.dtype == logits.dtype
        return is_alike and labels.shape == logits.shape

    cdef bint takes(self, cnp.ndarray labels, cnp.ndarray logits) noexcept:
        cdef int number = cnp.PyArray_TYPE(logits)
        if number not in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE) or cnp.PyArray_NDIM(logits) != 2:
            return False
        if self.is_sparse:
            return are_ready_ids(labels) and cnp.PyArray_SIZE(labels) == cnp.PyArray_DIM(logits, 0)
        return cnp.PyArray_TYPE(labels) == number and cnp.PyArray_SAMESHAPE(labels, logits)

    cdef tuple compute(self, backend, labels, logits):
        shape, dtype = logits.shape, logits.dtype
        loss = backend.empty(shape[:1], dtype)
        backprop = backend.empty(shape, dtype) if self.is_fused else None
        if self.is_sparse:
            fault = backend.sparse_cross_entropy(logits, labels, None, 0, loss, backprop)
            return loss, backprop, fault
        backend.cross_entropy(logits, labels, loss, backprop)
        return loss, backprop, False
