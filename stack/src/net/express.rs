//! Forwarding a burst's packets where they lie, once their next hops have shortcuts.
//!
//! This path makes the same checks as the ordinary one, by calling them, but never drops. A packet
//! that fails one, or that needs more than a new link header, is left untouched for
//! [`ingress`](super::ingress) and [`forward`](super::forward), which alone make shortcuts.

use pollwire_pmd::ip::ethertype;
use pollwire_pmd::{Burst, LinkAddress, MAX_BURST, Packet};

use super::Network;
use super::forecast::{Forecast, Outlook, addresses};
use super::ingress::check;
use super::link::{self, Arrival, Likeness, Link};
use super::shortcuts::Shortcut;
use super::tally::Origin;
use super::way::{Next, Way};
use crate::Discard;
use crate::plan::{InterfaceId, PortId, Stretch};

/// For each frame of a burst, the port that it has been made ready for.
pub(super) type Exits = [Option<PortId>; MAX_BURST];

/// Matches no interface.
const NO_LINK: Link = Link {
    id: InterfaceId { port: PortId(u8::MAX), vlan: u16::MAX },
    index: u16::MAX,
    mtu: 0,
    partition: 0,
};

/// What was found for one frame of a burst. Most of it tends to hold for the next.
struct Lane<'a> {
    net: &'a Network,
    /// The port that the burst came in by, and our address there.
    entry: (PortId, &'a LinkAddress),
    /// The frames in the burst, and how many of them have been passed over.
    frames: usize,
    passed_over: usize,
    /// The link header that comes `from` one interface.
    arrival: Likeness,
    from: Link,
    /// Addresses between which packets may come from there.
    sources: Stretch,
    destinations: Stretch,
    /// The one router that all those destinations lie beyond.
    router: Option<&'a Shortcut>,
    to: Link,
    /// Our address on `to`, and the length of a link header there.
    ours: LinkAddress,
    framing: u8,
    /// How often the port of `to` has changed.
    ports_taken: u8,
}

impl Network {
    /// Routes what it can of `frames`, which arrived at `ours` on `port`.
    ///
    /// If all leave by one port they are queued at once. Otherwise the caller goes through them in
    /// order, and gives those that have an exit to [`send_express`](Self::send_express).
    #[inline(never)]
    pub(super) fn route_express(
        &mut self,
        frames: &mut Burst,
        port: PortId,
        ours: &LinkAddress,
        exits: &mut Exits,
    ) {
        let (mut done, count) = (0, frames.len().min(MAX_BURST));
        let first = frames.first().filter(|_| count > 1 && self.plan.is_large());
        let forecast = match first.map(|first| link::parse(first, ours)) {
            Some(Ok(Arrival { kind: ethertype::IPV4, header_len, .. })) => {
                Some(&self.forecast::<4>(frames, header_len))
            }
            Some(Ok(Arrival { kind: ethertype::IPV6, header_len, .. })) => {
                Some(&self.forecast::<6>(frames, header_len))
            }
            _ => None,
        };
        let mut lane = Lane {
            net: self,
            entry: (port, ours),
            frames: count,
            passed_over: 0,
            arrival: Likeness::NONE,
            from: NO_LINK,
            sources: Stretch::default(),
            destinations: Stretch::default(),
            router: None,
            to: NO_LINK,
            ours: *ours,
            framing: 0,
            ports_taken: 0,
        };
        while done < count {
            let (frames, exits) = (&mut frames[done..count], &mut exits[done..]);
            let kind = link::parse(&frames[0], ours).map(|arrival| arrival.kind);
            let run = match kind {
                Ok(ethertype::IPV4) => lane.choose_run::<4>(frames, exits, forecast, done),
                Ok(ethertype::IPV6) => lane.choose_run::<6>(frames, exits, forecast, done),
                _ => 0,
            };
            lane.passed_over += usize::from(run == 0);
            done += run.max(1);
        }
        if let Lane { ports_taken: 1, passed_over: 0, to, .. } = lane
            && count == frames.len()
            && let Some(exit) = self.ports.get_mut(to.id.port)
        {
            exit.append(frames);
            self.tally.counters.forwarded += count as u64;
        }
    }

    /// Queues a frame that [`route_express`](Self::route_express) made ready.
    #[inline(always)]
    pub(super) fn send_express(&mut self, frame: Packet, exit: PortId) {
        match self.ports.get_mut(exit).filter(|port| port.room() > 0) {
            Some(port) => {
                port.push(frame);
                self.tally.counters.forwarded += 1;
            }
            // There was room, but earlier frames of the burst became many fragments.
            None => self.tally.count(Origin::Received, Discard::QueueFull),
        }
    }
}

const fn kind_of(version: u8) -> u16 {
    if version == 4 { ethertype::IPV4 } else { ethertype::IPV6 }
}

impl<'a> Lane<'a> {
    /// Rules and a forecast each get a loop of their own, since they need most of its registers.
    /// `frames` are the burst's from the `first` on.
    #[inline(always)]
    fn choose_run<const VERSION: u8>(
        &mut self,
        frames: &mut [Packet],
        exits: &mut [Option<PortId>],
        forecast: Option<&Forecast<'a>>,
        first: usize,
    ) -> usize {
        let forecast = forecast.filter(|forecast| forecast.version == VERSION);
        let (ip_at, outlooks) =
            forecast.map_or((0, &[][..]), |it| (it.ip_at, &it.outlooks[first..]));
        match (self.net.plan.sieve().is_some(), forecast.is_some()) {
            (false, false) => self.run::<VERSION, false, false>(frames, exits, ip_at, outlooks),
            (true, false) => self.run::<VERSION, true, false>(frames, exits, ip_at, outlooks),
            (false, true) => self.run::<VERSION, false, true>(frames, exits, ip_at, outlooks),
            (true, true) => self.run::<VERSION, true, true>(frames, exits, ip_at, outlooks),
        }
    }

    /// Deals with `frames` up to the first that is not of this IP `VERSION`, or is suspect, and
    /// gives how many. The `outlooks` are for packets at `ip_at`.
    #[inline(never)]
    fn run<const VERSION: u8, const HAS_RULES: bool, const HAS_FORECAST: bool>(
        &mut self,
        frames: &mut [Packet],
        exits: &mut [Option<PortId>],
        ip_at: usize,
        outlooks: &[Outlook<'a>],
    ) -> usize {
        (self.arrival, self.sources, self.destinations) =
            (Likeness::NONE, Stretch::default(), Stretch::default());
        for (index, (frame, exit)) in frames.iter_mut().zip(exits).enumerate() {
            let fits = match HAS_FORECAST && ip_at == self.arrival.header_len() {
                true => self.follow::<VERSION>(frame, &outlooks[index]),
                false => self.fits::<VERSION>(frame),
            };
            if !fits && self.steer::<VERSION>(frame).is_none() {
                return index;
            }
            match self.route::<VERSION, HAS_RULES>(frame) {
                Some(()) => *exit = Some(self.to.id.port),
                None => self.passed_over += 1,
            }
        }
        frames.len()
    }

    /// Takes the destination's route from its `outlook`, and says whether `frame` then fits.
    #[inline(always)]
    fn follow<const VERSION: u8>(&mut self, frame: &Packet, outlook: &Outlook<'a>) -> bool {
        self.destinations.adopt::<VERSION>(outlook.leaf, outlook.may_travel);
        self.router = outlook.router;
        addresses::<VERSION>(frame, self.arrival.header_len())
            .is_some_and(|(source, _)| self.arrival.matches(frame) && self.sources.holds(source))
            && self.net.admit_ends(&self.sources, &self.destinations, self.from).is_ok()
    }

    #[inline(always)]
    fn fits<const VERSION: u8>(&self, frame: &Packet) -> bool {
        addresses::<VERSION>(frame, self.arrival.header_len()).is_some_and(
            |(source, destination)| {
                self.arrival.matches(frame)
                    && self.destinations.holds(destination)
                    && self.sources.holds(source)
            },
        )
    }

    /// Changes whatever keeps `frame` from fitting.
    #[inline(never)]
    fn steer<const VERSION: u8>(&mut self, frame: &Packet) -> Option<()> {
        let ((port, ours), net) = (self.entry, self.net);
        let is_new_link = !self.arrival.matches(frame);
        if is_new_link {
            let arrival = link::parse(frame, ours).ok();
            let arrival = arrival.filter(|it| it.kind == kind_of(VERSION) && !it.multicast)?;
            self.from = net.link(InterfaceId { port, vlan: arrival.vlan })?;
            self.arrival = Likeness::of(frame, arrival.header_len)?;
        }
        let (source, destination) = addresses::<VERSION>(frame, self.arrival.header_len())?;
        if !self.sources.holds(source) {
            net.plan.move_to(source, &mut self.sources);
        }
        if !self.destinations.holds(destination) {
            net.plan.move_to(destination, &mut self.destinations);
            self.router = net.only_router(self.destinations.leaf);
        }
        net.admit_ends(&self.sources, &self.destinations, self.from).ok()
    }

    /// Makes a `frame` that fits ready to leave, or leaves it as the ordinary path expects it.
    #[inline(always)]
    fn route<const VERSION: u8, const HAS_RULES: bool>(
        &mut self,
        frame: &mut Packet,
    ) -> Option<()> {
        let (net, ip_at, headroom) = (self.net, self.arrival.header_len(), frame.headroom());
        let packet = frame.buffer.get_mut(ip_at..)?;
        // With no IPv4 options, the checks below know where the payload starts.
        packet
            .first()
            .filter(|&&first| (VERSION == 6 || first == 0x45) && !frame.flags.multicast)?;
        let outline = &check::<VERSION>(packet, &mut frame.flags).ok()?.outline;
        let packet = &mut packet[..outline.len];
        let shortcut = match self.router {
            Some(router) => router,
            None => {
                net.ways.shortcuts.get(net.heading(packet, outline, self.destinations.leaf)?)?
            }
        };
        if shortcut.interface != self.to.index {
            self.turn_to(shortcut.interface)?;
        }
        if outline.len > self.to.mtu.into() {
            return None;
        }
        let way = Way::Out(self.to, Next::Neighbor(shortcut.neighbor));
        let sieve = if HAS_RULES { net.plan.sieve() } else { None };
        net.admit(packet, outline, self.from, way, self.sources.leaf, sieve).ok()?;
        net.mark_as_forwarded(packet, outline, frame.flags, self.from, self.to);

        let framing = usize::from(self.framing);
        frame.reset(headroom + ip_at - framing, framing + outline.len);
        link::write_header(frame, &self.ours, self.to.id.vlan, shortcut.neighbor, kind_of(VERSION));
        Some(())
    }

    /// Makes another `interface` the way out, if it is up and has room for the whole burst.
    #[inline(never)]
    fn turn_to(&mut self, interface: u16) -> Option<()> {
        let to = self.net.link_at(interface.into())?;
        if to.id.port != self.to.id.port {
            let port = self.net.ports.get(to.id.port).filter(|port| port.status.up)?;
            self.ours = (port.room() >= self.frames).then_some(port.status.address)?;
            self.ports_taken += 1;
        }
        (self.to, self.framing) = (to, link::header_len(&self.ours, to.id.vlan));
        Some(())
    }
}
