/* Parameter structs whose masks name the fields that are set, and whose other fields are garbage.
 */
#include "fixture.h"

#define NAME_IF(is_set, mask, field, bit)                       \
    do {                                                        \
        if (is_set)                                             \
            params->mask |= (bit);                              \
        else if (!(params->mask & (bit)))                       \
            memset(&params->field, 0xa5, sizeof params->field); \
    } while (0)
#define FIELD(field, bit) NAME_IF(params->field, field_mask, field, bit)
#define STRUCT(field, member, bit) NAME_IF(params->field.member, field_mask, field, bit)
#define ATTRIBUTE(field, bit) NAME_IF(params->field, op_attr_mask, field, bit)

ucp_params_t *context_params(ucp_params_t *params)
{
    FIELD(features, UCP_PARAM_FIELD_FEATURES);
    FIELD(request_size, UCP_PARAM_FIELD_REQUEST_SIZE);
    FIELD(request_init, UCP_PARAM_FIELD_REQUEST_INIT);
    FIELD(request_cleanup, UCP_PARAM_FIELD_REQUEST_CLEANUP);
    FIELD(tag_sender_mask, UCP_PARAM_FIELD_TAG_SENDER_MASK);
    FIELD(mt_workers_shared, UCP_PARAM_FIELD_MT_WORKERS_SHARED);
    FIELD(estimated_num_eps, UCP_PARAM_FIELD_ESTIMATED_NUM_EPS);
    FIELD(estimated_num_ppn, UCP_PARAM_FIELD_ESTIMATED_NUM_PPN);
    FIELD(name, UCP_PARAM_FIELD_NAME);
    FIELD(node_local_id, UCP_PARAM_FIELD_NODE_LOCAL_ID);
    return params;
}

ucp_worker_params_t *worker_params(ucp_worker_params_t *params)
{
    FIELD(thread_mode, UCP_WORKER_PARAM_FIELD_THREAD_MODE);
    FIELD(events, UCP_WORKER_PARAM_FIELD_EVENTS);
    FIELD(user_data, UCP_WORKER_PARAM_FIELD_USER_DATA);
    FIELD(event_fd, UCP_WORKER_PARAM_FIELD_EVENT_FD);
    FIELD(flags, UCP_WORKER_PARAM_FIELD_FLAGS);
    FIELD(name, UCP_WORKER_PARAM_FIELD_NAME);
    FIELD(am_alignment, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT);
    FIELD(client_id, UCP_WORKER_PARAM_FIELD_CLIENT_ID);
    return params;
}

ucp_ep_params_t *endpoint_params(ucp_ep_params_t *params)
{
    FIELD(address, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS);
    FIELD(err_mode, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE);
    STRUCT(err_handler, cb, UCP_EP_PARAM_FIELD_ERR_HANDLER);
    FIELD(user_data, UCP_EP_PARAM_FIELD_USER_DATA);
    FIELD(flags, UCP_EP_PARAM_FIELD_FLAGS);
    STRUCT(sockaddr, addr, UCP_EP_PARAM_FIELD_SOCK_ADDR);
    FIELD(conn_request, UCP_EP_PARAM_FIELD_CONN_REQUEST);
    FIELD(name, UCP_EP_PARAM_FIELD_NAME);
    STRUCT(local_sockaddr, addr, UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR);
    return params;
}

ucp_mem_map_params_t *map_params(ucp_mem_map_params_t *params)
{
    FIELD(address, UCP_MEM_MAP_PARAM_FIELD_ADDRESS);
    FIELD(length, UCP_MEM_MAP_PARAM_FIELD_LENGTH);
    FIELD(flags, UCP_MEM_MAP_PARAM_FIELD_FLAGS);
    FIELD(prot, UCP_MEM_MAP_PARAM_FIELD_PROT);
    FIELD(memory_type, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE);
    FIELD(exported_memh_buffer, UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER);
    return params;
}

ucp_request_param_t *request_params(ucp_request_param_t *params)
{
    ATTRIBUTE(flags, UCP_OP_ATTR_FIELD_FLAGS);
    ATTRIBUTE(request, UCP_OP_ATTR_FIELD_REQUEST);
    ATTRIBUTE(cb.send, UCP_OP_ATTR_FIELD_CALLBACK);
    ATTRIBUTE(datatype, UCP_OP_ATTR_FIELD_DATATYPE);
    ATTRIBUTE(user_data, UCP_OP_ATTR_FIELD_USER_DATA);
    ATTRIBUTE(reply_buffer, UCP_OP_ATTR_FIELD_REPLY_BUFFER);
    ATTRIBUTE(memory_type, UCP_OP_ATTR_FIELD_MEMORY_TYPE);
    ATTRIBUTE(recv_info.length, UCP_OP_ATTR_FIELD_RECV_INFO);
    ATTRIBUTE(memh, UCP_OP_ATTR_FIELD_MEMH);
    ATTRIBUTE(remote_datatype, UCP_OP_ATTR_FIELD_REMOTE_DATATYPE);
    ATTRIBUTE(remote, UCP_OP_ATTR_FIELD_REMOTE);
    ATTRIBUTE(remote_count, UCP_OP_ATTR_FIELD_REMOTE_COUNT);
    return params;
}
