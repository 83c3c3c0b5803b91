// What every tenant kernel is told, and how it accounts for its work. Mirrors src/kernels/abi.rs.

typedef unsigned int u32;
typedef unsigned long long u64;

// SM identifiers are not contiguous on every card, so there are more slots than any card has SMs.
constexpr u32 SM_SLOTS = 512;

struct Ledger {
    u64 wrong;    // Threads and blocks whose result was not the expected one.
    u64 arrivals; // Blocks that have reached a cooperative grid's barrier.
    u64 copied;   // Words of the target that were found to hold the pattern.
    u64 unused;
    // One 32-byte sector for each SM, so that no two SMs contend.
    struct {
        u64 blocks, checksum, unused[2];
    } sms[SM_SLOTS];
};

struct Arguments {
    Ledger* ledger;
    const uint4* source;
    uint4* target;
    u64* stamp;      // If set, receives the time at which the first block starts.
    u64 arrivals;    // If set, every block waits until the ledger counts this many.
    u32 first_block; // The position of this launch's first block in the whole grid.
    // Memory is divided into `regions` of `span` 16-byte words, taken in turn from `first_region`.
    u32 first_region, regions, span;
    u32 tail;         // Single-precision steps after the rounds.
    u32 rounds;       // Each round moves some words and does some bursts of arithmetic. Tiles: their number.
    u32 words;        // Words that a block copies in the last round; the others are full.
    u32 bursts;       // Bursts in every round. Tiles: reads of each.
    u32 extra;        // The share of the rounds, in parts of 2^32, that do one more.
    u32 expected;     // What the steps and bursts count up to, modulo 2^32.
    float one;        // 1.0, hidden from the compiler.
    u32 cluster;      // Blocks that share a tile.
    u32 moving;       // The rounds that copy words; they come last.
    u32 zero;         // 0, hidden from the compiler.
};

__device__ inline u64 nanoseconds() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__device__ inline u32 sm_id() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

// The source holds this. It is linear, so that any range has a sum in closed form, and never blank.
__device__ inline uint4 pattern(u32 word) {
    return make_uint4(word * 0x9e3779b1u + 1, word * 0x85ebca6bu + 2, word * 0xc2b2ae35u + 3, word * 0x27d4eb2eu + 4);
}

// Returns false on a path that is never taken. There the host puts code that keeps as many
// registers live as the launch should occupy (see src/kernels/source.rs).
__device__ inline bool begin(const Arguments& args) {
    if (args.one == 0.0f) {
        asm volatile("// ballast %0" ::"l"(args.target) : "memory");
        return false;
    }
    if (args.stamp && blockIdx.x == 0 && threadIdx.x == 0) *args.stamp = nanoseconds();
    if (args.arrivals) {
        if (threadIdx.x == 0) {
            atomicAdd(&args.ledger->arrivals, 1ull);
            while (*(volatile u64*)&args.ledger->arrivals < args.arrivals) {}
        }
        __syncthreads();
    }
    return true;
}

// Weighting by position makes the checksum tell a block that ran twice from two that ran once.
__device__ inline void account(const Arguments& args, u32 counted) {
    if (counted != args.expected) atomicAdd(&args.ledger->wrong, 1ull);
    if (threadIdx.x == 0) {
        auto& slot = args.ledger->sms[sm_id() % SM_SLOTS];
        atomicAdd(&slot.blocks, 1ull);
        atomicAdd(&slot.checksum, (args.first_block + blockIdx.x + 1ull) * (counted + 1ull));
    }
}
