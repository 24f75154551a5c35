/*
 * Runs the test cases, each in a child process with a time limit, and reports as Rust's harness
 * does. `cargo xtask test libucp` builds and runs them. By hand, with UCX 1.22 installed in $UCX
 * and the libucp.so.0 to test, Ucxide's or UCX's own, in $LIB:
 *
 *     cc -std=gnu11 -g -Wall -Wextra -Werror -pthread -isystem $UCX/include \
 *         -DUCX_INCLUDE=\"$UCX/include\" $(find bindings/c/tests -name '*.c') \
 *         $LIB/libucp.so.0 -ldl -Wl,-rpath,$LIB -o libucp-tests
 *     UCX_NET_DEVICES=lo ./libucp-tests [OPTION]... [FILTER]...
 */
#include "fixture.h"

#include <dlfcn.h>
#include <getopt.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const char USAGE[] =
    "Runs the cases whose names contain a FILTER, or all of them.\n"
    "  --skip FILTER     leave out those that contain this\n"
    "  --list            print the names\n"
    "  --include-ignored try on UCX's own library what only Ucxide promises\n"
    "  --nocapture       show the output of cases that pass, too\n"
    "  --test-threads N  run this many at once\n"
    "  --time-limit N    give each this many seconds\n"
    "  --one-process     fork only where a case needs it, and end at the first failure.\n"
    "                    Valgrind then translates the library once, not for each case\n";

enum { MAX_TESTS = 512, MAX_FILTERS = 64, EXIT_IGNORED = 77, EXIT_FAILED = 101 };

struct test {
    char name[128];
    void (*body)(void);
    unsigned flags;
    /* While it runs in a child: that process, and the file that takes its output. */
    pid_t child;
    int output;
};

static struct test tests[MAX_TESTS];
static size_t test_count;

static struct {
    const char *skips[MAX_FILTERS];
    size_t skip_count;
    char **filters;
    size_t filter_count;
    bool list, include_ignored, no_capture, one_process;
    size_t at_once;
    unsigned time_limit;
} options;

static struct {
    size_t running, passed, failed, ignored, filtered_out;
} totals;

static const char *_Atomic waiting_at = "no wait yet";
static _Thread_local char noted[128];

void add_test(const char *file, const char *name, void (*body)(void), unsigned flags)
{
    CHECK(test_count < MAX_TESTS);
    struct test *test = &tests[test_count++];
    const char *topic = basename(file);
    snprintf(test->name, sizeof test->name, "%.*s::%s", (int)strcspn(topic, "."), topic, name);
    test->body = body;
    test->flags = flags;
}

void fail(const char *place, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%s: ", place);
    vprintf(format, arguments);
    va_end(arguments);
    printf(*noted ? " (%s)\n" : "%s\n", noted);
    fflush(stdout);
    _exit(EXIT_FAILED);
}

void ignore(const char *reason)
{
    puts(reason);
    exit(EXIT_IGNORED);
}

void note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(noted, sizeof noted, format, arguments);
    va_end(arguments);
}

void wait_at(const char *place)
{
    waiting_at = place;
}

void check_equal(const char *place, const char *text, long long actual, long long expected)
{
    if (actual != expected)
        fail(place, "%s is %lld, not %lld", text, actual, expected);
}

void check_bytes(const char *place, const void *actual, const void *expected, size_t length)
{
    const uint8_t *left = actual, *right = expected;
    if (length == 0 || memcmp(left, right, length) == 0)
        return;
    for (size_t at = 0; at < length; at++)
        if (left[at] != right[at])
            fail(place, "byte %zu of %zu is %#x, not %#x", at, length, left[at], right[at]);
    fail(place, "the bytes arrived while they were being checked");
}

static size_t number_in(const char *variable, size_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

size_t capped_size(size_t size)
{
    return MIN(size, number_in("UCXIDE_TEST_MAX_SIZE", size));
}

size_t capped_count(size_t count)
{
    return MIN(count, number_in("UCXIDE_TEST_MAX_COUNT", count));
}

static void time_out(int signal)
{
    (void)signal;
    const char *parts[] = {waiting_at, ": timed out at or after this wait (", noted, ")\n"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (write(STDOUT_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _exit(EXIT_FAILED);
}

static void run_here(const struct test *test)
{
    *noted = '\0';
    signal(SIGALRM, time_out);
    alarm(options.time_limit);
    test->body();
    note("releasing what the case left");
    release_all();
    alarm(0);
}

static void start_child(struct test *test)
{
    test->output = memfd_create("output", MFD_CLOEXEC);
    CHECK(test->output >= 0);
    test->child = fork();
    CHECK(test->child >= 0);
    if (test->child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(test->output, STDOUT_FILENO);
        dup2(test->output, STDERR_FILENO);
        run_here(test);
        exit(EXIT_SUCCESS);
    }
    totals.running++;
}

static void show_output(int output)
{
    char text[4096];
    lseek(output, 0, SEEK_SET);
    for (ssize_t length; (length = read(output, text, sizeof text)) > 0;)
        fwrite(text, 1, length, stdout);
}

static void report_next_child(void)
{
    int status;
    pid_t child = wait(&status);
    CHECK(child > 0);
    struct test *test = tests;
    while (test->child != child)
        CHECK(++test < tests + test_count);
    test->child = 0;
    totals.running--;

    printf("test %s ... ", test->name);
    if (status == 0) {
        totals.passed++;
        puts("ok");
    } else if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_IGNORED) {
        totals.ignored++;
        printf("ignored, ");
    } else {
        totals.failed++;
        puts("FAILED");
    }
    if (status != 0 || options.no_capture)
        show_output(test->output);
    if (WIFSIGNALED(status))
        printf("it ended with a signal: %s\n", strsignal(WTERMSIG(status)));
    close(test->output);
}

/* UCX exports its internal functions too. */
bool is_real_ucx(void)
{
    return dlsym(RTLD_DEFAULT, "ucp_wireup_init_lanes") != NULL;
}

static bool runs_here(const struct test *test)
{
    return options.one_process && !(test->flags & OWN_PROCESS);
}

static void run(struct test *test)
{
    if ((test->flags & UCXIDE_ONLY) && is_real_ucx() && !options.include_ignored) {
        totals.ignored++;
        printf("test %s ... ignored, only Ucxide promises this\n", test->name);
    } else if (runs_here(test)) {
        printf("test %s ... ", test->name);
        fflush(stdout);
        run_here(test);
        totals.passed++;
        puts("ok");
    } else {
        while (totals.running >= options.at_once)
            report_next_child();
        start_child(test);
    }
}

static bool is_selected(const struct test *test)
{
    for (size_t i = 0; i < options.skip_count; i++)
        if (strstr(test->name, options.skips[i]))
            return false;
    for (size_t i = 0; i < options.filter_count; i++)
        if (strstr(test->name, options.filters[i]))
            return true;
    return options.filter_count == 0;
}

/* By name, but those that fork come before this process has used the library. */
static int in_running_order(const void *first, const void *second)
{
    const struct test *left = first, *right = second;
    int order = runs_here(left) - runs_here(right);
    return order ? order : strcmp(left->name, right->name);
}

static void read_options(int count, char **arguments)
{
    static const struct option known[] = {
        {"skip", required_argument, NULL, 's'},
        {"list", no_argument, NULL, 'l'},
        {"include-ignored", no_argument, NULL, 'i'},
        {"nocapture", no_argument, NULL, 'n'},
        {"test-threads", required_argument, NULL, 'j'},
        {"time-limit", required_argument, NULL, 't'},
        {"one-process", no_argument, NULL, '1'},
        {0},
    };
    /* More than the processors, because the longest cases sleep. */
    options.at_once = MIN(2 * sysconf(_SC_NPROCESSORS_ONLN), 8);
    options.time_limit = 120 * number_in("UCXIDE_TEST_SLOWDOWN", 1);
    for (int option; (option = getopt_long(count, arguments, "", known, NULL)) != -1;) {
        if (option == 's' && options.skip_count < MAX_FILTERS) {
            options.skips[options.skip_count++] = optarg;
        } else if (option == 'l') {
            options.list = true;
        } else if (option == 'i') {
            options.include_ignored = true;
        } else if (option == 'n') {
            options.no_capture = true;
        } else if (option == 'j' && atoi(optarg) > 0) {
            options.at_once = atoi(optarg);
        } else if (option == 't' && atoi(optarg) > 0) {
            options.time_limit = atoi(optarg);
        } else if (option == '1') {
            options.one_process = true;
        } else {
            fprintf(stderr, "Usage: %s [OPTION]... [FILTER]...\n%s", arguments[0], USAGE);
            exit(2);
        }
    }
    options.filters = arguments + optind;
    options.filter_count = count - optind;
}

int main(int count, char **arguments)
{
    /* A child must not inherit lines that have yet to be written. */
    setlinebuf(stdout);
    read_options(count, arguments);
    /* No case may open another device, however it is started. */
    setenv("UCX_NET_DEVICES", "lo", true);

    size_t selected = 0;
    for (size_t i = 0; i < test_count; i++)
        if (is_selected(&tests[i]))
            tests[selected++] = tests[i];
    totals.filtered_out = test_count - selected;
    test_count = selected;
    qsort(tests, test_count, sizeof *tests, in_running_order);
    if (options.list) {
        for (size_t i = 0; i < test_count; i++)
            printf("%s: test\n", tests[i].name);
        return EXIT_SUCCESS;
    }

    double start = seconds();
    printf("\nrunning %zu tests\n", test_count);
    for (size_t i = 0; i < test_count; i++)
        run(&tests[i]);
    while (totals.running > 0)
        report_next_child();
    printf("\ntest result: %s. %zu passed; %zu failed; %zu ignored; 0 measured; %zu filtered out; "
           "finished in %.2fs\n\n",
           totals.failed ? "FAILED" : "ok", totals.passed, totals.failed, totals.ignored,
           totals.filtered_out, seconds() - start);
    return totals.failed ? EXIT_FAILED : EXIT_SUCCESS;
}
