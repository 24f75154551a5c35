/* Two PEs check OpenSHMEM on the symmetric heap and on static data. With the argument `mapped`, the
 * other PE's heap must be within reach of loads and stores. */

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                      \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            fprintf(stderr, "PE %d, %s, line %d: %s\n", me, __func__, __LINE__, #condition);  \
            shmem_global_exit(1);                                                             \
        }                                                                                     \
    } while (0)

enum { WORDS = 100000, STEPS = 50 };

struct symmetric {
    long words[WORDS];
    long flag, counter, claim;
    int narrow;
    unsigned long bits;
};

static struct symmetric in_static_data;
static int me, peer;

static long word(int writer, int count, int i) { return (writer + 1) * 1000000000L + count + i; }

static void puts_and_gets(struct symmetric *data, int count) {
    long *own = malloc(count * sizeof *own);
    CHECK(own);
    for (int i = 0; i < count; i++) own[i] = word(me, count, i);

    /* Only the fence keeps the flag behind the words. */
    shmem_long_put_nbi(data->words, own, count, peer);
    shmem_fence();
    shmem_long_p(&data->flag, count, peer);
    shmem_long_wait_until(&data->flag, SHMEM_CMP_EQ, count);
    for (int i = 0; i < count; i++) CHECK(data->words[i] == word(peer, count, i));
    shmem_barrier_all();

    memset(own, 0, count * sizeof *own);
    shmem_long_get_nbi(own, data->words, count, peer);
    shmem_quiet();
    for (int i = 0; i < count; i++) CHECK(own[i] == word(me, count, i));
    CHECK(shmem_long_g(&data->words[count - 1], peer) == word(me, count, count - 1));
    shmem_barrier_all();
    free(own);
}

/* Both PEs work on the words of PE 0. */
static void atomics(struct symmetric *data) {
    for (long i = 0, previous = -1; i < STEPS; i++) {
        shmem_long_atomic_add(&data->counter, 1L << 32, 0);
        shmem_int_atomic_inc(&data->narrow, 0);
        long seen = shmem_long_atomic_fetch_inc(&data->counter, 0);
        CHECK(seen > previous);
        previous = seen;
    }
    shmem_ulong_atomic_or(&data->bits, 3UL << 4 * me, 0);
    shmem_quiet();
    shmem_ulong_atomic_fetch_xor(&data->bits, 1UL << 4 * me, 0);
    long claimed = shmem_long_atomic_compare_swap(&data->claim, 0, me + 1, 0);
    shmem_barrier_all();

    CHECK(shmem_long_atomic_fetch(&data->counter, 0) == 2 * STEPS * ((1L << 32) + 1));
    CHECK(shmem_int_atomic_fetch(&data->narrow, 0) == 2 * STEPS);
    CHECK(shmem_long_atomic_fetch(&data->claim, 0) == (claimed ? peer : me) + 1);
    shmem_barrier_all();
    if (me == 1) {
        CHECK(shmem_ulong_atomic_fetch_and(&data->bits, 0xf, 0) == 0x22);
        CHECK(shmem_ulong_atomic_swap(&data->bits, 0, 0) == 0x2);
    }
    shmem_barrier_all();
}

static void pointers(struct symmetric *data, int must_be_mapped) {
    CHECK(shmem_ptr(data, me) == data);
    long *theirs = shmem_ptr(&data->words[7], peer);
    CHECK(theirs || !must_be_mapped);
    if (theirs) *theirs = -1 - me;
    shmem_barrier_all();
    if (theirs) CHECK(data->words[7] == -1 - peer);
    shmem_barrier_all();
}

static void check(struct symmetric *data, int must_be_mapped) {
    for (int count = 1; count <= WORDS; count *= 10) puts_and_gets(data, count);
    atomics(data);
    pointers(data, must_be_mapped);
}

int main(int argc, char **argv) {
    shmem_init();
    me = shmem_my_pe(), peer = 1 - me;
    CHECK(shmem_n_pes() == 2);
    struct symmetric *in_heap = shmem_calloc(1, sizeof *in_heap);
    CHECK(in_heap);
    shmem_barrier_all();
    check(in_heap, argc > 1 && strcmp(argv[1], "mapped") == 0);
    check(&in_static_data, 0);
    shmem_free(in_heap);
    shmem_finalize();
    if (me == 0) puts("all checks passed");
    return 0;
}
