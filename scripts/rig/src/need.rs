//! Tests that say what they need, and show as skipped where it is missing.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Trial};

/// Something that a test cannot run without.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// To be root, for namespaces and devices.
    Root,
    /// A program, as [`program`] finds it.
    Program(&'static str),
    /// A file, by a path that is absolute or relative to the workspace.
    File(&'static str),
    /// All that `scripts/rxe-vm` takes to boot its guest.
    Guest,
    /// At least this many cores.
    Cores(usize),
}

impl Need {
    fn is_met(self) -> bool {
        match self {
            Self::Root => rustix::process::geteuid().is_root(),
            Self::Program(name) => program(name).is_file(),
            Self::File(path) => workspace().join(path).exists(),
            Self::Guest => {
                let check =
                    Command::new(workspace().join("scripts/rxe-vm")).arg("--check").output();
                check.is_ok_and(|check| check.status.success())
            }
            Self::Cores(count) => rustix::thread::sched_getaffinity(None)
                .is_ok_and(|set| set.count() as usize >= count),
        }
    }
}

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is scripts/rig")
}

/// Finds a program among the daemons that `scripts/test` unpacks, or else on the system.
pub fn program(name: &str) -> PathBuf {
    let unpacked =
        ["usr/sbin", "usr/bin"].map(|bin| workspace().join("target/rigs/root").join(bin));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = unpacked.into_iter().chain(env::split_paths(&path)).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|file| file.is_file()).unwrap_or(name.into())
}

/// A name, what the test needs, and its body.
pub type Test<'a> = (&'a str, &'a [Need], fn());

/// Runs `tests` one at a time, since they spin on cores, and exits.
///
/// A test whose need is not met is skipped, or fails if `POLLWIRE_NO_SKIPS` is set.
pub fn run(tests: &[Test<'_>]) -> ! {
    let strict = env::var_os("POLLWIRE_NO_SKIPS").is_some();
    let trials = tests.iter().map(|&(name, needs, body)| {
        let Some(&missing) = needs.iter().find(|need| !need.is_met()) else {
            return Trial::test(name, move || {
                body();
                Ok(())
            });
        };
        Trial::test(name, move || Err(format!("needs {missing:?}").into()))
            .with_kind(format!("needs {missing:?}"))
            .with_ignored_flag(!strict)
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit()
}
