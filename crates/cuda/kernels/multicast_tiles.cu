// Every block asks the copy engine (TMA) for one part of each tile, to be delivered to all blocks.

#include "cluster.cuh"

// Tells this block's barrier to expect the whole tile, and asks for this block's part of it.
__device__ inline void request(const Arguments& args, u32 tile, u32 barriers) {
    const u32 part = args.span / args.cluster, offset = cluster_rank() * part;
    const u32 barrier = barriers + tile % 2 * 8;
    const unsigned short everyone = (1u << args.cluster) - 1;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(args.span * 16) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                 ::"r"(shared_address(buffers + tile % 2 * args.span + offset)),
                 "l"(args.source + first_word(args, tile) + offset), "r"(part * 16), "r"(barrier), "h"(everyone)
                 : "memory");
}

__device__ inline void await_tile(u32 tile, u32 barriers) {
    u32 arrived;
    do {
        asm volatile("{\n\t.reg .pred p;\n\tmbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n\tselp.u32 %0, 1, 0, p;\n\t}"
                     : "=r"(arrived)
                     : "r"(barriers + tile % 2 * 8), "r"(tile / 2 % 2)
                     : "memory");
    } while (!arrived);
}

extern "C" __global__ void __maxnreg__(32) multicast_tiles(const __grid_constant__ Arguments args) {
    if (!begin(args)) return;
    const u32 barriers = shared_address(buffers + 2 * args.span);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n\tmbarrier.init.shared::cta.b64 [%0 + 8], 1;\n\t"
                     "fence.mbarrier_init.release.cluster;" ::"r"(barriers) : "memory");
    }
    cluster_barrier();
    if (threadIdx.x == 0) request(args, 0, barriers);
    u32 sum = 0;
#pragma unroll 1
    for (u32 tile = 0; tile < args.rounds; tile++) {
        if (threadIdx.x == 0 && tile + 1 < args.rounds) request(args, tile + 1, barriers);
        await_tile(tile, barriers);
        sum += read_local(args, buffers + tile % 2 * args.span);
        // A request writes into every block, so all must be done with the buffer that it reuses.
        // The sums depend on the reads, so those have ended, and no fence is needed.
        asm volatile("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;" : "+r"(sum)::"memory");
    }
    settle(args, sum, (u32*)buffers);
}
