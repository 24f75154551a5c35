/* Mapping memory, and its keys. */
#include "support/fixture.h"

#include <sys/mman.h>

enum { SIZE = 64 * 1024 };

static void check_access(ucp_ep_h endpoint, struct window window, size_t length)
{
    uint8_t *sent = random_bytes(length), *got = blank(length);
    DONE(ucp_put_nbx(endpoint, sent, length, window.address, window.key, PLAIN));
    DONE(ucp_ep_flush_nbx(endpoint, PLAIN));
    CHECK_BYTES(window.bytes, sent, length);
    window.bytes[length - 1] = ++sent[length - 1];
    DONE(ucp_get_nbx(endpoint, got, length, window.address, window.key, PLAIN));
    CHECK_BYTES(got, sent, length);
}

TEST(a_mapping_covers_the_range_and_keeps_its_bytes)
{
    struct pair pair = new_pair();
    uint8_t *bytes = random_bytes(SIZE), *before = copy_of(bytes, SIZE);
    struct window window = window_on(&pair, bytes + 5, 1000);
    ucp_mem_attr_t attributes = query_mapping(window.memory);
    CHECK_EQ(attributes.mem_type, UCS_MEMORY_TYPE_HOST);
    CHECK((uint8_t *)attributes.address <= bytes + 5);
    CHECK((uint8_t *)attributes.address + attributes.length >= bytes + 1005);
    release_now(window.key);
    release_now(window.memory);
    CHECK_BYTES(bytes, before, SIZE);
}

TEST(memory_is_allocated_with_any_hint)
{
    struct pair pair = new_pair();
    const unsigned hints[] = {0, UCP_MEM_MAP_NONBLOCK, UCP_MEM_MAP_SYMMETRIC_RKEY};
    for (size_t i = 0; i < COUNT_OF(hints); i++) {
        struct window window = window_with(
            &pair, MAP_WITH(.length = SIZE + 1, .flags = UCP_MEM_MAP_ALLOCATE | hints[i]));
        ucp_mem_attr_t attributes = query_mapping(window.memory);
        CHECK(attributes.length > SIZE && attributes.mem_type == UCS_MEMORY_TYPE_HOST);
        ucp_mem_advise_params_t advice = {
            .address = window.bytes, .length = SIZE, .advice = UCP_MADV_WILLNEED};
        advice.field_mask = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                            UCP_MEM_ADVISE_PARAM_FIELD_ADVICE;
        OK(ucp_mem_advise(pair.b.context, window.memory, &advice));
        check_access(pair.a_to_b, window, SIZE + 1);
    }
}

/* UCX maps over what is there. */
TEST(an_address_is_only_a_hint_unless_it_is_fixed, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    uint8_t *taken = blank(2 * SIZE), *hint = (uint8_t *)roundup((uintptr_t)taken, SIZE);
    check_access(pair.a_to_b,
                 window_with(&pair, MAP_WITH(.address = hint, .length = SIZE,
                                             .flags = UCP_MEM_MAP_ALLOCATE)),
                 SIZE);
    CHECK_BLANK(taken, 2 * SIZE);
}

/* OpenSHMEM's heap is at one address in every rank. It may have reserved that range first. */
TEST(fixed_memory_is_at_the_given_address)
{
    struct pair pair = new_pair();
    for (int is_reserved = 0; is_reserved <= 1; is_reserved++) {
        note("reserved %d", is_reserved);
        /* Far from where the kernel would put another thread's mapping meanwhile. */
        void *address =
            mmap((void *)0xa00000000, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(address != MAP_FAILED);
        if (!is_reserved)
            munmap(address, SIZE);
        unsigned flags = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED | UCP_MEM_MAP_NONBLOCK;
        struct window window =
            window_with(&pair, MAP_WITH(.address = address, .length = SIZE, .flags = flags));
        CHECK(window.bytes == address);
        check_access(pair.a_to_b, window, SIZE);
        release_now(window.key);
        release_now(window.memory);
    }
}

TEST(the_combinations_that_the_header_forbids_are_refused)
{
    ucp_context_h context = new_context(CONTEXT_WITH(.features = FEATURES), NULL);
    uint8_t *page = (uint8_t *)roundup((uintptr_t)blank(2 * SIZE), SIZE);
    const unsigned fixed = UCP_MEM_MAP_FIXED, allocate = UCP_MEM_MAP_ALLOCATE;
    const ucp_mem_map_params_t *forbidden[] = {
        MAP_WITH(.address = page),
        MAP_WITH(.length = SIZE),
        MAP_WITH(.length = SIZE, .flags = fixed),
        MAP_WITH(.length = SIZE, .flags = fixed | allocate),
        MAP_WITH(.length = SIZE, .flags = fixed, .address = page),
        MAP_WITH(.length = SIZE, .flags = fixed | allocate, .address = page + 1),
    };
    for (size_t i = 0; i < COUNT_OF(forbidden); i++) {
        note("combination %zu", i);
        ucp_mem_h memory;
        REFUSED(ucp_mem_map(context, forbidden[i], &memory));
    }
    CHECK_BLANK(page, SIZE);
}

TEST(read_only_memory_can_be_mapped_got_and_sent)
{
    static const uint8_t constant[SIZE] = {1, 2, 3, [SIZE / 2] = 4, [SIZE - 1] = 5};
    struct pair pair = new_pair();
    const unsigned rights[] = {0, UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ};
    for (size_t i = 0; i < COUNT_OF(rights); i++) {
        note("rights %#x", rights[i]);
        struct window window = window_with(
            &pair, MAP_WITH(.address = (void *)constant, .length = SIZE, .prot = rights[i]));
        uint8_t *got = blank(SIZE);
        DONE(ucp_get_nbx(pair.a_to_b, got, SIZE, window.address, window.key, PLAIN));
        CHECK_BYTES(got, constant, SIZE);
        void *send = ucp_tag_send_nbx(pair.b_to_a, constant, SIZE, 1, WITH(.memh = window.memory));
        EXPECT_MESSAGE(pair.a.worker, 1, constant, SIZE);
        DONE(send);
    }
}

/* A rank may contribute nothing to an MPI window. */
TEST(a_mapping_of_no_bytes_has_a_key)
{
    struct pair pair = new_pair();
    uint8_t *bytes = blank(8);
    const uint64_t length = UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    const ucp_mem_map_params_t *empty[] = {
        MAP_WITH(.field_mask = length | UCP_MEM_MAP_PARAM_FIELD_ADDRESS),
        MAP_WITH(.field_mask = length, .address = bytes),
        MAP_WITH(.field_mask = length, .flags = UCP_MEM_MAP_ALLOCATE),
    };
    for (size_t i = 0; i < COUNT_OF(empty); i++) {
        note("mapping %zu", i);
        struct window window = window_with(&pair, empty[i]);
        CHECK_EQ(query_mapping(window.memory).length, 0);
        DONE(ucp_put_nbx(pair.a_to_b, NULL, 0, window.address, window.key, PLAIN));
        DONE(ucp_get_nbx(pair.a_to_b, NULL, 0, window.address, window.key, PLAIN));
        DONE(ucp_ep_flush_nbx(pair.a_to_b, PLAIN));
    }
    CHECK_BLANK(bytes, 8);
}

TEST(unmapping_one_of_two_overlapping_mappings_leaves_the_other)
{
    struct pair pair = new_pair();
    uint8_t *bytes = blank(SIZE);
    struct window first = window_on(&pair, bytes, SIZE),
                  second = window_on(&pair, bytes + 100, 5000);
    check_access(pair.a_to_b, first, SIZE);
    release_now(first.key);
    release_now(first.memory);
    check_access(pair.a_to_b, second, 5000);
}

/* Open MPI's windows and NIXL have a pool of workers, some of them younger than the mapping. */
TEST(one_key_serves_every_worker_of_its_context)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, blank(SIZE), SIZE);
    void *packed = packed_key(pair.b.context, window.memory, NULL);
    check_access(pair.a_to_b, window, SIZE);
    ucp_worker_h origin = new_worker(pair.a.context, WORKER_WITH(0));
    ucp_worker_h targets[] = {pair.b.worker, new_worker(pair.b.context, WORKER_WITH(0))};
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        ucp_ep_h endpoint = connect_to(origin, targets[i]);
        window.key = unpack_key(endpoint, packed);
        check_access(endpoint, window, SIZE);
    }
}

/* The header offers this in place of ucp_rkey_pack, but UCX aborts. */
TEST(a_handle_that_is_packed_without_flags_is_a_key, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, blank(SIZE), SIZE);
    void *packed;
    size_t length;
    OK(ucp_memh_pack(window.memory, &(ucp_memh_pack_params_t){0}, &packed, &length));
    window.key = unpack_key(pair.a_to_b, copy_of(packed, length));
    ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});
    check_access(pair.a_to_b, window, SIZE);
}

static int compare(ucp_worker_h worker, ucp_rkey_h first, ucp_rkey_h second)
{
    int order = 99;
    OK(ucp_rkey_compare(worker, first, second, &(ucp_rkey_compare_params_t){0}, &order));
    return (order > 0) - (order < 0);
}

/* OpenSHMEM keeps only one of the keys that compare as equal. */
TEST(keys_have_an_order_and_equal_ones_can_stand_in_for_each_other)
{
    struct pair pair = new_pair();
    ucp_mem_map_params_t *params =
        MAP_WITH(.length = SIZE, .flags = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_SYMMETRIC_RKEY);
    struct window first = window_with(&pair, params), second = window_with(&pair, params);
    ucp_worker_h worker = pair.a.worker;
    CHECK_EQ(compare(worker, first.key, first.key), 0);
    int order = compare(worker, first.key, second.key);
    CHECK_EQ(compare(worker, second.key, first.key), -order);
    if (order == 0)
        second.key = first.key;
    check_access(pair.a_to_b, second, SIZE);
    CHECK_EQ(
        ucp_rkey_compare(worker, first.key, first.key, &(ucp_rkey_compare_params_t){1}, &order),
        UCS_ERR_INVALID_PARAM);
}

TEST(a_key_gives_a_pointer_to_the_same_bytes_or_an_error)
{
    struct pair pair = new_pair();
    struct window windows[] = {
        window_on(&pair, blank(SIZE), SIZE),
        window_with(&pair, MAP_WITH(.length = SIZE, .flags = UCP_MEM_MAP_ALLOCATE)),
    };
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        check_access(pair.a_to_b, windows[i], SIZE);
        void *pointer;
        ucs_status_t status = ucp_rkey_ptr(windows[i].key, windows[i].address + 100, &pointer);
        if (status != UCS_OK) {
            REFUSED(status);
            continue;
        }
        uint8_t *stored = random_bytes(100);
        memcpy(pointer, stored, 100);
        CHECK_BYTES(windows[i].bytes + 100, stored, 100);
    }
}
