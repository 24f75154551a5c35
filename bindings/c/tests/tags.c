/* Tagged messages. */
#include "support/fixture.h"

static ucp_tag_message_h wait_for_message(ucp_worker_h worker, ucp_tag_t tag, bool remove,
                                          ucp_tag_recv_info_t *info)
{
    ucp_tag_message_h message;
    UNTIL((message = ucp_tag_probe_nb(worker, tag, ALL_BITS, remove, info)));
    return message;
}

static void wait_until_unexpected(ucp_worker_h worker, ucp_tag_t tag)
{
    wait_for_message(worker, tag, false, &(ucp_tag_recv_info_t){0});
}

static bool has_any_message(ucp_worker_h worker)
{
    return ucp_tag_probe_nb(worker, 0, 0, false, &(ucp_tag_recv_info_t){0}) != NULL;
}

TEST(a_posted_receive_gets_every_size)
{
    struct pair pair = new_pair();
    const ucp_tag_t tag = 0xfedcba9876543210;
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size), *received = blank(size + 8);
        struct outcome outcome = {0};
        void *receive = REQUEST(ucp_tag_recv_nbx(pair.b.worker, received, size + 8, tag, ALL_BITS,
                                                 WITH(ON_RECEIVE(&outcome))));
        ucp_tag_recv_info_t info;
        CHECK_EQ(ucp_tag_recv_request_test(receive, &info), UCS_INPROGRESS);
        DONE(ucp_tag_send_nbx(pair.a_to_b, sent, size, tag, PLAIN));
        UNTIL(outcome.calls);
        OK(outcome.status);
        CHECK(outcome.request == receive && outcome.tag == tag && outcome.length == size);
        OK(ucp_tag_recv_request_test(receive, &info));
        CHECK(info.sender_tag == tag && info.length == size);
        CHECK_BYTES(received, sent, size);
        CHECK_BLANK(received + size, 8);
        ucp_request_free(receive);
    }
}

TEST(an_unexpected_message_of_every_size_waits_for_its_receive)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size);
        void *send = ucp_tag_send_nbx(pair.a_to_b, sent, size, 1, PLAIN);
        wait_until_unexpected(pair.b.worker, 1);
        EXPECT_MESSAGE(pair.b.worker, 1, sent, size);
        DONE(send);
    }
}

TEST(a_completed_send_no_longer_needs_its_buffer)
{
    struct pair pair = new_pair();
    const uint32_t hints[] = {0, UCP_OP_ATTR_FLAG_FAST_CMPL, UCP_OP_ATTR_FLAG_MULTI_SEND};
    FOR_EACH_SIZE(size) {
        uint8_t *bytes = random_bytes(size);
        for (size_t i = 0; i < COUNT_OF(hints); i++) {
            uint8_t *sent = copy_of(bytes, size), *received = blank(size);
            void *receive = ucp_tag_recv_nbx(pair.b.worker, received, size, 1, ALL_BITS, PLAIN);
            DONE(ucp_tag_send_nbx(pair.a_to_b, sent, size, 1, WITH(.op_attr_mask = hints[i])));
            memset(sent, 0, size);
            DONE(receive);
            CHECK_BYTES(received, bytes, size);
        }
    }
}

TEST(an_empty_message_needs_no_buffer)
{
    struct pair pair = new_pair();
    void *receive = ucp_tag_recv_nbx(pair.b.worker, NULL, 0, 1, ALL_BITS, PLAIN);
    DONE(ucp_tag_send_sync_nbx(pair.a_to_b, NULL, 0, 1, PLAIN));
    DONE(receive);
}

TEST(only_the_bits_of_the_mask_are_compared)
{
    struct pair pair = new_pair_with(
        CONTEXT_WITH(.features = UCP_FEATURE_TAG, .tag_sender_mask = 0xff00), WORKER_WITH(0));
    const ucp_tag_t high = UCS_BIT(63), tags[] = {0x1101, 0x1202, high | 0x1303, 0x1404};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        DONE(ucp_tag_send_nbx(pair.a_to_b, &tags[i], sizeof *tags, tags[i], PLAIN));

    const struct {
        ucp_tag_t tag, mask, expected;
    } receives[] = {
        {0xff04, 0x00ff, tags[3]},
        {ALL_BITS, high, tags[2]},
        {0x12ff, 0xff00, tags[1]},
        {0x7777, 0, tags[0]},
    };
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        ucp_tag_t received;
        struct outcome outcome = {0};
        DONE(ucp_tag_recv_nbx(pair.b.worker, &received, sizeof received, receives[i].tag,
                              receives[i].mask, WITH(NO_IMM_CMPL, ON_RECEIVE(&outcome))));
        CHECK_EQ(received, receives[i].expected);
        CHECK_EQ(outcome.tag, receives[i].expected);
    }
}

TEST(receives_match_in_the_order_posted_whatever_their_masks)
{
    struct pair pair = new_pair();
    const ucp_tag_t masks[] = {ALL_BITS, 0, 0xf, ALL_BITS, 0};
    size_t received[COUNT_OF(masks)];
    void *receives[COUNT_OF(masks)];
    for (size_t i = 0; i < COUNT_OF(masks); i++)
        receives[i] = ucp_tag_recv_nbx(pair.b.worker, &received[i], sizeof i, 5, masks[i], PLAIN);
    for (size_t i = 0; i < COUNT_OF(masks); i++)
        DONE(ucp_tag_send_nbx(pair.a_to_b, &i, sizeof i, 5, PLAIN));
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        DONE(receives[i]);
        CHECK_EQ(received[i], i);
    }
}

TEST(short_long_and_synchronous_sends_keep_their_order)
{
    struct pair pair = new_pair();
    const size_t sizes[] = {LONG_SIZE, 8, 20000, 0, 100000, 1, 3000};
    uint8_t *bytes = random_bytes(LONG_SIZE + 32);
    void *sends[3 * COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        sends[i] = (i % 3 == 2 ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(
            pair.a_to_b, bytes + i, sizes[i % COUNT_OF(sizes)], 1, PLAIN);
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        EXPECT_MESSAGE(pair.b.worker, 1, bytes + i, sizes[i % COUNT_OF(sizes)]);
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        DONE(sends[i]);
}

TEST(a_synchronous_send_waits_for_its_receive)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size);
        void *send = REQUEST(ucp_tag_send_sync_nbx(pair.a_to_b, sent, size, 1, PLAIN));
        wait_until_unexpected(pair.b.worker, 1);
        settle();
        CHECK_EQ(ucp_request_check_status(send), UCS_INPROGRESS);
        EXPECT_MESSAGE(pair.b.worker, 1, sent, size);
        DONE(send);
    }
}

TEST(a_probe_leaves_the_message_for_a_receive)
{
    struct pair pair = new_pair();
    CHECK(!has_any_message(pair.b.worker));
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size);
        void *send = ucp_tag_send_nbx(pair.a_to_b, sent, size, 0x15, PLAIN);
        wait_until_unexpected(pair.b.worker, 0x15);
        ucp_tag_recv_info_t info = {0};
        CHECK(!ucp_tag_probe_nb(pair.b.worker, 0x16, ALL_BITS, false, &info));
        CHECK(ucp_tag_probe_nb(pair.b.worker, 0xf5, 0xf, false, &info));
        CHECK(info.sender_tag == 0x15 && info.length == size);
        EXPECT_MESSAGE(pair.b.worker, 0x15, sent, size);
        CHECK(!has_any_message(pair.b.worker));
        DONE(send);
    }
}

TEST(a_removed_message_goes_only_to_the_receive_that_names_it)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size), *later = random_bytes(50), *received = blank(size);
        void *send = ucp_tag_send_nbx(pair.a_to_b, sent, size, 1, PLAIN);
        void *later_send = ucp_tag_send_nbx(pair.a_to_b, later, 50, 1, PLAIN);
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message = wait_for_message(pair.b.worker, 1, true, &info);
        CHECK(info.sender_tag == 1 && info.length == size);
        EXPECT_MESSAGE(pair.b.worker, 1, later, 50);
        CHECK(!has_any_message(pair.b.worker));

        struct outcome outcome = {0};
        DONE(ucp_tag_msg_recv_nbx(pair.b.worker, received, size, message,
                                  WITH(NO_IMM_CMPL, ON_RECEIVE(&outcome))));
        CHECK(outcome.calls == 1 && outcome.tag == 1 && outcome.length == size);
        CHECK_BYTES(received, sent, size);
        DONE(send);
        DONE(later_send);
    }
}

TEST(a_cancelled_receive_ends_once_and_takes_no_message)
{
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(64), *untouched = blank(64);
    struct outcome outcome = {0};
    void *receive = REQUEST(
        ucp_tag_recv_nbx(pair.b.worker, untouched, 64, 1, ALL_BITS, WITH(ON_RECEIVE(&outcome))));
    ucp_request_cancel(pair.b.worker, receive);
    UNTIL(outcome.calls);
    CHECK_EQ(outcome.status, UCS_ERR_CANCELED);
    ucp_request_cancel(pair.b.worker, receive);
    CHECK_EQ(FINISH(receive), UCS_ERR_CANCELED);

    DONE(ucp_tag_send_nbx(pair.a_to_b, sent, 64, 1, PLAIN));
    EXPECT_MESSAGE(pair.b.worker, 1, sent, 64);
    CHECK_BLANK(untouched, 64);
    CHECK_EQ(outcome.calls, 1);
}

/* MPI_Cancel: either the receive is cancelled or it gets the message, which is never lost. */
TEST(cancelling_a_matched_receive_loses_no_message)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size), *received = blank(size);
        void *send = ucp_tag_send_nbx(pair.a_to_b, sent, size, 1, PLAIN);
        wait_until_unexpected(pair.b.worker, 1);
        void *receive = REQUEST(
            ucp_tag_recv_nbx(pair.b.worker, received, size, 1, ALL_BITS, WITH(NO_IMM_CMPL)));
        ucp_request_cancel(pair.b.worker, receive);
        ucs_status_t status = FINISH(receive);
        if (status == UCS_ERR_CANCELED) {
            EXPECT_MESSAGE(pair.b.worker, 1, sent, size);
        } else {
            OK(status);
            CHECK_BYTES(received, sent, size);
        }
        DONE(send);
    }
}

TEST(a_cancelled_send_either_arrives_or_says_that_it_will_not)
{
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(LONG_SIZE), *received = blank(LONG_SIZE);
    void *send = REQUEST(ucp_tag_send_sync_nbx(pair.a_to_b, sent, LONG_SIZE, 1, PLAIN));
    wait_until_unexpected(pair.b.worker, 1);
    ucp_request_cancel(pair.a.worker, send);
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    void *receive = REQUEST(
        ucp_tag_recv_nbx(pair.b.worker, received, LONG_SIZE, 1, ALL_BITS, WITH(NO_IMM_CMPL)));
    ucs_status_t status = FINISH(send);
    if (status == UCS_ERR_CANCELED) {
        settle();
        ucp_request_cancel(pair.b.worker, receive);
        CHECK_EQ(FINISH(receive), UCS_ERR_CANCELED);
    } else {
        OK(status);
        DONE(receive);
        CHECK_BYTES(received, sent, LONG_SIZE);
    }
}

enum arrival { EXPECTED, UNEXPECTED, REMOVED };

static void check_truncation(const struct pair *pair, size_t size, enum arrival arrival)
{
    note("%zu bytes, arrival %d", size, arrival);
    const size_t room = size / 2;
    uint8_t *sent = random_bytes(size), *received = blank(size);
    struct outcome outcome = {0};
    ucp_request_param_t *params = WITH(NO_IMM_CMPL, ON_RECEIVE(&outcome));
    void *receive = NULL;
    if (arrival == EXPECTED)
        receive = ucp_tag_recv_nbx(pair->b.worker, received, room, 0x05, 0xf, params);
    void *send = ucp_tag_send_nbx(pair->a_to_b, sent, size, 0x75, PLAIN);
    if (arrival != EXPECTED) {
        ucp_tag_message_h message =
            wait_for_message(pair->b.worker, 0x75, arrival == REMOVED, &(ucp_tag_recv_info_t){0});
        receive = arrival == REMOVED
                      ? ucp_tag_msg_recv_nbx(pair->b.worker, received, room, message, params)
                      : ucp_tag_recv_nbx(pair->b.worker, received, room, 0x05, 0xf, params);
    }
    CHECK_EQ(FINISH(REQUEST(receive)), UCS_ERR_MESSAGE_TRUNCATED);
    CHECK_EQ(outcome.calls, 1);
    CHECK_EQ(outcome.status, UCS_ERR_MESSAGE_TRUNCATED);
    CHECK_EQ(outcome.tag, 0x75);
    CHECK_EQ(outcome.length, size);
    CHECK_BLANK(received + room, size - room);
    DONE(send);
    CHECK(!has_any_message(pair->b.worker));
}

/* MPICH reads the source rank from the tag of a truncated message. */
TEST(a_truncated_message_is_consumed_and_its_tag_is_reported)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size)
        for (enum arrival arrival = EXPECTED; size > 0 && arrival <= REMOVED; arrival++)
            check_truncation(&pair, size, arrival);
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
}

static void check_receive_info(const struct pair *pair, size_t size, size_t room)
{
    uint8_t *sent = random_bytes(size), *received = blank(room);
    void *send = ucp_tag_send_nbx(pair->a_to_b, sent, size, 0x75, PLAIN);
    wait_until_unexpected(pair->b.worker, 0x75);
    ucp_tag_recv_info_t info = {0};
    struct outcome outcome = {0};
    void *receive = ucp_tag_recv_nbx(pair->b.worker, received, room, 0x05, 0xf,
                                     WITH(.recv_info.tag_info = &info, ON_RECEIVE(&outcome)));
    CHECK_EQ(FINISH(receive), room < size ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK);
    CHECK_EQ(outcome.calls, UCS_PTR_IS_PTR(receive));
    /* A call that returns an error need not fill in anything. */
    if (!UCS_PTR_IS_ERR(receive)) {
        CHECK_EQ(receive ? outcome.tag : info.sender_tag, 0x75);
        CHECK_EQ(receive ? outcome.length : info.length, size);
    }
    if (room >= size)
        CHECK_BYTES(received, sent, size);
    DONE(send);
}

TEST(a_receive_that_ends_at_once_fills_in_its_info_in_place_of_a_callback)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        check_receive_info(&pair, size, size + 1);
        check_receive_info(&pair, size, size / 2);
    }
}

TEST(a_send_that_must_end_at_once_does_so_or_sends_nothing)
{
    struct pair pair = new_pair();
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    ucp_request_param_t *params = WITH(.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size), *marker = random_bytes(3);
        void *send = ucp_tag_send_nbx(pair.a_to_b, sent, size, 1, params);
        DONE(ucp_tag_send_nbx(pair.a_to_b, marker, 3, 1, PLAIN));
        if (send == NULL)
            EXPECT_MESSAGE(pair.b.worker, 1, sent, size);
        else
            CHECK_EQ(UCS_PTR_STATUS(send), UCS_ERR_NO_RESOURCE);
        EXPECT_MESSAGE(pair.b.worker, 1, marker, 3);
    }
    if (is_over_tcp())
        return;
    /* In shared memory, a short one succeeds sooner or later. */
    uint8_t *sent = random_bytes(8);
    UNTIL(ucp_tag_send_nbx(pair.a_to_b, sent, 8, 1, params) == NULL);
    EXPECT_MESSAGE(pair.b.worker, 1, sent, 8);
}

enum { SHORT_SIZE = 1024 };

/* Without the hint of Open MPI's blocking sends, UCX may choose a rendezvous at this length. */
static void *send_eight_kibibytes(ucp_ep_h endpoint, const uint8_t *bytes, ucp_tag_t tag)
{
    uint32_t hint = is_real_ucx() ? UCP_OP_ATTR_FLAG_FAST_CMPL : 0;
    return ucp_tag_send_nbx(endpoint, bytes, 8 * KIB, tag, WITH(.op_attr_mask = hint));
}

/* Sends from one buffer, each time waiting for the send. Returns all that was sent. */
static uint8_t *send_backlog(const struct pair *pair, size_t total)
{
    uint8_t *bytes = random_bytes(total), reused[SHORT_SIZE];
    for (size_t at = 0; at < total; at += SHORT_SIZE) {
        memcpy(reused, bytes + at, SHORT_SIZE);
        DONE(ucp_tag_send_nbx(pair->a_to_b, reused, SHORT_SIZE, 1, PLAIN));
    }
    return bytes;
}

static void receive_backlog(const struct pair *pair, const uint8_t *bytes, size_t total)
{
    for (size_t at = 0; at < total; at += SHORT_SIZE) {
        uint8_t received[SHORT_SIZE];
        DONE(ucp_tag_recv_nbx(pair->b.worker, received, SHORT_SIZE, 1, ALL_BITS, PLAIN));
        CHECK_BYTES(received, bytes + at, SHORT_SIZE);
    }
}

/* Many MPI programs deadlock unless short sends are buffered. */
TEST(short_sends_complete_before_any_receive_is_posted)
{
    const size_t total = capped_size(20 * MIB);
    if (total < 20 * MIB)
        set_variable("UCX_EAGER_WINDOW", "64k");
    struct pair pair = new_pair();
    uint8_t *bytes = send_backlog(&pair, total), *last = random_bytes(8 * KIB);
    uint8_t *reused = copy_of(last, 8 * KIB);
    DONE(send_eight_kibibytes(pair.a_to_b, reused, 2));
    memset(reused, 0, 8 * KIB);
    EXPECT_MESSAGE(pair.b.worker, 2, last, 8 * KIB);
    receive_backlog(&pair, bytes, total);
}

/* A rank may reach MPI_Finalize before its peer has received what it sent. */
TEST(buffered_sends_arrive_although_their_endpoint_is_closed)
{
    const size_t total = 256 * KIB;
    set_variable("UCX_EAGER_WINDOW", "64k");
    struct pair pair = new_pair();
    uint8_t *bytes = send_backlog(&pair, total);
    void *close = close_endpoint(pair.a_to_b, 0);
    settle();
    receive_backlog(&pair, bytes, total);
    DONE(close);
}

TEST(both_sides_can_send_eight_kibibytes_before_they_receive)
{
    struct pair pair = new_pair();
    uint8_t *from_a = random_bytes(8 * KIB), *from_b = random_bytes(8 * KIB);
    DONE(send_eight_kibibytes(pair.a_to_b, from_a, 1));
    DONE(send_eight_kibibytes(pair.b_to_a, from_b, 1));
    EXPECT_MESSAGE(pair.a.worker, 1, from_b, 8 * KIB);
    EXPECT_MESSAGE(pair.b.worker, 1, from_a, 8 * KIB);
}

/* Under valgrind, comparing bytes that it has not seen written is an error. */
TEST(a_fresh_buffer_that_the_sender_writes_counts_as_initialised)
{
    set_variable("UCX_RNDV_SCHEME", "put_zcopy");
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(LONG_SIZE), *received = uninitialised(LONG_SIZE);
    void *receive = ucp_tag_recv_nbx(pair.b.worker, received, LONG_SIZE, 1, ALL_BITS, PLAIN);
    DONE(ucp_tag_send_nbx(pair.a_to_b, sent, LONG_SIZE, 1, PLAIN));
    DONE(receive);
    CHECK_BYTES(received, sent, LONG_SIZE);
}
