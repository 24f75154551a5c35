/* Streams of bytes. */
#include "support/fixture.h"

#define WAITALL .flags = UCP_STREAM_RECV_FLAG_WAITALL

/* Returns the length, whether it came from the call or from the callback. */
static size_t receive(ucp_ep_h endpoint, void *buffer, size_t count, size_t element, uint32_t flags)
{
    struct outcome outcome = {0};
    size_t length = 0;
    void *request =
        ucp_stream_recv_nbx(endpoint, buffer, count, &length,
                            WITH(.flags = flags, .datatype = ucp_dt_make_contig(element),
                                 .cb.recv_stream = record_length, .user_data = &outcome));
    CHECK_EQ(finish(request), UCS_OK);
    CHECK_EQ(outcome.calls, request != NULL);
    return request ? outcome.length : length;
}

static void expect_bytes(const char *place, ucp_ep_h endpoint, const void *bytes, size_t length)
{
    uint8_t *received = blank(length);
    wait_at(place);
    check_equal(place, "the length",
                receive(endpoint, received, length, 1, UCP_STREAM_RECV_FLAG_WAITALL), length);
    check_bytes(place, received, bytes, length);
}

#define EXPECT_BYTES(endpoint, bytes, length) expect_bytes(HERE, endpoint, bytes, length)

TEST(every_size_goes_both_ways_at_once)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        uint8_t *from_a = random_bytes(size), *from_b = random_bytes(size);
        void *sends[] = {ucp_stream_send_nbx(pair.a_to_b, from_a, size, PLAIN),
                         ucp_stream_send_nbx(pair.b_to_a, from_b, size, PLAIN)};
        if (size > 0) {
            EXPECT_BYTES(pair.b_to_a, from_a, size);
            EXPECT_BYTES(pair.a_to_b, from_b, size);
        }
        DONE(sends[0]);
        DONE(sends[1]);
    }
}

TEST(receives_cut_the_bytes_wherever_the_sends_did)
{
    struct pair pair = new_pair();
    const size_t total = capped_size(MIB);
    uint8_t *sent = random_bytes(total), *received = blank(total);
    void *sends[32];
    size_t count = 0;
    for (size_t at = 0, length = 1; at < total; at += length, length = 2 * length + 1)
        sends[count++] =
            ucp_stream_send_nbx(pair.a_to_b, sent + at, MIN(length, total - at), PLAIN);
    for (size_t at = 0; at < total;) {
        size_t room = MIN(7001, total - at),
               length = receive(pair.b_to_a, received + at, room, 1, 0);
        CHECK(length > 0 && length <= room);
        at += length;
    }
    CHECK_BYTES(received, sent, total);
    while (count > 0)
        DONE(sends[--count]);
}

TEST(a_receive_ends_with_what_is_there_unless_it_waits_for_all)
{
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(101), *received = blank(101);
    DONE(ucp_stream_send_nbx(pair.a_to_b, sent, 1, PLAIN));
    CHECK_EQ(receive(pair.b_to_a, received, 101, 1, 0), 1);

    size_t length;
    void *request =
        REQUEST(ucp_stream_recv_nbx(pair.b_to_a, received + 1, 100, &length, WITH(WAITALL)));
    DONE(ucp_stream_send_nbx(pair.a_to_b, sent + 1, 99, PLAIN));
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    CHECK_EQ(ucp_stream_recv_request_test(request, &length), UCS_INPROGRESS);
    DONE(ucp_stream_send_nbx(pair.a_to_b, sent + 100, 1, PLAIN));
    UNTIL(ucp_stream_recv_request_test(request, &length) != UCS_INPROGRESS);
    DONE(request);
    CHECK_EQ(length, 100);
    CHECK_BYTES(received, sent, 101);
}

TEST(posted_receives_are_filled_in_order)
{
    struct pair pair = new_pair();
    enum { COUNT = 10, EACH = 5000 };
    uint8_t *sent = random_bytes(COUNT * EACH), *received = blank(COUNT * EACH);
    void *requests[COUNT];
    size_t length;
    for (size_t i = 0; i < COUNT; i++)
        requests[i] = REQUEST(
            ucp_stream_recv_nbx(pair.b_to_a, received + i * EACH, EACH, &length, WITH(WAITALL)));
    DONE(ucp_stream_send_nbx(pair.a_to_b, sent, COUNT * EACH, PLAIN));
    for (size_t i = 0; i < COUNT; i++)
        DONE(requests[i]);
    CHECK_BYTES(received, sent, COUNT * EACH);
}

TEST(a_receive_takes_only_whole_elements)
{
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(32), *received = blank(64);
    DONE(ucp_stream_send_nbx(pair.a_to_b, sent, 13, PLAIN));
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    size_t length;
    void *request = REQUEST(ucp_stream_recv_nbx(
        pair.b_to_a, received, 4, &length, WITH(NO_IMM_CMPL, .datatype = ucp_dt_make_contig(8))));
    settle();
    DONE(ucp_stream_send_nbx(pair.a_to_b, sent + 13, 19, PLAIN));
    UNTIL(ucp_stream_recv_request_test(request, &length) != UCS_INPROGRESS);
    DONE(request);
    CHECK(length > 0 && length % 8 == 0);
    CHECK_BYTES(received, sent, length);
    if (length < 32)
        EXPECT_BYTES(pair.b_to_a, sent + length, 32 - length);
}

TEST(the_librarys_own_buffers_hold_the_bytes_until_they_are_released)
{
    struct pair pair = new_pair();
    size_t length;
    CHECK(ucp_stream_recv_data_nb(pair.b_to_a, &length) == NULL);
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size + 1);
        void *send = ucp_stream_send_nbx(pair.a_to_b, sent, size + 1, PLAIN);
        EXPECT_BYTES(pair.b_to_a, sent, 1);
        uint8_t *held = NULL;
        size_t held_length = 0;
        for (size_t at = 1; at <= size; at += length) {
            void *data;
            UNTIL((data = ucp_stream_recv_data_nb(pair.b_to_a, &length)));
            CHECK(!UCS_PTR_IS_ERR(data) && length > 0 && at + length <= size + 1);
            CHECK_BYTES(data, sent + at, length);
            if (held) {
                ucp_stream_data_release(pair.b_to_a, data);
            } else {
                held = data;
                held_length = length;
            }
        }
        DONE(send);
        CHECK_BYTES(held, sent + 1, held_length);
        if (held)
            ucp_stream_data_release(pair.b_to_a, held);
    }
}

TEST(a_poll_names_the_endpoints_that_have_bytes)
{
    struct node hub = new_node();
    ucp_ep_h to_hub[3], from_hub[3];
    for (size_t i = 0; i < 3; i++) {
        ucp_worker_h spoke = new_worker(hub.context, WORKER_WITH(0));
        to_hub[i] = connect_to(spoke, hub.worker);
        from_hub[i] = new_endpoint(
            hub.worker, ENDPOINT_WITH(.address = address_of(spoke, NULL), .user_data = &to_hub[i]));
    }
    ucp_stream_poll_ep_t *ready = NEW(ucp_stream_poll_ep_t);
    settle();
    CHECK_EQ(ucp_stream_worker_poll(hub.worker, ready, 1, 0), 0);

    uint8_t *sent = random_bytes(3);
    for (int round = 0; round < 2; round++) {
        DONE(ucp_stream_send_nbx(to_hub[0], &sent[0], 1, PLAIN));
        DONE(ucp_stream_send_nbx(to_hub[2], &sent[2], 1, PLAIN));
        for (unsigned unseen = UCS_BIT(0) | UCS_BIT(2); unseen;) {
            ssize_t count;
            UNTIL((count = ucp_stream_worker_poll(hub.worker, ready, 1, 0)));
            CHECK_EQ(count, 1);
            size_t spoke = (ucp_ep_h *)ready->user_data - to_hub;
            CHECK(spoke < 3 && (unseen & UCS_BIT(spoke)) && ready->ep == from_hub[spoke]);
            EXPECT_BYTES(ready->ep, &sent[spoke], 1);
            unseen &= ~UCS_BIT(spoke);
        }
        CHECK_EQ(ucp_stream_worker_poll(hub.worker, ready, 1, 0), 0);
    }
}

/* Each of two pairs of ends sends both ways, and is read in the opposite order. */
static void check_separate_streams(ucp_ep_h near[2], ucp_ep_h far[2])
{
    enum { SIZE = 3000 };
    uint8_t *bytes = random_bytes(4 * SIZE);
    for (size_t i = 0; i < 2; i++) {
        DONE(ucp_stream_send_nbx(near[i], bytes + i * SIZE, SIZE, PLAIN));
        DONE(ucp_stream_send_nbx(far[i], bytes + (2 + i) * SIZE, SIZE, PLAIN));
    }
    for (size_t i = 2; i-- > 0;) {
        EXPECT_BYTES(far[i], bytes + i * SIZE, SIZE);
        EXPECT_BYTES(near[i], bytes + (2 + i) * SIZE, SIZE);
    }
}

TEST(endpoints_made_from_addresses_pair_up_in_order_and_keep_their_own_streams)
{
    struct pair pair = new_pair();
    ucp_ep_h near[] = {pair.a_to_b, connect_to(pair.a.worker, pair.b.worker)};
    ucp_ep_h far[] = {pair.b_to_a, connect_to(pair.b.worker, pair.a.worker)};
    check_separate_streams(near, far);
}

TEST(two_connections_to_one_listener_keep_their_own_streams)
{
    struct node client = new_node(), host = new_node();
    struct server *server = new_server(host.worker);
    ucp_ep_h near[2], far[2];
    for (size_t i = 0; i < 2; i++) {
        struct failure *ignored = NEW(struct failure);
        near[i] =
            new_endpoint(client.worker, ENDPOINT_WITH(DIAL(server->address), ON_FAILURE(ignored)));
        far[i] = new_endpoint(
            host.worker, ENDPOINT_WITH(.conn_request = next_request(server), ON_FAILURE(ignored)));
    }
    check_separate_streams(near, far);
}

TEST(bytes_wait_for_the_endpoint_that_will_read_them)
{
    struct node early = new_node(), late = new_node();
    ucp_ep_h endpoint = connect_to(early.worker, late.worker);
    uint8_t *sent = random_bytes(500);
    DONE(ucp_stream_send_nbx(endpoint, sent, 500, PLAIN));
    CHECK_DELIVERY(endpoint, late.worker);
    EXPECT_BYTES(connect_to(late.worker, early.worker), sent, 500);
}

TEST(closing_an_endpoint_cancels_its_receives)
{
    struct pair pair = new_pair();
    uint8_t *untouched = blank(8);
    size_t length;
    void *request = REQUEST(ucp_stream_recv_nbx(pair.b_to_a, untouched, 8, &length, PLAIN));
    DONE(close_endpoint(pair.b_to_a, 0));
    CHECK_EQ(FINISH(request), UCS_ERR_CANCELED);
    CHECK_BLANK(untouched, 8);
}
