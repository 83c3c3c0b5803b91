// A plain CUDA program that launches in every way that the runtime offers. It talks as small.py does.
// Given an argument, it launches only kernels that do nothing: the gate's worst case.
#include <chrono>
#include <cooperative_groups.h>
#include <cstdio>
#include <cstdlib>
#include <thread>

constexpr int COUNT = 1 << 16, THREADS = 256, BLOCKS = COUNT / THREADS;

__global__ void stir(unsigned *words, int rounds) {
    unsigned &word = words[blockIdx.x * blockDim.x + threadIdx.x];
    for (int round = 0; round < rounds; round++) word = word * 1664525u + 1013904223u + threadIdx.x;
}

__global__ void mirror(unsigned *words) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned other = words[COUNT - 1 - index];
    cooperative_groups::this_grid().sync();
    words[index] += other;
}

static void check(cudaError_t error) {
    if (error != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(error)), exit(1);
}

int main(int argc, char **) {
    unsigned *words;
    check(cudaMalloc(&words, COUNT * sizeof *words));
    check(cudaMemset(words, 0, COUNT * sizeof *words));
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    check(cudaStreamCreate(&stream));
    stir<<<BLOCKS, THREADS>>>(words, 1);
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int node = 0; node < 5; node++) stir<<<BLOCKS, THREADS, 0, stream>>>(words, 100);
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable, graph));
    auto step = [&] {
        if (argc > 1) {
            for (int launch = 0; launch < 500; launch++) stir<<<1, THREADS>>>(words, 0);
            return check(cudaDeviceSynchronize());
        }
        for (int launch = 0; launch < 20; launch++) stir<<<BLOCKS, THREADS>>>(words, 2000);
        void *arguments[] = {&words};
        check(cudaLaunchCooperativeKernel((void *)mirror, BLOCKS, THREADS, arguments));
        cudaLaunchConfig_t config = {BLOCKS, THREADS};
        check(cudaLaunchKernelEx(&config, stir, words, 10));
        check(cudaDeviceSynchronize());
        check(cudaGraphLaunch(executable, stream));
        check(cudaDeviceSynchronize());
    };
    for (int round = 0; round < 20; round++) std::thread(step).join();
    static unsigned host[COUNT];
    check(cudaMemcpy(host, words, sizeof host, cudaMemcpyDeviceToHost));
    unsigned digest = 0;
    for (unsigned word : host) digest = digest * 31 + word;
    printf("\"%08x\"\n", digest), fflush(stdout);
    for (double seconds; scanf("%lf", &seconds) == 1;) {
        auto start = std::chrono::steady_clock::now();
        double passed = 0, steps = 0;
        for (; passed < seconds; steps++) {
            step();
            passed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        }
        printf("%f\n", steps / passed), fflush(stdout);
    }
}
