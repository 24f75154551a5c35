// seqpacket_c: a transport between the processes of one host, over Unix sockets.
//
// A SOCK_SEQPACKET socket is reliable and ordered and keeps the bounds of messages, which is all
// that Ucxide needs. It builds tags, large transfers, puts, gets and atomics on top.

#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <uct.h>

enum { MAX_MESSAGE = 32 << 10, NAME_LENGTH = 16, BATCH = 16, FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

// What the poller calls the listener. A connection goes by its id.
#define LISTENER UINT32_MAX

typedef struct {
    int socket;     // -1 while the id is free.
    bool announced; // Whether the caller has been told of it.
} Connection;

// One worker's state.
typedef struct {
    // Random, so that a stale address never leads to a later interface.
    uint8_t name[NAME_LENGTH];
    int listener;
    // Readable whenever a socket needs attention, so `arm` has nothing to do.
    int poller;
    Connection *connections;
    uint32_t capacity;
    uint8_t inbox[MAX_MESSAGE];
} Sockets;

static UctStatus fail(UctOutput reason, UctErrorKind kind, const char *text) {
    reason.write(reason.context, (UctBytes){(const uint8_t *)text, strlen(text)});
    return kind;
}

// Fails with `text` and the meaning of errno.
static UctStatus fail_errno(UctOutput reason, UctErrorKind kind, const char *text) {
    char room[128];
    const char *meaning = strerror_r(errno, room, sizeof room);
    fail(reason, kind, text);
    return fail(reason, kind, meaning);
}

// A name in the abstract namespace, which leaves no file behind.
static struct sockaddr_un place(const uint8_t *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path + 1, name, NAME_LENGTH);
    return address;
}

static int watch(Sockets *self, int operation, int socket, uint32_t id, uint32_t events) {
    struct epoll_event event = {.events = events, .data.u32 = id};
    return epoll_ctl(self->poller, operation, socket, &event);
}

static Connection *find(Sockets *self, UctConnectionId id) {
    return id < self->capacity && self->connections[id].socket >= 0 ? &self->connections[id] : NULL;
}

// Gives a socket an id, or closes it. It is writable, which has the next `progress` announce it.
static UctStatus adopt(Sockets *self, int socket, UctConnectionId *adopted, UctOutput reason) {
    uint32_t id = 0;
    while (find(self, id)) id++;
    if (id == self->capacity) {
        Connection *grown = reallocarray(self->connections, id + 1, sizeof *grown);
        if (grown) {
            grown[self->capacity++].socket = -1;
            self->connections = grown;
        }
    }
    if (id == self->capacity || watch(self, EPOLL_CTL_ADD, socket, id, EPOLLIN | EPOLLOUT) < 0) {
        UctStatus status = fail_errno(reason, UctErrorKind_Exhausted, "cannot watch a socket: ");
        close(socket);
        return status;
    }
    self->connections[id] = (Connection){.socket = socket};
    *adopted = id;
    return UctPosted_Done;
}

static void serve(Sockets *self, struct epoll_event ready, const UctEvents *events, void *context) {
    UctConnectionId id = ready.data.u32;
    Connection *connection = &self->connections[id];
    if (!connection->announced) {
        connection->announced = true;
        events->connected(context, id, &(UctLink){.size = sizeof(UctLink)});
    }
    if (ready.events & EPOLLOUT) watch(self, EPOLL_CTL_MOD, connection->socket, id, EPOLLIN);
    for (int count = 0; count < BATCH; count++) {
        ssize_t length = recv(connection->socket, self->inbox, MAX_MESSAGE, 0);
        // A reset is reported once, ahead of the messages that the peer sent before it.
        if (length < 0 && (errno == EAGAIN || errno == ECONNRESET)) return;
        // No message is empty, so nothing at all means the end.
        if (length <= 0) {
            watch(self, EPOLL_CTL_DEL, connection->socket, id, 0);
            UctBytes cause = UCT_TEXT("the peer closed the socket");
            events->closed(context, id, UctErrorKind_Closed, cause);
            return;
        }
        if (!events->message(context, id, (UctBytes){self->inbox, (size_t)length})) return;
    }
}

static UctStatus progress(void *this, bool signalled, const UctEvents *events, void *context,
                          UctOutput reason) {
    (void)signalled;
    Sockets *self = this;
    struct epoll_event ready[32];
    int count = epoll_wait(self->poller, ready, 32, 0);
    for (int index = 0; index < count; index++) {
        if (ready[index].data.u32 != LISTENER) {
            serve(self, ready[index], events, context);
            continue;
        }
        int socket = accept4(self->listener, NULL, NULL, FLAGS);
        if (socket < 0 && (errno == EAGAIN || errno == ECONNABORTED)) continue;
        if (socket < 0) return fail_errno(reason, UctErrorKind_Exhausted, "cannot accept: ");
        UctStatus status = adopt(self, socket, &(UctConnectionId){0}, reason);
        if (status < 0) return status;
    }
    return UctPosted_Done;
}

static UctStatus dial(void *this, UctBytes name, const UctLink *link, UctConnectionId *id,
                      UctOutput reason) {
    (void)link;
    if (name.count != NAME_LENGTH)
        return fail(reason, UctErrorKind_Invalid, "this is no address of seqpacket_c");
    int peer = socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0);
    if (peer < 0) return fail_errno(reason, UctErrorKind_Exhausted, "cannot create a socket: ");
    struct sockaddr_un address = place(name.data);
    if (connect(peer, (struct sockaddr *)&address, sizeof address) < 0) {
        UctStatus status = fail_errno(reason, UctErrorKind_Unreachable, "cannot connect: ");
        close(peer);
        return status;
    }
    return adopt(this, peer, id, reason);
}

static void disconnect(void *this, UctConnectionId id) {
    Connection *connection = find(this, id);
    if (!connection) return;
    // A forked child may hold the socket too, and then closing it would do neither.
    watch(this, EPOLL_CTL_DEL, connection->socket, id, 0);
    shutdown(connection->socket, SHUT_RDWR);
    close(connection->socket);
    connection->socket = -1;
}

// The kernel takes a message whole or not at all, so no send is ever pending.
static UctStatus send_message(void *this, UctConnectionId id, UctBytes header, UctBytes payload,
                              UctToken token, UctOutput reason) {
    (void)token;
    Connection *connection = find(this, id);
    if (!connection) return fail(reason, UctErrorKind_Invalid, "there is no such connection");
    if (header.count + payload.count > MAX_MESSAGE)
        return fail(reason, UctErrorKind_Invalid, "the message is too long");
    struct iovec parts[] = {{(void *)header.data, header.count},
                            {(void *)payload.data, payload.count}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (sendmsg(connection->socket, &message, MSG_NOSIGNAL) >= 0) return UctPosted_Done;
    // A sleeping caller is woken when there is room.
    if (errno == EAGAIN && watch(this, EPOLL_CTL_MOD, connection->socket, id, EPOLLIN | EPOLLOUT) == 0)
        return UctPosted_Busy;
    bool closed = errno == EPIPE || errno == ECONNRESET;
    return fail_errno(reason, closed ? UctErrorKind_Closed : UctErrorKind_Failed, "cannot send: ");
}

static void address(void *this, UctOutput output) {
    output.write(output.context, (UctBytes){((Sockets *)this)->name, NAME_LENGTH});
}

static int32_t descriptor(void *this) { return ((Sockets *)this)->poller; }

static bool arm(void *this) {
    (void)this;
    return true;
}

static void close_interface(void *this) {
    Sockets *self = this;
    for (uint32_t id = 0; id < self->capacity; id++) disconnect(self, id);
    if (self->listener >= 0) close(self->listener);
    if (self->poller >= 0) close(self->poller);
    free(self->connections);
    free(self);
}

static bool start_listening(Sockets *self) {
    if (getrandom(self->name, NAME_LENGTH, 0) != NAME_LENGTH) return false;
    struct sockaddr_un address = place(self->name);
    return (self->poller = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
           (self->listener = socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0)) >= 0 &&
           bind(self->listener, (struct sockaddr *)&address, sizeof address) == 0 &&
           listen(self->listener, 1024) == 0 &&
           watch(self, EPOLL_CTL_ADD, self->listener, LISTENER, EPOLLIN) == 0;
}

static UctStatus open_interface(void *domain, void **opened, UctOutput reason) {
    (void)domain;
    Sockets *self = calloc(1, sizeof *self);
    if (!self) return fail(reason, UctErrorKind_Exhausted, "out of memory");
    self->listener = self->poller = -1;
    if (!start_listening(self)) {
        UctStatus status = fail_errno(reason, UctErrorKind_Failed, "cannot listen on a socket: ");
        close_interface(self);
        return status;
    }
    *opened = self;
    return UctPosted_Done;
}

// The domain has no state.
static UctStatus open_domain(const UctServices *services, void **opened, UctOutput reason) {
    (void)services, (void)reason;
    *opened = NULL;
    return UctPosted_Done;
}

// The caller has filled in the defaults.
static UctStatus attributes(void *domain, UctAttributes *attributes, UctOutput reason) {
    (void)domain, (void)reason;
    attributes->capabilities = UctCapabilities_MESSAGES;
    attributes->reach = UctReach_HOST;
    attributes->max_message = MAX_MESSAGE;
    // Ucxide prefers the cheapest transport that reaches a peer.
    attributes->message = (UctCost){.overhead = 3e-6, .bandwidth = 3e9};
    return UctPosted_Done;
}

static UctStatus devices(void *domain, UctVisitor_Device visitor, UctOutput reason) {
    (void)domain, (void)reason;
    UctDevice device = {.size = sizeof device, .name = UCT_TEXT("unix"), .pci = UctPciAddress_NONE};
    visitor.visit(visitor.context, &device);
    return UctPosted_Done;
}

// A function that is left out is an operation that the transport does not offer.
static const UctInterfaceTable INTERFACE = {
    .size = sizeof INTERFACE,
    .close = close_interface,
    .address = address,
    .descriptor = descriptor,
    .progress = progress,
    .arm = arm,
    .connect = dial,
    .disconnect = disconnect,
    .send = send_message,
};

static const UctDomainTable DOMAIN = {
    .size = sizeof DOMAIN,
    .attributes = attributes,
    .devices = devices,
    .open_interface = open_interface,
};

static const UctComponent COMPONENT = {
    .size = sizeof COMPONENT,
    .name = UCT_TEXT("seqpacket_c"),
    .open = open_domain,
    .domain = &DOMAIN,
    .interface = &INTERFACE,
};

static const UctComponent *const COMPONENTS[] = {&COMPONENT};

UCT_MODULE(seqpacket_c) = {
    .size = sizeof(UctModule),
    .major_version = Uct_MAJOR_VERSION,
    .components = {COMPONENTS, 1},
};
