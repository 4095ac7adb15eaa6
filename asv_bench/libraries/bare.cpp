// The least work that each family needs, as a limit to measure fastseg against.
//
// It is compiled for one machine and one workload: T, WIDTH and REDUCTION are constants. Nothing is
// checked, NaN is ignored, totals have the data's type, and outputs are already allocated.
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

enum Reduction { SUM, MEAN, MAX };

constexpr T START = REDUCTION == MAX ? -3e38 : 0;
constexpr int LANES = __BIGGEST_ALIGNMENT__ / sizeof(T);
constexpr int64_t STRIP = 8 * LANES;

template <class V>
static inline V join(V a, V b) {
    return REDUCTION == MAX ? (a > b ? a : b) : a + b;
}

static inline T scale_for(int64_t count) {
    return REDUCTION == MEAN ? T(1) / std::max<int64_t>(count, 1) : 1;
}

static inline void join_row(T* __restrict to, const T* __restrict row) {
#pragma omp simd
    for (int64_t column = 0; column < WIDTH; column++) {
        to[column] = join(to[column], row[column]);
    }
}

// Where this thread's share of `size` items starts (0) or stops (1).
static inline int64_t share(int64_t size, int end) {
    return size * (omp_get_thread_num() + end) / omp_get_num_threads();
}

// The largest vector that fits in a row.
constexpr int lanes_for(int columns) {
    return columns >= LANES ? LANES : columns < 2 ? 1 : 2 * lanes_for(columns / 2);
}

// A strip stays in registers. Its last vector starts early enough to end with it.
template <int Columns, class RowAt>
static inline void fold_strip(RowAt row_at, int64_t first, int64_t stop, int64_t column, T scale,
                              bool is_fresh, T* out) {
    constexpr int N = lanes_for(WIDTH);
    constexpr int VECTORS = (Columns + N - 1) / N;
    typedef T V __attribute__((vector_size(N * sizeof(T))));
    auto load = [](const T* from) {
        V value;
        std::memcpy(&value, from, sizeof value);
        return value;
    };
    auto place = [&](int k) { return column + std::min(k * N, Columns - N); };
    V totals[VECTORS];
    for (int k = 0; k < VECTORS; k++) {
        totals[k] = START - V{};
    }
    for (int64_t slot = first; slot < stop; slot++) {
        const T* row = row_at(slot);
        for (int k = 0; k < VECTORS; k++) {
            totals[k] = join(totals[k], load(row + place(k)));
        }
    }
    for (int k = 0; k < VECTORS; k++) {
        totals[k] = REDUCTION == MEAN ? totals[k] * scale : totals[k];
        totals[k] = is_fresh ? totals[k] : join(totals[k], load(out + place(k)));
    }
    for (int k = 0; k < VECTORS; k++) {
        std::memcpy(out + place(k), &totals[k], sizeof(V));
    }
}

template <class RowAt>
static inline void fold_rows(RowAt row_at, int64_t first, int64_t stop, T scale, T* out) {
    if constexpr (WIDTH <= 4) {
        // The compiler fills its vectors with several rows.
        T totals[WIDTH];
        std::fill_n(totals, WIDTH, START);
        for (int64_t slot = first; slot < stop; slot++) {
            for (int k = 0; k < WIDTH; k++) {
                totals[k] = join(totals[k], row_at(slot)[k]);
            }
        }
        std::transform(totals, totals + WIDTH, out, [&](T total) { return total * scale; });
        return;
    }
    // The last strip has at least a vector, so it overlaps no other.
    constexpr int64_t WHOLE = std::max<int64_t>(WIDTH - LANES, 0) / STRIP * STRIP;
    const int64_t batch = WHOLE ? 8 : stop - first;
    bool is_fresh = true;
    do {
        int64_t last = std::min(first + batch, stop);
        for (int64_t column = 0; column < WHOLE; column += STRIP) {
            fold_strip<STRIP>(row_at, first, last, column, scale, is_fresh, out);
        }
        fold_strip<WIDTH - WHOLE>(row_at, first, last, WHOLE, scale, is_fresh, out);
        first = last;
        is_fresh = false;
    } while (first < stop);
}

// Each thread takes an equal share of the slots. Its piece of a segment that began earlier is
// joined afterwards.
template <class RowAt, class StartOf>
static inline void fold_runs(RowAt row_at, StartOf start_of, int64_t segments, T* out, T* spare) {
    auto first_from = [&](int64_t slot) {
        int64_t low = 0;
        for (int64_t high = segments; low < high;) {
            int64_t middle = (low + high) / 2;
            start_of(middle) < slot ? low = middle + 1 : high = middle;
        }
        return low;
    };
    const int64_t slots = start_of(segments);
    const int64_t first = share(slots, 0);
    const int64_t stop = share(slots, 1);
    const int64_t begin = first_from(first);
    const int64_t end = stop == slots ? segments : first_from(stop);
    auto scale_of = [&](int64_t at) { return scale_for(start_of(at + 1) - start_of(at)); };
    for (int64_t segment = begin; segment < end; segment++) {
        int64_t last = std::min<int64_t>(start_of(segment + 1), stop);
        fold_rows(row_at, start_of(segment), last, scale_of(segment), out + segment * WIDTH);
    }
    T* piece = spare + omp_get_thread_num() * (WIDTH + PADDING);
    const int64_t piece_stop = std::min<int64_t>(start_of(begin), stop);
    if (first < piece_stop) {
        fold_rows(row_at, first, piece_stop, scale_of(begin - 1), piece);
    }
#pragma omp barrier
    if (first < piece_stop) {
#pragma omp critical
        join_row(out + (begin - 1) * WIDTH, piece);
    }
}

static T* const pieces = new T[omp_get_num_procs() * (WIDTH + PADDING)];

// It is given the offsets. It only reads the ids, as any function that takes those must.
extern "C" int sorted(int64_t threads, const T* data, const int32_t* indices, const int32_t* ids,
                      const int32_t* offsets, int64_t segments, T* out) {
    auto start_of = [=](int64_t segment) { return offsets[segment]; };
    int all_bits = 0;
#pragma omp parallel num_threads(threads) reduction(| : all_bits)
    {
        const int64_t stop = share(offsets[segments], 1);
        for (int64_t slot = share(offsets[segments], 0); slot < stop; slot++) {
            all_bits |= ids[slot];
        }
        auto gathered = [=](int64_t slot) { return data + int64_t(indices[slot]) * WIDTH; };
        auto direct = [=](int64_t slot) { return data + slot * WIDTH; };
        indices ? fold_runs(gathered, start_of, segments, out, pieces)
                : fold_runs(direct, start_of, segments, out, pieces);
    }
    return all_bits;
}

extern "C" void axis(int64_t threads, const T* data, int64_t outer, int64_t rows, T* out) {
#pragma omp parallel num_threads(threads)
    fold_runs([=](int64_t slot) { return data + slot * WIDTH; },
              [=](int64_t segment) { return segment * rows; }, outer, out, pieces);
}

// Each thread has a table and counts. The first table is the output.
extern "C" void unsorted(int64_t threads, const T* data, const int32_t* ids, int64_t members,
                         int64_t segments, T* tables, int32_t* counts) {
    const int64_t stride = segments + PADDING;
#pragma omp parallel num_threads(threads)
    {
        T* table = tables + omp_get_thread_num() * stride * WIDTH;
        int32_t* own = counts + omp_get_thread_num() * stride;
        std::fill_n(table, segments * WIDTH, START);
        std::fill_n(own, REDUCTION == MEAN ? segments : 0, 0);
        for (int64_t k = share(members, 0), stop = share(members, 1); k < stop; k++) {
            int64_t segment = ids[k];
            join_row(table + segment * WIDTH, data + k * WIDTH);
            if (REDUCTION == MEAN) {
                own[segment]++;
            }
        }
#pragma omp barrier
        for (int64_t at = share(segments, 0), stop = share(segments, 1); at < stop; at++) {
            int64_t count = REDUCTION == MEAN ? counts[at] : 0;
            for (int64_t thread = 1; thread < threads; thread++) {
                join_row(tables + at * WIDTH, tables + (thread * stride + at) * WIDTH);
                count += REDUCTION == MEAN ? counts[thread * stride + at] : 0;
            }
            for (int64_t column = 0; REDUCTION == MEAN && column < WIDTH; column++) {
                tables[at * WIDTH + column] *= scale_for(count);
            }
        }
    }
}

// `counts` has a padded row per thread, and `bounds` gets where each part ends.
extern "C" void partition(int64_t threads, const T* data, const int32_t* ids, int64_t members,
                          int64_t parts, T* out, int64_t* counts, int64_t* bounds) {
    const int64_t stride = parts + PADDING;
#pragma omp parallel num_threads(threads)
    {
        int64_t* cursors = counts + omp_get_thread_num() * stride;
        const int64_t first = share(members, 0);
        const int64_t stop = share(members, 1);
        std::fill_n(cursors, parts, 0);
        for (int64_t k = first; k < stop; k++) {
            cursors[ids[k]]++;
        }
#pragma omp barrier
#pragma omp single
        for (int64_t part = 0, slot = 0; part < parts; bounds[part++] = slot) {
            for (int64_t thread = 0; thread < threads; thread++) {
                int64_t count = counts[thread * stride + part];
                counts[thread * stride + part] = slot;
                slot += count;
            }
        }
        for (int64_t k = first; k < stop; k++) {
            std::memcpy(out + cursors[ids[k]]++ * WIDTH, data + k * WIDTH, WIDTH * sizeof(T));
        }
    }
}

// With `labels` like the logits, or else with `classes`.
extern "C" void cross_entropy(int64_t threads, const T* logits, const T* labels,
                              const int32_t* classes, int64_t rows, T* loss, T* backprop) {
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++) {
        const T* __restrict x = logits + row * WIDTH;
        T* __restrict to = backprop + row * WIDTH;
        T largest = x[0];
        T sum = 0;
        T total = 0;
        for (int64_t k = 0; k < WIDTH; k++) {
            largest = std::max(largest, x[k]);
        }
        for (int64_t k = 0; k < WIDTH; k++) {
            to[k] = std::exp(x[k] - largest);
            sum += to[k];
        }
        const T log_sum = largest + std::log(sum);
        if (labels) {
            for (int64_t k = 0; k < WIDTH; k++) {
                total += labels[row * WIDTH + k] * (log_sum - x[k]);
                to[k] = to[k] / sum - labels[row * WIDTH + k];
            }
        } else {
            for (int64_t k = 0; k < WIDTH; k++) {
                to[k] /= sum;
            }
            total = log_sum - x[classes[row]];
            to[classes[row]] -= 1;
        }
        loss[row] = total;
    }
}
