//! `serve`, `bench` and `compare` as a user runs them.

mod bench;
mod compare;
mod limits;
mod peers;
mod reports;
mod support;

fn main() {
    pollwire_rig::run(
        &[bench::TESTS, peers::TESTS, reports::TESTS, compare::TESTS, limits::TESTS].concat(),
    )
}
