// What the examples share: error handling, and one turn of a loop that sleeps when idle.
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include <pollwire.h>

static volatile sig_atomic_t signalled;

static inline void note_signal(int number) { signalled = number; }

// SIGHUP makes the examples destroy their stack and create another. SIGTERM and SIGINT end them.
static inline void catch_signals(void) {
    struct sigaction action = {.sa_handler = note_signal};
    sigaction(SIGHUP, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static inline int must(int result) {
    if (result < 0) {
        fprintf(stderr, "error: %s\n", pw_strerror(result));
        exit(1);
    }
    return result;
}

// Spins while there is traffic, and sleeps after a quiet millisecond.
static inline void turn(pw_stack stack) {
    static uint64_t worked_at;
    uint64_t now = pw_now();
    pw_sleep sleep;
    must(pw_service(stack, now));
    if (must(pw_poll(stack, now, 64)) > 0) {
        worked_at = now;
    } else if (now - worked_at > 1000 && pw_prepare_sleep(stack, &sleep) == 0 && sleep.deadline_us > now) {
        struct pollfd watched = {.fd = sleep.descriptor, .events = POLLIN};
        poll(&watched, 1, (int)((sleep.deadline_us - now + 999) / 1000));
    }
}
