// Prints the median round trip on shm, in nanoseconds. round_trip.rs does the same in Rust.
//
//     round_trip udp|tcp PORT CLIENT_CORE SERVER_CORE CLIENT_CIDR SERVER_CIDR PEER BATCH SIZE...
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "../examples/loop.h"

enum { BATCHES = 50, LONGEST = 65507, SIZES = 16, FIRST_SIZE = 9 };

static bool tcp;
static const char *spec, *server_address;
static atomic_bool listening, finished;

static pw_stack start(const char *core, const char *address) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(atoi(core), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    pw_config config = pw_config_default();
    pw_stack stack;
    must(pw_create(&config, &stack));
    must(pw_address_add(stack, must(pw_port_open(stack, spec, 0)), 0, address));
    must(pw_apply(stack));
    return stack;
}

static void spin(pw_stack stack) {
    uint64_t now = pw_now();
    pw_service(stack, now);
    pw_poll(stack, now, 64);
}

static void *serve(void *core) {
    pw_stack stack = start(core, server_address);
    pw_listener listener;
    pw_stream stream;
    pw_udp udp;
    pw_event event;
    pw_arrival arrival;
    static char message[LONGEST];
    must(pw_listen(stack, &(pw_address){.port = 7}, 1, &listener));
    must(pw_udp_bind(stack, &(pw_address){.port = 7}, &udp));
    listening = true;
    while (!atomic_load_explicit(&finished, memory_order_relaxed))
        for (spin(stack); pw_next_event(stack, &event) > 0;)
            if (event.kind == PW_EVENT_INCOMING)
                must(pw_accept(stack, listener, &stream));
            else if (event.kind == PW_EVENT_DATAGRAM)
                pw_udp_reply(stack, udp, message,
                             must(pw_udp_receive(stack, udp, message, LONGEST, &arrival)), &arrival);
            else
                pw_write(stack, event.stream, message, must(pw_read(stack, event.stream, message, LONGEST)));
    pw_destroy(stack);
    return NULL;
}

static void await_event(pw_stack stack) {
    pw_event event;
    do
        spin(stack);
    while (pw_next_event(stack, &event) == 0);
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(int argc, char **argv) {
    if (argc <= FIRST_SIZE)
        return 2;
    tcp = !strcmp(argv[1], "tcp");
    spec = argv[2];
    server_address = argv[6];
    pthread_t server;
    pthread_create(&server, NULL, serve, argv[4]);
    while (!listening) {}

    pw_stack stack = start(argv[3], argv[5]);
    pw_address peer;
    pw_stream stream;
    pw_udp udp;
    pw_arrival arrival;
    static char message[LONGEST];
    int micros[BATCHES], trips = atoi(argv[8]), sizes[SIZES];
    for (int at = 0; at < SIZES; at++)
        sizes[at] = atoi(argv[FIRST_SIZE + at % (argc - FIRST_SIZE)]);
    must(pw_address_parse(argv[7], &peer));
    must(pw_udp_bind(stack, &(pw_address){0}, &udp));
    must(pw_connect(stack, &peer, &stream));
    await_event(stack);
    for (int batch = 0; batch < BATCHES; batch++) {
        uint64_t began = pw_now();
        for (int trip = 0; trip < trips; trip++) {
            int size = sizes[trip % SIZES];
            must(tcp ? pw_write(stack, stream, message, size) : pw_udp_send(stack, udp, message, size, &peer));
            await_event(stack);
            must(tcp ? pw_read(stack, stream, message, LONGEST)
                     : pw_udp_receive(stack, udp, message, LONGEST, &arrival));
        }
        micros[batch] = pw_now() - began;
    }
    finished = true;
    pthread_join(server, NULL);
    pw_destroy(stack);
    qsort(micros, BATCHES, sizeof *micros, ascending);
    printf("%d\n", micros[BATCHES / 2] * 1000 / trips);
    return 0;
}
