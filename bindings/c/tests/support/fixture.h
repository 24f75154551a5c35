/* Workers, endpoints, buffers and waits. What a case makes with these is released when it ends. */
#pragma once

#include "harness.h"

#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <ucp/api/ucp.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
/* A length that no library sends eagerly by choice. */
#define LONG_SIZE capped_size(2 * MIB + 24)
#define ALL_BITS UINT64_MAX

#define OK(call) check_equal(HERE, #call, (wait_at(HERE), (call)), UCS_OK)
#define REFUSED(call) (UCS_STATUS_IS_ERR(call) ? (void)0 : fail(HERE, "%s did not fail", #call))

/* Ownership. Kinds are released in this order. */

enum kind { THREAD, KEY, ENDPOINT, PEER, LISTENER, MAPPING, WORKER, CONTEXT, VARIABLE, BUFFER };

/* Calls release(handle, owner) when the case ends, unless it is disowned first. */
void own(enum kind kind, void (*release)(void *handle, void *owner), void *handle, void *owner);
void disown(void *handle);
void disown_all(enum kind kind);
void release_now(void *handle);
void release_all(void);

/* Sets an environment variable for this case. NULL removes it. */
void set_variable(const char *name, const char *value);
bool is_over_tcp(void);

/* Buffers. Each is a heap block of exactly its length, so that valgrind sees an overrun. */

enum { BLANK = 0xee };

void *uninitialised(size_t length);
void *zeroed(size_t length);
uint8_t *blank(size_t length);
/* The bytes differ from those of every other call. */
uint8_t *random_bytes(size_t length);
uint8_t *copy_of(const void *bytes, size_t length);
void check_blank(const char *place, const uint8_t *bytes, size_t length);

#define NEW(type) ((type *)zeroed(sizeof(type)))
#define CHECK_BLANK(bytes, length) check_blank(HERE, (const uint8_t *)(bytes), length)

/* Gives the lengths from 0 to LONG_SIZE at which protocols differ, and then false. */
bool nth_size(size_t index, size_t *size);

#define FOR_EACH_SIZE(size) for (size_t size, nth_ = 0; nth_size(nth_, &size); nth_++)

/*
 * Parameters. Each macro takes initializers, and adds the fields that are not zero to the mask. It
 * fills the others with garbage, which the library must not read.
 */

ucp_params_t *context_params(ucp_params_t *params);
ucp_worker_params_t *worker_params(ucp_worker_params_t *params);
ucp_ep_params_t *endpoint_params(ucp_ep_params_t *params);
ucp_mem_map_params_t *map_params(ucp_mem_map_params_t *params);
ucp_request_param_t *request_params(ucp_request_param_t *params);

#define CONTEXT_WITH(...) context_params(&(ucp_params_t){__VA_ARGS__})
#define WORKER_WITH(...) worker_params(&(ucp_worker_params_t){__VA_ARGS__})
#define ENDPOINT_WITH(...) endpoint_params(&(ucp_ep_params_t){__VA_ARGS__})
#define MAP_WITH(...) map_params(&(ucp_mem_map_params_t){__VA_ARGS__})
#define WITH(...) request_params(&(ucp_request_param_t){__VA_ARGS__})
#define PLAIN WITH(0)

#define NO_IMM_CMPL .op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL
#define MULTI_SEND .op_attr_mask = UCP_OP_ATTR_FLAG_MULTI_SEND
#define FEATURES                                                                                   \
    (UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | \
     UCP_FEATURE_AMO64)

/* Progress. A thread drives the workers that it made, and those that it asks to. */

void drive(ucp_worker_h worker);
void stop_driving(ucp_worker_h worker);
void progress(void);
double seconds(void);
void progress_for(double duration);
/* Gives what must not happen a chance to. */
void settle(void);
/* Hands a worker to another thread, until the result is released. */
void *drive_in_background(ucp_worker_h worker);

#define UNTIL(condition)               \
    for (wait_at(HERE); !(condition);) \
    progress()

/* Waits for what a call returned, frees it if it is a request, and gives its status. */
ucs_status_t finish(ucs_status_ptr_t request);
/* Checks that a call returned a request. */
void *pending(const char *place, ucs_status_ptr_t request);

#define FINISH(call) (wait_at(HERE), finish(call))
#define DONE(call) check_equal(HERE, #call, FINISH(call), UCS_OK)
#define REQUEST(call) pending(HERE, call)

/* Callbacks that record their arguments. */

struct outcome {
    int calls;
    void *request;
    ucs_status_t status;
    size_t length;
    ucp_tag_t tag;
};

void record_send(void *request, ucs_status_t status, void *outcome);
void record_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                    void *outcome);
void record_length(void *request, ucs_status_t status, size_t length, void *outcome);

#define ON_SEND(outcome) .cb.send = record_send, .user_data = (outcome)
#define ON_RECEIVE(outcome) .cb.recv = record_receive, .user_data = (outcome)

/* Make it with NEW: the callback may run after the case has returned. */
struct failure {
    int calls;
    ucp_ep_h endpoint;
    ucs_status_t status;
};

void record_failure(void *failure, ucp_ep_h endpoint, ucs_status_t status);

#define ON_FAILURE(failure) \
    .err_mode = UCP_ERR_HANDLING_MODE_PEER, .err_handler = {record_failure, (failure)}

/* Workers and endpoints. */

struct node {
    ucp_context_h context;
    ucp_worker_h worker;
};

/* Two workers of two contexts, and an endpoint each way. Nothing has been sent yet. */
struct pair {
    struct node a, b;
    ucp_ep_h a_to_b, b_to_a;
};

ucp_context_h new_context(const ucp_params_t *params, const ucp_config_t *config);
ucp_worker_h new_worker(ucp_context_h context, const ucp_worker_params_t *params);
struct node new_node(void);
struct pair new_pair(void);
struct pair new_pair_with(const ucp_params_t *context, const ucp_worker_params_t *worker);

/* A copy at an odd address. The library's own has been released. */
ucp_address_t *address_of(ucp_worker_h worker, size_t *length);
ucp_ep_h new_endpoint(ucp_worker_h worker, const ucp_ep_params_t *params);
/* Takes over an endpoint that the library made. */
void own_endpoint(ucp_ep_h endpoint, bool handles_errors);
ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to);
ucs_status_ptr_t close_endpoint(ucp_ep_h endpoint, uint32_t flags);

/* Receives a tagged message, and checks its length and bytes. */
void expect_message(const char *place, ucp_worker_h worker, ucp_tag_t tag, const void *bytes,
                    size_t length);
/* Checks that a short and a longer tagged message get from the endpoint to the worker. */
void check_delivery(const char *place, ucp_ep_h endpoint, ucp_worker_h worker);

#define EXPECT_MESSAGE(worker, tag, bytes, length) expect_message(HERE, worker, tag, bytes, length)
#define CHECK_DELIVERY(endpoint, worker) check_delivery(HERE, endpoint, worker)

/* Listeners, on a free port of loopback. */

struct server {
    ucp_listener_h listener;
    struct sockaddr_in address;
    ucp_conn_request_h requests[8];
    size_t arrived, taken;
};

struct sockaddr_in loopback(void);
/* Fills in the address of `params`, and the server's listener and address. */
void start_listener(struct server *server, ucp_worker_h worker, ucp_listener_params_t params);
struct server *new_server(ucp_worker_h worker);
ucp_conn_request_h next_request(struct server *server);

#define SOCKET_ADDRESS(address) {(const struct sockaddr *)&(address), sizeof(address)}
#define DIAL(address) \
    .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER, .sockaddr = SOCKET_ADDRESS(address)

/* Mapped memory. */

struct window {
    uint8_t *bytes;
    uint64_t address;
    ucp_mem_h memory;
    ucp_rkey_h key;
};

ucp_mem_h new_mapping(ucp_context_h context, const ucp_mem_map_params_t *params);
ucp_mem_attr_t query_mapping(ucp_mem_h memory);
/* A copy at an odd address. The library's own has been released. */
void *packed_key(ucp_context_h context, ucp_mem_h memory, size_t *length);
ucp_rkey_h unpack_key(ucp_ep_h endpoint, const void *packed);
/* Memory of b, with a key for a_to_b. */
struct window window_with(const struct pair *pair, const ucp_mem_map_params_t *params);
struct window window_on(const struct pair *pair, void *bytes, size_t length);

enum direction { PUT, GET };

/* Equal blocks, which are in order at the target and scattered at the initiator. */
struct block_list {
    uint8_t *local;
    ucp_mem_h local_memory;
    uint64_t remote;
    ucp_rkey_h key;
    size_t count, block_size;
};

/* Posts as NIXL does: a MULTI_SEND call for each block, whose request is freed at once. */
void post_blocks(ucp_ep_h endpoint, enum direction direction, const struct block_list *list);
/* Compares the two ends of a list, or copies of them. */
void check_blocks(const char *place, const struct block_list *list, const uint8_t *local,
                  const uint8_t *remote);

#define CHECK_BLOCKS(list, local, remote) check_blocks(HERE, list, local, remote)
