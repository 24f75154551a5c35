/* A peer in another process, which may be killed or stopped. */
#include "support/peer.h"

#include <poll.h>

struct link {
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    ucp_rkey_h key;
};

static struct link link_to(struct peer *peer, ucp_worker_h worker, const ucp_ep_params_t *params)
{
    struct link link = {worker, .endpoint = new_endpoint(worker, params)};
    greet(worker, link.endpoint);
    link.key = unpack_key(link.endpoint, peer->told.key);
    return link;
}

/* In one process, a library could pass the other cases by using the peer's addresses as its own. */
TEST(messages_puts_gets_and_atomics_reach_another_process, OWN_PROCESS)
{
    enum { COUNT = 256, BLOCK = 1024, SIZE = COUNT * BLOCK };
    uint8_t *original = random_bytes(SIZE), *inherited = copy_of(original, SIZE);
    struct peer *peer = start_peer(expose_in_place, inherited, SIZE);
    memset(inherited, BLANK, SIZE);
    struct link link = link_to(peer, new_node().worker, ENDPOINT_WITH(TO_PEER(peer)));
    FOR_EACH_SIZE(size)
        check_echo(link.worker, link.endpoint, size);

    struct block_list list = {blank(SIZE), NULL, peer->told.window, link.key, COUNT, BLOCK};
    post_blocks(link.endpoint, GET, &list);
    DONE(ucp_ep_flush_nbx(link.endpoint, PLAIN));
    CHECK_BLOCKS(&list, list.local, original);

    list.local = random_bytes(SIZE);
    post_blocks(link.endpoint, PUT, &list);
    DONE(ucp_ep_flush_nbx(link.endpoint, PLAIN));
    uint8_t *got = blank(SIZE);
    DONE(ucp_get_nbx(link.endpoint, got, SIZE, list.remote, link.key, PLAIN));
    CHECK_BLOCKS(&list, list.local, got);

    uint64_t operand = 1, old;
    DONE(ucp_atomic_op_nbx(link.endpoint, UCP_ATOMIC_OP_ADD, &operand, 1, list.remote, link.key,
                           WITH(.datatype = ucp_dt_make_contig(8), .reply_buffer = &old)));
    CHECK_BYTES(&old, got, 8);
    CHECK_BLANK(inherited, SIZE);
}

static ucp_mem_h expose_allocated(ucp_context_h context, void **bytes, size_t length)
{
    ucp_mem_h memory =
        new_mapping(context, MAP_WITH(.length = length, .flags = UCP_MEM_MAP_ALLOCATE));
    *bytes = memcpy(query_mapping(memory).address, *bytes, length);
    return memory;
}

/* This is shmem_ptr. */
TEST(a_key_gives_a_pointer_to_allocated_memory_except_over_tcp, OWN_PROCESS)
{
    uint8_t *original = random_bytes(8 * KIB), *stored = random_bytes(100), *got = blank(100);
    struct peer *peer = start_peer(expose_allocated, original, 8 * KIB);
    struct link link = link_to(peer, new_node().worker, ENDPOINT_WITH(TO_PEER(peer)));
    void *pointer;
    ucs_status_t status = ucp_rkey_ptr(link.key, peer->told.window + 5000, &pointer);
    if (is_over_tcp()) {
        REFUSED(status);
        return;
    }
    OK(status);
    CHECK_BYTES(pointer, original + 5000, 100);
    memcpy(pointer, stored, 100);
    DONE(ucp_get_nbx(link.endpoint, got, 100, peer->told.window + 5000, link.key, PLAIN));
    CHECK_BYTES(got, stored, 100);
}

TEST(a_killed_peer_fails_its_endpoint_and_requests_and_no_others, OWN_PROCESS)
{
    struct peer *victim = start_plain_peer(), *survivor = start_plain_peer();
    ucp_worker_h worker = new_node().worker;
    struct failure *failure = NEW(struct failure), *no_failure = NEW(struct failure);
    struct link lost = link_to(victim, worker, ENDPOINT_WITH(TO_PEER(victim), ON_FAILURE(failure)));
    struct link kept =
        link_to(survivor, worker, ENDPOINT_WITH(TO_PEER(survivor), ON_FAILURE(no_failure)));
    uint8_t *bytes = random_bytes(LONG_SIZE);
    struct outcome outcome = {0};
    void *send =
        REQUEST(ucp_tag_send_sync_nbx(lost.endpoint, bytes, LONG_SIZE, 1, WITH(ON_SEND(&outcome))));
    void *receive = REQUEST(ucp_tag_recv_nbx(worker, blank(8), 8, 2, ALL_BITS, PLAIN));
    settle();

    kill_peer(victim);
    UNTIL(failure->calls);
    CHECK(failure->endpoint == lost.endpoint);
    /* NIXL and UCXX take these two to mean that the peer has gone. */
    CHECK(failure->status == UCS_ERR_CONNECTION_RESET ||
          failure->status == UCS_ERR_ENDPOINT_TIMEOUT);
    REFUSED(FINISH(send));
    CHECK(outcome.calls == 1 && outcome.status != UCS_OK);
    REFUSED(FINISH(ucp_tag_send_nbx(lost.endpoint, bytes, 8, 1, PLAIN)));
    REFUSED(FINISH(ucp_am_send_nbx(lost.endpoint, 1, NULL, 0, bytes, 8, PLAIN)));
    REFUSED(FINISH(ucp_get_nbx(lost.endpoint, bytes, 8, victim->told.window, lost.key, PLAIN)));

    check_echo(worker, kept.endpoint, 1000);
    CHECK(failure->calls == 1 && no_failure->calls == 0);
    /* A receive belongs to the worker, and not to any peer. */
    CHECK_EQ(ucp_request_check_status(receive), UCS_INPROGRESS);
    ucp_request_cancel(worker, receive);
    CHECK_EQ(FINISH(receive), UCS_ERR_CANCELED);
}

static void close_at_once(void *failure, ucp_ep_h endpoint, ucs_status_t status)
{
    record_failure(failure, endpoint, status);
    void *request = close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE);
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
}

/* As in NIXL, the worker is shared and sleeps, and the key outlives its endpoint. */
TEST(the_callback_may_close_the_endpoint_of_a_peer_killed_during_a_list, OWN_PROCESS)
{
    enum { COUNT = 256, BLOCK = 1024, SIZE = COUNT * BLOCK };
    struct peer *peer = start_peer(expose_in_place, random_bytes(SIZE), SIZE);
    ucp_context_h context =
        new_context(CONTEXT_WITH(.features = FEATURES | UCP_FEATURE_WAKEUP), NULL);
    ucp_worker_h worker = new_worker(context, WORKER_WITH(.thread_mode = UCS_THREAD_MODE_MULTI));
    struct failure *failure = NEW(struct failure);
    struct link link = link_to(peer, worker,
                               ENDPOINT_WITH(TO_PEER(peer), .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                             .err_handler = {close_at_once, failure}));
    stop_peer(peer);
    struct block_list list = {blank(SIZE), NULL, peer->told.window, link.key, COUNT, BLOCK};
    post_blocks(link.endpoint, GET, &list);
    void *flush = ucp_ep_flush_nbx(link.endpoint, PLAIN);
    void *send = REQUEST(ucp_tag_send_sync_nbx(link.endpoint, "lost", 4, 1, PLAIN));
    kill_peer(peer);

    struct pollfd descriptor = {.events = POLLIN};
    OK(ucp_worker_get_efd(worker, &descriptor.fd));
    while (!failure->calls)
        if (!ucp_worker_progress(worker) && !failure->calls && ucp_worker_arm(worker) == UCS_OK)
            poll(&descriptor, 1, -1);
    REFUSED(FINISH(send));
    /* Shared memory can be read while its owner is stopped. */
    if (FINISH(flush) == UCS_OK)
        CHECK(!is_over_tcp());
    settle();
    CHECK_EQ(failure->calls, 1);
}

static struct peer *start_peer_with_short_time_outs(void)
{
    set_variable("UCX_KEEPALIVE_TIMEOUT", "1s");
    set_variable("UCX_CONNECT_TIMEOUT", "1s");
    return start_plain_peer();
}

/* Longer than the time-outs of two transports. */
#define STOP_SECONDS 2.5

TEST(a_stopped_peer_is_not_lost, UCXIDE_ONLY | OWN_PROCESS)
{
    struct peer *peer = start_peer_with_short_time_outs();
    struct link link = link_to(peer, new_node().worker, ENDPOINT_WITH(TO_PEER(peer)));
    stop_peer(peer);
    uint8_t *sent = random_bytes(1000);
    void *send = REQUEST(ucp_tag_send_sync_nbx(link.endpoint, sent, 1000, ECHO_TAG, PLAIN));
    progress_for(STOP_SECONDS);
    CHECK_EQ(ucp_request_check_status(send), UCS_INPROGRESS);
    continue_peer(peer);
    DONE(send);
    EXPECT_MESSAGE(link.worker, ECHO_TAG, sent, 1000);
}

TEST(a_stopped_peer_is_waited_for_by_a_new_endpoint, UCXIDE_ONLY | OWN_PROCESS)
{
    struct peer *peer = start_peer_with_short_time_outs();
    stop_peer(peer);
    ucp_worker_h worker = new_node().worker;
    ucp_ep_h endpoint = new_endpoint(worker, ENDPOINT_WITH(TO_PEER(peer)));
    void *greeting = start_greeting(endpoint);
    progress_for(STOP_SECONDS);
    continue_peer(peer);
    DONE(greeting);
    EXPECT_MESSAGE(worker, GREETING_TAG, NULL, 0);
    check_echo(worker, endpoint, 1000);
}

static void check_loss(struct peer *peer, ucp_ep_h endpoint, struct failure *failure)
{
    void *send = ucp_tag_send_sync_nbx(endpoint, "lost", 4, 1, PLAIN);
    UNTIL(failure->calls);
    REFUSED(failure->status);
    kill_peer(peer);
    REFUSED(FINISH(send));
    CHECK_EQ(failure->calls, 1);
}

TEST(a_stopped_peer_is_lost_if_the_endpoint_handles_errors, UCXIDE_ONLY | OWN_PROCESS)
{
    struct peer *peer = start_peer_with_short_time_outs();
    ucp_worker_h worker = new_node().worker;
    struct failure *failure = NEW(struct failure);
    ucp_ep_h endpoint = new_endpoint(worker, ENDPOINT_WITH(TO_PEER(peer), ON_FAILURE(failure)));
    /* On a loaded machine, a second may pass before the peer answers at all. */
    FINISH(start_greeting(endpoint));
    UNTIL(failure->calls ||
          ucp_tag_probe_nb(worker, GREETING_TAG, ALL_BITS, false, &(ucp_tag_recv_info_t){0}));
    stop_peer(peer);
    check_loss(peer, endpoint, failure);
}

TEST(a_stopped_peer_is_given_up_by_a_new_endpoint_that_handles_errors, UCXIDE_ONLY | OWN_PROCESS)
{
    struct peer *peer = start_peer_with_short_time_outs();
    stop_peer(peer);
    struct failure *failure = NEW(struct failure);
    check_loss(peer,
               new_endpoint(new_node().worker, ENDPOINT_WITH(TO_PEER(peer), ON_FAILURE(failure))),
               failure);
}
