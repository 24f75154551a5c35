/* Bad input that UCX does not check, or checks only in a build for debugging. */
#include "support/fixture.h"

#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 16 * 1024, MARGIN = 4096 };

enum access { PUT_ONE, GET_ONE, PUT_LISTED, GET_LISTED, POST_ATOMIC, FETCH_ATOMIC, ACCESSES };

/* A refusal may fail the endpoint, so each has its own. */
static struct pair with_new_endpoint(struct pair pair)
{
    pair.a_to_b =
        new_endpoint(pair.a.worker, ENDPOINT_WITH(.address = address_of(pair.b.worker, NULL),
                                                  ON_FAILURE(NEW(struct failure))));
    return pair;
}

/* The call, its request or the next flush must fail. A listed request is freed unseen. */
static void check_refused(ucp_ep_h endpoint, enum access access, uint64_t address, size_t length,
                          ucp_rkey_h key)
{
    uint8_t *source = random_bytes(length), *destination = blank(length);
    bool is_listed = access == PUT_LISTED || access == GET_LISTED;
    ucp_request_param_t *params = is_listed ? WITH(MULTI_SEND) : PLAIN;
    void *request;
    if (access == PUT_ONE || access == PUT_LISTED)
        request = ucp_put_nbx(endpoint, source, length, address, key, params);
    else if (access == GET_ONE || access == GET_LISTED)
        request = ucp_get_nbx(endpoint, destination, length, address, key, params);
    else
        request =
            ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, source, 1, address, key,
                              WITH(.datatype = ucp_dt_make_contig(8),
                                   .reply_buffer = access == FETCH_ATOMIC ? destination : NULL));
    if (is_listed && UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
        request = NULL;
    }
    ucs_status_t status = FINISH(request), flushed = FINISH(ucp_ep_flush_nbx(endpoint, PLAIN));
    /* A client that has waited for a result uses it, with no flush. */
    CHECK(status != UCS_OK || (flushed != UCS_OK && access != GET_ONE && access != FETCH_ATOMIC));
    CHECK_BLANK(destination, length);
}

TEST(an_access_outside_its_keys_range_fails_and_changes_no_byte, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    uint8_t *bytes = random_bytes(SIZE + 2 * MARGIN), *before = copy_of(bytes, SIZE + 2 * MARGIN);
    struct window window = window_on(&pair, bytes + MARGIN, SIZE);
    void *packed = packed_key(pair.b.context, window.memory, NULL);
    const uint64_t start = window.address, end = start + SIZE;
    const struct {
        uint64_t address;
        size_t length;
    } ranges[] = {{start - 8, 8},
                  {end, 8},
                  {0, 8},
                  {UINT64_MAX - 7, 8},
                  {start - 1, 100},
                  {end - 99, 100},
                  {start, SIZE + 1},
                  {UINT64_MAX - 7, 100}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        for (enum access access = 0; access < (ranges[i].length == 8 ? ACCESSES : POST_ATOMIC);
             access++) {
            note("range %zu, access %d", i, access);
            ucp_ep_h endpoint = with_new_endpoint(pair).a_to_b;
            check_refused(endpoint, access, ranges[i].address, ranges[i].length,
                          unpack_key(endpoint, packed));
            CHECK_BYTES(bytes, before, SIZE + 2 * MARGIN);
        }
    }
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
}

TEST(the_key_of_unmapped_memory_fails_and_changes_no_byte, UCXIDE_ONLY)
{
    struct pair first = new_pair();
    for (enum access access = 0; access < ACCESSES; access++) {
        for (int allocates = 0; allocates <= 1; allocates++) {
            note("access %d, allocated %d", access, allocates);
            struct pair pair = with_new_endpoint(first);
            uint8_t *bytes = random_bytes(SIZE), *before = copy_of(bytes, SIZE);
            struct window window = window_with(
                &pair, allocates ? MAP_WITH(.length = SIZE, .flags = UCP_MEM_MAP_ALLOCATE)
                                 : MAP_WITH(.length = SIZE, .address = bytes));
            DONE(ucp_get_nbx(pair.a_to_b, blank(8), 8, window.address, window.key, PLAIN));
            release_now(window.memory);
            /* A new mapping of the same bytes must not revive the key. */
            new_mapping(pair.b.context, MAP_WITH(.address = bytes, .length = SIZE));
            check_refused(pair.a_to_b, access, window.address, 8, window.key);
            CHECK_BYTES(bytes, before, SIZE);
        }
    }
}

/* As NIXL does, this frees each request once it has the next. */
TEST(a_failed_list_fails_its_last_request_and_the_flush_for_the_freed_ones, UCXIDE_ONLY)
{
    struct pair pair = with_new_endpoint(new_pair());
    struct window window = window_on(&pair, random_bytes(SIZE), SIZE);
    release_now(window.memory);
    uint8_t *destination = blank(SIZE);
    void *last = NULL;
    for (size_t offset = 0; offset < SIZE; offset += MARGIN) {
        void *next = ucp_get_nbx(pair.a_to_b, destination + offset, 8, window.address + offset,
                                 window.key, WITH(MULTI_SEND));
        CHECK(UCS_PTR_IS_PTR(next));
        if (last != NULL)
            ucp_request_free(last);
        last = next;
    }
    CHECK(FINISH(last) != UCS_OK);
    CHECK(FINISH(ucp_ep_flush_nbx(pair.a_to_b, PLAIN)) != UCS_OK);
    CHECK_BLANK(destination, SIZE);
}

TEST(memory_that_is_read_only_is_not_written, UCXIDE_ONLY)
{
    static const uint64_t constant[8] = {1, 2, 3};
    struct pair first = new_pair();
    uint8_t *guarded = copy_of(constant, sizeof constant);
    const unsigned rights =
        UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_READ;
    const ucp_mem_map_params_t *mappings[] = {
        MAP_WITH(.address = (void *)constant, .length = sizeof constant),
        MAP_WITH(.address = guarded, .length = sizeof constant, .prot = rights),
    };
    const enum access writes[] = {PUT_ONE, PUT_LISTED, POST_ATOMIC, FETCH_ATOMIC};
    for (size_t i = 0; i < COUNT_OF(mappings) * COUNT_OF(writes); i++) {
        note("mapping %zu, access %d", i % 2, writes[i / 2]);
        struct pair pair = with_new_endpoint(first);
        struct window window = window_with(&pair, mappings[i % 2]);
        check_refused(pair.a_to_b, writes[i / 2], window.address, 8, window.key);
        CHECK_BYTES(guarded, constant, sizeof constant);
    }
}

TEST(a_key_gives_no_pointer_outside_its_range, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    struct window window =
        window_with(&pair, MAP_WITH(.length = SIZE, .flags = UCP_MEM_MAP_ALLOCATE));
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    void *pointer;
    REFUSED(ucp_rkey_ptr(window.key, window.address - 1, &pointer));
    REFUSED(ucp_rkey_ptr(window.key, window.address + query_mapping(window.memory).length + 1,
                         &pointer));
}

/* What UCX 1.22 packs with UCX_TLS=self: an address of each version, and a key. */
static const uint8_t UCX_ADDRESS_1[] = {
    0x20, 0x54, 0x42, 0xbe, 0x15, 0xd5, 0xf6, 0xa6, 0x7e, 0x00, 0x00, 0x63, 0x75, 0x77,
    0xcc, 0x2b, 0x32, 0x00, 0x40, 0x97, 0x50, 0x00, 0x00, 0x00, 0x00, 0x00, 0x4f, 0x03,
    0x00, 0x88, 0x7f, 0x2a, 0xe8, 0x8e, 0xfc, 0x2f, 0x62, 0x39, 0x86, 0x80,
};
static const uint8_t UCX_ADDRESS_2[] = {
    0x61, 0x02, 0xff, 0xee, 0xd7, 0x32, 0x91, 0x69, 0xfb, 0x16, 0x00, 0x80, 0x63, 0x75, 0x44, 0x26,
    0x00, 0x00, 0x80, 0x00, 0x1b, 0x00, 0x88, 0xa4, 0x6a, 0x64, 0x14, 0x58, 0xae, 0x15, 0xcc,
};
static const uint8_t UCX_KEY[] = {0x01, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff};

/* Neither call is given a length, so the bytes end where a page that faults begins. */
static void check_foreign(const struct pair *pair, const void *bytes, size_t length)
{
    const size_t page = sysconf(_SC_PAGESIZE);
    uint8_t *pages =
        mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && length <= page);
    CHECK_EQ(mprotect(pages + page, page, PROT_NONE), 0);
    void *copy = memcpy(pages + page - length, bytes, length);

    ucp_ep_h endpoint;
    ucp_rkey_h key;
    REFUSED(ucp_ep_create(pair->a.worker, ENDPOINT_WITH(.address = copy), &endpoint));
    REFUSED(ucp_ep_rkey_unpack(pair->a_to_b, copy, &key));
    REFUSED(ucp_worker_address_query(
        copy, &(ucp_worker_address_attr_t){.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID}));
    munmap(pages, 2 * page);
}

TEST(an_address_or_a_key_that_is_garbage_or_from_ucx_is_refused, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    check_foreign(&pair, UCX_ADDRESS_1, sizeof UCX_ADDRESS_1);
    check_foreign(&pair, UCX_ADDRESS_2, sizeof UCX_ADDRESS_2);
    check_foreign(&pair, UCX_KEY, sizeof UCX_KEY);
    check_foreign(&pair, zeroed(64), 64);
    check_foreign(&pair, memset(blank(64), 0xff, 64), 64);
    for (int i = 0; i < 20; i++)
        check_foreign(&pair, random_bytes(64), 64);

    ucp_ep_h endpoint;
    ucp_rkey_h key;
    void *packed = packed_key(pair.b.context, window_on(&pair, blank(8), 8).memory, NULL);
    REFUSED(ucp_ep_create(pair.a.worker, ENDPOINT_WITH(.address = packed), &endpoint));
    REFUSED(ucp_ep_rkey_unpack(pair.a_to_b, address_of(pair.b.worker, NULL), &key));
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
}

TEST(a_malformed_atomic_is_refused, UCXIDE_ONLY)
{
    struct pair first = new_pair();
    const struct {
        ucp_atomic_op_t operation;
        ucp_datatype_t datatype;
        size_t count, offset;
    } malformed[] = {
        {UCP_ATOMIC_OP_ADD, ucp_dt_make_contig(2), 1, 0},
        {UCP_ATOMIC_OP_ADD, ucp_dt_make_contig(8), 2, 0},
        {UCP_ATOMIC_OP_ADD, ucp_dt_make_contig(8), 1, 4},
        {UCP_ATOMIC_OP_ADD, ucp_dt_make_iov(), 1, 0},
        {UCP_ATOMIC_OP_LAST, ucp_dt_make_contig(8), 1, 0},
    };
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        note("atomic %zu", i);
        struct pair pair = with_new_endpoint(first);
        struct window window = window_on(&pair, blank(32), 32);
        uint8_t *reply = blank(16);
        REFUSED(FINISH(
            ucp_atomic_op_nbx(pair.a_to_b, malformed[i].operation, random_bytes(16),
                              malformed[i].count, window.address + malformed[i].offset, window.key,
                              WITH(.datatype = malformed[i].datatype, .reply_buffer = reply))));
        CHECK_BLANK(window.bytes, 32);
        CHECK_BLANK(reply, 16);
    }
}

TEST(an_unknown_datatype_or_an_impossible_length_is_refused, UCXIDE_ONLY)
{
    struct pair pair = new_pair();
    uint8_t *bytes = blank(8);
    const ucp_datatype_t unknown = 5, huge = ucp_dt_make_contig(UCS_BIT(40));
    REFUSED(FINISH(ucp_tag_send_nbx(pair.a_to_b, bytes, 1, 1, WITH(.datatype = unknown))));
    REFUSED(
        FINISH(ucp_tag_recv_nbx(pair.b.worker, bytes, 1, 1, ALL_BITS, WITH(.datatype = unknown))));
    /* The product wraps round to 0. */
    REFUSED(FINISH(ucp_tag_send_nbx(pair.a_to_b, bytes, UCS_BIT(24), 1, WITH(.datatype = huge))));
    ucp_mem_h memory;
    REFUSED(ucp_mem_map(pair.a.context, MAP_WITH(.length = SIZE_MAX, .flags = UCP_MEM_MAP_ALLOCATE),
                        &memory));
    REFUSED(ucp_mem_map(pair.a.context, MAP_WITH(.length = SIZE_MAX, .address = bytes), &memory));
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);
    CHECK(!ucp_tag_probe_nb(pair.b.worker, 0, 0, false, &(ucp_tag_recv_info_t){0}));
}
