//! Which frames to capture, in a subset of tcpdump's language.

use std::iter::Peekable;
use std::net::IpAddr;
use std::str::FromStr;

use pollwire_pmd::LinkKind;
use pollwire_pmd::ip::{Outline, ethertype, protocol};
use pollwire_stack::IpNet;

/// A poll core runs the filter on every frame, so its size is bounded.
const MAX_WORDS: usize = 64;

/// A test of frames. The empty text passes all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter(Option<Test>);

/// What is wrong with a filter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0}; a filter is made of [src|dst] host IP, [src|dst] net CIDR, [tcp|udp] [src|dst] port N, \
     arp, ip, ip6, tcp, udp, icmp and icmp6, with and, or, not and parentheses"
)]
pub struct FilterError(String);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    EtherType(u16),
    Protocol(u8),
    Net(Ends, IpNet),
    Port(Ends, u16),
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
    addresses: Option<[IpAddr; 2]>,
    ports: Option<[u16; 2]>,
}

fn word_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// A frame's VLAN, its EtherType and where its payload starts.
pub(super) fn framing(frame: &[u8], link: LinkKind) -> Option<(u16, u16, usize)> {
    match (link, word_at(frame, 12)) {
        (LinkKind::Ipoib, _) => Some((0, word_at(frame, 0)?, link.header_len())),
        (_, Some(ethertype::VLAN)) => Some((word_at(frame, 14)? & 0xfff, word_at(frame, 16)?, 18)),
        (_, kind) => Some((0, kind?, link.header_len())),
    }
}

impl Fields {
    /// Takes what can be read. A damaged frame is just what an operator may be looking for.
    fn of(frame: &[u8], link: LinkKind) -> Self {
        let Some((_, ethertype, at)) = framing(frame, link) else { return Self::default() };
        let (packet, mut fields) = (frame.get(at..).unwrap_or_default(), Self::default());
        fields.ethertype = ethertype;
        if ethertype == ethertype::ARP {
            let ip_at = |at| packet.get(at..)?.first_chunk::<4>().map(|&bytes| IpAddr::from(bytes));
            let sender = 8 + link.address_len();
            let target = sender + 4 + link.address_len();
            fields.addresses = ip_at(sender).zip(ip_at(target)).map(Into::into);
        } else if let ethertype::IPV4 | ethertype::IPV6 = ethertype
            && let Some(outline) = Outline::parse_quoted(packet)
        {
            fields.protocol = Some(outline.protocol);
            fields.addresses = Some(outline.addresses(packet).into());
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

fn either<T>(ends: Ends, pair: Option<[T; 2]>, test: impl Fn(&T) -> bool) -> bool {
    pair.iter().flatten().zip(ends).any(|(value, counts)| counts && test(value))
}

impl Test {
    fn passes(&self, fields: &Fields) -> bool {
        match self {
            Self::EtherType(kind) => fields.ethertype == *kind,
            Self::Protocol(protocol) => fields.protocol == Some(*protocol),
            Self::Net(ends, net) => either(*ends, fields.addresses, |it| net.contains(it)),
            Self::Port(ends, port) => either(*ends, fields.ports, |it| it == port),
            Self::Not(test) => !test.passes(fields),
            Self::And(tests) => tests.iter().all(|test| test.passes(fields)),
            Self::Or(tests) => tests.iter().any(|test| test.passes(fields)),
        }
    }
}

impl Filter {
    pub(super) fn passes(&self, frame: &[u8], link: LinkKind) -> bool {
        self.0.as_ref().is_none_or(|test| test.passes(&Fields::of(frame, link)))
    }
}

impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let spaced =
            text.to_lowercase().replace('(', " ( ").replace(')', " ) ").replace('!', " ! ");
        let mut parser = Parser(spaced.split_whitespace().peekable());
        let test = match parser.0.clone().count() {
            0 => return Ok(Self(None)),
            1..=MAX_WORDS => parser.expression()?,
            _ => return Err(FilterError(format!("the filter has more than {MAX_WORDS} words"))),
        };
        parser.0.next().map_or(Ok(Self(Some(test))), |word| Err(unexpected(word)))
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
            "arp" => Test::EtherType(ethertype::ARP),
            "ip" => Test::EtherType(ethertype::IPV4),
            "ip6" => Test::EtherType(ethertype::IPV6),
            "tcp" => Test::Protocol(protocol::TCP),
            "udp" => Test::Protocol(protocol::UDP),
            "icmp" => Test::Protocol(protocol::ICMP),
            "icmp6" => Test::Protocol(protocol::ICMPV6),
            word => return self.endpoint(word),
        };
        match self.0.next_if(|word| matches!(*word, "src" | "dst" | "host" | "net" | "port")) {
            Some(word) => Ok(Test::And(Box::new([kind, self.endpoint(word)?]))),
            None => Ok(kind),
        }
    }

    fn endpoint(&mut self, first: &'a str) -> Result<Test, FilterError> {
        let ends = [first != "dst", first != "src"];
        let kind = if ends == [true; 2] { first } else { self.word()? };
        let value = if matches!(kind, "host" | "net" | "port") { self.word()? } else { kind };
        let test = match kind {
            "port" => value.parse().ok().map(|port| Test::Port(ends, port)),
            "net" => value.parse().ok().map(|net| Test::Net(ends, net)),
            _ => value.parse::<IpAddr>().ok().map(|host| Test::Net(ends, host.into())),
        };
        test.ok_or_else(|| unexpected(value))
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
