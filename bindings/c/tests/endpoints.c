/* Endpoints that are made from addresses: how many, to whom, and closing them. */
#include "support/fixture.h"

TEST(closing_one_of_many_endpoints_to_a_worker_leaves_the_others)
{
    struct pair pair = new_pair();
    struct failure *failure = NEW(struct failure);
    ucp_address_t *address = address_of(pair.b.worker, NULL);
    ucp_ep_h endpoints[12];
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        endpoints[i] =
            new_endpoint(pair.a.worker, ENDPOINT_WITH(.address = address, ON_FAILURE(failure)));
        CHECK_DELIVERY(endpoints[i], pair.b.worker);
    }
    uint8_t *sent = random_bytes(LONG_SIZE);
    void *send = REQUEST(ucp_tag_send_sync_nbx(endpoints[2], sent, LONG_SIZE, 1, PLAIN));
    DONE(close_endpoint(endpoints[0], 0));
    DONE(close_endpoint(endpoints[1], UCP_EP_CLOSE_FLAG_FORCE));
    settle();
    EXPECT_MESSAGE(pair.b.worker, 1, sent, LONG_SIZE);
    DONE(send);
    for (size_t i = 2; i < COUNT_OF(endpoints); i++)
        CHECK_DELIVERY(endpoints[i], pair.b.worker);
    CHECK_DELIVERY(pair.b_to_a, pair.a.worker);
    CHECK_EQ(failure->calls, 0);
}

/* UCX receives a long message through the closed endpoint, and so cancels its receive. */
TEST(closing_an_endpoint_leaves_the_one_that_leads_back, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    CHECK_DELIVERY(pair.b_to_a, pair.a.worker);
    DONE(close_endpoint(pair.a_to_b, 0));
    settle();
    CHECK_DELIVERY(pair.b_to_a, pair.a.worker);
}

TEST(a_close_delivers_what_was_sent_and_a_new_endpoint_works)
{
    struct node sender = new_node(), receiver = new_node();
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size), *received = blank(size);
        void *receive = ucp_tag_recv_nbx(receiver.worker, received, size, 1, ALL_BITS, PLAIN);
        ucp_ep_h endpoint = connect_to(sender.worker, receiver.worker);
        DONE(ucp_tag_send_nbx(endpoint, sent, size, 1, PLAIN));
        DONE(close_endpoint(endpoint, 0));
        DONE(receive);
        CHECK_BYTES(received, sent, size);
    }
}

TEST(a_close_completes_the_puts_before_it)
{
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(LONG_SIZE);
    struct window window = window_on(&pair, blank(LONG_SIZE), LONG_SIZE);
    DONE(ucp_put_nbx(pair.a_to_b, sent, LONG_SIZE, window.address, window.key, PLAIN));
    release_now(window.key);
    DONE(close_endpoint(pair.a_to_b, 0));
    CHECK_BYTES(window.bytes, sent, LONG_SIZE);
}

TEST(a_close_that_returns_a_request_calls_back)
{
    struct pair pair = new_pair();
    struct outcome outcome = {0};
    disown(pair.a_to_b);
    void *close = ucp_ep_close_nbx(pair.a_to_b, WITH(ON_SEND(&outcome)));
    DONE(close);
    CHECK_EQ(outcome.calls, close != NULL);
}

TEST(a_forced_close_cancels_the_endpoints_sends)
{
    struct node sender = new_node(), receiver = new_node();
    struct failure *failure = NEW(struct failure);
    ucp_ep_h endpoint =
        new_endpoint(sender.worker, ENDPOINT_WITH(.address = address_of(receiver.worker, NULL),
                                                  ON_FAILURE(failure)));
    CHECK_DELIVERY(endpoint, receiver.worker);
    void *send =
        REQUEST(ucp_tag_send_sync_nbx(endpoint, random_bytes(LONG_SIZE), LONG_SIZE, 1, PLAIN));
    settle();
    DONE(close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE));
    CHECK_EQ(FINISH(send), UCS_ERR_CANCELED);
    CHECK_EQ(failure->calls, 0);
}

TEST(a_worker_can_send_to_itself_and_reach_its_own_memory)
{
    struct node node = new_node();
    ucp_ep_h endpoint = connect_to(node.worker, node.worker);
    const struct pair alone = {node, node, endpoint, endpoint};
    struct window window = window_on(&alone, blank(LONG_SIZE), LONG_SIZE);
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size);
        void *send = ucp_tag_send_sync_nbx(endpoint, sent, size, 1, PLAIN);
        EXPECT_MESSAGE(node.worker, 1, sent, size);
        DONE(send);
        DONE(ucp_put_nbx(endpoint, sent, size, window.address, window.key, PLAIN));
        DONE(ucp_ep_flush_nbx(endpoint, PLAIN));
        CHECK_BYTES(window.bytes, sent, size);
    }
}

/* MPI_Init makes endpoints to ranks that are busy elsewhere. */
TEST(making_an_endpoint_and_posting_on_it_need_no_progress_of_the_peer)
{
    struct node sender = new_node(), receiver = new_node();
    stop_driving(receiver.worker);
    uint8_t *sent = random_bytes(100);
    void *send = ucp_tag_send_nbx(connect_to(sender.worker, receiver.worker), sent, 100, 1, PLAIN);
    settle();
    drive(receiver.worker);
    EXPECT_MESSAGE(receiver.worker, 1, sent, 100);
    DONE(send);
}

TEST(a_worker_may_go_with_endpoints_open_and_messages_unreceived)
{
    struct pair pair = new_pair();
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    DONE(ucp_tag_send_nbx(pair.a_to_b, "unreceived", 10, 1, PLAIN));
    settle();
    disown(pair.a_to_b);
    disown(pair.b_to_a);
}

TEST(an_endpoint_needs_somewhere_to_lead)
{
    ucp_ep_h endpoint;
    CHECK_EQ(ucp_ep_create(new_node().worker, ENDPOINT_WITH(0), &endpoint), UCS_ERR_INVALID_PARAM);
}
