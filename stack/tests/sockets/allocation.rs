//! Nothing is allocated in steady state.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use allocation_counter::measure;
use pollwire_stack::runtime::{Config, Core, Runtime};
use pollwire_stack::{Duration, Event, IpNet, SocketError, TcpListener, TcpStream, UdpSocket};

use crate::exchange::{Exchange, pattern};
use crate::limits::firmware;
use crate::link::Conditions;
use crate::world::{MILLISECOND, PORT, World, v4};

fn config(host: u8) -> Config {
    let port = format!("shm:allocation-{}", std::process::id()).parse().unwrap();
    Config::endpoint(port, &[IpNet::new_assert(v4(host), 24)], &[]).unwrap()
}

/// Runs `round` once to warm up, and returns what three more rounds allocate. Each side waits for
/// the other between rounds.
fn steady(core: &mut Core, mut round: impl FnMut(&mut Core)) -> u64 {
    static ARRIVALS: AtomicUsize = AtomicUsize::new(0);
    let meet = |core: &mut Core| {
        let both = (ARRIVALS.fetch_add(1, Ordering::Relaxed) + 1).next_multiple_of(2);
        while ARRIVALS.load(Ordering::Relaxed) < both {
            turn(core);
        }
    };
    meet(core);
    let mut round = || (round(core), meet(core)).0;
    round();
    measure(|| (0..3).for_each(|_| round())).count_total
}

fn turn(core: &mut Core) {
    let deadline = core.now() + Duration::from_millis(1);
    assert!(core.turn_until(deadline) && core.now().secs() < 60);
}

fn next(core: &mut Core) -> Event {
    loop {
        match core.next_event() {
            Some(event) => return event,
            None => turn(core),
        }
    }
}

/// Sends 4 MB each way, and closes.
fn exchange(core: &mut Core, stream: TcpStream) {
    let mut exchange = Exchange::start(core, stream, 4 << 20);
    while !exchange.run(core) {
        turn(core);
    }
    stream.close(core).unwrap();
}

/// In real time, over shared memory, so that the driver and the runtime are counted too.
#[test]
fn udp_and_tcp_allocate_nothing_on_shared_memory() {
    pattern(0, 0);
    let server = Runtime::start(config(2), |core| {
        let (listener, socket) =
            (TcpListener::bind(core, PORT).unwrap(), UdpSocket::bind(core, PORT).unwrap());
        let mut buffer = vec![0; 20_000];
        steady(core, |core| {
            loop {
                if let Event::Incoming(_) = next(core) {
                    let stream = listener.accept(core).unwrap();
                    break exchange(core, stream);
                }
                let (len, arrival) = socket.recv(core, &mut buffer).unwrap();
                socket.reply(core, &buffer[..len], &arrival).unwrap();
            }
        })
    });
    let server = server.unwrap();
    let client = Runtime::start(config(1), |core| {
        let (socket, to) = (UdpSocket::bind(core, 0).unwrap(), SocketAddr::new(v4(2), PORT));
        steady(core, |core| {
            for len in [64, 20_000].into_iter().cycle().take(40) {
                socket.send_to(core, pattern(0, len), to).unwrap();
                assert_eq!(next(core), Event::Datagram(socket));
                assert_eq!(socket.recv_with(core, |bytes, _| bytes.len()), Ok(len));
            }
            let stream = TcpStream::connect(core, to).unwrap();
            assert_eq!(next(core), Event::Connected(stream));
            exchange(core, stream);
        })
    });
    assert_eq!([client.unwrap().join(), server.join()], [[0], [0]]);
}

#[test]
fn on_a_slab_even_the_first_sockets_allocate_nothing() {
    let mut world = World::of([firmware(1), firmware(2)], Conditions::default(), 0);
    world.cut();
    world.wait(MILLISECOND);
    let allocations = measure(|| {
        let stack = &mut world.hosts[0];
        TcpListener::bind(stack, PORT).unwrap();
        UdpSocket::bind(stack, PORT).unwrap().join(stack, [239, 1, 2, 3].into()).unwrap();
        let stream = TcpStream::connect(stack, (v4(2), PORT).into()).unwrap();
        assert_eq!(world.event(0), Event::Failed(stream, SocketError::TimedOut));
    });
    assert_eq!(allocations.count_total, 0);
}
