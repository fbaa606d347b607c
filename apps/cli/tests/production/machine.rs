//! A machine with the package on it: a network namespace with a `/usr` and a `/run` of its own.

use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use pollwire_rig::{Child, Namespace, output, workspace};
use tempfile::TempDir;

use crate::POLLWIRE;

/// The package of the binary under test, and the folder that it is unpacked in.
pub(crate) static PACKAGE: LazyLock<(PathBuf, PathBuf)> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("package");
    let _ = fs::remove_dir_all(&folder);
    let mut make = Command::new(workspace().join("scripts/deb"));
    make.arg(POLLWIRE).arg(&folder).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let (package, root) = (PathBuf::from(output(&mut make).trim()), folder.join("root"));
    output(Command::new("dpkg-deb").arg("--raw-extract").args([&package, &root]));
    (package, root)
});

/// The path of a file that the package ships for failover.
pub(crate) fn example(name: &str) -> PathBuf {
    PACKAGE.1.join("usr/share/doc/pollwire/examples/failover").join(name)
}

pub(crate) struct Machine {
    network: Namespace,
    pub(crate) run: TempDir,
}

impl Machine {
    pub(crate) fn create() -> Self {
        let network = Namespace::create();
        // Skipping duplicate address detection only saves a second.
        network.sh("echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad");
        Self { network, run: tempfile::tempdir().unwrap() }
    }

    /// A command that sees the package as if it were installed, and this machine's `/run`.
    pub(crate) fn installed(&self, executable: impl AsRef<OsStr>) -> Command {
        // `ip netns exec` has given the shell its own mounts.
        let enter = r#"mount -t overlay overlay -o "lowerdir=$0/usr:/usr" /usr
            mount --bind "$1" /run; mkdir -p /run/pollwire; shift; exec "$@""#;
        let mut command = self.network.command("sh");
        command.args(["-ec", enter]).args([&PACKAGE.1, self.run.path()]).arg(executable);
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    pub(crate) fn start_gateway(&self, configuration: &str) -> Child {
        fs::write(self.run.path().join("gateway.toml"), configuration).unwrap();
        let mut gateway = self.installed("pollwire");
        Child::spawn_until(gateway.args(["gateway", "/run/gateway.toml"]), "ready:")
    }

    pub(crate) fn ctl(&self, arguments: &[&str]) -> String {
        let socket = self.run.path().join("pollwire/gateway.sock");
        output(Command::new(POLLWIRE).args(["ctl", "--socket"]).arg(socket).args(arguments))
    }
}

impl Deref for Machine {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.network
    }
}
