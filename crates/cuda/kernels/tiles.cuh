// What the three ways of sharing tiles have in common. Each has room for two tiles in shared memory,
// and fetches the next while it reads the current one.
//
// A tile is `span` words. A cluster has `words` tiles to itself, which it goes round; `regions`
// counts such sets of tiles.

#include "ledger.cuh"

extern __shared__ __align__(128) uint4 buffers[];

__device__ inline u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

__device__ inline u32 first_word(const Arguments& args, u32 tile) {
    const u32 region = (args.first_region + blockIdx.x / args.cluster) % args.regions;
    return (region * args.words + tile % args.words) * args.span;
}

// Starts copying words into shared memory without passing through registers.
__device__ inline void fetch(uint4* into, const uint4* from, u32 words) {
#pragma unroll 2
    for (u32 i = threadIdx.x; i < words; i += blockDim.x)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(into + i)), "l"(from + i) : "memory");
}

__device__ inline void await_fetches() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ inline u32 sum_of(uint4 word) { return word.x + word.y + word.z + word.w; }

// This thread's share of `bursts` reads of a tile in the block's own shared memory.
__device__ inline u32 read_local(const Arguments& args, const uint4* tile) {
    u32 sum = 0;
#pragma unroll 1
    for (u32 read = 0; read < args.bursts; read++) {
#pragma unroll 4
        for (u32 i = threadIdx.x; i < args.span; i += blockDim.x) {
            uint4 word;
            asm volatile("ld.volatile.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
                         : "r"(shared_address(tile + i)));
            sum += sum_of(word);
        }
    }
    return sum;
}

// Compares what the block read with the pattern's sums, and accounts for it. `scratch` is free shared memory.
__device__ inline void settle(const Arguments& args, u32 sum, u32* scratch) {
    const u32 base = sum_of(pattern(0)), slope = sum_of(pattern(1)) - base;
    const u32 within = (u32)((u64)args.span * (args.span - 1) / 2);
#pragma unroll 1
    for (u32 tile = threadIdx.x; tile < args.rounds; tile += blockDim.x)
        sum -= args.bursts * (args.span * base + slope * (args.span * first_word(args, tile) + within));
    __syncthreads();
    if (threadIdx.x == 0) *scratch = 0;
    __syncthreads();
    atomicAdd(scratch, sum);
    __syncthreads();
    account(args, args.rounds * args.bursts + *scratch);
}
