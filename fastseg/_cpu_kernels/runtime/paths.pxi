# Which ways the kernels take. Tests ask, so that they need not know the thresholds between them.

cdef set paths_taken = None


def record_paths(set paths):
    """Add the name of each way taken from now on to `paths`, or to nothing if it is None."""
    global paths_taken
    paths_taken = paths


cdef void note_path(str name, bint is_taken) noexcept:
    if is_taken and paths_taken is not None:
        paths_taken.add(name)
