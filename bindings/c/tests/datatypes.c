/* Contiguous, IOV, generic and SGL datatypes. */
#include "support/inbox.h"

/* The generic type: elements of 8 bytes, each followed by a gap of 4. */
enum { ELEMENT = 8, STRIDE = 12 };

struct generic {
    ucp_datatype_t datatype;
    int started, finished;
    ucs_status_t unpack_status;
};

struct cursor {
    struct generic *generic;
    uint8_t *buffer;
    size_t count;
};

static void *start_unpack(void *context, void *buffer, size_t count)
{
    struct cursor *cursor = malloc(sizeof *cursor);
    *cursor = (struct cursor){context, buffer, count};
    cursor->generic->started++;
    return cursor;
}

static void *start_pack(void *context, const void *buffer, size_t count)
{
    return start_unpack(context, (void *)buffer, count);
}

static size_t packed_size(void *state)
{
    return ((struct cursor *)state)->count * ELEMENT;
}

/* Like Open MPI's, it packs whole elements only, and so may leave room unused. */
static size_t pack(void *state, size_t offset, void *destination, size_t room)
{
    const struct cursor *cursor = state;
    CHECK(offset % ELEMENT == 0 && offset <= packed_size(state));
    size_t count = MIN(room, packed_size(state) - offset) / ELEMENT;
    const uint8_t *from = cursor->buffer + offset / ELEMENT * STRIDE;
    for (size_t i = 0; i < count; i++)
        memcpy((uint8_t *)destination + i * ELEMENT, from + i * STRIDE, ELEMENT);
    return count * ELEMENT;
}

static ucs_status_t unpack(void *state, size_t offset, const void *source, size_t length)
{
    const struct cursor *cursor = state;
    CHECK(offset + length <= packed_size(state));
    for (size_t done = 0, piece; done < length; done += piece) {
        size_t at = offset + done;
        piece = MIN(ELEMENT - at % ELEMENT, length - done);
        memcpy(cursor->buffer + at / ELEMENT * STRIDE + at % ELEMENT, (uint8_t *)source + done,
               piece);
    }
    return cursor->generic->unpack_status;
}

static void finish_cursor(void *state)
{
    ((struct cursor *)state)->generic->finished++;
    free(state);
}

static void destroy_generic(void *datatype, void *generic)
{
    ucp_dt_destroy((ucp_datatype_t)datatype);
    CHECK_EQ(((struct generic *)generic)->finished, ((struct generic *)generic)->started);
}

/* The case fails unless each start has had its finish. */
static struct generic *new_generic(void)
{
    struct generic *generic = NEW(struct generic);
    ucp_generic_dt_ops_t operations = {start_pack, start_unpack, packed_size,
                                       pack,       unpack,       finish_cursor};
    OK(ucp_dt_create_generic(&operations, generic, &generic->datatype));
    memset(&operations, 0, sizeof operations);
    own(MAPPING, destroy_generic, (void *)generic->datatype, generic);
    return generic;
}

enum shape { CONTIGUOUS, IOV, GENERIC, SHAPES };

/* The arguments of a call, for `length` packed bytes. */
struct data {
    enum shape shape;
    size_t length;
    void *buffer;
    size_t count;
    ucp_datatype_t datatype;
};

/* Holds a copy of `bytes`. The length is a multiple of ELEMENT. */
static struct data new_data(enum shape shape, const uint8_t *bytes, size_t length)
{
    struct data data = {shape, length, .count = length / ELEMENT};
    if (shape == CONTIGUOUS) {
        data.buffer = copy_of(bytes, length);
        data.datatype = ucp_dt_make_contig(ELEMENT);
    } else if (shape == IOV) {
        /* Some entries are empty. */
        const size_t cuts[] = {0,     0, length / 7, length / 7, length / 2, length - length / 100,
                               length};
        data.count = COUNT_OF(cuts) - 1;
        ucp_dt_iov_t *entries = data.buffer = zeroed(data.count * sizeof *entries);
        for (size_t i = 0; i < data.count; i++)
            if ((entries[i].length = cuts[i + 1] - cuts[i]))
                entries[i].buffer = copy_of(bytes + cuts[i], entries[i].length);
        data.datatype = ucp_dt_make_iov();
    } else {
        struct generic *generic = new_generic();
        data.buffer = blank(data.count * STRIDE);
        unpack(&(struct cursor){generic, data.buffer, data.count}, 0, bytes, length);
        data.datatype = generic->datatype;
    }
    return data;
}

static struct data blank_data(enum shape shape, size_t length)
{
    return new_data(shape, blank(length), length);
}

static uint8_t *packed(struct data data)
{
    if (data.shape == CONTIGUOUS)
        return data.buffer;
    uint8_t *bytes = blank(data.length), *end = bytes;
    if (data.shape == GENERIC)
        pack(&(struct cursor){NULL, data.buffer, data.count}, 0, bytes, data.length);
    const ucp_dt_iov_t *entries = data.buffer;
    for (size_t i = 0; data.shape == IOV && i < data.count; i++)
        if (entries[i].length)
            end = mempcpy(end, entries[i].buffer, entries[i].length);
    return bytes;
}

/* Moves `from` into `to`, which may have room to spare. */
typedef void transfer_function(const struct pair *pair, struct data from, struct data to);

static void check_every_pair_of_shapes(transfer_function *transfer, size_t spare)
{
    struct pair pair = new_pair();
    const size_t sizes[] = {8, 2000, 70000, capped_size(400000)};
    for (size_t i = 0; i < COUNT_OF(sizes) * SHAPES * SHAPES; i++) {
        const size_t size = sizes[i / (SHAPES * SHAPES)];
        uint8_t *bytes = random_bytes(size);
        struct data from = new_data(i / SHAPES % SHAPES, bytes, size);
        struct data to = blank_data(i % SHAPES, size + spare);
        note("%zu bytes from shape %d to shape %d", size, from.shape, to.shape);
        transfer(&pair, from, to);
        uint8_t *received = packed(to);
        CHECK_BYTES(received, bytes, size);
        CHECK_BLANK(received + size, spare);
    }
}

static void by_posted_receive(const struct pair *pair, struct data from, struct data to)
{
    struct outcome outcome = {0};
    void *receive = ucp_tag_recv_nbx(pair->b.worker, to.buffer, to.count, 1, ALL_BITS,
                                     WITH(.datatype = to.datatype, ON_RECEIVE(&outcome)));
    DONE(ucp_tag_send_nbx(pair->a_to_b, from.buffer, from.count, 1,
                          WITH(.datatype = from.datatype)));
    DONE(receive);
    CHECK_EQ(outcome.length, from.length);
}

TEST(a_posted_receive_joins_any_two_types)
{
    check_every_pair_of_shapes(by_posted_receive, 64);
}

static void by_removed_message(const struct pair *pair, struct data from, struct data to)
{
    void *send = ucp_tag_send_sync_nbx(pair->a_to_b, from.buffer, from.count, 1,
                                       WITH(.datatype = from.datatype));
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    UNTIL((message = ucp_tag_probe_nb(pair->b.worker, 1, ALL_BITS, true, &info)));
    CHECK_EQ(info.length, from.length);
    DONE(ucp_tag_msg_recv_nbx(pair->b.worker, to.buffer, to.count, message,
                              WITH(.datatype = to.datatype)));
    DONE(send);
}

TEST(a_removed_synchronous_message_joins_any_two_types)
{
    check_every_pair_of_shapes(by_removed_message, 64);
}

static void by_active_message(const struct pair *pair, struct data from, struct data to)
{
    struct inbox *inbox = new_inbox(pair->b.worker, 1, KEEP);
    void *send = ucp_am_send_nbx(pair->a_to_b, 1, "header", 6, from.buffer, from.count,
                                 WITH(.datatype = from.datatype));
    struct message *message = next_message(inbox);
    CHECK_EQ(message->length, from.length);
    DONE(ucp_am_recv_data_nbx(pair->b.worker, message->data, to.buffer, to.count,
                              WITH(.datatype = to.datatype)));
    DONE(send);
}

TEST(an_active_message_joins_any_two_types)
{
    check_every_pair_of_shapes(by_active_message, 64);
}

static void by_stream(const struct pair *pair, struct data from, struct data to)
{
    void *send =
        ucp_stream_send_nbx(pair->a_to_b, from.buffer, from.count, WITH(.datatype = from.datatype));
    size_t length;
    DONE(ucp_stream_recv_nbx(pair->b_to_a, to.buffer, to.count, &length,
                             WITH(.datatype = to.datatype, .flags = UCP_STREAM_RECV_FLAG_WAITALL)));
    DONE(send);
}

TEST(a_stream_joins_any_two_types)
{
    check_every_pair_of_shapes(by_stream, 0);
}

static void *post_receive(ucp_worker_h worker, struct data data)
{
    return ucp_tag_recv_nbx(worker, data.buffer, data.count, 1, ALL_BITS,
                            WITH(.datatype = data.datatype));
}

TEST(a_receive_of_any_type_can_be_empty_truncated_or_cancelled)
{
    struct pair pair = new_pair();
    for (enum shape shape = 0; shape < SHAPES; shape++) {
        note("shape %d", shape);
        struct data empty = blank_data(shape, 0), room = blank_data(shape, 800);
        void *receive = post_receive(pair.b.worker, empty);
        DONE(ucp_tag_send_nbx(pair.a_to_b, empty.buffer, 0, 1, WITH(.datatype = empty.datatype)));
        DONE(receive);

        /* UCX leaks the state of a generic receive that is cancelled. */
        if (shape != GENERIC || !is_real_ucx()) {
            receive = REQUEST(post_receive(pair.b.worker, room));
            ucp_request_cancel(pair.b.worker, receive);
            CHECK_EQ(FINISH(receive), UCS_ERR_CANCELED);
            CHECK_BLANK(packed(room), 800);
        }

        for (size_t size = 1000; size <= 100000; size *= 100) {
            receive = post_receive(pair.b.worker, room);
            DONE(ucp_tag_send_nbx(pair.a_to_b, random_bytes(size), size, 1, PLAIN));
            CHECK_EQ(FINISH(receive), UCS_ERR_MESSAGE_TRUNCATED);
        }
    }
}

TEST(an_error_of_unpack_is_the_status_of_the_receive)
{
    struct pair pair = new_pair();
    struct generic *generic = new_generic();
    generic->unpack_status = UCS_ERR_OUT_OF_RANGE;
    void *receive = ucp_tag_recv_nbx(pair.b.worker, blank(10 * STRIDE), 10, 1, ALL_BITS,
                                     WITH(.datatype = generic->datatype));
    DONE(ucp_tag_send_nbx(pair.a_to_b, random_bytes(10 * ELEMENT), 10 * ELEMENT, 1, PLAIN));
    CHECK_EQ(FINISH(receive), UCS_ERR_OUT_OF_RANGE);
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
}

TEST(an_iov_may_have_thousands_of_entries)
{
    struct pair pair = new_pair();
    const size_t count = capped_count(5000), each = 50;
    uint8_t *sent = random_bytes(count * each), *received = blank(count * each);
    ucp_dt_iov_t *from = zeroed(count * sizeof *from), *to = zeroed(count * sizeof *to);
    for (size_t i = 0; i < count; i++) {
        from[i] = (ucp_dt_iov_t){sent + (count - 1 - i) * each, each};
        to[i] = (ucp_dt_iov_t){received + (count - 1 - i) * each, each};
    }
    ucp_request_param_t *params = WITH(.datatype = ucp_dt_make_iov());
    void *receive = ucp_tag_recv_nbx(pair.b.worker, to, count, 1, ALL_BITS, params);
    DONE(ucp_tag_send_nbx(pair.a_to_b, from, count, 1, params));
    DONE(receive);
    CHECK_BYTES(received, sent, count * each);
}

TEST(a_query_gives_the_packed_size_of_any_type)
{
    for (enum shape shape = 0; shape < SHAPES; shape++) {
        struct data data = blank_data(shape, 800);
        ucp_datatype_attr_t attributes = {.buffer = data.buffer, .count = data.count};
        attributes.field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE |
                                UCP_DATATYPE_ATTR_FIELD_BUFFER | UCP_DATATYPE_ATTR_FIELD_COUNT;
        OK(ucp_dt_query(data.datatype, &attributes));
        CHECK_EQ(attributes.packed_size, 800);
    }
}

TEST(a_put_takes_elements_or_an_iov)
{
    struct pair pair = new_pair();
    for (size_t size = 80; size <= 80000; size *= 1000) {
        for (enum shape shape = CONTIGUOUS; shape <= IOV; shape++) {
            note("%zu bytes of shape %d", size, shape);
            struct window window = window_on(&pair, blank(size + 8), size + 8);
            struct data data = new_data(shape, random_bytes(size), size);
            DONE(ucp_put_nbx(pair.a_to_b, data.buffer, data.count, window.address, window.key,
                             WITH(.datatype = data.datatype)));
            DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
            CHECK_BYTES(window.bytes, packed(data), size);
            CHECK_BLANK(window.bytes + size, 8);
        }
    }
}

/* NIXL writes this way with NIXL_UCX_SGL_ENABLE=1. UCX 1.22 cannot, in host memory. */
TEST(one_put_takes_a_list_of_blocks_with_several_keys, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    enum { COUNT = 200, SLOT = 1000, SIZE = COUNT * SLOT };
    struct window windows[] = {window_on(&pair, blank(SIZE), SIZE),
                               window_on(&pair, blank(SIZE), SIZE)};
    uint8_t *sent = random_bytes(SIZE), *expected[] = {blank(SIZE), blank(SIZE)};
    ucp_mem_h memory = new_mapping(pair.a.context, MAP_WITH(.address = sent, .length = SIZE));

    void *buffers[COUNT];
    size_t lengths[COUNT];
    ucp_mem_h memories[COUNT];
    uint64_t addresses[COUNT];
    ucp_rkey_h keys[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        const size_t window = i / 3 % 2, offset = (COUNT - 1 - i) * SLOT;
        buffers[i] = sent + i * SLOT;
        lengths[i] = 1 + i * 37 % SLOT;
        memories[i] = memory;
        addresses[i] = windows[window].address + offset;
        keys[i] = windows[window].key;
        memcpy(expected[window] + offset, buffers[i], lengths[i]);
    }
    ucp_dt_local_sgl_t local = {.buffers = buffers, .lengths = lengths, .memhs = memories};
    local.field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS |
                       UCP_DT_LOCAL_SGL_FIELD_MEMHS;
    ucp_dt_remote_sgl_t remote = {.remote_addrs = addresses, .lengths = lengths, .rkeys = keys};
    remote.field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                        UCP_DT_REMOTE_SGL_FIELD_RKEYS;
    void *put =
        ucp_put_nbx(pair.a_to_b, &local, COUNT, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID,
                    WITH(.datatype = ucp_dt_make_sgl(), .remote_datatype = ucp_dt_make_sgl(),
                         .remote = &remote, .remote_count = COUNT));
    /* The descriptors may go at once, but not their arrays. */
    memset(&local, BLANK, sizeof local);
    memset(&remote, BLANK, sizeof remote);
    DONE(put);
    DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
    for (size_t i = 0; i < COUNT_OF(windows); i++)
        CHECK_BYTES(windows[i].bytes, expected[i], SIZE);
}
