// Counted arithmetic and traffic. The arithmetic counts its own steps, which makes it checkable.

#include "ledger.cuh"

// Floats count exactly to 2^24. The host keeps a round's steps under this, and counts are moved
// into an integer once they pass it.
constexpr u32 EXACT = 1u << 20;

// 1.0, in a form that may differ between threads as far as the compiler knows. Otherwise it keeps
// the chains in the warp's uniform registers, and moves them out and back for every burst.
__device__ inline float own_one(const Arguments& args) { return __uint_as_float(__float_as_uint(args.one) + threadIdx.x * args.zero); }

// Four independent chains of fused multiply-adds: with two warps to a scheduler they fill its pipeline.
struct Fp32 {
    static constexpr u32 LOADS = 1;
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
    __device__ bool is_full() const { return a >= EXACT; }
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

// A round's loads are in flight during its arithmetic, so the slower of the two sets the pace.
// They bypass L1, so that a small working set is served by L2 whatever the grid's shape.
template <class Math> __device__ inline void work(const Arguments& args) {
    if (!begin(args)) return;
    const float one = own_one(args);
    u32 counted = 0;
    if (args.rounds) {
        Math math;
        const u32 start = (args.first_region + blockIdx.x) % args.regions * args.span;
        const u32 full = Math::LOADS * blockDim.x;
        u32 offset = 0, owed = 0;
#pragma unroll 1
        for (u32 left = args.rounds; left; left--) {
            const u32 words = left > args.moving ? 0 : left == 1 ? args.words : full;
            if (offset + words > args.span) offset = 0;
            const u32 at = start + offset + threadIdx.x;
            uint4 held[Math::LOADS];
#pragma unroll
            for (u32 i = 0; i < Math::LOADS; i++)
                if (threadIdx.x + i * blockDim.x < words) held[i] = __ldcg(args.source + (at + i * blockDim.x));
            u32 bursts = args.bursts;
            owed += args.extra_bursts;
            if (owed >= args.rounds) owed -= args.rounds, bursts++;
#pragma unroll 1
            for (; bursts; bursts--) math.burst(one);
            if (math.is_full()) counted += math.take();
#pragma unroll
            for (u32 i = 0; i < Math::LOADS; i++)
                if (threadIdx.x + i * blockDim.x < words) args.target[at + i * blockDim.x] = held[i];
            offset += words;
        }
        counted += math.take();
    }
    account(args, counted + tail(args, one));
}
