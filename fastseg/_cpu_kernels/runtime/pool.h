// Memory for large results and scratch, which NumPy allocates and frees through these functions.
//
// Fresh pages cost more to fault in and clear than most kernels take to fill them, so a few freed
// blocks are kept for the next call. The system may take their pages back whenever it needs them.
// NumPy holds the GIL around each of these calls.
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
        Block block = reuse(wanted);
        if (!block.start) {
            block = map(wanted);
        }
        if (!block.start) {
            keep_at_most(0, 0);
            block = map(wanted);
        }
        return block.start;
    }

    void release(void* memory) {
        Block block = block_of(memory);
        if (block.size > limit) {
            unmap(block);
            return;
        }
        keep_at_most(MOST_BLOCKS - 1, limit - block.size);
#ifdef MADV_FREE
        madvise(block.start, block.size, MADV_FREE);
#endif
        kept[count++] = block;
    }

    static size_t capacity(void* memory) { return block_of(memory).size; }

private:
    // It starts on a huge page. Its size is stored just before that, in an ordinary page.
    struct Block {
        char* start;
        size_t size;
    };

    static constexpr size_t HUGE_PAGE = 2 << 20;
    static constexpr int MOST_BLOCKS = 8;

    size_t page = sysconf(_SC_PAGESIZE);
    Block kept[MOST_BLOCKS];  // oldest first
    int count = 0;

    static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

    static Block block_of(void* memory) {
        return {static_cast<char*>(memory), static_cast<size_t*>(memory)[-1]};
    }

    Block map(size_t size) {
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

    void unmap(Block block) { munmap(block.start - page, page + block.size); }

    // The newest block that is at most an eighth too large.
    Block reuse(size_t size) {
        for (int index = count - 1; index >= 0; index--) {
            if (kept[index].size >= size && kept[index].size - size <= size / 8) {
                return remove(index);
            }
        }
        return {};
    }

    Block remove(int index) {
        Block block = kept[index];
        count--;
        std::memmove(kept + index, kept + index + 1, (count - index) * sizeof(Block));
        return block;
    }

    void keep_at_most(int blocks, size_t bytes) {
        size_t total = 0;
        for (int index = 0; index < count; index++) {
            total += kept[index].size;
        }
        while (count > blocks || total > bytes) {
            Block oldest = remove(0);
            unmap(oldest);
            total -= oldest.size;
        }
    }
};

}  // namespace fastseg
