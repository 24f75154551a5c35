/* Several threads, on shared workers or with one each. */
#include "support/inbox.h"

enum { THREADS = 4 };

struct job {
    struct pair pair;
    struct window counter;
    size_t index;
};

static size_t rounds(void)
{
    return capped_count(200) / THREADS;
}

static void run_threads(void *(*body)(void *), struct job job)
{
    pthread_t threads[THREADS];
    struct job jobs[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        jobs[i] = job;
        jobs[i].index = i;
        CHECK_EQ(pthread_create(&threads[i], NULL, body, &jobs[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

static struct pair new_shared_pair(void)
{
    return new_pair_with(CONTEXT_WITH(.features = FEATURES, .mt_workers_shared = 1),
                         WORKER_WITH(.thread_mode = UCS_THREAD_MODE_MULTI));
}

static struct job *take_job(void *argument)
{
    struct job *job = argument;
    drive(job->pair.a.worker);
    drive(job->pair.b.worker);
    return job;
}

static void *exchange_tags(void *argument)
{
    struct job *job = take_job(argument);
    const size_t sizes[] = {8, 3000, 100000};
    uint8_t *bytes = random_bytes(100000 + rounds());
    for (size_t round = 0; round < rounds(); round++) {
        const size_t size = sizes[round % COUNT_OF(sizes)];
        bool is_from_a = (round + job->index) % 2;
        void *send = ucp_tag_send_nbx(is_from_a ? job->pair.a_to_b : job->pair.b_to_a,
                                      bytes + round, size, job->index, PLAIN);
        EXPECT_MESSAGE(is_from_a ? job->pair.b.worker : job->pair.a.worker, job->index,
                       bytes + round, size);
        DONE(send);
    }
    return NULL;
}

TEST(threads_exchange_tagged_messages_on_shared_workers)
{
    run_threads(exchange_tags, (struct job){.pair = new_shared_pair()});
}

static void *move_lists(void *argument)
{
    struct job *job = take_job(argument);
    enum { COUNT = 64, BLOCK = 512, SIZE = COUNT * BLOCK };
    struct window window = window_on(&job->pair, blank(SIZE), SIZE);
    uint8_t *local = blank(SIZE), *fresh = random_bytes(SIZE + rounds());
    ucp_mem_h memory = new_mapping(job->pair.a.context, MAP_WITH(.address = local, .length = SIZE));
    struct block_list list = {local, memory, window.address, window.key, COUNT, BLOCK};
    for (size_t round = 0; round < rounds(); round++) {
        enum direction direction = round % 2;
        memcpy(direction == PUT ? local : window.bytes, fresh + round, SIZE);
        post_blocks(job->pair.a_to_b, direction, &list);
        DONE(ucp_ep_flush_nbx(job->pair.a_to_b, PLAIN));
        CHECK_BLOCKS(&list, local, window.bytes);

        const uint64_t one = 1;
        DONE(ucp_atomic_op_nbx(job->pair.a_to_b, UCP_ATOMIC_OP_ADD, &one, 1, job->counter.address,
                               job->counter.key, WITH(.datatype = ucp_dt_make_contig(8))));
    }
    return NULL;
}

TEST(threads_map_memory_and_post_lists_and_atomics_on_one_endpoint)
{
    struct job job = {.pair = new_shared_pair()};
    job.counter = window_on(&job.pair, zeroed(8), 8);
    run_threads(move_lists, job);
    DONE(ucp_worker_flush_nbx(job.pair.a.worker, PLAIN));
    CHECK_EQ(*(uint64_t *)job.counter.bytes, THREADS * rounds());
}

static void *send_notices(void *argument)
{
    struct job *job = take_job(argument);
    for (size_t round = 0; round < rounds(); round++)
        DONE(ucp_am_send_nbx(job->pair.a_to_b, 1, &job->index, sizeof job->index, &round,
                             sizeof round, WITH(.flags = UCP_AM_SEND_FLAG_EAGER)));
    return NULL;
}

/* The inbox has no lock, as NIXL's list of notices has none. */
TEST(a_workers_handler_runs_in_one_thread_at_a_time_and_in_order)
{
    struct job job = {.pair = new_shared_pair()};
    struct inbox *inbox = new_inbox(job.pair.b.worker, 1, RECEIVE);
    run_threads(send_notices, job);
    size_t next[THREADS] = {0};
    for (size_t i = 0; i < THREADS * rounds(); i++) {
        struct message *message = next_message(inbox);
        size_t thread = *(size_t *)message->header;
        CHECK(thread < THREADS);
        CHECK_EQ(*(size_t *)message->data, next[thread]++);
    }
}

static void *use_own_worker(void *argument)
{
    struct job *job = argument;
    struct pair own = job->pair;
    own.a.worker = new_worker(own.a.context, WORKER_WITH(0));
    own.a_to_b = connect_to(own.a.worker, own.b.worker);
    struct window window = window_on(&own, blank(5000), 5000);
    uint8_t *sent = random_bytes(5000);
    DONE(ucp_put_nbx(own.a_to_b, sent, 5000, window.address, window.key, PLAIN));
    DONE(ucp_ep_flush_nbx(own.a_to_b, PLAIN));
    CHECK_BYTES(window.bytes, sent, 5000);
    release_now(window.key);
    DONE(close_endpoint(own.a_to_b, 0));
    release_now(own.a.worker);
    return NULL;
}

TEST(threads_make_and_destroy_their_own_workers_on_one_context)
{
    struct job job = {.pair = new_shared_pair()};
    drive_in_background(job.pair.b.worker);
    run_threads(use_own_worker, job);
}
