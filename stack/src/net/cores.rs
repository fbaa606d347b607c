//! Working with the other cores: who does what, and what to do with their mail.

use core::mem;
use core::net::IpAddr;

use pollwire_hugepages::HEADROOM;
use pollwire_pmd::{Flags, Packet};

use super::hashing::fold;
use super::header::Header;
use super::mail::{Label, Letter};
use super::tally::Origin;
use super::{Datagram, Network, Notice, Upper};
use crate::Discard;
use crate::plan::PortId;

impl Network {
    #[inline]
    pub(crate) fn core(&self) -> usize {
        self.mailbox.core()
    }

    #[inline]
    pub(crate) fn cores(&self) -> usize {
        self.mailbox.cores()
    }

    /// Whether this is the first core, which alone learns neighbors and joins groups.
    pub(super) fn leads(&self) -> bool {
        self.core() == 0
    }

    /// The core whose queue pair `remote` is told to send to.
    #[inline]
    pub(crate) fn home_core(&self, remote: IpAddr) -> usize {
        (fold(remote) % self.cores() as u32) as usize
    }

    #[inline]
    pub(crate) fn take_cores_to_wake(&mut self) -> u32 {
        self.mailbox.take_cores_to_wake()
    }

    /// Passes a delivered datagram on to the core that has its socket.
    pub(crate) fn hand_off(&mut self, core: usize, datagram: &Datagram<'_>) {
        if self.copy_to(core, datagram) {
            self.tally.counters.delivered = self.tally.counters.delivered.saturating_sub(1);
            self.tally.counters.handed_out += 1;
        } else {
            self.discard(Discard::CoreBusy, datagram.bytes);
        }
    }

    /// Gives another core a copy of a datagram that stays delivered here, as for a multicast.
    pub(crate) fn copy_to(&mut self, core: usize, datagram: &Datagram<'_>) -> bool {
        self.mailbox.send(core, Label::Datagram(datagram.interface, datagram.cast), datagram.bytes)
    }

    pub(super) fn share_notice(&mut self, notice: Notice) {
        self.mailbox.post_to_all(Letter::Notice(notice));
    }

    /// Sends a port's waiting frames through the first core, and says how many went.
    pub(super) fn relay(&mut self, id: PortId) -> usize {
        let Some(port) = self.ports.get_mut(id) else { return 0 };
        let send = |frame: &&Packet| self.mailbox.send(0, Label::Frame(id, frame.flags), frame);
        let sent = port.outgoing.iter().take_while(send).count();
        // The first core counts them when they really leave.
        port.counters.tx_bytes -=
            port.outgoing.drain(..sent).map(|frame| frame.len() as u64).sum::<u64>();
        sent
    }

    #[inline(never)]
    pub(super) fn receive_mail(&mut self, budget: usize, upper: &mut impl Upper) -> usize {
        // Half at first, or a scan's questions would shut out the frames that other cores relay.
        let letters = self.read_letters(budget.div_ceil(2), upper);
        let mut done = letters;
        let mut room = mem::take(&mut self.parcel);
        while done < budget
            && let Some((label, bytes)) = self.mailbox.next_parcel(&mut room)
        {
            self.open_parcel(label, bytes, upper);
            done += 1;
        }
        self.parcel = room;
        if letters > 0 {
            done += self.read_letters(budget - done, upper);
        }
        done
    }

    fn read_letters(&mut self, budget: usize, upper: &mut impl Upper) -> usize {
        let mut done = 0;
        while done < budget
            && let Some((sender, letter)) = self.mailbox.next_letter()
        {
            self.read_letter(sender, letter, upper);
            done += 1;
        }
        done
    }

    fn read_letter(&mut self, sender: usize, letter: Letter, upper: &mut impl Upper) {
        match letter {
            // The sender has counted the packet already.
            Letter::Heard(sighting) => _ = self.consider(sighting),
            Letter::Want { hop, urgent } => _ = self.want(hop, urgent),
            Letter::Learned(hop, address) => self.record_neighbor(hop, address),
            Letter::Status(port, status) => self.sibling_status(sender, port, status),
            Letter::Join(group) => self.add_member(group),
            Letter::Leave(group) => self.leave(group),
            Letter::GroupQuery => self.report_soon(),
            Letter::Notice(notice) => upper.notify(self, notice),
        }
    }

    fn open_parcel(&mut self, label: Label, bytes: &mut [u8], upper: &mut impl Upper) {
        match label {
            Label::Frame(port, flags) => {
                if let Err(reason) = self.send_for_sibling(port, flags, bytes) {
                    self.tally.count(Origin::Ours, reason);
                }
            }
            Label::Datagram(interface, cast) => {
                let Some(Header { outline, source, destination }) = Header::of(bytes) else {
                    return;
                };
                self.tally.counters.handed_in += 1;
                self.tally.counters.delivered += 1;
                let (payload_at, protocol) = (outline.payload_at, outline.protocol);
                let datagram = Datagram {
                    bytes,
                    payload_at,
                    protocol,
                    source,
                    destination,
                    cast,
                    handed_over: true,
                    interface,
                };
                upper.deliver(self, datagram);
            }
        }
    }

    fn send_for_sibling(
        &mut self,
        port: PortId,
        flags: Flags,
        frame: &[u8],
    ) -> Result<(), Discard> {
        let port = self.ports.get_mut(port).ok_or(Discard::LinkDown)?;
        if port.room() == 0 && port.transmit() == 0 {
            return Err(Discard::QueueFull);
        }
        let mut buffer = self.pool.take().ok_or(Discard::NoBuffer)?;
        buffer.reset(HEADROOM - port.status.address.kind().header_len(), 0);
        if frame.len() > buffer.tailroom() {
            return Err(Discard::TooBig);
        }
        buffer.extend_from_slice(frame);
        port.push(Packet::new(buffer, flags));
        Ok(())
    }
}
