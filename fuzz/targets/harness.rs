//! What the measuring harness reads: its messages, sockperf's, and files of results.

#![cfg_attr(fuzzing, no_main)]

#[allow(dead_code)]
#[path = "../../perf/src/wire/mod.rs"]
mod wire;

use pollwire_fuzz::{Input, assert_printable, target};
use pollwire_perf::compare::{Comparison, Results};
use wire::message::{Partial, Template};
use wire::receipt::Receipt;
use wire::sockperf::{Answerer, header};

target!(run, seeds, rounds = 5000);

fn seeds() -> Vec<Vec<u8>> {
    let runs = |medians: [u32; 3]| {
        medians.map(|p50| {
            format!(
                r#"{{"format":1,"port":"shm:a,mtu=9","proto":"udp","mode":"latency","size":64,
                "offered_per_s":9,"sent":1000,"lost":0,"messages_per_s":1e6,
                "round_trip_ns":{{"p50":{p50},"p99":null}}}}"#
            )
        })
    };
    let files =
        format!("\0{}\0[{}]", runs([500, 505, 495]).concat(), runs([600, 610, 590]).join(","));
    let receipt = Receipt { token: 1, last: true, count: 2 }.question();
    vec![
        files.into(),
        [&[1, 5], &header(3, 16)[..], b"hi", &header(1, 14)].concat(),
        [&[1, 0], &receipt[..]].concat(),
        vec![2, 30, 7, 1, 0, 0, 0, 0, 2, 0, 0, 0, 3, 9, 9, 9, 0],
    ]
}

fn run(input: &mut Input) {
    input.pick(&[results, requests, replies])(input);
}

/// Two files, with a zero byte between them.
fn results(input: &mut Input) {
    let read = |file| Results::read(file).inspect_err(|it| assert_printable(&it.to_string())).ok();
    let files: Vec<_> = input.rest().split(|&byte| byte == 0).take(2).filter_map(read).collect();
    for (old, new) in files.iter().zip(files.iter().rev()) {
        match Comparison::new(old, new, 0.05) {
            Ok(comparison) => assert_printable(&comparison.to_string()),
            Err(error) => assert_printable(&error.to_string()),
        }
        let with_itself = Comparison::new(old, old, 0.05);
        assert!(with_itself.is_err() || with_itself.is_ok_and(|it| it.regressions() == 0));
    }
}

/// A stream gets the same answers wherever it is cut, and no more bytes than it brought.
fn requests(input: &mut Input) {
    let (cut, stream) = (1 + input.below(40), input.rest());
    let answer = |cut: usize| {
        let (mut answerer, mut answers) = (Answerer::default(), Vec::new());
        (stream.chunks(cut).all(|bytes| answerer.feed(bytes, &mut answers)), answers)
    };
    assert!(answer(cut) == answer(usize::MAX) && answer(cut).1.len() <= stream.len());
    if let Some(receipt) = Receipt::read_question(stream) {
        assert_eq!(receipt.question(), stream);
        assert!(Receipt::read_question(&receipt.answer()).is_none());
    }
}

/// Replies get the same verdicts in a stream as one by one, and a sound one gives its tag.
fn replies(input: &mut Input) {
    let (size, cut) = (1 + input.below(100), 1 + input.below(100));
    let (mut template, mut stream) = (Template::new(size, 7), Vec::new());
    while input.has_more() {
        let sequence = u64::from(input.u32());
        let mut reply = template.stamp(sequence).to_vec();
        assert_eq!(template.check(&reply), Some(sequence & template.tag_mask()));
        input.damage(&mut reply);
        stream.extend(reply);
    }
    let (mut partial, mut verdicts) = (Partial::default(), Vec::new());
    for bytes in stream.chunks(cut) {
        template.check_stream(&mut partial, bytes, |verdict| verdicts.push(verdict));
    }
    assert!(stream.chunks_exact(size).map(|reply| template.check(reply)).eq(verdicts));
}
