//! The DHCP relay: any request or reply, and a server that echoes what it is sent.

#![cfg_attr(fuzzing, no_main)]

#[path = "../../apps/gateway/src/dhcp/message.rs"]
mod message;
#[allow(dead_code)]
#[path = "../../apps/gateway/src/dhcp/rules.rs"]
mod rules;

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use pollwire_fuzz::{Input, target};
use pollwire_pmd::LinkAddress;
use pollwire_stack::plan::{Interface, InterfaceId, Plan, PortId, Route, Topology};
use rules::{Delivery, Onward, Servers, relay};

target!(run, seeds, rounds = 20_000);

const SERVER: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 2);
const OPTIONS_AT: usize = 240;
const MAGIC: [u8; 4] = [99, 130, 83, 99];
const OVERLOAD: u8 = 52;
const AGENT_INFORMATION: u8 = 82;

/// Links 0 to 2 relay, and the server lies beyond link 3.
static NETWORK: LazyLock<(Servers, Plan)> = LazyLock::new(|| {
    let link = |port: u8| Interface {
        name: "x".repeat([1, 6, 15, 4][usize::from(port)]),
        id: id(port),
        addresses: [0, 8]
            .map(|more| format!("198.18.{}.1/24", port + more).parse().unwrap())
            .into(),
        mtu: None,
    };
    let via = vec![std::net::IpAddr::from([198, 18, 3, 2]).into()];
    let routes = vec![Route { to: "198.19.0.0/16".parse().unwrap(), via }];
    let topology =
        Topology { interfaces: (0..4).map(link).collect(), routes, ..Topology::default() };
    ((0..3).map(|port| (id(port), vec![SERVER])).collect(), Plan::new(topology).unwrap())
});

fn id(port: u8) -> InterfaceId {
    PortId(port).into()
}

/// The link and the sender, a message's fields, the start of `sname` and of `file`, and the rest.
fn seeds() -> Vec<Vec<u8>> {
    let seed = |start: [u8; 5], relay: [u8; 4], options: &[u8]| {
        [
            &start[..],
            &[0; 13],
            &[198, 18, 0, 50],
            &[0; 4],
            &relay,
            &[2; 6],
            &[0; 8],
            &MAGIC,
            options,
        ]
        .concat()
    };
    let long = [&[43, 242][..], &[1; 242]].concat().repeat(5);
    vec![
        seed([0, 0, 1, 32, 0], [0; 4], &[53, 1, 1, 61, 2, 255, 7, 255]),
        seed([1, 0, 1, 1, 6], [0; 4], &long),
        seed([1, 0, 1, 1, 6], [198, 20, 0, 1], &[52, 1, 3, 0, 82, 3, 1, 1, 9, 255]),
        seed([3, 1, 2, 1, 6], [198, 18, 0, 1], &[53, 1, 2, 82, 3, 1, 1, b'x', 1, 1, 1, 255]),
    ]
}

/// The options of a DHCP message, read without the relay's code.
fn options(message: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    let mut rest = if message[236..OPTIONS_AT] == MAGIC { &message[OPTIONS_AT..] } else { &[] };
    while let [code @ 0..=254, more @ ..] = rest {
        let len = if *code == 0 { 1 } else { 2 + usize::from(more[0]) };
        found.extend((*code != 0).then_some(&rest[..len]));
        rest = &rest[len..];
    }
    found
}

fn without_agent(message: &[u8]) -> Vec<&[u8]> {
    options(message).into_iter().filter(|option| option[0] != AGENT_INFORMATION).collect()
}

fn run(input: &mut Input) {
    let (servers, plan) = &*NETWORK;
    let arrival = id(input.below(5) as u8);
    let sender = input.pick(&[Ipv4Addr::UNSPECIFIED, SERVER, Ipv4Addr::new(198, 18, 0, 50)]);
    let (fields, sname, file) = (input.take(34), input.array::<4>(), input.array::<4>());
    let before = [fields, &[0; 10], &sname, &[0; 60], &file, &[0; 124], input.rest()].concat();
    let mut after = before.clone();
    let Ok(onward) = relay(&mut after, sender.into(), arrival, servers, plan) else { return };
    assert_eq!((&after[4..24], &after[28..OPTIONS_AT]), (&before[4..24], &before[28..OPTIONS_AT]));
    assert_eq!(without_agent(&after), without_agent(&before));
    assert!(after.len() <= before.len().max(1472) || before[0] == 2);
    match onward {
        Onward::Servers(_) => {
            assert!(after[3] == before[3] + 1 && after[3] <= 17);
            if before[24..28] != [0; 4] {
                return assert_eq!(after[4..], before[4..]);
            }
            let overloads = options(&before).iter().any(|option| option[0] == OVERLOAD);
            assert!(!overloads || ![sname[0], file[0]].contains(&AGENT_INFORMATION), "a forgery");
            // The server echoes the options, and its answer must find the client's link.
            after[0] = 2;
            let answer = relay(&mut after, SERVER.into(), id(3), servers, plan);
            assert!(matches!(answer, Ok(Onward::Client { on, .. }) if on == arrival), "{answer:?}");
            assert_eq!(options(&after), options(&before));
        }
        Onward::Client { on, by, .. } => {
            assert!(sender == SERVER && !servers.contains_key(&arrival));
            assert_eq!(options(&after), without_agent(&after), "RFC 3046 §2.2");
            match by {
                Delivery::Configured(client) => {
                    assert!(plan.interface(on).unwrap().is_on_link(client.into()))
                }
                Delivery::Direct(_, mac) => assert!(!LinkAddress::Ethernet(mac).is_multicast()),
                Delivery::Broadcast => {}
            }
        }
    }
}
