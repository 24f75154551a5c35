/* Active messages. Those of the older interface are in compat.c. */
#include "support/inbox.h"

enum { ID = 3 };

static void *send_with(ucp_ep_h endpoint, const void *data, size_t length, uint32_t flags)
{
    return ucp_am_send_nbx(endpoint, ID, NULL, 0, data, length, WITH(.flags = flags));
}

static size_t longest_header(ucp_worker_h worker)
{
    ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(worker, &attributes));
    return attributes.max_am_header;
}

TEST(a_header_and_data_of_every_size_arrive_by_either_protocol)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, RECEIVE);
    const uint32_t protocols[] = {0, UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV};
    FOR_EACH_SIZE(size) {
        uint8_t *header = random_bytes(37), *data = random_bytes(size);
        for (size_t i = 0; i < COUNT_OF(protocols); i++) {
            note("%zu bytes, flags %u", size, protocols[i]);
            DONE(ucp_am_send_nbx(pair.a_to_b, ID, header, 37, data, size,
                                 WITH(.flags = protocols[i])));
            struct message *message = next_message(inbox);
            CHECK(message->header_length == 37 && message->length == size);
            CHECK_BYTES(message->header, header, 37);
            CHECK_BYTES(message->data, data, size);
            CHECK(!message->reply_endpoint);
            if (protocols[i] && size > 0)
                CHECK_EQ(is_rendezvous(message), protocols[i] == UCP_AM_SEND_FLAG_RNDV);
        }
    }
}

/* NIXL's handler cannot receive a rendezvous. */
TEST(an_eager_message_of_sixteen_mebibytes_is_whole_in_the_handler)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, RECEIVE);
    const size_t size = capped_size(16 * MIB);
    uint8_t *data = random_bytes(size);
    DONE(send_with(pair.a_to_b, data, size, UCP_AM_SEND_FLAG_EAGER));
    struct message *message = next_message(inbox);
    CHECK(!is_rendezvous(message) && message->length == size);
    CHECK_BYTES(message->data, data, size);
}

TEST(the_longest_header_arrives_and_a_longer_one_is_refused)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, RECEIVE);
    const size_t longest = longest_header(pair.a.worker), sizes[] = {0, 100, LONG_SIZE};
    CHECK(longest >= 256 && longest <= MIB);
    uint8_t *header = random_bytes(2 * MIB), *data = random_bytes(LONG_SIZE);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        DONE(ucp_am_send_nbx(pair.a_to_b, ID, header, longest, data, sizes[i], PLAIN));
        struct message *message = next_message(inbox);
        CHECK(message->header_length == longest && message->length == sizes[i]);
        CHECK_BYTES(message->header, header, longest);
        CHECK_BYTES(message->data, data, sizes[i]);
    }
    /* UCX checks this only in a build for debugging. */
    if (!is_real_ucx())
        REFUSED(FINISH(ucp_am_send_nbx(pair.a_to_b, ID, header, 2 * MIB, NULL, 0, PLAIN)));
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    CHECK_EQ(inbox->arrived, COUNT_OF(sizes));
}

TEST(a_copied_header_may_change_once_the_call_has_returned)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, RECEIVE);
    uint8_t *data = random_bytes(20000);
    void *sends[100];
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        sends[i] = ucp_am_send_nbx(pair.a_to_b, ID, &i, sizeof i, data, 200 * i,
                                   WITH(.flags = UCP_AM_SEND_FLAG_COPY_HEADER));
    for (size_t i = 0; i < COUNT_OF(sends); i++) {
        struct message *message = next_message(inbox);
        CHECK_BYTES(message->header, &i, sizeof i);
        CHECK_BYTES(message->data, data, 200 * i);
        DONE(sends[i]);
    }
}

/* MPICH matches its messages in the order of the handlers' calls. */
TEST(handlers_run_in_the_order_sent_whatever_the_size_protocol_and_id)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, RECEIVE);
    share_inbox(inbox, ID + 1);
    const size_t sizes[] = {LONG_SIZE, 8, 100000, 0, 9000};
    const uint32_t protocols[] = {UCP_AM_SEND_FLAG_EAGER, 0, UCP_AM_SEND_FLAG_RNDV};
    uint8_t *data = random_bytes(LONG_SIZE + 32);
    void *sends[COUNT_OF(sizes) * COUNT_OF(protocols)];
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        sends[i] = ucp_am_send_nbx(pair.a_to_b, ID + i % 2, data + i, 8, data + i,
                                   sizes[i % COUNT_OF(sizes)],
                                   WITH(.flags = protocols[i % COUNT_OF(protocols)]));
    for (size_t i = 0; i < COUNT_OF(sends); i++) {
        note("message %zu", i);
        struct message *message = next_message(inbox);
        CHECK_EQ(message->length, sizes[i % COUNT_OF(sizes)]);
        CHECK_BYTES(message->header, data + i, 8);
        CHECK_BYTES(message->data, data + i, message->length);
        DONE(sends[i]);
    }
}

TEST(each_id_has_its_own_handler_which_can_be_replaced)
{
    struct pair pair = new_pair();
    const unsigned ids[] = {0, 1, 255, 4000};
    struct inbox *inboxes[COUNT_OF(ids)], *replaced = new_inbox(pair.b.worker, 1, RECEIVE);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        inboxes[i] = new_inbox(pair.b.worker, ids[i], RECEIVE);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        DONE(ucp_am_send_nbx(pair.a_to_b, ids[i], NULL, 0, &ids[i], sizeof *ids, PLAIN));
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        CHECK_BYTES(next_message(inboxes[i])->data, &ids[i], sizeof *ids);
    CHECK_EQ(replaced->arrived, 0);
}

TEST(a_message_with_no_handler_holds_up_no_other)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, RECEIVE);
    struct inbox *removed = new_inbox(pair.b.worker, 7, RECEIVE);
    set_handler(pair.b.worker, 7, 0, NULL, NULL);
    uint8_t *data = random_bytes(16);
    DONE(ucp_am_send_nbx(pair.a_to_b, 7, NULL, 0, data, 8, PLAIN));
    DONE(ucp_am_send_nbx(pair.a_to_b, 8, NULL, 0, data, 8, PLAIN));
    DONE(send_with(pair.a_to_b, data, 16, 0));
    CHECK_BYTES(next_message(inbox)->data, data, 16);
    CHECK_EQ(removed->arrived, 0);
}

TEST(a_reply_reaches_a_sender_to_which_the_worker_made_no_endpoint)
{
    struct node server = new_node(), clients[] = {new_node(), new_node()};
    struct inbox *requests = new_inbox(server.worker, ID, RECEIVE);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        struct inbox *replies = new_inbox(clients[i].worker, ID, RECEIVE);
        ucp_ep_h endpoint = connect_to(clients[i].worker, server.worker);
        FOR_EACH_SIZE(size) {
            uint8_t *data = random_bytes(size);
            DONE(send_with(endpoint, data, size, UCP_AM_SEND_FLAG_REPLY));
            struct message *request = next_message(requests);
            CHECK(request->reply_endpoint);
            DONE(send_with(request->reply_endpoint, request->data, size, UCP_AM_SEND_FLAG_REPLY));
            struct message *reply = next_message(replies);
            CHECK_BYTES(reply->data, data, size);
            CHECK(reply->reply_endpoint == endpoint);
        }
    }
}

/* UCXX looks the sender up by this handle. */
TEST(the_reply_endpoint_is_the_one_that_the_worker_made_to_the_sender)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, RECEIVE);
    DONE(send_with(pair.a_to_b, NULL, 0, UCP_AM_SEND_FLAG_REPLY));
    CHECK(next_message(inbox)->reply_endpoint == pair.b_to_a);
}

static ucs_status_t answer(void *argument, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *params)
{
    (void)argument, (void)header, (void)header_length;
    void *send = ucp_tag_send_nbx(params->reply_ep, copy_of(data, length), length, 1, PLAIN);
    if (send)
        ucp_request_free(REQUEST(send));
    return UCS_OK;
}

TEST(a_handler_may_send)
{
    struct node client = new_node(), server = new_node();
    set_handler(server.worker, ID, 0, answer, NULL);
    uint8_t *data = random_bytes(500);
    DONE(send_with(connect_to(client.worker, server.worker), data, 500,
                   UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER));
    EXPECT_MESSAGE(client.worker, 1, data, 500);
}

TEST(kept_data_stays_until_it_is_released_and_holds_up_no_other)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, KEEP);
    /* In all, more than Ucxide's eager window. */
    enum { COUNT = 200 };
    const size_t step = capped_size(6 * MIB) / (COUNT * COUNT / 2);
    uint8_t *data = random_bytes(COUNT * step + COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        DONE(send_with(pair.a_to_b, data + i, i * step + 1, UCP_AM_SEND_FLAG_EAGER));
        CHECK(next_message(inbox)->attributes & UCP_AM_RECV_ATTR_FLAG_DATA);
    }
    for (size_t i = COUNT; i-- > 0;) {
        CHECK_BYTES(inbox->messages[i].data, data + i, i * step + 1);
        ucp_am_data_release(pair.b.worker, inbox->messages[i].data);
    }
}

TEST(kept_data_and_a_kept_rendezvous_can_be_received_later)
{
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, KEEP);
    /* For eager data, UCX reports the length of the buffer. */
    const size_t spare = is_real_ucx() ? 0 : 8;
    FOR_EACH_SIZE(size) {
        if (size == 0)
            continue;
        uint8_t *data = random_bytes(size + 1);
        void *sends[] = {send_with(pair.a_to_b, data, size, UCP_AM_SEND_FLAG_RNDV),
                         send_with(pair.a_to_b, data + 1, size, UCP_AM_SEND_FLAG_EAGER)};
        struct message *messages[2];
        messages[0] = next_message(inbox);
        messages[1] = next_message(inbox);
        for (size_t i = 2; i-- > 0;) {
            uint8_t *received = blank(size + 8);
            struct outcome outcome = {0};
            size_t length = 0;
            void *receive =
                ucp_am_recv_data_nbx(pair.b.worker, messages[i]->data, received, size + spare,
                                     WITH(.cb.recv_am = record_length, .user_data = &outcome,
                                          .recv_info.length = &length));
            DONE(receive);
            CHECK_EQ(outcome.calls, receive != NULL);
            CHECK_EQ(receive ? outcome.length : length, size);
            CHECK_BYTES(received, data + i, size);
            CHECK_BLANK(received + size, 8);
            DONE(sends[i]);
        }
    }
}

static ucs_status_t return_status(void *status, const void *header, size_t header_length,
                                  void *data, size_t length, const ucp_am_recv_param_t *params)
{
    (void)header, (void)header_length, (void)data, (void)length;
    CHECK(params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
    return *(ucs_status_t *)status;
}

TEST(a_rendezvous_that_is_dropped_or_released_completes_its_send)
{
    struct pair pair = new_pair();
    uint8_t *data = random_bytes(LONG_SIZE);
    set_handler(pair.b.worker, ID, 0, return_status, &(ucs_status_t){UCS_OK});
    DONE(send_with(pair.a_to_b, data, LONG_SIZE, UCP_AM_SEND_FLAG_RNDV));

    struct inbox *inbox = new_inbox(pair.b.worker, ID, KEEP);
    void *send = send_with(pair.a_to_b, data, LONG_SIZE, UCP_AM_SEND_FLAG_RNDV);
    ucp_am_data_release(pair.b.worker, next_message(inbox)->data);
    DONE(send);
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
}

TEST(a_rendezvous_that_the_handler_refuses_fails_its_send)
{
    struct pair pair = new_pair();
    set_handler(pair.b.worker, ID, 0, return_status, &(ucs_status_t){UCS_ERR_REJECTED});
    const size_t sizes[] = {8, LONG_SIZE};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *send = send_with(pair.a_to_b, random_bytes(sizes[i]), sizes[i], UCP_AM_SEND_FLAG_RNDV);
        CHECK_EQ(FINISH(send), UCS_ERR_REJECTED);
    }
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
}

TEST(data_has_the_alignment_that_the_worker_asked_for)
{
    enum { ALIGNMENT = 64 };
    struct pair pair =
        new_pair_with(CONTEXT_WITH(.features = FEATURES), WORKER_WITH(.am_alignment = ALIGNMENT));
    /* UCX aligns short data only for a handler that asks for persistent data. */
    for (enum inbox_mode mode = is_real_ucx() ? KEEP : RECEIVE; mode <= KEEP; mode++) {
        struct inbox *inbox = new_inbox(pair.b.worker, ID, mode);
        FOR_EACH_SIZE(size) {
            uint8_t *data = random_bytes(size + 1);
            DONE(ucp_am_send_nbx(pair.a_to_b, ID, "odd", 3, data, size + 1,
                                 WITH(.flags = UCP_AM_SEND_FLAG_EAGER)));
            struct message *message = next_message(inbox);
            CHECK_BYTES(message->data, data, size + 1);
            CHECK_EQ(message->address_in_handler % ALIGNMENT, 0);
            if (mode == KEEP)
                ucp_am_data_release(pair.b.worker, message->data);
        }
    }
}
