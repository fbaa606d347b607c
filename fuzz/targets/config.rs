//! All that a gateway's plan is made from: its file, and the kernel's routes.

#![cfg_attr(fuzzing, no_main)]

#[allow(dead_code)]
#[path = "../../apps/gateway/src/kernel/netlink.rs"]
mod netlink;
#[allow(dead_code)]
#[path = "../../apps/gateway/src/kernel/table.rs"]
mod table;

use std::net::IpAddr;
use std::sync::LazyLock;

use pollwire_fuzz::{Input, assert_printable, noise, target, with_file};
use pollwire_gateway::Config;
use pollwire_stack::plan::{Plan, Target, Topology};
use table::Table;

target!(run, seeds, rounds = 1500);

const GATEWAY: &str = include_str!("../../apps/gateway/examples/gateway.toml");

/// No text starts with it.
const FROM_THE_KERNEL: u8 = 0xff;

fn seeds() -> Vec<Vec<u8>> {
    let examples = [
        GATEWAY,
        include_str!("../../apps/gateway/examples/laptop.toml"),
        include_str!("../../apps/gateway/examples/partitions.toml"),
        include_str!("../../apps/gateway/examples/failover/gateway.toml"),
    ];
    let terse = |text: &str| {
        let lines = text.split_inclusive('\n').filter(|line| !line.starts_with('#'));
        lines.collect::<String>().into_bytes()
    };
    let inline = "interface = [{ name = 'a', port = 'tap:a', addresses = '198.18.0.1/24', \
                  mac = '02:00:00:00:00:01', dhcp_relay = ['198.18.0.2'] }]\nclamp_mss = false\n\
                  metrics = '127.0.0.1:9464'\nkernel_table = 7\nbuffers = 512\n";
    let dumps = noise().into_iter().step_by(16).map(|it| [&[FROM_THE_KERNEL], &it[..]].concat());
    examples.map(terse).into_iter().chain([inline.into()]).chain(dumps).collect()
}

fn load(text: &[u8]) -> Result<Config, String> {
    let config = with_file(text, Config::load).map_err(|error| error.to_string())?;
    Ok(Config { path: Default::default(), ..config })
}

fn run(input: &mut Input) {
    let text = input.rest();
    if let [FROM_THE_KERNEL, dump @ ..] = text {
        return learn(&mut Input::new(dump));
    }
    match load(text) {
        Ok(config) => {
            check_routes(&config.topology);
            let text = str::from_utf8(text).unwrap();
            if !["\r", "'''", "\"\"\""].iter().any(|it| text.contains(it)) {
                let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
                assert_eq!(load(from_windows.as_bytes()), Ok(config));
            }
        }
        Err(error) => {
            assert_printable(&error);
            assert!(error.contains("= help: ") || error.contains("save the file as"), "{error}");
        }
    }
}

/// Holds the plan's lookup to a search of every route, at the edges of each.
fn check_routes(topology: &Topology) {
    let plan = Plan::new(topology.clone()).unwrap();
    for address in topology.routes.iter().flat_map(|it| [it.to.network(), it.to.broadcast()]) {
        let covering = topology.routes.iter().filter(|route| route.to.contains(&address));
        let best = covering.max_by_key(|route| route.to.prefix_len()).unwrap();
        let expected: Vec<IpAddr> = best.via.iter().map(|hop| hop.address).collect();
        match plan.route(address) {
            Some(Target::Via(hops)) => {
                assert!(hops.iter().all(|hop| expected.contains(&hop.address)), "{address}")
            }
            Some(_) => assert!(topology.interfaces.iter().any(|it| it.is_on_link(address))),
            None => assert!(expected.is_empty(), "{address} has no route"),
        }
    }
}

/// Whatever the kernel says must make a plan with the example's file.
fn learn(input: &mut Input) {
    let mut datagram = Vec::new();
    while input.has_more() {
        let body = route_message(input);
        let header = [&(16 + body.len() as u32).to_ne_bytes()[..], &[24, 0], &[0; 10]].concat();
        datagram.extend([header, body].concat());
        datagram.resize(datagram.len().next_multiple_of(4), 0);
    }
    let routes = netlink::messages(&datagram).filter_map(|(_, body)| netlink::route(body));
    let table = Table::new(routes.collect(), vec![(1, [198, 18, 1, 9].into())]);
    static FILE: LazyLock<Config> = LazyLock::new(|| load(GATEWAY.as_bytes()).unwrap());
    let mut topology = FILE.topology.clone();
    table.admit(&mut topology).unwrap();
    check_routes(&topology);
}

fn route_message(input: &mut Input) -> Vec<u8> {
    let v6 = input.bool();
    let record = |second: u16, value: &[u8]| {
        [&(4 + value.len() as u16).to_ne_bytes()[..], &second.to_ne_bytes(), value].concat()
    };
    let address = |input: &mut Input| {
        let starts: &[&[u8]] = match v6 {
            true => &[&[0xfd, 0], &[0xfd, 0, 0, 1], &[0xfe, 0x80], &[0x20, 1], &[]],
            false => &[&[198, 18, 0], &[198, 18, 1], &[10], &[10], &[]],
        };
        let mut octets = input.pick(starts).to_vec();
        let given = octets.len();
        octets.resize(if v6 { 16 } else { 4 }, 0);
        let at = input.pick(&[octets.len() - 1, given]);
        octets[at] = input.u8();
        octets
    };
    let (to, len) = (address(input), input.below(if v6 { 129 } else { 33 }) as u8);
    let kind = input.pick(&[libc::RTN_UNICAST, libc::RTN_UNICAST, libc::RTN_BLACKHOLE]);
    let family = if v6 { libc::AF_INET6 } else { libc::AF_INET } as u8;
    let mut body = vec![family, len, 0, 0, 0, libc::RTPROT_STATIC, 0, kind, 0, 0, 0, 0];
    body.extend(record(libc::RTA_DST, &to));
    body.extend(record(libc::RTA_PRIORITY, &[input.u8(), 0, 0, 0]));
    let gateway = |input: &mut Input| record(libc::RTA_GATEWAY, &address(input));
    let link = 1_u32.to_ne_bytes();
    match input.below(4) {
        0 | 1 => body.extend([gateway(input), record(libc::RTA_OIF, &link)].concat()),
        hops => {
            let hops = (0..hops).flat_map(|_| record(0, &[&link[..], &gateway(input)].concat()));
            body.extend(record(libc::RTA_MULTIPATH, &hops.collect::<Vec<_>>()));
        }
    }
    input.damage(&mut body);
    body
}
