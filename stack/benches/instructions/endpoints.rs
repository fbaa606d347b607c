//! A client and a server. Only the server is counted.

use pollwire_stack::plan::Topology;
use pollwire_stack::{Event, TcpListener, TcpStream, UdpSocket};

use crate::callgrind::repeat;
use crate::host::{Host, Medium, PORT, Version, settle};

const MESSAGE: [u8; 64] = [1; 64];

fn pair(medium: Medium) -> [Host; 2] {
    let mut hosts = [1, 2].map(|host| Host::new(&[(0, medium)], host, Topology::default()));
    settle(hosts.each_mut());
    hosts
}

pub(crate) fn empty_poll(medium: Medium) {
    let [mut host, _peer] = pair(medium);
    repeat(|meter| meter(&mut || host.poll()));
}

/// The server's part: a poll, its events, a read, a write and a flush.
pub(crate) fn udp_echo(medium: Medium, version: Version, len: usize) {
    let [mut client, mut server] = pair(medium);
    let message = vec![1; len];
    let socket = UdpSocket::bind(&mut client.stack, PORT).unwrap();
    UdpSocket::bind(&mut server.stack, PORT).unwrap();
    // A datagram to a closed port makes the two neighbors.
    socket.send_to(&mut client.stack, &MESSAGE, (version.address(0, 2), 9).into()).unwrap();
    settle([&mut client, &mut server]);
    let mut buffer = message.clone();
    repeat(|meter| {
        socket.send_to(&mut client.stack, &message, version.socket(0, 2)).unwrap();
        client.stack.flush();
        meter(&mut || {
            server.poll();
            while let Some(Event::Datagram(socket)) = server.stack.next_event() {
                let (len, arrival) = socket.recv(&mut server.stack, &mut buffer).unwrap();
                socket.reply(&mut server.stack, &buffer[..len], &arrival).unwrap();
            }
            server.stack.flush();
        });
        client.poll();
        assert_eq!(socket.recv_with(&mut client.stack, |bytes, _| bytes == message), Ok(true));
    });
}

/// The same part as in [`udp_echo`].
pub(crate) fn tcp_echo(medium: Medium) {
    let [mut client, mut server] = pair(medium);
    let listener = TcpListener::bind(&mut server.stack, PORT).unwrap();
    let stream = TcpStream::connect(&mut client.stack, Version::V4.socket(0, 2)).unwrap();
    settle([&mut client, &mut server]);
    listener.accept(&mut server.stack).unwrap();
    let mut buffer = MESSAGE;
    repeat(|meter| {
        assert_eq!(stream.write(&mut client.stack, &MESSAGE), Ok(MESSAGE.len()));
        client.stack.flush();
        meter(&mut || {
            server.poll();
            while let Some(event) = server.stack.next_event() {
                if let Event::Readable(stream) = event {
                    let len = stream.read(&mut server.stack, &mut buffer).unwrap();
                    stream.write(&mut server.stack, &buffer[..len]).unwrap();
                }
            }
            server.stack.flush();
        });
        client.poll();
        assert_eq!(stream.read(&mut client.stack, &mut buffer), Ok(MESSAGE.len()));
    });
}
