// Runs a grid on one x86-64 core: one thread block at a time, with one fiber per thread.
//
// A thread runs until it ends or must wait. Threads that wake are shuffled and pushed on a stack,
// so one warp gets as far ahead of the others as the barriers allow.

#include "runtime.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

// Push the registers that a callee must keep, trade stacks, and pop the other fiber's.
extern "C" void switch_stacks(void** save, void* resume);
asm(R"(
    .text
    .hidden switch_stacks
switch_stacks:
    .irp name, rbp, rbx, r12, r13, r14, r15
    push %\name
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp name, r15, r14, r13, r12, rbx, rbp
    pop %\name
    .endr
    ret
)");

namespace emulator {

uint3 threadIdx, blockIdx, blockDim, gridDim;
unsigned current_lane;

namespace {

constexpr int WARP = 32;
constexpr int MAX_THREADS = 1024;
constexpr long PAGE = 4096;
constexpr long STACK_BYTES = 32 * PAGE;
constexpr Word UNDEFINED = 0xfff7fbadfff7fbad;  // a NaN in each float format

struct Thread {
    void* stack_pointer;
    uint3 index;
    int line;  // where it last waited
    Collective operation;
    unsigned mask;
    unsigned source;
    Word value;
    Word result;
};

struct Warp {
    unsigned live;
    unsigned waiting;
};

struct Barrier {
    int arrived[MAX_THREADS];
    int count;
};

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
Barrier barrier;
int ready[MAX_THREADS];
int ready_count;
int live_count;
int current;

void (*kernel)(void**);
void** kernel_arguments;
void* launcher_stack_pointer;
char* stacks;
Word random_state;
sigjmp_buf abandon_launch;
char failure[512];

[[noreturn]] void fail(const char* format, ...) {
    va_list details;
    va_start(details, format);
    int length = vsnprintf(failure, sizeof failure / 2, format, details);
    va_end(details);
    snprintf(failure + length, sizeof failure / 2, ", in thread (%u, %u, %u) of block (%u, %u, %u)",
             threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
    siglongjmp(abandon_launch, 1);
}

unsigned random_below(unsigned limit) {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 32) * limit >> 32;
}

// Put a thread at a random place among those woken with it, which start at `first`.
void wake(int thread, int first) {
    int place = first + random_below(ready_count - first + 1);
    ready[ready_count++] = ready[place];
    ready[place] = thread;
}

void run_next(void** save) {
    if (live_count == 0) {
        return switch_stacks(save, launcher_stack_pointer);
    }
    if (ready_count == 0) {
        int stuck = 0;
        while (warps[stuck].waiting == 0) {
            stuck++;
        }
        const Thread& lane = threads[stuck * WARP + __builtin_ctz(warps[stuck].waiting)];
        threadIdx = lane.index;
        fail("deadlock: lanes of mask %#x never reach line %d", lane.mask, lane.line);
    }
    current = ready[--ready_count];
    current_lane = current % WARP;
    threadIdx = threads[current].index;
    if (save != &threads[current].stack_pointer) {
        switch_stacks(save, threads[current].stack_pointer);
    }
}

void open_barrier_if_full() {
    if (barrier.count < live_count) {
        return;
    }
    for (int i = 0; i < barrier.count; i++) {
        wake(barrier.arrived[i], 0);
    }
    barrier.count = 0;
}

#define FOR_EACH_LANE(lane, mask) \
    for (unsigned rest = mask, lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

Word count_votes(const Thread* lanes, unsigned group) {
    Word votes = 0;
    FOR_EACH_LANE(lane, group) {
        votes |= lanes[lane].value << lane;
    }
    return votes;
}

// Finish the collective that `thread` waits in, if all the live lanes of its mask are there.
void finish_collective_if_full(int thread) {
    const Thread& caller = threads[thread];
    Warp& warp = warps[thread / WARP];
    Thread* lanes = threads + thread / WARP * WARP;
    unsigned group = caller.mask & warp.live;
    if ((warp.waiting & group) != group) {
        return;
    }
    FOR_EACH_LANE(lane, group) {
        if (lanes[lane].mask != caller.mask || lanes[lane].operation != caller.operation) {
            return;
        }
    }
    Word votes = caller.operation == Collective::ballot ? count_votes(lanes, group) : 0;
    int first = ready_count;
    FOR_EACH_LANE(lane, group) {
        Thread& member = lanes[lane];
        if (caller.operation == Collective::shuffle) {
            member.result = group >> member.source & 1 ? lanes[member.source].value : UNDEFINED;
        } else {
            member.result = votes;
        }
        wake(&member - threads, first);
    }
    warp.waiting &= ~group;
}

void thread_main() {
    kernel(kernel_arguments);
    // Nobody waits for a thread that has ended.
    Warp& warp = warps[current / WARP];
    warp.live &= ~(1u << current_lane);
    live_count--;
    FOR_EACH_LANE(lane, warp.waiting) {
        finish_collective_if_full(current / WARP * WARP + lane);
    }
    open_barrier_if_full();
    void* unused;
    run_next(&unused);
}

// Lay out a stack so that switch_stacks returns into thread_main, aligned as after a call.
void* fresh_stack(int thread) {
    long stagger = thread * 17 % 256 * 64;  // or all the stacks would share a few cache sets
    void** top = reinterpret_cast<void**>(stacks + (thread + 1) * STACK_BYTES - stagger);
    top[-2] = reinterpret_cast<void*>(thread_main);
    return top - 8;
}

void run_block() {
    memset(warps, 0, sizeof warps);
    barrier.count = 0;
    ready_count = 0;
    live_count = 0;
    for (unsigned z = 0; z < blockDim.z; z++) {
        for (unsigned y = 0; y < blockDim.y; y++) {
            for (unsigned x = 0; x < blockDim.x; x++) {
                int thread = live_count++;
                threads[thread].stack_pointer = fresh_stack(thread);
                threads[thread].index = {x, y, z};
                warps[thread / WARP].live |= 1u << thread % WARP;
                wake(thread, 0);
            }
        }
    }
    run_next(&launcher_stack_pointer);
}

void on_signal(int number, siginfo_t* details, void*) {
    if (number == SIGFPE) {
        fail("integer division by zero");
    }
    if (number == SIGILL) {
        fail("trap");
    }
    fail("illegal memory access at %p", details->si_addr);
}

// Turns a kernel's crash into a message, for as long as it exists.
class CrashCatcher {
  public:
    CrashCatcher() {
        static char handler_stack[16 * PAGE];
        stack_t stack = {handler_stack, 0, sizeof handler_stack};
        sigaltstack(&stack, &previous_stack);
        struct sigaction action = {};
        action.sa_sigaction = on_signal;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
        for (int i = 0; i < 3; i++) {
            sigaction(SIGNALS[i], &action, &previous_actions[i]);
        }
    }

    ~CrashCatcher() {
        for (int i = 0; i < 3; i++) {
            sigaction(SIGNALS[i], &previous_actions[i], nullptr);
        }
        sigaltstack(&previous_stack, nullptr);
    }

  private:
    static constexpr int SIGNALS[3] = {SIGSEGV, SIGFPE, SIGILL};
    struct sigaction previous_actions[3];
    stack_t previous_stack;
};

__attribute__((constructor)) void map_stacks() {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* memory = mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    stacks = static_cast<char*>(memory);
    for (int thread = 0; thread < MAX_THREADS; thread++) {
        mprotect(stacks + thread * STACK_BYTES, PAGE, PROT_NONE);
    }
}

// The start of the record that the compiler passes to each of its -fsanitize handlers.
struct SourceLocation {
    const char* file;
    unsigned line;
};

}  // namespace

void meet_block(int line) {
    Thread& self = threads[current];
    self.line = line;
    if (barrier.count > 0 && threads[barrier.arrived[0]].line != line) {
        fail("threads wait at different barriers, on lines %d and %d",
             threads[barrier.arrived[0]].line, line);
    }
    barrier.arrived[barrier.count++] = current;
    open_barrier_if_full();
    run_next(&self.stack_pointer);
}

Word meet_warp(Collective operation, unsigned mask, Word value, unsigned source, int line) {
    if ((mask >> current_lane & 1) == 0) {
        fail("the mask %#x on line %d leaves out the calling lane", mask, line);
    }
    Thread& self = threads[current];
    self.line = line;
    self.operation = operation;
    self.mask = mask;
    self.source = source;
    self.value = value;
    warps[current / WARP].waiting |= 1u << current_lane;
    finish_collective_if_full(current);
    run_next(&self.stack_pointer);
    return self.result;
}

#pragma GCC visibility push(default)
extern "C" {

void __ubsan_handle_type_mismatch_v1(SourceLocation* where, void* address) {
    fail("misaligned address %p on line %u", address, where->line);
}

void __ubsan_handle_out_of_bounds(SourceLocation* where, long) {
    fail("array index out of bounds on line %u", where->line);
}

void __ubsan_handle_shift_out_of_bounds(SourceLocation* where, long, long) {
    fail("shift by more bits than the type has on line %u", where->line);
}

// Run the thread blocks in the given order. Return null, or what went wrong.
const char* launch(void (*entry)(void**), void** arguments, char* const* shared_bounds,
                   const uint3* shape, const long* block_order, Word seed) {
    kernel = entry;
    kernel_arguments = arguments;
    gridDim = shape[0];
    blockDim = shape[1];
    random_state = seed;
    CrashCatcher catcher;
    if (sigsetjmp(abandon_launch, 0)) {
        return failure;
    }
    long layer = long(gridDim.x) * gridDim.y;
    for (long i = 0; i < layer * gridDim.z; i++) {
        blockIdx.x = block_order[i] % gridDim.x;
        blockIdx.y = block_order[i] % layer / gridDim.x;
        blockIdx.z = block_order[i] / layer;
        int poison = random_below(2) ? 0xff : 0x7b;
        memset(shared_bounds[0], poison, shared_bounds[1] - shared_bounds[0]);
        run_block();
    }
    return nullptr;
}
}
#pragma GCC visibility pop

}  // namespace emulator
