/* Stands in for NVIDIA's driver library, with three GPUs of 16 GiB.
 *
 * A file in $STAND_IN_GPUS named "GPU-PID-MEBIBYTES" is a process that computes on that GPU.
 */
#include <dirent.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7 };

typedef struct {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} Process;

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 3;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *handle) {
    *handle = index + 1;
    return SUCCESS;
}

int nvmlDeviceGetName(uintptr_t handle, char *name, unsigned size) {
    snprintf(name, size, "NVIDIA T4");
    return SUCCESS;
}

/* The folder's name makes it unique, so that tests which run side by side lock their own GPUs. */
int nvmlDeviceGetUUID(uintptr_t handle, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-%d-%s", (int)handle - 1, strrchr(getenv("STAND_IN_GPUS"), '/') + 1);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(uintptr_t handle, unsigned long long *total_free_used) {
    total_free_used[0] = 16ULL << 30;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t handle, unsigned *count, Process *processes) {
    unsigned room = *count, gpu, pid, mebibytes;
    DIR *folder = opendir(getenv("STAND_IN_GPUS"));
    *count = 0;
    for (struct dirent *file; (file = readdir(folder));) {
        if (sscanf(file->d_name, "%u-%u-%u", &gpu, &pid, &mebibytes) != 3 || gpu != handle - 1)
            continue;
        if (*count < room)
            processes[*count] = (Process){pid, (unsigned long long)mebibytes << 20};
        ++*count;
    }
    closedir(folder);
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
