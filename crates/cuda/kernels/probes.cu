// Kernels that set up, check and observe; no tenant runs them.

#include "ledger.cuh"

extern "C" __global__ void fill(uint4* source, u32 words) {
    for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) source[i] = pattern(i);
}

// Counts the words that hold the pattern, and those that are neither that nor blank.
extern "C" __global__ void verify(const uint4* target, u32 words, Ledger* ledger) {
    u32 right = 0, wrong = 0;
    for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
        const uint4 found = target[i], due = pattern(i);
        if (found.x == due.x && found.y == due.y && found.z == due.z && found.w == due.w) right++;
        else if (found.x | found.y | found.z | found.w) wrong++;
    }
    if (wrong) atomicAdd(&ledger->wrong, (u64)wrong);
    right = __reduce_add_sync(~0u, right);
    if (threadIdx.x % 32 == 0) atomicAdd(&ledger->copied, (u64)right);
}

// Each block stays for `duration`, then reports four numbers: its SM, when it started, and the
// nanoseconds and cycles that it stayed.
extern "C" __global__ void linger(u64* reports, u64 duration) {
    const u64 start = nanoseconds(), first_cycle = clock64();
    u64 now = start;
    while (now - start < duration) now = nanoseconds();
    const u64 cycles = clock64() - first_cycle;
    if (reports && threadIdx.x == 0) {
        u64* report = reports + 4 * blockIdx.x;
        report[0] = sm_id(), report[1] = start, report[2] = now - start, report[3] = cycles;
    }
}

// Watches the clock for `duration`. A jump of over `threshold` means that another process had the card.
// Reports their number, then for each how long this one had run and how long it was away.
extern "C" __global__ void absences(u64* reports, u32 capacity, u64 duration, u64 threshold) {
    const u64 start = nanoseconds();
    u64 last = start, resumed = start;
    u32 count = 0;
    while (last - start < duration && count < capacity) {
        const u64 now = nanoseconds();
        if (now - last > threshold) {
            reports[1 + 2 * count] = last - resumed, reports[2 + 2 * count] = now - last;
            count++, resumed = now;
        }
        last = now;
    }
    reports[0] = count;
}
