/* GPU pointers, with no memory type given. Any libcuda.so.1 will do, the simulated one too. */
#include "support/inbox.h"
#include "support/peer.h"

#include <dlfcn.h>

#define GPU_TEST(name) TEST(name, UCXIDE_ONLY | OWN_PROCESS)

static struct {
    int (*init)(unsigned flags);
    int (*retain_context)(void **context, int device);
    int (*set_context)(void *context);
    int (*synchronize)(void);
    int (*allocate)(uint8_t **pointer, size_t length);
    int (*allocate_managed)(uint8_t **pointer, size_t length, unsigned flags);
    int (*free)(void *pointer);
    int (*upload)(void *device, const void *host, size_t length);
    int (*download)(void *host, const void *device, size_t length);
} cuda;

static void *load_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        ignore("this machine has no CUDA driver");
    return driver;
}

static void open_gpu(void)
{
    void *driver = load_driver(), *context;
    CHECK(cuda.init = dlsym(driver, "cuInit"));
    CHECK(cuda.retain_context = dlsym(driver, "cuDevicePrimaryCtxRetain"));
    CHECK(cuda.set_context = dlsym(driver, "cuCtxSetCurrent"));
    CHECK(cuda.synchronize = dlsym(driver, "cuCtxSynchronize"));
    CHECK(cuda.allocate = dlsym(driver, "cuMemAlloc_v2"));
    CHECK(cuda.allocate_managed = dlsym(driver, "cuMemAllocManaged"));
    CHECK(cuda.free = dlsym(driver, "cuMemFree_v2"));
    CHECK(cuda.upload = dlsym(driver, "cuMemcpyHtoD_v2"));
    CHECK(cuda.download = dlsym(driver, "cuMemcpyDtoH_v2"));
    CHECK_EQ(cuda.init(0), 0);
    CHECK_EQ(cuda.retain_context(&context, 0), 0);
    CHECK_EQ(cuda.set_context(context), 0);
}

static void free_on_gpu(void *pointer, void *owner)
{
    (void)owner;
    CHECK_EQ(cuda.free(pointer), 0);
}

static void upload(uint8_t *pointer, const uint8_t *bytes, size_t length)
{
    CHECK_EQ(cuda.upload(pointer, bytes, length), 0);
    CHECK_EQ(cuda.synchronize(), 0);
}

enum place { HOST, DEVICE, MANAGED, PLACES };

static uint8_t *copy_to(enum place place, const uint8_t *bytes, size_t length)
{
    if (place == HOST)
        return copy_of(bytes, length);
    uint8_t *pointer;
    const unsigned attach_global = 1;
    CHECK_EQ(place == DEVICE ? cuda.allocate(&pointer, length)
                             : cuda.allocate_managed(&pointer, length, attach_global),
             0);
    own(BUFFER, free_on_gpu, pointer, NULL);
    upload(pointer, bytes, length);
    return pointer;
}

static uint8_t *blank_in(enum place place, size_t length)
{
    return copy_to(place, blank(length), length);
}

static const uint8_t *copy_from(enum place place, const uint8_t *pointer, size_t length)
{
    if (place == HOST)
        return pointer;
    uint8_t *bytes = blank(length);
    CHECK_EQ(cuda.download(bytes, pointer, length), 0);
    return bytes;
}

typedef void transfer_function(const struct pair *pair, uint8_t *from, uint8_t *to, size_t size);

/* Neither pointer is the start of its allocation. */
static void check_every_pair_of_places(transfer_function *transfer)
{
    open_gpu();
    struct pair pair = new_pair();
    const size_t sizes[] = {8, 5000, 300001, LONG_SIZE};
    const enum place routes[][2] = {
        {DEVICE, DEVICE}, {HOST, DEVICE}, {DEVICE, HOST}, {MANAGED, DEVICE}, {DEVICE, MANAGED},
    };
    for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(routes); i++) {
        const size_t size = sizes[i / COUNT_OF(routes)];
        const enum place *route = routes[i % COUNT_OF(routes)];
        note("%zu bytes from place %d to place %d", size, route[0], route[1]);
        uint8_t *bytes = random_bytes(size + 3), *to = blank_in(route[1], size + 16);
        transfer(&pair, copy_to(route[0], bytes, size + 3) + 3, to + 8, size);
        const uint8_t *received = copy_from(route[1], to, size + 16);
        CHECK_BLANK(received, 8);
        CHECK_BYTES(received + 8, bytes + 3, size);
        CHECK_BLANK(received + 8 + size, 8);
    }
}

static void by_posted_receive(const struct pair *pair, uint8_t *from, uint8_t *to, size_t size)
{
    void *receive = ucp_tag_recv_nbx(pair->b.worker, to, size, 1, ALL_BITS, PLAIN);
    DONE(ucp_tag_send_nbx(pair->a_to_b, from, size, 1, PLAIN));
    DONE(receive);
}

GPU_TEST(a_posted_receive_joins_any_two_places)
{
    check_every_pair_of_places(by_posted_receive);
}

static void by_unexpected_message(const struct pair *pair, uint8_t *from, uint8_t *to, size_t size)
{
    void *send = ucp_tag_send_nbx(pair->a_to_b, from, size, 1, PLAIN);
    UNTIL(ucp_tag_probe_nb(pair->b.worker, 1, ALL_BITS, false, &(ucp_tag_recv_info_t){0}));
    DONE(ucp_tag_recv_nbx(pair->b.worker, to, size, 1, ALL_BITS, PLAIN));
    DONE(send);
}

GPU_TEST(an_unexpected_message_joins_any_two_places)
{
    check_every_pair_of_places(by_unexpected_message);
}

static void by_iov(const struct pair *pair, uint8_t *from, uint8_t *to, size_t size)
{
    const size_t half = size / 2, third = size / 3;
    ucp_dt_iov_t sources[] = {{from, half}, {from + half, size - half}};
    ucp_dt_iov_t destinations[] = {
        {to, third}, {to + third, 1}, {to + third + 1, size - third - 1}};
    ucp_request_param_t *params = WITH(.datatype = ucp_dt_make_iov());
    void *receive = ucp_tag_recv_nbx(pair->b.worker, destinations, 3, 1, ALL_BITS, params);
    DONE(ucp_tag_send_nbx(pair->a_to_b, sources, 2, 1, params));
    DONE(receive);
}

GPU_TEST(an_iov_joins_any_two_places)
{
    check_every_pair_of_places(by_iov);
}

static void by_active_message(const struct pair *pair, uint8_t *from, uint8_t *to, size_t size)
{
    struct inbox *inbox = new_inbox(pair->b.worker, 1, KEEP);
    void *send = ucp_am_send_nbx(pair->a_to_b, 1, "header", 6, from, size, PLAIN);
    DONE(ucp_am_recv_data_nbx(pair->b.worker, next_message(inbox)->data, to, size, PLAIN));
    DONE(send);
}

GPU_TEST(an_active_message_joins_any_two_places)
{
    check_every_pair_of_places(by_active_message);
}

GPU_TEST(an_eager_active_message_reaches_its_handler_in_host_memory)
{
    open_gpu();
    struct pair pair = new_pair();
    struct inbox *inbox = new_inbox(pair.b.worker, 1, RECEIVE);
    for (size_t size = 10; size <= 100000; size *= 100) {
        uint8_t *bytes = random_bytes(size);
        DONE(ucp_am_send_nbx(pair.a_to_b, 1, NULL, 0, copy_to(DEVICE, bytes, size), size,
                             WITH(.flags = UCP_AM_SEND_FLAG_EAGER)));
        struct message *message = next_message(inbox);
        CHECK(!is_rendezvous(message));
        CHECK_BYTES(message->data, bytes, size);
    }
}

static void by_stream(const struct pair *pair, uint8_t *from, uint8_t *to, size_t size)
{
    void *send = ucp_stream_send_nbx(pair->a_to_b, from, size, PLAIN);
    size_t length;
    DONE(ucp_stream_recv_nbx(pair->b_to_a, to, size, &length,
                             WITH(.flags = UCP_STREAM_RECV_FLAG_WAITALL)));
    DONE(send);
}

GPU_TEST(a_stream_joins_any_two_places)
{
    check_every_pair_of_places(by_stream);
}

static void by_put(const struct pair *pair, uint8_t *from, uint8_t *to, size_t size)
{
    struct window window = window_on(pair, to, size);
    DONE(ucp_put_nbx(pair->a_to_b, from, size, window.address, window.key, PLAIN));
    DONE(ucp_ep_flush_nbx(pair->a_to_b, PLAIN));
}

GPU_TEST(a_put_joins_any_two_places)
{
    check_every_pair_of_places(by_put);
}

static void by_get(const struct pair *pair, uint8_t *from, uint8_t *to, size_t size)
{
    struct window window = window_on(pair, from, size);
    DONE(ucp_get_nbx(pair->a_to_b, to, size, window.address, window.key, PLAIN));
}

GPU_TEST(a_get_joins_any_two_places)
{
    check_every_pair_of_places(by_get);
}

/* NIXL refuses to register GPU memory that the query calls host memory. */
GPU_TEST(a_mapping_and_its_context_know_the_memory_type)
{
    open_gpu();
    struct node node = new_node();
    const ucs_memory_type_t types[] = {UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_CUDA,
                                       UCS_MEMORY_TYPE_CUDA_MANAGED};
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    OK(ucp_context_query(node.context, &attributes));
    for (enum place place = 0; place < PLACES; place++) {
        note("place %d", place);
        CHECK(attributes.memory_types & UCS_BIT(types[place]));
        ucp_mem_map_params_t *params =
            MAP_WITH(.address = blank_in(place, 9000) + 100, .length = 5000);
        CHECK_EQ(query_mapping(new_mapping(node.context, params)).mem_type, types[place]);
        params->field_mask |= UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
        params->memory_type = UCS_MEMORY_TYPE_UNKNOWN;
        CHECK_EQ(query_mapping(new_mapping(node.context, params)).mem_type, types[place]);
    }
}

GPU_TEST(gpu_memory_is_allocated_on_request)
{
    open_gpu();
    struct pair pair = new_pair();
    struct window window =
        window_with(&pair, MAP_WITH(.length = 5000, .flags = UCP_MEM_MAP_ALLOCATE,
                                    .memory_type = UCS_MEMORY_TYPE_CUDA));
    CHECK_EQ(query_mapping(window.memory).mem_type, UCS_MEMORY_TYPE_CUDA);
    uint8_t *sent = random_bytes(5000);
    DONE(ucp_put_nbx(pair.a_to_b, sent, 5000, window.address, window.key, PLAIN));
    DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
    CHECK_BYTES(copy_from(DEVICE, window.bytes, 5000), sent, 5000);
}

/* mpi4py calls MPI_Init before the program imports CuPy. */
GPU_TEST(a_driver_that_is_loaded_after_the_first_transfers_is_noticed)
{
    struct pair pair = new_pair();
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    open_gpu();
    for (size_t size = 10; size <= 100000; size *= 100) {
        uint8_t *bytes = random_bytes(size), *to = blank_in(DEVICE, size);
        by_posted_receive(&pair, copy_to(DEVICE, bytes, size), to, size);
        CHECK_BYTES(copy_from(DEVICE, to, size), bytes, size);
    }
}

GPU_TEST(an_address_that_is_freed_and_allocated_again_gives_its_new_bytes)
{
    open_gpu();
    struct pair pair = new_pair();
    enum { SIZE = 300000 };
    const enum place places[] = {DEVICE, DEVICE, MANAGED, DEVICE};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        uint8_t *bytes = random_bytes(SIZE);
        uint8_t *from = copy_to(places[i], bytes, SIZE), *to = blank_in(places[i], SIZE);
        by_posted_receive(&pair, from, to, SIZE);
        CHECK_BYTES(copy_from(places[i], to, SIZE), bytes, SIZE);
        release_now(from);
        release_now(to);
    }
}

static ucp_mem_h expose_on_gpu(ucp_context_h context, void **bytes, size_t length)
{
    open_gpu();
    *bytes = copy_to(DEVICE, *bytes, length);
    return expose_in_place(context, bytes, length);
}

/* This is how vLLM reads a KV cache, and how SGLang writes one. */
GPU_TEST(lists_of_blocks_are_read_from_and_written_to_the_gpu_of_another_process)
{
    enum { COUNT = 2048, BLOCK = 2048, SIZE = COUNT * BLOCK };
    load_driver();
    uint8_t *original = random_bytes(SIZE), *written = random_bytes(SIZE), *got = blank(SIZE);
    struct peer *peer = start_peer(expose_on_gpu, original, SIZE);
    open_gpu();
    struct node node = new_node();
    ucp_ep_h endpoint = new_endpoint(node.worker, ENDPOINT_WITH(TO_PEER(peer)));
    uint8_t *local = blank_in(DEVICE, SIZE);
    ucp_mem_h memory = new_mapping(node.context, MAP_WITH(.address = local, .length = SIZE));
    struct block_list list = {
        local, memory, peer->told.window, unpack_key(endpoint, peer->told.key), COUNT, BLOCK};

    post_blocks(endpoint, GET, &list);
    DONE(ucp_ep_flush_nbx(endpoint, PLAIN));
    CHECK_BLOCKS(&list, copy_from(DEVICE, local, SIZE), original);

    upload(local, written, SIZE);
    list.local_memory = NULL;
    post_blocks(endpoint, PUT, &list);
    DONE(ucp_ep_flush_nbx(endpoint, PLAIN));
    DONE(ucp_get_nbx(endpoint, got, SIZE, list.remote, list.key, PLAIN));
    CHECK_BLOCKS(&list, written, got);
}
