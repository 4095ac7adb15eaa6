// Memory for large results and scratch, which NumPy allocates and frees through these functions.
//
// Fresh pages cost more to fault in and clear than most kernels take to fill them, so a few freed
// mappings are kept for the next call. The system may take back all but MOST_RESIDENT_BYTES of
// their pages. NumPy holds the GIL around each of these calls.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstring>

namespace fastseg {

class Pool {
public:
    size_t limit = 0;  // the most bytes to keep
    bool uses_huge_pages = true;

    void* allocate(size_t size) {
        if (size > size_t(-1) / 2) {
            return nullptr;
        }
        // Whole huge pages are quickest, unless the last would be mostly wasted.
        size_t huge = round_up(size, HUGE_PAGE);
        size_t wanted = huge - size <= size / 8 ? huge : round_up(size, page);
        Mapping mapping = reuse(wanted);
        if (!mapping.start) {
            mapping = map(wanted);
        }
        if (!mapping.start) {
            keep_at_most(0, 0);
            mapping = map(wanted);
        }
        return mapping.start;
    }

    void release(void* memory) {
        Mapping mapping = mapping_of(memory);
        if (mapping.size > limit) {
            unmap(mapping);
            return;
        }
        keep_at_most(MOST_MAPPINGS - 1, limit - mapping.size);
        mapping.is_resident = resident_bytes() + mapping.size <= MOST_RESIDENT_BYTES;
#ifdef MADV_FREE
        if (!mapping.is_resident) {
            madvise(mapping.start, mapping.size, MADV_FREE);
        }
#endif
        kept[count++] = mapping;
    }

    static size_t capacity(void* memory) { return mapping_of(memory).size; }

private:
    // A mapping starts on a huge page. Its size is stored just before it, in an ordinary page.
    struct Mapping {
        char* start;
        size_t size;
        bool is_resident = false;
    };

    static constexpr size_t HUGE_PAGE = 2 << 20;
    static constexpr int MOST_MAPPINGS = 8;
    // Offering pages back interrupts every core, which costs a fifth of filling a few megabytes.
    // glibc keeps as much as this at the top of its heap.
    static constexpr size_t MOST_RESIDENT_BYTES = 64 << 20;

    size_t page = sysconf(_SC_PAGESIZE);
    Mapping kept[MOST_MAPPINGS];  // oldest first
    int count = 0;

    static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

    static Mapping mapping_of(void* memory) {
        return {static_cast<char*>(memory), static_cast<size_t*>(memory)[-1]};
    }

    Mapping map(size_t size) {
        void* area = mmap(nullptr, page + size + HUGE_PAGE, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (area == MAP_FAILED) {
            return {};
        }
        size_t lead = -(reinterpret_cast<size_t>(area) + page) % HUGE_PAGE;
        char* start = static_cast<char*>(area) + lead + page;
        if (lead) {
            munmap(area, lead);
        }
        munmap(start + size, HUGE_PAGE - lead);
#ifdef MADV_HUGEPAGE
        if (uses_huge_pages) {
            madvise(start, size, MADV_HUGEPAGE);
        }
#endif
        reinterpret_cast<size_t*>(start)[-1] = size;
        return {start, size};
    }

    void unmap(Mapping mapping) { munmap(mapping.start - page, page + mapping.size); }

    // The newest mapping that is at most an eighth too large.
    Mapping reuse(size_t size) {
        for (int index = count - 1; index >= 0; index--) {
            if (kept[index].size >= size && kept[index].size - size <= size / 8) {
                return remove(index);
            }
        }
        return {};
    }

    Mapping remove(int index) {
        Mapping mapping = kept[index];
        count--;
        std::memmove(kept + index, kept + index + 1, (count - index) * sizeof(Mapping));
        return mapping;
    }

    size_t resident_bytes() const {
        size_t total = 0;
        for (int index = 0; index < count; index++) {
            total += kept[index].is_resident ? kept[index].size : 0;
        }
        return total;
    }

    void keep_at_most(int mappings, size_t bytes) {
        size_t total = 0;
        for (int index = 0; index < count; index++) {
            total += kept[index].size;
        }
        while (count > mappings || total > bytes) {
            Mapping oldest = remove(0);
            unmap(oldest);
            total -= oldest.size;
        }
    }
};

}  // namespace fastseg
