//! Installs the library under `target/`, and compiles C against it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use pollwire_rig::{output, workspace};

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libpollwire");
    let profile = if cfg!(debug_assertions) { "--profile=dev" } else { "--release" };
    output(Command::new(workspace().join("scripts/install-library")).arg(&prefix).arg(profile));
    prefix
});

/// Compiles `source` as the guide says to, and gives the program.
pub(crate) fn compile(source: &str, statically: bool) -> PathBuf {
    let mut query = Command::new("pkg-config");
    query
        .env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"))
        .args(["--cflags", "--libs", "pollwire"]);
    let flags = match statically {
        true => output(query.arg("--static")).replace("-lpollwire", "-l:libpollwire.a"),
        false => output(&mut query) + &format!(" -Wl,-rpath,{}", PREFIX.join("lib").display()),
    };
    let program = PREFIX.join(Path::new(source).file_stem().unwrap());
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-Wall", "-Wextra", "-Werror", "-o"])
        .arg(&program)
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(source));
    output(cc.args(flags.split_whitespace()));
    program
}
