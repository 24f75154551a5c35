/* Atomic operations. Those of the older interface are in compat.c. */
#include "support/fixture.h"

static uint64_t result_of(ucp_atomic_op_t operation, uint64_t old, uint64_t operand, uint64_t swap)
{
    switch (operation) {
    case UCP_ATOMIC_OP_ADD: return old + operand;
    case UCP_ATOMIC_OP_SWAP: return operand;
    case UCP_ATOMIC_OP_CSWAP: return old == operand ? swap : old;
    case UCP_ATOMIC_OP_AND: return old & operand;
    case UCP_ATOMIC_OP_OR: return old | operand;
    default: return old ^ operand;
    }
}

struct trial {
    ucp_atomic_op_t operation;
    size_t width;
    bool fetches, operand_matches;
};

/* A word's first bytes are its low ones, so one calculation serves both widths. */
static void check_trial(ucp_ep_h endpoint, struct window window, struct trial trial)
{
    note("operation %d on %zu bytes, fetches %d", trial.operation, trial.width, trial.fetches);
    const size_t width = trial.width;
    const uint64_t old = 0xf0e1d2c3b4a59687, swap = 0x0123456789abcdef;
    const uint64_t operand = trial.operand_matches ? old : 0x8f0f33cc55aaff01;
    memset(window.bytes, BLANK, 24);
    memcpy(window.bytes + width, &old, width);

    uint8_t *buffer = copy_of(&operand, width), *reply = copy_of(&swap, width);
    void *request = ucp_atomic_op_nbx(
        endpoint, trial.operation, buffer, 1, window.address + width, window.key,
        WITH(.datatype = ucp_dt_make_contig(width), .reply_buffer = trial.fetches ? reply : NULL));
    if (!trial.fetches)
        memset(buffer, 0, width);
    DONE(request);
    if (trial.fetches)
        CHECK_BYTES(reply, &old, width);
    DONE(ucp_ep_flush_nbx(endpoint, PLAIN));
    const uint64_t expected = result_of(trial.operation, old, operand, swap);
    CHECK_BLANK(window.bytes, width);
    CHECK_BYTES(window.bytes + width, &expected, width);
    CHECK_BLANK(window.bytes + 2 * width, width);
}

static void check_every_operation(ucp_ep_h endpoint, struct window window)
{
    for (size_t width = 4; width <= 8; width += 4) {
        for (ucp_atomic_op_t operation = 0; operation < UCP_ATOMIC_OP_LAST; operation++) {
            check_trial(endpoint, window, (struct trial){operation, width, .fetches = true});
            if (operation == UCP_ATOMIC_OP_CSWAP)
                check_trial(endpoint, window, (struct trial){operation, width, true, true});
            else if (operation != UCP_ATOMIC_OP_SWAP)
                check_trial(endpoint, window, (struct trial){operation, width, .fetches = false});
        }
    }
}

/* OpenSHMEM's symmetric variables are static data. */
TEST(every_operation_works_on_static_data)
{
    static uint64_t words[3];
    struct pair pair = new_pair();
    check_every_operation(pair.a_to_b, window_on(&pair, words, sizeof words));
}

TEST(every_operation_works_on_allocated_memory)
{
    struct pair pair = new_pair();
    check_every_operation(
        pair.a_to_b, window_with(&pair, MAP_WITH(.length = 24, .flags = UCP_MEM_MAP_ALLOCATE)));
}

/* A window of MPI_Win_create may begin at any address. */
TEST(an_aligned_word_works_in_a_mapping_that_is_not_aligned)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, blank(32) + 3, 29);
    window.bytes += 5;
    window.address += 5;
    check_every_operation(pair.a_to_b, window);
}

TEST(fetches_in_flight_from_two_workers_each_get_their_own_value)
{
    struct pair pair = new_pair();
    struct window window = window_on(&pair, zeroed(8), 8);
    ucp_ep_h endpoints[] = {pair.a_to_b, connect_to(pair.b.worker, pair.b.worker)};
    ucp_rkey_h keys[] = {window.key,
                         unpack_key(endpoints[1], packed_key(pair.b.context, window.memory, NULL))};
    const size_t count = capped_count(2000);
    const uint64_t one = 1;
    uint64_t *fetched = zeroed(count * 8);
    void **requests = zeroed(count * sizeof *requests);
    for (size_t i = 0; i < count; i++)
        requests[i] = ucp_atomic_op_nbx(
            endpoints[i % 2], UCP_ATOMIC_OP_ADD, &one, 1, window.address, keys[i % 2],
            WITH(.datatype = ucp_dt_make_contig(8), .reply_buffer = &fetched[i]));
    bool *seen = zeroed(count);
    for (size_t i = 0; i < count; i++) {
        DONE(requests[i]);
        CHECK(fetched[i] < count && !seen[fetched[i]]);
        seen[fetched[i]] = true;
    }
    CHECK_EQ(*(uint64_t *)window.bytes, count);
}
