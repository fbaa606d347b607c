//! What every target shares: a reader of its input, and its ways of being run.

mod input;
mod scratch;

use std::path::Path;
use std::{env, fs};

pub use input::Input;
pub use scratch::with_file;

/// Makes a target from `run`, which takes the input, and `seeds`, which gives inputs to start from.
///
/// Under `cargo fuzz` it is a fuzzer. Otherwise it is a program that replays the files that it is
/// given, and a test that runs `rounds` seeded mutations.
#[macro_export]
macro_rules! target {
    ($run:path, $seeds:path, rounds = $rounds:literal) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(init: $crate::sow($seeds()), |bytes: &[u8]| {
            $run(&mut $crate::Input::new(bytes))
        });

        #[cfg(not(fuzzing))]
        fn main() {
            $crate::sow($seeds());
            for file in std::env::args_os().skip(1) {
                $run(&mut $crate::Input::new(&std::fs::read(file).unwrap()));
            }
        }

        #[test]
        fn seeds_and_their_mutations_break_no_invariant() {
            for bytes in $crate::mutations($seeds()).take($rounds) {
                $run(&mut $crate::Input::new(&bytes));
            }
        }
    };
}

/// Writes `seeds` into the corpus that `POLLWIRE_CORPUS` names, if it names one.
pub fn sow(seeds: Vec<Vec<u8>>) {
    let Some(corpus) = env::var_os("POLLWIRE_CORPUS") else { return };
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
    }
}

/// Seeds for a target that makes a plausible script of any bytes.
pub fn noise() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (1..=64).map(|size| (0..16 * size).map(|_| random.u8(..)).collect()).collect()
}

/// The seeds, and then damaged copies of them without end. They are the same on every run.
pub fn mutations(seeds: Vec<Vec<u8>>) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    seeds.clone().into_iter().chain(std::iter::repeat_with(move || {
        let mut bytes = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..6) {
            let at = random.usize(..=bytes.len());
            let end = bytes.len().min(at + random.choice([0, 1, 1, 1, 8]).unwrap());
            let other = random.choice(&seeds).unwrap();
            let patch = match random.u8(..4) {
                0 => other.iter().skip(random.usize(..=other.len())).take(16).copied().collect(),
                1 => vec![random.choice([0, 0xff]).unwrap(); end - at],
                _ => vec![random.u8(..)],
            };
            bytes.splice(at..end, patch);
        }
        bytes
    }))
}

/// Checks that a message could not drive a terminal, whatever input it quotes.
#[track_caller]
pub fn assert_printable(message: &str) {
    assert!(!message.contains(|it: char| it.is_control() && it != '\n'), "{message:?}");
}
