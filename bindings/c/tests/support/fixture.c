/* Contexts, workers, endpoints, listeners and mapped memory. */
#include "fixture.h"

static void release_context(void *context, void *owner)
{
    (void)owner;
    ucp_cleanup(context);
}

ucp_context_h new_context(const ucp_params_t *params, const ucp_config_t *config)
{
    ucp_context_h context;
    OK(ucp_init(params, config, &context));
    own(CONTEXT, release_context, context, NULL);
    return context;
}

static void release_worker(void *worker, void *owner)
{
    (void)owner;
    stop_driving(worker);
    ucp_worker_destroy(worker);
}

ucp_worker_h new_worker(ucp_context_h context, const ucp_worker_params_t *params)
{
    ucp_worker_h worker;
    OK(ucp_worker_create(context, params, &worker));
    own(WORKER, release_worker, worker, NULL);
    drive(worker);
    return worker;
}

static struct node new_node_with(const ucp_params_t *context, const ucp_worker_params_t *worker)
{
    struct node node = {.context = new_context(context, NULL)};
    node.worker = new_worker(node.context, worker);
    return node;
}

struct node new_node(void)
{
    return new_node_with(CONTEXT_WITH(.features = FEATURES), WORKER_WITH(0));
}

struct pair new_pair_with(const ucp_params_t *context, const ucp_worker_params_t *worker)
{
    struct pair pair = {.a = new_node_with(context, worker), .b = new_node_with(context, worker)};
    pair.a_to_b = connect_to(pair.a.worker, pair.b.worker);
    pair.b_to_a = connect_to(pair.b.worker, pair.a.worker);
    return pair;
}

struct pair new_pair(void)
{
    return new_pair_with(CONTEXT_WITH(.features = FEATURES), WORKER_WITH(0));
}

/* Clients carry addresses and keys inside messages of their own, with no alignment. */
static void *unaligned_copy(const void *bytes, size_t length)
{
    return memcpy(blank(length + 1) + 1, bytes, length);
}

ucp_address_t *address_of(ucp_worker_h worker, size_t *length)
{
    ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(worker, &attributes));
    ucp_address_t *copy = unaligned_copy(attributes.address, attributes.address_length);
    ucp_worker_release_address(worker, attributes.address);
    if (length)
        *length = attributes.address_length;
    return copy;
}

/* The status is of no interest: the other side may have closed first. */
static void release_endpoint(void *endpoint, void *flags)
{
    FINISH(ucp_ep_close_nbx(endpoint, WITH(.flags = (uintptr_t)flags)));
}

void own_endpoint(ucp_ep_h endpoint, bool handles_errors)
{
    uintptr_t flags = handles_errors ? UCP_EP_CLOSE_FLAG_FORCE : 0;
    own(ENDPOINT, release_endpoint, endpoint, (void *)flags);
}

ucp_ep_h new_endpoint(ucp_worker_h worker, const ucp_ep_params_t *params)
{
    ucp_ep_h endpoint;
    OK(ucp_ep_create(worker, params, &endpoint));
    own_endpoint(endpoint, params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE);
    return endpoint;
}

ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to)
{
    size_t length;
    ucp_address_t *address = address_of(to, &length);
    ucp_ep_h endpoint = new_endpoint(from, ENDPOINT_WITH(.address = address));
    /* Clients free the address as soon as they have the endpoint. */
    memset(address, BLANK, length);
    return endpoint;
}

ucs_status_ptr_t close_endpoint(ucp_ep_h endpoint, uint32_t flags)
{
    disown(endpoint);
    return ucp_ep_close_nbx(endpoint, WITH(.flags = flags));
}

void expect_message(const char *place, ucp_worker_h worker, ucp_tag_t tag, const void *bytes,
                    size_t length)
{
    uint8_t *buffer = blank(length + 8);
    struct outcome outcome = {0};
    ucp_request_param_t *params = WITH(NO_IMM_CMPL, ON_RECEIVE(&outcome));
    wait_at(place);
    ucs_status_t status =
        finish(ucp_tag_recv_nbx(worker, buffer, length + 8, tag, ALL_BITS, params));
    check_equal(place, "the receive's status", status, UCS_OK);
    check_equal(place, "the received length", outcome.length, length);
    check_bytes(place, buffer, bytes, length);
    check_blank(place, buffer + length, 8);
    release_now(buffer);
}

void check_delivery(const char *place, ucp_ep_h endpoint, ucp_worker_h worker)
{
    const ucp_tag_t tag = 0xde11;
    for (size_t length = 100; length <= 100000; length *= 1000) {
        uint8_t *bytes = random_bytes(length);
        void *send = ucp_tag_send_nbx(endpoint, bytes, length, tag, PLAIN);
        if (UCS_PTR_IS_ERR(send))
            fail(place, "the send failed with status %d", UCS_PTR_STATUS(send));
        expect_message(place, worker, tag, bytes, length);
        check_equal(place, "the send's status", finish(send), UCS_OK);
    }
}

struct sockaddr_in loopback(void)
{
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void release_listener(void *listener, void *owner)
{
    (void)owner;
    ucp_listener_destroy(listener);
}

void start_listener(struct server *server, ucp_worker_h worker, ucp_listener_params_t params)
{
    struct sockaddr_in any_port = loopback();
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
    params.sockaddr = (ucs_sock_addr_t)SOCKET_ADDRESS(any_port);
    OK(ucp_listener_create(worker, &params, &server->listener));
    own(LISTENER, release_listener, server->listener, NULL);

    ucp_listener_attr_t attributes = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    OK(ucp_listener_query(server->listener, &attributes));
    memcpy(&server->address, &attributes.sockaddr, sizeof server->address);
    CHECK_EQ(server->address.sin_family, AF_INET);
    CHECK_EQ(server->address.sin_addr.s_addr, any_port.sin_addr.s_addr);
    CHECK(server->address.sin_port != 0);
}

static void queue_request(ucp_conn_request_h request, void *argument)
{
    struct server *server = argument;
    CHECK(server->arrived < COUNT_OF(server->requests));
    server->requests[server->arrived++] = request;
}

struct server *new_server(ucp_worker_h worker)
{
    struct server *server = NEW(struct server);
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .conn_handler = {queue_request, server}};
    start_listener(server, worker, params);
    return server;
}

ucp_conn_request_h next_request(struct server *server)
{
    UNTIL(server->taken < server->arrived);
    return server->requests[server->taken++];
}

static void release_mapping(void *memory, void *context)
{
    OK(ucp_mem_unmap(context, memory));
}

ucp_mem_h new_mapping(ucp_context_h context, const ucp_mem_map_params_t *params)
{
    ucp_mem_h memory;
    OK(ucp_mem_map(context, params, &memory));
    own(MAPPING, release_mapping, memory, context);
    return memory;
}

ucp_mem_attr_t query_mapping(ucp_mem_h memory)
{
    ucp_mem_attr_t attributes = {.mem_type = UCS_MEMORY_TYPE_UNKNOWN};
    attributes.field_mask =
        UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE;
    OK(ucp_mem_query(memory, &attributes));
    return attributes;
}

void *packed_key(ucp_context_h context, ucp_mem_h memory, size_t *length)
{
    void *packed;
    size_t packed_length;
    OK(ucp_rkey_pack(context, memory, &packed, &packed_length));
    void *copy = unaligned_copy(packed, packed_length);
    ucp_rkey_buffer_release(packed);
    if (length)
        *length = packed_length;
    return copy;
}

static void release_key(void *key, void *owner)
{
    (void)owner;
    ucp_rkey_destroy(key);
}

ucp_rkey_h unpack_key(ucp_ep_h endpoint, const void *packed)
{
    ucp_rkey_h key;
    OK(ucp_ep_rkey_unpack(endpoint, packed, &key));
    own(KEY, release_key, key, NULL);
    return key;
}

struct window window_with(const struct pair *pair, const ucp_mem_map_params_t *params)
{
    struct window window = {.memory = new_mapping(pair->b.context, params)};
    bool allocates = (params->field_mask & UCP_MEM_MAP_PARAM_FIELD_FLAGS) &&
                     (params->flags & UCP_MEM_MAP_ALLOCATE);
    window.bytes = allocates ? query_mapping(window.memory).address : params->address;
    window.address = (uintptr_t)window.bytes;
    window.key = unpack_key(pair->a_to_b, packed_key(pair->b.context, window.memory, NULL));
    return window;
}

struct window window_on(const struct pair *pair, void *bytes, size_t length)
{
    return window_with(pair, MAP_WITH(.address = bytes, .length = length));
}

/* A prime above every count makes this a permutation. */
static size_t local_offset(const struct block_list *list, size_t block)
{
    return block * 1000003 % list->count * list->block_size;
}

void post_blocks(ucp_ep_h endpoint, enum direction direction, const struct block_list *list)
{
    ucp_request_param_t *params = WITH(MULTI_SEND, .memh = list->local_memory);
    for (size_t block = 0; block < list->count; block++) {
        uint8_t *local = list->local + local_offset(list, block);
        uint64_t remote = list->remote + block * list->block_size;
        void *request =
            direction == PUT
                ? ucp_put_nbx(endpoint, local, list->block_size, remote, list->key, params)
                : ucp_get_nbx(endpoint, local, list->block_size, remote, list->key, params);
        if (request)
            ucp_request_free(REQUEST(request));
    }
}

void check_blocks(const char *place, const struct block_list *list, const uint8_t *local,
                  const uint8_t *remote)
{
    for (size_t block = 0; block < list->count; block++)
        if (memcmp(local + local_offset(list, block), remote + block * list->block_size,
                   list->block_size) != 0)
            fail(place, "block %zu of %zu differs", block, list->count);
}
