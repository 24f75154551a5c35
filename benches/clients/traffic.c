/* Ping-pongs and windows of messages between two MPI ranks.
 *
 * A benchmark that sends one unchanged buffer flatters a copy that stays in one core's cache. Here
 * the sender writes every message, and the receiver reads and checks it.
 *
 * Usage: traffic ORDERS, where each rank has a named pipe of its own. Rank 0 prints `libucp PATH`.
 * It answers each order `PATTERN BYTES SECONDS` with `time MICROSECONDS`, for one message one way.
 * Between orders the ranks sleep, so that another job can take its turn. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

enum { SHORTEST = 8, LONGEST = 1 << 20, WINDOW = 64, CACHE_LINE = 64, PAGE = 4096 };
enum { DATA, ACKNOWLEDGEMENT };

static int rank, peer;
static char *memory;
/* Both ranks count the messages, whose contents follow from their number. */
static uint64_t messages;

static void fail(const char *reason) {
    fprintf(stderr, "rank %d: %s\n", rank, reason);
    MPI_Abort(WORLD, 1);
}

static void *buffer(int index, int size) {
    return memory + (size_t)index * (size < CACHE_LINE ? CACHE_LINE : size);
}

static void *write_message(uint64_t *words, int size) {
    uint64_t value = ++messages;
    for (int i = 0; i < size / 8; i++) words[i] = value;
    return words;
}

static void read_message(const uint64_t *words, int size) {
    uint64_t value = ++messages, wrong = 0;
    for (int i = 0; i < size / 8; i++) wrong |= words[i] ^ value;
    if (wrong) fail("a message is wrong");
}

static void ping_pong(int size) {
    for (int sender = 0; sender < 2; sender++) {
        void *own = buffer(sender, size);
        if (rank == sender) {
            MPI_Send(write_message(own, size), size, MPI_BYTE, peer, DATA, WORLD);
        } else {
            MPI_Recv(own, size, MPI_BYTE, peer, DATA, WORLD, MPI_STATUS_IGNORE);
            read_message(own, size);
        }
    }
}

static void window(int size) {
    MPI_Request requests[WINDOW];
    if (rank == 0) {
        for (int i = 0; i < WINDOW; i++) {
            void *message = write_message(buffer(i, size), size);
            MPI_Isend(message, size, MPI_BYTE, peer, DATA, WORLD, &requests[i]);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        MPI_Recv(NULL, 0, MPI_BYTE, peer, ACKNOWLEDGEMENT, WORLD, MPI_STATUS_IGNORE);
    } else {
        for (int i = 0; i < WINDOW; i++)
            MPI_Irecv(buffer(i, size), size, MPI_BYTE, peer, DATA, WORLD, &requests[i]);
        for (int i = 0; i < WINDOW; i++) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            read_message(buffer(i, size), size);
        }
        MPI_Send(NULL, 0, MPI_BYTE, peer, ACKNOWLEDGEMENT, WORLD);
    }
}

/* The seconds that `count` steps took rank 0. */
static double timed(void (*step)(int), int size, long count) {
    MPI_Barrier(WORLD);
    double began = MPI_Wtime();
    for (long i = 0; i < count; i++) step(size);
    double seconds = MPI_Wtime() - began;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
    return seconds;
}

/* The microseconds of one message, measured for about so many seconds. */
static double measure(void (*step)(int), int size, double seconds) {
    /* The first step may connect or allocate. The next few warm up, and tell how many will fit. */
    timed(step, size, 1);
    long count = 1;
    double trial;
    while ((trial = timed(step, size, count)) < seconds / 10) count *= 2;
    count = count * seconds / trial + 1;

    uint64_t before = messages;
    double microseconds = 1e6 * timed(step, size, count);
    return microseconds / (messages - before);
}

static void serve(FILE *orders) {
    char pattern[16];
    int size;
    double seconds;
    while (fscanf(orders, "%15s %d %lf", pattern, &size, &seconds) == 3) {
        if (size < SHORTEST || size > LONGEST || size % 8) fail("no such size");
        double time = measure(strcmp(pattern, "window") ? ping_pong : window, size, seconds);
        if (rank == 0) printf("time %g\n", time);
    }
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    FILE *orders = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (ranks != 2 || !orders) fail("it takes two ranks, each with a pipe of orders");
    setlinebuf(stdout);
    peer = 1 - rank;
    if (!(memory = aligned_alloc(PAGE, WINDOW * LONGEST))) fail("out of memory");
    memset(memory, 0xff, WINDOW * LONGEST);

    Dl_info library;
    if (!dladdr(dlsym(RTLD_DEFAULT, "ucp_tag_send_nbx"), &library)) fail("no libucp is loaded");
    if (rank == 0) printf("libucp %s\n", library.dli_fname);
    serve(orders);
    MPI_Finalize();
    return 0;
}
