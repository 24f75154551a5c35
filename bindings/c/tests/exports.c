/* Every public function is there, and those that Ucxide does not offer say so. */
#include "support/fixture.h"

#include <ctype.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucp/api/device/ucp_host.h>
#include <unistd.h>

/* The name of the function whose declaration is on this line, if any. It ends the line there. */
static char *declared_function(char *line)
{
    char *end = strchr(line, '(');
    if (!islower(*line) || !end || strncmp(line, "typedef", 7) == 0 ||
        strncmp(line, "static", 6) == 0)
        return NULL;
    *end = '\0';
    char *name = end;
    while (name > line && (isalnum(name[-1]) || name[-1] == '_'))
        name--;
    return strncmp(name, "ucp_", 4) == 0 ? name : NULL;
}

static void *library_of(const char *function)
{
    Dl_info info;
    void *address = dlsym(RTLD_DEFAULT, function);
    return address && dladdr(address, &info) ? info.dli_fbase : NULL;
}

/* One that is missing would bind to UCX's own library, and be given Ucxide's handles. */
TEST(every_function_that_the_headers_declare_is_defined)
{
    const char *headers[] = {UCX_INCLUDE "/ucp/api/ucp.h", UCX_INCLUDE "/ucp/api/ucp_compat.h",
                             UCX_INCLUDE "/ucp/api/device/ucp_host.h"};
    size_t declared = 0, missing = 0;
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        FILE *header = fopen(headers[i], "r");
        CHECK(header);
        for (char line[512]; fgets(line, sizeof line, header);) {
            char *name = declared_function(line);
            declared += name != NULL;
            if (name && library_of(name) != library_of("ucp_init_version")) {
                printf("%s is missing\n", name);
                missing++;
            }
        }
        fclose(header);
    }
    CHECK_EQ(missing, 0);
    /* What UCX 1.22 has. A lower count means that the scan has missed some. */
    CHECK_EQ(declared, 120);
}

static void call_the_unsupported(const struct pair *pair, const struct window *window)
{
    ucp_device_mem_list_params_t list = {0};
    ucp_device_local_mem_list_h local;
    ucp_device_remote_mem_list_h remote;
    CHECK_EQ(ucp_device_local_mem_list_create(&list, &local), UCS_ERR_UNSUPPORTED);
    CHECK_EQ(ucp_device_remote_mem_list_create(&list, &remote), UCS_ERR_UNSUPPORTED);
    CHECK_EQ(ucp_device_get_mem_list_length(NULL), 0);
    ucp_device_mem_list_release(NULL);

    ucp_device_counter_params_t counter = {0};
    CHECK_EQ(ucp_device_counter_init(pair->b.worker, &counter, window->bytes), UCS_ERR_UNSUPPORTED);
    ucp_device_counter_read(pair->b.worker, &counter, window->bytes);

    ucp_ep_evaluate_perf_param_t size = {UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, 8};
    ucp_ep_evaluate_perf_attr_t estimate = {.field_mask = UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME};
    CHECK_EQ(ucp_ep_evaluate_perf(pair->a_to_b, &size, &estimate), UCS_ERR_UNSUPPORTED);

    ucp_memh_pack_params_t export = {UCP_MEMH_PACK_PARAM_FIELD_FLAGS, UCP_MEMH_PACK_FLAG_EXPORT};
    void *packed;
    size_t length;
    ucp_mem_h imported;
    CHECK_EQ(ucp_memh_pack(window->memory, &export, &packed, &length), UCS_ERR_UNSUPPORTED);
    CHECK_EQ(ucp_mem_map(pair->a.context, MAP_WITH(.exported_memh_buffer = zeroed(256)), &imported),
             UCS_ERR_UNSUPPORTED);
}

TEST(an_unsupported_function_says_so_and_logs_its_name_once, UCXIDE_ONLY | OWN_PROCESS)
{
    set_variable("UCX_LOG_LEVEL", NULL);
    set_variable("UCX_LOG_FILE", NULL);
    int log = memfd_create("log", 0);
    CHECK(dup2(log, STDERR_FILENO) >= 0);
    struct pair pair = new_pair();
    struct window window = window_on(&pair, blank(64), 64);
    call_the_unsupported(&pair, &window);
    call_the_unsupported(&pair, &window);
    CHECK_BLANK(window.bytes, 64);
    CHECK_DELIVERY(pair.a_to_b, pair.b.worker);

    char *text = zeroed(64 * KIB);
    CHECK(pread(log, text, 64 * KIB - 1, 0) >= 0);
    printf("%s", text);
    const char *names[] = {"ucp_device_local_mem_list_create",
                           "ucp_device_remote_mem_list_create",
                           "ucp_device_get_mem_list_length",
                           "ucp_device_mem_list_release",
                           "ucp_device_counter_init",
                           "ucp_device_counter_read",
                           "ucp_ep_evaluate_perf",
                           "ucp_memh_pack",
                           "ucp_mem_map"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        note("%s", names[i]);
        const char *first = strstr(text, names[i]);
        CHECK(first);
        CHECK(!strstr(first + 1, names[i]));
    }
}
