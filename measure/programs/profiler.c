/* Counts the kernels that CUPTI, the library behind NVIDIA's and PyTorch's profilers, sees a process run.
 * The driver loads it when CUDA_INJECTION64_PATH names it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { CONCURRENT_KERNEL = 10, FORCED = 1, BUFFER = 8 << 20 };

typedef void Request(uint8_t **, size_t *, size_t *);
typedef void Complete(void *, uint32_t, uint8_t *, size_t, size_t);
int cuptiActivityRegisterCallbacks(Request *, Complete *);
int cuptiActivityEnable(int);
int cuptiActivityFlushAll(uint32_t);
int cuptiActivityGetNextRecord(uint8_t *, size_t, uint32_t **);

static _Atomic long kernels;

static void request(uint8_t **buffer, size_t *size, size_t *most) {
    *buffer = malloc(BUFFER), *size = BUFFER, *most = 0;
}

static void complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    uint32_t *record = NULL;
    while (cuptiActivityGetNextRecord(buffer, used, &record) == 0) kernels += *record == CONCURRENT_KERNEL;
    free(buffer);
}

static void report(void) {
    cuptiActivityFlushAll(FORCED);
    fprintf(stderr, "profiler kernels %ld\n", (long)kernels);
}

int InitializeInjection(void) {
    atexit(report);
    return cuptiActivityRegisterCallbacks(request, complete) == 0 && cuptiActivityEnable(CONCURRENT_KERNEL) == 0;
}
