/* A handler that collects active messages. */
#pragma once

#include "fixture.h"

struct message {
    uint8_t *header, *data;
    size_t header_length, length;
    uint64_t attributes;
    uintptr_t address_in_handler;
    ucp_ep_h reply_endpoint;
    /* Whether `data` is ready. */
    bool is_complete;
};

enum inbox_mode {
    /* Copies eager data, and starts the receive of a rendezvous inside the handler. */
    RECEIVE,
    /* Returns UCS_INPROGRESS. The message's `data` is then the library's pointer. */
    KEEP,
};

struct inbox {
    ucp_worker_h worker;
    enum inbox_mode mode;
    size_t arrived, taken;
    struct message messages[256];
};

void set_handler(ucp_worker_h worker, unsigned id, uint32_t flags, ucp_am_recv_callback_t handler,
                 void *argument);
struct inbox *new_inbox(ucp_worker_h worker, unsigned id, enum inbox_mode mode);
/* Collects the messages of one more id. */
void share_inbox(struct inbox *inbox, unsigned id);
/* Waits for the next message, in the order of the handler's calls. */
struct message *next_message(struct inbox *inbox);
bool is_rendezvous(const struct message *message);
