#include "inbox.h"

void set_handler(ucp_worker_h worker, unsigned id, uint32_t flags, ucp_am_recv_callback_t handler,
                 void *argument)
{
    ucp_am_handler_param_t params = {.id = id, .flags = flags, .cb = handler, .arg = argument};
    params.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                        UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
    OK(ucp_worker_set_am_recv_handler(worker, &params));
}

bool is_rendezvous(const struct message *message)
{
    return message->attributes & UCP_AM_RECV_ATTR_FLAG_RNDV;
}

static void complete_message(void *request, ucs_status_t status, size_t length, void *argument)
{
    struct message *message = argument;
    CHECK_EQ(status, UCS_OK);
    CHECK_EQ(length, message->length);
    message->is_complete = true;
    ucp_request_free(request);
}

static ucs_status_t collect(void *argument, const void *header, size_t header_length, void *data,
                            size_t length, const ucp_am_recv_param_t *params)
{
    struct inbox *inbox = argument;
    CHECK(inbox->arrived < COUNT_OF(inbox->messages));
    struct message *message = &inbox->messages[inbox->arrived++];
    *message = (struct message){.header = copy_of(header, header_length),
                                .header_length = header_length,
                                .length = length,
                                .attributes = params->recv_attr,
                                .address_in_handler = (uintptr_t)data};
    if (params->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP)
        message->reply_endpoint = params->reply_ep;

    if (inbox->mode == KEEP) {
        CHECK(params->recv_attr & (UCP_AM_RECV_ATTR_FLAG_DATA | UCP_AM_RECV_ATTR_FLAG_RNDV));
        message->data = data;
        message->is_complete = true;
        return UCS_INPROGRESS;
    }
    if (is_rendezvous(message)) {
        message->data = blank(length);
        REQUEST(ucp_am_recv_data_nbx(
            inbox->worker, data, message->data, length,
            WITH(NO_IMM_CMPL, .cb.recv_am = complete_message, .user_data = message)));
    } else {
        message->data = copy_of(data, length);
        message->is_complete = true;
    }
    return UCS_OK;
}

void share_inbox(struct inbox *inbox, unsigned id)
{
    uint32_t persistent = inbox->mode == KEEP ? UCP_AM_FLAG_PERSISTENT_DATA : 0;
    set_handler(inbox->worker, id, UCP_AM_FLAG_WHOLE_MSG | persistent, collect, inbox);
}

struct inbox *new_inbox(ucp_worker_h worker, unsigned id, enum inbox_mode mode)
{
    struct inbox *inbox = NEW(struct inbox);
    inbox->worker = worker;
    inbox->mode = mode;
    share_inbox(inbox, id);
    return inbox;
}

struct message *next_message(struct inbox *inbox)
{
    CHECK(inbox->taken < COUNT_OF(inbox->messages));
    struct message *message = &inbox->messages[inbox->taken++];
    UNTIL(message->is_complete);
    return message;
}
