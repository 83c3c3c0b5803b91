// Every block loads one part of each tile, and reads the other parts from its peers' shared memory.

#include "cluster.cuh"

__device__ inline u32 read_part(u32 address, u32 owner, u32 words) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(owner));
    u32 sum = 0;
#pragma unroll 2
    for (u32 i = threadIdx.x; i < words; i += blockDim.x) {
        uint4 word;
        asm volatile("ld.volatile.shared::cluster.v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
                     : "r"(address + i * 16));
        sum += sum_of(word);
    }
    return sum;
}

extern "C" __global__ void __maxnreg__(32) dsmem_tiles(const __grid_constant__ Arguments args) {
    if (!begin(args)) return;
    const u32 rank = cluster_rank(), part = args.span / args.cluster;
    u32 sum = 0;
    fetch(buffers, args.source + first_word(args, 0) + rank * part, part);
#pragma unroll 1
    for (u32 tile = 0; tile < args.rounds; tile++) {
        await_fetches();
        // Every part of this tile is there, and nobody still reads the one before.
        cluster_barrier();
        if (tile + 1 < args.rounds)
            fetch(buffers + (tile + 1) % 2 * part, args.source + first_word(args, tile + 1) + rank * part, part);
        const u32 address = shared_address(buffers + tile % 2 * part);
        // Each block starts at its own part, so that they do not all ask one SM at once.
        u32 owner = rank;
#pragma unroll 1
        for (u32 left = args.bursts * args.cluster; left; left--) {
            sum += read_part(address, owner, part);
            owner = owner + 1 == args.cluster ? 0 : owner + 1;
        }
    }
    // A block's shared memory goes away when it exits.
    cluster_barrier();
    settle(args, sum, (u32*)buffers);
}
