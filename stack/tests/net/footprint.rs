//! The memory that a stack says it needs, against what it takes.

use pollwire_hugepages::Pool;
use pollwire_pmd::LinkKind;
use pollwire_stack::plan::PortId;
use pollwire_stack::{Limits, Seat, Slab, SocketLimits, Stack};

use crate::wire::wire;

#[test]
fn the_stated_footprint_is_enough_and_not_much_more() {
    let sockets = SocketLimits {
        connections: 1,
        listeners: 1,
        udp_sockets: 1,
        receive_buffer: 1024,
        send_buffer: 1024,
        datagram_buffer: 4096,
        ..SocketLimits::default()
    };
    let growths: [fn(&mut Limits, usize); 13] = [
        |limits, count| limits.ports = count.min(64),
        |limits, count| limits.send_queue = count,
        |limits, count| limits.neighbors = count,
        |limits, count| limits.probes = count,
        |limits, count| limits.waiting = count,
        |limits, count| limits.destinations = count,
        |limits, count| (limits.reassemblies, limits.reassembly_bytes) = (count, count as u16),
        |limits, count| limits.groups = count,
        |limits, count| limits.remotes = count,
        |limits, count| limits.sockets.connections = count,
        |limits, count| limits.sockets.listeners = count,
        |limits, count| limits.sockets.udp_sockets = count,
        |limits, count| limits.sockets.datagram_buffer = 256 * count,
    ];
    let status = wire(LinkKind::Ethernet, 1500).borrow().status(0);
    let mut wrong = Vec::new();
    for (row, grow) in growths.into_iter().enumerate() {
        // Around the sizes at which hash tables double.
        for count in [1, 30, 890, 897, 1025] {
            let mut limits = Limits::small(sockets.clone());
            grow(&mut limits, count);
            let need = limits.footprint(4);
            let [packets, slab] = [need.packets, need.sockets].map(|len| vec![0; len].leak());
            let taken = allocation_counter::measure(|| {
                let pool = Pool::from_static(packets);
                assert_eq!(pool.capacity(), 4);
                let mut stack =
                    Stack::new(Seat::alone([1; 32]), pool, &limits, Box::new(Slab::new(slab)));
                (0..limits.ports).for_each(|port| stack.attach_relay(PortId(port as u8), status));
            });
            let taken = taken.bytes_max as usize;
            if !(taken..2 * taken).contains(&need.heap) {
                wrong.push(format!("row {row} at {count} takes {taken}, not {}", need.heap));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
