/* Adds up the ranks' numbers. With `abort`, `leave` or `skip` and a rank, that rank fails in that way. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    const char *fault = argc > 2 ? argv[1] : "";
    int culprit = argc > 2 ? atoi(argv[2]) : -1;
    if (!strcmp(fault, "skip") && atoi(getenv("SLURM_PROCID")) == culprit)
        return 3;

    int rank, size, neighbours, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (!strcmp(fault, "abort") && rank == culprit)
        MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(fault, "leave") && rank == culprit)
        return 0;
    /* Only the launcher can end these, and they leave the processors to other tests. */
    while (*fault)
        pause();

    MPI_Comm node;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    int number = rank + 1;
    MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d/%d %s*%d sum %d\n", rank, size, getenv("SLURMD_NODENAME"), neighbours, sum);
    fflush(stdout);
    return MPI_Finalize();
}
