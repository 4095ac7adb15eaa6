# The vector operations of shuffles.h and the headers that it includes, declared for Cython.

cdef extern from "simd/shuffles.h" namespace "fastseg" nogil:
    const int VECTOR_BYTES
    const int BYTES_AHEAD
    const int WRITTEN_BYTES_AHEAD
    void prefetch(const void* address)
    void prefetch_stream(const void* address, int64_t step)
    void prefetch_stream(const void* address, int64_t step, int64_t ahead)
    const char* beyond(const void* address, int64_t bytes)
    void copy_bytes(char* to, const char* source, int64_t bytes)
    void copy_row(char* to, const char* source, int64_t bytes)
    void fill_bytes(char* to, const char* pattern, int64_t bytes, bint streams)
    void stream_lines(char* to, const char* source, int64_t bytes)
    void stream_bytes(char* to, const char* source, int64_t bytes)
    void copy_row(char* to, const char* source, int64_t bytes, int word)
    void move_bytes(char* to, const char* source, int64_t bytes, bint streams)
    T read_once[T](const T* address)
    bint find_rows[Id](
        const Id* indices, int64_t count, int64_t limit, const char* table, int64_t stride,
        const char** rows,
    )
    bint is_rare(bint condition)
    int64_t unshared(int64_t value)
    const char* if_before(int64_t place, int64_t count, const char* inside, const char* outside)
    int list_bits(uint64_t bits, int32_t base, int32_t* listed)
    int list_bits(uint64_t bits, int32_t base, int16_t* listed, int step)
    int64_t list_many_bits(const uint64_t* words, int64_t count, int16_t* listed)
    void keep_running_largest(int16_t* values, int64_t count)
    void widen_and_add(const int16_t* values, int64_t count, int64_t base, int64_t* to)
    void prefetch_span(const char* first, int64_t bytes)
    int64_t count_equal_bytes(const uint8_t* values, int64_t count, uint8_t value)
    int count_bits(uint64_t bits)
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
    uint32_t ends_of_runs[Id](const Id* ids, int count)
    int64_t keep_range[Source, Item](
        const int32_t* ids, Source items, int64_t count, int32_t first, int32_t size,
        int32_t* largest_id, int32_t* cells, Item* kept,
    )

    cppclass Steps[Id]:
        void find_changes(const Id* ids, uint64_t* bits)
        bint are_all_zero(const Id* ids)
        bint is_change(const Id* id)
        bint are_below(Id limit)

    cppclass Line:
        pass
    cppclass float16:
        pass
    cppclass bfloat16:
        pass

    cppclass Converter[T, Work]:
        int64_t lanes()
        void widen(const T* source, Work* to)
        void widen_one(const T* source, Work* to)
        void narrow(const Work* source, T* to)
        void narrow_one(const Work* source, T* to)

    cppclass Cleaner[Id, Clean]:
        void start(int64_t limit)
        void clean_sixteen(const Id* ids, Clean* to)
        void clean_one(const Id* id, Clean* to)
        bint are_valid()

    cppclass Splitter[Item]:
        int64_t lanes()
        uint32_t nonzero(const uint8_t* labels)
        void compress(const Item* items, uint32_t chosen, Item* to)
