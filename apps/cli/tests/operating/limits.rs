//! Requests past the limits of a running gateway.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use pollwire_rig::Child;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::lab::{Lab, interface, unique};
use crate::sockets::{METRICS, connect};

const MEMORY: Option<u64> = Some(600_000_000);

/// Writes `head` and then spaces until the gateway hangs up, and gives its first line.
fn answer_to_endless(head: &str, mut stream: impl Read + Write) -> String {
    stream.write_all(head.as_bytes()).unwrap();
    assert!((0..10_000).any(|_| stream.write_all(&[b' '; 1 << 16]).is_err()), "it reads on");
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

pub(crate) fn refusals() {
    let mut lab = Lab::start(METRICS, "");
    let process = Pid::from_raw(lab.gateway.process.id() as i32);
    prlimit(process, Resource::Data, Rlimit { current: MEMORY, maximum: MEMORY }).unwrap();
    lab.under_load(0, |gateway| {
        let control = UnixStream::connect(gateway.path("gateway.sock")).unwrap();
        let answer = answer_to_endless("{", control);
        assert!(answer.contains("64 KiB"), "{answer}");

        // Just so much that it reads all, since hanging up on unread bytes could lose its answer.
        let mut scraper = connect(gateway);
        scraper.write_all(format!("{:8192}", "GET /metrics HTTP/1.1\r\nA: b").as_bytes()).unwrap();
        assert!(BufReader::new(scraper).lines().next().unwrap().unwrap().contains(" 431 "));

        gateway.refuses(&format!("ctl capture{} arp", " not".repeat(64)), 2, "64 words");
        let capture = |it| {
            Child::spawn_until(
                &mut gateway.command(&format!("ctl capture -w {it}.pcapng arp")),
                "capturing",
            )
        };
        let eight: Vec<_> = (0..8).map(capture).collect();
        gateway.refuses("ctl capture -w ninth.pcapng", 2, "8 captures are running");
        drop(eight);

        let port =
            |it| interface(&format!("{it}"), &format!("shm:{}", unique(&format!("{it}"))), it);
        for (tail, cause) in [
            ((2..65).map(port).collect(), "more than 64 ports"),
            ("#".repeat(16 << 20), "longer than 16 MiB"),
            (format!("x = [{}]", "{a=1},".repeat(1 << 20)), "gateway.toml"),
        ] {
            gateway.rewrite(&(gateway.base.clone() + &tail));
            gateway.refuses("ctl reload", 2, cause);
        }
        gateway.ctl("health");
    });
}
