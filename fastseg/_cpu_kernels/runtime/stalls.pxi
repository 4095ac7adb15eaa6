# Giving up threads for a while when they make calls slower.
#
# OpenMP waits for every thread of a team. On a busy machine one has often lost its core, and then a
# short call *stalls* for milliseconds. So each parallel call is compared with what one thread would
# have taken. Once the stalls outweigh the recent savings, short calls *rest* on one thread. Each
# rest is twice the longest so far, but from 1 to 32 times its own loss, until threads pay again.

cdef double MOST_SAVED_SECONDS = 0.01
cdef double MOST_REST_SECONDS = 1
cdef double BYTES_PER_SECOND = 5e9  # a rough speed for one thread


cdef class StallGuard:
    """The GIL guards its state. Times are in seconds."""

    cdef double saved
    cdef double loss
    cdef double longest_rest
    cdef double rests_until

    cpdef bint allows_threads(self, double now, double work_bytes) noexcept:
        return now >= self.rests_until or work_bytes > 4 * self.loss * BYTES_PER_SECOND

    cpdef void record(self, double now, double saving) noexcept:
        """Note a parallel call that has just ended. A stall's saving is negative."""
        cdef double rest
        self.saved = min(self.saved + saving, MOST_SAVED_SECONDS)
        if self.saved == MOST_SAVED_SECONDS:
            self.longest_rest = 0
        elif self.saved < 0:
            self.loss = -saving
            self.saved = 0
            rest = min(max(2 * self.longest_rest, self.loss), 32 * self.loss, MOST_REST_SECONDS)
            self.longest_rest = max(self.longest_rest, rest)
            self.rests_until = now + rest


cdef StallGuard stall_guard = StallGuard()


def guard_against_stalls(StallGuard guard):
    """Replace the guard. With None, every large call uses its threads, as tests of them need."""
    global stall_guard
    stall_guard = guard
