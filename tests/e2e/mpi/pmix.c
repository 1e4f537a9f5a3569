/* Over PMIx, each rank fetches the next rank's value with no fence. Then the even and the odd ranks meet apart. */
#include <pmix.h>
#include <stdio.h>

#define MUST(call) \
    if ((call) != PMIX_SUCCESS) \
    return fprintf(stderr, "%s failed\n", #call), 1

int main(void) {
    pmix_proc_t self, other, group[16];
    pmix_value_t *size, *fetched;
    MUST(PMIx_Init(&self, NULL, 0));
    other = self;
    other.rank = PMIX_RANK_WILDCARD;
    MUST(PMIx_Get(&other, PMIX_JOB_SIZE, NULL, 0, &size));

    pmix_value_t own = {.type = PMIX_UINT32, .data.uint32 = self.rank * 10};
    MUST(PMIx_Put(PMIX_GLOBAL, "tenfold", &own));
    MUST(PMIx_Commit());
    other.rank = (self.rank + 1) % size->data.uint32;
    MUST(PMIx_Get(&other, "tenfold", NULL, 0, &fetched));

    size_t members = 0;
    for (other.rank = self.rank % 2; other.rank < size->data.uint32; other.rank += 2)
        group[members++] = other;
    MUST(PMIx_Fence(group, members, NULL, 0));
    MUST(PMIx_Fence(NULL, 0, NULL, 0));
    printf("%u fetched %u\n", self.rank, fetched->data.uint32);
    return PMIx_Finalize(NULL, 0);
}
