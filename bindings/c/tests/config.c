/* Reading, changing and printing the configuration, and making a context from it. */
#include "support/fixture.h"

static ucp_config_t *read_config(const char *prefix)
{
    ucp_config_t *config;
    OK(ucp_config_read(prefix, NULL, &config));
    return config;
}

static char *printed(const ucp_config_t *config, const char *title, unsigned flags)
{
    enum { CAPACITY = 256 * 1024 };
    char *text = zeroed(CAPACITY);
    FILE *stream = fmemopen(text, CAPACITY - 1, "w");
    ucp_config_print(config, stream, title, flags);
    fclose(stream);
    return text;
}

static bool prints(const ucp_config_t *config, const char *line)
{
    return strstr(printed(config, NULL, UCS_CONFIG_PRINT_CONFIG), line) != NULL;
}

/* Releases the configuration as soon as the context exists, as clients do. */
static void check_that_only_tcp_is_used(ucp_config_t *config)
{
    ucp_context_h context = new_context(CONTEXT_WITH(.features = FEATURES), config);
    ucp_config_release(config);
    ucp_worker_h sender = new_worker(context, WORKER_WITH(0));
    ucp_worker_h receiver = new_worker(context, WORKER_WITH(0));
    ucp_ep_h endpoint = connect_to(sender, receiver);
    CHECK_DELIVERY(endpoint, receiver);

    ucp_transport_entry_t entries[8];
    ucp_ep_attr_t attributes = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                                .transports = {entries, COUNT_OF(entries), sizeof *entries}};
    OK(ucp_ep_query(endpoint, &attributes));
    CHECK(attributes.transports.num_entries > 0);
    for (unsigned i = 0; i < attributes.transports.num_entries; i++)
        CHECK(strcmp(entries[i].transport_name, "tcp") == 0);
}

/* UCXX splits each line at the equals sign, and looks for TLS. */
TEST(each_setting_is_printed_as_a_name_and_a_value)
{
    set_variable("UCX_TLS", NULL);
    ucp_config_t *config = read_config(NULL);
    CHECK(prints(config, "UCX_TLS=all\n"));
    CHECK(prints(config, "UCX_NET_DEVICES=lo\n"));
    char *text = printed(config, NULL, UCS_CONFIG_PRINT_CONFIG);
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        note("%s", line);
        CHECK(strncmp(line, "UCX_", 4) == 0 && strchr(line, '='));
    }
    ucp_config_release(config);
}

TEST(the_title_and_the_help_are_printed_on_request)
{
    ucp_config_t *config = read_config(NULL);
    const unsigned values = UCS_CONFIG_PRINT_CONFIG;
    CHECK(!strstr(printed(config, "A title", values), "A title"));
    CHECK(strstr(printed(config, "A title", values | UCS_CONFIG_PRINT_HEADER), "A title"));
    CHECK(strlen(printed(config, "", values | UCS_CONFIG_PRINT_DOC)) >
          strlen(printed(config, "", values)));
    ucp_config_release(config);
}

TEST(a_variable_with_the_prefix_wins_over_one_without)
{
    set_variable("UCX_TLS", "sm");
    set_variable("MPI_UCX_TLS", "tcp");
    const char *others[] = {NULL, "", "OSHMEM"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        ucp_config_t *config = read_config(others[i]);
        CHECK(prints(config, "UCX_TLS=sm\n"));
        ucp_config_release(config);
    }
    ucp_config_t *config = read_config("MPI");
    CHECK(prints(config, "UCX_TLS=tcp\n"));
    check_that_only_tcp_is_used(config);
}

TEST(a_modified_value_wins_over_the_environment_in_that_configuration_alone)
{
    set_variable("UCX_TLS", "sm");
    ucp_config_t *config = read_config(NULL), *other = read_config(NULL);
    char value[] = "tcp";
    OK(ucp_config_modify(config, "TLS", value));
    value[0] = '\0';
    CHECK(prints(config, "UCX_TLS=tcp\n"));
    CHECK(prints(other, "UCX_TLS=sm\n"));
    ucp_config_release(other);
    check_that_only_tcp_is_used(config);
}

TEST(a_bad_value_is_refused_and_changes_nothing)
{
    ucp_config_t *config = read_config(NULL);
    char *before = printed(config, NULL, UCS_CONFIG_PRINT_CONFIG);
    CHECK_EQ(ucp_config_modify(config, "ZCOPY_THRESH", "plenty"), UCS_ERR_INVALID_PARAM);
    CHECK(strcmp(printed(config, NULL, UCS_CONFIG_PRINT_CONFIG), before) == 0);
    new_context(CONTEXT_WITH(.features = FEATURES), config);
    ucp_config_release(config);
}

TEST(a_bad_variable_gives_no_context)
{
    set_variable("UCX_ZCOPY_THRESH", "plenty");
    ucp_context_h context;
    CHECK_EQ(ucp_init(CONTEXT_WITH(.features = FEATURES), NULL, &context), UCS_ERR_INVALID_PARAM);
}

TEST(a_list_with_no_known_transport_gives_no_context)
{
    set_variable("UCX_TLS", "pigeon");
    ucp_context_h context;
    REFUSED(ucp_init(CONTEXT_WITH(.features = FEATURES), NULL, &context));
}

TEST(a_missing_file_is_ignored)
{
    ucp_config_t *config;
    OK(ucp_config_read(NULL, "/no/such/ucx.conf", &config));
    ucp_config_release(config);
}

TEST(the_settings_and_features_of_nixl_give_a_working_context)
{
    ucp_config_t *config = read_config(NULL);
    OK(ucp_config_modify(config, "RNDV_THRESH", "inf"));
    /* NIXL only logs a refusal. */
    ucp_config_modify(config, "ADDRESS_VERSION", "v2");
    ucp_config_modify(config, "MAX_RMA_RAILS", "2");
    ucp_config_modify(config, "RC_FENCE", "none");
    ucp_config_modify(config, "NO_SUCH_SETTING", "1");

    ucp_context_h context;
    uint64_t features = FEATURES | UCP_FEATURE_WAKEUP | UCP_FEATURE_DEVICE;
    ucp_params_t *params = CONTEXT_WITH(.features = features, .mt_workers_shared = 1);
    OK(ucp_init_version(1, 23, params, config, &context));
    ucp_config_release(config);
    ucp_worker_h sender = new_worker(context, WORKER_WITH(0));
    ucp_worker_h receiver = new_worker(context, WORKER_WITH(0));
    CHECK_DELIVERY(connect_to(sender, receiver), receiver);
    release_all();
    ucp_cleanup(context);
}
