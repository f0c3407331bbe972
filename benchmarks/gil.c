// Samples whether a thread holds the GIL, and adds up its processor time with and without it.
// Linux.
#define _GNU_SOURCE
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

int PyGILState_Check(void);

enum { PERIOD = 211000, MOST_THREADS = 4096 };

static _Thread_local __attribute__((tls_model("initial-exec"))) int64_t last;
static _Atomic int64_t nanoseconds[2];
static timer_t timers[MOST_THREADS];
static _Atomic int timer_count;

static int64_t thread_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void sample(int number) {
    (void)number;
    const int64_t now = thread_time();
    nanoseconds[PyGILState_Check() != 0] += now - last;
    last = now;
}

// Start to sample the calling thread.
void watch(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = gettid();
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = sample, .sa_flags = SA_RESTART}, NULL);
    timer_t *timer = &timers[timer_count++ % MOST_THREADS];
    last = thread_time();
    timer_create(CLOCK_MONOTONIC, &event, timer);
    timer_settime(*timer, 0, &(struct itimerspec){{0, PERIOD}, {0, PERIOD}}, NULL);
}

// Stop, and return the share of the sampled time in which the GIL was held.
double finish(void) {
    while (timer_count)
        timer_delete(timers[--timer_count % MOST_THREADS]);
    const double released = atomic_exchange(&nanoseconds[0], 0);
    const double held = atomic_exchange(&nanoseconds[1], 0);
    return held / (held + released);
}
