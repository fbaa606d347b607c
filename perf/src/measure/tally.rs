//! Counts of round trips, in the buckets of the histogram that they become afterwards.
//!
//! Recording straight into a histogram takes several times the instructions, since its precision is a
//! variable and it keeps its totals up to date.

use std::hint::black_box;

use hdrhistogram::Histogram;

/// Three significant figures take 1,024 buckets for each doubling.
const FIGURES: u8 = 3;
const BUCKET_BITS: u32 = 10;

pub(super) struct Tally {
    /// The last also counts whatever is longer.
    counts: Vec<u64>,
}

impl Tally {
    pub(super) fn up_to(longest: u64) -> Self {
        let mut counts = vec![0; bucket_of(longest) + 1];
        // Writing to its pages now keeps page faults out of the measurement.
        black_box(&mut counts).fill(0);
        Self { counts }
    }

    #[inline]
    pub(super) fn record(&mut self, nanoseconds: u64) {
        let last = self.counts.len() - 1;
        self.counts[bucket_of(nanoseconds).min(last)] += 1;
    }

    pub(super) fn into_histogram(self) -> Histogram<u64> {
        let longest = lowest_in(self.counts.len() - 1);
        let mut histogram =
            Histogram::new_with_max(longest, FIGURES).expect("the bounds are valid");
        for (bucket, &count) in self.counts.iter().enumerate() {
            if count > 0 {
                histogram.saturating_record_n(lowest_in(bucket), count);
            }
        }
        histogram
    }
}

#[inline]
fn bucket_of(value: u64) -> usize {
    let dropped_bits = (value | 1 << BUCKET_BITS).ilog2() - BUCKET_BITS;
    ((dropped_bits as usize) << BUCKET_BITS) + (value >> dropped_bits) as usize
}

fn lowest_in(bucket: usize) -> u64 {
    let dropped_bits = (bucket >> BUCKET_BITS).saturating_sub(1);
    ((bucket - (dropped_bits << BUCKET_BITS)) as u64) << dropped_bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_becomes_the_histogram_that_recording_would_have_given() {
        const LONGEST: u64 = 3_602_000_000_000;
        let mut random = fastrand::Rng::with_seed(1);
        let edges = (1..42).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        let anywhere = (0..20_000).map(|_| random.u64(..LONGEST) >> random.u32(..42));
        let mut tally = Tally::up_to(LONGEST);
        let mut direct = Histogram::<u64>::new_with_max(LONGEST, FIGURES).unwrap();
        for value in edges.chain(anywhere).chain([0, LONGEST, u64::MAX]) {
            tally.record(value);
            direct.saturating_record(value);
        }
        let ours = tally.into_histogram();
        assert!(ours == direct);
        assert_eq!((ours.min(), ours.max()), (direct.min(), direct.max()));
    }
}
