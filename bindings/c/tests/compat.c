/* The older calls of ucp_compat.h, which Open MPI and MPICH still use. */
#include "support/fixture.h"

#define BYTES ucp_dt_make_contig(1)

/* The older callbacks have no argument of the client's. */
static struct outcome sends, receives;

static void count_send(void *request, ucs_status_t status)
{
    record_send(request, status, &sends);
}

static void count_receive(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    record_receive(request, status, info, &receives);
}

static void count_read(void *request, ucs_status_t status, size_t length)
{
    record_length(request, status, length, &receives);
}

/* Waits for a call that was given count_send, and checks that only a request calls back. */
static void finish_send(const char *place, void *request)
{
    wait_at(place);
    check_equal(place, "the status", finish(request), UCS_OK);
    check_equal(place, "the number of callbacks", sends.calls, request != NULL);
    sends.calls = 0;
}

#define SENT(call) finish_send(HERE, call)
#define STARTED(call) CHECK(!UCS_STATUS_IS_ERR(call))

TEST(a_tagged_receive_always_returns_a_request_and_calls_back)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        for (int removes = 0; removes <= 1; removes++) {
            uint8_t *sent = random_bytes(size), *received = blank(size);
            void *send = (removes ? ucp_tag_send_sync_nb : ucp_tag_send_nb)(pair.a_to_b, sent, size,
                                                                            BYTES, 7, count_send);
            ucp_tag_recv_info_t info;
            ucp_tag_message_h message;
            UNTIL((message = ucp_tag_probe_nb(pair.b.worker, 7, ALL_BITS, removes, &info)));
            receives.calls = 0;
            void *receive = REQUEST(removes ? ucp_tag_msg_recv_nb(pair.b.worker, received, size,
                                                                  BYTES, message, count_receive)
                                            : ucp_tag_recv_nb(pair.b.worker, received, size, BYTES,
                                                              0, 0, count_receive));
            UNTIL(ucp_request_is_completed(receive));
            CHECK(receives.calls == 1 && receives.tag == 7 && receives.length == size);
            info = (ucp_tag_recv_info_t){0};
            OK(ucp_request_test(receive, &info));
            CHECK(info.sender_tag == 7 && info.length == size);
            CHECK_BYTES(received, sent, size);
            ucp_request_release(receive);
            SENT(send);
        }
    }
}

TEST(tagged_calls_take_a_request_of_the_clients)
{
    struct pair pair = new_pair();
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(pair.a.context, &attributes));
    CHECK(ucp_request_alloc(pair.a.worker) == NULL);
    FOR_EACH_SIZE(size) {
        for (int is_unexpected = 0; is_unexpected <= 1; is_unexpected++) {
            void *send = blank(attributes.request_size) + attributes.request_size;
            void *receive = blank(attributes.request_size) + attributes.request_size;
            uint8_t *sent = random_bytes(size), *received = blank(size);
            ucp_tag_recv_info_t info;
            ucs_status_t sending = ucp_tag_send_nbr(pair.a_to_b, sent, size, BYTES, 7, send);
            STARTED(sending);
            if (is_unexpected)
                UNTIL(ucp_tag_probe_nb(pair.b.worker, 7, ALL_BITS, false, &info));
            /* Open MPI tests the request, whatever this returns. */
            STARTED(ucp_tag_recv_nbr(pair.b.worker, received, size, BYTES, 0, 0, receive));
            UNTIL(ucp_request_check_status(receive) != UCS_INPROGRESS);
            info = (ucp_tag_recv_info_t){0};
            OK(ucp_tag_recv_request_test(receive, &info));
            CHECK(info.sender_tag == 7 && info.length == size);
            CHECK_BYTES(received, sent, size);
            UNTIL(sending == UCS_OK || ucp_request_check_status(send) == UCS_OK);
        }
    }
}

TEST(a_stream_carries_every_size)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size + 1), *received = blank(size + 1);
        size_t length;
        receives.calls = 0;
        void *receive =
            REQUEST(ucp_stream_recv_nb(pair.b_to_a, received, size + 1, BYTES, count_read, &length,
                                       UCP_STREAM_RECV_FLAG_WAITALL));
        SENT(ucp_stream_send_nb(pair.a_to_b, sent, size + 1, BYTES, count_send, 0));
        DONE(receive);
        CHECK(receives.calls == 1 && receives.length == size + 1);
        CHECK_BYTES(received, sent, size + 1);
    }
}

struct delivery {
    bool has_arrived, is_kept;
    void *data;
    size_t length;
    ucp_ep_h reply_endpoint;
};

static ucs_status_t keep_or_copy(void *argument, void *data, size_t length, ucp_ep_h reply_endpoint,
                                 unsigned flags)
{
    bool keeps = flags & UCP_CB_PARAM_FLAG_DATA;
    *(struct delivery *)argument = (struct delivery){
        true, keeps, keeps ? data : copy_of(data, length), length, reply_endpoint};
    return keeps ? UCS_INPROGRESS : UCS_OK;
}

TEST(an_active_message_of_every_size_is_whole_in_its_handler)
{
    struct pair pair = new_pair();
    struct delivery delivery;
    OK(ucp_worker_set_am_handler(pair.b.worker, 2, keep_or_copy, &delivery, UCP_AM_FLAG_WHOLE_MSG));
    FOR_EACH_SIZE(size) {
        for (unsigned flags = 0; flags <= UCP_AM_SEND_REPLY; flags += UCP_AM_SEND_REPLY) {
            uint8_t *sent = random_bytes(size);
            delivery.has_arrived = false;
            SENT(ucp_am_send_nb(pair.a_to_b, 2, sent, size, BYTES, count_send, flags));
            UNTIL(delivery.has_arrived);
            CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
            CHECK_EQ(delivery.length, size);
            CHECK_BYTES(delivery.data, sent, size);
            CHECK(delivery.reply_endpoint == (flags ? pair.b_to_a : NULL));
            if (delivery.is_kept)
                ucp_am_data_release(pair.b.worker, delivery.data);
        }
    }
    OK(ucp_worker_set_am_handler(pair.b.worker, 2, NULL, NULL, UCP_AM_FLAG_WHOLE_MSG));
}

TEST(puts_and_gets_complete_by_callback_or_by_flush)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, blank(LONG_SIZE), LONG_SIZE);
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size + 1), *got = blank(size);
        SENT(ucp_put_nb(pair.a_to_b, sent, size, window.address, window.key, count_send));
        SENT(ucp_ep_flush_nb(pair.a_to_b, 0, count_send));
        CHECK_BYTES(window.bytes, sent, size);
        SENT(ucp_get_nb(pair.a_to_b, got, size, window.address, window.key, count_send));
        CHECK_BYTES(got, sent, size);

        STARTED(ucp_put_nbi(pair.a_to_b, sent + 1, size, window.address, window.key));
        SENT(ucp_worker_flush_nb(pair.a.worker, 0, count_send));
        CHECK_BYTES(window.bytes, sent + 1, size);
        STARTED(ucp_get_nbi(pair.a_to_b, got, size, window.address, window.key));
        SENT(ucp_ep_flush_nb(pair.a_to_b, 0, count_send));
        CHECK_BYTES(got, sent + 1, size);
    }
}

TEST(atomics_are_posted_or_fetched)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, zeroed(8), 8);
    /* In the order of the enums. Each starts from 12, with an operand of 10. */
    const uint64_t posted[] = {22, 8, 14, 6}, fetched[] = {22, 10, 12, 8, 14, 6}, old = 12;
    for (size_t width = 4; width <= 8; width += 4) {
        for (ucp_atomic_post_op_t operation = 0; operation < COUNT_OF(posted); operation++) {
            memcpy(window.bytes, &old, 8);
            OK(ucp_atomic_post(pair.a_to_b, operation, 10, width, window.address, window.key));
            DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
            CHECK_BYTES(window.bytes, &posted[operation], 8);
        }
        for (ucp_atomic_fetch_op_t operation = 0; operation < COUNT_OF(fetched); operation++) {
            memcpy(window.bytes, &old, 8);
            uint8_t *result = blank(width);
            SENT(ucp_atomic_fetch_nb(pair.a_to_b, operation, 10, result, width, window.address,
                                     window.key, count_send));
            CHECK_BYTES(result, &old, width);
            CHECK_BYTES(window.bytes, &fetched[operation], 8);
        }
        memcpy(window.bytes, &old, 8);
        uint8_t *swap = blank(width);
        SENT(ucp_atomic_fetch_nb(pair.a_to_b, UCP_ATOMIC_FETCH_OP_CSWAP, old, swap, width,
                                 window.address, window.key, count_send));
        CHECK_BYTES(swap, &old, width);
        CHECK_BLANK(window.bytes, width);
    }
}

TEST(the_blocking_calls_return_with_their_results)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, blank(LONG_SIZE), LONG_SIZE);
    drive_in_background(pair.b.worker);
    ucp_ep_h endpoint = pair.a_to_b;
    uint8_t *sent = random_bytes(LONG_SIZE), *got = blank(LONG_SIZE);
    OK(ucp_put(endpoint, sent, LONG_SIZE, window.address, window.key));
    OK(ucp_ep_flush(endpoint));
    CHECK_BYTES(window.bytes, sent, LONG_SIZE);
    OK(ucp_get(endpoint, got, LONG_SIZE, window.address, window.key));
    CHECK_BYTES(got, sent, LONG_SIZE);

    memset(window.bytes, 0, 16);
    const uint64_t narrow = window.address, wide = window.address + 8, high = UCS_BIT(40);
    OK(ucp_atomic_add32(endpoint, 1, narrow, window.key));
    OK(ucp_atomic_add64(endpoint, high + 1, wide, window.key));
    OK(ucp_worker_flush(pair.a.worker));
    uint32_t old32[3];
    OK(ucp_atomic_fadd32(endpoint, 2, narrow, window.key, &old32[0]));
    OK(ucp_atomic_swap32(endpoint, 5, narrow, window.key, &old32[1]));
    OK(ucp_atomic_cswap32(endpoint, 5, 7, narrow, window.key, &old32[2]));
    CHECK(old32[0] == 1 && old32[1] == 3 && old32[2] == 5);
    uint64_t old64[3];
    OK(ucp_atomic_fadd64(endpoint, 2, wide, window.key, &old64[0]));
    OK(ucp_atomic_swap64(endpoint, high + 5, wide, window.key, &old64[1]));
    OK(ucp_atomic_cswap64(endpoint, high + 5, high + 7, wide, window.key, &old64[2]));
    CHECK(old64[0] == high + 1 && old64[1] == high + 3 && old64[2] == high + 5);
    const uint64_t expected[] = {7, high + 7};
    CHECK_BYTES(window.bytes, expected, 16);
}

TEST(an_address_comes_with_its_length)
{
    struct node sender = new_node(), receiver = new_node();
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(receiver.worker, &address, &length));
    ucp_ep_params_t *params = ENDPOINT_WITH(.address = (void *)copy_of(address, length));
    ucp_worker_release_address(receiver.worker, address);
    CHECK_DELIVERY(new_endpoint(sender.worker, params), receiver.worker);
}

TEST(each_way_to_close_but_the_forced_one_delivers_what_was_sent)
{
    struct node sender = new_node(), receiver = new_node();
    ucp_ep_params_t *params = ENDPOINT_WITH(.address = address_of(receiver.worker, NULL),
                                            ON_FAILURE(NEW(struct failure)));
    ucp_ep_h endpoints[4];
    uint8_t *sent = random_bytes(100);
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        OK(ucp_ep_create(sender.worker, params, &endpoints[i]));
        SENT(ucp_tag_send_nb(endpoints[i], sent + i, 50, BYTES, i, count_send));
    }
    DONE(ucp_ep_close_nb(endpoints[0], UCP_EP_CLOSE_MODE_FLUSH));
    DONE(ucp_disconnect_nb(endpoints[1]));

    void *unmatched = REQUEST(ucp_tag_send_sync_nbx(endpoints[3], sent, 50, 9, PLAIN));
    DONE(ucp_ep_close_nb(endpoints[3], UCP_EP_CLOSE_MODE_FORCE));
    CHECK_EQ(FINISH(unmatched), UCS_ERR_CANCELED);

    void *background = drive_in_background(receiver.worker);
    ucp_ep_destroy(endpoints[2]);
    release_now(background);
    for (size_t i = 0; i < 3; i++)
        EXPECT_MESSAGE(receiver.worker, i, sent + i, 50);
}

TEST(an_endpoints_user_data_can_be_changed_but_not_its_peer)
{
    struct pair pair = new_pair();
    DONE(ucp_ep_modify_nb(pair.a_to_b, ENDPOINT_WITH(.user_data = &pair)));
    ucp_ep_attr_t attributes = {.field_mask = UCP_EP_ATTR_FIELD_USER_DATA};
    OK(ucp_ep_query(pair.a_to_b, &attributes));
    CHECK(attributes.user_data == &pair);
    ucp_ep_params_t *elsewhere = ENDPOINT_WITH(.address = address_of(pair.a.worker, NULL));
    CHECK_EQ(FINISH(ucp_ep_modify_nb(pair.a_to_b, elsewhere)), UCS_ERR_INVALID_PARAM);
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
}
