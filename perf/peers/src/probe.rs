//! The state of the two cores: how far apart they are just now, and whether others are using them.
//! A hypervisor moves them, and every figure follows.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;
use std::{fs, thread};

use crate::site::{Site, median, on_core};

const BATCHES: u32 = 41;
const TRIPS: u32 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The cores share a cache.
    Near,
    Far,
}

impl Mode {
    /// Neither, if the round trip is so long that something else must have had the cores.
    pub(crate) fn of(round_trip_ns: f64) -> Option<Self> {
        match round_trip_ns {
            ..200.0 => Some(Self::Near),
            ..2000.0 => Some(Self::Far),
            _ => None,
        }
    }
}

#[repr(align(128))]
struct Line(AtomicU32);

/// The nanoseconds that a cache line takes to the other core and back.
pub(crate) fn line_round_trip(site: &Site) -> f64 {
    let line = &Line(AtomicU32::new(0));
    // The pause instruction is left out, since it takes longer than some round trips.
    #[allow(clippy::missing_spin_loop)]
    let answer = |count: u32| {
        while line.0.load(Ordering::Acquire) != count {}
        line.0.store(count + 1, Ordering::Release);
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            on_core(site.server, || (0..BATCHES * TRIPS).for_each(|trip| answer(2 * trip + 1)))
        });
        on_core(site.client, || {
            median((0..BATCHES).map(|batch| {
                let start = Instant::now();
                (batch * TRIPS..(batch + 1) * TRIPS).for_each(|trip| answer(2 * trip));
                start.elapsed().as_nanos() as f64 / f64::from(TRIPS)
            }))
        })
    })
}

/// A count of the seconds that other programs have had on the two cores. Only differences in it
/// mean anything, and only when taken with none of our own programs running.
pub(crate) fn foreign_seconds(site: &Site) -> f64 {
    let sum = |fields: &str, skip, take| -> f64 {
        fields
            .split_whitespace()
            .skip(skip)
            .take(take)
            .filter_map(|ticks| ticks.parse::<f64>().ok())
            .sum()
    };
    let [machine, own] =
        ["/proc/stat", "/proc/self/stat"].map(|file| fs::read_to_string(file).unwrap());
    // User, nice and system time; and then ours and our children's, in both modes.
    let busy = [site.client, site.server].map(|core| {
        machine.split_once(&format!("cpu{core} ")).map_or(0.0, |(_, fields)| sum(fields, 0, 3))
    });
    let ours = own.rsplit_once(')').map_or(0.0, |(_, fields)| sum(fields, 11, 4));
    (busy[0] + busy[1] - ours) / rustix::param::clock_ticks_per_second() as f64
}
