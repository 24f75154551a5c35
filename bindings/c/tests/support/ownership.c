/* What a case owns: buffers, environment variables, and the list of all that is to be released. */
#include "fixture.h"

struct owned {
    struct owned *older;
    void (*release)(void *handle, void *owner);
    void *handle, *owner;
};

static struct owned *newest[BUFFER + 1];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void own(enum kind kind, void (*release)(void *handle, void *owner), void *handle, void *owner)
{
    struct owned *owned = malloc(sizeof *owned);
    CHECK(owned);
    pthread_mutex_lock(&lock);
    *owned = (struct owned){newest[kind], release, handle, owner};
    newest[kind] = owned;
    pthread_mutex_unlock(&lock);
}

static struct owned take(void *handle)
{
    pthread_mutex_lock(&lock);
    for (size_t kind = 0; kind < COUNT_OF(newest); kind++) {
        for (struct owned **link = &newest[kind]; *link; link = &(*link)->older) {
            if ((*link)->handle != handle)
                continue;
            struct owned taken = **link;
            free(*link);
            *link = taken.older;
            pthread_mutex_unlock(&lock);
            return taken;
        }
    }
    fail(HERE, "the case does not own %p", handle);
}

void disown(void *handle)
{
    take(handle);
}

void disown_all(enum kind kind)
{
    while (newest[kind])
        take(newest[kind]->handle);
}

void release_now(void *handle)
{
    struct owned taken = take(handle);
    taken.release(taken.handle, taken.owner);
}

void release_all(void)
{
    for (size_t kind = 0; kind < COUNT_OF(newest); kind++)
        while (newest[kind])
            release_now(newest[kind]->handle);
}

static void restore_variable(void *name, void *value)
{
    CHECK_EQ(value ? setenv(name, value, true) : unsetenv(name), 0);
}

void set_variable(const char *name, const char *value)
{
    const char *old = getenv(name);
    own(VARIABLE, restore_variable, (void *)name, old ? copy_of(old, strlen(old) + 1) : NULL);
    restore_variable((void *)name, (void *)value);
}

bool is_over_tcp(void)
{
    const char *transports = getenv("UCX_TLS");
    return transports && strncmp(transports, "tcp", 3) == 0;
}

static void free_buffer(void *buffer, void *owner)
{
    (void)owner;
    free(buffer);
}

void *uninitialised(size_t length)
{
    void *buffer = malloc(length);
    CHECK(buffer);
    own(BUFFER, free_buffer, buffer, NULL);
    return buffer;
}

void *zeroed(size_t length)
{
    return memset(uninitialised(length), 0, length);
}

uint8_t *blank(size_t length)
{
    return memset(uninitialised(length), BLANK, length);
}

uint8_t *copy_of(const void *bytes, size_t length)
{
    return length ? memcpy(uninitialised(length), bytes, length) : uninitialised(0);
}

uint8_t *random_bytes(size_t length)
{
    static _Atomic uint64_t calls;
    uint64_t *words = uninitialised(length);
    uint64_t state = ++calls * 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < length / 8; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        words[i] = state ^ (state >> 32);
    }
    state ^= state >> 29;
    memcpy(words + length / 8, &state, length % 8);
    return (uint8_t *)words;
}

void check_blank(const char *place, const uint8_t *bytes, size_t length)
{
    if (length == 0 || (*bytes == BLANK && memcmp(bytes, bytes + 1, length - 1) == 0))
        return;
    check_bytes(place, bytes, blank(length), length);
}

bool nth_size(size_t index, size_t *size)
{
    const size_t sizes[] = {0, 1, 8, 93, 2000, 8 * KIB, 8 * KIB + 129, 70001, 400003, LONG_SIZE};
    if (index == COUNT_OF(sizes))
        return false;
    *size = capped_size(sizes[index]);
    note("%zu bytes", *size);
    return true;
}
