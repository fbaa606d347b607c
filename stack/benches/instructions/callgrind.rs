//! Counting the instructions of chosen stretches of this program.

use std::hint::black_box;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

/// How many times each case does its work.
pub(crate) const ROUNDS: usize = 1024;
/// Tells a copy of this program which case to run.
pub(crate) const CASE: &str = "POLLWIRE_COUNTED_CASE";
const SCRIPTED_CALLS: [&str; 3] = ["poll_cq", "post_recv", "post_send"];

/// Runs `work`, or runs it and counts it.
pub(crate) type Meter = fn(work: &mut dyn FnMut());

#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    // Keeps the call above from becoming a jump.
    black_box(());
}

/// Runs `round` to warm up, and then [`ROUNDS`] times with a meter that counts.
pub(crate) fn repeat(mut round: impl FnMut(Meter)) {
    (0..ROUNDS).for_each(|_| round(|work| work()));
    (0..ROUNDS).for_each(|_| round(counted));
}

/// Runs a case under callgrind. Gives its instructions outside the scripted library, and its output.
pub(crate) fn count(case: usize) -> (u64, String) {
    let profile = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("callgrind.{case}"));
    let output = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--compress-strings=no"])
        .arg("--toggle-collect=instructions::callgrind::counted")
        .arg(format!("--callgrind-out-file={}", profile.display()))
        .arg(env::current_exe().unwrap())
        .env(CASE, case.to_string())
        .stderr(Stdio::inherit())
        .output()
        .expect("this benchmark needs valgrind");
    assert!(output.status.success(), "case {case} failed");

    let profile = fs::read_to_string(profile).unwrap();
    let lines: Vec<_> = profile.lines().collect();
    let cost = |line: &str| line.split(' ').nth(1).map_or(0, |cost| cost.parse::<u64>().unwrap());
    let total = cost(lines.iter().find(|line| line.starts_with("totals:")).unwrap());
    // A call is three lines: the callee, the number of calls, and their cost with all they call.
    let scripted = lines.windows(3).filter(|call| {
        let callee = call[0].strip_prefix("cfn=pollwire_scripted_verbs::ops::");
        callee.is_some_and(|name| SCRIPTED_CALLS.contains(&name))
    });
    let own = total - scripted.map(|call| cost(call[2])).sum::<u64>();
    assert!(own > 0, "callgrind counted nothing: the benchmark needs its symbols");
    (own, String::from_utf8(output.stdout).unwrap())
}
