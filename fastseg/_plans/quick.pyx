# The commonest calls, straight from their arguments to the primitives.
#
# Planning a call in Python takes longer than reducing a small array. A shortcut takes only NumPy
# arguments that a kernel can read as they are, and runs the same primitives as the plan would. It
# returns None for all others, and after a fault, which leaves every check and error to the plan.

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


cdef cnp.ndarray as_block(cnp.ndarray array, int64_t outer, int64_t rows):
    cdef cnp.npy_intp shape[3]
    cdef cnp.PyArray_Dims dims
    shape[0] = outer
    shape[1] = rows
    shape[2] = cnp.PyArray_SIZE(array) // (outer * rows)
    dims.ptr = shape
    dims.len = 3
    return cnp.PyArray_Newshape(array, &dims, cnp.NPY_CORDER)


cdef class Recipes:
    """A function's recipe for each real dtype, or None where the plan must decide."""

    cdef object recipe_for
    cdef dict known

    def __init__(self, recipe_for):
        self.recipe_for = recipe_for
        self.known = {}

    cdef get(self, cnp.ndarray data):
        number = cnp.PyArray_TYPE(data)
        if number not in self.known:
            try:
                is_complex = cnp.PyArray_ISCOMPLEX(data)
                self.known[number] = None if is_complex else self.recipe_for(data.dtype)
            except TypeError:
                return None
        return self.known[number]


cdef inline cnp.dtype dtype_of_result(recipe):
    return (<cnp.ndarray>(<tuple>recipe)[2]).descr


cdef class SegmentShortcut:
    """For a segment function whose array arguments are `data`, perhaps `indices`, and the ids."""

    cdef Recipes recipes
    cdef bint is_sorted
    cdef int arrays

    def __init__(self, recipe_for, bint is_sorted, bint gathers=False):
        self.recipes = Recipes(recipe_for)
        self.is_sorted = is_sorted
        self.arrays = 3 if gathers else 2

    def run(self, tuple args, dict kwargs):
        if len(args) == self.arrays + 1 and not kwargs:
            given = args[self.arrays]
        elif len(args) == self.arrays and len(kwargs) == ("num_segments" in kwargs):
            given = kwargs.get("num_segments")
        else:
            return None
        if not (is_ready(args[0]) and are_ready_ids(args[1])):
            return None
        if self.arrays == 3 and not are_ready_ids(args[2]):
            return None
        cdef cnp.ndarray data = args[0]
        cdef cnp.ndarray ids = args[self.arrays - 1]
        cdef cnp.ndarray indices = args[1] if self.arrays == 3 else None
        cdef Ids members = ids_of(ids)
        if members.size != cnp.PyArray_DIM(data if indices is None else indices, 0):
            return None
        if given is None and self.is_sorted:
            given = <object>id_at(&members, members.size - 1) + 1
        if type(given) is not int or not 0 < given < 2**31:
            return None
        cdef int64_t segments = given
        if <double>segments * cnp.PyArray_NBYTES(data) / cnp.PyArray_DIM(data, 0) >= 2.0 ** 59:
            return None
        if self.is_sorted and id_at(&members, members.size - 1) >= segments:
            return None
        recipe = self.recipes.get(data)
        return None if recipe is None else self.fold(recipe, data, ids, indices, segments)

    cdef fold(self, recipe, cnp.ndarray data, ids, indices, int64_t segments):
        cdef cnp.npy_intp shape[64]
        cdef int rank = cnp.PyArray_NDIM(data)
        memcpy(shape, cnp.PyArray_DIMS(data), rank * sizeof(cnp.npy_intp))
        shape[0] = segments
        result = new_array(rank, shape, dtype_of_result(recipe))
        block = as_block(data, 1, cnp.PyArray_DIM(data, 0)) if rank > 2 else data
        out = as_block(result, 1, segments) if rank > 2 else result
        if self.is_sorted:
            offsets, fault = find_runs(ids, segments)
            fault = fault or reduce(recipe, block, (offsets, None, indices), out)
        elif prefers_scatter(recipe, block, len(ids), segments):
            fault = scatter(recipe, block, ids, None, out)
        else:
            offsets, order, fault = sort_members(ids, segments)
            fault = fault or reduce(recipe, block, (offsets, order, order), out)
        return None if fault else result


cdef struct Span:
    int start
    int stop


cdef Span span_of(axis, int rank) except *:
    """The axes named if they are valid, adjacent and in order; or else none."""
    cdef Span span = Span(0, 0)
    cdef int own
    for each in axis if type(axis) in (tuple, list) else (axis,):
        if type(each) is not int or not -rank <= each < rank:
            return Span(0, 0)
        own = each % rank
        if span.stop and own != span.stop:
            return Span(0, 0)
        span.start = span.start if span.stop else own
        span.stop = own + 1
    return span


cdef class AxisShortcut:
    """For a reduction of adjacent axes, in C or Fortran order."""

    cdef Recipes recipes

    def __init__(self, recipe_for):
        self.recipes = Recipes(recipe_for)

    def run(self, tuple args, dict kwargs):
        if len(args) == 2 and not kwargs:
            axis = args[1]
        elif len(args) == 1 and len(kwargs) == ("axis" in kwargs):
            axis = kwargs.get("axis")
        else:
            return None
        if type(args[0]) is not cnp.ndarray:
            return None
        cdef bint is_reversed = not is_ready(args[0])
        cdef cnp.ndarray data = args[0].T if is_reversed else args[0]
        recipe = self.recipes.get(data) if is_ready(data) else None
        if recipe is None:
            return None
        cdef int rank = cnp.PyArray_NDIM(data)
        cdef Span span = Span(0, rank) if axis is None else span_of(axis, rank)
        if span.start == span.stop:
            return None
        if is_reversed:
            return self.fold(recipe, data, rank - span.stop, rank - span.start).T
        return self.fold(recipe, data, span.start, span.stop)

    cdef fold(self, recipe, cnp.ndarray data, int start, int stop):
        cdef cnp.npy_intp shape[64]
        cdef cnp.npy_intp* extents = cnp.PyArray_DIMS(data)
        cdef int after = cnp.PyArray_NDIM(data) - stop
        cdef int64_t outer = cnp.PyArray_MultiplyList(extents, start)
        cdef int64_t rows = cnp.PyArray_MultiplyList(extents + start, stop - start)
        memcpy(shape, extents, start * sizeof(cnp.npy_intp))
        memcpy(shape + start, extents + stop, after * sizeof(cnp.npy_intp))
        result = new_array(start + after, shape, dtype_of_result(recipe))
        reduce(recipe, as_block(data, outer, rows), (None, None, None), as_block(result, outer, 1))
        return result if start + after else result[()]


cdef class EntropyShortcut:
    """For a matrix of float logits, with like labels or a class for each row."""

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
        if not (is_ready(logits) and is_ready(labels) and self.takes(labels, logits)):
            return None
        return self.compute(labels, logits)

    cdef bint takes(self, cnp.ndarray labels, cnp.ndarray logits) noexcept:
        cdef int number = cnp.PyArray_TYPE(logits)
        if number not in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE) or cnp.PyArray_NDIM(logits) != 2:
            return False
        if self.is_sparse:
            return are_ready_ids(labels) and cnp.PyArray_SIZE(labels) == cnp.PyArray_DIM(logits, 0)
        return cnp.PyArray_TYPE(labels) == number and cnp.PyArray_SAMESHAPE(labels, logits)

    cdef compute(self, labels, cnp.ndarray logits):
        loss = new_array(1, cnp.PyArray_DIMS(logits), logits.descr)
        backprop = new_array(2, cnp.PyArray_DIMS(logits), logits.descr) if self.is_fused else None
        if not self.is_sparse:
            cross_entropy(logits, labels, loss, backprop)
        elif sparse_cross_entropy(logits, labels, None, 0, loss, backprop):
            return None
        return (loss, backprop) if self.is_fused else loss
