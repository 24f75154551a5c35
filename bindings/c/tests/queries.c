/* What the library tells about itself and its objects. */
#include "support/fixture.h"

enum { CAPACITY = 256 * 1024 };

TEST(the_version_passes_the_gates_of_clients)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    CHECK_EQ(major, 1);
    CHECK(minor >= UCP_API_MINOR);
    char expected[32];
    int length = snprintf(expected, sizeof expected, "%u.%u.%u", major, minor, release);
    CHECK(strncmp(ucp_get_version_string(), expected, length) == 0);

    ucp_lib_attr_t attributes = {.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
    OK(ucp_lib_query(&attributes));
    CHECK_EQ(attributes.max_thread_level, UCS_THREAD_MODE_MULTI);
}

TEST(a_context_gives_its_attributes)
{
    ucp_context_h context = new_context(
        CONTEXT_WITH(.features = FEATURES, .name = "named", .mt_workers_shared = 1), NULL);
    ucp_context_attr_t attributes = {0};
    attributes.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE | UCP_ATTR_FIELD_THREAD_MODE |
                            UCP_ATTR_FIELD_MEMORY_TYPES | UCP_ATTR_FIELD_NAME;
    OK(ucp_context_query(context, &attributes));
    /* Open MPI takes this much from the stack, and puts its own request after it. */
    CHECK(attributes.request_size > 0 && attributes.request_size <= 4 * KIB);
    CHECK_EQ(attributes.request_size % sizeof(void *), 0);
    CHECK_EQ(attributes.thread_mode, UCS_THREAD_MODE_MULTI);
    CHECK(attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_HOST));
    CHECK(strcmp(attributes.name, "named") == 0);
}

/* A client that was built with older headers has shorter structs. */
TEST(a_query_writes_only_the_fields_that_it_is_asked_for)
{
    struct pair pair = new_pair();
    ucp_context_attr_t *context = (void *)blank(sizeof *context);
    context->field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
    OK(ucp_context_query(pair.a.context, context));
    CHECK_BLANK(&context->thread_mode, sizeof *context - offsetof(ucp_context_attr_t, thread_mode));

    ucp_worker_attr_t *worker = (void *)blank(sizeof *worker);
    worker->field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
    OK(ucp_worker_query(pair.a.worker, worker));
    CHECK_BLANK(&worker->address, sizeof *worker - offsetof(ucp_worker_attr_t, address));

    ucp_ep_attr_t *endpoint = (void *)blank(sizeof *endpoint);
    endpoint->field_mask = UCP_EP_ATTR_FIELD_NAME;
    OK(ucp_ep_query(pair.a_to_b, endpoint));
    CHECK_BLANK(&endpoint->local_sockaddr,
                sizeof *endpoint - offsetof(ucp_ep_attr_t, local_sockaddr));
}

TEST(a_worker_has_the_thread_mode_and_the_name_that_were_asked_for)
{
    ucp_context_h context = new_context(CONTEXT_WITH(.features = FEATURES), NULL);
    const char *name = "a name that is longer than the room for it";
    for (ucs_thread_mode_t mode = 0; mode < UCS_THREAD_MODE_LAST; mode++) {
        ucp_worker_h worker = new_worker(context, WORKER_WITH(.thread_mode = mode, .name = name));
        ucp_worker_attr_t attributes = {0};
        attributes.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE | UCP_WORKER_ATTR_FIELD_NAME;
        OK(ucp_worker_query(worker, &attributes));
        CHECK(attributes.thread_mode >= mode && attributes.thread_mode < UCS_THREAD_MODE_LAST);
        CHECK_BYTES(attributes.name, name, UCP_ENTITY_NAME_MAX - 2);
        CHECK(memchr(attributes.name, '\0', UCP_ENTITY_NAME_MAX));
    }
}

static uint64_t id_in_address(ucp_worker_h worker)
{
    ucp_worker_address_attr_t attributes = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    OK(ucp_worker_address_query(address_of(worker, NULL), &attributes));
    return attributes.worker_uid;
}

TEST(an_address_tells_its_worker_from_others)
{
    struct node node = new_node();
    ucp_worker_h other = new_worker(node.context, WORKER_WITH(0));
    CHECK_EQ(id_in_address(node.worker), id_in_address(node.worker));
    CHECK(id_in_address(node.worker) != id_in_address(other));
}

/* Open MPI publishes such an address for the ranks on other hosts. */
TEST(an_address_for_the_network_alone_connects)
{
    set_variable("UCX_TLS", "sm,tcp");
    struct node sender = new_node(), receiver = new_node();
    ucp_worker_attr_t attributes = {.address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
    OK(ucp_worker_query(receiver.worker, &attributes));
    ucp_ep_h endpoint = new_endpoint(sender.worker, ENDPOINT_WITH(.address = attributes.address));
    ucp_worker_release_address(receiver.worker, attributes.address);
    CHECK_DELIVERY(endpoint, receiver.worker);
}

TEST(an_endpoint_gives_its_user_data_and_transports)
{
    struct node sender = new_node(), receiver = new_node();
    ucp_ep_h endpoint =
        new_endpoint(sender.worker, ENDPOINT_WITH(.address = address_of(receiver.worker, NULL),
                                                  .name = "named", .user_data = &sender));
    CHECK_DELIVERY(endpoint, receiver.worker);

    ucp_transport_entry_t *entries = (void *)blank(2 * sizeof *entries);
    ucp_ep_attr_t attributes = {.transports = {entries, 1, sizeof *entries}};
    attributes.field_mask = UCP_EP_ATTR_FIELD_USER_DATA | UCP_EP_ATTR_FIELD_TRANSPORTS;
    OK(ucp_ep_query(endpoint, &attributes));
    CHECK(attributes.user_data == &sender);
    CHECK_EQ(attributes.transports.num_entries, 1);
    CHECK_EQ(strcmp(entries[0].transport_name, "tcp") == 0, is_over_tcp());
    CHECK(strlen(entries[0].device_name) > 0);
    CHECK_BLANK(&entries[1], sizeof *entries);

    attributes.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    CHECK_EQ(ucp_ep_query(endpoint, &attributes), UCS_ERR_NOT_CONNECTED);
}

/* Open MPI scans these lines to decide whether to use the library. */
TEST(a_context_prints_its_transports_and_devices)
{
    set_variable("UCX_TLS", "sm,tcp");
    struct node node = new_node();
    char *text = zeroed(CAPACITY);
    FILE *stream = fmemopen(text, CAPACITY - 1, "w");
    ucp_context_print_info(node.context, stream);
    fclose(stream);

    bool found = false;
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        char resource[64];
        if (sscanf(line, "# resource %*d : md %*d dev %*d flags -- %63s", resource) == 1)
            found |= strcmp(resource, "tcp/lo") == 0;
    }
    CHECK(found);
}

TEST(workers_and_endpoints_print_to_the_given_stream)
{
    struct pair pair = new_pair();
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    FILE *stream = fmemopen(zeroed(CAPACITY), CAPACITY, "w");
    ucp_worker_print_info(pair.a.worker, stream);
    long after_worker = ftell(stream);
    CHECK(after_worker > 0);
    ucp_ep_print_info(pair.a_to_b, stream);
    CHECK(ftell(stream) > after_worker);
    fclose(stream);
}
