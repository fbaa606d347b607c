//! InfiniBand management in virtual time. The tests against OpenSM and Linux are with the command.

mod administrator;
mod bring_up;
mod client;
mod host;
mod paths;
mod rmpp;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(4391), failure_persistence: None, ..Config::default() }
}
