// What a compiled kernel asks of the scheduler in runtime.cpp.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

namespace emulator {

using Word = unsigned long long;

enum class Collective { sync, shuffle, ballot };

#pragma GCC visibility push(default)
extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
extern unsigned current_lane;

// Wait for the thread block's live threads.
void meet_block(int line);

// Wait for the mask's live lanes, and return this lane's result.
Word meet_warp(Collective operation, unsigned mask, Word value, unsigned source, int line);
}
#pragma GCC visibility pop

}  // namespace emulator
