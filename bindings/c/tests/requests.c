/* The life of a request: its callback, its release, and the client's data inside it. */
#include "support/inbox.h"

TEST(a_callback_runs_once_if_a_request_is_returned_and_otherwise_never)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size);
        struct outcome outcome = {0};
        void *send = ucp_tag_send_nbx(pair.a_to_b, sent, size, 1, WITH(ON_SEND(&outcome)));
        EXPECT_MESSAGE(pair.b.worker, 1, sent, size);
        DONE(send);
        settle();
        CHECK_EQ(outcome.calls, send != NULL);
        CHECK(outcome.request == send && outcome.status == UCS_OK);
    }
}

static void check_called_back(const char *place, void *request, struct outcome *outcome)
{
    wait_at(place);
    check_equal(place, "the status", finish(pending(place, request)), UCS_OK);
    check_equal(place, "the number of callbacks", outcome->calls, 1);
    check_equal(place, "the callback's request", (intptr_t)outcome->request, (intptr_t)request);
    *outcome = (struct outcome){0};
}

#define CALLED_BACK(call) check_called_back(HERE, call, &outcome)

TEST(every_operation_returns_a_request_if_it_may_not_end_at_once)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, zeroed(8), 8);
    struct inbox *inbox = new_inbox(pair.b.worker, 1, RECEIVE);
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    ucp_ep_h endpoint = pair.a_to_b;
    uint64_t word = 21, got = 0;
    struct outcome outcome = {0};
    ucp_request_param_t *params = WITH(NO_IMM_CMPL, ON_SEND(&outcome));
    CALLED_BACK(ucp_tag_send_nbx(endpoint, &word, 8, 1, params));
    CALLED_BACK(ucp_am_send_nbx(endpoint, 1, NULL, 0, &word, 8, params));
    CALLED_BACK(ucp_put_nbx(endpoint, &word, 8, window.address, window.key, params));
    DONE(ucp_ep_flush_nbx(endpoint, PLAIN));
    CALLED_BACK(ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, &word, 1, window.address, window.key,
                                  WITH(NO_IMM_CMPL, ON_SEND(&outcome),
                                       .datatype = ucp_dt_make_contig(8), .reply_buffer = &got)));
    CHECK_EQ(got, 21);
    CALLED_BACK(ucp_get_nbx(endpoint, &got, 8, window.address, window.key, params));
    CHECK_EQ(got, 42);

    EXPECT_MESSAGE(pair.b.worker, 1, &word, 8);
    CHECK_BYTES(next_message(inbox)->data, &word, 8);
}

/* UCX does not deliver the bytes of such a send, and never marks such a receive as complete. */
TEST(a_stream_returns_requests_if_it_may_not_end_at_once, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    uint8_t *sent = random_bytes(1), *received = blank(1);
    struct outcome outcome = {0};
    CALLED_BACK(ucp_stream_send_nbx(pair.a_to_b, sent, 1, WITH(NO_IMM_CMPL, ON_SEND(&outcome))));
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    size_t length;
    CALLED_BACK(ucp_stream_recv_nbx(
        pair.b_to_a, received, 1, &length,
        WITH(NO_IMM_CMPL, .cb.recv_stream = record_length, .user_data = &outcome)));
    CHECK_BYTES(received, sent, 1);
}

static void free_send(void *request, ucs_status_t status, void *outcome)
{
    record_send(request, status, outcome);
    ucp_request_free(request);
}

static void free_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                         void *outcome)
{
    record_receive(request, status, info, outcome);
    ucp_request_free(request);
}

/* Open MPI does this, and the callback may run before the call has returned. */
TEST(a_callback_may_free_its_request)
{
    struct pair pair = new_pair();
    FOR_EACH_SIZE(size) {
        for (int is_unexpected = 0; is_unexpected <= 1; is_unexpected++) {
            uint8_t *sent = random_bytes(size), *received = blank(size);
            struct outcome send = {0}, receive = {0};
            REQUEST(ucp_tag_send_nbx(pair.a_to_b, sent, size, 1,
                                     WITH(NO_IMM_CMPL, .cb.send = free_send, .user_data = &send)));
            if (is_unexpected)
                UNTIL(ucp_tag_probe_nb(pair.b.worker, 1, ALL_BITS, 0, &(ucp_tag_recv_info_t){0}));
            REQUEST(ucp_tag_recv_nbx(
                pair.b.worker, received, size, 1, ALL_BITS,
                WITH(NO_IMM_CMPL, .cb.recv = free_receive, .user_data = &receive)));
            UNTIL(send.calls && receive.calls);
            CHECK(send.status == UCS_OK && receive.status == UCS_OK && receive.length == size);
            CHECK_BYTES(received, sent, size);
        }
    }
}

struct relay {
    struct pair pair;
    uint64_t words[50];
    size_t received;
};

static void post_relay(struct relay *relay);

static void relay_word(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                       void *argument)
{
    struct relay *relay = argument;
    CHECK(status == UCS_OK && info->length == 8);
    ucp_request_free(request);
    void *send =
        ucp_tag_send_nbx(relay->pair.b_to_a, &relay->words[relay->received++], 8, 2, PLAIN);
    if (send)
        ucp_request_free(REQUEST(send));
    if (relay->received < COUNT_OF(relay->words))
        post_relay(relay);
}

static void post_relay(struct relay *relay)
{
    REQUEST(ucp_tag_recv_nbx(relay->pair.b.worker, &relay->words[relay->received], 8, 1, ALL_BITS,
                             WITH(NO_IMM_CMPL, .cb.recv = relay_word, .user_data = relay)));
}

TEST(a_callback_may_send_and_post_the_next_receive)
{
    for (int is_shared = 0; is_shared <= 1; is_shared++) {
        struct relay *relay = NEW(struct relay);
        ucs_thread_mode_t mode = is_shared ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
        relay->pair =
            new_pair_with(CONTEXT_WITH(.features = FEATURES), WORKER_WITH(.thread_mode = mode));
        uint8_t *sent = random_bytes(sizeof relay->words);
        for (size_t i = 0; i < COUNT_OF(relay->words); i++) {
            /* The first half are unexpected. */
            if (i == COUNT_OF(relay->words) / 2) {
                settle();
                post_relay(relay);
            }
            DONE(ucp_tag_send_nbx(relay->pair.a_to_b, sent + 8 * i, 8, 1, PLAIN));
        }
        for (size_t i = 0; i < COUNT_OF(relay->words); i++)
            EXPECT_MESSAGE(relay->pair.a.worker, 2, sent + 8 * i, 8);
    }
}

/* Lets go of a send and a receive before they end. Returns how many callbacks ran. */
static int callbacks_after(void (*let_go)(void *request))
{
    struct pair pair = new_pair();
    const size_t size = LONG_SIZE;
    uint8_t *sent = random_bytes(size), *received = blank(size);
    struct outcome *outcome = NEW(struct outcome);
    let_go(REQUEST(ucp_tag_send_sync_nbx(pair.a_to_b, sent, size, 1, WITH(ON_SEND(outcome)))));
    EXPECT_MESSAGE(pair.b.worker, 1, sent, size);

    let_go(REQUEST(
        ucp_tag_recv_nbx(pair.b.worker, received, size, 1, ALL_BITS, WITH(ON_RECEIVE(outcome)))));
    DONE(ucp_tag_send_sync_nbx(pair.a_to_b, sent, size, 1, PLAIN));
    UNTIL(memcmp(received, sent, size) == 0);
    CHECK_DELIVERY(pair.b_to_a, pair.a.worker);
    if (let_go == ucp_request_release)
        UNTIL(outcome->calls >= 2);
    settle();
    return outcome->calls;
}

TEST(a_request_that_is_freed_early_goes_on_without_its_callback)
{
    CHECK_EQ(callbacks_after(ucp_request_free), 0);
}

TEST(a_request_that_is_released_early_goes_on_with_its_callback)
{
    CHECK_EQ(callbacks_after(ucp_request_release), 2);
}

/* Open MPI keeps its own request here, and sets it up only in request_init. */
struct client_data {
    struct client_data *self;
    uint8_t rest[200];
};

static size_t initialized, cleaned_up;

static void initialize(void *request)
{
    struct client_data *data = request;
    CHECK_EQ((uintptr_t)request % sizeof(void *), 0);
    data->self = data;
    memset(data->rest, BLANK, sizeof data->rest);
    initialized++;
}

static void check_intact(struct client_data *data)
{
    CHECK(data->self == data);
    CHECK_BLANK(data->rest, sizeof data->rest);
}

static void clean_up(void *request)
{
    check_intact(request);
    ((struct client_data *)request)->self = NULL;
    cleaned_up++;
}

static struct pair new_pair_with_client_data(void)
{
    initialized = cleaned_up = 0;
    return new_pair_with(CONTEXT_WITH(.features = FEATURES,
                                      .request_size = sizeof(struct client_data),
                                      .request_init = initialize, .request_cleanup = clean_up),
                         WORKER_WITH(0));
}

TEST(the_clients_data_is_initialized_left_alone_and_cleaned_up)
{
    struct pair pair = new_pair_with_client_data();
    enum { COUNT = 300 };
    for (int round = 0; round < 3; round++) {
        uint64_t *sent = (void *)random_bytes(8 * COUNT), received[COUNT];
        void *requests[2 * COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            requests[2 * i] = ucp_tag_recv_nbx(pair.b.worker, &received[i], 8, i, ALL_BITS, PLAIN);
            requests[2 * i + 1] = ucp_tag_send_nbx(pair.a_to_b, &sent[i], 8, i, WITH(NO_IMM_CMPL));
        }
        for (size_t i = 0; i < COUNT_OF(requests); i++) {
            check_intact(REQUEST(requests[i]));
            UNTIL(ucp_request_check_status(requests[i]) == UCS_OK);
            check_intact(requests[i]);
            ucp_request_free(requests[i]);
        }
        CHECK_BYTES(received, sent, sizeof received);
    }
    release_all();
    CHECK_EQ(cleaned_up, initialized);
}

/* Memory of the client's, with room for the library before the handle and none after it. */
struct external {
    uint8_t *start;
    void *request;
};

static struct external new_external(ucp_context_h context)
{
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(context, &attributes));
    uint8_t *start = blank(attributes.request_size + 8);
    return (struct external){start, start + attributes.request_size};
}

/* Waits, and then makes the memory garbage, as a function's return does to its stack. */
static ucs_status_t finish_external(struct external external, void *returned)
{
    ucs_status_t status = UCS_PTR_STATUS(returned);
    if (status == UCS_INPROGRESS) {
        CHECK(returned == external.request);
        UNTIL((status = ucp_request_check_status(returned)) != UCS_INPROGRESS);
    }
    CHECK_BLANK(external.request, 8);
    memset(external.start, BLANK, (uint8_t *)external.request - external.start);
    return status;
}

TEST(a_request_may_live_in_the_clients_memory)
{
    struct pair pair = new_pair_with_client_data();
    struct external send = new_external(pair.a.context), receive = new_external(pair.b.context);
    FOR_EACH_SIZE(size) {
        uint8_t *sent = random_bytes(size), *received = blank(size);
        struct outcome outcome = {0};
        void *receiving = ucp_tag_recv_nbx(pair.b.worker, received, size, 1, ALL_BITS,
                                           WITH(.request = receive.request, ON_RECEIVE(&outcome)));
        void *sending = ucp_tag_send_nbx(pair.a_to_b, sent, size, 1, WITH(.request = send.request));
        OK(finish_external(send, sending));
        OK(finish_external(receive, receiving));
        CHECK(outcome.calls == 1 && outcome.request == receive.request && outcome.length == size);
        CHECK_BYTES(received, sent, size);
    }
    void *receiving =
        ucp_tag_recv_nbx(pair.b.worker, NULL, 0, 1, ALL_BITS, WITH(.request = receive.request));
    ucp_request_cancel(pair.b.worker, receiving);
    CHECK_EQ(finish_external(receive, receiving), UCS_ERR_CANCELED);

    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    CHECK_BLANK(send.start, (uint8_t *)send.request - send.start);
    CHECK_BLANK(receive.start, (uint8_t *)receive.request - receive.start);
}

TEST(a_request_tells_its_status_and_memory_type)
{
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(100);
    void *send = REQUEST(ucp_tag_send_sync_nbx(pair.a_to_b, sent, 100, 1, PLAIN));
    char *text = (char *)blank(32);
    ucp_request_attr_t attributes = {
        .debug_string = text, .debug_string_size = 16, .mem_type = UCS_MEMORY_TYPE_UNKNOWN};
    attributes.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE |
                            UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                            UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE;
    OK(ucp_request_query(send, &attributes));
    CHECK_EQ(attributes.status, UCS_INPROGRESS);
    CHECK_EQ(attributes.mem_type, UCS_MEMORY_TYPE_HOST);
    CHECK(memchr(text, '\0', 16));
    CHECK_BLANK(text + 16, 16);

    attributes.field_mask = UCP_REQUEST_ATTR_FIELD_INFO_STRING;
    CHECK_EQ(ucp_request_query(send, &attributes), UCS_ERR_INVALID_PARAM);

    EXPECT_MESSAGE(pair.b.worker, 1, sent, 100);
    attributes.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS;
    UNTIL(ucp_request_query(send, &attributes) != UCS_OK || attributes.status != UCS_INPROGRESS);
    OK(attributes.status);
    ucp_request_free(send);
}
