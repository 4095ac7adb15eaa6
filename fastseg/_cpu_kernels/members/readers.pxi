# The operations of readers.h, declared for Cython.

cdef extern from "members/readers.h" namespace "fastseg" nogil:
    cppclass Reader[T, Work]:
        const char* limit
        Floats[Work] at(const char* row, int64_t column, int64_t count)
        Floats[Work] below(Floats[Work] x, const char* row, int64_t column, int64_t count)

    void prefetch_two_rows(const char* first, const char* second, int64_t size)
    void add_up_vectors(...)
