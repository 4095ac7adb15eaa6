// A way to call any kernel with an array of arguments, and to learn its signature.
#pragma once

namespace emulator {

// The role is 'v' for a value, 'r' or 'w' for a pointer to const or to writable elements, and
// '{' or '}' around a struct's fields. The kind is NumPy's letter for the value or the elements.
using Note = void (*)(char role, char kind, int size);

template <class T> constexpr char KIND = __is_class(T) || __is_union(T) ? 'V' : 'i';
template <> constexpr char KIND<bool> = 'b';
template <> constexpr char KIND<float> = 'f';
template <> constexpr char KIND<double> = 'f';
template <> constexpr char KIND<char> = 'u';
template <> constexpr char KIND<unsigned char> = 'u';
template <> constexpr char KIND<unsigned short> = 'u';
template <> constexpr char KIND<unsigned> = 'u';
template <> constexpr char KIND<unsigned long> = 'u';
template <> constexpr char KIND<unsigned long long> = 'u';

template <class T> struct Scalar { static constexpr int code[] = {'v', KIND<T>, sizeof(T)}; };
template <class T> struct Scalar<T*> { static constexpr int code[] = {'w', KIND<T>, sizeof(T)}; };
template <class T> struct Scalar<const T*> {
    static constexpr int code[] = {'r', KIND<T>, sizeof(T)};
};
template <> struct Scalar<void*> : Scalar<char*> {};
template <> struct Scalar<const void*> : Scalar<const char*> {};

// Converts to any scalar, and records the type. Initialising a struct from these lists its fields.
struct Field {
    Note note;

    template <class T, int = 1 / (KIND<T> != 'V')>
    operator T() const {
        note(Scalar<T>::code[0], Scalar<T>::code[1], Scalar<T>::code[2]);
        return T();
    }
};

template <class T, int... INDEX>
constexpr auto takes_fields(int) -> decltype(T{(void(INDEX), Field{})...}, true) { return true; }
template <class T, int... INDEX>
constexpr bool takes_fields(long) { return false; }

template <class T, int... INDEX>
void describe_fields(Note note) {
    if constexpr (takes_fields<T, INDEX..., 0>(0)) {
        describe_fields<T, INDEX..., 0>(note);
    } else {
        T{(void(INDEX), Field{note})...};
    }
}

template <class T>
void describe_parameter(Note note) {
    if constexpr (KIND<T> != 'V') {
        Field{note}.operator T();
    } else if constexpr (__is_aggregate(T)) {
        note('{', 'V', sizeof(T));
        describe_fields<T>(note);
        note('}', 'V', sizeof(T));
    } else {
        note('v', 'V', sizeof(T));
    }
}

template <int... INDEX>
struct Indices {};

template <auto KERNEL>
struct Entry;

template <class... T, void (*KERNEL)(T...)>
struct Entry<KERNEL> {
    static void describe(Note note) { (describe_parameter<T>(note), ...); }

    template <int... INDEX>
    static void unpack(void** arguments, Indices<INDEX...>) {
        KERNEL(*static_cast<T*>(arguments[INDEX])...);
    }

    static void call(void** arguments) {
        unpack(arguments, Indices<__integer_pack(int(sizeof...(T)))...>{});
    }
};

}  // namespace emulator

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
__attribute__((visibility("default"))) char* emulator_shared_bounds[2] = {__bss_start, _end};
