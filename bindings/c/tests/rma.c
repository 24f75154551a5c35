/* Puts, gets, fences and flushes. */
#include "support/inbox.h"

static void check_puts_and_gets(const struct pair *pair, struct window window)
{
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size), *reused = copy_of(sent, size), *got = blank(size + 8);
        memset(window.bytes, BLANK, size + 16);
        DONE(ucp_put_nbx(pair->a_to_b, reused, size, window.address + 3, window.key, PLAIN));
        memset(reused, 0, size);
        DONE(ucp_ep_flush_nbx(pair->a_to_b, PLAIN));
        CHECK_BLANK(window.bytes, 3);
        CHECK_BYTES(window.bytes + 3, sent, size);
        CHECK_BLANK(window.bytes + 3 + size, 13);

        DONE(ucp_get_nbx(pair->a_to_b, got, size, window.address + 3, window.key, PLAIN));
        CHECK_BYTES(got, sent, size);
        CHECK_BLANK(got + size, 8);
    }
}

TEST(every_size_is_put_and_got_in_the_programs_memory)
{
    struct pair pair = new_pair();
    check_puts_and_gets(&pair, window_on(&pair, blank(LONG_SIZE + 16), LONG_SIZE + 16));
}

TEST(every_size_is_put_and_got_in_allocated_memory)
{
    struct pair pair = new_pair();
    check_puts_and_gets(&pair, window_with(&pair, MAP_WITH(.length = LONG_SIZE + 16,
                                                           .flags = UCP_MEM_MAP_ALLOCATE)));
}

TEST(a_worker_flush_covers_the_puts_and_gets_of_every_endpoint)
{
    struct node origin = new_node();
    enum { TARGETS = 3, SIZE = 100000 };
    struct window windows[TARGETS];
    uint8_t *sent = random_bytes(SIZE), *got = blank(TARGETS * SIZE);
    for (size_t i = 0; i < TARGETS; i++) {
        struct pair pair = {.a = origin, .b = new_node()};
        pair.a_to_b = connect_to(origin.worker, pair.b.worker);
        windows[i] = window_on(&pair, random_bytes(2 * SIZE), 2 * SIZE);
        void *requests[] = {
            ucp_put_nbx(pair.a_to_b, sent, SIZE, windows[i].address, windows[i].key, PLAIN),
            ucp_get_nbx(pair.a_to_b, got + i * SIZE, SIZE, windows[i].address + SIZE,
                        windows[i].key, PLAIN),
        };
        for (size_t j = 0; j < COUNT_OF(requests); j++)
            if (requests[j])
                ucp_request_free(REQUEST(requests[j]));
    }
    struct outcome outcome = {0};
    void *flush = ucp_worker_flush_nbx(origin.worker, WITH(ON_SEND(&outcome)));
    DONE(flush);
    CHECK_EQ(outcome.calls, flush != NULL);
    for (size_t i = 0; i < TARGETS; i++) {
        CHECK_BYTES(windows[i].bytes, sent, SIZE);
        CHECK_BYTES(got + i * SIZE, windows[i].bytes + SIZE, SIZE);
    }
}

TEST(a_flush_with_nothing_to_do_completes)
{
    DONE(ucp_worker_flush_nbx(new_node().worker, PLAIN));
    struct pair pair = new_pair();
    DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
    DONE(ucp_worker_flush_nbx(pair.b.worker, PLAIN));
}

/* MPI_Win_flush must return although an MPI_Isend has yet to be received. */
TEST(a_flush_or_a_fence_does_not_wait_for_an_unmatched_send)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, blank(16), 16);
    uint8_t *sent = random_bytes(LONG_SIZE);
    void *sends[] = {ucp_tag_send_nbx(pair.a_to_b, sent, LONG_SIZE, 1, PLAIN),
                     ucp_tag_send_sync_nbx(pair.a_to_b, sent, 8, 2, PLAIN)};
    DONE(ucp_put_nbx(pair.a_to_b, sent, 8, window.address, window.key, PLAIN));
    DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
    CHECK_BYTES(window.bytes, sent, 8);
    OK(ucp_worker_fence(pair.a.worker));
    DONE(ucp_put_nbx(pair.a_to_b, sent + 8, 8, window.address + 8, window.key, PLAIN));
    DONE(ucp_worker_flush_nbx(pair.a.worker, PLAIN));
    CHECK_BYTES(window.bytes, sent, 16);

    EXPECT_MESSAGE(pair.b.worker, 1, sent, LONG_SIZE);
    EXPECT_MESSAGE(pair.b.worker, 2, sent, 8);
    DONE(sends[0]);
    DONE(sends[1]);
}

TEST(a_fence_orders_a_put_before_later_puts_gets_and_atomics)
{
    struct pair pair = new_pair();
    /* UCX's fence blocks until the target has answered. */
    drive_in_background(pair.b.worker);
    const size_t size = LONG_SIZE, last = size - 8;
    struct window window = window_on(&pair, blank(size), size);
    const uint32_t hints[] = {0, UCP_OP_ATTR_FLAG_MULTI_SEND};
    for (size_t i = 0; i < 3 * COUNT_OF(hints); i++) {
        note("round %zu", i);
        uint8_t *sent = random_bytes(size);
        uint64_t word = 0x1122334455667788, old = 0, address = window.address + last;
        void *first = ucp_put_nbx(pair.a_to_b, sent, size, window.address, window.key,
                                  WITH(.op_attr_mask = hints[i / 3]));
        OK(ucp_worker_fence(pair.a.worker));
        if (i % 3 == 0) {
            DONE(ucp_put_nbx(pair.a_to_b, &word, 8, address, window.key, PLAIN));
        } else if (i % 3 == 1) {
            DONE(ucp_get_nbx(pair.a_to_b, &word, 8, address, window.key, PLAIN));
            CHECK_BYTES(&word, sent + last, 8);
        } else {
            DONE(ucp_atomic_op_nbx(pair.a_to_b, UCP_ATOMIC_OP_SWAP, &word, 1, address, window.key,
                                   WITH(.datatype = ucp_dt_make_contig(8), .reply_buffer = &old)));
            CHECK_BYTES(&old, sent + last, 8);
        }
        DONE(first);
        DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
        CHECK_BYTES(window.bytes, sent, last);
        CHECK_BYTES(window.bytes + last, &word, 8);
    }
}

static struct block_list new_list(const struct pair *pair, size_t count, size_t block_size)
{
    const size_t size = count * block_size;
    struct window window = window_on(pair, random_bytes(size), size);
    uint8_t *local = random_bytes(size);
    ucp_mem_h memory = new_mapping(pair->a.context, MAP_WITH(.address = local, .length = size));
    return (struct block_list){local, memory, window.address, window.key, count, block_size};
}

static void check_lists(enum direction direction)
{
    struct pair pair = new_pair();
    struct inbox *notices = new_inbox(pair.b.worker, 1, RECEIVE);
    const size_t shapes[][2] = {{1, 100}, {20000, 24}, {4096, KIB}, {30, 64 * KIB}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        note("%zu blocks of %zu bytes", shapes[i][0], shapes[i][1]);
        struct block_list list = new_list(&pair, capped_count(shapes[i][0]), shapes[i][1]);
        uint8_t *remote = (uint8_t *)list.remote;
        uint8_t *source =
            copy_of(direction == PUT ? list.local : remote, list.count * list.block_size);
        post_blocks(pair.a_to_b, direction, &list);
        DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
        CHECK_BLOCKS(&list, direction == PUT ? source : list.local,
                     direction == PUT ? remote : source);
        DONE(ucp_am_send_nbx(pair.a_to_b, 1, NULL, 0, &i, sizeof i,
                             WITH(.flags = UCP_AM_SEND_FLAG_EAGER)));
        CHECK_BYTES(next_message(notices)->data, &i, sizeof i);
    }
}

TEST(a_flush_completes_thousands_of_gets_whose_requests_were_freed)
{
    check_lists(GET);
}

TEST(a_flush_completes_thousands_of_puts_whose_requests_were_freed)
{
    check_lists(PUT);
}

TEST(operations_posted_together_each_complete_with_no_flush)
{
    /* Runs of three share a direction, runs of five a key, and runs of seven an endpoint. */
    enum { COUNT = 420, SIZE = 512 };
    struct pair pairs[2] = {new_pair()};
    pairs[1] = (struct pair){.a = pairs[0].a, .b = new_node()};
    pairs[1].a_to_b = connect_to(pairs[1].a.worker, pairs[1].b.worker);
    struct window windows[2][2];
    for (size_t i = 0; i < 4; i++)
        windows[i / 2][i % 2] = window_on(&pairs[i / 2], random_bytes(COUNT * SIZE), COUNT * SIZE);

    uint8_t *local = random_bytes(COUNT * SIZE), *sources[COUNT], *destinations[COUNT];
    struct outcome *outcomes = zeroed(COUNT * sizeof *outcomes);
    void *requests[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        const struct window *window = &windows[i / 7 % 2][i / 5 % 2];
        ucp_ep_h endpoint = pairs[i / 7 % 2].a_to_b;
        uint8_t *near = local + i * SIZE, *far = window->bytes + i * SIZE;
        bool is_put = i / 3 % 2;
        sources[i] = copy_of(is_put ? near : far, SIZE);
        destinations[i] = is_put ? far : near;
        ucp_request_param_t *params = WITH(MULTI_SEND, ON_SEND(&outcomes[i]));
        requests[i] = is_put
                          ? ucp_put_nbx(endpoint, near, SIZE, (uintptr_t)far, window->key, params)
                          : ucp_get_nbx(endpoint, near, SIZE, (uintptr_t)far, window->key, params);
    }
    for (size_t i = 0; i < COUNT; i++) {
        note("operation %zu", i);
        DONE(requests[i]);
        CHECK_EQ(outcomes[i].calls, requests[i] != NULL);
        UNTIL(memcmp(destinations[i], sources[i], SIZE) == 0);
    }
}
