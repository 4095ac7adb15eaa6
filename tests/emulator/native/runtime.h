// What a compiled kernel asks of the scheduler in runtime.cpp.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

namespace emulator {

using Word = unsigned long long;

enum class Collective { sync, shuffle, ballot, match, add, min, max };

#pragma GCC visibility push(default)
extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
extern unsigned current_lane;

// Wait for the block's live threads, and return how many of them passed true.
int meet_block(bool vote, int line);

// Wait for the mask's live lanes, and return this lane's result.
Word meet_warp(Collective operation, unsigned mask, Word value, unsigned source, int line);

unsigned short double_to_half_bits(double value);
float half_bits_to_float(unsigned short bits);
}
#pragma GCC visibility pop

}  // namespace emulator
