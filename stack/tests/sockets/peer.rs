//! A peer whose every segment the test writes, so that a test reads as a conversation.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use pollwire_pmd::ip::{Outline, ethertype, protocol};
use pollwire_stack::{Event, Seat, SocketLimits, Stack, TcpListener, TcpStream};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IpProtocol, IpRepr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber, TcpTimestampRepr,
};

use crate::link::{Conditions, ETHERNET, Lane};
use crate::world::{Clock, PORT, Parts, SECOND, v4};

/// A segment that the stack sent.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sent {
    pub(crate) control: TcpControl,
    pub(crate) seq: TcpSeqNumber,
    pub(crate) ack: Option<TcpSeqNumber>,
    pub(crate) window: u16,
    pub(crate) ports: (u16, u16),
    pub(crate) payload: Vec<u8>,
    pub(crate) timestamp: Option<TcpTimestampRepr>,
}

/// Host 1, by hand, facing a stack that is host 2.
pub(crate) struct Peer {
    /// One for each core.
    pub(crate) stacks: Vec<Stack>,
    /// Its lanes lead to each core, and the last one back.
    pub(crate) clock: Clock,
    /// The core that segments are sent to.
    pub(crate) core: usize,
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    /// What the next segment carries.
    pub(crate) seq: TcpSeqNumber,
    pub(crate) ack: TcpSeqNumber,
    pub(crate) window: u16,
    pub(crate) listener: Option<TcpListener>,
}

impl Peer {
    pub(crate) fn new() -> Self {
        Self::with(&SocketLimits::default(), 1)
    }

    pub(crate) fn with(limits: &SocketLimits, cores: usize) -> Self {
        let instant =
            Conditions { delay: 0, gbit_per_s: u64::MAX, mtu: 1500, ..Conditions::default() };
        let lanes: Vec<_> = (0..=cores).map(|_| Lane::new(instant, 0)).collect();
        let build = |(seat, inbound)| {
            Parts { seat, ..Parts::new(limits, 0) }.build(2, inbound, &lanes[cores])
        };
        Self {
            stacks: Seat::group(cores, [9; 32]).into_iter().zip(&lanes).map(build).collect(),
            clock: Clock { lanes, elapsed: Duration::ZERO },
            core: 0,
            from: (v4(1), 5000).into(),
            to: (v4(2), PORT).into(),
            // Close to where signed comparisons go wrong.
            seq: TcpSeqNumber(i32::MAX - 3000),
            ack: TcpSeqNumber(0),
            window: u16::MAX,
            listener: None,
        }
    }

    pub(crate) fn stack(&mut self) -> &mut Stack {
        &mut self.stacks[self.core]
    }

    pub(crate) fn listen(&mut self) -> TcpListener {
        let listener =
            self.listener.unwrap_or_else(|| TcpListener::bind(self.stack(), PORT).unwrap());
        *self.listener.insert(listener)
    }

    pub(crate) fn open(&mut self) -> TcpStream {
        self.open_with(|_| {})
    }

    /// Connects to the stack with a SYN that `edit` has seen, and returns the stack's end.
    pub(crate) fn open_with(&mut self, edit: impl FnOnce(&mut TcpRepr)) -> TcpStream {
        let listener = self.listen();
        self.shake_hands(edit);
        assert_eq!(self.stack().next_event(), Some(Event::Incoming(listener)));
        listener.accept(self.stack()).unwrap()
    }

    pub(crate) fn shake_hands(&mut self, edit: impl FnOnce(&mut TcpRepr)) {
        let replies = self.send_with(TcpControl::Syn, &[], edit);
        let answer = replies.iter().find(|reply| reply.ports.1 == self.from.port()).unwrap();
        assert_eq!((answer.control, answer.ack), (TcpControl::Syn, Some(self.seq)));
        self.ack = answer.seq + 1;
        self.send(TcpControl::None, &[]);
    }

    pub(crate) fn send(&mut self, control: TcpControl, payload: &[u8]) -> Vec<Sent> {
        self.send_with(control, payload, |_| {})
    }

    /// Sends the next segment once `edit` has seen it, and returns what the stack sends at once.
    pub(crate) fn send_with(
        &mut self,
        control: TcpControl,
        payload: &[u8],
        edit: impl FnOnce(&mut TcpRepr),
    ) -> Vec<Sent> {
        let mut segment = self.segment(control, payload);
        edit(&mut segment);
        if segment.seq_number == self.seq {
            self.seq += segment.segment_len();
        }
        self.post(&segment);
        self.segments()
    }

    pub(crate) fn segment<'a>(&self, control: TcpControl, payload: &'a [u8]) -> TcpRepr<'a> {
        let is_syn = control == TcpControl::Syn;
        TcpRepr {
            src_port: self.from.port(),
            dst_port: self.to.port(),
            control,
            seq_number: self.seq,
            ack_number: (!is_syn).then_some(self.ack),
            window_len: self.window,
            window_scale: is_syn.then_some(0),
            max_seg_size: is_syn.then_some(1460),
            sack_permitted: is_syn,
            sack_ranges: [None; 3],
            timestamp: None,
            payload,
        }
    }

    /// Puts a segment on the wire, without polling.
    pub(crate) fn post(&mut self, segment: &TcpRepr) {
        let mut bytes = vec![0; segment.buffer_len()];
        let (from, to) = (self.from.ip().into(), self.to.ip().into());
        segment.emit(
            &mut TcpPacket::new_unchecked(&mut bytes),
            &from,
            &to,
            &ChecksumCapabilities::ignored(),
        );
        self.post_packet(IpProtocol::Tcp, &bytes);
    }

    pub(crate) fn post_packet(&mut self, protocol: IpProtocol, payload: &[u8]) {
        let kind = if self.to.is_ipv4() { ethertype::IPV4 } else { ethertype::IPV6 };
        let ethernet = [&[2, 0, 0, 0, 0, 1].repeat(2)[..], &kind.to_be_bytes()].concat();
        let frame = [ethernet, packet(self.from.ip(), self.to.ip(), protocol, payload)].concat();
        self.clock.lanes[self.core].borrow_mut().put(&frame);
    }

    /// What the stack sends in the next few microseconds.
    pub(crate) fn segments(&mut self) -> Vec<Sent> {
        for _ in 0..=2 * self.stacks.len() {
            self.clock.step(&mut self.stacks, Duration::ZERO);
        }
        std::iter::from_fn(|| self.take()).collect()
    }

    pub(crate) fn segment_within(&mut self, patience: Duration) -> Option<Sent> {
        let end = self.clock.elapsed + patience;
        loop {
            match self.take() {
                None if self.clock.elapsed < end => self.clock.step(&mut self.stacks, end),
                sent => return sent,
            }
        }
    }

    #[track_caller]
    pub(crate) fn wait_for_segment(&mut self) -> Sent {
        self.segment_within(SECOND).expect("a segment")
    }

    /// The next TCP segment on the way back.
    pub(crate) fn take(&mut self) -> Option<Sent> {
        let mut lane = self.clock.lanes.last()?.borrow_mut();
        std::iter::from_fn(|| lane.take()).find_map(|frame| {
            let outline =
                Outline::parse(&frame[ETHERNET..]).filter(|it| it.protocol == protocol::TCP)?;
            let packet =
                TcpPacket::new_checked(&frame[ETHERNET..][outline.payload_at..outline.len])
                    .unwrap();
            let (any, unsummed) = (v4(0).into(), ChecksumCapabilities::ignored());
            let segment = TcpRepr::parse(&packet, &any, &any, &unsummed).unwrap();
            Some(Sent {
                control: segment.control.quash_psh(),
                seq: segment.seq_number,
                ack: segment.ack_number,
                window: segment.window_len,
                ports: (segment.src_port, segment.dst_port),
                payload: segment.payload.to_vec(),
                timestamp: segment.timestamp,
            })
        })
    }

    /// Everything that `stream` has to read.
    pub(crate) fn drain(&mut self, stream: TcpStream) -> Vec<u8> {
        let mut bytes = vec![0; stream.unread(self.stack()).unwrap()];
        assert_eq!(stream.read(self.stack(), &mut bytes).unwrap_or(0), bytes.len());
        bytes
    }
}

pub(crate) fn packet(from: IpAddr, to: IpAddr, protocol: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let header = IpRepr::new(from.into(), to.into(), protocol, payload.len(), 64);
    let mut bytes = vec![0; header.header_len()];
    header.emit(&mut bytes, &ChecksumCapabilities::default());
    bytes.extend(payload);
    bytes
}
