//! Which frames to capture, in a subset of tcpdump's language.

use std::iter::Peekable;
use std::net::IpAddr;
use std::str::FromStr;

use pollwire_pmd::LinkKind;
use pollwire_pmd::ip::{Outline, ethertype, protocol};
use pollwire_stack::IpNet;

/// A poll core runs the filter on every frame, so its size is bounded.
const MAX_WORDS: usize = 64;
const PASS: u8 = u8::MAX;
const FAIL: u8 = PASS - 1;

/// A test of frames. The empty text passes all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// Each leads to an earlier one, or to [`PASS`] or [`FAIL`].
    steps: Vec<Step>,
    first: u8,
}

/// What is wrong with a filter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0}; a filter is made of [src|dst] host IP, [src|dst] net CIDR, [tcp|udp] [src|dst] port N, \
     arp, ip, ip6, tcp, udp, icmp and icmp6, with and, or, not and parentheses"
)]
pub struct FilterError(String);

/// A check, and the steps that follow if it fails and if it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Step(Check, [u8; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Check {
    EtherType(u16),
    Protocol(u8),
    /// The first and last addresses, as [`number`] gives them.
    Net {
        ends: Ends,
        v6: bool,
        first: u128,
        last: u128,
    },
    Port(Ends, u16),
}

/// A filter as it is written.
enum Test {
    Is(Check),
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
}

/// Whether the source counts, and whether the destination does.
type Ends = [bool; 2];

/// What tests look at. Pairs are the source and the destination.
#[derive(Default)]
struct Fields {
    ethertype: u16,
    protocol: Option<u8>,
    v6: bool,
    addresses: Option<[u128; 2]>,
    ports: Option<[u16; 2]>,
}

#[inline(always)]
fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn word_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// A frame's VLAN, its EtherType and where its payload starts.
#[inline(always)]
pub(super) fn framing(frame: &[u8], link: LinkKind) -> Option<(u16, u16, usize)> {
    match (link, word_at(frame, 12)) {
        (LinkKind::Ipoib, _) => Some((0, word_at(frame, 0)?, link.header_len())),
        (_, Some(ethertype::VLAN)) => Some((word_at(frame, 14)? & 0xfff, word_at(frame, 16)?, 18)),
        (_, kind) => Some((0, kind?, link.header_len())),
    }
}

impl Fields {
    /// Takes what can be read. A damaged frame is just what an operator may be looking for.
    #[inline(always)]
    fn of(frame: &[u8], link: LinkKind) -> Self {
        let Some((_, ethertype, at)) = framing(frame, link) else { return Self::default() };
        let (packet, mut fields) = (frame.get(at..).unwrap_or_default(), Self::default());
        fields.ethertype = ethertype;
        if ethertype == ethertype::ARP {
            let ip_at =
                |at| packet.get(at..)?.first_chunk::<4>().map(|&bytes| number(bytes.into()));
            let sender = 8 + link.address_len();
            let target = sender + 4 + link.address_len();
            fields.addresses = ip_at(sender).zip(ip_at(target)).map(Into::into);
        } else if let ethertype::IPV4 | ethertype::IPV6 = ethertype
            && let Some(outline) = Outline::parse_quoted(packet)
        {
            fields.protocol = Some(outline.protocol);
            let (source, destination) = outline.addresses(packet);
            (fields.v6, fields.addresses) =
                (outline.v6, Some([number(source), number(destination)]));
            if matches!(outline.protocol, protocol::TCP | protocol::UDP)
                && outline.fragment.is_none_or(|fragment| fragment.offset == 0)
            {
                let port = |offset| word_at(packet, outline.payload_at + offset);
                fields.ports = port(0).zip(port(2)).map(Into::into);
            }
        }
        fields
    }
}

#[inline(always)]
fn either<T>(ends: Ends, pair: Option<[T; 2]>, test: impl Fn(T) -> bool) -> bool {
    pair.is_some_and(|[source, destination]| {
        ends[0] && test(source) || ends[1] && test(destination)
    })
}

impl Check {
    fn net(ends: Ends, net: IpNet) -> Self {
        let (first, last) = (number(net.network()), number(net.broadcast()));
        Self::Net { ends, v6: net.addr().is_ipv6(), first, last }
    }

    #[inline(always)]
    fn holds(&self, fields: &Fields) -> bool {
        match *self {
            Self::EtherType(kind) => fields.ethertype == kind,
            Self::Protocol(protocol) => fields.protocol == Some(protocol),
            Self::Net { ends, v6, first, last } => {
                v6 == fields.v6
                    && either(ends, fields.addresses, |it| it.wrapping_sub(first) <= last - first)
            }
            Self::Port(ends, port) => either(ends, fields.ports, |it| it == port),
        }
    }
}

impl Test {
    /// Adds the `steps` that lead to `yes` if this holds and else to `no`, and gives the first.
    fn compile(&self, steps: &mut Vec<Step>, no: u8, yes: u8) -> u8 {
        match self {
            Self::Is(check) => {
                steps.push(Step(*check, [no, yes]));
                steps.len() as u8 - 1
            }
            Self::Not(test) => test.compile(steps, yes, no),
            Self::And(tests) => tests.iter().rfold(yes, |yes, test| test.compile(steps, no, yes)),
            Self::Or(tests) => tests.iter().rfold(no, |no, test| test.compile(steps, no, yes)),
        }
    }
}

impl Filter {
    #[inline(always)]
    pub(super) fn passes(&self, frame: &[u8], link: LinkKind) -> bool {
        if self.steps.is_empty() {
            return true;
        }
        let (fields, mut at) = (Fields::of(frame, link), self.first);
        while let Some(Step(check, next)) = self.steps.get(usize::from(at)) {
            at = next[usize::from(check.holds(&fields))];
        }
        at == PASS
    }
}

impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let spaced =
            text.to_lowercase().replace('(', " ( ").replace(')', " ) ").replace('!', " ! ");
        let mut parser = Parser(spaced.split_whitespace().peekable());
        let test = match parser.0.clone().count() {
            0 => return Ok(Self { steps: Vec::new(), first: PASS }),
            1..=MAX_WORDS => parser.expression()?,
            _ => return Err(FilterError(format!("the filter has more than {MAX_WORDS} words"))),
        };
        let mut steps = Vec::new();
        let first = test.compile(&mut steps, FAIL, PASS);
        parser.0.next().map_or(Ok(Self { steps, first }), |word| Err(unexpected(word)))
    }
}

fn unexpected(word: &str) -> FilterError {
    FilterError(format!("the filter cannot have {word:?} there"))
}

struct Parser<'a>(Peekable<std::str::SplitWhitespace<'a>>);

impl<'a> Parser<'a> {
    fn word(&mut self) -> Result<&'a str, FilterError> {
        self.0.next().ok_or_else(|| FilterError("the filter ends too soon".into()))
    }

    /// As in tcpdump, `and` and `or` bind alike, from the left.
    fn expression(&mut self) -> Result<Test, FilterError> {
        let mut test = self.term()?;
        while let Some(word) = self.0.next_if(|word| matches!(*word, "and" | "&&" | "or" | "||")) {
            let both = Box::new([test, self.term()?]);
            test = if matches!(word, "and" | "&&") { Test::And(both) } else { Test::Or(both) };
        }
        Ok(test)
    }

    fn term(&mut self) -> Result<Test, FilterError> {
        let kind = match self.word()? {
            "not" | "!" => return Ok(Test::Not(self.term()?.into())),
            "(" => {
                let test = self.expression()?;
                return self
                    .word()
                    .and_then(|it| if it == ")" { Ok(test) } else { Err(unexpected(it)) });
            }
            "arp" => Check::EtherType(ethertype::ARP),
            "ip" => Check::EtherType(ethertype::IPV4),
            "ip6" => Check::EtherType(ethertype::IPV6),
            "tcp" => Check::Protocol(protocol::TCP),
            "udp" => Check::Protocol(protocol::UDP),
            "icmp" => Check::Protocol(protocol::ICMP),
            "icmp6" => Check::Protocol(protocol::ICMPV6),
            word => return self.endpoint(word),
        };
        match self.0.next_if(|word| matches!(*word, "src" | "dst" | "host" | "net" | "port")) {
            Some(word) => Ok(Test::And(Box::new([Test::Is(kind), self.endpoint(word)?]))),
            None => Ok(Test::Is(kind)),
        }
    }

    fn endpoint(&mut self, first: &'a str) -> Result<Test, FilterError> {
        let ends = [first != "dst", first != "src"];
        let kind = if ends == [true; 2] { first } else { self.word()? };
        let value = if matches!(kind, "host" | "net" | "port") { self.word()? } else { kind };
        let test = match kind {
            "port" => value.parse().ok().map(|port| Check::Port(ends, port)),
            "net" => value.parse().ok().map(|net| Check::net(ends, net)),
            _ => value.parse::<IpAddr>().ok().map(|host| Check::net(ends, host.into())),
        };
        test.map(Test::Is).ok_or_else(|| unexpected(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// UDP from 198.18.0.2 port 700 to 198.18.1.2 port 2049, on VLAN 5.
    fn tagged_udp() -> Vec<u8> {
        let ip = [0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0, 198, 18, 0, 2, 198, 18, 1, 2];
        [&[2; 12][..], &[0x81, 0, 0, 5, 8, 0], &ip, &[2, 188, 8, 1, 0, 8, 0, 0]].concat()
    }

    /// 198.18.0.2 asks for 198.18.0.1, on a fabric.
    fn ipoib_arp() -> Vec<u8> {
        let header = [8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1];
        [&header[..], &[1; 20], &[198, 18, 0, 2], &[0; 20], &[198, 18, 0, 1]].concat()
    }

    #[test]
    fn filters_mean_what_they_do_in_tcpdump() {
        for (text, udp, arp) in [
            ("", true, true),
            ("host 198.18.0.2", true, true),
            ("dst 198.18.0.1", false, true),
            ("src net 198.18.1.0/24", false, false),
            ("UDP dst port 2049", true, false),
            ("tcp port 2049 or src port 2049", false, false),
            ("arp or udp and port 700", true, false),
            ("arp or (udp and port 700)", true, true),
            ("!ip and not ip6", false, true),
            ("not (net ::/0 or tcp) and (arp or port 1)", false, true),
        ] {
            let filter: Filter = text.parse().unwrap();
            assert_eq!(filter.passes(&tagged_udp(), LinkKind::Ethernet), udp, "{text}");
            assert_eq!(filter.passes(&ipoib_arp(), LinkKind::Ipoib), arp, "{text}");
        }
    }

    #[test]
    fn a_frame_cut_short_has_only_the_fields_that_are_left() {
        let (filter, frame) = ("port 2049".parse::<Filter>().unwrap(), tagged_udp());
        for len in 0..frame.len() {
            assert_eq!(filter.passes(&frame[..len], LinkKind::Ethernet), len >= 42);
            assert!(!filter.passes(&ipoib_arp()[..len], LinkKind::Ipoib));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("hots 198.18.0.2", "\"hots\""),
            ("port 70000", "\"70000\""),
            ("(tcp", "ends too soon"),
            ("tcp udp", "\"udp\""),
            (&"(".repeat(100_000), "more than 64 words"),
        ] {
            assert!(text.parse::<Filter>().unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
