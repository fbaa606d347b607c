//! The Debian package, its systemd unit, and `pollwire doctor`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pollwire_rig::{Child, output, program, workspace};
use serde_json::Value;

use crate::POLLWIRE;
use crate::machine::{Machine, PACKAGE};

const UNIT: &str = "usr/lib/systemd/system/pollwire.service";

pub(crate) fn has_its_parts() {
    let (package, root) = &*PACKAGE;
    let field = |name| output(Command::new("dpkg-deb").arg("--field").arg(package).arg(name));
    assert_eq!(field("Recommends").trim(), "libibverbs1, ibverbs-providers, libibumad3");
    assert!(field("Depends").contains("libc6 (>=") && !field("Depends").contains("verbs"));

    let manual = root.join("usr/share/man/man1/pollwire-ctl-address-add.1.gz");
    assert!(output(Command::new("man").arg("-l").arg(manual)).contains("--interface"));
    let complete = r#"source "$0"; COMP_WORDS=(pollwire ctl ex); COMP_CWORD=2
        _pollwire pollwire ex ctl; echo "${COMPREPLY[@]}""#;
    let script = root.join("usr/share/bash-completion/completions/pollwire");
    assert_eq!(output(Command::new("bash").args(["-c", complete]).arg(script)), "explain\n");
}

pub(crate) fn its_pages_have_no_dead_link() {
    for folder in [workspace().join("docs"), PACKAGE.1.join("usr/share/doc/pollwire")] {
        let pages = output(Command::new("find").arg(folder).args(["-name", "*.md"]));
        assert!(pages.lines().count() > 10);
        pages.lines().for_each(|page| check_links(page.as_ref()));
    }
    check_links(&workspace().join("README.md"));
}

fn check_links(page: &Path) {
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect()
    };
    let text = fs::read_to_string(page).unwrap();
    let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    for link in links.filter(|link| !link.contains("://")) {
        let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
        let has_heading =
            |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
        let found = match wanted {
            "" => target.exists(),
            _ => fs::read_to_string(target).is_ok_and(has_heading),
        };
        assert!(found, "{} links to {link}", page.display());
    }
}

pub(crate) fn the_unit_is_sound_and_tight() {
    let (machine, unit) = (Machine::create(), format!("/{UNIT}"));
    let analyze = || {
        let mut command = machine.installed(program("systemd-analyze"));
        // A machine without systemd has the standard targets only here. The colon keeps the usual places.
        command.env("SYSTEMD_UNIT_PATH", workspace().join("target/rigs/root/lib/systemd/system:"));
        command
    };
    let verified = analyze().args(["verify", &unit]).output().unwrap();
    let complaints = String::from_utf8_lossy(&verified.stderr);
    assert!(verified.status.success() && !complaints.contains("pollwire.service"), "{complaints}");
    // Of 100, where a service with no sandbox has 96.
    output(analyze().args(["security", "--offline=true", "--threshold=30", &unit]));
}

/// An ordinary user with the unit's capabilities can run `xdp`, and cannot with any one less.
pub(crate) fn the_units_privileges_suffice() {
    let unit = fs::read_to_string(PACKAGE.1.join(UNIT)).unwrap();
    let granted = unit.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let granted: Vec<_> = granted.split(' ').map(|name| name[4..].to_lowercase()).collect();

    let machine = Machine::create();
    machine.sh("ip link add eth2 up type veth peer host; ip link set host up
        ip address add 198.18.1.2/24 dev host");
    let run = machine.run.path();
    let file = "[[interface]]\nname = 'lan'\nport = 'xdp:eth2'\naddresses = '198.18.1.1/24'";
    fs::write(run.join("gateway.toml"), file).unwrap();
    let manager = UnixDatagram::bind(run.join("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    for (path, mode) in [("", 0o755), ("gateway.toml", 0o644), ("notify", 0o666)] {
        fs::set_permissions(run.join(path), Permissions::from_mode(mode)).unwrap();
    }
    let as_nobody = |without: &str, subcommand| {
        let kept = granted.iter().filter(|name| *name != without).map(|name| format!(",+{name}"));
        // This stands in for LimitMEMLOCK=infinity, which not every root may set.
        let set = format!("-all,+ipc_lock{}", kept.collect::<String>());
        let mut command = machine.installed("setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "--no-new-privs"]);
        command
            .args(["bounding-set", "inh-caps", "ambient-caps"].map(|it| format!("--{it}={set}")));
        command.args(["pollwire", subcommand, "/run/gateway.toml"]);
        Child::spawn(command.env("NOTIFY_SOCKET", "/run/notify").env("WATCHDOG_USEC", "200000"))
    };

    for name in &granted {
        for subcommand in ["gateway", "doctor"] {
            let mut refused = as_nobody(name, subcommand);
            assert_eq!(refused.wait().code(), Some(1), "{subcommand} without {name}");
            assert!(refused.log().contains(&name.to_uppercase()));
        }
    }
    assert!(as_nobody("", "doctor").wait().success());
    let mut gateway = as_nobody("", "gateway");
    let (mut heard, mut bytes) = (String::new(), [0; 64]);
    while !heard.contains("READY=1\n") || heard.matches("WATCHDOG=1\n").count() < 3 {
        let len = manager.recv(&mut bytes).unwrap();
        heard += str::from_utf8(&bytes[..len]).unwrap();
    }
    machine.sh("ping -n -c1 -i0.05 -w20 198.18.1.1");
    assert!(gateway.stop().success());
}

pub(crate) fn doctor_sees_soft_roce() {
    let script = r#"ip link set v1 mtu 1500; "$0" doctor --json
        printf '[[interface]]\nname="a"\nport="verbs:rxe0"\naddresses="198.19.0.1/24"' >$TMPDIR/file
        ip link set v0 down; "$0" doctor --json $TMPDIR/file; echo "{\"exit\": $?}""#;
    let mut guest = Command::new(workspace().join("scripts/rxe-vm"));
    let report = output(guest.args(["sh", "-c", script, POLLWIRE]));
    let lines: Vec<Value> =
        report.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let statuses = |check: &str, subject: &str| -> Vec<_> {
        let about = lines.iter().filter(|it| it["check"] == check && it["subject"] == subject);
        about.map(|it| it["status"].as_str().unwrap()).collect()
    };
    assert_eq!(statuses("library", "libibverbs"), ["ok", "ok"], "{report}");
    assert_eq!(statuses("device", "rxe0/1"), ["ok", "ok"], "{report}");
    assert_eq!(statuses("link", "rxe0/1"), ["ok", "fail"], "{report}");
    assert_eq!(statuses("link", "rxe1/1"), ["warn"], "{report}");
    assert_eq!(lines.last().unwrap()["exit"], 1);
}
