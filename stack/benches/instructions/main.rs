//! What the hot paths cost in instructions: `cargo bench -p pollwire-stack --bench instructions`.
//!
//! It runs itself under callgrind once for each row, and leaves the profiles in `target/tmp`.

mod callgrind;
mod shm;
mod verbs;

use std::env;

use pollwire_stack::plan::{Action, Rule};

use callgrind::{CASE, ROUNDS};

/// A row's name, the packets in one of its rounds, and what runs it.
type Case = (String, usize, Box<dyn Fn()>);

fn cases() -> Vec<Case> {
    let mut cases = Vec::<Case>::new();
    for (name, run) in [("receive", verbs::receive as fn(_, _)), ("send", verbs::send)] {
        for (len, burst) in [(64, 1), (64, 32), (4092, 1), (4092, 32)] {
            let name = format!("`verbs` {name}, {len} bytes");
            cases.push((name, burst, Box::new(move || run(len, burst))));
        }
    }
    cases.push(("`shm` empty poll".into(), 1, Box::new(shm::empty_poll)));
    cases.push(("`shm` UDP echo".into(), 1, Box::new(shm::udp_echo)));
    cases.push(("`shm` TCP echo".into(), 1, Box::new(shm::tcp_echo)));
    let no_tcp = Rule { protocol: Some(6), ..Rule::any(Action::Deny) };
    for (name, rules) in [("no rule", vec![]), ("one rule", vec![no_tcp])] {
        for burst in [1, 32] {
            let (name, rules) = (format!("`shm` IPv4 forwarding, {name}"), rules.clone());
            cases.push((name, burst, Box::new(move || shm::forward(&rules, burst))));
        }
    }
    cases
}

fn main() {
    if let Ok(case) = env::var(CASE) {
        return cases()[case.parse::<usize>().unwrap()].2();
    }
    println!(
        "| Path | Burst | Instructions a packet | Calls a burst: `poll_cq`, `post_recv`, `post_send` |"
    );
    println!("|---|---|---|---|");
    for (case, (name, burst, _)) in cases().into_iter().enumerate() {
        let (instructions, calls) = callgrind::count(case);
        let each = instructions as f64 / (ROUNDS * burst) as f64;
        println!("| {name} | {burst} | {each:.0} | {calls} |");
    }
}
