// Prints the size of its world and of its node. Then rank 3 does what the argument says, while the others wait for it.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, size, neighbours;
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&(int){1}, &size, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    printf("world %d, node %d\n", size, neighbours);
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);

    const char *deed = argc > 1 && rank == 3 ? argv[1] : "";
    if (!strcmp(deed, "exit")) exit(7);
    if (!strcmp(deed, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(deed, "crash")) raise(SIGKILL);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
