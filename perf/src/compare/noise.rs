//! How far two means may differ by chance: Welch's t-test.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

/// Beyond this, Student's distribution hardly changes.
const MOST_FREEDOM: u32 = 200;

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The rise from the mean of `old` to that of `new` that chance exceeds with probability `risk`.
/// Each has two values at least.
pub(super) fn margin(old: &[f64], new: &[f64], risk: f64) -> f64 {
    let [(old_variance, old_freedom), (new_variance, new_freedom)] = [old, new].map(|values| {
        let (centre, count) = (mean(values), values.len() as f64);
        let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
        (squares / (count - 1.0) / count, count - 1.0)
    });
    let variance = old_variance + new_variance;
    if variance == 0.0 {
        return 0.0;
    }
    let freedom = variance.powi(2)
        / (old_variance.powi(2) / old_freedom + new_variance.powi(2) / new_freedom);
    // The cast comes first, since extreme variances give a NaN, which no clamp holds.
    critical_t((freedom.round() as u32).clamp(1, MOST_FREEDOM), risk) * variance.sqrt()
}

/// The value that Student's t exceeds with probability `risk`, by bisection.
fn critical_t(freedom: u32, risk: f64) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..50 {
        let middle = f64::midpoint(low, high);
        *if within(middle, freedom) < 1.0 - 2.0 * risk { &mut low } else { &mut high } = middle;
    }
    f64::from(freedom).sqrt() * low.tan()
}

/// The probability that |t| is below √freedom × tan(`angle`). For a whole number of degrees of
/// freedom, that is a finite series in the cosine.
fn within(angle: f64, freedom: u32) -> f64 {
    let (sin, cos) = angle.sin_cos();
    let odd = freedom % 2;
    let (mut term, mut sum) = (cos.powi(odd as i32), 0.0);
    for power in (odd..freedom - 1).step_by(2) {
        sum += term;
        term *= cos * cos * f64::from(power + 1) / f64::from(power + 2);
    }
    if odd == 1 { FRAC_2_PI * (angle + sin * sum) } else { sin * sum }
}

#[cfg(test)]
mod tests {
    #[test]
    fn extreme_values_still_give_a_margin() {
        for extreme in [1e-100, 1e100] {
            assert!(super::margin(&[0.0, extreme], &[0.0, 0.0], 0.05) > extreme);
        }
    }

    #[test]
    fn critical_values_match_the_tables() {
        let table = [(1, 0.05, 6.314), (2, 0.01, 6.965), (5, 0.025, 2.571), (30, 0.005, 2.750)];
        for (freedom, risk, expected) in table {
            let found = super::critical_t(freedom, risk);
            assert!((found - expected).abs() < 0.001, "{found} for {freedom} at {risk}");
        }
    }
}
