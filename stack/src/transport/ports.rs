//! Who has bound which port, on this core and on the others.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::hash::{Hash, Hasher};
use core::net::{IpAddr, SocketAddr};
use core::sync::atomic::{AtomicU32, Ordering};

use siphasher::sip::SipHasher13;

use super::SocketError;
use crate::net::Network;

/// RFC 6056 §3.2 asks for the widest range.
const FIRST_EPHEMERAL: usize = 1024;
const PORTS: usize = 1 << 16;

/// Where a socket is bound. It is made from a bare port, which means every address of both
/// families, or from an address and a port. Port 0 stands for a free one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// `0.0.0.0` and `::` mean every address of their family.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl From<u16> for Endpoint {
    fn from(port: u16) -> Self {
        Self { address: None, port }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        (address.ip(), address.port()).into()
    }
}

impl<A: Into<IpAddr>> From<(A, u16)> for Endpoint {
    fn from((address, port): (A, u16)) -> Self {
        Self { address: Some(address.into()), port }
    }
}

impl Endpoint {
    #[inline(always)]
    fn covers(&self, address: IpAddr) -> bool {
        match (&self.address, address) {
            (None, _) => true,
            (Some(IpAddr::V4(own)), IpAddr::V4(address)) => *own == address || own.is_unspecified(),
            (Some(IpAddr::V6(own)), IpAddr::V6(address)) => *own == address || own.is_unspecified(),
            (Some(_), _) => false,
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let covers = |one: &Self, other: &Self| other.address.is_none_or(|it| one.covers(it));
        covers(self, other) || covers(other, self)
    }
}

/// A keyed hash that an outsider cannot predict.
#[derive(Clone, Copy)]
pub(super) struct Secret(SipHasher13);

impl Secret {
    #[inline]
    pub(super) fn hash(&self, value: impl Hash) -> u64 {
        let mut hasher = self.0;
        value.hash(&mut hasher);
        hasher.finish()
    }

    /// An unrelated secret for one `purpose`.
    pub(super) fn derive(&self, purpose: impl Hash + Copy) -> Self {
        Self(SipHasher13::new_with_keys(self.hash((purpose, 0u8)), self.hash((purpose, 1u8))))
    }
}

/// For each port, a bit for each core that has bound it. Empty where there is only one core.
type Census = Arc<[AtomicU32]>;

/// What the cores' transports have in common.
#[derive(Clone)]
pub(crate) struct Shared {
    pub(super) secret: Secret,
    pub(super) tcp: Census,
    pub(super) udp: Census,
}

impl Shared {
    pub(crate) fn new(cores: usize, secret: [u8; 32]) -> Self {
        let ports = if cores > 1 { PORTS } else { 0 };
        let census = || (0..ports).map(|_| AtomicU32::new(0)).collect();
        let secret = Secret(SipHasher13::new()).derive(secret);
        Self { secret, tcp: census(), udp: census() }
    }
}

/// One protocol's bound sockets on one core.
pub(super) struct Ports {
    /// Endpoints and their slots, in order of port.
    bound: Vec<(Endpoint, u32)>,
    census: Census,
    core: usize,
    secret: Secret,
    picked: u32,
}

impl Ports {
    pub(super) fn new(sockets: usize, census: &Census, core: usize, secret: Secret) -> Self {
        Self { bound: Vec::with_capacity(sockets), census: census.clone(), core, secret, picked: 0 }
    }

    /// Checks that `wanted` can be bound, and chooses its port if that is 0.
    pub(super) fn reserve(
        &mut self,
        net: &Network,
        wanted: Endpoint,
    ) -> Result<Endpoint, SocketError> {
        let is_ours = |it: IpAddr| it.is_unspecified() || it.is_multicast() || net.is_local(it);
        if !wanted.address.is_none_or(is_ours) {
            return Err(SocketError::AddressNotLocal);
        }
        if wanted.port == 0 {
            return Ok(Endpoint { port: self.pick(net, (), |_| true)?, ..wanted });
        }
        let taken = self.on(wanted.port).any(|(other, _)| other.overlaps(&wanted));
        if taken { Err(SocketError::AddressInUse) } else { Ok(wanted) }
    }

    /// Binds what [`reserve`](Self::reserve) gave.
    pub(super) fn bind(&mut self, endpoint: Endpoint, slot: u32) {
        self.bound.insert(self.position(endpoint.port), (endpoint, slot));
        if let Some(cores) = self.census.get(usize::from(endpoint.port)) {
            cores.fetch_or(1 << self.core, Ordering::Relaxed);
        }
    }

    pub(super) fn unbind(&mut self, endpoint: Endpoint) {
        self.bound.retain(|&(other, _)| other != endpoint);
        self.withdraw(endpoint.port);
    }

    fn withdraw(&self, port: u16) {
        if let (None, Some(cores)) = (self.on(port).next(), self.census.get(usize::from(port))) {
            cores.fetch_and(!(1 << self.core), Ordering::Relaxed);
        }
    }

    /// The slot bound to `port` at `address`.
    #[inline(always)]
    pub(super) fn find(&self, address: IpAddr, port: u16) -> Option<u32> {
        // A search is not worth its set-up among a few.
        let mut place = if self.bound.len() > 8 { self.position(port) } else { 0 };
        loop {
            let (endpoint, slot) = self.bound.get(place).filter(|(it, _)| it.port <= port)?;
            if endpoint.port == port && endpoint.covers(address) {
                return Some(*slot);
            }
            place += 1;
        }
    }

    /// The other cores that have bound `port`.
    pub(super) fn elsewhere(&self, port: u16) -> impl Iterator<Item = usize> + Clone + use<> {
        let all = self.census.get(usize::from(port)).map_or(0, |it| it.load(Ordering::Relaxed));
        let others = all & !(1 << self.core);
        (0..(u32::BITS - others.leading_zeros()) as usize)
            .filter(move |core| others >> core & 1 != 0)
    }

    /// Another core that has bound `port`: always the same one for the same peer.
    pub(super) fn stand_in(&self, port: u16, peer: IpAddr) -> Option<usize> {
        let mut cores = self.elsewhere(port);
        let count = cores.clone().count() as u64;
        cores.nth(self.secret.hash(peer).checked_rem(count)? as usize)
    }

    /// An unbound port that `suits`, hard to guess and slow to recur for one `peer` (RFC 6056
    /// §3.3.3 and §3.3.5). Divided by the number of cores, it leaves this core's number.
    pub(super) fn pick(
        &mut self,
        net: &Network,
        peer: impl Hash,
        suits: impl Fn(u16) -> bool,
    ) -> Result<u16, SocketError> {
        let first = FIRST_EPHEMERAL.next_multiple_of(net.cores()) + self.core;
        let choices = (PORTS - first).div_ceil(net.cores()) as u32;
        let stride = 1 + self.secret.hash(self.picked) as u32 % 8;
        let offset = self.secret.hash(peer) as u32;
        self.picked = self.picked.wrapping_add(stride);
        for _ in 0..choices {
            let choice = offset.wrapping_add(self.picked) % choices;
            let port = (first + choice as usize * net.cores()) as u16;
            if suits(port) && self.on(port).next().is_none() && self.elsewhere(port).count() == 0 {
                return Ok(port);
            }
            self.picked = self.picked.wrapping_add(1);
        }
        Err(SocketError::NoPorts)
    }

    #[inline(always)]
    fn position(&self, port: u16) -> usize {
        self.bound.partition_point(|(endpoint, _)| endpoint.port < port)
    }

    #[inline]
    fn on(&self, port: u16) -> impl Iterator<Item = &(Endpoint, u32)> {
        self.bound[self.position(port)..].iter().take_while(move |(it, _)| it.port == port)
    }
}

impl Drop for Ports {
    fn drop(&mut self) {
        while let Some((endpoint, _)) = self.bound.pop() {
            self.withdraw(endpoint.port);
        }
    }
}
