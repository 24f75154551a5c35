/* Two ranks check the parts of MPI that lean on the less usual parts of libucp. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                          \
    do {                                                                                          \
        if (!(condition)) {                                                                       \
            fprintf(stderr, "rank %d, %s, line %d: %s\n", rank, __func__, __LINE__, #condition);  \
            MPI_Abort(WORLD, 1);                                                                  \
        }                                                                                         \
    } while (0)

#define WORLD MPI_COMM_WORLD

/* Counts of integers. The longest message goes by rendezvous on every transport. */
enum { SHORT = 4, MEDIUM = 3000, LONG = 150000 };
static const int COUNTS[] = {SHORT, MEDIUM, LONG};

/* Whether a message finds its receive posted. */
enum arrival { EXPECTED, UNEXPECTED };

static int rank, peer;

/* The values `first`, `first + 1` and so on. */
static int *sequence(int count, int first) {
    int *values = malloc(count * sizeof *values);
    CHECK(values);
    for (int i = 0; i < count; i++) values[i] = first + i;
    return values;
}

static int is_sequence(const int *values, int count, int first) {
    for (int i = 0; i < count; i++)
        if (values[i] != first + i) return 0;
    return 1;
}

/* Where a rank's own values start. None is a value of a buffer from `blank`. */
static int first_of(int sender) { return (sender + 1) * 1000000; }

static int *blank(int count) { return sequence(count, 0); }

static int count_of(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

/* `count` integers, in blocks of `block` with gaps as long. */
static MPI_Datatype with_gaps(int count, int block) {
    MPI_Datatype type;
    MPI_Type_vector(count / block, block, 2 * block, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Where integer `i` of such a type lies. */
static int spread(int i, int block) { return i / block * 2 * block + i % block; }

/* MPICH packs short blocks through a generic type, and passes long ones as an IOV. */
static void derived_types(int count) {
    const int blocks[] = {1, count / 2, count};
    for (int from = 0; from < 3; from++) {
        for (int to = 0; to < 3; to++) {
            MPI_Datatype sent = with_gaps(count, blocks[from]);
            MPI_Datatype received = with_gaps(count, blocks[to]);
            int *out = sequence(2 * count, first_of(rank)), *in = blank(2 * count);
            MPI_Status status;
            MPI_Sendrecv(out, 1, sent, peer, 1, in, 1, received, peer, 1, WORLD, &status);
            CHECK(count_of(&status) == count);
            for (int i = 0; i < count; i++) {
                int place = spread(i, blocks[to]), gap = place + blocks[to];
                CHECK(in[place] == first_of(peer) + spread(i, blocks[from]) && in[gap] == gap);
            }
            MPI_Type_free(&sent), MPI_Type_free(&received);
            free(out), free(in);
        }
    }
}

static void truncation(int count, enum arrival arrival) {
    int *out = sequence(count, first_of(rank)), *in = blank(count), room = count / 2, class;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Request send, receive;
    MPI_Status status;
    if (arrival == UNEXPECTED) {
        MPI_Isend(out, count, MPI_INT, peer, 2, comm, &send);
        MPI_Probe(peer, 2, comm, MPI_STATUS_IGNORE);
    }
    MPI_Irecv(in, room, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &receive);
    if (arrival == EXPECTED) {
        MPI_Barrier(WORLD);
        MPI_Isend(out, count, MPI_INT, peer, 2, comm, &send);
    }
    MPI_Error_class(MPI_Wait(&receive, &status), &class);
    CHECK(class == MPI_ERR_TRUNCATE && status.MPI_SOURCE == peer && status.MPI_TAG == 2);
    CHECK(is_sequence(in + room, count - room, room));
    CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    MPI_Comm_free(&comm);
    free(out), free(in);
}

static void probes(int count) {
    int *out = sequence(count + 1, first_of(rank)), *in = blank(count), found;
    MPI_Request sends[2];
    MPI_Status status;
    MPI_Message removed;
    MPI_Isend(out, count, MPI_INT, peer, 3, WORLD, &sends[0]);
    MPI_Issend(out + 1, count, MPI_INT, peer, 3, WORLD, &sends[1]);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_SOURCE == peer && status.MPI_TAG == 3 && count_of(&status) == count);

    /* Once the first is removed, a receive matches the second. */
    MPI_Mprobe(peer, 3, WORLD, &removed, &status);
    MPI_Recv(in, count, MPI_INT, peer, 3, WORLD, &status);
    CHECK(is_sequence(in, count, first_of(peer) + 1));
    MPI_Iprobe(peer, 3, WORLD, &found, &status);
    CHECK(!found);
    MPI_Mrecv(in, count, MPI_INT, &removed, &status);
    CHECK(count_of(&status) == count && is_sequence(in, count, first_of(peer)));
    MPI_Waitall(2, sends, (MPI_Status[2]){0});
    free(out), free(in);
}

static void cancelled_receive(int count) {
    int *out = sequence(count, first_of(rank)), *in = blank(count), *unused = blank(count);
    int cancelled;
    MPI_Request receive;
    MPI_Status status;
    MPI_Irecv(unused, count, MPI_INT, peer, 4, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(out, count, MPI_INT, peer, 4, in, count, MPI_INT, peer, 4, WORLD, &status);
    CHECK(is_sequence(in, count, first_of(peer)) && is_sequence(unused, count, 0));
    free(out), free(in), free(unused);
}

/* Programs count on this, though the standard does not promise it. */
static void short_sends_are_buffered(void) {
    enum { MESSAGES = 2000 };
    for (int i = 0; i < MESSAGES; i++) MPI_Send(&i, 1, MPI_INT, peer, 5, WORLD);
    for (int i = 0, value; i < MESSAGES; i++) {
        MPI_Recv(&value, 1, MPI_INT, peer, 5, WORLD, MPI_STATUS_IGNORE);
        CHECK(value == i);
    }
}

static void puts_and_gets(MPI_Win window, const int *exposed, int count) {
    int *out = sequence(count, first_of(rank) + count), *in = blank(count);
    MPI_Win_fence(0, window);
    MPI_Put(out, count, MPI_INT, peer, 0, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(is_sequence(exposed, count, first_of(peer) + count));
    MPI_Get(in, count, MPI_INT, peer, 0, count, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(is_sequence(in, count, first_of(rank) + count));
    free(out), free(in);
}

/* Both ranks count in rank 0's first word, and try to claim its second. */
static void atomics(MPI_Win window, int *exposed) {
    enum { STEPS = 20 };
    int one = 1, unclaimed = -1, previous = -1, seen, winners;
    exposed[0] = 0, exposed[1] = unclaimed;
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    for (int i = 0; i < STEPS; i++, previous = seen) {
        MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Fetch_and_op(&one, &seen, MPI_INT, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        CHECK(seen > previous);
    }
    MPI_Compare_and_swap(&rank, &unclaimed, &seen, MPI_INT, 0, 1, window);
    MPI_Win_unlock(0, window);
    MPI_Allreduce(&(int){seen == unclaimed}, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(winners == 1);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(&seen, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_unlock(0, window);
    CHECK(seen == 4 * STEPS);
    MPI_Barrier(WORLD);
}

/* Windows and messages share an endpoint, and a flush that waited for the send would never end. */
static void flush_passes_an_unmatched_send(MPI_Win window, const int *exposed) {
    int *out = sequence(LONG, first_of(rank)), *in = blank(LONG);
    MPI_Request send;
    MPI_Win_lock_all(0, window);
    MPI_Isend(out, LONG, MPI_INT, peer, 6, WORLD, &send);
    MPI_Put(out, SHORT, MPI_INT, peer, 0, SHORT, MPI_INT, window);
    MPI_Win_flush(peer, window);
    MPI_Win_flush_all(window);
    MPI_Barrier(WORLD);
    MPI_Win_sync(window);
    CHECK(is_sequence(exposed, SHORT, first_of(peer)));
    MPI_Recv(in, LONG, MPI_INT, peer, 6, WORLD, MPI_STATUS_IGNORE);
    CHECK(is_sequence(in, LONG, first_of(peer)));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(window);
    free(out), free(in);
}

static void use_and_free(MPI_Win window, int *exposed) {
    for (int i = 0; i < 3; i++) puts_and_gets(window, exposed, COUNTS[i]);
    atomics(window, exposed);
    flush_passes_an_unmatched_send(window, exposed);
    MPI_Win_free(&window);
}

static void windows(void) {
    int *own = blank(LONG), *allocated;
    MPI_Win window;
    MPI_Win_create(own, LONG * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &window);
    use_and_free(window, own);
    free(own);
    MPI_Win_allocate(LONG * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &allocated, &window);
    use_and_free(window, allocated);
}

int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(size == 2);
    peer = 1 - rank;
    for (int i = 0; i < 3; i++) {
        derived_types(COUNTS[i]);
        truncation(COUNTS[i], EXPECTED);
#ifndef MPICH
        /* MPICH 5.0 never completes this receive, on UCX itself. */
        truncation(COUNTS[i], UNEXPECTED);
#endif
        probes(COUNTS[i]);
        cancelled_receive(COUNTS[i]);
    }
    short_sends_are_buffered();
    windows();
    MPI_Finalize();
    if (rank == 0) puts("all checks passed");
    return 0;
}
