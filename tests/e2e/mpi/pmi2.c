/* Over PMI-2, each rank reads what the next rank has put, and what the first rank of its node has. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(call) \
    if ((call) != PMI2_SUCCESS) \
    return fprintf(stderr, "%s failed\n", #call), 1

int main(void) {
    int spawned, size, rank, application, length, found;
    char job[64], key[64], own[64], next[64], first[64], mapping[64];
    MUST(PMI2_Init(&spawned, &size, &rank, &application));
    MUST(PMI2_Job_GetId(job, sizeof job));
    MUST(PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found));

    sprintf(key, "key%d", rank);
    sprintf(own, "r=%d", rank);
    MUST(PMI2_KVS_Put(key, own));
    MUST(PMI2_KVS_Fence());
    sprintf(key, "key%d", (rank + 1) % size);
    MUST(PMI2_KVS_Get(job, PMI2_ID_NULL, key, next, sizeof next, &length));

    if (atoi(getenv("SLURM_LOCALID")) == 0)
        MUST(PMI2_Info_PutNodeAttr("first", own));
    MUST(PMI2_Info_GetNodeAttr("first", first, sizeof first, &found, 1));
    printf("%d/%d next %s first %s %s\n", rank, size, next, first, mapping);
    return PMI2_Finalize();
}
