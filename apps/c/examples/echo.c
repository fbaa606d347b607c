// Echoes TCP and UDP on port 7, in fixed memory.
//
//     cc echo.c $(pkg-config --cflags --libs pollwire) -o echo
//     ./echo tap:pw0 198.18.0.1/24
#include "loop.h"

static char chunk[65536];

static void echo_stream(pw_stack stack, pw_stream stream) {
    int count;
    // Read only what can be written back, so that nothing has to be kept.
    while ((count = pw_write_room(stack, stream)) > 0 &&
           (count = pw_read(stack, stream, chunk, count < (int)sizeof chunk ? (size_t)count : sizeof chunk)) > 0)
        pw_write(stack, stream, chunk, count);
    if (count != PW_ERR_WOULD_BLOCK)
        pw_close(stack, stream);
}

static void echo_datagrams(pw_stack stack, pw_udp udp) {
    pw_arrival arrival;
    int len;
    // Answering a broadcast or another service's port could start an endless exchange.
    while ((len = pw_udp_receive(stack, udp, chunk, sizeof chunk, &arrival)) >= 0)
        if (arrival.unicast && arrival.from.port >= 1024)
            pw_udp_reply(stack, udp, chunk, len, &arrival);
}

static void serve(const pw_config *config, const char *spec, const char *address) {
    pw_stack stack;
    must(pw_create(config, &stack));
    must(pw_address_add(stack, must(pw_port_open(stack, spec, 0)), 0, address));
    must(pw_apply(stack));

    pw_listener listener;
    pw_udp udp;
    must(pw_listen(stack, &(pw_address){.port = 7}, 16, &listener));
    must(pw_udp_bind(stack, &(pw_address){.port = 7}, &udp));
    fputs("ready\n", stderr);

    while (!signalled) {
        pw_event event;
        pw_stream stream;
        turn(stack);
        while (pw_next_event(stack, &event) > 0) {
            if (event.kind == PW_EVENT_INCOMING)
                while (pw_accept(stack, listener, &stream) >= 0) {}
            else if (event.kind == PW_EVENT_DATAGRAM)
                echo_datagrams(stack, udp);
            else
                echo_stream(stack, event.stream);
        }
    }
    must(pw_destroy(stack));
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: echo PORT ADDRESS/PREFIX\n", stderr);
        return 2;
    }
    pw_config config = pw_config_default();
    config.connections = 8;
    config.udp_sockets = 1;
    pw_memory need;
    must(pw_memory_needed(&config, &need));
    config.memory_size = need.block;
    if (!(config.memory = malloc(need.block)))
        must(PW_ERR_RESOURCES);

    catch_signals();
    do {
        signalled = 0;
        serve(&config, argv[1], argv[2]);
    } while (signalled == SIGHUP);
    free(config.memory);
    return 0;
}
