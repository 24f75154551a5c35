/*
 * Another process, which exposes memory and sends tagged messages back. It is forked, so a case
 * that starts one is marked OWN_PROCESS, and does so before it makes a context.
 */
#pragma once

#include "fixture.h"

#include <sys/types.h>

enum {
    /* The peer answers a greeting with an empty message of this tag. */
    GREETING_TAG = 0x6e11,
    /* It returns each message of this tag to the endpoint that greeted it last. */
    ECHO_TAG = 0xec40,
};

struct peer {
    pid_t process;
    int socket;
    /* What the peer has told. */
    struct {
        uint8_t address[4096], key[4096];
        uint64_t window;
    } told;
};

/* Runs in the peer, and maps the bytes. If it maps a copy of them, it points `bytes` at that. */
typedef ucp_mem_h expose_function(ucp_context_h context, void **bytes, size_t length);

expose_function expose_in_place;

struct peer *start_peer(expose_function *expose, void *bytes, size_t length);
/* A peer whose memory is of no interest. */
struct peer *start_plain_peer(void);

#define TO_PEER(peer) .address = (const ucp_address_t *)(peer)->told.address

ucs_status_ptr_t start_greeting(ucp_ep_h endpoint);
void greet(ucp_worker_h worker, ucp_ep_h endpoint);
void check_echo(ucp_worker_h worker, ucp_ep_h endpoint, size_t length);

/* These return once the peer has died or stopped. */
void kill_peer(struct peer *peer);
void stop_peer(struct peer *peer);
void continue_peer(struct peer *peer);
