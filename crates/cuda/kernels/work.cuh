// Counted arithmetic and traffic. The arithmetic counts its own steps, which makes it checkable.

#include "ledger.cuh"

// Floats count exactly to 2^24. Counts are moved into an integer before they pass this many steps.
constexpr u32 EXACT = 1u << 20;

// 1.0, in a form that may differ between threads as far as the compiler knows. Otherwise it keeps
// the chains in the warp's uniform registers, and moves them out and back for every burst.
__device__ inline float own_one(const Arguments& args) { return __uint_as_float(__float_as_uint(args.one) + threadIdx.x * args.zero); }

// Four independent chains of fused multiply-adds: with two warps to a scheduler they fill its pipeline.
struct Fp32 {
    float a = 0, b = 0, c = 0, d = 0;

    __device__ void step(float one) {
        a = fmaf(a, one, 1.0f);
        b = fmaf(b, one, 2.0f);
        c = fmaf(c, one, 4.0f);
        d = fmaf(d, one, -8.0f);
    }
    __device__ void burst(float one) {
#pragma unroll
        for (int i = 0; i < 16; i++) step(one);
    }
    __device__ u32 bits() const { return __float_as_uint(a); }
    // The steps since the last call; a wrong chain spoils the count.
    __device__ u32 take() {
        u32 steps = (u32)(2 * a + b + c + d + a);
        a = b = c = d = 0;
        return steps;
    }
};

__device__ inline u32 tail(const Arguments& args, float one) {
    Fp32 math;
    u32 counted = 0;
#pragma unroll 1
    for (u32 left = args.tail / 16; left;) {
        u32 bursts = min(left, EXACT / 16);
        left -= bursts;
#pragma unroll 1
        for (; bursts; bursts--) math.burst(one);
        counted += math.take();
    }
#pragma unroll 1
    for (u32 left = args.tail % 16; left; left--) math.step(one);
    return counted + math.take();
}

// In a round each thread loads one word, does its arithmetic while that is in flight, and stores it.
// Loads bypass L1, so that a small working set is served by L2 whatever the grid's shape.
template <class Math> __device__ inline u32 rounds(const Arguments& args, float one) {
    Math math;
    const u32 start = (args.first_region + blockIdx.x) % args.regions * args.span + threadIdx.x;
    const u32 exact_rounds = (EXACT / 16) >> (32 - __clz(args.bursts));
    u32 counted = 0, offset = 0, owed = 0;
#pragma unroll 1
    for (u32 left = args.rounds; left;) {
        // Rounds that are all alike run in the inner loop, whose own instructions take from the arithmetic.
        const u32 words = left > args.moving ? 0 : left == 1 ? args.words : blockDim.x;
        if (offset + words > args.span) offset = 0;
        u32 alike = words == 0 ? left - args.moving : left == 1 ? 1 : min(left - 1, (args.span - offset) / words);
        alike = min(alike, exact_rounds);
        const bool moves = threadIdx.x < words;
        u32 at = start + offset;
        left -= alike, offset += alike * words;
#pragma unroll 1
        do {
            uint4 held;
            if (moves) held = __ldcg(args.source + at);
            u32 bursts;
            asm("add.cc.u32 %0, %0, %2;\n\taddc.u32 %1, %3, 0;" : "+r"(owed), "=r"(bursts) : "r"(args.extra), "r"(args.bursts));
#pragma unroll 1
            for (; bursts; bursts--) math.burst(one);
            // Unless the store depends on the arithmetic, the assembler puts it first, where it waits for the load.
            held.x ^= math.bits() & args.zero;
            if (moves) args.target[at] = held;
            at += words;
        } while (--alike);
        counted += math.take();
    }
    return counted;
}

template <class Math> __device__ inline void work(const Arguments& args) {
    if (!begin(args)) return;
    const float one = own_one(args);
    const u32 counted = args.rounds ? rounds<Math>(args, one) : 0;
    account(args, counted + tail(args, one));
}
