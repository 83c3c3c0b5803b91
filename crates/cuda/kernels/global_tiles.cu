// Every block loads each tile from global memory. Its peers' loads mostly hit in L2.

#include "tiles.cuh"

extern "C" __global__ void __maxnreg__(32) global_tiles(const __grid_constant__ Arguments args) {
    if (!begin(args)) return;
    u32 sum = 0;
    fetch(buffers, args.source + first_word(args, 0), args.span);
#pragma unroll 1
    for (u32 tile = 0; tile < args.rounds; tile++) {
        await_fetches();
        // This tile is whole, and nobody still reads the one before.
        __syncthreads();
        if (tile + 1 < args.rounds)
            fetch(buffers + (tile + 1) % 2 * args.span, args.source + first_word(args, tile + 1), args.span);
        sum += read_local(args, buffers + tile % 2 * args.span);
    }
    settle(args, sum, (u32*)buffers);
}
