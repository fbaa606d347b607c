use std::net::Ipv4Addr;

use pollwire_pmd::MacAddress;
use pollwire_stack::plan::{Interface, InterfaceId, Plan, PortId, Topology};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::rules::{Delivery, Onward, Refusal, Servers, relay};

const FABRIC: InterfaceId = InterfaceId { port: PortId(0), vlan: 0 };
const LAN: InterfaceId = InterfaceId { port: PortId(1), vlan: 0 };
const OURS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const CLIENT: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 50);
const SERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 2);
const MAC: [u8; 6] = [2, 0, 0, 0, 0, 9];
const DISCOVER: &[u8] = &[53, 1, 1, 61, 2, 255, 7];
const CIRCUIT: &[u8] = b"\x52\x08\x01\x06fabric";

fn network() -> (Servers, Plan) {
    let link = |name: &str, id, addresses: &[&str]| Interface {
        name: name.into(),
        id,
        addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(),
        mtu: None,
    };
    let interfaces = vec![
        link("fabric", FABRIC, &["fd00::1/64", "198.18.0.1/24", "198.18.2.1/24"]),
        link("lan", LAN, &["198.18.1.1/24"]),
    ];
    let plan = Plan::new(Topology { interfaces, ..Topology::default() }).unwrap();
    ([(FABRIC, vec![SERVER])].into(), plan)
}

/// A message about an IPoIB client.
fn message(operation: u8, options: &[&[u8]]) -> Vec<u8> {
    let mut bytes =
        [&[operation, 32, 0, 0, 1, 2, 3, 4], &[0; 228][..], &[99, 130, 83, 99]].concat();
    bytes.extend(options.concat());
    bytes.push(255);
    bytes.resize(bytes.len().max(300), 0);
    bytes
}

fn with(mut bytes: Vec<u8>, at: usize, field: &[u8]) -> Vec<u8> {
    bytes[at..][..field.len()].copy_from_slice(field);
    bytes
}

fn ask(mut bytes: Vec<u8>, arrival: InterfaceId) -> Result<Vec<u8>, Refusal> {
    let (servers, plan) = network();
    let onward = relay(&mut bytes, Ipv4Addr::UNSPECIFIED.into(), arrival, &servers, &plan)?;
    assert_eq!(onward, Onward::Servers(&[SERVER]));
    Ok(bytes)
}

fn answer(bytes: &mut Vec<u8>, sender: Ipv4Addr, by: InterfaceId) -> Result<Delivery, Refusal> {
    let (servers, plan) = network();
    match relay(bytes, sender.into(), by, &servers, &plan)? {
        Onward::Client { on: FABRIC, from: OURS, by } => Ok(by),
        other => panic!("{other:?}"),
    }
}

fn offer(options: &[&[u8]]) -> Vec<u8> {
    with(with(message(2, options), 16, &CLIENT.octets()), 24, &OURS.octets())
}

#[test]
fn a_request_gains_a_hop_our_address_and_the_circuit() {
    let expected = with(with(message(1, &[DISCOVER, CIRCUIT]), 3, &[1]), 24, &OURS.octets());
    assert_eq!(ask(message(1, &[DISCOVER]), FABRIC), Ok(expected.clone()));
    let without_end = message(1, &[DISCOVER])[..240 + DISCOVER.len()].to_vec();
    assert_eq!(ask(without_end, FABRIC), Ok(expected));
}

#[test]
fn a_rebinding_client_is_relayed_from_its_own_subnet() {
    let relayed = ask(with(message(1, &[DISCOVER]), 12, &[198, 18, 2, 9]), FABRIC).unwrap();
    assert_eq!(relayed[24..28], [198, 18, 2, 1]);
}

#[test]
fn another_relays_request_gains_only_a_hop() {
    let request = with(message(1, &[DISCOVER, &[82, 3, 1, 1, 9]]), 24, &[198, 19, 0, 1]);
    assert_eq!(ask(request.clone(), FABRIC), Ok(with(request, 3, &[1])));
}

#[test]
fn plain_bootp_and_full_messages_gain_no_option() {
    let bootp = with(with(message(1, &[]), 1, &[1, 6]), 236, &[0; 4]);
    let long = [&[43, 242][..], &[1; 242]].concat().repeat(5);
    for request in [bootp, message(1, &[DISCOVER, &long])] {
        assert_eq!(ask(request.clone(), FABRIC).unwrap()[28..], request[28..]);
    }
}

#[test]
fn bad_requests_are_refused_by_reason() {
    let good = || message(1, &[DISCOVER]);
    for (request, reason) in [
        (good()[..239].to_vec(), Refusal::Malformed),
        (good()[..245].to_vec(), Refusal::Malformed),
        (with(good(), 0, &[3]), Refusal::Malformed),
        (with(good(), 2, &[20]), Refusal::Malformed),
        (with(good(), 3, &[17]), Refusal::Looping),
        (with(good(), 24, &[198, 18, 1, 1]), Refusal::Looping),
        (message(1, &[DISCOVER, CIRCUIT]), Refusal::ForgedAgentOption),
        (with(message(1, &[DISCOVER, &[52, 1, 1]]), 108, CIRCUIT), Refusal::ForgedAgentOption),
        (with(message(1, &[DISCOVER, &[52, 1, 2]]), 44, CIRCUIT), Refusal::ForgedAgentOption),
        (message(1, &[&[53, 1, 1]]), Refusal::NoClientId),
        (message(1, &[&[53, 1, 1, 52, 1, 3]]), Refusal::NoClientId),
    ] {
        assert_eq!(ask(request, FABRIC), Err(reason));
    }
    assert_eq!(ask(good(), LAN), Err(Refusal::NotRelayed));
}

#[test]
fn a_reply_loses_the_circuit_and_nothing_else() {
    let mut reply = offer(&[&[53, 1, 2], CIRCUIT, &[1, 4, 255, 255, 255, 0], CIRCUIT]);
    assert_eq!(answer(&mut reply, SERVER, LAN), Ok(Delivery::Broadcast));
    assert_eq!(reply, offer(&[&[53, 1, 2], &[1, 4, 255, 255, 255, 0]]));
}

#[test]
fn a_reply_is_unicast_only_where_that_can_arrive() {
    let ethernet = |mac: [u8; 6]| with(with(offer(&[]), 1, &[1, 6]), 28, &mac);
    for (mut reply, delivery) in [
        (ethernet(MAC), Delivery::Direct(CLIENT, MacAddress(MAC))),
        (with(ethernet(MAC), 10, &[0x80]), Delivery::Broadcast),
        (ethernet([1; 6]), Delivery::Broadcast),
        (with(offer(&[]), 12, &CLIENT.octets()), Delivery::Configured(CLIENT)),
        (with(offer(&[]), 12, &[198, 19, 0, 9]), Delivery::Broadcast),
        (with(offer(&[&[53, 1, 6]]), 12, &CLIENT.octets()), Delivery::Broadcast),
    ] {
        assert_eq!(answer(&mut reply, SERVER, LAN), Ok(delivery));
    }
}

#[test]
fn only_a_server_can_answer_and_only_for_our_links() {
    let stranger = Ipv4Addr::new(198, 18, 1, 3);
    assert_eq!(answer(&mut offer(&[]), stranger, LAN), Err(Refusal::UnknownServer));
    assert_eq!(answer(&mut offer(&[]), SERVER, FABRIC), Err(Refusal::UnknownServer));
    let mut for_the_lan = with(offer(&[]), 24, &[198, 18, 1, 1]);
    assert_eq!(answer(&mut for_the_lan, SERVER, LAN), Err(Refusal::NotRelayed));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn any_options_are_refused_or_come_back_as_they_left(
        options in prop::collection::vec(prop::sample::select(&[0, 1, 2, 3, 53, 61, 82, 255]), 0..40),
    ) {
        let request = [&with(message(1, &[]), 1, &[1, 6])[..240], &options].concat();
        if let Ok(relayed) = ask(request, FABRIC) {
            let mut echo = with(relayed, 0, &[2]);
            prop_assert!(answer(&mut echo, SERVER, LAN).is_ok());
            let kept = echo[240..].iter().rposition(|&byte| byte == 255).unwrap();
            prop_assert!(options.starts_with(&echo[240..][..kept]));
        }
    }
}
