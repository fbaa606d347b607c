//! The sender in virtual time, where every delay and fault is known.

mod path;

use std::time::Duration;

use pollwire_perf::report::Percentiles;
use pollwire_perf::{Arrivals, Counts, Load, MeasureError, Mode, Outcome, Proto, Workload};

use crate::path::{Counter, MICROSECOND, MILLISECOND, run, run_on, run_until};

fn workload(proto: Proto, rate: Option<u32>, milliseconds: u64) -> Workload {
    Workload {
        load: rate.map(|rate| Load { rate: rate.into(), arrivals: Arrivals::Fixed }),
        duration: Duration::from_millis(milliseconds),
        warm_up: Duration::ZERO,
        timeout: Duration::from_millis(300),
        ..Workload::new(proto, Mode::Latency)
    }
}

fn round_trips(outcome: &Outcome) -> Percentiles {
    Percentiles::of(&outcome.latencies.as_ref().unwrap().total())
}

/// The histograms keep three significant figures.
#[track_caller]
fn assert_close(found: Option<u64>, expected: u64) {
    assert!(found.unwrap().abs_diff(expected) <= expected / 1000, "{found:?}, not {expected}");
}

#[test]
fn known_delays_come_out_as_their_percentiles() {
    // Each tier holds the percentile that is checked against it, with room on both sides.
    let tiers = [(200_000, 7_000_007), (40_000, 900_001), (5000, 70_003), (500, 8009), (50, 907)];
    let outcome = run(&workload(Proto::Udp, None, 250), |message| {
        let tier = tiers.iter().find(|(one_in, _)| (message.number + 1) % one_in == 0);
        vec![tier.map_or(if message.number % 5 == 0 { 503 } else { 311 }, |tier| tier.1)]
    });
    let times = round_trips(&outcome.unwrap());
    assert!(times.samples > 400_000);
    assert_close(times.p50, 311);
    assert_close(times.p90, 503);
    assert_close(times.p99, 907);
    assert_close(times.p99_9, 8009);
    assert_close(times.p99_99, 70_003);
    assert_close(times.p99_999, 900_001);
    assert_close(times.max, 7_000_007);
}

#[test]
fn percentiles_that_too_few_samples_support_are_left_out() {
    let times = round_trips(&run(&workload(Proto::Udp, Some(9990), 100), |_| vec![500]).unwrap());
    assert_eq!((times.samples, times.p99.is_some(), times.p99_9), (999, true, None));
}

#[test]
fn a_stalled_sender_shows_from_the_schedule_and_not_from_the_send() {
    let outcome = run(&workload(Proto::Tcp, Some(50_000), 2000), |message| {
        if message.number == 50_000 {
            message.clock.update(|now| now + 200 * MILLISECOND);
        }
        vec![5 * MICROSECOND]
    });
    let outcome = outcome.unwrap();
    assert_eq!(outcome.counts, Counts { sent: 100_000, received: 100_000, ..Counts::default() });
    // The worst thousand of the messages that fell due waited 180 to 200 ms.
    assert!(round_trips(&outcome).p99.unwrap().abs_diff(180 * MILLISECOND) < MILLISECOND);
    assert_close(Percentiles::of(&outcome.latencies.unwrap().from_send).p99, 5 * MICROSECOND);
}

#[test]
fn a_connection_that_stalls_for_many_timeouts_loses_nothing() {
    let hasty =
        Workload { timeout: Duration::from_millis(10), ..workload(Proto::Tcp, Some(50_000), 200) };
    let outcome = run(&hasty, |it| vec![if it.number == 100 { 90 * MILLISECOND } else { 900 }]);
    let outcome = outcome.unwrap();
    assert_eq!((outcome.counts.received, outcome.counts.lost), (10_000, 0));
    assert_close(round_trips(&outcome).max, 90 * MILLISECOND);
}

#[test]
fn an_interruption_that_cuts_off_the_last_replies_is_told() {
    for workload in [workload(Proto::Udp, Some(1000), 5), transfer(false)] {
        let workload = Workload { patience: Duration::from_secs(5), ..workload };
        let fate = |it: path::Passing<'_>| vec![if it.number < 3 { 500 } else { 1 << 40 }];
        let outcome = run_until(50 * MILLISECOND, &workload, fate).unwrap();
        assert!(outcome.interrupted && outcome.counts.lost > 0, "{:?}", outcome.counts);
    }
}

#[test]
fn fixed_rates_are_met() {
    for (rate, milliseconds) in [(10, 1000), (10, 250), (3333, 300), (1_000_000, 100)] {
        let outcome = run(&workload(Proto::Udp, Some(rate), milliseconds), |_| vec![700]).unwrap();
        let achieved = outcome.counts.received as f64 / outcome.elapsed.as_secs_f64();
        assert!((achieved / f64::from(rate) - 1.0).abs() < 1e-4, "{achieved} for {rate}");
    }
}

#[test]
fn a_sender_that_cannot_keep_up_counts_what_it_never_sent() {
    let outcome = run(&workload(Proto::Udp, Some(1_000_000), 50), |message| {
        message.clock.update(|now| now + 10 * MICROSECOND);
        vec![700]
    });
    let Outcome { counts, overrun, .. } = outcome.unwrap();
    assert!(counts.sent < 11_000 && overrun.as_millis() >= 50, "{counts:?} {overrun:?}");
    assert_eq!(counts.sent + counts.unsent, 50_000);
}

#[test]
fn every_fault_is_counted_once() {
    let outcome = run(&workload(Proto::Udp, Some(1000), 1000), |message| match message.number {
        100..103 => vec![],
        200 | 210 => vec![1000, 2000],
        300 => vec![5 * MILLISECOND],
        400 => vec![400 * MILLISECOND],
        500..504 => {
            message.bytes[[7, 12, 20, 63][message.number as usize - 500]] ^= 1;
            vec![1000]
        }
        _ => vec![1000],
    });
    let faults = Counts { late: 1, duplicated: 2, reordered: 2, corrupt: 4, ..Counts::default() };
    assert_eq!(outcome.unwrap().counts, Counts { sent: 1000, received: 993, lost: 7, ..faults });
}

#[test]
fn loss_does_not_hold_up_a_closed_loop_of_any_size() {
    for size in [1, 13, 64] {
        let lossy = Workload { size, connections: 3, ..workload(Proto::Udp, None, 200) };
        let fate = |number| if number % 1000 == 999 { vec![] } else { vec![2000] };
        let counts = run(&lossy, |message| fate(message.number)).unwrap().counts;
        assert!(counts.received > 20_000, "{counts:?}");
        assert_eq!((counts.lost, counts.corrupt), ((counts.sent + 3) / 1000, 0));
    }
}

#[test]
fn the_warm_up_is_kept_apart() {
    let warmed =
        Workload { warm_up: Duration::from_millis(20), ..workload(Proto::Udp, Some(1000), 50) };
    let outcome = run(&warmed, |it| vec![if it.number <= 20 { 90_000 } else { 800 }]).unwrap();
    // A message can fall due up to one turn, a microsecond, before the sender sees it.
    assert!((800..1800).contains(&round_trips(&outcome).max.unwrap()));
    let latencies = outcome.latencies.unwrap();
    assert_eq!(
        (latencies.warm_up_sent, latencies.warm_up.len(), outcome.counts.sent),
        (20, 20, 50)
    );
    assert_close(Percentiles::of(&latencies.warm_up).p50, 90_000);
}

#[test]
fn silence_is_a_failure_whenever_it_starts() {
    let hasty = Workload { patience: Duration::from_millis(200), ..workload(Proto::Udp, None, 50) };
    assert!(matches!(run(&hasty, |_| vec![]), Err(MeasureError::NoAnswer { .. })));
    let only_the_probe = run(&hasty, |it| if it.number == 0 { vec![500] } else { vec![] });
    assert!(matches!(only_the_probe.unwrap().failure, Some(MeasureError::Silent)));
}

fn transfer(verify: bool) -> Workload {
    let stream = Workload::new(Proto::Tcp, Mode::Stream);
    Workload { bytes: Some(1_000_003), verify, patience: Duration::from_millis(100), ..stream }
}

#[test]
fn a_stream_is_timed_until_its_last_byte_has_arrived() {
    for verify in [false, true] {
        let outcome = run(&transfer(verify), |_| vec![40 * MILLISECOND]).unwrap();
        assert_eq!((outcome.bytes, outcome.counts.received), (1_000_003, 16));
        assert_eq!((outcome.elapsed.as_millis(), outcome.failure.is_none()), (40, true));
    }
}

#[test]
fn bytes_that_never_arrive_are_not_counted() {
    let outcome =
        run(&transfer(false), |it| vec![if it.number < 3 { 500 } else { 1 << 40 }]).unwrap();
    assert_eq!((outcome.bytes, outcome.counts.lost), (192_000, 13));
    assert!(matches!(outcome.failure, Some(MeasureError::Stalled(_))));
}

#[test]
fn a_verified_stream_names_the_first_wrong_byte() {
    let outcome = run(&transfer(true), |write| {
        if write.number == 2 {
            write.bytes[5] ^= 0x10;
        }
        vec![500]
    });
    assert!(matches!(outcome.unwrap().failure, Some(MeasureError::Mismatch(128_005))));
}

#[test]
fn more_messages_take_no_more_allocations() {
    let poisson = Some(Load { rate: 400_000.0, arrivals: Arrivals::Poisson });
    let kinds =
        [(Proto::Udp, Mode::Latency), (Proto::Tcp, Mode::Latency), (Proto::Tcp, Mode::Stream)];
    for ((proto, mode), load) in kinds.into_iter().flat_map(|kind| [(kind, None), (kind, poisson)])
    {
        let allocations = |duration| {
            let busy = Workload {
                mode,
                load,
                size: 64,
                connections: 4,
                ..workload(proto, None, duration)
            };
            let busy = Workload { bytes: Some(duration * 10_000), ..busy };
            let measure = || assert!(run(&busy, |_| vec![9000]).unwrap().counts.received > 5000);
            allocation_counter::measure(measure).count_total
        };
        assert_eq!(allocations(50), allocations(100), "{proto} {mode} {load:?}");
    }
}

/// These are the steps of counters at 24 MHz, 1 MHz and 32,768 Hz, some longer than a gap.
#[test]
fn rates_are_met_on_a_coarse_counter() {
    for (step, rate) in
        [42, 1000, 30_518].into_iter().flat_map(|step| [(step, 3333), (step, 1_000_000)])
    {
        let counter = Counter { step, longest_turn: MICROSECOND };
        let outcome =
            run_on(counter, u64::MAX, &workload(Proto::Udp, Some(rate), 30), |_| vec![700])
                .unwrap();
        let achieved = outcome.counts.received as f64 / outcome.elapsed.as_secs_f64();
        assert!(
            (achieved / f64::from(rate) - 1.0).abs() < 0.01,
            "{achieved} for {rate}, by {step}"
        );
    }
}

#[test]
fn totals_stay_exact_for_a_year() {
    const SECOND: u64 = 1000 * MILLISECOND;
    const YEAR: u64 = 365 * 86_400;
    let counter = Counter { step: 1, longest_turn: 1000 * SECOND };
    let (timeout, patience) = (Duration::from_secs(3000), Duration::from_secs(3000));
    let workload = Workload { timeout, patience, ..workload(Proto::Tcp, None, 1000 * YEAR) };
    let outcome = run_on(counter, u64::MAX, &workload, |_| vec![1000 * SECOND]).unwrap();
    let Counts { sent, received, .. } = outcome.counts;
    assert_eq!((sent, received, outcome.elapsed.as_secs()), (YEAR / 1000, YEAR / 1000, YEAR));
    assert_close(round_trips(&outcome).mean, 1000 * SECOND);

    // And with as many samples as ten million a second leave in that time.
    let mut histogram = outcome.latencies.unwrap().warm_up;
    for nanoseconds in [500, 999_500] {
        histogram.record_n(nanoseconds, 5_000_000 * YEAR).unwrap();
    }
    let times = Percentiles::of(&histogram);
    assert_eq!(times.samples, 10_000_000 * YEAR);
    assert_close(times.mean, 500_000);
}
