//! Echoes one TCP connection on 198.18.0.1 port 7, with no operating system, and reports its memory.

#![no_std]
#![no_main]

extern crate alloc;

mod board;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::Ipv4Addr;

use cortex_m::singleton;
use embedded_alloc::LlffHeap;
use embedded_io::{Read as _, Write as _};
use pollwire_hugepages::{BUFFER_SIZE, Pool};
use pollwire_pmd::{MacAddress, NicQueue};
use pollwire_stack::plan::{Plan, PortId, Topology};
use pollwire_stack::{
    Duration, Event, IpNet, Limits, Seat, Slab, SocketError, SocketLimits, Stack, TcpListener,
    TcpStream,
};
use semihosting::io::Read as _;
use semihosting::{fs::File, println, process};

use board::{Clock, Lan9118};

const MAC: MacAddress = MacAddress([2, 0, 0, 0, 0, 1]);
const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

const CONNECTIONS: usize = 2;
const SOCKET_BUFFER: usize = 4096;
const PACKET_MEMORY: usize = 4 * BUFFER_SIZE + 63;
const SOCKET_MEMORY: usize = CONNECTIONS * 2 * SOCKET_BUFFER;

#[global_allocator]
static HEAP: LlffHeap = LlffHeap::empty();

/// It leaves the message unread, so that the linker can leave every message out.
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    process::exit(101)
}

#[inline(never)]
fn make_stack() -> Stack {
    static mut PACKETS: [u8; PACKET_MEMORY] = [0; _];
    static mut SOCKETS: [u8; SOCKET_MEMORY] = [0; _];
    singleton!(: () = ()).expect("there is memory for one stack");
    let (packets, sockets) = (&raw mut PACKETS, &raw mut SOCKETS);
    // SAFETY: the singleton lets this run only once.
    let (packets, sockets) = unsafe { (&mut *packets, &mut *sockets) };

    // This board has no random number generator, so the debugger's host stands in for one.
    let mut secret = [0; 32];
    let Ok(()) = File::open(c"/dev/urandom").and_then(|mut file| file.read_exact(&mut secret))
    else {
        panic!("the host has no entropy");
    };

    let limits = Limits::small(SocketLimits {
        connections: CONNECTIONS,
        listeners: 1,
        udp_sockets: 0,
        receive_buffer: SOCKET_BUFFER,
        send_buffer: SOCKET_BUFFER,
        ..SocketLimits::default()
    });
    let pool = Pool::from_static(packets);
    let queue = NicQueue::new(Lan9118::start(MAC), MAC, 1500, &pool);
    let mut stack = Stack::new(Seat::alone(secret), pool, &limits, Box::new(Slab::new(sockets)));
    stack.attach(PortId(0), Box::new(queue));
    let topology = Topology::endpoint("eth", &[IpNet::new_assert(ADDRESS.into(), 24)], &[]);
    // Not `expect`, which would bring every error's text into the image.
    let Ok(plan) = Plan::new(topology) else { panic!("the address is not a host's") };
    stack.apply(Arc::new(plan));
    stack
}

/// Echoes what has come. Succeeds at the end of the stream.
fn echo(stack: &mut Stack, stream: TcpStream) -> Result<(), SocketError> {
    let mut chunk = [0; 1024];
    loop {
        let room = stream.write_room(stack)?.min(chunk.len());
        let mut io = stream.io(stack);
        match io.read(&mut chunk[..room])? {
            0 => return stream.close(stack),
            len => io.write_all(&chunk[..len])?,
        }
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    // SAFETY: nothing has allocated yet, and this runs once.
    unsafe {
        embedded_alloc::init!(HEAP, 20 * 1024);
    }
    let (mut clock, mut stack) = (Clock::start(), make_stack());
    let listener = TcpListener::bind(&mut stack, 7).expect("the port is free");
    let heap_at_start = HEAP.used();
    println!("ready");

    let mut stop_at = None;
    while stop_at.is_none_or(|at| stack.now() < at) {
        stack.poll(clock.now(), 4);
        while let Some(event) = stack.next_event() {
            match event {
                Event::Incoming(_) => while listener.accept(&mut stack).is_ok() {},
                Event::Readable(stream) | Event::Writable(stream)
                    if echo(&mut stack, stream).is_ok() =>
                {
                    // Time for the last bytes to leave.
                    stop_at = Some(stack.now() + Duration::from_secs(2));
                }
                Event::Failed(..) => process::exit(1),
                _ => {}
            }
        }
    }
    let pool = stack.pool();
    println!("{} of {} buffers free", pool.available(), pool.capacity());
    println!(
        "heap: {heap_at_start} bytes at the start, {} more since",
        HEAP.used() - heap_at_start
    );
    process::exit(0)
}
