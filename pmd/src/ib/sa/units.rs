//! The codes that records use for sizes and speeds.

/// The bytes that an MTU code stands for.
pub fn mtu_bytes(code: u8) -> Option<u16> {
    (1..=5).contains(&code).then(|| 128 << code)
}

/// The speed that a rate code stands for. The codes are in order of invention, not of speed.
pub fn rate_mbit_per_s(code: u8) -> Option<u32> {
    const GBIT_FROM_CODE_3: [u32; 22] = [
        10, 30, 5, 20, 40, 60, 80, 120, 14, 56, 112, 168, 25, 100, 200, 300, 28, 50, 400, 600, 800,
        1200,
    ];
    match code {
        2 => Some(2500),
        _ => GBIT_FROM_CODE_3.get(usize::from(code).checked_sub(3)?).map(|gbit| gbit * 1000),
    }
}
