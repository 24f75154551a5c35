/* Declares test cases, and checks what they see. harness.c says how to run them. */
#pragma once
#define _GNU_SOURCE

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum test_flags {
    /* Only Ucxide promises this, so it is ignored on UCX's own library. */
    UCXIDE_ONLY = 1,
    /* It needs a process that has not used the library, even with --one-process. */
    OWN_PROCESS = 2,
};

void add_test(const char *file, const char *name, void (*body)(void), unsigned flags);

/* TEST(name) or TEST(name, flags), followed by a body. It is listed as file::name. */
#define TEST(name, ...)                                               \
    static void name(void);                                           \
    __attribute__((constructor)) static void add_##name(void)         \
    {                                                                 \
        add_test(__FILE__, #name, name, 0 __VA_OPT__(|) __VA_ARGS__); \
    }                                                                 \
    static void name(void)

#define STRINGIFY(text) #text
#define LINE_TEXT(line) STRINGIFY(line)
#define HERE __FILE__ ":" LINE_TEXT(__LINE__)
#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

__attribute__((noreturn, format(printf, 2, 3))) void fail(const char *place, const char *format,
                                                          ...);

/* Ends a case of OWN_PROCESS that the machine cannot run. */
__attribute__((noreturn)) void ignore(const char *reason);

/* Says which round of a loop this is, for the report of a failure. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

/* Says where the case begins to wait, for the report of a time-out. */
void wait_at(const char *place);

void check_equal(const char *place, const char *text, long long actual, long long expected);
void check_bytes(const char *place, const void *actual, const void *expected, size_t length);

#define CHECK(condition) ((condition) ? (void)0 : fail(HERE, "%s is false", #condition))
#define CHECK_EQ(actual, expected) \
    check_equal(HERE, #actual, (long long)(actual), (long long)(expected))
#define CHECK_BYTES(actual, expected, length) check_bytes(HERE, actual, expected, length)

/* For the details in which UCX's own library does less than its headers or Ucxide promise. */
bool is_real_ucx(void);

/* These are lowered by UCXIDE_TEST_MAX_SIZE and UCXIDE_TEST_MAX_COUNT, as for valgrind. */
size_t capped_size(size_t size);
size_t capped_count(size_t count);
