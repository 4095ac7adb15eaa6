# The float vectors of floats.h, declared for Cython.

cdef extern from "simd/floats.h" namespace "fastseg" nogil:
    cppclass Floats[T]:
        int64_t lanes()
        Floats[T] all(T number)
        Floats[T] at(const T* source)
        Floats[T] at_most(const T* source, int64_t count, T padding)
        Floats[T] whole_numbers(const int32_t* source)
        void put(T* to)
        void stream(T* to)
        void put_at_most(T* to, int64_t count)
        Floats[T] operator+(Floats[T] other)
        Floats[T] operator-(Floats[T] other)
        Floats[T] operator*(Floats[T] other)
        Floats[T] operator/(Floats[T] other)
        Floats[T] times_plus(Floats[T] factor, Floats[T] term)
        Floats[T] exp()
        Floats[T] log1p()
        Floats[T] max(Floats[T] other)
        T largest()
        T first()
        T sum()
        Floats[T] where_equal(Floats[T] a, Floats[T] b)
        Floats[T] where_unequal(Floats[T] a, Floats[T] b)
        Floats[T] nan_where_nan(Floats[T] a)
        Floats[T] first_or(int64_t count, Floats[T] rest)

    void exponentiate_four(...)
