# The headers' words, declared for Cython.

cdef extern from "runtime/system.h" namespace "fastseg" nogil:
    const int OPENMP_VERSION
    const int OVERFLOWED
    const int UNDERFLOWED
    bint take_flags(int flags)
    int supported_simd_level()
    int openmp_threads()
    int cores_in_affinity()
    bint openmp_binds_threads()
    int* single_threaded_depth()
    void raise_flag(int* flag)
    int64_t read_atomically(const int64_t* counter)
    int64_t add_atomically(int64_t* counter, int64_t amount)

    cppclass FloatMode:
        void enter()
        void leave()


cdef extern from "simd/shuffles.h" namespace "fastseg" nogil:
    const int VECTOR_BYTES
    const int BYTES_AHEAD
    void prefetch(const void* address)
    void prefetch_stream(const void* address, int64_t step)
    void prefetch_stream(const void* address, int64_t step, int64_t ahead)
    const char* beyond(const void* address, int64_t bytes)
    void copy_bytes(char* to, const char* source, int64_t bytes)
    void copy_row(char* to, const char* source, int64_t bytes)
    void stream_bytes(char* to, const char* source, int64_t bytes)
    void move_bytes(char* to, const char* source, int64_t bytes, bint streams)
    T read_once[T](const T* address)
    bint is_rare(bint condition)
    int list_bits(uint64_t bits, int32_t base, int32_t* listed)
    void prefetch_span(const char* first, int64_t bytes)
    int count_bits(uint64_t bits)

    cppclass Steps[Id]:
        uint64_t changes(const Id* ids)
        bint are_zero_or_one()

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

    cppclass Splitter[Item, Id]:
        int64_t lanes()
        uint32_t nonzero(const Id* ids)
        void compress(const Item* items, uint32_t chosen, Item* to)


cdef extern from "simd/floats.h" namespace "fastseg" nogil:
    cppclass Floats[T]:
        int64_t lanes()
        Floats[T] all(T number)
        Floats[T] at(const T* source)
        Floats[T] every(const T* source, int64_t step)
        void put(T* to)
        void put_every(T* to, int64_t step)
        Floats[T] operator+(Floats[T] other)
        Floats[T] operator-(Floats[T] other)
        Floats[T] operator*(Floats[T] other)
        Floats[T] operator/(Floats[T] other)
        Floats[T] times_plus(Floats[T] factor, Floats[T] term)
        Floats[T] exp()
        Floats[T] log1p()
        Floats[T] max(Floats[T] other)
        T largest()
        T sum()
        Floats[T] where_equal(Floats[T] a, Floats[T] b)
        Floats[T] where_unequal(Floats[T] a, Floats[T] b)
        Floats[T] nan_where_nan(Floats[T] a)
        Floats[T] first_or(int64_t count, Floats[T] rest)

    void exponentiate_four(...)


cdef extern from "fold/loops/accumulator.h" namespace "fastseg" nogil:
    enum Type:
        INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64
        FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128

    enum Finish:
        TOTAL, MEAN, SQRT_N, COUNT, ROOT, PEAK

    ctypedef struct Recipe:
        Finish finish
        bint skipna
        bint reversed
        bint is_unsigned
        int64_t sign_bits
        double ddof
        Type out_type
        int64_t out_size

    ctypedef struct Destination:
        char* out
        char* side
        bint side_is_double
        const char* empty

    cppclass complex64:
        pass
    cppclass complex128:
        pass
    cppclass int128 "__int128":
        pass

    cppclass FloatSum[T]:
        pass
    cppclass WeightedSum[T]:
        pass
    cppclass Tally[T]:
        pass
    cppclass IntegerSum[T]:
        pass
    cppclass WrappingSum[T]:
        pass
    cppclass ExactSum[T]:
        pass
    cppclass IntegerProduct[T]:
        pass
    cppclass FloatProduct[T]:
        pass
    cppclass Extreme[T]:
        pass
    cppclass TiedExtreme[T]:
        pass
    cppclass ArgExtreme[T]:
        pass
    cppclass Truth[T]:
        pass
    cppclass Variance[T]:
        pass
    cppclass LogSumExp[T]:
        pass

    # A function with an `auto` parameter is a C++ template. So Cython translates each loop over
    # `Lanes` once, and the C++ compiler specialises it; fused types take Cython ten times as long.
    cppclass Lanes "auto":
        int64_t lanes()
        int64_t strip_lanes()
        bint has_strip_of(int vectors)
        int64_t item_size()
        int64_t total_size()
        bint has_plain_result()
        bint is_weighted()
        bint counts_members()
        bint can_write_totals()
        int64_t neighbours()
        void tune(const Recipe* recipe)

        void start_strip()
        void step_strip(
            int vectors, int64_t overlap, const char* row, const void* weight, int64_t position
        )
        void prefetch_strip(int vectors, int64_t overlap, const char* row)
        void step_vector_if(int64_t left, const char* row, int64_t count, const char* limit)
        void step_vector(
            const char* row, int64_t count, const char* limit, const void* weight, int64_t position
        )
        void step_strided(const char* first, int64_t stride)
        void write_strip(int vectors, int64_t overlap, char* out, int64_t members, bint streams)
        void write_vector(char* out, int64_t count, int64_t members)
        void write_vector_or(const char* empty, int64_t members, char* out, int64_t count)
        void save_strip(int vectors, char* totals, bint fresh)
        void save_vector(char* totals, int64_t count, bint fresh)
        void write_totals(const char* totals, char* out, int64_t members)

        void step_strip_along(const char* first, int64_t position)
        void set_along(int vectors, const char* first, int64_t count)
        void end_strip_along(const char* first, int64_t count, const char* limit, int64_t position)
        void collapse_vector(bint fresh)
        void write_even_neighbours(const char* first, int64_t length, char* out)
        bint write_ragged_neighbours(
            const char* data, const int64_t* offsets, int64_t width, int64_t most, bint may_be_tiny,
            const char* empty, char* out,
        )

        void start_total()
        void load_total(const char* source)
        void save_total(char* to)
        void step_total(const char* value, const void* weight, int64_t position)
        void step_cell(char* cell, const char* value, const void* weight, int64_t position)
        void step_cells(char* cells, const char* values, const void* weight)
        void step_unweighted_cell(char* cell, const char* value, int64_t position)
        void merge_total(const char* source)
        void write_total_or(const char* empty, int64_t members, char* out)
        void finish_total(const Recipe* recipe, int64_t count, Destination to)

    cppclass Accumulator[Op](Lanes):
        pass
