/* Sleeping until a worker has something to do. A lost wake-up shows as a time-out. */
#include "support/fixture.h"

#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#define WAKING_CONTEXT CONTEXT_WITH(.features = FEATURES | UCP_FEATURE_WAKEUP)

typedef void sleep_function(ucp_worker_h worker);

static bool is_readable(ucp_worker_h worker, int milliseconds)
{
    struct pollfd descriptor = {.events = POLLIN};
    CHECK_EQ(ucp_worker_get_efd(worker, &descriptor.fd), UCS_OK);
    return poll(&descriptor, 1, milliseconds) > 0;
}

/* Whether the worker is idle, and may be slept on. */
static bool try_to_arm(ucp_worker_h worker)
{
    if (ucp_worker_progress(worker))
        return false;
    ucs_status_t status = ucp_worker_arm(worker);
    CHECK(status == UCS_OK || status == UCS_ERR_BUSY);
    return status == UCS_OK;
}

/* These make progress or, if there is none to make, sleep. */

static void sleep_in_poll(ucp_worker_h worker)
{
    if (try_to_arm(worker))
        is_readable(worker, -1);
}

static void sleep_in_wait(ucp_worker_h worker)
{
    if (!ucp_worker_progress(worker))
        CHECK_EQ(ucp_worker_wait(worker), UCS_OK);
}

struct sleeper {
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    sleep_function *sleep;
    pthread_t thread;
    atomic_bool should_stop;
};

static void sleep_through(const char *place, const struct sleeper *sleeper, void *request)
{
    wait_at(place);
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS)
        sleeper->sleep(sleeper->worker);
    check_equal(place, "the status", finish(request), UCS_OK);
}

#define SLEEP_THROUGH(sleeper, call) sleep_through(HERE, sleeper, call)

static void start_thread(struct sleeper *sleeper, void *(*body)(void *))
{
    stop_driving(sleeper->worker);
    CHECK_EQ(pthread_create(&sleeper->thread, NULL, body, sleeper), 0);
}

/* Sleeps, and so serves peers, until stop_thread. */
static void *serve(void *argument)
{
    struct sleeper *sleeper = argument;
    while (!sleeper->should_stop)
        sleeper->sleep(sleeper->worker);
    return NULL;
}

static void stop_thread(struct sleeper *sleeper)
{
    sleeper->should_stop = true;
    OK(ucp_worker_signal(sleeper->worker));
    CHECK_EQ(pthread_join(sleeper->thread, NULL), 0);
    drive(sleeper->worker);
}

static size_t size_in_round(size_t round)
{
    return round % 50 == 9 ? LONG_SIZE : round % 5 == 2 ? 20000 : 8;
}

static void *echo_then_serve(void *argument)
{
    struct sleeper *echo = argument;
    uint8_t *buffer = blank(LONG_SIZE);
    for (size_t round = 0; round < capped_count(100); round++) {
        const size_t size = size_in_round(round);
        SLEEP_THROUGH(echo, ucp_tag_recv_nbx(echo->worker, buffer, size, 1, ALL_BITS, PLAIN));
        SLEEP_THROUGH(echo, ucp_tag_send_nbx(echo->endpoint, buffer, size, 2, PLAIN));
    }
    return serve(echo);
}

static void check_ping_pong(sleep_function *sleep)
{
    struct pair pair = new_pair_with(WAKING_CONTEXT, WORKER_WITH(0));
    struct sleeper near = {pair.a.worker, pair.a_to_b, .sleep = sleep};
    struct sleeper far = {pair.b.worker, pair.b_to_a, .sleep = sleep};
    start_thread(&far, echo_then_serve);
    for (size_t round = 0; round < capped_count(100); round++) {
        const size_t size = size_in_round(round);
        uint8_t *sent = random_bytes(size), *received = blank(size);
        SLEEP_THROUGH(&near, ucp_tag_send_nbx(near.endpoint, sent, size, 1, PLAIN));
        SLEEP_THROUGH(&near, ucp_tag_recv_nbx(near.worker, received, size, 2, ALL_BITS, PLAIN));
        CHECK_BYTES(received, sent, size);
    }
    stop_thread(&far);
}

TEST(workers_that_sleep_on_their_descriptors_connect_and_exchange_messages)
{
    check_ping_pong(sleep_in_poll);
}

TEST(workers_that_sleep_in_wait_connect_and_exchange_messages)
{
    check_ping_pong(sleep_in_wait);
}

TEST(a_list_moves_although_both_sides_sleep)
{
    struct pair pair = new_pair_with(WAKING_CONTEXT, WORKER_WITH(0));
    enum { COUNT = 50, BLOCK = 2000, SIZE = COUNT * BLOCK };
    struct window window = window_on(&pair, random_bytes(SIZE), SIZE);
    struct sleeper near = {pair.a.worker, .sleep = sleep_in_poll};
    struct sleeper far = {pair.b.worker, .sleep = sleep_in_poll};
    /* UCX loses a wake-up if it is still connecting. */
    if (is_real_ucx())
        CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    start_thread(&far, serve);
    for (enum direction direction = PUT; direction <= GET; direction++) {
        note("direction %d", direction);
        struct block_list list = {random_bytes(SIZE), NULL,  window.address,
                                  window.key,         COUNT, BLOCK};
        post_blocks(pair.a_to_b, direction, &list);
        SLEEP_THROUGH(&near, ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
        CHECK_BLOCKS(&list, list.local, window.bytes);
    }
    stop_thread(&far);
}

/* Wake-ups for no reason are allowed, but a worker that never rests is not. */
static void rest(ucp_worker_h worker)
{
    UNTIL(try_to_arm(worker) && !is_readable(worker, 20));
}

TEST(a_message_or_a_client_makes_an_idle_workers_descriptor_readable)
{
    struct pair pair = new_pair_with(WAKING_CONTEXT, WORKER_WITH(0));
    struct server *server = new_server(pair.b.worker);
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    rest(pair.b.worker);
    stop_driving(pair.b.worker);
    uint8_t *sent = random_bytes(8);
    void *send = ucp_tag_send_nbx(pair.a_to_b, sent, 8, 1, PLAIN);
    UNTIL(is_readable(pair.b.worker, 0));
    drive(pair.b.worker);
    EXPECT_MESSAGE(pair.b.worker, 1, sent, 8);
    DONE(send);

    rest(pair.b.worker);
    stop_driving(pair.b.worker);
    new_endpoint(pair.a.worker,
                 ENDPOINT_WITH(DIAL(server->address), ON_FAILURE(NEW(struct failure))));
    do {
        UNTIL(is_readable(pair.b.worker, 0));
        UNTIL(try_to_arm(pair.b.worker));
    } while (!server->arrived);
    drive(pair.b.worker);
    OK(ucp_listener_reject(server->listener, next_request(server)));
}

TEST(a_signal_is_not_lost_whether_it_comes_before_or_after_arming)
{
    ucp_worker_h worker = new_worker(new_context(WAKING_CONTEXT, NULL), WORKER_WITH(0));
    rest(worker);
    OK(ucp_worker_signal(worker));
    CHECK(is_readable(worker, -1));

    rest(worker);
    OK(ucp_worker_signal(worker));
    ucp_worker_progress(worker);
    CHECK(ucp_worker_arm(worker) == UCS_ERR_BUSY || is_readable(worker, 0));

    rest(worker);
    OK(ucp_worker_signal(worker));
    OK(ucp_worker_wait(worker));
}

/* UCXX has one thread wait, and posts from others. */
TEST(a_thread_that_waits_leaves_a_shared_worker_to_the_others)
{
    struct pair pair =
        new_pair_with(WAKING_CONTEXT, WORKER_WITH(.thread_mode = UCS_THREAD_MODE_MULTI));
    struct sleeper sleeper = {pair.b.worker, .sleep = sleep_in_wait};
    start_thread(&sleeper, serve);
    for (size_t size = 8; size <= 80000; size *= 100) {
        progress_for(0.01);
        uint8_t *sent = random_bytes(size);
        void *send = ucp_tag_send_nbx(pair.a_to_b, sent, size, 1, PLAIN);
        UNTIL(ucp_tag_probe_nb(pair.b.worker, 1, ALL_BITS, false, &(ucp_tag_recv_info_t){0}));
        uint8_t *received = blank(size);
        void *receive = ucp_tag_recv_nbx(pair.b.worker, received, size, 1, ALL_BITS, PLAIN);
        OK(ucp_worker_signal(pair.b.worker));
        DONE(receive);
        CHECK_BYTES(received, sent, size);
        DONE(send);
    }
    stop_thread(&sleeper);
}

TEST(events_go_to_the_clients_own_epoll_set)
{
    int set = epoll_create1(0), descriptor;
    ucp_context_h context = new_context(WAKING_CONTEXT, NULL);
    ucp_worker_h sender = new_worker(context, WORKER_WITH(0));
    ucp_worker_h receiver = new_worker(context, WORKER_WITH(.event_fd = set, .user_data = &set));
    CHECK_EQ(ucp_worker_get_efd(receiver, &descriptor), UCS_ERR_UNSUPPORTED);
    ucp_ep_h endpoint = connect_to(sender, receiver);
    CHECK_DELIVERY(endpoint, receiver);

    struct epoll_event event;
    UNTIL(try_to_arm(receiver) && epoll_wait(set, &event, 1, 20) == 0);
    stop_driving(receiver);
    uint8_t *sent = random_bytes(8);
    void *send = ucp_tag_send_nbx(endpoint, sent, 8, 1, PLAIN);
    UNTIL(epoll_wait(set, &event, 1, 0) == 1);
    CHECK(event.data.ptr == &set);
    drive(receiver);
    EXPECT_MESSAGE(receiver, 1, sent, 8);
    DONE(send);
    release_all();
    CHECK_EQ(close(set), 0);
}
