//! Capture files replayed by the `pcap` port, and the gateway's capture filters.

#![cfg_attr(fuzzing, no_main)]

#[allow(dead_code)]
#[path = "../../apps/gateway/src/capture/filter.rs"]
mod filter;
#[allow(dead_code)]
#[path = "../../stack/tests/net/packets.rs"]
mod packets;

use std::path::Path;

use filter::Filter;
use packets::{Ip, ip};
use pollwire_fuzz::{Input, assert_printable, target, with_file};
use pollwire_hugepages::Pool;
use pollwire_pmd::{LinkKind, Loss, MAX_BURST, OpenOptions, PortSpec};

target!(run, seeds, rounds = 1500);

const ANY_FILE: u8 = 0;
const SOUND_FILE: u8 = 1;
const FILTER: u8 = 2;

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![vec![SOUND_FILE, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7]];
    for format in 0..12 {
        let (link_type, order) = ([1, 242][format % 2], Order(format & 2 != 0));
        let file = order.file(format / 4, link_type, &[vec![2; 61], vec![4; 64]]);
        seeds.push([&[ANY_FILE], &file[..]].concat());
    }
    for (version, hosts) in
        [(8_u16, ["198.18.0.2", "198.18.1.2"]), (0xdd86, ["fd00::2", "fd01::2"])]
    {
        let packet = Ip::udp(ip(hosts[0]), ip(hosts[1]), 60, 0).bytes();
        let frame = [&[2; 12][..], &[0x81, 0, 0, 5], &version.to_le_bytes(), &packet].concat();
        for text in [
            "udp dst port 9 and not (arp or icmp) && src host 198.18.0.2",
            "ip6 net fd00::/64 || !tcp or icmp6 or ip dst 198.18.1.2",
        ] {
            seeds.push([&[FILTER, 0, frame.len() as u8], &frame[..], text.as_bytes()].concat());
        }
    }
    seeds
}

fn run(input: &mut Input) {
    match input.below(3) as u8 {
        ANY_FILE => {
            let file = input.rest();
            let (frames, _) = with_file(file, replay).unwrap_or_default();
            assert!(frames.concat().len() <= file.len());
        }
        SOUND_FILE => round_trip(input),
        _ => filters(input),
    }
}

/// The frames that a port gives, and how many it could not use.
fn replay(path: &Path) -> Option<(Vec<Vec<u8>>, u64)> {
    let spec: PortSpec = format!("pcap:{}", path.display()).parse().unwrap();
    let opened = spec.open(&OpenOptions { destinations: 4, ..OpenOptions::default() });
    let mut opened = opened.inspect_err(|error| assert_printable(&error.to_string())).ok()?;
    let pool = Pool::map(MAX_BURST).unwrap();
    let mut queue = opened.queues.remove(0)(&pool).unwrap();
    let (mut frames, mut burst) = (Vec::new(), Vec::new());
    loop {
        let has_more = opened.port.service().is_zero();
        queue.receive(&mut burst, MAX_BURST);
        if burst.is_empty() && !has_more {
            assert_printable(&opened.port.describe());
            assert!(!opened.port.describe().contains("so far"), "the replay has stalled");
            return Some((frames, queue.losses()[Loss::RxMalformed]));
        }
        frames.extend(burst.drain(..).map(|packet| packet.to_vec()));
    }
}

/// Every record of a sound file is replayed as it is, or counted.
fn round_trip(input: &mut Input) {
    let (order, format) = (Order(input.bool()), input.below(3));
    let (link_type, prefix, header) = input.pick(&[(1, 0, 14), (242, 40, 4)]);
    let copies = input.pick(&[1, 1, 1, 40]);
    let lengths = input
        .take(8)
        .iter()
        .map(|&len| if len < 250 { len.into() } else { 12_000 + usize::from(len) });
    let records: Vec<Vec<u8>> =
        lengths.map(|len| (0..len).map(|at| (at % 251 + len) as u8).collect()).collect();
    let records: Vec<_> = (0..copies).flat_map(|_| records.clone()).collect();
    let (frames, unusable) = with_file(&order.file(format, link_type, &records), replay).unwrap();
    assert_eq!(frames.len() + unusable as usize, records.len());
    let is_short = |frame: &&[u8]| (header..1000).contains(&frame.len());
    let expected = records.iter().filter_map(|record| record.get(prefix..)).filter(is_short);
    assert!(frames.iter().map(Vec::as_slice).filter(is_short).eq(expected));
}

/// Whether a file is big-endian.
#[derive(Clone, Copy)]
struct Order(bool);

impl Order {
    fn words(self, words: &[u32]) -> Vec<u8> {
        words
            .iter()
            .flat_map(|it| if self.0 { it.to_be_bytes() } else { it.to_le_bytes() })
            .collect()
    }

    /// Two 16-bit fields, as a word.
    fn pair(self, first: u32, second: u32) -> u32 {
        if self.0 { first << 16 | second } else { second << 16 | first }
    }

    /// Classic pcap, or pcapng with enhanced or with simple packet blocks.
    fn file(self, format: usize, link_type: u32, records: &[Vec<u8>]) -> Vec<u8> {
        let block = |kind: u32, fields: &[u32], data: &[u8]| {
            let mut body = [&self.words(fields)[..], data].concat();
            body.resize(body.len().next_multiple_of(4), 0);
            let len = 12 + body.len() as u32;
            [self.words(&[kind, len]), body, self.words(&[len])].concat()
        };
        let resolution = [self.pair(9, 1), self.pair(0x0909, 0), 0];
        let mut file = match format {
            0 => self.words(&[0xa1b2_c3d4, self.pair(2, 4), 0, 0, 262_144, link_type]),
            _ => [
                block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.pair(1, 0), !0, !0], &[]),
                block(1, &[self.pair(link_type, 0), 0], &self.words(&resolution)),
                block(5, &[0; 3], &[]),
            ]
            .concat(),
        };
        for record in records {
            let len = record.len() as u32;
            file.extend(match format {
                0 => [&self.words(&[1, 0, len, len])[..], record].concat(),
                1 => block(6, &[0, 0, 1, len, len], record),
                _ => block(3, &[len], record),
            });
        }
        file
    }
}

/// Any filter obeys the laws of logic on any frame.
fn filters(input: &mut Input) {
    let link = input.pick(&[LinkKind::Ethernet, LinkKind::Ipoib]);
    let (frame, text) = (input.bytes(), input.text());
    let verdict = |text: &str| text.parse::<Filter>().map(|filter| filter.passes(frame, link));
    let passes = match verdict(&text) {
        Ok(passes) => passes,
        Err(error) => return assert_printable(&error.to_string()),
    };
    for (law, expected) in [
        (format!("not ({text})"), !passes),
        (format!("({text}) or not ({text})"), true),
        (format!("{text} and (ip or not ip)"), passes),
    ] {
        // The empty filter cannot be a part, and the whole may be too long.
        assert!(verdict(&law).is_err() || verdict(&law) == Ok(expected), "{law}");
    }
}
