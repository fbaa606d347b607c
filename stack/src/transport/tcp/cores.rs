//! The search for the core that owns a segment's connection.

use super::segment::{Control, Segment, Tuple};
use super::table::Tcp;
use crate::net::{Datagram, Network};

/// Where a TCP header keeps its checksum, which has served its purpose by now.
const CHECKSUM: usize = 16;

impl Tcp {
    /// Hands a segment to the next core that may own its connection: the likeliest first, then
    /// each in turn, then back to where it arrived. Returns `false` when it has been round.
    ///
    /// The segment's checksum field carries where it arrived, and how many cores it has visited.
    pub(super) fn pass_on(
        &self,
        net: &mut Network,
        tuple: &Tuple,
        datagram: &mut Datagram<'_>,
    ) -> bool {
        let (core, cores) = (net.core(), net.cores());
        let note = &mut datagram.bytes[datagram.payload_at + CHECKSUM..][..2];
        let (origin, visits) =
            if datagram.handed_over { (note[0], note[1]) } else { (core as u8, 0) };
        let port = tuple.local_port;
        let next = match usize::from(visits) {
            visits if cores == 1 || visits >= cores => return false,
            0 if self.ports.find(tuple.local, port).is_some() => net.home_core(tuple.remote),
            0 => self.ports.stand_in(port, tuple.remote).unwrap_or(usize::from(port) % cores),
            _ => (core + 1) % cores,
        };
        let next = match usize::from(origin) {
            origin if usize::from(visits) + 1 == cores => origin,
            origin if origin == next => (next + 1) % cores,
            _ => next,
        };
        note.copy_from_slice(&[origin, visits + 1]);
        net.hand_off(next, datagram);
        true
    }

    /// Hands on a segment that acknowledges some other SYN than that of the half-open connection
    /// at `index`. The peer's SYN may have reached two cores, and a reset would end the one it chose.
    #[inline(never)]
    pub(super) fn pass_on_stray(
        &self,
        net: &mut Network,
        index: u32,
        segment: &Segment,
        datagram: &mut Datagram<'_>,
    ) -> bool {
        let connection = &self.connections[index];
        segment.header.ack.is_some_and(|ack| ack != connection.sender.sent)
            && segment.header.control != Control::Rst
            && self.pass_on(net, &connection.tuple, datagram)
    }
}
