//! InfiniBand management against software that we did not write: OpenSM on a simulated fabric,
//! and Linux's RMPP in a guest.

mod command;
mod fabric;
mod hardware_check;
#[allow(unsafe_code)]
mod kernel;
#[allow(unsafe_code)]
mod raw_port;
mod relay;
mod station;
mod traffic;

use std::env;

fn main() {
    // Some parts must run where libibumad leads elsewhere, so this program starts itself there.
    match env::args().nth(1).as_deref() {
        Some(relay::CARRY) => relay::carry(),
        Some(relay::DESCRIBE) => relay::describe(),
        Some(kernel::GUEST) => kernel::converse(),
        _ => pollwire_rig::run(
            &[command::TESTS, traffic::TESTS, kernel::TESTS, hardware_check::TESTS].concat(),
        ),
    }
}
