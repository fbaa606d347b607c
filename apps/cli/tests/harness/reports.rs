//! The files that `bench` writes.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use pollwire_rig::{Test, output};

use crate::support::{assert_exits, bench, pollwire};

pub(crate) const TESTS: &[Test<'static>] = &[
    ("reports::a_log_holds_every_sample", &[], a_log_holds_every_sample),
    ("reports::the_page_stands_alone", &[], the_page_stands_alone),
    ("reports::only_a_report_is_replaced", &[], only_a_report_is_replaced),
];

fn a_log_holds_every_sample() {
    let folder = tempfile::tempdir().unwrap();
    let found = bench(&format!("--duration 100ms --hlog {}", folder.path().display()));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    let log = fs::read(folder.path().join("002-tcp-64.hlog")).unwrap();
    assert!(String::from_utf8_lossy(&log).contains("whole round trips in nanoseconds"));
    let mut total = Histogram::<u64>::new(3).unwrap();
    for entry in IntervalLogIterator::new(&log) {
        if let LogEntry::Interval(interval) = entry.unwrap() {
            let bytes = BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
            total += Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).unwrap();
        }
    }
    assert_eq!(found[1]["received"], total.len());
    assert_eq!(found[1]["round_trip_ns"]["max"], total.max());
}

fn the_page_stands_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.html");
    let mut sweep = pollwire("bench --proto udp --rate 5k..20k --duration 100ms --html");
    output(sweep.arg(&file).args(["--label", "</title><script>alert(1)</script> & co"]));
    let page = fs::read_to_string(file).unwrap();
    assert!(page.contains("<h1>&lt;/title&gt;&lt;script&gt;alert(1)&lt;/script&gt; &amp; co</h1>"));
    assert!(page.contains("Round trip, there and back") && page.contains(">round trip<"));
    for plot in ["Latency by percentile", "Latency against load", "Latency over time"] {
        assert!(page.contains(&format!("<title>{plot}")), "no {plot}");
    }
    for stray in ["<script", "src=", "href=", "url(", "NaN", "inf,"] {
        assert!(!page.contains(stray), "it has {stray}");
    }
}

fn only_a_report_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let run = |file: &str, label: &str| {
        let words = "bench --proto udp --duration 20ms --wait 30s --hlog logs";
        let mut command = pollwire(&format!("{words} --html {file} --label {label}"));
        command.current_dir(&folder);
        command
    };
    let read = |file| fs::read_to_string(folder.path().join(file)).unwrap();
    fs::write(folder.path().join("old.json"), "{}").unwrap();
    assert_exits(&mut run("old.json", "first"), 2, &["old.json exists and is no report"]);
    assert_eq!(read("old.json"), "{}");

    output(&mut run("report.html", "first"));
    let log = read("logs/001-udp-64.hlog");
    output(&mut run("report.html", "second"));
    assert!(read("report.html").contains("<h1>second</h1>"));
    assert!(read("logs/001-udp-64.hlog") == log && read("logs/002-udp-64.hlog") != log);
}
