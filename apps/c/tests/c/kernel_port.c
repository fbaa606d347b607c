// A port on a kernel interface allocates nothing while it is served, sleeps and talks to Linux.
#include <assert.h>
#include <unistd.h>

#include "../../examples/loop.h"
#include "allocations.h"

int main(int argc, char **argv) {
    assert(argc == 2);
    alarm(60);
    pw_config config = pw_config_default();
    config.buffers = 64;
    config.connections = 1;
    pw_memory need;
    pw_stack stack;
    pw_address closed;
    must(pw_memory_needed(&config, &need));
    config.memory = malloc(config.memory_size = need.block);
    must(pw_create(&config, &stack));
    must(pw_address_add(stack, must(pw_port_open(stack, argv[1], 0)), 0, "198.18.0.1/24"));
    must(pw_address_parse("198.18.0.2:9", &closed));
    must(pw_apply(stack));

    size_t at_start = allocations;
    // Until the link is up, a connection may fail in other ways.
    for (int refusals = 0; refusals < 20;) {
        pw_stream stream;
        pw_event event;
        while (pw_connect(stack, &closed, &stream) < 0)
            turn(stack);
        while (must(pw_next_event(stack, &event)) == 0)
            turn(stack);
        refusals += event.error == PW_ERR_REFUSED;
        must(pw_close(stack, event.stream));
        for (uint64_t until = pw_now() + 1000; pw_now() < until;)
            must(pw_poll(stack, pw_now(), 16));
        pw_sleep sleep;
        pw_prepare_sleep(stack, &sleep);
        must(pw_service(stack, pw_now()));
    }
    assert(allocations == at_start);
    return must(pw_destroy(stack));
}
