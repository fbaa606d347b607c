//! Running the command, and reading what it prints.

use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use pollwire_rig::{Child, output};
use serde_json::Value;

pub(crate) const POLLWIRE: &str = env!("CARGO_BIN_EXE_pollwire");

pub(crate) fn pollwire(words: &str) -> Command {
    let mut command = Command::new(POLLWIRE);
    command.args(words.split_whitespace());
    command
}

/// The records among the lines of `text`.
pub(crate) fn records(text: &str) -> Vec<Value> {
    let lines = text.lines().filter(|line| line.starts_with('{'));
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Flags under which a busy machine's delay is taken for neither silence nor loss.
pub(crate) const PATIENT: &str = "--wait 30s --timeout 30s";

/// Runs a `bench` that must succeed.
pub(crate) fn bench(words: &str) -> Vec<Value> {
    records(&output(&mut pollwire(&format!("bench --json {PATIENT} {words}"))))
}

/// Asserts that there are `count` records, and that in each all messages came back intact.
#[track_caller]
pub(crate) fn assert_clean(records: &[Value], count: usize) {
    assert_eq!(records.len(), count);
    for record in records {
        assert!(record["received"].as_u64().unwrap() > 0, "{record}");
        assert_eq!(record["sent"], record["received"], "{record}");
        assert!(["lost", "corrupt", "duplicated"].iter().all(|key| record[key] == 0), "{record}");
    }
}

/// Asserts that `command` exits with `code`, having said each of `phrases`.
#[track_caller]
pub(crate) fn assert_exits(command: &mut Command, code: i32, phrases: &[&str]) {
    let mut child = Child::spawn(command);
    assert_eq!(child.wait().code(), Some(code), "{command:?}");
    assert!(phrases.iter().all(|phrase| child.log().contains(phrase)), "{command:?}");
}

/// A fabric that no other test uses.
pub(crate) fn fabric() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    format!("shm:harness-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed))
}

/// Starts `serve` as 198.18.0.2 and fd00::2, and gives the flags that reach it.
pub(crate) fn serve(words: &str) -> (Child, String) {
    let port = format!("--port {}", fabric());
    let command = format!("serve {port} --addr 198.18.0.2/24 --addr fd00::2/64 {words}");
    let server = Child::spawn_until(&mut pollwire(&command), "ready");
    (server, format!("{port} --addr 198.18.0.1/24 --addr fd00::1/64"))
}
