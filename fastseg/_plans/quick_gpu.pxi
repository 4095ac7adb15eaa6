# The quick way on a GPU. Its calls may be replayed, so they only allocate and launch.

# A GPU takes longer to gather this much than the host takes to launch a check of the indices.
LONG_GATHER_BYTES = 2**26

cdef object gpu = None
cdef object gpu_array = None


cdef bint is_ready_on_gpu(object value) except -1:
    """As `is_ready`, for a CuPy array on the current device. The first one loads `gpu`."""
    global gpu, gpu_array
    if gpu is None and type(value) is getattr(sys.modules.get("cupy"), "ndarray", None):
        gpu, gpu_array = backend_of(value), type(value)
    return (
        type(value) is gpu_array
        and value.flags.c_contiguous
        and value.ndim > 0
        and value.size > 0
        and value.data.device_id == gpu.location()
    )


cdef bint are_ready_ids_on_gpu(object value) except -1:
    return (
        is_ready_on_gpu(value)
        and value.ndim == 1
        and value.dtype.kind == "i"
        and value.itemsize >= 4
    )


cdef run_on_gpu(call, tuple inputs, tuple options):
    results, fault = gpu.run_or_replay(call, inputs, options)
    if fault:
        return None
    return results[0] if len(results) == 1 else tuple(results)


cdef bint can_fold_on_gpu(Reducer reducer, data, segments) except -1:
    return (
        reducer.recipe(data) is not None
        and 0 < segments < 2**31
        and segments * (data.size // len(data)) < 2**55
    )


cdef tuple start_fold_on_gpu(Reducer reducer, data, segments):
    """Return the recipe, the data's block, a new result, and its block."""
    recipe = reducer.recipe(data)
    inner = data.size // len(data)
    result = gpu.empty((segments, *data.shape[1:]), dtype_of_result(recipe))
    return recipe, data.reshape(1, len(data), inner), result, result.reshape(1, segments, inner)


def fold_by_ids(ByIds reducer, segments, data, ids, indices=None):
    """The caller waits for the fault, so that comes from as early a kernel as can find it."""
    recipe, block, result, out = start_fold_on_gpu(reducer, data, segments)
    if not reducer.is_sorted:
        if gpu.prefers_scatter(recipe, block, len(ids), segments):
            return [result], gpu.scatter(recipe, block, ids, None, out)
        offsets, members, fault = gpu.sort_members(ids, segments)
        return [result], fault | gpu.reduce(recipe, block, Runs(offsets, members, members), out)
    offsets, fault = gpu.find_runs(ids, segments)
    checks_first = indices is not None and len(ids) * block.strides[1] >= LONG_GATHER_BYTES
    if checks_first:
        fault |= gpu.check_range(indices, len(data))
    runs = Runs(offsets, None, indices)
    return [result], fault | gpu.reduce(recipe, block, runs, out, reports_faults=not checks_first)


def fold_by_grouping(Reducer reducer, weak_grouping, data):
    """The reference is weak, as the arguments outlive the call. Its ids have been checked."""
    grouping = weak_grouping()
    recipe, block, result, out = start_fold_on_gpu(reducer, data, grouping.num_segments)
    grouping.fold(recipe, block, out)
    return [result], False


def fold_adjacent_axes(Reducer reducer, start, stop, data):
    recipe = reducer.recipe(data)
    before, after = data.shape[:start], data.shape[stop:]
    outer, inner = math.prod(before), math.prod(after)
    result = gpu.empty(before + after, dtype_of_result(recipe))
    block = data.reshape(outer, data.size // (outer * inner), inner)
    gpu.reduce(recipe, block, ALL_ROWS, result.reshape(outer, 1, inner))
    return [result], False


def find_loss(Loss kind, labels, logits):
    loss, backprop, fault = kind.compute(gpu, labels, logits)
    return [loss, backprop] if kind.is_fused else [loss], fault
