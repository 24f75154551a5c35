/* Driving workers, waiting for requests, and recording callbacks. */
#include "fixture.h"

#include <time.h>
#include <unistd.h>

static _Thread_local ucp_worker_h driven[16];
static _Thread_local size_t driven_count;

void drive(ucp_worker_h worker)
{
    CHECK(driven_count < COUNT_OF(driven));
    driven[driven_count++] = worker;
}

void stop_driving(ucp_worker_h worker)
{
    for (size_t i = 0; i < driven_count; i++)
        if (driven[i] == worker)
            driven[i] = driven[--driven_count];
}

void progress(void)
{
    static _Thread_local unsigned idle_rounds;
    unsigned events = 0;
    for (size_t i = 0; i < driven_count; i++)
        events += ucp_worker_progress(driven[i]);
    idle_rounds = events ? 0 : idle_rounds + 1;
    /* On a loaded machine, the thread or process that is awaited needs this processor. */
    if (idle_rounds > 100)
        usleep(50);
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

void progress_for(double duration)
{
    for (double end = seconds() + duration; seconds() < end;)
        progress();
}

void settle(void)
{
    for (int round = 0; round < 150; round++)
        progress();
}

struct background {
    pthread_t thread;
    ucp_worker_h worker;
    atomic_bool stop;
};

static void *run_background(void *argument)
{
    struct background *background = argument;
    drive(background->worker);
    while (!background->stop)
        progress();
    return NULL;
}

static void end_background(void *handle, void *worker)
{
    struct background *background = handle;
    background->stop = true;
    CHECK_EQ(pthread_join(background->thread, NULL), 0);
    drive(worker);
}

void *drive_in_background(ucp_worker_h worker)
{
    struct background *background = NEW(struct background);
    background->worker = worker;
    stop_driving(worker);
    CHECK_EQ(pthread_create(&background->thread, NULL, run_background, background), 0);
    own(THREAD, end_background, background, worker);
    return background;
}

ucs_status_t finish(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_RAW_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        progress();
    ucp_request_free(request);
    return status;
}

void *pending(const char *place, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        fail(place, "the call returned status %d, not a request", UCS_PTR_RAW_STATUS(request));
    return request;
}

void record_send(void *request, ucs_status_t status, void *argument)
{
    struct outcome *outcome = argument;
    outcome->request = request;
    outcome->status = status;
    outcome->calls++;
}

void record_length(void *request, ucs_status_t status, size_t length, void *outcome)
{
    ((struct outcome *)outcome)->length = length;
    record_send(request, status, outcome);
}

void record_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                    void *outcome)
{
    ((struct outcome *)outcome)->tag = info->sender_tag;
    record_length(request, status, info->length, outcome);
}

void record_failure(void *argument, ucp_ep_h endpoint, ucs_status_t status)
{
    struct failure *failure = argument;
    failure->endpoint = endpoint;
    failure->status = status;
    failure->calls++;
}
