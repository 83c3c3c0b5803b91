// Every block loads one part of each tile, and reads the other parts from its peers' shared memory.

#include "cluster.cuh"

// This thread's share of `bursts` reads of a tile whose parts are at `address` in each block.
__device__ inline u32 read_shared(const Arguments& args, u32 address, u32 rank, u32 part, u32 reciprocal) {
    u32 sum = 0;
#pragma unroll 1
    for (u32 read = 0; read < args.bursts; read++) {
#pragma unroll 4
        for (u32 i = threadIdx.x; i < args.span; i += blockDim.x) {
            // Each block starts at its own part, so that they do not all ask one SM at once.
            const u32 parts_on = __umulhi(2 * i + 1, reciprocal);
            const u32 owner = min(rank + parts_on, rank + parts_on - args.cluster);
            u32 remote;
            asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address + (i - parts_on * part) * 16), "r"(owner));
            uint4 word;
            asm volatile("ld.volatile.shared::cluster.v4.u32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
                         : "r"(remote));
            sum += sum_of(word);
        }
    }
    return sum;
}

extern "C" __global__ void __maxnreg__(32) dsmem_tiles(const __grid_constant__ Arguments args) {
    if (!begin(args)) return;
    const u32 rank = cluster_rank(), part = args.span / args.cluster;
    // Divides exactly, for every tile that fits in a cluster's shared memory.
    const u32 reciprocal = 0x80000000u / part;
    u32 sum = 0;
    fetch(buffers, args.source + first_word(args, 0) + rank * part, part);
#pragma unroll 1
    for (u32 tile = 0; tile < args.rounds; tile++) {
        await_fetches();
        // Every part of this tile is there, and nobody still reads the one before.
        cluster_barrier();
        if (tile + 1 < args.rounds)
            fetch(buffers + (tile + 1) % 2 * part, args.source + first_word(args, tile + 1) + rank * part, part);
        sum += read_shared(args, shared_address(buffers + tile % 2 * part), rank, part, reciprocal);
    }
    // A block's shared memory goes away when it exits.
    cluster_barrier();
    settle(args, sum, (u32*)buffers);
}
