// Half-precision matrix products on the tensor cores, with or without traffic.

#include "work.cuh"

// Two halves (x, x) or (x, -x), where x is a random integer below `limit`.
__device__ inline u32 noise(u32 salt, u32 limit, bool opposed) {
    u32 bits = (threadIdx.x * 4 + salt + 1) * 0x9e3779b1u;
    bits = (bits ^ bits >> 15) * 0x85ebca6bu;
    float x = (float)((bits >> 8) % limit) * (bits >> 31 ? -1.0f : 1.0f);
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(opposed ? -x : x), "f"(x));
    return pair;
}

// Constant operands would draw far less power than real ones. These are noise whose neighbouring
// products cancel exactly, but for one that adds 1 to every element of the result.
struct Tensor {
    static constexpr u32 ONE_AND_ZERO = 0x3c00;
    float sums[2][4] = {};
    u32 a0, a1, b0, b1;

    __device__ Tensor() {
        const bool counts = threadIdx.x % 4 == 0;
        a0 = noise(0, 2048, false);
        a1 = noise(1, 2048, false);
        b0 = noise(2, 128, true);
        b1 = noise(3, 128, true);
        if (counts) a0 = a1 = ONE_AND_ZERO, b0 = ONE_AND_ZERO, b1 = 0;
    }
    __device__ void product(float (&sum)[4], u32 b, u32 c) {
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%5,%4}, {%6,%7}, {%0,%1,%2,%3};"
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                     : "r"(a0), "r"(a1), "r"(b), "r"(c));
    }
    __device__ void burst(float) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            product(sums[0], b0, b1);
            product(sums[1], b1, b0);
        }
    }
    __device__ u32 bits() const { return __float_as_uint(sums[0][0]); }
    __device__ u32 take() {
        float products = sums[0][0] + sums[1][0] + (sums[0][1] - sums[1][2]) + (sums[0][2] - sums[1][3]) + (sums[0][3] - sums[1][1]);
#pragma unroll
        for (int i = 0; i < 4; i++) sums[0][i] = sums[1][i] = 0;
        return (u32)products;
    }
};

extern "C" __global__ void __maxnreg__(32) tensor(const __grid_constant__ Arguments args) { work<Tensor>(args); }
