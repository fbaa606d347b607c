//! Stands on a simulated adapter for a scripted one, since ibsim gives a process only one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::{process, thread};

use pollwire_pmd::ib::{LocalPort, MAD_LEN, Phase};
use serde_json::json;

use crate::raw_port::{HEADER_LEN, RawPort};

pub(crate) const CARRY: &str = "carry-mads";
pub(crate) const DESCRIBE: &str = "describe-port";

/// Carries MADs between the fabric and the socket on standard input.
pub(crate) fn carry() {
    let port = RawPort::client(c"ibsim0");
    let socket = File::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    println!("carrying");
    thread::scope(|scope| {
        scope.spawn(|| while (&socket).write_all(&port.receive(MAD_LEN)).is_ok() {});
        let mut packet = vec![0; HEADER_LEN + MAD_LEN];
        while let Ok(len @ 1..) = (&socket).read(&mut packet) {
            port.send(&mut packet[..len]);
        }
        process::exit(0)
    })
}

/// Prints the port's state. ibsim shows a process only what it was when that process began.
pub(crate) fn describe() {
    let port = LocalPort::find(None, None).unwrap().state;
    let description = json!({
        "active": port.phase == Phase::Active, "gid": port.gid, "lid": port.lid,
        "sm_lid": port.sm_lid, "pkeys": port.pkeys,
    });
    println!("{description}");
}
