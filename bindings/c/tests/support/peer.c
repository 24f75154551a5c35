#include "peer.h"
#include "inbox.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { GREETING_ID = 9 };

static void echo(ucp_worker_h worker, ucp_ep_h endpoint)
{
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = ucp_tag_probe_nb(worker, ECHO_TAG, ALL_BITS, true, &info);
    if (!message)
        return;
    uint8_t *bytes = blank(info.length);
    DONE(ucp_tag_msg_recv_nbx(worker, bytes, info.length, message, PLAIN));
    /* The case may close its endpoint as soon as it has the bytes. */
    FINISH(ucp_tag_send_nbx(endpoint, bytes, info.length, ECHO_TAG, PLAIN));
    release_now(bytes);
}

static void serve(struct peer *self, expose_function *expose, void *bytes, size_t length)
{
    struct node node = new_node();
    struct inbox *greetings = new_inbox(node.worker, GREETING_ID, RECEIVE);
    ucp_mem_h memory = expose(node.context, &bytes, length);

    size_t address_length, key_length;
    void *address = address_of(node.worker, &address_length);
    void *key = packed_key(node.context, memory, &key_length);
    CHECK(address_length <= sizeof self->told.address && key_length <= sizeof self->told.key);
    memcpy(self->told.address, address, address_length);
    memcpy(self->told.key, key, key_length);
    self->told.window = (uintptr_t)bytes;
    CHECK_EQ(write(self->socket, &self->told, sizeof self->told), sizeof self->told);

    ucp_ep_h greeter = NULL;
    while (poll(&(struct pollfd){.fd = self->socket, .events = POLLIN}, 1, 0) <= 0) {
        progress();
        if (greetings->taken < greetings->arrived) {
            greeter = next_message(greetings)->reply_endpoint;
            FINISH(ucp_tag_send_nbx(greeter, NULL, 0, GREETING_TAG, PLAIN));
        }
        if (greeter)
            echo(node.worker, greeter);
    }
}

static void end_peer(void *handle, void *owner)
{
    (void)owner;
    struct peer *peer = handle;
    int status;
    CHECK_EQ(shutdown(peer->socket, SHUT_WR), 0);
    UNTIL(waitpid(peer->process, &status, WNOHANG) == peer->process);
    CHECK_EQ(status, 0);
    close(peer->socket);
}

struct peer *start_peer(expose_function *expose, void *bytes, size_t length)
{
    struct peer *peer = NEW(struct peer);
    int sockets[2];
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    peer->process = fork();
    CHECK(peer->process >= 0);
    bool is_peer = peer->process == 0;
    peer->socket = sockets[is_peer];
    close(sockets[!is_peer]);
    if (is_peer) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        disown_all(PEER);
        serve(peer, expose, bytes, length);
        release_all();
        exit(EXIT_SUCCESS);
    }
    wait_at(HERE);
    CHECK_EQ(recv(peer->socket, &peer->told, sizeof peer->told, MSG_WAITALL), sizeof peer->told);
    own(PEER, end_peer, peer, NULL);
    return peer;
}

ucp_mem_h expose_in_place(ucp_context_h context, void **bytes, size_t length)
{
    return new_mapping(context, MAP_WITH(.address = *bytes, .length = length));
}

struct peer *start_plain_peer(void)
{
    return start_peer(expose_in_place, blank(64), 64);
}

ucs_status_ptr_t start_greeting(ucp_ep_h endpoint)
{
    return ucp_am_send_nbx(endpoint, GREETING_ID, NULL, 0, NULL, 0,
                           WITH(.flags = UCP_AM_SEND_FLAG_REPLY));
}

void greet(ucp_worker_h worker, ucp_ep_h endpoint)
{
    DONE(start_greeting(endpoint));
    EXPECT_MESSAGE(worker, GREETING_TAG, NULL, 0);
}

void check_echo(ucp_worker_h worker, ucp_ep_h endpoint, size_t length)
{
    uint8_t *bytes = random_bytes(length);
    DONE(ucp_tag_send_nbx(endpoint, bytes, length, ECHO_TAG, PLAIN));
    EXPECT_MESSAGE(worker, ECHO_TAG, bytes, length);
}

void kill_peer(struct peer *peer)
{
    disown(peer);
    CHECK_EQ(kill(peer->process, SIGKILL), 0);
    CHECK_EQ(waitpid(peer->process, NULL, 0), peer->process);
    close(peer->socket);
}

void stop_peer(struct peer *peer)
{
    int status;
    CHECK_EQ(kill(peer->process, SIGSTOP), 0);
    CHECK_EQ(waitpid(peer->process, &status, WUNTRACED), peer->process);
    CHECK(WIFSTOPPED(status));
}

void continue_peer(struct peer *peer)
{
    CHECK_EQ(kill(peer->process, SIGCONT), 0);
}
