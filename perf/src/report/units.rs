//! Figures as people read them: three significant digits and a unit.

/// Scales `value` by thousands, and names the scale from `units`.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let whole = unit == 0 && value.fract() == 0.0;
    let decimals = if whole { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$}{}", units[unit])
}

pub(crate) fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, &[" ns", " µs", " ms", " s"])
}

pub(crate) fn count(value: f64) -> String {
    scaled(value, &["", " k", " M", " G"])
}

pub(crate) fn bytes(value: u64) -> String {
    scaled(value as f64, &[" B", " kB", " MB", " GB", " TB"])
}

pub(crate) fn bit_rate(gbit_per_s: f64) -> String {
    scaled(gbit_per_s * 1e9, &[" bit/s", " kbit/s", " Mbit/s", " Gbit/s"])
}

#[cfg(test)]
mod tests {
    #[test]
    fn rounding_never_gives_a_fourth_digit() {
        let shown = [7.0, 999.0, 1000.0, 9996.0, 99_960.0, 999_600.0, 4e12].map(super::time);
        assert_eq!(shown, ["7 ns", "999 ns", "1.00 µs", "10.0 µs", "100 µs", "1.00 ms", "4000 s"]);
    }
}
