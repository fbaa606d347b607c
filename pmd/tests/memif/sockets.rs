//! Finding the other end, and keeping strangers out.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use pollwire_pmd::{OpenOptions, PortSpec};
use pollwire_rig::wait_until;
use rustix::process::Uid;

use crate::common::End;
use crate::end::{connect, new_socket, until_it_says};

fn refusal(name: &str) -> String {
    End::try_memif(name, 1).err().expect("it should not open").to_string()
}

pub(crate) fn ids_share_a_socket() {
    let socket = new_socket();
    let open = |role, id| End::memif(&format!("{socket},role={role},id={id}"));
    let [mut first, mut second] = [open("server", 0), open("server", 7)];
    let [mut to_second, mut to_first] = [open("client", 7), open("client", 0)];
    connect([&mut first, &mut second, &mut to_second, &mut to_first]);
    first.exchange(&mut to_first);
    second.exchange(&mut to_second);
    assert!(refusal(&format!("{socket},id=7")).contains("already serves id 7"));
    until_it_says("no port has id 3", [&mut open("client", 3), &mut first]);

    // The socket outlives the port that made it.
    drop((first, to_second));
    let mut again = open("client", 7);
    connect([&mut again, &mut second]);
    again.exchange(&mut second);
}

pub(crate) fn only_a_stale_socket_file_is_replaced() {
    let name = format!("{}/{}", std::env::temp_dir().display(), &new_socket()[1..]);
    let path = Path::new(&name);
    fs::write(path, "precious").unwrap();
    assert!(refusal(&name).contains("not a socket"));
    assert_eq!(fs::read(path).unwrap(), b"precious");
    fs::remove_file(path).unwrap();

    let live = UnixListener::bind(path).unwrap();
    assert!(refusal(&name).contains("stop the server"));
    drop(live);
    let [mut server, mut client] = [End::memif(&name), End::memif(&format!("{name},role=client"))];
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    connect([&mut server, &mut client]);
    drop(server);
    assert!(!path.exists());
    assert!(refusal(&format!("{name}/deeper")).contains("create the socket's folder"));
}

pub(crate) fn a_second_client_is_refused() {
    let socket = new_socket();
    let client = || End::memif(&format!("{socket},role=client"));
    let [mut server, mut first] = [End::memif(&socket), client()];
    connect([&mut server, &mut first]);
    until_it_says("already connected", [&mut client(), &mut server, &mut first]);
    server.exchange(&mut first);
}

pub(crate) fn other_users_are_refused_unless_named() {
    for (ours, theirs, outcome) in [
        ("role=server", "role=client,uid=0", "add uid=65534"),
        ("role=client", "role=server,uid=0", "add uid=65534"),
        ("role=server,uid=65534", "role=client,uid=0", "connected to"),
    ] {
        let (socket, done) = (new_socket(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
                let mut other = End::memif(&format!("{socket},{theirs}"));
                wait_until("the test ends", || (other.turn(), done.load(Ordering::Relaxed)).1);
            });
            let mut end = End::memif(&format!("{socket},{ours}"));
            until_it_says(outcome, [&mut end]);
            assert_eq!(end.queues[0].status().up, outcome == "connected to");
            done.store(true, Ordering::Relaxed);
        });
    }
}

pub(crate) fn bad_specifications_name_the_fix() {
    for (text, fix) in [
        ("memif:@", "path or @name"),
        (&format!("memif:/{}", "x".repeat(200)), "107 bytes"),
        ("memif:@a,role=master", "server or client"),
        ("memif:@a,role=client,slots=100", "power of two"),
        ("memif:@a,slots=128", "role=client"),
    ] {
        let error = text.parse::<PortSpec>().unwrap_err().to_string();
        assert!(error.contains(fix), "{text}: {error}");
    }
    let spec: PortSpec = format!("memif:{}", new_socket()).parse().unwrap();
    let too_large = spec.open(&OpenOptions { mtu: Some(20_000), ..OpenOptions::default() });
    assert!(too_large.err().unwrap().fix.contains("or less"));
}
