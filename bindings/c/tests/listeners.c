/* Connecting by socket address, and what each side sees when the other closes. */
#include "support/inbox.h"

#include <unistd.h>

struct end {
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    struct failure *failure;
};

struct connection {
    struct end client, host;
};

static struct end dial(ucp_worker_h worker, struct sockaddr_in address)
{
    struct failure *failure = NEW(struct failure);
    return (struct end){
        worker, new_endpoint(worker, ENDPOINT_WITH(DIAL(address), ON_FAILURE(failure))), failure};
}

static struct end accept_on(ucp_worker_h worker, ucp_conn_request_h request)
{
    struct failure *failure = NEW(struct failure);
    ucp_ep_params_t *params = ENDPOINT_WITH(.conn_request = request, ON_FAILURE(failure));
    return (struct end){worker, new_endpoint(worker, params), failure};
}

static void check_both_ways(struct connection connection)
{
    CHECK_DELIVERY(connection.client.endpoint, connection.host.worker);
    CHECK_DELIVERY(connection.host.endpoint, connection.client.worker);
    CHECK(connection.client.failure->calls == 0 && connection.host.failure->calls == 0);
}

static struct connection connect_through(struct server *server, ucp_worker_h client,
                                         ucp_worker_h host)
{
    struct connection connection = {.client = dial(client, server->address)};
    connection.host = accept_on(host, next_request(server));
    check_both_ways(connection);
    return connection;
}

static void expect_failure(struct end end, ucs_status_t status)
{
    UNTIL(end.failure->calls);
    settle();
    CHECK_EQ(end.failure->calls, 1);
    CHECK(end.failure->endpoint == end.endpoint);
    CHECK_EQ(end.failure->status, status);
}

static struct sockaddr_in socket_address_of(ucp_ep_h endpoint, uint64_t field)
{
    ucp_ep_attr_t attributes = {.field_mask = field};
    OK(ucp_ep_query(endpoint, &attributes));
    struct sockaddr_in address;
    bool is_local = field == UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR;
    memcpy(&address, is_local ? &attributes.local_sockaddr : &attributes.remote_sockaddr,
           sizeof address);
    CHECK(address.sin_family == AF_INET && address.sin_addr.s_addr == loopback().sin_addr.s_addr);
    return address;
}

TEST(both_ends_know_their_socket_addresses)
{
    ucp_worker_h client = new_node().worker, host = new_node().worker;
    struct server *server = new_server(host);
    struct connection connection = connect_through(server, client, host);
    const uint64_t local = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR,
                   remote = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    CHECK_EQ(socket_address_of(connection.client.endpoint, remote).sin_port,
             server->address.sin_port);
    CHECK_EQ(socket_address_of(connection.host.endpoint, local).sin_port, server->address.sin_port);
    CHECK_EQ(socket_address_of(connection.client.endpoint, local).sin_port,
             socket_address_of(connection.host.endpoint, remote).sin_port);
}

TEST(a_request_gives_the_clients_id_and_address)
{
    struct node host = new_node();
    const uint64_t id = 0x8877665544332211;
    ucp_worker_h client = new_worker(host.context, WORKER_WITH(.client_id = id));
    struct server *server = new_server(host.worker);
    uint32_t flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
    ucp_ep_h endpoint = new_endpoint(
        client, ENDPOINT_WITH(.flags = flags, .sockaddr = SOCKET_ADDRESS(server->address),
                              ON_FAILURE(NEW(struct failure))));
    ucp_conn_request_h request = next_request(server);
    ucp_conn_request_attr_t attributes = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID |
                                                        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR};
    OK(ucp_conn_request_query(request, &attributes));
    CHECK_EQ(attributes.client_id, id);
    struct sockaddr_in address;
    memcpy(&address, &attributes.client_address, sizeof address);
    CHECK(address.sin_family == AF_INET && address.sin_addr.s_addr == loopback().sin_addr.s_addr);
    accept_on(host.worker, request);
    CHECK_DELIVERY(endpoint, host.worker);
}

static void keep_endpoint(ucp_ep_h endpoint, void *place)
{
    *(ucp_ep_h *)place = endpoint;
}

TEST(the_older_handler_is_given_a_connected_endpoint)
{
    ucp_worker_h client = new_node().worker, host = new_node().worker;
    struct server server;
    ucp_ep_h accepted = NULL;
    start_listener(&server, host,
                   (ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                                           .accept_handler = {keep_endpoint, &accepted}});
    ucp_ep_h endpoint = new_endpoint(client, ENDPOINT_WITH(DIAL(server.address)));
    UNTIL(accepted);
    own_endpoint(accepted, false);
    CHECK_DELIVERY(endpoint, host);
    CHECK_DELIVERY(accepted, client);
}

static void accept_at_once(ucp_conn_request_h request, void *argument)
{
    struct end *end = argument;
    *end = accept_on(end->worker, request);
}

TEST(the_handler_may_accept_and_what_the_client_sent_before_then_arrives)
{
    struct connection connection = {.host.worker = new_node().worker};
    struct server server;
    start_listener(&server, connection.host.worker,
                   (ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                           .conn_handler = {accept_at_once, &connection.host}});
    connection.client = dial(new_node().worker, server.address);
    uint8_t *sent = random_bytes(100);
    void *send = ucp_tag_send_nbx(connection.client.endpoint, sent, 100, 1, PLAIN);
    EXPECT_MESSAGE(connection.host.worker, 1, sent, 100);
    DONE(send);
    check_both_ways(connection);
}

/* UCX's example ucp_client_server does this. */
TEST(another_worker_may_accept_a_request)
{
    struct node host = new_node();
    ucp_worker_h data_worker = new_worker(host.context, WORKER_WITH(0));
    connect_through(new_server(host.worker), new_node().worker, data_worker);
}

TEST(a_worker_can_be_its_own_client)
{
    ucp_worker_h worker = new_node().worker;
    struct connection connection = connect_through(new_server(worker), worker, worker);
    ucp_ep_h ends[] = {connection.client.endpoint, connection.host.endpoint};
    uint8_t *sent = random_bytes(200), *received = blank(200);
    size_t length;
    for (size_t i = 0; i < 2; i++)
        DONE(ucp_stream_send_nbx(ends[i], sent + 100 * i, 100, PLAIN));
    for (size_t i = 0; i < 2; i++)
        DONE(ucp_stream_recv_nbx(ends[1 - i], received + 100 * i, 100, &length,
                                 WITH(.flags = UCP_STREAM_RECV_FLAG_WAITALL)));
    CHECK_BYTES(received, sent, 200);
    DONE(close_endpoint(connection.client.endpoint, 0));
    expect_failure(connection.host, UCS_ERR_CONNECTION_RESET);
}

TEST(the_reply_endpoint_is_that_of_the_connection)
{
    ucp_worker_h client = new_node().worker, host = new_node().worker;
    struct server *server = new_server(host);
    struct inbox *inbox = new_inbox(host, 1, RECEIVE);
    struct connection connections[2];
    for (size_t i = 0; i < 2; i++)
        connections[i] = connect_through(server, client, host);
    for (size_t i = 0; i < 2; i++) {
        DONE(ucp_am_send_nbx(connections[i].client.endpoint, 1, NULL, 0, &i, sizeof i,
                             WITH(.flags = UCP_AM_SEND_FLAG_REPLY)));
        struct message *message = next_message(inbox);
        CHECK_BYTES(message->data, &i, sizeof i);
        CHECK(message->reply_endpoint == connections[i].host.endpoint);
    }
}

TEST(a_rejected_client_is_told_and_delivers_nothing)
{
    ucp_worker_h client = new_node().worker, host = new_node().worker;
    struct server *server = new_server(host);
    struct end rejected = dial(client, server->address);
    void *send = ucp_tag_send_nbx(rejected.endpoint, "hello", 5, 1, PLAIN);
    ucp_conn_request_h request = next_request(server);
    settle();
    OK(ucp_listener_reject(server->listener, request));
    expect_failure(rejected, UCS_ERR_REJECTED);
    FINISH(send);
    CHECK(!ucp_tag_probe_nb(host, 0, 0, false, &(ucp_tag_recv_info_t){0}));
    connect_through(server, client, host);
}

static int bound_socket(struct sockaddr_in *address)
{
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof *address;
    *address = loopback();
    CHECK_EQ(bind(descriptor, (struct sockaddr *)address, length), 0);
    CHECK_EQ(getsockname(descriptor, (struct sockaddr *)address, &length), 0);
    return descriptor;
}

/* UCXX expects the endpoint to be made, and its callback to tell. */
TEST(a_client_is_told_that_nobody_listens)
{
    struct sockaddr_in address;
    /* Holding the port keeps any other process from listening on it. */
    int holder = bound_socket(&address);
    struct end client = dial(new_node().worker, address);
    void *flush = ucp_ep_flush_nbx(client.endpoint, PLAIN);
    UNTIL(client.failure->calls);
    /* Which status UCX gives depends on timing. */
    const ucs_status_t status = client.failure->status;
    CHECK(status == UCS_ERR_NOT_CONNECTED || status == UCS_ERR_CONNECTION_RESET ||
          status == UCS_ERR_UNREACHABLE);
    expect_failure(client, status);
    REFUSED(FINISH(flush));
    close(holder);
}

static void never_called(ucp_conn_request_h request, void *argument)
{
    fail(HERE, "the handler was called with %p and %p", (void *)request, argument);
}

TEST(a_port_in_use_and_missing_fields_are_refused)
{
    ucp_worker_h worker = new_node().worker;
    struct sockaddr_in address;
    int holder = bound_socket(&address);
    CHECK_EQ(listen(holder, 1), 0);
    ucp_listener_h listener;
    ucp_listener_params_t params = {.sockaddr = SOCKET_ADDRESS(address),
                                    .conn_handler.cb = never_called};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    CHECK_EQ(ucp_listener_create(worker, &params, &listener), UCS_ERR_BUSY);
    params.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    CHECK_EQ(ucp_listener_create(worker, &params, &listener), UCS_ERR_INVALID_PARAM);
    close(holder);
}

TEST(a_connection_outlives_its_listener)
{
    ucp_worker_h client = new_node().worker, host = new_node().worker;
    struct server *server = new_server(host);
    struct connection connection = connect_through(server, client, host);
    release_now(server->listener);
    settle();
    check_both_ways(connection);
}

/* One end closes, while a second connection joins the same two workers. */
static void check_close(bool client_closes, uint32_t flags)
{
    note("the %s closes", client_closes ? "client" : "host");
    ucp_worker_h client = new_node().worker, host = new_node().worker;
    struct server *server = new_server(host);
    struct connection closed = connect_through(server, client, host);
    struct connection other = connect_through(server, client, host);
    struct end closer = client_closes ? closed.client : closed.host;
    struct end left = client_closes ? closed.host : closed.client;

    uint8_t *last = random_bytes(1000);
    size_t length;
    void *read = REQUEST(ucp_stream_recv_nbx(left.endpoint, blank(8), 8, &length, PLAIN));
    DONE(ucp_tag_send_nbx(closer.endpoint, last, 1000, 1, PLAIN));
    DONE(close_endpoint(closer.endpoint, flags));
    expect_failure(left, UCS_ERR_CONNECTION_RESET);
    if (!(flags & UCP_EP_CLOSE_FLAG_FORCE))
        EXPECT_MESSAGE(left.worker, 1, last, 1000);
    REFUSED(FINISH(ucp_tag_send_nbx(left.endpoint, last, 8, 2, PLAIN)));
    FINISH(close_endpoint(left.endpoint, UCP_EP_CLOSE_FLAG_FORCE));
    REFUSED(FINISH(read));
    CHECK_EQ(closer.failure->calls, 0);
    check_both_ways(other);
}

TEST(a_close_reaches_the_other_side_after_the_last_message)
{
    check_close(true, 0);
    check_close(false, 0);
}

TEST(a_forced_close_reaches_the_other_side)
{
    check_close(true, UCP_EP_CLOSE_FLAG_FORCE);
    check_close(false, UCP_EP_CLOSE_FLAG_FORCE);
}
