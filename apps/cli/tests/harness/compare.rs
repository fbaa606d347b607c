//! `compare` on results whose changes are known.

use std::fs;

use pollwire_rig::Test;
use serde_json::{Value, json};

use crate::support::{assert_exits, bench, pollwire};

pub(crate) const TESTS: &[Test<'static>] = &[
    ("compare::tells_a_regression_from_noise", &[], tells_a_regression_from_noise),
    ("compare::reads_files_as_people_save_them", &[], reads_files_as_people_save_them),
    ("compare::refuses_what_it_cannot_judge", &[], refuses_what_it_cannot_judge),
];

/// One run for each median, with the rest of `changes` made to all.
fn runs(medians: &[u64], changes: &Value) -> String {
    let run = |(index, p50)| {
        let mut run = json!({
            "format": 1, "port": format!("shm:bench-{index}"), "proto": "udp", "mode": "latency",
            "size": 64, "sent": 1000, "lost": 0, "messages_per_s": 1e6,
            "round_trip_ns": {"p50": p50, "p99": null},
        });
        run.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        format!("{run}\n")
    };
    medians.iter().enumerate().map(run).collect()
}

fn steady(changes: &Value) -> String {
    runs(&[500, 505, 495, 502, 498], changes)
}

#[track_caller]
fn assert_verdict(old: &str, new: impl AsRef<[u8]>, code: i32, phrase: &str) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old"), old).unwrap();
    fs::write(folder.path().join("new"), new).unwrap();
    assert_exits(pollwire("compare old new").current_dir(&folder), code, &[phrase]);
}

fn tells_a_regression_from_noise() {
    let (same, old) = (&json!({}), steady(&json!({})));
    assert_verdict(&old, runs(&[600, 606, 594], same), 1, "+20.0%");
    assert_verdict(&old, runs(&[400, 900, 450, 800, 600], same), 0, "within the noise");
    assert_verdict(&old, runs(&[300, 3000], same), 0, "too noisy");
    assert_verdict(&old, runs(&[1500, 90_000], same), 1, "rule out a large regression");
    assert_verdict(&old, runs(&[515; 5], same), 0, "within the noise");
    assert_verdict(&old, runs(&[250, 252, 251], same), 0, "better");
    assert_verdict(&old, steady(&json!({"messages_per_s": 8e5})), 1, "REGRESSION");
    assert_verdict(&old, steady(&json!({"lost": 20})), 1, "2.00%");
    let with_failure = old.clone() + &steady(&json!({"proto": "tcp", "error": "reset"}));
    assert_verdict(&(old + &steady(&json!({"proto": "tcp"}))), with_failure, 1, "MISSING");
}

fn reads_files_as_people_save_them() {
    let real = bench("--duration 20ms --repeat 2");
    let lines: String = real.iter().map(|record| format!("{record}\n")).collect();
    let windows = format!("\u{feff}{}", lines.replace('\n', "\r\n\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let floats = lines.replace("\"size\":64,", "\"size\":64.0,").into_bytes();
    for saved in [windows.into_bytes(), wide, floats, serde_json::to_vec_pretty(&real).unwrap()] {
        assert_verdict(&lines, saved, 0, "shm tcp stream 64000 B");
    }
}

fn refuses_what_it_cannot_judge() {
    let old = steady(&json!({}));
    assert_verdict(&old, runs(&[500], &json!({})), 2, "--repeat");
    assert_verdict(&old, steady(&json!({"size": 65})), 2, "share no measurement");
    assert_verdict(&old, steady(&json!({"format": 2})), 2, "upgrade");
    assert_verdict(&old, steady(&json!({"size": "big"})), 2, "result 1");
    assert_verdict(&old, &old[..old.len() - 9], 2, "line 5");
    assert_verdict(&old, "", 2, "no complete result");
}
