//! `scripts/hardware-check`, with a TAP interface in the place of the kernel's IPoIB.

use std::fs;

use pollwire_rig::{Namespace, Need, Test, workspace};

pub(crate) const TESTS: &[Test<'_>] = &[(
    "hardware_check::passes_on_a_sound_link_and_refuses_a_bad_address",
    &[Need::Root, Need::Program("ip"), Need::Program("ping")],
    passes_on_a_sound_link_and_refuses_a_bad_address,
)];

fn passes_on_a_sound_link_and_refuses_a_bad_address() {
    let (host, folder) = (Namespace::create(), tempfile::tempdir().unwrap());
    host.sh("ip tuntap add link0 mode tap multi_queue
             ip address add 198.18.0.1/24 dev link0
             ip link set link0 up
             ip route add 198.18.1.0/24 via 198.18.0.9");
    let check = |address: &str| {
        let mut command = host.command(workspace().join("scripts/hardware-check"));
        command.args(["tap:link0", address]).env("POLLWIRE", env!("CARGO_BIN_EXE_pollwire"));
        let outcome = command.current_dir(folder.path()).output().unwrap();
        (
            outcome.status.code(),
            String::from_utf8([outcome.stdout, outcome.stderr].concat()).unwrap(),
        )
    };
    for (address, words) in [
        ("198.18.0.1/24", "is in use"),
        ("198.18.1.2/24", "is not in a subnet"),
        ("198.18.0.2", "ADDRESS/PREFIX"),
    ] {
        let (code, said) = check(address);
        assert!(code == Some(2) && said.contains(words), "{code:?}: {said}");
    }
    let (code, said) = check("198.18.0.2/24");
    let report = fs::read_to_string(folder.path().join("hardware-check.txt")).unwrap();
    assert_eq!((code, said.matches("ok   ").count()), (Some(0), 10), "{report}");
}
