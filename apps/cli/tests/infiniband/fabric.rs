//! A simulated fabric, and the OpenSM that manages it.

use std::ffi::OsStr;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use pollwire_rig::{Child, Need, output, program, wait_until, workspace};

pub(crate) const NEEDS: &[Need] =
    &[Need::Program("ibsim"), Need::Program("opensm"), Need::Program("saquery")];

pub(crate) const DEFAULT_PARTITION: &str = "Default=0x7fff, ipoib : ALL=full;";
/// IPv6's all-nodes group has another Q_Key than the broadcast group.
pub(crate) const WITH_AN_ODD_GROUP: &str =
    "Default=0x7fff, ipoib :\nmgid=ff12:601b::1,Q_Key=0x77\nALL=full;";

/// The port GUID that ibsim gives adapter `H<host>`.
pub(crate) fn guid(host: u16) -> u64 {
    0x10_0001 + 2 * u64::from(host)
}

pub(crate) fn gid(host: u16) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(guid(host)))
}

fn script() -> Command {
    Command::new(workspace().join("scripts/ibsim-fabric"))
}

pub(crate) struct Fabric {
    pub(crate) manager: Option<Child>,
    simulator: Child,
    folder: PathBuf,
}

impl Fabric {
    /// Starts the simulator alone.
    pub(crate) fn unmanaged(adapters: u16, port_mtu: u16) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("pollwire-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let folder = env::temp_dir().join(name);
        fs::create_dir(&folder).unwrap();
        let mut command = script();
        command.arg("simulator").arg(&folder);
        command.env("ADAPTERS", adapters.to_string()).env("PORT_MTU", port_mtu.to_string());
        Self { manager: None, simulator: Child::spawn(&mut command), folder }
    }

    pub(crate) fn start(port_mtu: u16, partitions: &str) -> Self {
        let mut fabric = Self::unmanaged(16, port_mtu);
        fabric.launch_manager(partitions, &[]);
        fabric.await_subnet();
        fabric
    }

    /// Kills OpenSM if it is running, and starts another. It is not ready yet.
    pub(crate) fn launch_manager(&mut self, partitions: &str, arguments: &[&str]) {
        self.kill_manager();
        fs::write(self.folder.join("partitions.conf"), format!("{partitions}\n")).unwrap();
        self.manager =
            Some(Child::spawn(script().arg("manager").arg(&self.folder).args(arguments)));
    }

    pub(crate) fn kill_manager(&mut self) {
        let Some(manager) = self.manager.take() else { return };
        // ibsim notices a dead client only when it next writes to it, and admits one manager.
        let entry = format!("pid {}", manager.id());
        drop(manager);
        self.console("Attached");
        let mut client = None;
        wait_until("ibsim lists its clients", || {
            let log = self.simulator.log();
            let line = log.lines().rfind(|line| line.contains(&entry) && line.contains("Client "));
            client = line
                .and_then(|line| line.split("Client ").nth(1)?.split(':').next())
                .map(String::from);
            client.is_some()
        });
        self.console(&format!("X {}", client.unwrap()));
    }

    pub(crate) fn await_subnet(&self) {
        self.manager.as_ref().unwrap().wait_for("SUBNET UP");
    }

    /// Has the next OpenSM give a host this LID.
    pub(crate) fn reserve_lid(&mut self, host: u16, lid: u16) {
        let file = self.folder.join("guid2lid");
        let guid = format!("{:#018x}", guid(host));
        let read = || fs::read_to_string(&file).unwrap_or_default();
        wait_until("OpenSM has saved its LIDs", || read().contains(&guid));
        self.kill_manager();
        let saved = read();
        let others = saved.split_inclusive('\n').filter(|line| !line.starts_with(&guid));
        let table = format!("{guid} {lid:#06x} {lid:#06x}\n\n{}", others.collect::<String>());
        fs::write(file, table).unwrap();
    }

    pub(crate) fn console(&self, line: &str) {
        fs::write(self.folder.join("console"), format!("{line}\n")).unwrap();
    }

    /// A command whose libibumad leads to adapter `H<host>`.
    pub(crate) fn on(&self, host: u16, executable: impl AsRef<OsStr>) -> Command {
        let mut command = script();
        command.arg("on").arg(&self.folder).arg(format!("H{host}")).arg(executable);
        command
    }

    /// What `saquery` prints, asking with OpenSM's own key so that it is shown memberships.
    pub(crate) fn saquery(&self, host: u16, arguments: &str) -> String {
        output(self.on(host, program("saquery")).args(["--smkey", "1"]).args(arguments.split(' ')))
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
