# The commonest calls, straight from their arguments to the primitives.
#
# Planning a call in Python takes longer than reducing a small array. A shortcut takes only clean
# NumPy arguments, and runs the same primitives as the plan would. It returns None for all others,
# and after a fault, which leaves every check and error to the plan.

cdef bint is_clean(object value) noexcept:
    return (
        type(value) is cnp.ndarray
        and cnp.PyArray_ISCARRAY_RO(value)
        and cnp.PyArray_NDIM(value) > 0
        and cnp.PyArray_SIZE(value) > 0
    )


cdef bint are_clean_ids(object value) noexcept:
    return (
        is_clean(value)
        and cnp.PyArray_NDIM(value) == 1
        and cnp.PyArray_ISSIGNED(value)
        and cnp.PyArray_ITEMSIZE(value) >= 4
    )


cdef cnp.ndarray as_block(cnp.ndarray array):
    cdef cnp.npy_intp shape[3]
    cdef cnp.PyArray_Dims dims
    shape[0] = 1
    shape[1] = cnp.PyArray_DIM(array, 0)
    shape[2] = cnp.PyArray_SIZE(array) // shape[1]
    dims.ptr = shape
    dims.len = 3
    return cnp.PyArray_Newshape(array, &dims, cnp.NPY_CORDER)


cdef class Shortcut:
    """For a segment function whose array arguments are `data`, perhaps `indices`, and the ids."""

    cdef object recipe_for
    cdef dict recipes
    cdef bint is_sorted
    cdef int arrays

    def __init__(self, recipe_for, bint is_sorted, bint gathers=False):
        self.recipe_for = recipe_for
        self.recipes = {}
        self.is_sorted = is_sorted
        self.arrays = 3 if gathers else 2

    def run(self, tuple args, dict kwargs):
        if len(args) == self.arrays + 1 and not kwargs:
            given = args[self.arrays]
        elif len(args) == self.arrays and len(kwargs) == ("num_segments" in kwargs):
            given = kwargs.get("num_segments")
        else:
            return None
        if not (is_clean(args[0]) and are_clean_ids(args[1])):
            return None
        if self.arrays == 3 and not are_clean_ids(args[2]):
            return None
        cdef cnp.ndarray data = args[0]
        cdef cnp.ndarray ids = args[self.arrays - 1]
        cdef cnp.ndarray indices = args[1] if self.arrays == 3 else None
        cdef Ids members = ids_of(ids)
        if members.size != cnp.PyArray_DIM(data if indices is None else indices, 0):
            return None
        if given is None and self.is_sorted:
            given = <object>id_at(&members, members.size - 1) + 1
        if type(given) is not int or not 0 < given < 2**62 // cnp.PyArray_NBYTES(data) // 8:
            return None
        if self.is_sorted and id_at(&members, members.size - 1) >= given:
            return None
        recipe = self.recipe(data)
        return None if recipe is None else self.fold(recipe, data, ids, indices, given)

    cdef recipe(self, cnp.ndarray data):
        number = cnp.PyArray_TYPE(data)
        if number not in self.recipes:
            try:
                is_complex = cnp.PyArray_ISCOMPLEX(data)
                self.recipes[number] = None if is_complex else self.recipe_for(data.dtype)
            except TypeError:
                return None
        return self.recipes[number]

    cdef fold(self, recipe, cnp.ndarray data, ids, indices, int64_t segments):
        cdef cnp.npy_intp shape[64]
        memcpy(shape, cnp.PyArray_DIMS(data), cnp.PyArray_NDIM(data) * sizeof(cnp.npy_intp))
        shape[0] = segments
        result = new_array(cnp.PyArray_NDIM(data), shape, (<cnp.ndarray>(<tuple>recipe)[2]).descr)
        block = as_block(data)
        out = as_block(result)
        if self.is_sorted:
            offsets, fault = find_runs(ids, segments)
            fault = fault or reduce(recipe, block, (offsets, None, indices), out)
        elif prefers_scatter(recipe, block, len(ids), segments):
            fault = scatter(recipe, block, ids, None, out)
        else:
            offsets, order, fault = sort_members(ids, segments)
            fault = fault or reduce(recipe, block, (offsets, order, order), out)
        return None if fault else result
