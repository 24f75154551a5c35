/* What is under way, or waits unread, when an endpoint or a worker ends or a limit is reached. */
#include "support/inbox.h"

#include <unistd.h>

#define WAITALL .flags = UCP_STREAM_RECV_FLAG_WAITALL

enum { ID = 3 };

/* The client and the server's end of a connection through a listener. */
static struct pair connect_through_listener(struct failure *servers_failure)
{
    struct pair pair = {.a = new_node(), .b = new_node()};
    struct server *server = new_server(pair.b.worker);
    pair.a_to_b = new_endpoint(
        pair.a.worker, ENDPOINT_WITH(DIAL(server->address), ON_FAILURE(NEW(struct failure))));
    pair.b_to_a = new_endpoint(pair.b.worker, ENDPOINT_WITH(.conn_request = next_request(server),
                                                            ON_FAILURE(servers_failure)));
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    return pair;
}

static ucs_status_t read_all(ucp_ep_h endpoint, void *buffer, size_t length)
{
    size_t read;
    return finish(ucp_stream_recv_nbx(endpoint, buffer, length, &read, WITH(WAITALL)));
}

TEST(a_stream_is_read_to_its_end_after_its_sender_has_gone, UCXIDE_ONLY)
{
    const size_t count = 1000;
    struct pair pair = connect_through_listener(NEW(struct failure));
    uint8_t *sent = random_bytes(count), *received = blank(count);
    stop_driving(pair.b.worker);
    for (size_t i = 0; i < count; i++)
        DONE(ucp_stream_send_nbx(pair.a_to_b, sent + i, 1, PLAIN));
    DONE(close_endpoint(pair.a_to_b, 0));
    release_now(pair.a.worker);
    drive(pair.b.worker);
    OK(read_all(pair.b_to_a, received, count));
    CHECK_BYTES(received, sent, count);
}

TEST(a_forced_close_leaves_no_hole_in_a_stream, UCXIDE_ONLY)
{
    const size_t piece = 8 * KIB, count = capped_count(300), total = piece * count + LONG_SIZE;
    struct failure *failure = NEW(struct failure);
    struct pair pair = connect_through_listener(failure);
    uint8_t *sent = random_bytes(total), *received = blank(total);
    for (size_t i = 0; i <= count; i++) {
        size_t length = i < count ? piece : LONG_SIZE;
        void *send = ucp_stream_send_nbx(pair.a_to_b, sent + i * piece, length, PLAIN);
        if (UCS_PTR_IS_PTR(send))
            ucp_request_free(send);
    }
    DONE(close_endpoint(pair.a_to_b, UCP_EP_CLOSE_FLAG_FORCE));
    UNTIL(failure->calls);
    size_t read = 0;
    while (read + piece <= total && read_all(pair.b_to_a, received + read, piece) == UCS_OK)
        read += piece;
    CHECK_BYTES(received, sent, read);
}

TEST(a_close_does_not_wait_for_an_unmatched_send_which_still_arrives, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(LONG_SIZE);
    void *send = REQUEST(ucp_tag_send_nbx(pair.a_to_b, sent, LONG_SIZE, 1, PLAIN));
    DONE(close_endpoint(pair.a_to_b, 0));
    EXPECT_MESSAGE(pair.b.worker, 1, sent, LONG_SIZE);
    DONE(send);
}

TEST(a_workers_flush_covers_an_endpoint_that_is_closing, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, blank(LONG_SIZE), LONG_SIZE);
    uint8_t *sent = random_bytes(LONG_SIZE);
    ucp_put_nbi(pair.a_to_b, sent, LONG_SIZE, window.address, window.key);
    void *close = REQUEST(close_endpoint(pair.a_to_b, 0));
    DONE(ucp_worker_flush_nbx(pair.a.worker, PLAIN));
    CHECK_BYTES(window.bytes, sent, LONG_SIZE);
    DONE(close);
}

struct late_reader {
    ucp_worker_h worker;
    uint8_t *received;
    size_t count, length;
};

static void *read_late(void *argument)
{
    struct late_reader *reader = argument;
    usleep(500 * 1000);
    drive(reader->worker);
    for (size_t i = 0; i < reader->count; i++)
        DONE(ucp_tag_recv_nbx(reader->worker, reader->received + i * reader->length, reader->length,
                              1, ALL_BITS, PLAIN));
    stop_driving(reader->worker);
    return NULL;
}

TEST(a_worker_that_is_destroyed_keeps_buffered_sends_past_its_time_out, UCXIDE_ONLY)
{
    const size_t count = 40, length = 400;
    set_variable("UCX_EAGER_WINDOW", "4k");
    set_variable("UCX_CLOSE_TIMEOUT", "100ms");
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(count * length);
    for (size_t i = 0; i < count; i++)
        DONE(ucp_tag_send_nbx(pair.a_to_b, sent + i * length, length, 1, PLAIN));
    DONE(close_endpoint(pair.a_to_b, 0));
    DONE(close_endpoint(pair.b_to_a, 0));

    stop_driving(pair.b.worker);
    struct late_reader reader = {pair.b.worker, blank(count * length), count, length};
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, read_late, &reader), 0);
    release_now(pair.a.worker);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_BYTES(reader.received, sent, count * length);
}

TEST(short_active_messages_are_eager_even_past_their_senders_credit, UCXIDE_ONLY)
{
    const size_t count = 200;
    set_variable("UCX_EAGER_WINDOW", "1k");
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, ID, RECEIVE);
    uint8_t *sent = random_bytes(count);
    stop_driving(pair.b.worker);
    for (size_t i = 0; i < count; i++)
        DONE(ucp_am_send_nbx(pair.a_to_b, ID, NULL, 0, sent + i, 1, PLAIN));
    drive(pair.b.worker);
    for (size_t i = 0; i < count; i++) {
        struct message *message = next_message(inbox);
        CHECK(!is_rendezvous(message));
        CHECK_BYTES(message->data, sent + i, 1);
    }
}

TEST(a_read_for_more_than_may_wait_unread_gets_it_beside_another_stream, UCXIDE_ONLY)
{
    const size_t piece = 32 * KIB, count = 8;
    set_variable("UCX_MAX_UNRECEIVED", "64k");
    struct pair pair = new_pair();
    ucp_ep_h other = connect_to(pair.a.worker, pair.b.worker);
    uint8_t *sent = random_bytes(count * piece), *received = blank(count * piece);
    size_t length;
    void *read = ucp_stream_recv_nbx(pair.b_to_a, received, count * piece, &length, WITH(WAITALL));
    for (size_t i = 0; i < count; i++) {
        DONE(ucp_stream_send_nbx(pair.a_to_b, sent + i * piece, piece, PLAIN));
        DONE(ucp_stream_send_nbx(other, sent, 1, PLAIN));
    }
    DONE(read);
    CHECK_BYTES(received, sent, count * piece);
}

TEST(a_probe_that_removes_a_message_does_not_complete_its_synchronous_send)
{
    struct pair pair = new_pair();
    uint8_t *sent = random_bytes(8), *received = blank(8);
    void *send = REQUEST(ucp_tag_send_sync_nbx(pair.a_to_b, sent, 8, 1, PLAIN));
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    UNTIL((message = ucp_tag_probe_nb(pair.b.worker, 1, ALL_BITS, 1, &info)));
    settle();
    CHECK_EQ(ucp_request_check_status(send), UCS_INPROGRESS);
    DONE(ucp_tag_msg_recv_nbx(pair.b.worker, received, 8, message, PLAIN));
    DONE(send);
    CHECK_BYTES(received, sent, 8);
}

TEST(a_client_whose_request_is_never_answered_learns_that_the_server_has_gone, UCXIDE_ONLY)
{
    ucp_worker_h client = new_node().worker, host = new_node().worker;
    struct server *server = new_server(host);
    struct failure *failure = NEW(struct failure);
    new_endpoint(client, ENDPOINT_WITH(DIAL(server->address), ON_FAILURE(failure)));
    ucp_conn_request_h request = next_request(server);
    release_now(server->listener);
    release_now(host);
    UNTIL(failure->calls);
    OK(ucp_listener_reject(NULL, request));
}
