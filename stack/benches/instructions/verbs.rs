//! The `verbs` device alone, on a scripted RoCE adapter.

use pollwire_hugepages::Pool;
use pollwire_pmd::{
    Burst, Flags, Instant, LinkAddress, MAX_BURST, OpenOptions, Packet, Port, PortSpec, Queue,
};
use pollwire_scripted_verbs::{Adapter, Datagram, Wire};

use crate::callgrind::{Meter, ROUNDS, repeat};

fn open(adapter: &Adapter) -> (Box<dyn Queue>, Box<dyn Port>, Pool) {
    let spec: PortSpec = format!("verbs:{}", adapter.name()).parse().unwrap();
    let mut opened = spec.open(&OpenOptions::default()).unwrap();
    let pool = Pool::map(opened.buffers + MAX_BURST).unwrap();
    (opened.queues.remove(0)(&pool).unwrap(), opened.port, pool)
}

/// An IPoIB frame with `len` bytes after its header.
fn frame(len: usize) -> Vec<u8> {
    [vec![8, 0, 0, 0], vec![1; len]].concat()
}

/// Repeats `round`, and prints the verbs calls of a counted one.
fn repeat_on(adapter: &Adapter, mut round: impl FnMut(Meter)) {
    let mut history = Vec::new();
    repeat(|meter| {
        history.push(adapter.counts());
        round(meter);
    });
    let [before, after] = [history[history.len() - ROUNDS], adapter.counts()]
        .map(|counts| [counts.poll_calls, counts.receive_calls, counts.send_calls]);
    let each = |call: usize| format!("{:.2}", (after[call] - before[call]) as f64 / ROUNDS as f64);
    print!("{}", [0, 1, 2].map(each).join(", "));
}

/// Takes a burst, frees its buffers, and posts others in their place.
pub(crate) fn receive(len: usize, burst: usize) {
    let (adapter, frame) = (Wire::new().roce("fe80::1".parse().unwrap()), frame(len));
    let (mut queue, _port, _pool) = open(&adapter);
    let LinkAddress::Ipoib(address) = queue.status().address else { unreachable!() };
    let (datagram, mut packets) = (Datagram { frame: &frame, ..Default::default() }, Burst::new());
    repeat_on(&adapter, |meter| {
        (0..burst).for_each(|_| assert!(adapter.inject(address.qpn(), &datagram)));
        meter(&mut || {
            queue.receive(&mut packets, MAX_BURST);
            assert_eq!(packets.len(), burst);
            packets.clear();
        });
    });
}

/// Posts a burst, and polls once, which takes back the buffers of finished sends.
pub(crate) fn send(len: usize, burst: usize) {
    let (wire, frame) = (Wire::new(), frame(len));
    let adapters = ["fe80::1", "fe80::2"].map(|gid| wire.roce(gid.parse().unwrap()));
    let [(mut queue, mut port, pool), sink] = adapters.each_ref().map(open);
    let peer = queue.open_destination(&sink.0.status().address).unwrap();
    let packet = || {
        let mut buffer = pool.take().unwrap();
        buffer.extend_from_slice(&frame);
        Packet { buffer, flags: Flags::default(), peer }
    };
    // The first frame has the peer resolved.
    let mut packets = Burst::from_iter([packet()]);
    queue.transmit(&mut packets);
    for _ in 0..4 {
        queue.maintain(Instant::ZERO);
        port.service();
    }
    queue.receive(&mut packets, MAX_BURST);
    repeat_on(&adapters[0], |meter| {
        let sent = adapters[0].counts().sends;
        packets.extend((0..burst).map(|_| packet()));
        meter(&mut || {
            queue.transmit(&mut packets);
            queue.receive(&mut packets, MAX_BURST);
        });
        assert_eq!(adapters[0].counts().sends - sent, burst);
    });
}
