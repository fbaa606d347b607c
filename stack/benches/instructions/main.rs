//! What the hot paths cost in instructions: `cargo bench -p pollwire-stack --bench instructions`.
//!
//! It runs itself under callgrind once for each row, and leaves the profiles in `target/tmp`.
//! It fails if a row is above its ceiling. Words after `--` pick the rows that hold them all.

mod callgrind;
mod endpoints;
mod forwarding;
mod host;
mod verbs;

use std::env;
use std::process::ExitCode;

use callgrind::{CASE, ROUNDS};
use endpoints::{empty_poll, tcp_echo, udp_echo};
use forwarding::Load;
use host::Medium::{Memif, Shm};
use host::Version::{V4, V6};

/// A row's name, the packets in one of its rounds, the most instructions that each may take on
/// x86-64, and what runs it with that many packets.
type Case = (&'static str, usize, u64, fn(usize));

const SHM: Load = Load::on(Shm);
const MEMIF: Load = Load::on(Memif);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("`verbs` receive, 64 bytes", 1, 290, |burst| verbs::receive(64, burst)),
    ("`verbs` receive, 64 bytes", 32, 150, |burst| verbs::receive(64, burst)),
    ("`verbs` receive, 4092 bytes", 1, 300, |burst| verbs::receive(4092, burst)),
    ("`verbs` receive, 4092 bytes", 32, 160, |burst| verbs::receive(4092, burst)),
    ("`verbs` send, 64 bytes", 1, 570, |burst| verbs::send(64, burst)),
    ("`verbs` send, 64 bytes", 32, 100, |burst| verbs::send(64, burst)),
    ("`verbs` send, 4092 bytes", 1, 570, |burst| verbs::send(4092, burst)),
    ("`verbs` send, 4092 bytes", 32, 100, |burst| verbs::send(4092, burst)),
    ("`shm` empty poll", 1, 250, |_| empty_poll(Shm)),
    ("`memif` empty poll", 1, 220, |_| empty_poll(Memif)),
    ("`shm` UDP echo", 1, 1900, |_| udp_echo(Shm, V4, 64)),
    ("`shm` UDP echo, IPv6", 1, 2000, |_| udp_echo(Shm, V6, 64)),
    ("`shm` UDP echo, 9,000 bytes", 1, 36000, |_| udp_echo(Shm, V4, 9000)),
    ("`memif` UDP echo", 1, 2600, |_| udp_echo(Memif, V4, 64)),
    ("`shm` TCP echo", 1, 4500, |_| tcp_echo(Shm)),
    ("`memif` TCP echo", 1, 5200, |_| tcp_echo(Memif)),
    ("`shm` forwarding", 1, 2100, |burst| SHM.forward(burst)),
    ("`shm` forwarding", 32, 550, |burst| SHM.forward(burst)),
    ("`memif` forwarding", 1, 2300, |burst| MEMIF.forward(burst)),
    ("`memif` forwarding", 32, 460, |burst| MEMIF.forward(burst)),
    ("`memif` forwarding, IPv6", 32, 480, |burst| Load { version: V6, ..MEMIF }.forward(burst)),
    ("`memif` forwarding, 30,000 routes", 32, 650, |burst| Load { routes: 30_000, ..MEMIF }.forward(burst)),
    ("`memif` forwarding, 8 equal-cost paths", 32, 510, |burst| Load { paths: 8, ..MEMIF }.forward(burst)),
    ("`memif` forwarding, one rule", 32, 670, |burst| Load { rules: 1, ..MEMIF }.forward(burst)),
    ("`memif` forwarding, 1,024 rules", 32, 680, |burst| Load { rules: 1024, ..MEMIF }.forward(burst)),
    ("`shm` to `memif` forwarding, cut in 3", 8, 6800, |burst| Load { exit: Memif, payload: 4000, ..SHM }.forward(burst)),
];

fn main() -> ExitCode {
    if let Ok(case) = env::var(CASE) {
        let (_, burst, _, run) = CASES[case.parse::<usize>().unwrap()];
        run(burst);
        return ExitCode::SUCCESS;
    }
    let words = Vec::from_iter(env::args().skip(1).filter(|word| !word.starts_with('-')));
    println!(
        "| Path | Burst | Instructions a packet | Ceiling | Calls a burst: `poll_cq`, `post_recv`, `post_send` |"
    );
    println!("|---|---|---|---|---|");
    let mut outcome = ExitCode::SUCCESS;
    for (case, &(name, burst, ceiling, _)) in CASES.iter().enumerate() {
        if !words.iter().all(|word| name.contains(word)) {
            continue;
        }
        let (instructions, calls) = callgrind::count(case);
        let each = instructions.div_ceil((ROUNDS * burst) as u64);
        let is_over = cfg!(target_arch = "x86_64") && each > ceiling;
        let verdict = if is_over { ": **exceeded**" } else { "" };
        println!("| {name} | {burst} | {each} | {ceiling}{verdict} | {calls} |");
        if is_over {
            outcome = ExitCode::FAILURE;
        }
    }
    outcome
}
