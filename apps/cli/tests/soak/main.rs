//! A gateway and five hosts under full load, through one fault after another.
//!
//! `POLLWIRE_SOAK` is how long it lasts, and `POLLWIRE_SEED` chooses the faults and the payloads.

mod faults;
mod flows;
mod host;
mod on_linux;
mod on_stack;
mod site;
mod usage;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, thread};

use pollwire_rig::Need;

use crate::faults::FAULTS;
use crate::site::Site;

/// How often the load stops, so that pools, descriptors and memory can be counted.
const BETWEEN_RESTS: Duration = Duration::from_secs(60);

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match &arguments[..] {
        [role, index, port] if role == host::ROLE => host::run(index.parse().unwrap(), port),
        _ => pollwire_rig::run(&[("soak", &[Need::Root, Need::Program("ip")], soak)]),
    }
}

fn seed() -> u64 {
    env::var("POLLWIRE_SEED").map_or(1, |seed| seed.parse().expect("POLLWIRE_SEED is a number"))
}

fn soak() {
    let length = env::var("POLLWIRE_SOAK").unwrap_or("15s".into());
    let length = humantime::parse_duration(&length).expect("POLLWIRE_SOAK is a time, such as 20m");
    let (mut site, mut random) = (Site::build(), fastrand::Rng::with_seed(seed()));
    let mut resumptions = BTreeMap::<_, Vec<_>>::new();
    let mut go_through_faults = |site: &mut Site, least: Duration| {
        let start = Instant::now();
        site.await_traffic();
        loop {
            let mut faults = FAULTS;
            random.shuffle(&mut faults);
            for (name, fault) in faults {
                site.latest_fault = name;
                fault(site, &mut random);
                resumptions.entry(name).or_default().push(site.await_traffic());
            }
            if start.elapsed() >= least {
                site.rest();
                // Sockets give their pages back after a second.
                return thread::sleep(Duration::from_millis(1200));
            }
        }
    };

    // The first round touches the memory that is taken on first use.
    let start = Instant::now();
    site.rest();
    go_through_faults(&mut site, Duration::ZERO);

    let at_first = site.usage();
    println!("\n{:>5.0?}  {at_first}", start.elapsed());
    loop {
        go_through_faults(&mut site, length.saturating_sub(start.elapsed()).min(BETWEEN_RESTS));
        let usage = at_first.await_return(|| site.usage());
        println!("{:>5.0?}  {usage}", start.elapsed());
        if start.elapsed() >= length {
            break;
        }
    }

    for (name, mut times) in resumptions {
        times.sort();
        let (count, median, longest) =
            (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!("{count} x {name}: all flows ran after {median:.1?}, at worst {longest:.1?}");
    }
    site.stop(start.elapsed());
}
