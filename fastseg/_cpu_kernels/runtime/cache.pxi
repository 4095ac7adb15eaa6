# The size of a core's own cache. A table that fits in it is quick to use in random order.
#
# It guides only the choices that cannot change a result: what to prefetch, and how to share out
# work that does not round. A processor with two kinds of core reports the one that asks.

cdef extern from "runtime/system.h" namespace "fastseg" nogil:
    int64_t level_2_cache_bytes()

core_cache_bytes = level_2_cache_bytes() or 512 * 1024


def assume_core_cache(int64_t size):
    """Replace the size, as tests do, and return the one before."""
    global core_cache_bytes
    before, core_cache_bytes = core_cache_bytes, size
    return before
