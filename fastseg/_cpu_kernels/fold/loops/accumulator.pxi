# The folds of folds.h and the words of accumulator.h, along.h and strips.h, declared for Cython.

cdef extern from "fold/loops/accumulator.h" namespace "fastseg" nogil:
    cppclass complex64:
        pass
    cppclass complex128:
        pass

    cppclass FloatSum[T]:
        pass
    cppclass WeightedSum[T]:
        pass
    cppclass ChannelSum[T]:
        pass
    cppclass HeadSum[T]:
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
    cppclass FlaggingExtreme[T]:
        pass
    cppclass TiedExtreme[T]:
        pass
    cppclass ArgExtreme[T]:
        pass
    cppclass Truth[T]:
        pass
    cppclass SumOfSquares[T]:
        pass
    cppclass Variance[T]:
        pass
    cppclass LogSumExp[T]:
        pass

    ctypedef struct Cells:
        bint are_partial
        char* first
        int64_t row_bytes
        int64_t width
        const char* limit
        bint are_packed
        bint fetches_rows

    # A function with an `auto` parameter is a C++ template. So Cython translates each loop over
    # `Lanes` once, and the C++ compiler specialises it; fused types take Cython ten times as long.
    cppclass Lanes "auto":
        int64_t lanes()
        int64_t strip_lanes()
        int longest_strip()
        int usual_strip()
        int64_t item_size()
        int64_t state_size()
        int64_t total_size()
        bint has_plain_result()
        bint has_partials()
        bint may_divide()
        bint is_float()
        bint is_weighted()
        bint counts_members()
        int64_t neighbours()
        void tune(const Recipe* recipe)

        void start_strip()
        void store_states(int count, char* to)
        void load_states(int count, const char* source)
        void sweep_state(char* state, const char* const* rows, int64_t at, int count, bint fresh)
        void merge_state(const char* source)
        void step_strip(
            int vectors, int64_t columns, const char* row, const char* limit, const void* weight,
            int64_t position,
        )
        void end_strip(
            int vectors, int64_t columns, const char* const* rows, int64_t members, int64_t offset,
            const char* limit,
        )
        bint steps_twice()
        void start_strip_from(
            int vectors, int64_t columns, const char* row, const char* limit, bint counts
        )
        void step_strip_twice(
            int vectors, int64_t columns, const char* const* rows, const char* limit
        )
        void prefetch_strip(int vectors, int64_t columns, const char* row)
        void start_holding()
        void hold_strip(int vectors)
        void step_strided(const char* first, int64_t stride)
        void write_strip(int vectors, int64_t columns, char* out, int64_t members, bint streams)
        void write_undivided_strip(int vectors, int64_t columns, char* out)
        void write_empty_strip(
            int vectors, int64_t columns, char* out, const char* empty, bint streams
        )
        void set_empty(const char* pattern)
        void write_strip_or_empty(int vectors, int64_t columns, char* out, int64_t members)
        void save_strip(int vectors, int64_t columns, char* totals, bint fresh)
        void start_strip_at(int vectors, int64_t columns, const char* row)
        void widen_strip(int vectors, double* totals, bint fresh)
        void write_outcomes(
            int vectors, const double* totals, const Recipe* recipe, Destination to,
            int64_t column, int64_t count,
        )
        void write_totals(
            const char* totals, char* out, int64_t count, int64_t members, bint stay_wide,
            bint divides,
        )

        bint can_write_column()
        void write_column(const char* totals, const int64_t* counts, char* out)
        void write_column(const char* totals, const uint8_t* marks, char* out)
        void write_counted_column(const char* cells, char* out)
        void merge_totals(char* totals, const char* later)
        bint shows_members()
        bint equals_start(const char* value)
        bint any_equals_start(const char* values, int64_t count)
        bint has_left_start(const char* cell)

        bint may_turn()
        int64_t turn_for(const char* first_row, int64_t stride, int64_t columns)
        void prefetch_turned_strip(int vectors, int64_t columns, const char* row)
        void step_turned_strip(int vectors, int64_t columns, const char* row)
        void settle_nans(int vectors)
        void write_turned_strip(int vectors, int64_t columns, char* out, int64_t members)

        void step_strip_along(const char* first, int64_t position)
        void step_strip_apart(const char* first, int64_t spacing)
        void set_along(int vectors, const char* first, int64_t count)
        void end_strip_along(const char* first, int64_t count, const char* limit, int64_t position)
        void collapse_vector()
        void step_four_rows(const char* const* rows, int size)
        void end_four_rows(const char* const* rows, int size, int64_t count, int64_t step)
        void merge_within_vector(int rows, int64_t columns)
        void write_four_rows(int64_t members, char* out, int64_t stride)
        void write_even_neighbours(const char* first, int64_t length, char* out)
        void write_equal_neighbours(
            const char* first, int64_t length, int64_t width, const char* empty, char* out
        )
        bint write_abreast(
            int64_t width, const char* data, const int64_t* offsets, int64_t usual, char* out
        )
        bint write_ragged_neighbours(
            const char* data, const int64_t* offsets, int64_t width, int64_t most, int64_t usual,
            const char* empty, char* out,
        )

        void start_watching()
        bint has_stayed_at_start()
        void step_in_place(char* cells, const char* row, int size, int64_t whole, int64_t last)
        void start_running()
        void step_running(
            int stream, int32_t continues, char* cells, const char* row, int size, int64_t whole,
            int64_t last,
        )
        void step_row(bint is_held, int vectors, const char* row, int64_t size)
        void write_row(int vectors, char* out, int64_t size, int64_t members)
        void add_saved(int vectors, const char* totals)
        void load_block(const char* rows)
        bint gather_block(int vectors, int size, const char* table, int64_t rows, ...)
        void step_start_of_block(int vectors, int64_t count)
        void step_block(int vectors)
        void write_merged_row(int size, char* out, int64_t members)
        void choose_witnesses(int32_t row_words)
        void load_members(const uint8_t* marks, int one_member)
        void finish_block_part(const char* cells, const int32_t* rows, bint divides, char* out)

        void start_total()
        void load_total(const char* source)
        void load_last_total(const char* source)
        void save_total(char* to)
        void step_total(const char* value, const void* weight, int64_t position)
        void step_cell(char* cell, const char* value, const void* weight, int64_t position)
        void step_cells(
            const Cells* cells, int64_t segment, const char* row, const void* weight,
            const char* later,
        )
        bint counts_in_lane()
        int64_t count_in(const char* lane)
        void add_to_count(char* lane, int64_t members)
        void step_counted_cell(char* cell, const char* value)
        void set_tail(const Cells* cells, bint counts)
        void save_partials(const char* partials, char* totals, int64_t size, bint fresh)
        void move_partials(char* partials, char* totals, int64_t size, bint fresh)
        void step_unweighted_cell(char* cell, const char* value, int64_t position)
        bint try_quick_step(char* cell, const char* value, int64_t position, bint is_far)
        bint steps_cells_together()
        void step_cells_together(
            char* totals, const int64_t* segments, const char* values, bint counts
        )
        void merge_total(const char* source)
        void write_total_or(const char* empty, int64_t members, char* out)
        void finish_total(const Recipe* recipe, int64_t count, Destination to)

    cppclass Accumulator[Op](Lanes):
        pass
