// The library's promises, tried on two stacks joined by a driver of our own, in virtual time.
#include <assert.h>
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <pollwire.h>

#include "allocations.h"

enum { DEPTH = 64 };

typedef struct host {
    pw_stack stack;
    void *memory;
    struct host *peer;
    struct { uint8_t bytes[1518]; size_t len; } inbox[DEPTH];
    unsigned taken, put;
    // While set, the driver hands over its latest frame again and again.
    bool flooded;
    size_t handed_over;
} host;

static host left, right;
// The machine has been up for a day.
static uint64_t now = 86400000000;

static size_t receive(void *context, uint8_t *frame, size_t size, bool *verified) {
    host *self = context;
    assert(size >= 1518 && !*verified && pw_poll(self->stack, now, 1) == PW_ERR_BUSY);
    assert(pw_destroy(self->stack) == PW_ERR_BUSY);
    if (self->taken == self->put && !self->flooded)
        return 0;
    unsigned slot = (self->taken == self->put ? self->taken - 1 : self->taken++) % DEPTH;
    memcpy(frame, self->inbox[slot].bytes, self->inbox[slot].len);
    self->handed_over++;
    return self->inbox[slot].len;
}

static bool transmit(void *context, const uint8_t *frame, size_t len) {
    host *peer = ((host *)context)->peer;
    if (peer->put - peer->taken == DEPTH)
        return false;
    memcpy(peer->inbox[peer->put % DEPTH].bytes, frame, len);
    peer->inbox[peer->put++ % DEPTH].len = len;
    return true;
}

static size_t hear_nothing(void *context, uint8_t *frame, size_t size, bool *verified) {
    return (void)context, (void)frame, (void)size, (void)verified, 0;
}

static bool drop(void *context, const uint8_t *frame, size_t len) {
    return (void)context, (void)frame, (void)len, true;
}

static int silent_descriptor(void *context) { return (void)context, eventfd(0, 0); }

static void start(host *self, host *peer, uint8_t number, const char *address, uint32_t connections) {
    pw_config config = pw_config_default();
    config.buffers = 64;
    config.connections = connections;
    config.secret[0] = number;
    pw_memory need;
    assert(pw_memory_needed(&config, &need) == 0);
    *self = (host){.peer = peer, .memory = malloc(need.block)};
    config.memory = self->memory;
    config.memory_size = need.block - 1;
    assert(pw_create(&config, &self->stack) == PW_ERR_RESOURCES);
    config.memory_size++;
    assert(pw_create(&config, &self->stack) == 0);
    pw_driver driver = {self, {2, 0, 0, 0, 0, number}, 1500, receive, transmit, NULL, NULL, NULL};
    assert(pw_address_add(self->stack, pw_port_attach(self->stack, &driver), 0, address) == 0);
    assert(pw_apply(self->stack) == 0);
}

static void run(int turns) {
    for (; turns > 0; turns--, now += 100) {
        assert(pw_service(left.stack, now) == 0 && pw_poll(left.stack, now, 16) >= 0);
        assert(pw_service(right.stack, now) == 0 && pw_poll(right.stack, now, 16) >= 0);
    }
}

static uint64_t dropped(pw_stack stack, const char *reason) {
    pw_drops drops;
    for (size_t index = 0; pw_get_drops(stack, index, &drops) > 0; index++)
        if (!strcmp(drops.reason, reason))
            return drops.discarded;
    abort();
}

static void ports_are_not_promised_the_same_buffers(void) {
    pw_config config = pw_config_default();
    pw_stack stack;
    char spec[64];
    config.buffers = 400;
    snprintf(spec, sizeof spec, "shm:c-contract-%d", getpid());
    assert(pw_create(&config, &stack) == 0 && pw_port_open(stack, spec, 0) == 0);
    assert(pw_port_open(stack, spec, 0) == PW_ERR_RESOURCES && strstr(pw_strerror(PW_ERR_RESOURCES), "buffers"));
    assert(pw_destroy(stack) == 0);
}

static void bad_arguments_get_codes(void) {
    pw_config config = pw_config_default();
    pw_stack stack, never = {0};
    pw_address address = {.port = 7};
    pw_listener listener;
    pw_stream stream = {12345};
    pw_udp udp;
    char text[64];
    assert(pw_create(NULL, &stack) == PW_ERR_NULL && pw_create(&config, NULL) == PW_ERR_NULL);
    assert(pw_memory_needed(NULL, NULL) == PW_ERR_NULL && pw_poll(never, 0, 1) == PW_ERR_STALE);
    config.ports = 65;
    assert(pw_create(&config, &stack) == PW_ERR_INVALID && strstr(pw_strerror(PW_ERR_INVALID), "ports is 65"));
    config.ports = 1;
    assert(pw_create(&config, &stack) == 0);

    int nulls[] = {
        pw_port_open(stack, NULL, 0), pw_port_attach(stack, NULL), pw_port_attach(stack, &(pw_driver){0}),
        pw_address_add(stack, 0, 0, NULL), pw_address_remove(stack, 0, 0, NULL), pw_route_add(stack, NULL, NULL),
        pw_route_remove(stack, NULL), pw_neighbor_set(stack, NULL, NULL), pw_prepare_sleep(stack, NULL),
        pw_next_event(stack, NULL), pw_listen(stack, NULL, 1, &listener), pw_listen(stack, &address, 1, NULL),
        pw_accept(stack, (pw_listener){0}, NULL), pw_connect(stack, NULL, &stream), pw_read(stack, stream, NULL, 1),
        pw_write(stack, stream, NULL, 1), pw_stream_addresses(stack, stream, NULL, NULL),
        pw_udp_bind(stack, NULL, &udp), pw_udp_send(stack, (pw_udp){0}, text, 1, NULL),
        pw_udp_reply(stack, (pw_udp){0}, text, 1, NULL), pw_udp_receive(stack, (pw_udp){0}, text, 1, NULL),
        pw_udp_set_membership(stack, (pw_udp){0}, NULL, true), pw_get_counters(stack, NULL),
        pw_get_drops(stack, 0, NULL), pw_address_parse(NULL, &address), pw_address_format(&address, NULL, 64),
    };
    for (size_t index = 0; index < sizeof nulls / sizeof *nulls; index++)
        assert(nulls[index] == PW_ERR_NULL);

    assert(pw_port_open(stack, "token-ring:0", 0) == PW_ERR_INVALID && strstr(pw_strerror(PW_ERR_INVALID), "tap:"));
    assert(pw_address_add(stack, 3, 0, "198.18.0.1/24") == PW_ERR_INVALID);
    assert(pw_route_add(stack, "0.0.0.0/0", "198.18.0.9") == 0 && pw_apply(stack) == PW_ERR_INVALID);
    assert(strstr(pw_strerror(PW_ERR_INVALID), "198.18.0.9 is on no interface's subnet"));
    assert(pw_route_remove(stack, "0.0.0.0/0") == 0 && pw_apply(stack) == 0);
    assert(pw_write(stack, stream, text, (size_t)-1) == PW_ERR_INVALID && pw_poll(stack, -1, 1) == PW_ERR_INVALID);
    assert(pw_address_parse("[fd00::1]:7", &address) == 0 && pw_address_format(&address, text, 4) == PW_ERR_TOO_LONG);
    assert(pw_address_format(&address, text, sizeof text) == 0 && !strcmp(text, "[fd00::1]:7"));

    assert(pw_listen(stack, &(pw_address){.port = 7}, 1, &listener) == 7 && pw_listener_close(stack, listener) == 0);
    assert(pw_accept(stack, listener, &stream) == PW_ERR_STALE && pw_close(stack, stream) == PW_ERR_STALE);
    assert(pw_udp_close(stack, (pw_udp){listener.id}) == PW_ERR_STALE);
    assert(pw_udp_bind(stack, &(pw_address){.port = 7}, &udp) == 7);
    pw_stack old = stack;
    assert(pw_destroy(old) == 0 && pw_create(&config, &stack) == 0);
    assert(pw_udp_bind(stack, &(pw_address){.port = 7}, &(pw_udp){0}) == 7 && pw_udp_close(stack, udp) == PW_ERR_STALE);
    assert(pw_destroy(old) == PW_ERR_STALE && pw_poll(old, 0, 1) == PW_ERR_STALE && pw_destroy(stack) == 0);
    for (int code = 1; code > -50; code--)
        assert(strlen(pw_strerror(code)) > 0);
}

static void an_event_that_is_not_taken_prevents_sleep(void) {
    pw_config config = pw_config_default();
    pw_stack stack;
    pw_address ours;
    pw_udp udp;
    pw_event event;
    pw_sleep sleep;
    pw_driver driver = {NULL, {2, 0, 0, 0, 0, 1}, 1500, hear_nothing, drop, NULL, NULL, silent_descriptor};
    assert(pw_create(&config, &stack) == 0 && pw_address_parse("198.18.0.1:7", &ours) == 0);
    assert(pw_address_add(stack, pw_port_attach(stack, &driver), 0, "198.18.0.1/24") == 0 && pw_apply(stack) == 0);
    assert(pw_udp_bind(stack, &ours, &udp) == 7 && pw_udp_send(stack, udp, "ping", 4, &ours) == 0);
    assert(pw_service(stack, now) == 0 && pw_poll(stack, now, 16) > 0 && pw_poll(stack, now, 16) == 0);
    assert(pw_prepare_sleep(stack, &sleep) == PW_ERR_WOULD_BLOCK);
    assert(pw_next_event(stack, &event) == 1 && event.udp.id == udp.id && pw_next_event(stack, &event) == 0);
    assert(pw_service(stack, now) == 0 && pw_poll(stack, now, 16) == 0 && pw_prepare_sleep(stack, &sleep) == 0);
    assert(sleep.deadline_us > now && sleep.deadline_us <= now + 1000000 && pw_destroy(stack) == 0);
}

static void joining_groups_beside_many_addresses_allocates_nothing(void) {
    pw_config config = pw_config_default();
    pw_stack stack;
    pw_udp udp;
    pw_driver driver = {NULL, {2, 0, 0, 0, 0, 1}, 1500, hear_nothing, drop, NULL, NULL, NULL};
    assert(pw_create(&config, &stack) == 0 && pw_port_attach(stack, &driver) == 0);
    for (int number = 1; number <= 12; number++) {
        char address[32];
        snprintf(address, sizeof address, "fd00::%d/64", number);
        assert(pw_address_add(stack, 0, 0, address) == 0);
    }
    assert(pw_apply(stack) == 0 && pw_udp_bind(stack, &(pw_address){0}, &udp) > 0);
    size_t before = allocations;
    for (uint8_t number = 1; number <= config.groups; number++)
        assert(pw_udp_set_membership(stack, udp, &(pw_address){4, {239, 0, 1, number}, 0}, true) == 0);
    assert(allocations == before && pw_destroy(stack) == 0);
}

static void transfer(pw_stream from, pw_stream to, size_t total) {
    static uint8_t out[4096], in[4096];
    size_t sent = 0, got = 0;
    for (int turns = 0; got < total; turns++, run(1)) {
        assert(turns < 100000);
        size_t len = total - sent < sizeof out ? total - sent : sizeof out;
        for (size_t at = 0; at < len; at++)
            out[at] = (sent + at) % 251;
        int count = pw_write(left.stack, from, out, len);
        sent += count > 0 ? count : 0;
        count = pw_read(right.stack, to, in, sizeof in);
        for (int at = 0; at < count; at++)
            assert(in[at] == got++ % 251);
    }
}

// The first connection is opened before its stack has been told the time.
static void connections_come_and_go_and_running_out_is_counted(pw_listener listener, const pw_address *server) {
    for (int round = 0; round < 50; round++) {
        pw_stream clients[3], served[2];
        for (int index = 0; index < 3; index++, run(20))
            assert(pw_connect(left.stack, server, &clients[index]) >= 0);
        assert(pw_accept(right.stack, listener, &served[0]) >= 0 && pw_accept(right.stack, listener, &served[1]) >= 0);
        assert(pw_accept(right.stack, listener, &served[0]) == PW_ERR_WOULD_BLOCK);
        assert(dropped(right.stack, "connection_limit") > (uint64_t)round);
        pw_stream one_too_many;
        assert(pw_connect(left.stack, server, &one_too_many) == PW_ERR_TOO_MANY_SOCKETS);
        assert(pw_abort(left.stack, clients[2]) == 0);
        for (int index = 0; index < 2; index++) {
            transfer(clients[index], served[index], 100000);
            assert(pw_close(left.stack, clients[index]) == 0);
            run(20);
            assert(pw_read(right.stack, served[index], (char[1]){0}, 1) == 0);
            assert(pw_close(right.stack, served[index]) == 0);
        }
        run(20);
    }
}

static void a_flood_delays_neither_sends_nor_timers(const pw_address *server) {
    static char datagram[60000];
    pw_udp sender, sink;
    pw_arrival arrival;
    pw_address nobody;
    pw_stream stream;
    pw_event event;
    assert(pw_udp_bind(left.stack, &(pw_address){0}, &sender) > 0 && pw_udp_bind(right.stack, server, &sink) == 7);
    assert(pw_udp_send(left.stack, sender, datagram, sizeof datagram, server) == 0);
    run(10);
    assert(pw_udp_receive(right.stack, sink, datagram, sizeof datagram, &arrival) == sizeof datagram);

    right.flooded = true;
    assert(pw_address_parse("198.18.0.99:7", &nobody) == 0 && pw_connect(right.stack, &nobody, &stream) >= 0);
    int failure = 0;
    for (int turn = 0; turn < 60000; turn++) {
        size_t before = right.handed_over;
        assert(pw_udp_reply(right.stack, sink, "pong", 4, &arrival) == 0);
        run(1);
        assert(right.handed_over > before && right.handed_over - before <= 16);
        run(1);
        assert(pw_udp_receive(left.stack, sender, datagram, sizeof datagram, &(pw_arrival){0}) == 4);
        while (pw_next_event(right.stack, &event) > 0)
            failure = event.kind == PW_EVENT_FAILED ? event.error : failure;
    }
    assert(failure == PW_ERR_UNREACHABLE);
}

static int threads(void) {
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks))
        count++;
    closedir(tasks);
    return count;
}

int main(void) {
    bad_arguments_get_codes();
    an_event_that_is_not_taken_prevents_sleep();
    ports_are_not_promised_the_same_buffers();
    joining_groups_beside_many_addresses_allocates_nothing();

    start(&left, &right, 1, "198.18.0.1/24", 3);
    start(&right, &left, 2, "198.18.0.2/24", 2);
    size_t at_start = allocations;
    assert(at_start > 10);
    pw_address server;
    pw_listener listener;
    assert(pw_address_parse("198.18.0.2:7", &server) == 0 && pw_listen(right.stack, &server, 8, &listener) == 7);
    connections_come_and_go_and_running_out_is_counted(listener, &server);
    a_flood_delays_neither_sends_nor_timers(&server);
    assert(pw_route_add(left.stack, "0.0.0.0/0", "198.18.0.2") == PW_ERR_FIXED);
    assert(allocations == at_start);

    assert(threads() == 1);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        assert(sigaction(number, NULL, &action) == 0);
        assert(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    }
    assert(pw_destroy(left.stack) == 0 && pw_destroy(right.stack) == 0);
    free(left.memory);
    free(right.memory);
    return 0;
}
