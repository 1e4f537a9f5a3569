/* Answers as NVIDIA's management library would on a host with two GPUs whose files are not in bus order. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9 };

int nvmlInit_v2(void) { return getenv("NO_DRIVER") ? DRIVER_NOT_LOADED : SUCCESS; }

const char *nvmlErrorString(int status) { return status == DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Not Supported"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 2;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    *device = (void *)(uintptr_t)(index + 1);
    return SUCCESS;
}

int nvmlDeviceGetMinorNumber(void *device, unsigned *minor) {
    *minor = 2 - (uintptr_t)device;
    return SUCCESS;
}

int nvmlDeviceGetName(void *device, char *name, unsigned size) {
    (void)device;
    snprintf(name, size, "Stand-in X1");
    return SUCCESS;
}

int nvmlDeviceGetCpuAffinity(void *device, unsigned words, unsigned long *cpus) {
    if ((uintptr_t)device == 2 || words == 0) return NOT_SUPPORTED;
    cpus[0] = 1;
    return SUCCESS;
}
