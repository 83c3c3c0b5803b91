// Preloaded ahead of the gate, this lets one process launch through the gate and past it by turns. Two processes of
// one Python program differ in speed by more than the gate costs.
//
// While the first byte of the file that GATE_BYPASS names is not zero, calls go straight to the driver.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// No hooked call takes more words, and spare ones do no harm.
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k
typedef int Call(PARAMETERS);
typedef void *Dlsym(void *, const char *);
typedef int GetProcAddress(const char *, void **, int, unsigned long, void *);

enum { GATED, DIRECT, FORKS = 512 };
static const volatile char *bypass = "";
static void *forks[FORKS][2], *finders[2][2];

__attribute__((constructor)) static void map_switch(void) {
    const char *path = getenv("GATE_BYPASS");
    void *page = path ? mmap(NULL, 1, PROT_READ, MAP_SHARED, open(path, O_RDONLY | O_CLOEXEC), 0) : MAP_FAILED;
    if (page != MAP_FAILED) bypass = page;
}

#define EIGHT(each, high) each(high##0) each(high##1) each(high##2) each(high##3) each(high##4) each(high##5) \
    each(high##6) each(high##7)
#define MANY(each, high) EIGHT(each, high##0) EIGHT(each, high##1) EIGHT(each, high##2) EIGHT(each, high##3) \
    EIGHT(each, high##4) EIGHT(each, high##5) EIGHT(each, high##6) EIGHT(each, high##7)
#define ALL(each) MANY(each, 00) MANY(each, 01) MANY(each, 02) MANY(each, 03) MANY(each, 04) MANY(each, 05) \
    MANY(each, 06) MANY(each, 07)
#define DEFINE(octal) static int fork##octal(PARAMETERS) { return ((Call *)forks[octal][*bypass != 0])(ARGUMENTS); }
#define NAME(octal) fork##octal,
ALL(DEFINE)
static Call *const entries[FORKS] = {ALL(NAME)};

static void *choose(const char *name, void *gated, void *direct);

// Version 1 has no `status`.
static int find(int version_2, const char *name, void **found, int version, unsigned long flags, void *status) {
    void *direct = NULL;
    ((GetProcAddress *)finders[version_2][DIRECT])(name, &direct, version, flags, status);
    int code = ((GetProcAddress *)finders[version_2][GATED])(name, found, version, flags, status);
    int is_later_finder = !strcmp(name, "cuGetProcAddress") && version >= 12000;
    if (code == 0) *found = choose(is_later_finder ? "cuGetProcAddress_v2" : name, *found, direct);
    return code;
}

static int find_1(const char *name, void **found, int version, unsigned long flags) {
    return find(0, name, found, version, flags, NULL);
}

static int find_2(const char *name, void **found, int version, unsigned long flags, void *status) {
    return find(1, name, found, version, flags, status);
}

// The calls of a running program. Those that allocate are left out, since only the gate can free what it has made.
static int is_frequent(const char *name) {
    static const char *const starts[] = {"cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset", "cuEvent", "cuStream",
                                         "cuCtxGet", "cuCtxSet", "cuCtxSynchronize", "cuPointerGet", NULL};
    for (const char *const *start = starts; *start; start++)
        if (!strncmp(name, *start, strlen(*start))) return !strstr(name, "Capture") || strstr(name, "IsCapturing");
    return 0;
}

// What to hand out for a call that the gate may have hooked.
static void *choose(const char *name, void *gated, void *direct) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!gated || !direct || gated == direct) return gated;
    if (!strncmp(name, "cuGetProcAddress", 16)) {
        int version_2 = name[16] != 0;
        finders[version_2][GATED] = gated, finders[version_2][DIRECT] = direct;
        return version_2 ? (void *)find_2 : (void *)find_1;
    }
    if (!is_frequent(name)) return gated;
    int slot = 0;
    pthread_mutex_lock(&lock);
    while (slot < FORKS && forks[slot][GATED] && forks[slot][GATED] != gated) slot++;
    if (slot < FORKS) forks[slot][GATED] = gated, forks[slot][DIRECT] = direct;
    pthread_mutex_unlock(&lock);
    return slot < FORKS ? entries[slot] : gated;
}

// The gate's own has no version.
static Dlsym *plain_dlsym(void) { return (Dlsym *)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"); }

// The last call must be compiled as a jump, since `dlsym` searches from its caller.
void *dlsym(void *handle, const char *name) {
    Dlsym *plain = plain_dlsym(), *gates = (Dlsym *)plain(RTLD_NEXT, "dlsym");
    if (handle == RTLD_DEFAULT || handle == RTLD_NEXT || strncmp(name, "cu", 2)) return gates(handle, name);
    void *direct = plain(handle, name);
    return choose(name, gates(handle, name), direct);
}

#define LINKED(name)                                                                                \
    int name(PARAMETERS) {                                                                          \
        static Call *entry;                                                                         \
        if (!entry) entry = (Call *)dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), #name); \
        return entry(ARGUMENTS);                                                                    \
    }
LINKED(cuLaunchKernel)
LINKED(cuLaunchKernelEx)
