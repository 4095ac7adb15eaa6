# A record of the code paths that the kernels take. Tests read it, and so need no thresholds.

cdef set paths_taken = None


def record_paths(set paths):
    """Add the name of each path taken from now on to `paths`. None stops the recording."""
    global paths_taken
    paths_taken = paths


cdef void note_path(str name, bint is_taken) noexcept:
    if is_taken and paths_taken is not None:
        paths_taken.add(name)
