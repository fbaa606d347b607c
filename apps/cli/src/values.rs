//! Readers for the values of flags. Each error says how to write the value.

use std::net::IpAddr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use pollwire_perf::{Mode, Proto};
use pollwire_stack::{IpNet, MAX_CORES};

/// About three years, which keeps every sum of nanoseconds in range.
const LONGEST: Duration = Duration::from_secs(100_000_000);

/// The values of a flag that takes a list.
#[derive(Clone, Debug)]
pub(crate) struct List<T>(pub(crate) Vec<T>);

pub(crate) fn proto() -> impl TypedValueParser<Value = Proto> {
    PossibleValuesParser::new(["udp", "tcp", "raw"]).try_map(|word| word.parse::<Proto>())
}

pub(crate) fn mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["latency", "stream"]).try_map(|word| word.parse::<Mode>())
}

/// `0,2,4-7`, as `taskset` takes them.
pub(crate) fn cores(text: &str) -> Result<List<usize>, String> {
    // `bench` can list the cores of both ends.
    const MOST: usize = 2 * MAX_CORES;
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last).then_some(first..=last)
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    let ranges = ranges.ok_or("write core numbers and ranges, as in 2 or 0,2,4-7")?;
    let cores: Vec<_> = ranges.into_iter().flatten().take(MOST + 1).collect();
    if cores.len() > MOST {
        return Err(format!("list at most {MAX_CORES} cores for each end"));
    }
    Ok(List(cores))
}

pub(crate) fn cidr(text: &str) -> Result<IpNet, &'static str> {
    let example = "write an address and its prefix length, as in 198.18.0.1/24 or fd00::1/64";
    text.trim().parse().map_err(|_| example)
}

pub(crate) fn group(text: &str) -> Result<IpAddr, &'static str> {
    let group = text.trim().parse().ok().filter(IpAddr::is_multicast);
    group.ok_or("write a multicast address, as in 239.1.2.3 or ff05::7")
}

/// `2s`, `500ms`, `1h 30m`, or a bare number of seconds.
pub(crate) fn span(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let span = seconds.or_else(|| humantime::parse_duration(text).ok());
    span.filter(|span| *span <= LONGEST)
        .ok_or("write a time of up to 3 years, as in 500ms, 2s or 1h")
}

/// A [`span`] of at least a microsecond.
pub(crate) fn positive_span(text: &str) -> Result<Duration, &'static str> {
    Some(span(text)?).filter(|span| span.as_micros() > 0).ok_or("write a time above 0, as in 2s")
}

/// A whole number above 0, perhaps with a suffix: `50k`, `20MB`, `64KiB`.
pub(crate) fn quantity(text: &str) -> Result<u64, &'static str> {
    let quantity = parse_size::parse_size(text.trim()).ok().filter(|&quantity| quantity > 0);
    quantity.ok_or("write a number from 1 up, as in 64, 50k, 20M or 64Ki")
}

/// [`quantity`]s between commas, where `A..B` doubles from A and ends with B.
pub(crate) fn sweep(text: &str) -> Result<List<u64>, &'static str> {
    let mut values = Vec::new();
    for item in text.split(',') {
        if item.len() > 1 && item.starts_with("0") && !item.starts_with("0.") {
            return Err("commas separate the values of a sweep; write 50000 or 50k, not 50,000");
        }
        let (first, last) = item.split_once("..").unwrap_or((item, item));
        let (first, last) = (quantity(first)?, quantity(last)?);
        if first > last {
            return Err("write the lower end of a range first, as in 64..4096");
        }
        let doubled = |value: &u64| (*value < last).then(|| value.saturating_mul(2).min(last));
        values.extend(std::iter::successors(Some(first), doubled));
    }
    Ok(List(values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_are_expanded() {
        assert_eq!(cores("0, 2,4-6").unwrap().0, [0, 2, 4, 5, 6]);
        assert_eq!(sweep("1.5k,64..300,1Ki").unwrap().0, [1500, 64, 128, 256, 300, 1024]);
        assert_eq!(span("0.25"), span("250ms"));
        assert_eq!(span("0.5s"), span("500ms"));
    }
}
