// Routes between ports.
//
//     cc forwarder.c $(pkg-config --cflags --libs pollwire) -o forwarder
//     ./forwarder tap:left 198.18.0.1/24 tap:right 198.18.1.1/24
#include <inttypes.h>

#include "loop.h"

static void report(pw_stack stack) {
    pw_counters counters;
    pw_drops drops;
    must(pw_get_counters(stack, &counters));
    printf("forwarded %" PRIu64 " of %" PRIu64 "\n", counters.forwarded, counters.received);
    for (size_t reason = 0; pw_get_drops(stack, reason, &drops) > 0; reason++)
        if (drops.discarded > 0)
            printf("dropped %" PRIu64 ": %s\n", drops.discarded, drops.reason);
}

static void forward(char **pairs) {
    pw_config config = pw_config_default();
    config.connections = config.listeners = config.udp_sockets = 0;
    pw_stack stack;
    must(pw_create(&config, &stack));
    for (; *pairs; pairs += 2)
        must(pw_address_add(stack, must(pw_port_open(stack, pairs[0], 0)), 0, pairs[1]));
    must(pw_set_forwarding(stack, true));
    must(pw_apply(stack));
    fputs("ready\n", stderr);

    while (!signalled)
        turn(stack);
    report(stack);
    must(pw_destroy(stack));
}

int main(int argc, char **argv) {
    if (argc < 5 || argc % 2 == 0) {
        fputs("usage: forwarder PORT ADDRESS/PREFIX PORT ADDRESS/PREFIX ...\n", stderr);
        return 2;
    }
    catch_signals();
    do {
        signalled = 0;
        forward(argv + 1);
    } while (signalled == SIGHUP);
    return 0;
}
