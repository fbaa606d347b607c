//! Requests on the control socket of a running gateway, whose two ports face each other.

#![cfg_attr(fuzzing, no_main)]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use pollwire_fuzz::{Input, assert_printable, target};
use pollwire_gateway::ctl::{Refusal, Request};
use pollwire_gateway::{Config, Gateway};
use tempfile::TempDir;

target!(run, seeds, rounds = 150);

fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        r#"{"command":"status"}"#,
        r#"{"command":"counters"}"#,
        r#"{"command":"neighbors"}"#,
        r#"{"command":"routes"}"#,
        r#"{"command":"skipped_routes"}"#,
        r#"{"command":"health","interfaces":["left","right"]}"#,
        r#"{"command":"explain","address":"10.0.0.1"}"#,
        r#"{"command":"capture","interface":"left","filter":"arp","snap_len":64,"count":1}"#,
        r#"{"command":"add_address","address":"198.18.0.9"}
           {"command":"explain","address":"198.18.0.9"}
           {"command":"remove_address","address":"198.18.0.9","interface":"left"}"#,
        r#"{"command":"add_address","address":"fd09::9","prefix_len":64,"interface":"right"}
           {"command":"reload"}
           {"command":"explain","address":"fd09::2"}"#,
    ];
    seeds.map(Vec::from).into()
}

thread_local! {
    static GATEWAY: (Gateway, TempDir) = start();
}

fn start() -> (Gateway, TempDir) {
    let (folder, id) = (tempfile::tempdir().unwrap(), std::process::id());
    let (file, socket) = (folder.path().join("toml"), folder.path().join("socket"));
    let link = format!("memif:@pollwire-fuzz-{id}");
    let text = format!(
        "control = {socket:?}
        interface = [
            {{ name = 'left', port = '{link}', addresses = ['198.18.0.1/24', 'fd00::1/64'] }},
            {{ name = 'right', port = '{link},role=client', addresses = '198.18.1.1/24' }},
        ]
        route = {{ to = '10.0.0.0/8', via = ['198.18.0.2', '198.18.1.2'] }}
        neighbor = {{ address = '198.18.0.2', link = '02:00:00:00:00:02' }}"
    );
    fs::write(&file, text).unwrap();
    (Gateway::start(Config::load(&file).unwrap(), None).unwrap(), folder)
}

/// Each line is a request. Undoing those that were granted must bring back the first plan.
fn run(input: &mut Input) {
    GATEWAY.with(|(gateway, folder)| {
        let handle = gateway.handle();
        let plan = || handle.control().call(0, |stack| stack.plan().clone()).unwrap();
        let (mut before, mut added) = (None, Vec::new());
        for line in input.rest().split_inclusive(|&byte| byte == b'\n').take(6) {
            let request = serde_json::from_slice::<Request>(line);
            if request.is_ok() {
                before.get_or_insert_with(plan);
            }
            match (request, ask(folder, line)) {
                (Ok(Request::AddAddress { address, .. }), Ok(_)) => added.push(address),
                (Ok(_), Ok(_)) => {}
                (Err(error), Ok(answer)) => panic!("{answer} answered what is no request: {error}"),
                (_, Err(refusal)) => {
                    assert_printable(&refusal.message);
                    assert!(refusal.message.contains("; "), "no advice: {refusal}");
                }
            }
        }
        // One that is in the file is refused, and was never added.
        added.into_iter().rev().for_each(|address| _ = handle.remove_address(address, None));
        if let Some(before) = before {
            assert_eq!(before.topology(), plan().topology());
        }
    });
}

fn ask(folder: &TempDir, request: &[u8]) -> Result<serde_json::Value, Refusal> {
    let mut socket = UnixStream::connect(folder.path().join("socket")).unwrap();
    socket.write_all(request).and_then(|()| socket.shutdown(Shutdown::Write)).unwrap();
    let (mut socket, mut answer) = (BufReader::new(socket), String::new());
    socket.read_line(&mut answer).unwrap();
    // A capture goes on until it has seen the shutdown.
    socket.read_to_end(&mut Vec::new()).unwrap();
    serde_json::from_str(&answer).expect("every request is answered")
}
