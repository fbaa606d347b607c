//! The parts of a BOOTP or DHCP message that a relay reads and changes (RFC 2131 §2).

use std::net::Ipv4Addr;
use std::ops::Range;

use pollwire_pmd::MacAddress;

const OPERATION: usize = 0;
const HARDWARE_TYPE: usize = 1;
const HARDWARE_LEN: usize = 2;
const HOPS: usize = 3;
const FLAGS: usize = 10;
const CIADDR: usize = 12;
const YIADDR: usize = 16;
const GIADDR: usize = 24;
const CHADDR: usize = 28;
const SNAME: Range<usize> = 44..108;
const FILE: Range<usize> = 108..236;
const COOKIE: Range<usize> = 236..240;

const MAGIC: [u8; 4] = [99, 130, 83, 99];
const REQUEST: u8 = 1;
const REPLY: u8 = 2;
const ETHERNET: u8 = 1;
const BROADCAST_FLAG: u8 = 0x80;
const NAK: u8 = 6;
/// Some clients and relays ignore anything shorter (RFC 1542 §2.1).
const SHORTEST: usize = 300;
/// What fits a 1500-byte packet. No option is added that would take a message past it.
const LONGEST_UNFRAGMENTED: usize = 1472;

const PAD: u8 = 0;
const OVERLOAD: u8 = 52;
const MESSAGE_TYPE: u8 = 53;
const CLIENT_ID: u8 = 61;
const AGENT_INFORMATION: u8 = 82;
const END: u8 = 255;
const CIRCUIT_ID: u8 = 1;

/// A message whose fixed fields are all there, and whose options stay inside it.
pub(super) struct Message<'a> {
    bytes: &'a mut Vec<u8>,
    /// Where the options stop. Plain BOOTP has none.
    options_end: Option<usize>,
}

impl<'a> Message<'a> {
    pub(super) fn parse(bytes: &'a mut Vec<u8>) -> Option<Self> {
        let options_end = match bytes.get(COOKIE)? == MAGIC {
            true => {
                Some(options(bytes, COOKIE.end).last().map_or(COOKIE.end, |(_, place)| place.end))
            }
            false => None,
        };
        let is_whole = options_end.is_none_or(|end| end <= bytes.len());
        (is_whole && matches!(bytes[OPERATION], REQUEST | REPLY) && bytes[HARDWARE_LEN] <= 16)
            .then_some(Self { bytes, options_end })
    }

    pub(super) fn is_request(&self) -> bool {
        self.bytes[OPERATION] == REQUEST
    }

    pub(super) fn hops(&self) -> u8 {
        self.bytes[HOPS]
    }

    pub(super) fn count_hop(&mut self) {
        self.bytes[HOPS] = self.hops().saturating_add(1);
    }

    pub(super) fn wants_broadcast(&self) -> bool {
        self.bytes[FLAGS] & BROADCAST_FLAG != 0
    }

    /// The address that the client has already.
    pub(super) fn client(&self) -> Option<Ipv4Addr> {
        self.address(CIADDR)
    }

    /// The address that the server gives it.
    pub(super) fn offered(&self) -> Option<Ipv4Addr> {
        self.address(YIADDR)
    }

    /// The first relay's address on the client's link.
    pub(super) fn relay(&self) -> Option<Ipv4Addr> {
        self.address(GIADDR)
    }

    pub(super) fn set_relay(&mut self, address: Ipv4Addr) {
        self.bytes[GIADDR..][..4].copy_from_slice(&address.octets());
    }

    pub(super) fn ethernet_address(&self) -> Option<MacAddress> {
        let is_ethernet = (self.bytes[HARDWARE_TYPE], self.bytes[HARDWARE_LEN]) == (ETHERNET, 6);
        self.bytes[CHADDR..].first_chunk().copied().filter(|_| is_ethernet).map(MacAddress)
    }

    /// Whether a server can tell this client from others. An IPoIB address does not fit `chaddr`,
    /// so such a client must bring an identifier (RFC 4390 §2.1).
    pub(super) fn names_its_client(&self) -> bool {
        self.bytes[HARDWARE_LEN] != 0 || self.has(CLIENT_ID)
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.find(MESSAGE_TYPE).is_some_and(|place| self.bytes[place][2..] == [NAK])
    }

    pub(super) fn has_agent_information(&self) -> bool {
        self.has(AGENT_INFORMATION)
    }

    /// Names the client's link in a last option, if there is room for one (RFC 3046 §2.1).
    pub(super) fn add_circuit(&mut self, name: &[u8]) {
        let fits = |end: &usize| end + name.len() + 5 <= LONGEST_UNFRAGMENTED;
        let (Some(end), Ok(len)) = (self.options_end.filter(fits), u8::try_from(name.len() + 2))
        else {
            return;
        };
        self.bytes.truncate(end);
        self.bytes.extend([AGENT_INFORMATION, len, CIRCUIT_ID, len - 2]);
        self.bytes.extend(name);
        self.end_options();
    }

    /// Takes out what [`add_circuit`](Self::add_circuit) put in, and the server has echoed. It may
    /// have split that into several options (RFC 3396).
    pub(super) fn remove_agent_information(&mut self) {
        if self.find(AGENT_INFORMATION).is_none() {
            return;
        }
        let (mut kept, mut at) = (COOKIE.end, COOKIE.end);
        while let Some((code, place)) = { options(self.bytes, at).next() } {
            let end = if code == AGENT_INFORMATION { place.start } else { place.end };
            self.bytes.copy_within(at..end, kept);
            (kept, at) = (kept + end - at, place.end);
        }
        self.bytes.truncate(kept);
        self.end_options();
    }

    fn end_options(&mut self) {
        self.options_end = Some(self.bytes.len());
        self.bytes.push(END);
        self.bytes.resize(self.bytes.len().max(SHORTEST), PAD);
    }

    fn address(&self, at: usize) -> Option<Ipv4Addr> {
        let address = Ipv4Addr::from_octets(*self.bytes[at..].first_chunk()?);
        (!address.is_unspecified()).then_some(address)
    }

    fn find(&self, wanted: u8) -> Option<Range<usize>> {
        self.options_end?;
        options(self.bytes, COOKIE.end).find_map(|(code, place)| (code == wanted).then_some(place))
    }

    /// Looks in `file` and `sname` too, which may have been given over to options (RFC 2131 §4.1).
    fn has(&self, wanted: u8) -> bool {
        let holds = |field: Range<usize>| {
            options(&self.bytes[..field.end], field.start).any(|(code, _)| code == wanted)
        };
        self.find(wanted).is_some()
            || (self.find(OVERLOAD).is_some() && [FILE, SNAME].into_iter().any(holds))
    }
}

/// The code of each option from `at` on, and its place with its code and length. The last may run
/// past the end.
fn options(bytes: &[u8], mut at: usize) -> impl Iterator<Item = (u8, Range<usize>)> {
    std::iter::from_fn(move || {
        let start = at + bytes.get(at..)?.iter().position(|&code| code != PAD)?;
        let code = Some(bytes[start]).filter(|&code| code != END)?;
        at = start + 2 + bytes.get(start + 1).map_or(0, |&len| usize::from(len));
        Some((code, start..at))
    })
}
