/* Exact job boundaries for cotenant's launch gate, from C and C++. Copy this file; there is no library to link,
 * except -ldl before glibc 2.34. Outside `cotenant exec` both calls do nothing.
 *
 * Neither call waits. Jobs that overlap, on one thread or several, count as one. */
#ifndef COTENANT_H
#define COTENANT_H

#include <dlfcn.h>
#include <string.h>

static inline void cotenant_tell_gate_(const char *name) {
    /* The null handle is RTLD_DEFAULT, whose name needs _GNU_SOURCE. */
    void *found = dlsym(NULL, name);
    void (*tell)(void);
    memcpy(&tell, &found, sizeof tell);
    if (found) tell();
}

/* A job begins. */
static inline void cotenant_job_begin(void) { cotenant_tell_gate_("cotenant_gate_job_begin"); }

/* The job is over once the work launched so far has ended. */
static inline void cotenant_job_end(void) { cotenant_tell_gate_("cotenant_gate_job_end"); }

#endif
