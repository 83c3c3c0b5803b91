// The hardest that a Hopper card can be worked: warpgroup matrix products (sm_90a) on noise in shared
// memory, as a large matrix product does them. It is a load for the power probe, and has no result.

#include "ledger.cuh"

constexpr u32 STEPS = 8;                // Of 16 along the inner dimension.
constexpr u32 OPERAND = 128 * 16 * 2;   // Bytes of one step of one operand.

#define EIGHT(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), \
                 "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])

// Unswizzled 8x8 matrices, 128 bytes apart along the inner dimension and 256 along the outer.
__device__ inline u64 descriptor(u32 address) { return (address & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32; }

// Launched with 256 threads and 2 * STEPS * OPERAND bytes. A round is STEPS products of 128 x 128 x 16.
extern "C" __global__ void __launch_bounds__(256, 2) heavy(float* sink, u32 rounds) {
    extern __shared__ __align__(128) u32 operands[];
    for (u32 i = threadIdx.x; i < 2 * STEPS * OPERAND / 4; i += blockDim.x) {
        u32 bits = (i + 1) * 0x9e3779b1u;
        bits = (bits ^ bits >> 15) * 0x85ebca6bu;
        // Two halves of random sign and mantissa, between 1/8 and 2.
        operands[i] = ((bits ^ bits >> 13) & 0x8fff8fffu) | 0x30003000u;
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const u32 base = (u32)__cvta_generic_to_shared(operands);
    const u32 left = base + threadIdx.x / 128 * (OPERAND / 2), right = base + STEPS * OPERAND;
    float sums[64] = {};
#pragma unroll 1
    for (u32 round = 0; round < rounds; round++) {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (u32 step = 0; step < STEPS; step++)
            asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
                         "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                         "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"
                         "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"
                         "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
                         "}, %64, %65, 1, 1, 1, 0, 0;"
                         : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24), EIGHT(32), EIGHT(40), EIGHT(48), EIGHT(56)
                         : "l"(descriptor(left + step * OPERAND)), "l"(descriptor(right + step * OPERAND)));
        asm volatile("wgmma.commit_group.sync.aligned;\n\twgmma.wait_group.sync.aligned 0;" ::: "memory");
    }
    float total = 0;
#pragma unroll
    for (int i = 0; i < 64; i++) total += sums[i];
    if (sink) *sink = total;
}
