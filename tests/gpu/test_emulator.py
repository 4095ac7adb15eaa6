"""The emulator catches planted faults, and runs sound kernels as CUDA documents."""

import numpy as np
import pytest

from tests import emulator
from tests.emulator import KernelError, cupy

pytestmark = pytest.mark.device_only

LANES = np.arange(32)

# The planted faults share one kernel, since a compile costs more than all its launches.
FAULTS = {
    "read_past_the_end": "out[0] = out[1024];",
    "read_before_the_start": "out[0] = out[-1];",
    "write_past_the_end": "out[size] = 1;",
    "write_before_the_start": "out[-1] = 1;",
    "null_pointer": "*(int*)(size_t)(size * 0) = 1;",
    "misaligned_store": "*(Pack*)(out + 1) = Pack{};",
    "misaligned_load": "Pack pack = *(Pack*)(out + 2); out[0] = pack.words[0];",
    "shared_overrun": "tile[thread + 1] = 1;",
    "wide_shift": "out[0] = 1 << thread;",
    "zero_divisor": "out[0] = size / thread;",
    "split_barrier": "if (thread < 32) __syncthreads();\n else __syncthreads();",
    "absent_lanes": "if (thread % 32 < 16) __syncwarp(); __syncthreads();",
    "caller_not_in_mask": "__shfl_sync(1, thread, 0);",
    "no_barrier": "tile[thread] = thread; out[thread] = tile[63 - thread];",
    "barrier": "tile[thread] = thread; __syncthreads(); out[thread] = tile[63 - thread];",
    "no_warp_barrier": "tile[thread] = thread; out[thread] = tile[thread ^ 1];",
    "no_barrier_after_shuffles": """
        int total = thread;
        for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
        tile[thread] = total;
        __syncwarp();
        out[thread] = tile[63 - thread];
    """,
    "stale_shared": "out[blockIdx.x * 64 + thread] = tile[thread]; tile[thread] = 0;",
    "block_order": "if (thread == 0) out[1 + atomicAdd(out, 1)] = blockIdx.x;",
    "shuffle_from_ended_lane": "if (thread % 32) out[thread] = __shfl_sync(~0u, 0, 0);",
}
BRANCHES = "\n".join(f"if (fault == {i}) {{ {code} }}" for i, code in enumerate(FAULTS.values()))
PLANTED = f"""
struct __align__(16) Pack {{ int words[4]; }};
extern "C" __global__ void planted(int* out, int size, int fault) {{
    __shared__ int tile[64];
    int thread = threadIdx.x;
    {BRANCHES}
}}
"""

SCALE = """
struct Vector { const float* values; int size; long long strides[2]; };
extern "C" __global__ void scale(Vector in, float factor, float* out) {
    if (threadIdx.x < in.size) {
        out[threadIdx.x] = in.values[threadIdx.x * in.strides[1]] * factor;
    }
}
"""
VECTOR = [("values", "u8"), ("size", "i4"), ("strides", "i8", 2)]


def plant(fault, size=64, blocks=1):
    out = cupy.zeros(size, np.int32)
    arguments = out, np.int32(size), np.int32(list(FAULTS).index(fault))
    cupy.RawKernel(PLANTED, "planted")((blocks,), (64,), arguments)
    return out.get()


def vector(address, fields=VECTOR, align=True):
    return np.array((address, 4, [0, 1]), np.dtype(fields, align=align))[()]


def scale(*arguments, grid=(1,), block=(32,)):
    cupy.RawKernel(SCALE, "scale")(grid, block, arguments)


def seeds(count=20):
    for seed in range(count):
        emulator.reseed(seed)
        yield seed


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("null_pointer", "illegal memory access"),
        ("misaligned_store", "misaligned address"),
        ("misaligned_load", "misaligned address"),
        ("shared_overrun", r"out of bounds on line 13, in thread \(63, 0, 0\)"),
        ("wide_shift", "shift by more bits"),
        ("zero_divisor", "division by zero"),
        ("split_barrier", "different barriers"),
        ("absent_lanes", "deadlock"),
        ("caller_not_in_mask", "leaves out the calling lane"),
    ],
)
def test_a_planted_fault_is_named_and_the_next_launch_works(fault, message):
    with pytest.raises(KernelError, match=f"planted: .*{message}"):
        plant(fault)
    assert plant("barrier").tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize("fault", ["read_past_the_end", "read_before_the_start"])
def test_a_read_of_a_guard_page_is_caught(fault):
    with pytest.raises(KernelError, match="illegal memory access"):
        plant(fault, size=1024)


@pytest.mark.parametrize("fault", ["write_past_the_end", "write_before_the_start"])
@pytest.mark.parametrize("size", [1, 7, 64, 1024])
def test_a_write_beside_an_array_is_always_caught(fault, size):
    for _ in seeds():
        with pytest.raises(KernelError, match="illegal memory access"):
            plant(fault, size)


@pytest.mark.parametrize(
    ("fault", "intended"),
    [
        ("no_barrier", np.arange(64)[::-1]),
        ("no_warp_barrier", np.arange(64) ^ 1),
        ("no_barrier_after_shuffles", np.repeat([1520, 496], 32)),
    ],
)
def test_a_missing_barrier_always_gives_a_wrong_result(fault, intended):
    for _ in seeds():
        result = plant(fault)
        assert (result == intended).any()
        assert (result != intended).any()


def test_the_order_of_blocks_follows_the_seed():
    def orders():
        return [tuple(plant("block_order", 17, blocks=16)[1:]) for _ in seeds(5)]

    first = orders()
    assert orders() == first
    assert len(set(first)) == 5
    assert all(sorted(order) == list(range(16)) for order in first)


def test_what_cuda_leaves_undefined_is_poison():
    assert plant("stale_shared", 4 * 64, blocks=4).all()
    assert plant("shuffle_from_ended_lane")[1:32].all()
    for _ in seeds():
        assert not (abs(cupy.empty(5, np.float32).get()) < 1e30).any()


def test_arguments_are_checked_against_the_signature():
    values, out = cupy.arange(4, dtype=np.float32), cupy.empty(4, np.float32)
    good, two = vector(values.data.ptr), np.float32(2)
    scale(good, two, out)
    assert out.tolist() == [0, 2, 4, 6]
    host = np.zeros(4, np.float32)
    for arguments, message in [
        ((good, two), "expected 3 arguments"),
        ((good, 2.0, out), "argument 1: expected float of 4 bytes, got float64"),
        ((good, np.int32(2), out), "argument 1: expected float"),
        ((good, out, two), "argument 1: expected float"),
        ((good, None, out), "argument 1: expected float"),
        ((good, two, cupy.empty(4, np.int32)), "argument 2: expected pointer to float"),
        ((good, two, host[:1]), "host array"),
        ((vector(host.ctypes.data), two, out), "not in device memory"),
        ((vector(cupy.ones(4, np.float32).data.ptr), two, out), "not in device memory"),
        ((vector(values.data.ptr, align=False), two, out), "expected struct of 32 bytes"),
        ((vector(0, [VECTOR[0], ("size", "i8"), VECTOR[2]]), two, out), "integer of 4 bytes"),
    ]:
        with pytest.raises(KernelError, match=message):
            scale(*arguments)
    for foreign in (host, [0.0] * 4):
        with pytest.raises(TypeError):
            scale(good, two, foreign)


@pytest.mark.parametrize(
    ("grid", "block"),
    [
        ((0,), (32,)),
        ((2**31,), (32,)),
        ((1, 65_536), (32,)),
        ((1,), (1025,)),
        ((1,), (64, 32)),
        ((1,), (1, 1, 65)),
    ],
)
def test_launch_limits(grid, block):
    with pytest.raises(KernelError, match=r"empty launch|exceeds CUDA's"):
        scale(vector(0), np.float32(2), None, grid=grid, block=block)


def test_memory_of_another_device_is_refused():
    with cupy.cuda.Device(1):
        far = cupy.ones(4, np.float32)
        near = cupy.empty(4, np.float32)
        scale(vector(far.data.ptr), np.float32(2), near)
    with pytest.raises(KernelError, match="memory of device 1"):
        scale(vector(far.data.ptr), np.float32(2), cupy.empty(4, np.float32))
    with pytest.raises(ValueError, match="different from the current device"):
        far + 1
    assert near.tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("order", ["none", "event", "early event", "host", "blocking streams"])
def test_streams_must_be_ordered(order):
    non_blocking = order != "blocking streams"
    with cupy.cuda.Stream(non_blocking=non_blocking) as producer:
        early = producer.record()
        values = cupy.ones(4, np.float32)
    consumer = cupy.cuda.get_current_stream()
    if order.endswith("event"):
        consumer.wait_event(early if order == "early event" else producer.record())
    elif order == "host":
        producer.synchronize()
    arguments = vector(values.data.ptr), np.float32(2), cupy.empty(4, np.float32)
    if order in ("none", "early event"):
        with pytest.raises(KernelError, match="may still be writing"):
            scale(*arguments)
    else:
        scale(*arguments)
        assert arguments[-1].tolist() == [2, 2, 2, 2]


def test_memory_must_outlive_other_streams_use_of_it():
    def free_while_read(wait):
        values = cupy.ones(4, np.float32)
        home = cupy.cuda.get_current_stream()
        ready = home.record()
        with cupy.cuda.Stream(non_blocking=True) as reader:
            reader.wait_event(ready)
            doubled = values * 2
        if wait:
            home.wait_event(reader.record())
        return doubled

    free_while_read(wait=True)
    assert cupy.empty(4).shape == (4,)
    free_while_read(wait=False)
    with pytest.raises(KernelError, match="freed memory may be reused"):
        cupy.empty(4)


@pytest.mark.parametrize("line", ["#include <stdint.h>", "float x = INFINITY;"])
def test_source_that_nvrtc_refuses_does_not_compile(line):
    with pytest.raises(cupy.cuda.compiler.CompileException, match=r"kernel\.cu:1:"):
        cupy.RawKernel(line + SCALE, "scale").compile()


INTRINSICS = {
    "__shfl_sync(~0u, lane, 3, 8)": LANES // 8 * 8 + 3,
    "__shfl_up_sync(~0u, lane, 2, 16)": np.where(LANES % 16 < 2, LANES, LANES - 2),
    "__shfl_xor_sync(~0u, lane, 4, 4)": LANES & ~4,
    "__shfl_xor_sync(~0u, lane * 1e10, 1)": (LANES ^ 1) * 10**10,
    "__shfl_sync(0xffffu << lane / 16 * 16, lane, 15, 16)": LANES | 15,
    "__ballot_sync(~0u, lane % 4 == 3)": 0x88888888,
    "__any_sync(~0u, lane == 9) + 2 * __any_sync(~0u, lane > 31)": 1,
    "__clz(lane) + 100 * __ffs(lane)": [
        32 - x.bit_length() + 100 * (x & -x).bit_length() for x in range(32)
    ],
}


def test_intrinsics(backend):
    """On a real GPU, this checks the emulator's reading of the CUDA manual."""
    statements = "\n".join(
        f"out[{row * 64} + threadIdx.y * 32 + lane] = {expression};"
        for row, expression in enumerate(INTRINSICS)
    )
    source = f"""
    extern "C" __global__ void intrinsics(long long* out) {{
        int lane = threadIdx.x;
        {statements}
    }}
    """
    out = backend.cupy.empty((len(INTRINSICS), 2, 32), np.int64)
    backend.cupy.RawKernel(source, "intrinsics")((1,), (32, 2), (out,))
    for (expression, expected), result in zip(INTRINSICS.items(), out.get(), strict=True):
        np.testing.assert_array_equal(result, np.broadcast_to(expected, (2, 32)), expression)
